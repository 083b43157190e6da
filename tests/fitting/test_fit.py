import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fitcore as fc
from tests.random_fits import FAMILIES, REGRESSIONS

NUMBERS = {"quantile": {"quantile": 0.3}, "epsilon_insensitive": {"epsilon": 0.2}}


def problem(loss, rows=80):
    rng = np.random.default_rng(len(loss))
    X = rng.normal(size=(rows, 4)) * (rng.random((rows, 4)) < 0.7)
    y = X @ [1.0, -1.0, 0.5, 0.0] + rng.normal(size=rows)
    if loss not in REGRESSIONS:
        y = np.round(np.exp(y / 2)) if loss == "poisson" else y > 0
    return (
        X,
        y,
        {"loss": loss, "l1": 0.01, "l2": 0.02, "standardize": True, **NUMBERS.get(loss, {})},
    )


@pytest.mark.parametrize("loss", FAMILIES)
def test_a_fit_ignores_units_order_storage_and_how_weights_are_given(loss):
    X, y, keywords = problem(loss)
    rng = np.random.default_rng(0)
    weights, order, units = (
        rng.integers(0, 4, len(y)),
        rng.permutation(len(y)),
        10.0 ** np.array([-7, 0, 3, 9]),
    )
    model = fc.fit(X, y, weights=weights, **keywords)
    same = [
        fc.fit(X[order], y[order], weights=weights[order] / 7, **keywords),
        fc.fit(X.repeat(weights, axis=0), y.repeat(weights), **keywords),
        fc.fit(np.asfortranarray(X), y, weights=weights, **keywords),
        fc.fit(sparse.csr_array(X), y, weights=weights, **keywords),
        fc.fit(sparse.csc_matrix(X), y, weights=weights, **keywords),
    ]
    for other in same:
        assert other.objective == pytest.approx(model.objective, rel=1e-10)
        np.testing.assert_allclose(other.coef, model.coef, atol=1e-8)
    rescaled = fc.fit(X * units, y, weights=weights, **keywords)
    np.testing.assert_allclose(rescaled.coef * units, model.coef, atol=1e-8)


@pytest.mark.parametrize("loss", FAMILIES)
def test_inputs_are_left_alone_and_solvers_stay_silent(loss, backend, capfd):
    X, y, keywords = problem(loss, rows=30)
    weights, offset = np.linspace(1, 2, 30), np.linspace(0, 1, 30)
    for array in (X, y, weights, offset):
        array.flags.writeable = False
    model = fc.fit(X, y, weights=weights, offset=offset, backend=backend, **keywords)
    assert (model.status, model.backend, model.certificate.passed) == ("optimal", backend, True)
    assert capfd.readouterr() == ("", "")


def test_a_large_sparse_table_is_never_made_dense():
    rng = np.random.default_rng(0)
    X = sparse.random_array((200_000, 100_000), density=2e-5, format="csr", rng=rng)
    y = X[:, :20] @ np.full(20, 50.0) + rng.normal(size=200_000)  # dense, it would take 160 GB
    model = fc.fit(X, y, loss="squared", l1=1e-4)
    gradient = (model.predict(X) - y) @ X / 200_000
    assert np.abs(gradient).max() == pytest.approx(1e-4)
    assert 0 < np.count_nonzero(model.coef) <= 20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[1.0], [np.nan], [3.0]]}, r"x1|column"),
        ({"y": [1.0, np.inf, 3.0]}, "y"),
        ({"y": [1.0, 2.0]}, "3 rows.*2"),
        ({"X": np.empty((0, 1)), "y": []}, "no rows"),
        ({"loss": "quantile", "quantile": 1}, "quantile must be strictly between 0 and 1"),
        ({"loss": "quantile", "quantile": [0.5, np.nan]}, "quantile must be"),
        ({"quantile": 0.5}, "quantile applies to loss='quantile'"),
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"loss": "epsilon_insensitive"}, "epsilon must be"),
        ({"alpha": 1}, "Did you mean 'l1'"),
        ({"l1": [1, 2]}, "l1 has 2 values"),
        ({"l2": -1}, "l2 must be"),
        ({"weights": [1, -1, 1]}, "negative.*index 1"),
        ({"weights": [0, 0, 0]}, "Every weight"),
        ({"noncrossing": True}, "list of quantiles"),
        ({"loss": "hinge"}, "two labels, but it has 3"),
        ({"y": ["a", "b", "a"], "positive": "c"}, "not one of"),
        ({"loss": "poisson", "y": [1, -1, 1]}, "negative"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(**{"X": [[1.0], [2.0], [3.0]], "y": [1.0, 2.0, 4.0], **change})


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [3, 7]])
def test_labels_come_back_as_they_went_in(labels):
    y = [labels[0], labels[0], labels[1], labels[1]]
    for positive, sign in ((None, 1), (labels[0], -1)):
        model = fc.fit([-2, -1, 1, 2], y, loss="hinge", l2=0.01, positive=positive)
        assert model.predict([-5, 5]).tolist() == labels
        assert np.sign(model.coef[0]) == sign


def test_a_score_of_zero_is_the_positive_class():
    model = fc.fit([-1, 1], ["a", "b"], intercept=False)
    assert model.predict([0]).tolist() == ["b"]


def test_an_offset_is_needed_to_predict():
    exposure = np.log([1.0, 2.0, 4.0])
    model = fc.fit(np.empty((3, 0)), [3, 6, 12], loss="poisson", offset=exposure)
    np.testing.assert_allclose(model.predict(np.empty((1, 0)), offset=[np.log(10)]), 30)
    with pytest.raises(fc.InputError, match="offset"):
        model.predict(np.empty((1, 0)))


def test_a_redundant_column_is_named():
    with pytest.warns(fc.FitcoreWarning, match="x7"):
        fc.fit(np.eye(7)[np.arange(70) % 7], np.arange(70.0))


def test_hubers_default_delta_follows_the_noise_not_the_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = X @ [10.0, -20.0, 5.0] + 2 * rng.normal(size=5000)
    y[::100] = 1e12
    assert fc.fit(X, y, loss="huber").options.delta == pytest.approx(1.345 * 2, rel=0.06)


def test_a_pickle_holds_no_training_rows():
    X, y, keywords = problem("absolute", rows=5000)
    model = fc.fit(X, y, **keywords)
    saved = pickle.dumps(model)
    assert len(saved) < 5000
    assert pickle.loads(saved).train == model.train


def test_penalties_that_carry_names_are_matched_by_name():
    X, y = dict(zip("abc", np.eye(3), strict=True)), [3, 2, 1]
    keywords = {"loss": "squared", "intercept": False}
    named = {"c": 1.0, "b": 0.0, "a": 1 / 3}
    for l1 in (named, pd.Series(named), pd.Series([1 / 3, 0, 1])):
        assert fc.fit(X, y, l1=l1, **keywords).coef == pytest.approx([2, 2, 0])
        assert fc.path(X, y, l1=1, l1_weights=l1, **keywords).coef[0] == pytest.approx([2, 2, 0])
    assert fc.fit(X, y, l2={"a": 1 / 3}, **keywords).coef == pytest.approx([1.5, 2, 1])
    with pytest.raises(fc.InputError, match="'d', which is no feature"):
        fc.fit(X, y, l2=named | {"d": 1})


def test_a_formula_needs_a_target():
    with pytest.raises(fc.InputError, match="Give the target"):
        fc.fit({"x": [1, 2]}, "~ x")


@pytest.mark.parametrize("row", [0, 7, 19])
@pytest.mark.parametrize("outlier", [30.0, 1e6])
def test_one_outlier_does_not_move_a_huber_fit_off_a_line(row, outlier):
    x = np.arange(20.0)
    model = fc.fit(x[:, None], 3 + x + outlier * (x == row), loss="huber")
    assert model.parameters == pytest.approx([3, 1], abs=1e-4)
