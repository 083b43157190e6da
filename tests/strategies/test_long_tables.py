"""Shrinking a long table must not change its optimum, however awkward the table."""

import numpy as np
import pytest

import fitcore as fc
from tests.random_fits import Case, check


def table(kind, rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5))
    if kind == "rare":
        X[:, 0] = np.arange(rows) < 5
    elif kind == "levels":
        X = (np.minimum(rng.zipf(1.7, rows), 25)[:, None] == np.arange(2, 26)).astype(float)
    elif kind == "leverage":
        X = rng.lognormal(0, 2, X.shape)
    y = X.sum(axis=1) + rng.standard_t(2, rows) * (1 + X[:, 0] * (kind == "leverage"))
    if kind == "five values":
        y = rng.integers(0, 5, rows).astype(float)
    elif kind == "zeros":
        y = np.maximum(y, 0)
    order = np.argsort(y) if kind in ("rare", "sorted") else slice(None)
    return X[order], y[order]


@pytest.mark.parametrize("quantile", [0.5, 0.9, 0.02])
@pytest.mark.parametrize("kind", ["rare", "sorted", "levels", "leverage", "five values", "zeros"])
def test_screening_keeps_the_optimum_and_few_rows(kind, quantile):
    X, y = table(kind, 50_000)
    model = fc.fit(X, y, loss="quantile", quantile=quantile)
    whole = fc.fit(X, y, loss="quantile", quantile=quantile, reduce=False)
    assert model.objective == pytest.approx(whole.objective, rel=1e-11)
    assert whole.route.rows == 50_000
    assert model.route.rows < 15_000


@pytest.mark.parametrize("kind", ["rare", "five values"])
def test_screening_on_every_backend(kind, backend):
    X, y = table(kind, 50_000)
    whole = fc.fit(X, y, reduce=False, backend="native")
    assert fc.fit(X, y, backend=backend).objective == pytest.approx(whole.objective, rel=1e-11)


@pytest.mark.parametrize("loss", ["hinge", "huber", "minimax", "epsilon_insensitive", "logistic"])
def test_other_losses_see_few_rows(loss):
    X, y = table("rare", 3000)
    y = np.where(y > 0, 1.0, -1.0) if loss in ("hinge", "logistic") else y
    case = Case(X, y, loss, 0.5, l2=0.001, rule="ordered")
    check(case)
    keywords = {"epsilon": 0.5} if loss == "epsilon_insensitive" else {}
    assert fc.fit(X, y, loss=loss, constraints="x1 <= x2", l2=0.001, **keywords).route.rows < 1500


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_the_size_of_outliers_does_not_matter(loss):
    X, y = table("sorted", 20_000)
    keywords = {"delta": 1.0} if loss == "huber" else {}
    fits = [
        fc.fit(X, y + size * (np.arange(y.size) % 97 == 0), loss=loss, **keywords)
        for size in (1e4, 1e15)
    ]
    np.testing.assert_allclose(fits[0].parameters, fits[1].parameters, atol=1e-9)


def test_a_ridge_and_rules_on_a_linear_solver():
    X, y = table("sorted", 900)
    check(Case(X, y, "epsilon_insensitive", 0.05, l1=0.01, l2=0.1, rule="ordered"), backend="highs")


def test_a_very_long_table_is_screened_in_two_stages():
    X, y = table("sorted", 300_000)
    model = fc.fit(X, y, loss="quantile", quantile=[0.1, 0.5])
    below = (y[:, None] < model.predict(X) - 1e-9).sum(axis=0)
    np.testing.assert_allclose(below, [30_000, 150_000], atol=6)
    assert model.route.rows < 1000
