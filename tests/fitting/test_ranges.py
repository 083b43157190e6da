import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog

import fitcore as fc

ENDLESS = (-np.inf, np.inf)
NO_COLUMNS = np.empty((4, 0))
GROUPS = np.repeat([0.0, 1.0], 4)[:, None]
TIED = np.array([1.0, 2, 3, 10, 5, 6, 8, 9])


def ranges_by_linprog(X, y, loss, quantile=0.5, epsilon=0.0, l1=0.0, constraints=None):
    """Over (intercept, coef, |coef|, row losses), with the objective held at its least."""
    n, p = X.shape
    A, sizes, each = np.column_stack((np.ones(n), X)), np.zeros((n, p)), np.eye(n)
    if loss == "minimax":
        each = np.ones((n, n)) / n
    pieces = {
        "quantile": [(-quantile * A, -quantile * y), ((1 - quantile) * A, (1 - quantile) * y)],
        "hinge": [(-y[:, None] * A, -np.ones(n))],
    }.get(loss, [(A, y + epsilon), (-A, epsilon - y)])
    rows = [(np.hstack((left, sizes, -each)), right) for left, right in pieces]
    coef, size = np.eye(p, 1 + 2 * p + n, 1), np.eye(p, 1 + 2 * p + n, 1 + p)
    rows += [(coef - size, np.zeros(p)), (-coef - size, np.zeros(p))]
    rows += {
        None: [],
        "coef >= 0": [(-coef, np.zeros(p))],
        "x1 <= x2": [(coef[:1] - coef[1:2], [0.0])],
        "sum(abs(coef)) <= 1": [(size.sum(axis=0, keepdims=True), [1.0])],
    }[constraints]
    left, right = (np.concatenate(part) for part in zip(*rows, strict=True))
    cost = np.r_[np.zeros(1 + p), np.full(p, l1), np.full(n, 1 / n)]
    bounds = [(None, None)] * (1 + p) + [(0, None)] * (p + n)
    least = linprog(cost, left, right, bounds=bounds).fun
    left, right = np.vstack((left, cost)), np.append(right, least + 1e-11)

    def end(column, sign):
        aim = sign * np.eye(cost.size)[column]
        answer = linprog(aim, left, right, bounds=bounds, options={"presolve": False})
        return answer.x[column] if answer.status == 0 else -sign * np.inf

    return np.array([(end(column, 1), end(column, -1)) for column in range(1 + p)])


def tied_problem(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([4, 8, 12]), rng.integers(2, 4)
    X, y = rng.integers(0, 3, (n, p)).astype(float), rng.integers(0, 6, n).astype(float)
    keywords = [
        {"loss": "absolute"},
        {"loss": "quantile", "quantile": 0.25},
        {"loss": "epsilon_insensitive", "epsilon": 1.0},
        {"loss": "minimax"},
        {"loss": "hinge"},
    ][seed % 5]
    if keywords["loss"] == "hinge":
        y = rng.permutation(np.resize([-1.0, 1.0], n))
    rule = [None, None, "coef >= 0", "x1 <= x2", "sum(abs(coef)) <= 1"][rng.integers(5)]
    return X, y, keywords | {"l1": rng.choice([0.0, 0.0, 1 / n]), "constraints": rule}


@pytest.mark.filterwarnings("ignore::fitcore.FitcoreWarning")
@pytest.mark.parametrize("seed", range(40))
def test_ranges_of_tied_problems_match_linprog(seed):
    X, y, keywords = tied_problem(seed)
    model = fc.fit(X, y, backend=["native", "highs"][seed % 2], **keywords)
    ranges, expected = model.coef_range(), ranges_by_linprog(X, y, **keywords)
    assert_allclose(ranges, expected, atol=1e-6)
    assert_array_equal(np.diff(ranges) == 0, np.diff(expected) < 1e-6)


def test_median_of_an_even_count(backend):
    assert_allclose(fc.fit(NO_COLUMNS, TIED[:4], backend=backend).coef_range(), [[2, 3]])


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "shift"), [(1e-10, 1, 0), (1e10, 1e-9, 0), (1, 1e12, 0), (1, 1, 1e12)]
)
def test_ranges_follow_the_units(x_unit, y_unit, shift):
    intercept, slope = fc.fit(GROUPS * x_unit, TIED * y_unit + shift).coef_range()
    assert_allclose((intercept - shift) / y_unit, [2, 3], rtol=1e-4)
    assert_allclose(slope * x_unit / y_unit, [3, 6], rtol=1e-4)


@pytest.mark.parametrize("loss", ["absolute", "minimax", "squared", "huber", "poisson", "logistic"])
def test_a_unique_optimum_gives_the_coefficients_themselves(loss):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(61, 3)), rng.poisson(1.0, 61)
    y = {"logistic": y > 0, "poisson": y}.get(loss, y + rng.normal(size=61))
    model = fc.fit(X, y, loss=loss)
    assert_array_equal(model.coef_range().T, [model.parameters] * 2)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_redundant_columns_are_endless_and_leave_the_rest_alone(layout):
    X = np.column_stack((GROUPS * 0.1, GROUPS * 0.7, np.zeros(8)))
    with pytest.warns(fc.FitcoreWarning, match="Redundant"):
        model = fc.fit(layout(X), TIED)
    assert_allclose(model.coef_range(), [(2, 3), ENDLESS, ENDLESS, ENDLESS])


def test_lasso_shares_a_weight_between_twins_and_ridge_splits_it():
    X, y = np.array([[1.0, 1, 0], [0, 0, 1]]), [3.0, 0.5]
    lasso = {"loss": "squared", "l1": 0.5, "intercept": False}
    assert_allclose(fc.fit(X, y, **lasso).coef_range(), [(0, 2), (0, 2), (0, 0)])
    assert_allclose(fc.fit(X, y, **lasso, l2=1).coef_range(), [(0.5, 0.5), (0.5, 0.5), (0, 0)])


@pytest.mark.parametrize("loss", ["absolute", "minimax", "squared", "huber"])
def test_a_perfect_line_over_timestamps_is_unique(loss):
    steps = np.arange(30.0)
    model = fc.fit(1.6e12 + 1000 * steps[:, None], 3 + steps / 2, loss=loss)
    assert_allclose(model.coef_range()[1], [5e-4, 5e-4])


def test_huber_is_flat_while_every_row_is_in_a_tail():
    model = fc.fit(NO_COLUMNS, [-9.0, -5, 4, 8], loss="huber", delta=1.0)
    assert_allclose(model.coef_range(), [(-4, 3)])


def test_separated_classes_leave_one_end_open():
    model = fc.fit([[-2.0], [-1], [1], [2]], [0, 0, 1, 1], loss="squared_hinge", intercept=False)
    assert_allclose(model.coef_range(), [(1, np.inf)])


def test_a_perfect_fit_at_a_bound_can_leave_it():
    X = np.array([[0.1, 0.1], [0.7, 0.7], [0.3, 0.3]])
    model = fc.fit(X, X[:, 0] / 3, loss="squared", intercept=False, constraints="coef >= 0")
    assert_allclose(model.coef_range(), [(0, 1 / 3)] * 2, atol=1e-12)


@pytest.mark.parametrize("noncrossing", [False, True])
def test_each_quantile_has_its_ranges(noncrossing):
    keywords = {"loss": "quantile", "quantile": [0.75, 0.25], "noncrossing": noncrossing}
    assert_allclose(fc.fit(NO_COLUMNS, TIED[:4], **keywords).coef_range(), [[(3, 10)], [(1, 2)]])


def test_many_rows():
    groups = np.arange(40_000) % 4
    y = np.random.default_rng(1).normal(size=groups.size)
    middles = np.array([np.sort(y[groups == group])[4999:5001] for group in range(4)])
    expected = np.vstack((middles[0], middles[1:] - middles[0, ::-1]))
    assert_allclose(fc.fit(np.eye(4)[groups, 1:], y).coef_range(), expected, atol=1e-12)


def test_a_model_without_its_data_is_refused():
    with pytest.raises(fc.InputError, match="training rows"):
        pickle.loads(pickle.dumps(fc.fit(GROUPS, TIED))).coef_range()


def test_data_changed_since_the_fit_are_refused():
    y = TIED.copy()
    model = fc.fit(GROUPS, y)
    y *= 2
    with pytest.raises(fc.InputError, match="changed"):
        model.coef_range()


def test_a_best_subset_is_refused():
    with pytest.raises(fc.InputError, match="best-subset"):
        fc.fit(np.eye(3), [5.0, 3, 2], intercept=False, max_features=1).coef_range()


def test_a_solution_gives_the_ranges_of_its_variables():
    x, error = fc.Variable(2, lower=0, upper=[0.75, 2]), fc.Variable(name="error")
    problem = fc.Problem(error, [abs(x.sum() - 1) <= error])
    assert_allclose(problem.solve().range(x), [(0, 0.75), (0.25, 1)])
    assert_allclose(problem.solve(reduce=False).range(error), (0, 0), atol=1e-12)
    with pytest.raises(fc.InputError, match="reduce=False"):
        problem.solve().range(error)


def test_an_outlier_does_not_blur_the_ranges():
    model = fc.fit(np.repeat([0.0, 1.0], 4)[:, None], [1, 2, 3, 1e15, 5, 6, 8, 9])
    np.testing.assert_allclose(model.coef_range(), [[2, 3], [3, 6]], rtol=1e-12)
