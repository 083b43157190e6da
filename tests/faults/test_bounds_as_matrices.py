"""Constraints whose rows each touch one variable are bounds, however they are written."""

import numpy as np
import pytest
from scipy import sparse

import fitcore as fc

TARGET, FACTORS = np.array([-1.0, 2.0, -3.0, 4.0]), np.array([2.0, 0.5, 4.0, 1.0])
REPEATED = sparse.csr_array((np.full(8, 0.5), np.arange(4).repeat(2), np.arange(0, 9, 2)))


@pytest.mark.parametrize(
    "matrix",
    [
        sparse.eye(4),
        np.eye(4),
        sparse.diags_array(FACTORS).tocsc(),
        np.diag(FACTORS)[[2, 0]],
        np.vstack([np.eye(4), np.zeros(4)]),
        REPEATED,
    ],
    ids=["sparse", "dense", "diagonal", "selection", "an empty row", "repeated entries"],
)
def test_values_and_prices_are_those_of_bounds(matrix):
    x = fc.Variable(4)
    floor = matrix @ x >= 0
    problem = fc.Problem(fc.square(x - TARGET).sum(), [floor])
    assert problem.compile()[0].n_rows == 4
    solution = problem.solve("highs")
    assert solution[x][[0, 2]].tolist() == [0, 0]
    assert matrix.T @ solution.dual(floor) == pytest.approx([2, 0, 6, 0])


def test_rows_one_at_a_time_two_variables_and_absolute_values():
    x, y, eye = fc.Variable(2), fc.Variable(2), np.eye(4)
    rules = [eye[:, :2] @ x + eye[:, 2:] @ y >= -2, eye[0, :2] @ x <= 1, abs(eye[:2, :2] @ y) <= 3]
    form = fc.Problem(x.sum() + y.sum(), rules).compile()[0]
    assert (form.n_rows, form.lower.tolist()) == (0, [-2] * 4)
    assert form.upper.tolist() == [1, np.inf, 3, 3]


def test_bounds_stacked_under_other_rows():
    x = fc.Variable(4)
    rule = np.vstack([-np.eye(4), np.ones(4)]) @ x <= [0, 0, 0, 0, 4]
    problem = fc.Problem(fc.square(x - TARGET).sum(), [rule])
    assert problem.compile()[0].lower.tolist() == [0] * 4
    solution = problem.solve("highs")
    assert solution[x] == pytest.approx([0, 1, 0, 3])
    assert solution.dual(rule) == pytest.approx([-4, 0, -8, 0, -2])


def conflict(x, rules):
    with pytest.raises(fc.InfeasibleError) as raised:
        fc.Problem(abs(x).sum(), rules).solve("highs")
    return sorted(raised.value.conflict)


def test_conflicts_name_the_constraint():
    x = fc.Variable(3)
    rules = {"floor": sparse.eye(3) @ x >= 0, "idle": np.eye(3) @ x <= 9, "total": x.sum() == -1}
    assert conflict(x, rules) == ["floor", "total"]
    box = np.vstack([np.eye(3), -np.eye(3)]) @ x <= [1, 1, 1, 0, -2, 0]
    assert conflict(x, {"box": box}) == ["box"]
    stacked = np.vstack([[1, 0, 1], -np.eye(3)]) @ x <= [-1, 0, 0, 0]
    assert conflict(x, {"all": stacked}) == ["all"]
    assert conflict(x, {"never": np.diag([1, 0, 1]) @ x >= 1}) == ["never"]


def test_rows_of_data_keep_their_numbers():
    x, indicators = fc.Variable(2), np.eye(2)[[0, 0, 0, 1, 1]]
    near = abs(indicators @ x - [1, 2, 9, 8, 7]) <= 3.75
    assert conflict(x, {"near": near}) == ["near (rows 1, 3)"]


def test_a_bound_on_an_integer_forgives_rounding_and_nothing_else():
    n = fc.Variable(2, integer=True)
    problem = fc.Problem(-n.sum(), [np.diag([0.1, 1e10]) @ n <= [0.3, 1e10 - 1]])
    assert problem.solve("highs")[n].tolist() == [3, 0]
