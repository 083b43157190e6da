"""Problems with as many variables as rows, against outside answers."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.optimize import isotonic_regression, linear_sum_assignment, linprog

import fitcore as fc
from benchmarks.signals import SIGNALS, differences, objective_at, with_cvxpy, with_fitcore


@pytest.mark.parametrize("name", SIGNALS)
def test_signals_reach_clarabels_optimum(name):
    model = SIGNALS[name](2000)
    solution, x = with_fitcore(model)
    assert objective_at(model, x) == pytest.approx([solution.objective], rel=1e-9)
    assert (solution.backend, solution.status, solution.route.solves) == ("native", "optimal", 1)
    assert solution.objective == pytest.approx(with_cvxpy(model)[0], rel=1e-5)


@pytest.mark.parametrize("unit", [1e-7, 1.0, 1e9])
def test_a_long_isotonic_fit_matches_pooling(unit):
    y = unit * (np.sqrt(np.arange(30_000)) + 9 * np.random.default_rng(0).normal(size=30_000))
    x = fc.Variable(y.size)
    solution = fc.Problem(fc.square(x - y).sum(), [x[1:] >= x[:-1]]).solve("native")
    pooled = isotonic_regression(y).x
    assert solution.objective == pytest.approx(((pooled - y) ** 2).sum(), rel=1e-11)
    assert np.abs(solution[x] - pooled).max() < 1e-3 * unit


def test_a_smoother_with_shuffled_variables_matches_a_banded_solve():
    random = np.random.default_rng(1)
    y, order = random.normal(size=8000).cumsum(), random.permutation(8000)
    x, steps = fc.Variable(y.size), differences(y.size, 1)
    objective = fc.square(x[order] - y).sum() + 30 * fc.square(steps @ x[order]).sum()
    system = sparse.eye_array(y.size) + 30 * steps.T @ steps
    bands = [np.append(0.0, system.diagonal(1)), system.diagonal()]
    found = fc.Problem(objective).solve("native")[x][order]
    assert found == pytest.approx(solveh_banded(bands, y), abs=1e-7)


def test_total_variation_on_a_grid_matches_clarabel():
    side, one = differences(40, 1), sparse.eye_array(40)
    edges = sparse.vstack([sparse.kron(side, one), sparse.kron(one, side)], format="csr")
    y = np.random.default_rng(2).normal(size=1600) + 3 * (np.arange(1600) % 40 > 15)

    def model(words):
        x = words.variable(y.size)
        return x, words.squares(x - y) + words.absolute(edges @ x), []

    assert with_fitcore(model, "native")[0].objective == pytest.approx(with_cvxpy(model)[0], 1e-7)


@pytest.mark.parametrize("size", [2, 6, 40])
def test_a_tied_assignment_is_whole(size):
    costs = (
        np.random.default_rng(size).integers(1, 3, (size, size)) if size > 2 else np.ones((2, 2))
    )
    x = fc.Variable(size * size, lower=0)
    each = [np.kron(np.eye(size), np.ones(size)), np.kron(np.ones(size), np.eye(size))]
    solution = fc.Problem(costs.ravel() @ x, [sums @ x == 1 for sums in each]).solve()
    assert solution.objective == pytest.approx(costs[linear_sum_assignment(costs)].sum())
    assert solution[x] == pytest.approx(solution[x].round(), abs=1e-9)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_diet_has_no_more_foods_than_nutrients(copies):
    random = np.random.default_rng(3)
    content, price = (
        np.tile(random.random((20, 1500)), copies),
        np.tile(1 + random.random(1500), copies),
    )
    x = fc.Variable(price.size, lower=0)
    solution = fc.Problem(price @ x, [content @ x >= 1]).solve()
    best = linprog(price, -content, -np.ones(20))
    assert solution.objective == pytest.approx(best.fun, rel=1e-9)
    assert np.count_nonzero(solution[x]) == np.count_nonzero(best.x)


@pytest.mark.parametrize("seed", range(40))
def test_a_tied_program_ends_at_a_vertex(seed):
    random = np.random.default_rng(seed)
    size, n_rows = random.integers(2, 12), random.choice([1, 3, 8, 80])
    A = random.integers(-1, 3, (n_rows, size)) * 10.0 ** random.integers(-2, 3, size)
    A = np.vstack([A, np.eye(size), -np.eye(size)])
    b, x = np.append(random.integers(1, 3, n_rows), np.ones(2 * size)), fc.Variable(size)
    solution = fc.Problem(-A[seed % 3] @ x, [A @ x <= b]).solve()
    assert solution.objective == pytest.approx(linprog(-A[seed % 3], A, b, bounds=(None, None)).fun)
    assert np.linalg.matrix_rank(A[np.abs(A @ solution[x] - b) < 1e-10]) == size


def test_a_variable_that_stands_for_a_loss_ends_at_a_vertex_too():
    x = fc.Variable(2)
    found = fc.Problem(x[0] + x[1], [x[0] + x[1] >= 1, x[0] >= -3, x[1] >= -2]).solve()[x]
    assert found.round(12).tolist() in ([-3, 4], [3, -2])


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(("order", "shift", "rel"), [(1, 1e7, 1e-8), (2, 1e5, 1e-6)])
def test_a_shape_far_from_zero_fits_as_well(order, shift, rel, has_gaps):
    y = np.sin(np.linspace(0, 6, 1500)) + 0.2 * np.random.default_rng(0).normal(size=1500)
    x, seen = fc.Variable(y.size), np.flatnonzero(np.arange(y.size) % 7 >= has_gaps)
    rule = differences(y.size, order) @ x >= 0
    near, far = (fc.Problem(fc.square(x[seen] - y[seen] - c).sum(), [rule]) for c in (0, shift))
    assert far.solve().objective == pytest.approx(near.solve().objective, rel=rel)


def test_a_trend_over_irregular_times_needs_one_solve():
    random = np.random.default_rng(1)
    times = np.sort(random.random(3000))
    slopes = sparse.diags_array(1 / np.diff(times)) @ differences(3000, 1)
    y, bends = np.sin(6 * times) + 0.2 * random.normal(size=3000), differences(2999, 1) @ slopes

    def model(words):
        x = words.variable(y.size)
        return x, words.squares(x - y) + 1e-4 * words.absolute(bends @ x), []

    solution, (reference,) = with_fitcore(model)[0], objective_at(model, with_cvxpy(model)[1])
    assert solution.route.solves == 1 and solution.objective == pytest.approx(reference, rel=1e-7)
