"""fitcore 0.1.0 wrote the models in version1_models.json, and made their predictions."""

import json
from datetime import date
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import fitcore as fc
from fitcore.data import Encoding, prepare
from fitcore.errors import InputError

RELEASED = json.loads(Path(__file__).with_name("version1_models.json").read_text())
ROWS = RELEASED["rows"] | {"day": list(map(date.fromisoformat, RELEASED["rows"]["day"]))}


@pytest.mark.parametrize("case", RELEASED["cases"], ids=lambda case: case["formula"][:20])
def test_a_released_model_predicts_as_it_did(case, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(case["model"]))
    model = fc.load(tmp_path / "model.json")
    # The last bits of a logarithm or a dot product depend on the machine.
    assert_allclose(model.predict(ROWS), case["predictions"], rtol=1e-13)
    assert model.encoding.to_json() == case["model"]["encoding"]
    assert model.encoding.format_version == 1


@pytest.mark.parametrize(
    ("terms", "version"),
    [("0 + t", 1), (f"I({'+'.join('a' * 40)})", 1), (f"I({'+'.join('a' * 51)})", 2)],
    ids=["both levels", "a long sum", "a longer sum"],
)
def test_the_lowest_version_that_holds_an_encoding(terms, version):
    assert prepare(ROWS, f"~ {terms}").encoding.format_version == version


def test_levels_keep_their_type():
    document = prepare(ROWS, "~ f").encoding.to_json()
    levels = document["products"][0]["factors"][0]["levels"] = [
        False,
        2,
        2.5,
        10**30,
        "3",
        "\ud800",
    ]
    (factor,) = Encoding.from_json(document).products[0].factors
    assert repr(factor.levels) == repr(tuple(levels))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"shift": 1}, "unknown field `shift` in the term 'f'"),
        ({"source": 1}, "unknown field `source`"),
        ({"kind": "cube"}, "'cube'"),
        ({"drop_first": 1}, "Expected `bool`.*drop_first"),
        ({"levels": ["p", "p"]}, "each listed once"),
        ({"expression": "f"}, "'column' or else an 'expression'"),
        ({"gaps": ["a"]}, "not among its columns"),
        ({"column": "a"}, "'inputs' does not match"),
    ],
)
def test_damage_is_named(damage, message):
    document = prepare(ROWS, "~ f").encoding.to_json()
    document["products"][0]["factors"][0] |= damage
    with pytest.raises(InputError, match=f"malformed.*{message}"):
        Encoding.from_json(document)
