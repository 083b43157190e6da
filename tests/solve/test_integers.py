from itertools import product

import numpy as np
import pytest

import fitcore as fc

SEARCHERS = ["highs", "scip", "pulp", "cvxpy"]


@pytest.fixture(params=SEARCHERS)
def searcher(request):
    return request.param


FAMILIES = {
    "absolute": (abs, np.abs),
    "squared": (fc.square, np.square),
    "softplus": (
        lambda r: fc.logistic(r) - 0.3 * r,
        lambda r: np.logaddexp(0, r) - 0.3 * r,
    ),
}


@pytest.mark.parametrize(
    ("searcher", "loss"),
    [*product(SEARCHERS, ["absolute", "squared"]), ("highs", "softplus"), ("scip", "softplus")],
)
def test_matches_enumeration(searcher, loss):
    rng = np.random.default_rng(len(loss))
    A = rng.normal(size=(20, 3)) + rng.normal(size=(20, 1))
    b = A @ (1.4, -2.5, 2.6) + rng.normal(size=20)
    modelled, plain = FAMILIES[loss]
    n = fc.Variable(3, lower=-4, upper=4, integer=True)
    solution = fc.Problem(modelled(A @ n - b).sum(), [n.sum() <= 1]).solve(searcher)
    points = (point for point in product(range(-4, 5), repeat=3) if sum(point) <= 1)
    best = min(points, key=lambda point: plain(A @ point - b).sum())
    assert tuple(solution[n]) == best
    assert solution.status == "optimal"
    assert solution.bound == pytest.approx(solution.objective, rel=1e-4)


def test_the_continuous_part_is_exact(searcher):
    n, x = fc.Variable(integer=True), fc.Variable()
    solution = fc.Problem(fc.square(n - 2.6) + fc.square(3 * x - n - 1), [x <= 10]).solve(searcher)
    assert solution[n] == 3
    assert solution[x] == pytest.approx(4 / 3, rel=1e-13)


@pytest.mark.parametrize("big", [1e3, 1e9])
def test_a_users_big_coefficient_does_not_leak(searcher, big):
    x, used = fc.Variable(3), fc.Variable(3, binary=True)
    rules = [x <= big * used, x >= -big * used, used.sum() <= 1]
    solution = fc.Problem(abs(x - np.array([3, 5, 2])).sum(), rules).solve(searcher)
    assert list(solution[x]) == pytest.approx([0, 5, 0], abs=1e-9)


def test_large_values_and_small_costs(searcher):
    n = fc.Variable(2, lower=0, integer=True)
    problem = fc.Problem(-1e4 * n[0] - n[1], [3 * n[0] + n[1] <= 30_000_002, n[1] - n[0] <= 2])
    assert tuple(problem.solve(searcher)[n]) == (10_000_000, 2)


def test_integer_conflict(searcher):
    a, b = (fc.Variable(name=name, lower=-20, upper=20, integer=True) for name in "ab")
    rules = {"low": a + b >= 0.2, "harmless": a - b <= 7, "high": a + b <= 0.8}
    with pytest.raises(fc.InfeasibleError, match="whole values") as caught:
        fc.Problem(abs(a), rules).solve(searcher)
    assert sorted(caught.value.conflict) == ["high", "low"]


def test_unbounded_integers(searcher):
    a, b = fc.Variable(name="a", integer=True), fc.Variable(name="b", lower=0, upper=1)
    with pytest.raises(fc.UnboundedError) as caught:
        fc.Problem(a + b, [a - b <= 0.5]).solve(searcher)
    assert caught.value.variables == ["a"]


def test_native_says_who_can():
    n = fc.Variable(integer=True)
    with pytest.raises(fc.UnsupportedError, match="scip"):
        fc.Problem(abs(n - 0.4)).solve("native")
    assert fc.Problem(fc.square(n - 0.4)).solve()[n] == 0


def test_time_limit(searcher):
    rng = np.random.default_rng(0)
    A, n = rng.integers(0, 100, (6, 50)), fc.Variable(50, binary=True)
    problem = fc.Problem(abs(A @ n - A.sum(axis=1) // 2).sum())
    fc.Problem(n.sum()).solve(searcher)  # loading the solver is not on trial
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        solution = problem.solve(searcher, time_limit=0.7)
    assert solution.status == "time_limit"
    assert set(solution[n]) == {0, 1}
    assert 0 <= solution.bound < solution.objective
