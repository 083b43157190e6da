import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fitcore.data import Encoding, prepare
from fitcore.errors import InputError

WAGES = pd.read_csv(Path(__file__).parents[2] / "examples" / "wages.csv", nrows=300)
SMALL = {"y": [1, 2, 3, 4, 5, 6], "x": [1, 2, 4, 7, 8, 9], "g": list("ababab"), "a b": [0, 1] * 3}
EVERYTHING = (
    "log(y) ~ x^2 + g:x + bs(x, knots=[3]) + cr(x, 2) + poly(x, 2) + poly(`a b`, 2, raw=TRUE)"
    " + scale(x) + center(x) + C(`a b`) + offset(sqrt(x))"
)
quickly = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "terms",
    [
        "education + region",
        "region * union - 1",
        "region:union",
        "region:union:sector",
        "education:region",
        "education * region + sector:union",
        "(region + union + education) ** 2",
        "C(education) + I(experience ** 2)",
        "bs(experience, df=5) * union",
        "bs(experience, knots=[10, 20], degree=2)",
    ],
)
def test_features_span_what_patsy_gives_with_none_to_spare(terms):
    data = prepare(WAGES, f"wage ~ {terms}")
    ours = np.column_stack([np.ones((len(WAGES), int(data.intercept))), data.matrix])
    theirs = patsy.dmatrix(terms, WAGES)
    rank = np.linalg.matrix_rank
    assert ours.shape == theirs.shape
    assert rank(ours) == rank(theirs) == rank(np.hstack([ours, theirs]))


def test_curves_match_other_libraries():
    x = WAGES.wage.to_numpy()
    assert_allclose(prepare(WAGES, "~ bs(wage, 6)").matrix, patsy.bs(x, df=6), atol=1e-12)

    q, r = np.linalg.qr(np.vander(x - x.mean(), 4, increasing=True))
    assert_allclose(prepare(WAGES, "~ poly(wage, 3)").matrix, (q * np.sign(np.diag(r)))[:, 1:])

    beyond = {"wage": np.linspace(-20, 150, 30)}
    theirs = patsy.dmatrix(
        "cr(wage, knots=np.quantile(x, [0.25, 0.5, 0.75])) - 1", WAGES
    ).design_info
    assert_allclose(
        prepare(WAGES, "~ cr(wage, 4)").encoding.transform(beyond),
        patsy.dmatrix(theirs, beyond)[:, 1:],
        atol=1e-10,
    )


@pytest.mark.parametrize("square", ["x^2", "x ** 2", "I(x^2)", "I(x**2)"])
def test_a_power_of_a_column_is_arithmetic(square):
    data = prepare(SMALL, f"y ~ x + {square}")
    assert data.encoding.feature_names == ("x", "x**2")
    assert_array_equal(data.matrix[:, 1], np.square(SMALL["x"]))


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("log(y) ~ .", ("x", "g[b]", "a b")),
        ("y ~ . - g", ("x", "a b")),
        ("y ~ . + offset(log(x))", ("x", "g[b]", "a b")),
        ("y ~ . - x + offset(log(x))", ("g[b]", "a b")),
        ("a b ~ np.log(x)", ("np.log(x)",)),
        ("y ~ x:`a b` + exp(`a b`)", ("exp(`a b`)", "x:a b")),
        ("y ~ C(g, reference='b')", ("g[a]",)),
        ("y ~ 0 + g", ("g[a]", "g[b]")),
        ("y ~ 1", ()),
    ],
)
def test_feature_names(formula, names):
    assert prepare(SMALL, formula).encoding.feature_names == names


def test_names_with_dots_and_keywords_need_no_backticks():
    data = prepare({"class": [1, 2], "Air.Flow": [3, 4]}, "class ~ I(Air.Flow * 2)")
    assert data.matrix.ravel().tolist() == [6, 8]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x - g", "g would have no effect"),
        ("y ~ x + x:x", "write x\\^2"),
        ("y ~ (x)^2", "write x\\^2"),
        ("y ~ (x - 1)^2", "inside I"),
        ("y ~ 2*x", "inside I"),
        ("y ~ x / g", "ratio"),
        ("y ~ x | g | g", "Join terms"),
        ("y ~ . - z", "no column 'z'"),
        ("y ~ y + x", "y is the target"),
        ("y ~ log(`a b`)", "not a finite number at row 1 .* where a b is 0"),
        ("y ~ log(g)", "g has 'a' at row 1"),
        ("y ~ lg(x)", "Did you mean 'log'"),
        ("y ~ poly(x, 6)", "6 distinct values"),
        ("y ~ bs(x, knots=[20])", "inside its range"),
        ("y ~ bs(x, dof=3)", "takes a column, df, knots, degree"),
        ("y ~ .^30", "more than 100,000 terms"),
        ("y ~ I(" + "-" * 200 + "x)", "nest 50"),
        ("y ~ __import__('os')", "cannot call __import__"),
        ("y ~ I(open('made', 'w'))", "cannot call open"),
        ("y ~ I([x for x in y])", "Cannot read"),
    ],
)
def test_mistakes_are_explained(formula, message):
    with pytest.raises(InputError, match=message):
        prepare(SMALL, formula)


@pytest.mark.filterwarnings("ignore::fitcore.errors.FitcoreWarning")
@quickly
@given(st.lists(st.sampled_from([*"xxgg.+++-:*^/(),`'012~= ", "log(", "bs(", "C(", "poly("])))
def test_any_formula_is_encoded_or_refused(pieces):
    with contextlib.suppress(InputError):
        data = prepare(SMALL, "y ~ " + " ".join(pieces))
        assert np.isfinite(data.matrix).all()


@pytest.mark.parametrize("pairs", [False, True])
def test_json_round_trip(pairs):
    data = prepare(SMALL, EVERYTHING, pairs=pairs)
    loaded = Encoding.from_json(json.loads(json.dumps(data.encoding.to_json(), allow_nan=False)))
    again = loaded.apply(SMALL, target=True, columns=["offset"])
    assert loaded.feature_names == data.encoding.feature_names
    assert_array_equal(again.matrix, data.matrix)
    assert_array_equal(again.target, np.log(SMALL["y"]))
    assert_array_equal(again.columns["offset"], np.sqrt(SMALL["x"]))


def test_the_released_format():
    category = {"kind": "category", "column": "g", "levels": ["a", "b"], "drop_first": True}
    assert prepare(SMALL, "y ~ log(x) + g").encoding.to_json() == {
        "inputs": ["x", "g"],
        "products": [
            {"term": "log(x)", "factors": [{"kind": "number", "expression": "log(x)"}]},
            {"term": "g", "factors": [category]},
        ],
        "roles": {"y": {"column": "y"}},
        "intercept": True,
        "pairs": False,
    }


def test_a_saved_expression_cannot_run_code():
    document = prepare(SMALL, "y ~ log(x)").encoding.to_json()
    document["products"][0]["factors"][0]["expression"] = "eval('1') + x"
    with pytest.raises(InputError, match="cannot call eval"):
        Encoding.from_json(document)


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.mark.parametrize("gap", [{}, {"g": [None, *"babab"], "x": [1, 2, None, 7, 8, 9]}])
def test_a_damaged_encoding_works_or_is_refused(gap):
    formula = EVERYTHING.replace("sqrt(x)", "y")
    document = prepare(SMALL | gap, formula, missing="indicator").encoding.to_json()
    for parent, key in list(slots(document)):
        original = parent[key]
        for damage in [None, True, -1, 0, 1e308, 10**400, float("nan"), "", "x(", [], [[]], {}]:
            parent[key] = damage
            with contextlib.suppress(InputError):
                encoding = Encoding.from_json(document)
                assert encoding.transform(SMALL).shape[1] == len(encoding.feature_names)
        parent[key] = original


def test_a_comparison_with_text_gets_a_remedy():
    with pytest.raises(InputError, match="reference="):
        prepare(SMALL, "y ~ I(g == 'a')")
