import json

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fitcore as fc

X, Y = np.arange(8.0)[:, None], np.array([9.0, 2, 4, 5, 6, 4, 1, 9])


@pytest.mark.parametrize("levels", [[0.3, 0.6], [0.6, 0.3]])
def test_crossing_costs_less_than_not_crossing(backend, levels):
    keywords = {"loss": "quantile", "quantile": levels, "backend": backend}
    apart, together = fc.fit(X, Y, **keywords), fc.fit(X, Y, noncrossing=True, **keywords)
    assert_allclose([8 * apart.objective, 8 * together.objective], [16.0, 16.24])
    assert np.diff(together.predict(X)[:, np.argsort(levels)]).min() >= -1e-9


def test_a_list_is_the_separate_fits_in_the_order_given():
    rng = np.random.default_rng(0)
    X, levels = rng.normal(size=(3000, 3)), [0.9, 0.05, 0.5]
    y = X[:, 0] + rng.standard_t(2, 3000)
    model = fc.fit(X, y, loss="quantile", quantile=levels)
    each = [fc.fit(X, y, loss="quantile", quantile=level, reduce=False) for level in levels]
    assert_allclose(model.parameters, [fit.parameters for fit in each], atol=1e-8)
    assert_allclose(model.predict(X[:5]).T, [fit.predict(X[:5]) for fit in each], atol=1e-8)


def test_close_levels_do_not_cross_on_any_training_row():
    rng = np.random.default_rng(1)
    X = rng.lognormal(size=(1500, 3))
    y, levels = X[:, 0] * rng.normal(size=1500), [0.9, 0.91, 0.92]
    assert np.diff(fc.fit(X, y, loss="quantile", quantile=levels).predict(X)).min() < -1e-3
    together = fc.fit(X, y, loss="quantile", quantile=levels, noncrossing=True)
    assert np.diff(together.predict(X)).min() >= -1e-9


@pytest.mark.filterwarnings("ignore::RuntimeWarning:cvxpy")
def test_joining_only_the_levels_that_cross_reaches_the_joint_optimum():
    rng = np.random.default_rng(2)
    X, levels = rng.lognormal(size=(120, 3)), [0.05, 0.1, 0.15, 0.5, 0.85, 0.9, 0.95]
    y, A = X[:, 0] * rng.normal(size=120), np.c_[np.ones(120), X]
    fits = A @ cp.Variable((4, len(levels)))
    errors = y[:, None] - fits
    loss = cp.sum(cp.pos(errors) @ levels + cp.neg(errors) @ (1 - np.array(levels))) / 120
    best = cp.Problem(cp.Minimize(loss), [fits[:, 1:] >= fits[:, :-1]]).solve(cp.HIGHS)
    keywords = {"loss": "quantile", "quantile": levels}
    assert fc.fit(X, y, **keywords).objective < best - 1e-5
    assert_allclose(fc.fit(X, y, noncrossing=True, **keywords).objective, best, rtol=1e-8)


def test_predictions_are_in_order_far_from_the_rows_unless_the_file_is_older(tmp_path):
    model = fc.fit(X, Y, loss="quantile", quantile=[0.6, 0.3], noncrossing=True)
    far, path = np.array([[-500.0], [3.0], [500.0]]), tmp_path / "model.json"
    lines = model.intercept + far @ model.coef.T
    assert (lines[:, 0] < lines[:, 1]).any()
    model.save(path)
    for each in (model, fc.load(path)):
        assert_allclose(each.predict(far), np.sort(lines)[:, ::-1])

    document = json.loads(path.read_text())
    assert document.pop("is_ordered") and document["version"] == 2
    path.write_text(json.dumps(document | {"version": 1}))
    assert_allclose(fc.load(path).predict(far), lines)
