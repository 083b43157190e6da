"""Columns that repeat others only to the precision in which they were stored."""

import warnings

import numpy as np
import pytest
from scipy import sparse

import fitcore as fc


def table():
    rng = np.random.default_rng(0)
    X = rng.random((500, 3))
    return X, X[:, 0] + rng.normal(size=500)


def least_squares(X, y):
    return np.linalg.lstsq(np.column_stack((np.ones(len(y)), X)), y)[0]


def as_text(X, spelling):
    return np.vectorize(lambda value: float(spelling(value)))(X)


STORED = {
    "float32": lambda X: np.c_[X, X[:, 2] + 2].astype(np.float32),
    "float32 as text": lambda X: as_text(np.c_[X, X[:, 2] + 2], lambda v: str(np.float32(v))),
    "10 decimals": lambda X: np.c_[X, X[:, 2] / 3].round(10),
    "6 digits": lambda X: as_text(np.c_[X, 7.1 * X[:, 2] - X[:, 0]], "{:.6g}".format),
}


@pytest.mark.parametrize("storage", STORED)
def test_the_repeat_is_named_and_left_out(backend, storage):
    X, y = table()
    stored = STORED[storage](X)
    with pytest.warns(fc.FitcoreWarning, match="x4"):
        model = fc.fit(stored, y, loss="squared", backend=backend)
    assert model.parameters == pytest.approx([*least_squares(stored[:, :3], y), 0.0])
    assert model.coef[2] == pytest.approx(0.1721, abs=1e-4)


def test_a_real_difference_is_kept_however_small():
    X, y = table()
    difference = np.random.default_rng(1).normal(size=500)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = fc.fit(np.c_[X, X[:, 2] + 1e-9 * difference], y, loss="squared")
    assert 1e-9 * model.coef[3] == pytest.approx(least_squares(np.c_[X, difference], y)[4], 1e-4)


def test_a_subset_gains_nothing_from_the_rounding():
    X, y = table()
    stored = STORED["float32"](X).astype(float)
    rounding = stored[:, 3] - stored[:, 2] - 2
    # Enough of it for the pair to be the best subset, but no more than chance might give.
    noise = y - np.c_[np.ones(500), X] @ least_squares(X, y)
    y = 0.1 * X[:, 0] + noise + 0.15 * rounding / rounding.std()
    model = fc.fit(stored, y, loss="squared", max_features=2)
    assert np.abs(model.coef).max() < 10


def test_a_slack_rule_on_a_repeat_does_not_bind(backend):
    X, y = table()
    stored = STORED["float32"](X)
    model = fc.fit(stored, y, loss="squared", constraints="x3 + x4 <= 1e9", backend=backend)
    assert not model.rules[0].binds


def test_standard_errors_name_the_repeat():
    X, y = table()
    with pytest.warns(fc.FitcoreWarning, match="x4"):
        model = fc.fit(STORED["float32"](X), y, loss="squared")
    with pytest.warns(fc.FitcoreWarning, match="no errors for intercept, x3, x4"):
        errors = model.standard_errors()
    expected = fc.fit(X[:, :3], y, loss="squared").standard_errors()
    assert errors[1:3] == pytest.approx(expected[1:3], rel=1e-4)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("kind", ["steps", "late steps", "shares", "shifted", "end", "duration"])
def test_the_last_column_is_only_rounding_away_from_the_others(kind, loss):
    rng = np.random.default_rng(0)
    x, start, duration = rng.normal(size=30), 1.7e9 + 1e6 * rng.random(30), 100 * rng.random(30)
    y = x + rng.normal(size=30)
    X = np.column_stack(
        {
            "steps": (x, np.diff(np.arange(31) * 0.1)),
            "late steps": (x, np.diff(1000 + np.arange(31) * 0.1)),
            "shares": (x, rng.dirichlet([1, 1, 1], 30).sum(axis=1)),
            "shifted": (x, x + 1e6),
            "end": (start, duration, start + duration),
            "duration": (start, start + duration, duration),
        }[kind]
    )
    with pytest.warns(fc.FitcoreWarning, match=f"x{X.shape[1]}"):
        model = fc.fit(X, y, loss=loss)
    assert model.coef[-1] == 0.0
    assert model.objective == pytest.approx(fc.fit(X[:, :-1], y, loss=loss).objective)


def quotes(n_rows, seed=0):
    """A bid and an ask in cents, and how many cents apart they are."""
    rng = np.random.default_rng(seed)
    bid, cents = rng.uniform(100, 5000, n_rows).round(2), rng.integers(1, 3, n_rows)
    return np.c_[bid, (bid + cents / 100).round(2)], cents, rng


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("level", "step"), [(2459000.5, 0.25), (1e6, 0.125), (2.0**25, 4.0)])
def test_an_exact_column_that_float32_could_hold_is_kept(level, step):
    rng = np.random.default_rng(0)
    is_up, y = rng.integers(0, 2, 200), rng.normal(size=200)
    model = fc.fit((level + step * is_up)[:, None], y, loss="squared")
    assert step * model.coef[0] == pytest.approx(least_squares(is_up, y)[1], 1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n_rows", "effect"), [(40, 10.0), (1000, 10.0), (20_000, 0.2)])
def test_a_spread_that_explains_the_target_is_kept(n_rows, effect):
    X, cents, rng = quotes(n_rows)
    y = effect * cents + rng.normal(size=n_rows)
    model = fc.fit(X, y, loss="squared")
    assert model.coef[1] / 100 == pytest.approx(least_squares(np.c_[X[:, 0], cents], y)[2], 1e-5)
    model.standard_errors()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", ["absolute", "minimax", "logistic", "hinge", "poisson"])
def test_a_spread_is_kept_under_any_loss(loss):
    X, cents, rng = quotes(1000)
    y = {
        "absolute": 3 * cents + rng.standard_cauchy(1000),
        "minimax": 3 * cents + rng.random(1000),
        "poisson": rng.poisson(np.exp(cents)),
    }.get(loss, cents + 0.5 * rng.normal(size=1000) > 1.5)
    plain = fc.fit(np.c_[X[:, 0], cents], y, loss=loss)
    assert fc.fit(X, y, loss=loss).objective == pytest.approx(plain.objective, 1e-6)


def test_a_spread_that_explains_nothing_is_left_out():
    X, _, rng = quotes(1000)
    with pytest.warns(fc.FitcoreWarning, match="x2"):
        fc.fit(X, rng.normal(size=1000), loss="squared")


def test_the_rounding_of_a_few_values_is_not_kept_for_matching_a_curve():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 8, 5000)
    y = np.sin(2.0 * x) + 0.1 * rng.normal(size=5000)
    with pytest.warns(fc.FitcoreWarning, match="x2"):
        model = fc.fit(np.c_[x, (x / 3).round(10)], y, loss="squared")
    assert model.parameters == pytest.approx([*least_squares(x, y), 0.0])


def test_a_softmax_in_float32_has_a_redundant_share():
    rng = np.random.default_rng(3)
    powers, y = np.exp(rng.normal(size=(1000, 10)).astype(np.float32)), rng.normal(size=1000)
    shares = powers / powers.sum(axis=1, keepdims=True)
    with pytest.warns(fc.FitcoreWarning, match="x10"):
        model = fc.fit(shares, y, loss="squared")
    assert model.parameters == pytest.approx([*least_squares(shares[:, :9], y), 0.0])


@pytest.mark.parametrize("rule", ["x3 >= -1e9", "x3 + x1 <= 1e9"])
def test_an_idle_rule_does_not_hide_the_repeat(rule):
    X, y = table()
    stored = STORED["float32"](X)
    with pytest.warns(fc.FitcoreWarning, match="x4"):
        model = fc.fit(stored, y, loss="squared", constraints=[rule])
    assert model.parameters == pytest.approx([*least_squares(stored[:, :3], y), 0.0])


@pytest.mark.filterwarnings("error")
def test_a_rule_that_binds_makes_the_repeat_matter():
    X, y = table()
    model = fc.fit(STORED["float32"](X), y, loss="squared", constraints=["x3 >= 5", "x3 <= 6"])
    assert model.coef[2] + model.coef[3] == pytest.approx(least_squares(X, y)[3], 1e-4)


def test_a_sparse_table_of_zeros_can_be_standardized():
    y = np.arange(9.0) ** 2
    model = fc.fit(sparse.csr_array((9, 2)), y, l1=0.1, standardize=True)
    assert model.parameters == pytest.approx([np.median(y), 0.0, 0.0])


@pytest.mark.parametrize("seed", [1, 7, 11])
def test_repeats_are_held_at_0_under_a_loss_with_no_target(seed):
    X = np.c_[np.random.default_rng(seed).normal(size=(60, 4)), np.ones(60), np.arange(60)]

    def solved(table):
        z = fc.Variable(table.shape[1])
        return fc.Problem(fc.huber(table @ z, 1).sum() - z[3]).solve(backend="native")

    repeated = np.c_[X[:, :5], X[:, 5] + 1e9, X[:, 0] + X[:, 1], X[:, 2]]
    assert solved(repeated).objective == pytest.approx(solved(X).objective, rel=1e-5)


@pytest.mark.parametrize("seed", [10, 11, 13])
def test_a_drift_along_repeats_that_have_a_cost_is_not_called_optimal(seed):
    X = np.c_[np.random.default_rng(seed).normal(size=(60, 4)), np.ones(60), np.arange(60)]

    def least(table):
        z, cost = fc.Variable(table.shape[1]), table[0].copy()
        cost[4:6] = 0.0
        return fc.Problem(fc.huber(table @ z, 1).sum() - cost @ z).solve().objective

    repeated = np.c_[X[:, :5], X[:, 5] + 1e9, X[:, 0] + X[:, 1], X[:, 2]]
    assert least(repeated) == pytest.approx(least(X), rel=1e-3)


@pytest.mark.parametrize(("seed", "loss"), [(0, "huber"), (11, "huber"), (13, "squared")])
def test_a_drift_along_bounded_repeats_is_neither_optimal_nor_unbounded(seed, loss):
    X = np.c_[np.random.default_rng(seed).normal(size=(60, 4)), np.ones(60), np.arange(60)]

    def least(table, backend):
        z = fc.Variable(table.shape[1], lower=np.repeat([-np.inf, 0.0], [6, table.shape[1] - 6]))
        losses = fc.huber(table @ z, 1) if loss == "huber" else (table @ z) ** 2
        return fc.Problem(losses.sum() - z[3]).solve(backend=backend).objective

    repeated = np.c_[X[:, :5], X[:, 5] + 1e9, X[:, 0] + X[:, 1], X[:, 2]]
    expected = pytest.approx(least(X, "auto"), rel=1e-5)
    assert least(repeated, "auto") == expected
    try:
        assert least(repeated, "highs") == expected
    except fc.SolveError as error:
        assert "could not prove" in str(error)
