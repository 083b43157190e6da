import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC

import fitcore as fc
from tests.random_fits import FAMILIES, REGRESSIONS, Case, check, check_seed


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_native_agrees_with_highs_and_clarabel(first):
    for seed in range(first, first + 50):
        check_seed(seed, "native", sizes=(4, 12, 40, 200, 1200))


@pytest.mark.parametrize("backend", ["highs", "scip", "pulp", "cvxpy"])
def test_random_fits_on_the_other_backends(backend):
    for seed in range(200, 220):
        check_seed(seed, backend, sizes=(12, 40))


@pytest.mark.parametrize("loss", FAMILIES)
def test_every_loss_with_every_penalty_and_rule(loss, backend):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 3))
    y = X @ [1.0, -1.0, 0.2] + rng.normal(size=40)
    if loss not in REGRESSIONS:
        y = np.round(np.exp(y / 2)) if loss == "poisson" else np.sign(y)
    penalties = [(0.0, 0.0), (np.array([0.05, 0.0, 0.2]), 0.0), (0.0, 0.3), (0.05, 0.1)]
    grid = itertools.product(penalties, ["none", "simplex", "ordered"])
    # Native takes the whole grid, and the slower backends a quarter each.
    first = max(["native", "highs", "scip", "pulp", "cvxpy"].index(backend) - 1, 0)
    for (l1, l2), rule in itertools.islice(grid, first, None, 1 if backend == "native" else 4):
        weights = rng.integers(1, 4, 40)
        check(Case(X, y, loss, 0.3, l1, l2, weights, rule=rule), backend=backend)


@pytest.mark.parametrize("loss", ["absolute", "huber", "logistic"])
def test_the_whole_problem_as_written(loss, backend):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(50, 3))
    y = X.sum(axis=1) + 2 * rng.normal(size=50)
    case = Case(X, np.sign(y) if loss == "logistic" else y, loss, 1.0, l1=0.02, rule="ordered")
    check(case, backend=backend, reduce=False)


@pytest.mark.parametrize(
    ("rule", "blur"), [("budget", 0.0), ("budget", 1e-8), ("ordered", 0.0), ("ordered", 1e-5)]
)
def test_rules_on_columns_that_all_but_repeat_others(rule, blur, backend):
    rng = np.random.default_rng(3)
    X = rng.integers(0, 3, (8, 4)).astype(float)
    X[:, 2], X[:, 3] = 2.0, X[:, 0] + blur * rng.normal(size=8)
    check(Case(X, rng.integers(0, 9, 8).astype(float), "absolute", rule=rule), backend=backend)


@pytest.mark.parametrize("loss", ["hinge", "quantile", "squared", "logistic"])
@pytest.mark.parametrize("rule", ["none", "residual"])
def test_a_ridge_on_far_more_columns_than_rows(loss, rule):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(20, 250))
    case = Case(X, np.sign(X[:, 0]), loss, 0.3, l2=np.linspace(0, 1, 250), rule=rule, limit=0.9)
    case.column_units, case.column_shifts = 10.0 ** rng.integers(-5, 6, 250), 100.0
    check(case)


def test_a_hinge_on_thousands_of_sparse_columns_matches_liblinear():
    rng = np.random.default_rng(5)
    X = sparse.random_array((1200, 6000), density=0.003, format="csr", rng=rng)
    signs = np.where(X @ rng.normal(size=6000) > 0, 1, -1)
    model = fc.fit(X, signs, loss="hinge", l2=1 / 1200, intercept=False, backend="native")
    peer = LinearSVC(loss="hinge", fit_intercept=False, tol=1e-10, max_iter=10**6).fit(X, signs)
    np.testing.assert_allclose(model.coef, peer.coef_[0], atol=1e-7)


@pytest.mark.parametrize("seed", [880, 931, 2647, 2862])
def test_perfect_fits_and_flat_optima(seed, backend):
    check_seed(seed, backend)


@pytest.mark.parametrize("size", [1, 60, 1e6])
def test_poisson_written_as_expressions_from_a_cold_start(size, backend):
    counts, level = size * np.array([1.0, 2.0, 6.0]), fc.Variable()
    problem = fc.Problem((fc.exp(level + np.zeros(3)) - counts * level).mean())
    assert problem.solve(backend=backend)[level] == pytest.approx(np.log(3 * size))


def test_a_rule_over_several_sets_of_dependent_columns(backend):
    rng = np.random.default_rng(6)
    make = rng.integers(0, 12, 100)
    X = np.hstack([np.eye(12)[make], np.eye(4)[make // 3], np.eye(2)[make // 6]])
    model = fc.fit(X, make**2, loss="squared", constraints="sum(coef) == 1", backend=backend)
    np.testing.assert_allclose(model.predict(X), make**2, atol=1e-9)
    assert np.abs(model.coef).max() < 1e3
