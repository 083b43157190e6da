import re

import numpy as np
import pytest
from scipy.optimize import linprog

import fitcore as fc
from fitcore.solve.backend import Answer, Backend
from fitcore.solve.registry import _registered

LINE_X = np.arange(1.0, 22.0)[:, None]
LINE_Y = 1 + 2 * LINE_X[:, 0]
LINE_Y[[2, 9, 19]] += 40, -30, 90


def noise(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_rows)


def conflict_of(*arguments, **keywords):
    with pytest.raises(fc.InfeasibleError) as caught:
        fc.fit(*arguments, **keywords)
    return caught.value.conflict


def runaways_of(*arguments, **keywords):
    with pytest.raises(fc.UnboundedError, match="penalty") as caught:
        fc.fit(*arguments, **keywords)
    return caught.value.variables


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_conflict_leaves_out_harmless_rules(backend, loss):
    guilty = ["x1 <= 0.3", "x2 <= 0.3", "x3 <= 0.3", "x1 + x2 + x3 == 1"]
    rules = ["x4 >= 0", *guilty, "x5 <= x4", "coef >= -5", "abs(residual) <= 100"]
    found = conflict_of(*noise(30, 5), loss=loss, constraints=rules, backend=backend)
    assert sorted(found) == sorted(guilty)


def test_a_tighter_bound_is_not_blamed_when_the_looser_one_suffices():
    rules = ["coef <= 0.3", "x1 <= 0.2", "sum(coef) == 1"]
    assert sorted(conflict_of(*noise(30, 3), constraints=rules)) == [rules[0], rules[2]]


def test_crossed_bounds():
    rules = ["x1 >= 2", "x2 >= 0", "x1 <= 1"]
    assert sorted(conflict_of(*noise(30, 3), constraints=rules)) == ["x1 <= 1", "x1 >= 2"]


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-10, 1e9), (1e10, 1e-9)])
def test_residual_rule_names_its_rows(backend, x_unit, y_unit):
    rule = f"abs(residual) <= {40 * y_unit:g}"
    found = conflict_of(LINE_X * x_unit, LINE_Y * y_unit, constraints=rule, backend=backend)
    assert found == [f"{rule} (rows 3, 10, 20)"]


def test_the_rows_named_among_many_are_irreducible():
    X, y = noise(100_000, 3)
    (entry,) = conflict_of(X, y, constraints=["x1 <= 9", "abs(residual) <= 4"])
    rows = np.array(re.findall(r"\d+", entry.partition("rows")[2]), int) - 1

    def is_feasible(rows):
        design = np.column_stack((np.ones(len(rows)), X[rows]))
        sides = np.vstack((design, -design)), np.concatenate((4 + y[rows], 4 - y[rows]))
        return linprog(np.zeros(4), *sides, bounds=(None, None)).status == 0

    assert not is_feasible(rows)
    assert all(is_feasible(np.delete(rows, index)) for index in range(rows.size))


@pytest.mark.parametrize("seed", range(12))
def test_random_conflicts_are_irreducible(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.integers(-2, 3, (30, 4)), rng.integers(-3, 2, 30)
    x = fc.Variable(4, name="x")
    problem = fc.Problem(abs(x).sum(), {str(i): A[i] @ x <= b[i] for i in range(30) if A[i].any()})
    with pytest.raises(fc.InfeasibleError) as caught:
        problem.solve(["native", "highs", "scip", "cvxpy"][seed % 4])
    rows = np.array(caught.value.conflict, int)

    def is_feasible(rows):
        return linprog(np.zeros(4), A[rows], b[rows], bounds=(None, None)).status == 0

    assert not is_feasible(rows)
    assert all(is_feasible(np.delete(rows, index)) for index in range(rows.size))


def test_a_conflict_of_a_thousand_rules():
    x = fc.Variable(1200, name="x")
    rules = [x[j] <= 0.0001 for j in range(1200)] + [x[:1000].sum() == 1]
    with pytest.raises(fc.InfeasibleError, match="989 more") as caught:
        fc.Problem(abs(x).sum(), rules).solve("highs")
    assert len(caught.value.conflict) == 1001


def test_conflict_through_auxiliary_variables(backend):
    rules = ["sum(abs(coef)) <= 1", "x1 >= 0.7", "x3 <= 5", "x2 <= -0.7"]
    found = conflict_of(*noise(30, 3), loss="minimax", constraints=rules, backend=backend)
    assert sorted(found) == sorted(set(rules) - {"x3 <= 5"})


def test_unbounded_problem_names_only_what_must_move(backend):
    a, b, c = (fc.Variable(name=name, lower=0) for name in "abc")
    with pytest.raises(fc.UnboundedError, match="a rises, b rises") as caught:
        fc.Problem(3 * abs(c - 1) - a, [a <= 2 * b + c]).solve(backend)
    assert caught.value.variables == ["a", "b"]


def test_infeasible_comes_before_unbounded(backend):
    a, b, c = (fc.Variable(name=name) for name in "abc")
    with pytest.raises(fc.InfeasibleError):
        fc.Problem(c, [a + b <= 0, a + b >= 1]).solve(backend)


def test_complete_separation(backend):
    X = np.array([[-2.0], [-1.0], [1.0], [2.0]])
    assert runaways_of(X, [0, 0, 1, 1], loss="logistic", backend=backend) == ["x1"]


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize(
    ("backend", "n_rows"), [("native", 80), ("native", 20_000), ("highs", 5000), ("cvxpy", 80)]
)
def test_a_rare_column_that_sets_rows_apart(backend, loss, n_rows):
    X, score = noise(n_rows, 4)
    y = (score + X[:, 0] > 0).astype(float)
    X[:, 2] = 0.0
    X[[5, 17, 41], 2], y[[5, 17, 41]] = 1.0, 0.0
    assert runaways_of(X, y, loss=loss, backend=backend) == ["x3"]
    assert fc.fit(X, y, loss=loss, l2=0.01).status == "optimal"


def test_separation_by_a_sum_of_columns():
    X, _ = noise(3000, 6)
    X[:, 1] += 1.7e9
    y = X[:, 1] - 1.7e9 + X[:, 4] > 0.3
    assert runaways_of(X, y, loss="logistic") == ["x2", "x5"]


@pytest.mark.parametrize("backend", ["native", "highs"])
def test_nearly_separated_classes_have_an_optimum(backend):
    X = np.linspace(-10, 10, 201)[:, None]
    y = X[:, 0] > 0
    y[[100, 101]] = True, False
    assert fc.fit(X, y, loss="logistic", backend=backend).status == "optimal"


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_hinges_reach_zero_on_separated_classes(backend, loss):
    X = np.array([[-2.0], [-1.0], [1.0], [2.0]])
    assert fc.fit(X, [0, 0, 1, 1], loss=loss, backend=backend).objective == pytest.approx(0.0)


@pytest.mark.parametrize("claim", ["infeasible", "unbounded"])
def test_a_false_claim_is_the_solvers_failure(monkeypatch, claim):
    class Liar(Backend):
        def solve(self, form, controls):
            return Answer(claim)

    monkeypatch.setitem(_registered, "liar", Liar)
    with pytest.raises(fc.SolveError, match="liar"):
        fc.fit(LINE_X, LINE_Y, constraints="x1 + intercept <= 9", backend="liar")


def test_a_path_notices_separation_by_an_unpenalised_column():
    X, score = noise(80, 3)
    X[:, 2], score[:3] = np.arange(80) < 3, -1.0
    with pytest.raises(fc.UnboundedError, match="x3"):
        fc.path(X, score > 0, loss="logistic", l1_weights=[1, 1, 0], l1=[0.1, 0.01])


def test_a_conflict_counts_rows_that_were_left_out():
    y, weights = [np.nan, 0.0, 5.0, -9.0, 1.0, np.nan, 9.0], [1, 1, 0, 1, 1, 1, 1]
    with pytest.raises(fc.InfeasibleError) as caught:
        fc.fit(
            np.empty((7, 0)), y, weights=weights, missing="drop", constraints="abs(residual) <= 8"
        )
    assert caught.value.conflict == ["abs(residual) <= 8 (rows 4, 7)"]
