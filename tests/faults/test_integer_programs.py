"""Integer programs too large to list: ordinary data, steep penalties, and long curved losses."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import fitcore as fc
from fitcore.comparing.comparison import Comparison
from fitcore.comparing.entry import Entry
from fitcore.comparing.verdict import Verdict
from fitcore.solve.discrete.digits import turns_on_last_digits


def subset_sums(values):
    sums = np.zeros(1, values.dtype)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums


def best_load(weight, value, cap):
    """A knapsack's optimum, by listing each half of the items."""
    weights, values = ([subset_sums(half) for half in np.split(a, 2)] for a in (weight, value))
    order = np.argsort(weights[1])
    fits = np.searchsorted(weights[1][order], cap - weights[0], "right") - 1
    return (values[0] + np.maximum.accumulate(values[1][order])[fits])[fits >= 0].max()


def knapsack(size):
    rng = np.random.default_rng(0)
    weight, value = rng.integers(5000, 10**5, size), rng.integers(10, 100, size)
    return weight, value, weight.sum() // 2, fc.Variable(size, binary=True)


def assert_optimum(solution, optimum):
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum, rel=1e-9))
    assert optimum - 1e-5 * abs(optimum) <= solution.bound <= optimum + 1e-9 * abs(optimum)


def test_only_alike_numbers_turn_on_their_last_digits():
    rng = np.random.default_rng(0)
    ordinary = rng.random(5000), rng.lognormal(0, 2, 2000), rng.integers(10**5, 10**7, 100)
    small = rng.integers(0, 50, 40)
    alike = 1e8 + small, 1e9 * rng.integers(1, 500, 40) + small, np.append(small, 1e9)
    assert not any(turns_on_last_digits(1.0 * values) for values in ordinary)
    assert all(turns_on_last_digits(values) for values in alike)


def test_an_assignment_with_real_costs_takes_one_run():
    costs, x = np.random.default_rng(0).random((40, 40)), fc.Variable(1600, binary=True)
    each, ones = np.eye(40), np.ones(40)
    rules = [np.kron(each, ones) @ x == 1, np.kron(ones, each) @ x == 1]
    solution = fc.Problem(costs.ravel() @ x, rules).solve()
    assert_optimum(solution, costs[linear_sum_assignment(costs)].sum())
    assert solution.route.solves == 1


def test_a_budget_in_millions_reaches_the_solver_as_written():
    weight, value = np.random.default_rng(0).integers(10**5, 10**7, (2, 30))
    cap, x = weight.sum() // 3, fc.Variable(30, binary=True)
    solution = fc.Problem(-value @ x, [weight @ x <= cap]).solve()
    assert_optimum(solution, -best_load(weight, value, cap))
    assert (solution.route.solves, solution.route.rows) == (1, 1)


@pytest.mark.parametrize("size", [12, 26])
@pytest.mark.parametrize("price", [1e7, 1e12])
@pytest.mark.parametrize("kind", ["overrun", "slack", "absolute slack", "squared slack"])
def test_a_cap_that_is_too_dear_to_break(kind, price, size):
    weight, value, cap, x = knapsack(size)
    slack = fc.Variable(lower=0) if kind == "slack" else fc.Variable()
    penalty = {"slack": slack, "absolute slack": abs(slack), "squared slack": fc.square(slack)}
    problem = fc.Problem(-value @ x + price * fc.pos(weight @ x - cap))
    if kind in penalty:
        problem = fc.Problem(-value @ x + price * penalty[kind], [weight @ x <= cap + slack])
    assert_optimum(problem.solve(), -best_load(weight, value, cap))


@pytest.mark.parametrize("price", [1, 1000])
def test_an_overrun_in_the_tenth_digit(price):
    rng, x = np.random.default_rng(4), fc.Variable(26, binary=True)
    weight = 10**9 * rng.integers(1, 20, 26) + rng.integers(0, 5, 26)
    value, cap = rng.integers(10, 100, 26), weight @ rng.integers(0, 2, 26) - 1
    optimum = min(price * over - best_load(weight, value, cap + over) for over in range(105))
    assert_optimum(fc.Problem(-value @ x + price * fc.pos(weight @ x - cap)).solve(), optimum)


def test_a_loose_proof_is_not_called_optimal():
    weight, value, cap, x = knapsack(26)
    with pytest.warns(fc.FitcoreWarning, match="span more digits"):
        solution = fc.Problem(-value @ x + 1e12 * fc.pos(weight @ x - cap)).solve(reduce=False)
    assert solution.status == "time_limit"
    assert solution.bound <= -best_load(weight, value, cap) <= solution.objective


def long_huber_loss():
    rng, x = np.random.default_rng(1), fc.Variable(3, integer=True)
    A = rng.normal(size=(300, 3))
    y = A @ [1, 2, 3] + rng.normal(size=300)
    return A, y, x, fc.huber(A @ x - y, 1.5).sum()


@pytest.mark.parametrize("slack", [0, 1])
def test_a_long_curved_loss_on_a_sparse_lattice(slack):
    (A, y, x, loss), steps = long_huber_loss(), np.array([6, 10, 15])
    points = np.array(list(product(range(-15, 16), repeat=3)))
    errors = abs(points[abs(points @ steps - 70) <= slack / 2] @ A.T - y)
    optimum = np.where(errors < 1.5, errors**2 / 2, 1.5 * (errors - 0.75)).sum(axis=1).min()
    rules = [steps @ x <= 70.5, steps @ x >= 69.5] if slack else [steps @ x == 70]
    assert_optimum(fc.Problem(loss, rules).solve(time_limit=60), optimum)


def test_a_long_curved_loss_under_a_rule_with_no_whole_point():
    *_, x, loss = long_huber_loss()
    with pytest.raises(fc.InfeasibleError):
        fc.Problem(loss, [2 * x[0] + 4 * x[1] == 7]).solve(time_limit=60)


@pytest.mark.parametrize(("status", "exit_status"), [("time_limit", 4), ("timed_out", 1)])
def test_a_comparison_in_which_nothing_was_proved(status, exit_status):
    entries = Entry("highs", status), Entry("scip", "crashed")
    comparison = Comparison("", "values", (), entries, Verdict("no_answer", "", ()))
    assert comparison.exit_status == exit_status
