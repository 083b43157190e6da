"""Searches over integers and subsets, on numbers that defeat a solver's tolerances."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

import fitcore as fc
from fitcore.estimators import Classifier, Regressor
from fitcore.solve.backend import Abilities, ProgramAnswer, ProgramBackend
from fitcore.solve.registry import _registered

SEARCHERS = ["highs", "scip", "pulp", "cvxpy"]
needs_glpk = pytest.mark.skipif(not shutil.which("glpsol"), reason="GLPK is not installed")
GLPK = pytest.param("pulp:GLPK_CMD", marks=needs_glpk)
GROWING_LIMITS = (0.3, 2.0, 10.0)
"""A busy machine needs a later one of these to get as far as a quiet one does with the first."""


@pytest.fixture(params=SEARCHERS)
def searcher(request):
    return request.param


def box(size, least=0, most=1):
    return np.array(list(product(range(least, most + 1), repeat=size)))


def assert_proved(solution, optimum, error=0.0):
    assert solution.status == "optimal"
    assert abs(solution.objective - optimum) <= error
    assert solution.bound <= optimum + error


def market_split(n_rows=4, size=32):
    """Its optimum is 100, which takes a solver long to find."""
    rng = np.random.default_rng(0)
    A, x = rng.integers(0, 100, (n_rows, size)), fc.Variable(size, binary=True)
    return fc.Problem(abs(A @ x - A @ rng.integers(0, 2, size)).sum() + 100)


def noise(n_rows, n_columns):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_rows)


def test_a_subset_with_one_dominant_column(backend):
    rng = np.random.default_rng(10)
    rng.choice([4, 6, 8, 10])
    X = rng.normal(size=(14, 6))
    y = X @ rng.normal(size=6) + rng.normal(size=14) + 1e8 * X[:, 0]
    model = fc.fit(X, y, loss="minimax", max_features=2, backend=backend)
    assert (model.status, model.selected) == ("optimal", ("x1", "x4"))
    assert model.objective == pytest.approx(1.616842, abs=1e-6)


@pytest.mark.parametrize("far", [10**8, -(10**14)])
def test_a_target_that_binaries_cannot_reach(searcher, far):
    rng = np.random.default_rng(1)
    A, b = rng.integers(-9, 10, (8, 12)), rng.integers(-20, 20, 8)
    b[0], x = far, fc.Variable(12, binary=True)
    solution = fc.Problem(abs(A @ x - b).sum()).solve(searcher)
    assert_proved(solution, abs(box(12) @ A.T - b).sum(axis=1).min())


def test_a_largest_error_of_a_billion(searcher):
    rng = np.random.default_rng(1)
    A, b = rng.integers(-9, 10, (7, 9)), rng.integers(-20, 20, 7) + 10**9
    solution = fc.Problem(abs(A @ fc.Variable(9, binary=True) - b).max()).solve(searcher)
    assert_proved(solution, abs(box(9) @ A.T - b).max(axis=1).min(), 1e-4)


def test_integers_in_a_narrow_range_far_from_zero(searcher):
    rng = np.random.default_rng(0)
    A, middle = rng.integers(-9, 10, (7, 3)), 10**9
    b = rng.integers(-30, 30, 7) + middle * A.sum(axis=1)
    x = fc.Variable(3, lower=middle - 3, upper=middle + 3, integer=True)
    solution = fc.Problem(fc.square(A @ x - b).sum()).solve(searcher)
    assert_proved(solution, (((box(3, -3, 3) + middle) @ A.T - b) ** 2).sum(axis=1).min())


@pytest.mark.parametrize("kind", ["heavy", "alike", "alike to 13 digits", "alike, in fractions"])
def test_a_knapsack_whose_numbers_differ_in_their_last_digits(searcher, kind):
    rng, points = np.random.default_rng(4), box(12)
    value, weight = rng.integers(10, 100, (2, 12))
    if kind == "heavy":
        weight = 10**9 * weight + rng.integers(0, 5, 12)
    else:
        value, weight = np.array([value, weight]) + (10**13 if "13" in kind else 10**8)
    cap = weight[::2].sum()
    cap = (points @ weight)[np.where(points @ weight <= cap, points @ value, 0).argmax()] - 1
    unit, x = 1e8 if "fractions" in kind else 1, fc.Variable(12, binary=True)
    solution = fc.Problem(-(value / unit @ x), [weight / unit @ x <= cap / unit]).solve(searcher)
    taken = solution[x].astype(int)
    assert solution.status == "optimal"
    assert weight @ taken <= cap
    assert value @ taken == (points @ value)[points @ weight <= cap].max()


@pytest.mark.parametrize("constant", [0, 10**12])
def test_equalities_that_fix_every_variable(searcher, constant):
    x = fc.Variable(5, lower=0, upper=10, integer=True)
    rules = [np.array([[4, 2, 4, 4, 4], [9, 9, 4, 9, 7]]) @ x == [44, 84]]
    solution = fc.Problem(np.array([17, 5, 5, 2, 3]) @ x + constant, rules).solve(searcher)
    assert_proved(solution, 30 + constant)


def test_equalities_with_eleven_digits(searcher):
    rng, points = np.random.default_rng(0), box(5, 0, 6)
    A = 10**10 * rng.integers(1, 10, (2, 5)) + rng.integers(0, 3, (2, 5))
    b, cost = A @ rng.integers(0, 7, 5), rng.integers(-5, 20, 5)
    x = fc.Variable(5, lower=0, upper=6, integer=True)
    solution = fc.Problem(cost @ x, [A @ x == b]).solve(searcher)
    assert_proved(solution, (points @ cost)[(points @ A.T == b).all(axis=1)].min())


def test_switches_with_a_big_coefficient_and_a_cost(searcher):
    target, fee = np.array([7, -12, 3, 9]), np.array([2, 11, 1, 4])
    x, on = fc.Variable(4), fc.Variable(4, binary=True)
    rules = [x <= 1e11 * on, x >= -1e11 * on, on.sum() <= 2]
    solution = fc.Problem(abs(x - target).sum() + fee @ on, rules).solve(searcher)
    assert_proved(solution, 31 - 5 - 5, 1e-9)


@pytest.mark.parametrize("most", [np.inf, 30.0])
def test_thirty_switches_that_all_leak(most):
    rng = np.random.default_rng(0)
    target, fee = rng.integers(0, 20, 30), rng.integers(0, 12, 30)
    x, off = fc.Variable(30, lower=0, upper=most), fc.Variable(30, binary=True)
    rules = [1e9 * (1 - off) >= x, off.sum() >= 25]
    problem = fc.Problem(abs(x - target).sum() + fee @ (1 - off), rules)
    optimum = target.sum() + np.sort(fee - target)[:5].sum()
    assert_proved(problem.solve("scip", time_limit=60), optimum, 1e-6)


def test_two_binaries_in_a_long_logistic_fit():
    X, errors = noise(3000, 3)
    y = X @ [1.0, 0.8, 0.5] + 2 * errors > 0

    def one_of_the_first_two(coef):
        on = fc.Variable(2, binary=True)
        return [coef[:2] <= 10 * on, coef[:2] >= -10 * on, on.sum() <= 1]

    model = fc.fit(X, y, loss="logistic", constraints=one_of_the_first_two, time_limit=60)
    best = min(fc.fit(X[:, [j, 2]], y, loss="logistic").objective for j in (0, 1))
    assert (model.status, model.objective) == ("optimal", pytest.approx(best, rel=1e-9))


def test_a_subset_search_with_no_time_does_as_well_as_the_intercept():
    X, errors = noise(500, 20)
    y = errors > 1
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(X, y, loss="logistic", max_features=5, time_limit=1e-9)
    assert model.objective <= fc.fit(X, y, loss="logistic", max_features=0).objective + 1e-12


def test_a_stopped_subset_search_names_a_separation():
    X, errors = noise(300, 60)
    X[:, 0] = np.arange(300) < 60
    y = (errors > 0) | (X[:, 0] > 0)
    with pytest.raises(fc.UnboundedError) as caught, warnings.catch_warnings(action="ignore"):
        for limit in GROWING_LIMITS:
            fc.fit(X, y, loss="logistic", max_features=12, time_limit=limit)
    assert caught.value.variables == ["x1"]


@pytest.mark.parametrize("name", [*SEARCHERS, "cvxpy:SCIPY", "cvxpy:SCIP", GLPK])
def test_a_gap_ends_a_search_over_integers(name):
    solution = market_split().solve(name, gap=0.2, time_limit=60)
    assert (solution.status, solution.route.solves) == ("within_gap", 1)
    assert solution.bound <= 100 < solution.objective
    assert solution.gap <= 0.2


@pytest.mark.parametrize(
    ("name", "loss"), [("auto", "squared"), ("auto", "absolute"), ("scip", "squared")]
)
def test_a_gap_ends_a_search_over_subsets(name, loss, tmp_path):
    model = fc.fit(*noise(200, 40), loss=loss, max_features=12, gap=0.4, backend=name)
    assert model.status == "within_gap"
    assert 0.0 < model.gap <= 0.4
    assert "within_gap, gap" in str(model.summary())
    model.save(tmp_path / "model.json")
    loaded = fc.load(tmp_path / "model.json")
    assert (loaded.status, loaded.gap, loaded.options.gap) == ("within_gap", model.gap, 0.4)


def test_estimators_take_a_gap():
    X, y = noise(100, 20)
    assert Regressor(max_features=6, gap=0.5).fit(X, y).model_.status == "within_gap"
    assert Classifier(max_features=6, gap=0.5).fit(X, y > 0).models_[0].status == "within_gap"


def test_backends_agree_within_a_gap():
    comparison = fc.compare(
        market_split(), backends=["highs", "scip"], gap=0.2, repeats=1, bare=False
    )
    assert [entry.status for entry in comparison.results] == ["within_gap"] * 2
    assert (comparison.verdict.kind, comparison.exit_status) == ("within_gap", 0)


@pytest.mark.parametrize("gap", [-0.1, 5, float("nan"), "1%", True])
def test_a_gap_that_is_no_share(gap):
    with pytest.raises(fc.InputError, match="gap must be a share"):
        fc.fit(*noise(9, 2), gap=gap)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("highs", {"options": {"mip_rel_gap": 0.2}}),
        ("scip", {"options": {"limits/gap": 0.2}}),
        ("pulp", {"options": {"gapAbs": 20}}),
        ("pulp", {"options": {"gapRel": 0.2}, "verbose": True}),
        ("cvxpy:SCIPY", {"options": {"scipy_options": {"mip_rel_gap": 0.2}}}),
    ],
)
def test_a_solvers_own_gap_takes_one_run(name, keywords):
    solution = market_split().solve(name, **keywords)
    assert (solution.status, solution.route.solves) == ("within_gap", 1)
    assert solution.bound <= 100 < solution.objective
    assert solution.gap <= 0.2 + 1e-6


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("highs", {"mip_max_improving_sols": 1}, "nodes or solutions"),
        ("scip", {"limits/nodes": 3}, "node limit"),
        ("scip", {"limits/solutions": 1}, "solution limit"),
        ("pulp", {"maxNodes": 3}, "node limit"),
        ("cvxpy", {"mip_max_nodes": 3}, "mip_max_nodes"),
    ],
)
def test_a_solvers_own_limit_leaves_a_point_and_its_gap(name, options, cause):
    with pytest.warns(fc.FitcoreWarning, match=cause):
        solution = market_split().solve(name, options=options)
    assert solution.status == "time_limit"
    assert 99 < solution.bound <= 100 < solution.objective


@pytest.mark.parametrize("name", ["cvxpy:SCIPY", GLPK])
def test_a_time_limit_on_a_solver_behind_a_modelling_layer(name):
    fc.fit(*noise(9, 2), backend=name)
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        solution = market_split(6, 50).solve(name, time_limit=2 if "GLPK" in name else 0.3)
    assert solution.status == "time_limit"
    assert solution.bound <= 100 < solution.objective


@pytest.mark.skipif(os.name != "posix", reason="uses signals")
def test_ctrl_c_stops_scipy_under_cvxpy():
    fc.fit(*noise(9, 2), backend="cvxpy:SCIPY")
    alarm = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    alarm.start()
    with pytest.raises(KeyboardInterrupt):
        market_split(6, 50).solve("cvxpy:SCIPY", time_limit=60)
    alarm.join()


def test_a_plug_in_that_gives_no_bound_and_stops_at_a_gap_of_its_own(monkeypatch):
    class Milp(ProgramBackend):
        abilities = Abilities(duals=False, integer=True)

        def solve_program(self, program, controls):
            result = milp(
                program.cost,
                integrality=program.integer,
                bounds=Bounds(program.lower, program.upper),
                constraints=LinearConstraint(program.matrix, program.row_lower, program.row_upper),
                options={"mip_rel_gap": 0.3},
            )
            return ProgramAnswer({0: "optimal", 2: "infeasible"}[result.status], result.x)

    monkeypatch.setitem(_registered, "milp", Milp)
    rng = np.random.default_rng(0)
    weight, points, x = rng.integers(50, 100, (3, 14)), box(14), fc.Variable(14, binary=True)
    value = weight.sum(axis=0) + rng.integers(0, 9, 14)
    solution = fc.Problem(-(value @ x), [weight @ x <= 500]).solve("milp")
    assert_proved(solution, -(points @ value)[(points @ weight.T <= 500).all(axis=1)].max())


@needs_glpk
def test_a_lasso_on_glpk():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(120, 4))
    y = X @ rng.normal(size=4) + rng.normal(size=120)
    fits = [fc.fit(X, y, loss="squared", l1=0.1, backend=b) for b in ("pulp:GLPK_CMD", "native")]
    assert fits[0].coef == pytest.approx(fits[1].coef)


def test_highs_on_one_thread_after_two():
    for threads in (2, 1):
        assert fc.fit(*noise(40, 3), backend="highs", options={"threads": threads}).gap == 0.0


def subset_status(name):
    return fc.fit(*noise(30, 6), max_features=2, backend=name, time_limit=30).status


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_search_after_highs_has_started_its_workers():
    import highspy

    def fork_after_a_run():
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 2)
        highs.run()
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            statuses.append(pool.submit(subset_status, "cvxpy").result())

    statuses = [subset_status("cvxpy")]
    thread = threading.Thread(target=fork_after_a_run, daemon=True)  # which has no workers yet
    thread.start()
    thread.join(60)
    assert statuses == ["optimal"] * 2
