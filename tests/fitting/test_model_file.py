import json
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fitcore as fc
from fitcore import read_table
from fitcore.fitting.families import FAMILIES
from fitcore.form.losses import ABSOLUTE

# Written once in version 1 of the format. Never write them again: they stand for users' files.
SAVED = Path(__file__).with_name("saved")
WAGES = read_table(Path(__file__).parents[2] / "examples" / "wages.csv")
NEW = {"education": [12, 16], "experience": [5, 30], "region": ["west", "south"], "wage": [9, 40]}
QUANTILES = [[2.1667729675422875, 2.9632288681622425], [2.7036578625548495, 3.3986745591242413]]
PROBABILITIES = [0.0984213600230875, 0.3232999238757655]
X = np.random.default_rng(0).normal(size=(60, 4))
NOISE = np.random.default_rng(1).normal(size=60)


def saved_and_loaded(model, folder):
    model.save(folder / "model.json")
    return fc.load(folder / "model.json")


@pytest.mark.parametrize(
    ("data", "target", "keywords"),
    [
        (WAGES, "log(wage) ~ bs(experience, df=4) + education:region", {"loss": "huber"}),
        (WAGES, "wage", {"loss": "quantile", "quantile": [0.9, 0.1], "train_rows": 300}),
        (WAGES, "wage", {"loss": "quantile", "quantile": [0.5], "constraints": "education <= 0.1"}),
        (WAGES, "union", {"loss": "logistic", "l1": 0.01, "positive": "no"}),
        (WAGES, "education ~ region", {"loss": "poisson", "offset": "log(wage)"}),
        (WAGES, "wage ~ 1", {}),
        (X, NOISE, {"pairs": True, "l2": np.arange(10), "intercept": False, "standardize": True}),
        (X, NOISE, {"max_features": 2, "keep": ["x3"], "loss": "squared"}),
        (sparse.csr_array(X), NOISE, {"loss": "epsilon_insensitive", "epsilon": 1}),
    ],
)
def test_a_loaded_model_is_whole_and_predicts_the_same_bits(tmp_path, data, target, keywords):
    model = fc.fit(data, target, **keywords)
    loaded = saved_and_loaded(model, tmp_path)
    assert loaded.request is None
    assert loaded.decision_function(data).tobytes() == model.decision_function(data).tobytes()
    np.testing.assert_equal(asdict(loaded.options), asdict(model.options))
    assert loaded.encoding.to_json() == model.encoding.to_json()
    names = {field.name for field in fields(model)} - {"request", "options", "encoding"}
    for name in (*names, "train", "test", "versions"):
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), name)
    text = (tmp_path / "model.json").read_text()
    loaded.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == text and len(text) < 6000


@pytest.mark.parametrize("labels", [("0", "1"), (False, True), (-1, 1), (0.5, 1.5), ("é", "inf")])
def test_labels_keep_their_type(tmp_path, labels):
    model = fc.fit(X, np.where(X[:, 0] + NOISE > 0, *labels), loss="logistic")
    loaded = saved_and_loaded(model, tmp_path)
    assert sorted(map(repr, loaded.classes)) == sorted(map(repr, labels))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


def test_an_infinite_gap_is_strict_json_and_comes_back(tmp_path):
    model = replace(fc.fit(X, NOISE), status="time_limit", certificate=fc.Certificate(0, 1, np.inf))
    assert saved_and_loaded(model, tmp_path).certificate == model.certificate
    assert '"gap": "inf"' in (tmp_path / "model.json").read_text()


def test_labels_that_json_lacks_are_refused(tmp_path):
    with pytest.raises(fc.InputError, match="text, numbers or booleans, not b'no'"):
        fc.fit(X, [b"yes" if value > 0 else b"no" for value in NOISE]).save(tmp_path / "model")


def test_a_function_of_constraints_is_saved_as_their_descriptions(tmp_path):
    model = fc.fit(X, NOISE, constraints=lambda coef: [coef.sum() == 1])
    loaded = saved_and_loaded(model, tmp_path)
    assert loaded.rules == model.rules
    assert loaded.options.constraints == (model.rules[0].text,)


def test_a_registered_loss_is_not_needed_to_load_or_predict(tmp_path):
    fc.register_loss("mine", ABSOLUTE)
    try:
        (model := fc.fit(X, NOISE, loss="mine")).save(tmp_path / "model.json")
    finally:
        del FAMILIES["mine"]
    loaded = fc.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert "mine" in str(loaded.summary())
    with pytest.raises(fc.InputError, match="not registered"):
        loaded.score(X, NOISE)


def test_version_1_files_still_mean_what_they_meant():
    model = fc.load(SAVED / "version1_quantiles.json")
    np.testing.assert_allclose(model.predict(NEW), QUANTILES, rtol=1e-12)
    assert model.rules[0].binds and model.test.rows == 500
    model = fc.load(SAVED / "version1_classifier.json")
    np.testing.assert_allclose(model.predict_proba(NEW)[:, 1], PROBABILITIES, rtol=1e-12)
    assert model.classes == ("no", "yes")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3 of the model format.*Upgrade"),
        ({"format": "other"}, "not a fitcore model"),
        ({"coefficients": {"x": 1.0}}, "not those of the features"),
        ({"intercept": float("nan")}, "'intercept'"),
        ({"intercept": [1.0]}, "'intercept'"),
        ({"classes": None}, "'classes'"),
    ],
)
def test_a_wrong_file_is_refused_with_the_reason(tmp_path, change, message):
    document = json.loads((SAVED / "version1_classifier.json").read_bytes())
    (tmp_path / "model.json").write_text(json.dumps(document | change))
    with pytest.raises(fc.InputError, match=message):
        fc.load(tmp_path / "model.json")


def test_reordered_and_unknown_keys_change_nothing(tmp_path):
    document = json.loads((SAVED / "version1_classifier.json").read_bytes()) | {"note": "mine"}
    (tmp_path / "model.json").write_text(json.dumps(document, sort_keys=True), encoding="utf-16")
    np.testing.assert_allclose(
        fc.load(tmp_path / "model.json").predict_proba(NEW)[:, 1], PROBABILITIES
    )


def places(value):
    """Each (container, key) in a document."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD = st.sampled_from([0, -1, 10**400, 1e308, "", "inf", "y", "poisson", "log(", "\ud800", [], {}])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | ODD
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=2), SCALARS)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=300, deadline=None, derandomize=True)
@given(name=st.sampled_from(["quantiles", "classifier"]), data=st.data())
def test_a_mutated_file_raises_only_input_errors(tmp_path_factory, name, data):
    document = json.loads((SAVED / f"version1_{name}.json").read_bytes())
    container, key = data.draw(st.sampled_from(list(places(document))))
    change = data.draw(st.sampled_from(["replace", "replace", "replace", "delete", "splice"]))
    if change == "delete":
        del container[key]
    elif change == "replace":
        container[key] = data.draw(VALUES.map(lambda value: json.loads(json.dumps(value))))
    content = json.dumps(document).encode()
    if change == "splice":
        cut = data.draw(st.integers(0, len(content)))
        content = content[:cut] + data.draw(st.binary(max_size=3)) + content[cut + 1 :]
    (file := tmp_path_factory.getbasetemp() / "mutated.json").write_bytes(content)
    with suppress(fc.InputError):
        model = fc.load(file)
        assert str(model.summary())
        assert len(model.predict(NEW)) == 2
