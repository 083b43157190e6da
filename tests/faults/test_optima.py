"""Continuous problems on which a small gradient or a solver's "optimal" says little."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import spsolve
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import fitcore as fc
from benchmarks.program_files import Answer, Program, problem_from

# NIST's certified coefficients, from the constant up.
FILIP = [
    *(-1467.48961422980, -2772.17959193342, -2316.37108160893, -1127.97394098372),
    *(-354.478233703349, -75.1242017393757, -10.8753180355343, -1.06221498588947),
    *(-0.670191154593408e-01, -0.246781078275479e-02, -0.402962525080404e-04),
]


def three_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    return X, X @ [1, 2, 3] + rng.normal(size=30)


def best_vertex(X, y, cost):
    """The best of the fits that pass through as many rows as there are parameters."""
    design = np.column_stack((np.ones(len(y)), X))
    rows = np.array(list(combinations(range(len(y)), design.shape[1])))
    fits = np.linalg.solve(design[rows], y[rows][..., None])[..., 0]
    residuals = y - fits @ design.T
    np.put_along_axis(residuals, rows, 0.0, axis=1)
    return fits[cost(residuals).sum(axis=1).argmin()]


@pytest.mark.parametrize(
    "name", ["greenbea", "etamacro", "dtoc3", "liswet1", "qgrow7", "qrecipe", "stadat1"]
)
def test_public_programs(programs, name):
    program = Program.read(programs / f"{name}.npz")
    problem, point = problem_from(program)
    solution = problem.solve()
    assert solution.status == "optimal"
    assert not program.fault_in(
        Answer("optimal", point(solution), solution.objective, solution.bound)
    )


@pytest.mark.parametrize("idle", [{}, {"constraints": "coef <= 1e9"}, {"l2": 1e-20}])
def test_an_idle_rule_or_penalty_on_powers_of_years(backend, idle):
    years = np.arange(1990.0, 2021.0)
    z = (years - 2005) / 15
    y = np.sin(3 * z) + z**4
    optimum = np.mean((y - np.polynomial.Polynomial.fit(z, y, 4)(z)) ** 2) / 2
    model = fc.fit(years[:, None] ** [1, 2, 3, 4], y, loss="squared", backend=backend, **idle)
    assert model.status == "optimal"
    assert model.objective == pytest.approx(optimum, rel=3e-6 if "l2" in idle else 1e-7)


def test_the_gaps_of_many_rows_do_not_add_up():
    n = 100_000
    y = 7 + np.cumsum(0.012 * np.random.default_rng(0).normal(size=n))
    x = fc.Variable(n)
    bends = x[2:] - 2 * x[1:-1] + x[:-2]
    solution = fc.Problem(0.5 * fc.square(y - x).sum() + 50 * abs(bends).sum()).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(117.598810, abs=1e-6)
    assert solution.bound <= 117.5988105


@pytest.mark.parametrize("weight", [1e6, 1e9, 1e12, 1e15])
def test_one_huge_weight(backend, weight):
    X, y = three_columns()
    weights = np.r_[weight, np.ones(29)]
    expected = best_vertex(X, y, lambda residuals: weights * np.abs(residuals))
    assert expected[1:] == pytest.approx([0.846, 2.299, 2.819], abs=1e-3)
    assert fc.fit(X, y, weights=weights, backend=backend).parameters == pytest.approx(expected)


@pytest.mark.parametrize("level", [1e-6, 1e-14, 1 - 1e-14])
def test_extreme_quantiles(backend, level):
    X, y = three_columns()
    expected = best_vertex(X, y, lambda r: np.maximum(level * r, (level - 1) * r))
    model = fc.fit(X, y, loss="quantile", quantile=level, backend=backend)
    assert model.parameters == pytest.approx(expected)


def test_people_with_only_zeros_among_hundreds_of_dummies():
    rng = np.random.default_rng(0)
    person, year = np.divmod(np.arange(545 * 8), 8)
    chance = rng.random(545) * (rng.random(545) < 0.55)
    panel = pd.DataFrame(
        {
            "union": (rng.random(person.size) < chance[person]).astype(int),
            "married": rng.integers(2, size=person.size),
            "person": person,
            "year": year,
        }
    )
    with pytest.raises(fc.UnboundedError, match="person"):
        fc.fit(panel, "union ~ married + C(person) + C(year)", loss="poisson")


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("huge", [1e10, 1e12, 1e20, 1e30])
def test_one_huge_cell_that_the_optimum_fits_perfectly(loss, huge):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    counts = rng.poisson(np.exp(X @ [1.0, 0.5]))
    y = np.minimum(counts, 1) if loss == "logistic" else counts
    X[0, 0], y[0] = -huge, 0
    peer = {"logistic": LogisticRegression(C=np.inf), "poisson": PoissonRegressor(alpha=0)}[loss]
    expected = peer.set_params(tol=1e-10).fit(X[1:], y[1:]).coef_.ravel()
    assert fc.fit(X, y, loss=loss).coef == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_weights_do_not_hide_a_separation(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[2000 + rng.normal(size=(300, 3)) * [1e-3, 1.0, 1e3], np.arange(300) < 5]
    y = (rng.random(300) < 0.5) | (np.arange(300) < 5)
    with pytest.raises(fc.UnboundedError, match="x4"):
        fc.fit(X, y, loss="logistic", weights=np.exp(5 * rng.normal(size=300)))


@pytest.mark.parametrize("seed", range(60))
def test_degenerate_programs_with_planted_optima(seed):
    rng = np.random.default_rng(seed)
    n, m = 40, 41
    A = rng.integers(-9, 10, (m, n)) * (rng.random((m, n)) < 0.125)
    best = rng.integers(0, 9, n) * (rng.random(n) < 0.6) * 10.0 ** rng.integers(0, 7, n)
    binds = rng.random(m) < 0.7
    duals = rng.integers(0, 9, m) * binds * (rng.random(m) < 0.7)
    squares = rng.integers(0, 3, n) * (seed % 2)
    cost = -A.T @ duals + (best == 0) * rng.integers(0, 4, n) - 2 * squares * best
    optimum = cost @ best + squares @ best**2
    x = fc.Variable(n, lower=0)
    rule = A @ x <= A @ best + ~binds * rng.integers(1, 9, m)
    solution = fc.Problem(cost @ x + squares @ fc.square(x), [rule]).solve()
    assert solution.objective == pytest.approx(optimum, rel=3e-8)
    assert solution.bound <= optimum


def test_filip_keeps_seven_digits(backend):
    y, x = np.loadtxt(Path(__file__).with_name("filip.csv"), delimiter=",", unpack=True)
    model = fc.fit(x[:, None] ** np.arange(1, 11), y, loss="squared", backend=backend)
    assert model.parameters == pytest.approx(FILIP, rel=1e-7)


def test_one_equality_over_many_penalised_variables(backend):
    x = fc.Variable(101)
    assert fc.Problem(abs(x).sum(), [x.sum() == 1]).solve(backend).objective == pytest.approx(1)


def test_basis_pursuit(backend):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(25, 160))
    b = A[:, :4] @ [1.0, -2.0, 3.0, 0.5]
    expected = linprog(np.ones(320), A_eq=np.hstack((A, -A)), b_eq=b).x
    x = fc.Variable(160)
    solution = fc.Problem(abs(x).sum(), [A @ x == b]).solve(backend)
    assert solution[x] == pytest.approx(expected[:160] - expected[160:], abs=1e-8)


def test_a_conflict_names_both_rules(backend):
    X, y = np.random.default_rng(0).normal(size=(50, 3)), np.random.default_rng(1).normal(size=50)
    rules = ["coef <= 0.3", "sum(coef) == 1"]
    with pytest.raises(fc.InfeasibleError) as caught:
        fc.fit(X, y, constraints=rules, backend=backend)
    assert sorted(caught.value.conflict) == rules


def test_a_kalman_smoother_on_a_linear_solver():
    n, step, damping = 1000, 50 / 999, 0.05
    move = np.kron([[1, (1 - damping * step / 2) * step], [0, 1 - damping * step]], np.eye(2))
    push, observe = np.kron([[step**2 / 2], [step]], np.eye(2)), np.eye(4)[:2]
    rng = np.random.default_rng(0)
    y = np.cumsum(0.1 * rng.normal(size=(n, 2)), axis=0) + rng.standard_t(2, size=(n, 2))

    now, following = sparse.eye(n, n + 1), sparse.eye(n, n + 1, 1)
    dynamics = sparse.hstack(
        (
            sparse.kron(following, np.eye(4)) - sparse.kron(now, move),
            -sparse.kron(sparse.eye(n), push),
        )
    ).tocsr()
    rows = sparse.block_diag((0.08**0.5 * sparse.kron(now, observe), sparse.eye(2 * n))).tocsr()
    target = np.r_[0.08**0.5 * y.ravel(), np.zeros(2 * n)]
    system = sparse.bmat([[rows.T @ rows, dynamics.T], [dynamics, None]]).tocsc()
    best = spsolve(system, np.r_[rows.T @ target, np.zeros(4 * n)])[: rows.shape[1]]

    x = fc.Variable(best.size)
    solution = fc.Problem(fc.square(rows @ x - target).sum(), [dynamics @ x == 0]).solve("highs")
    assert solution.objective == pytest.approx(np.sum((rows @ best - target) ** 2), rel=1e-8)
