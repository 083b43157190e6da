"""Models written by hand in CVXPY, PuLP, PySCIPOpt and highspy. Building them is on the clock."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cbcbox
import cvxpy as cp
import highspy
import numpy as np
import pulp
import pyscipopt
from scipy import sparse

from benchmarks.harness import Contestant, Python, contestant
from benchmarks.objectives import Objective
from benchmarks.peers.libraries import ladder
from benchmarks.problems import Data
from fitcore.form.arrays import Array


def cvxpy_model(data: Data, objective: Objective) -> tuple[Any, list[Any], Any]:
    """The cost, the constraints and the variable."""
    X, y = data
    parameters = cp.Variable(X.shape[1] + objective.intercept)
    coef = parameters[int(objective.intercept) :]
    prediction = X @ coef + parameters[0] if objective.intercept else X @ coef

    def squares() -> Any:
        """A triangular factor stands in for the rows."""
        design = data.with_constant() if objective.intercept else X
        factor: Any = np.linalg.qr(np.column_stack((design, y)), mode="r")
        return cp.sum_squares(factor[:, :-1] @ parameters - factor[:, -1]) / 2

    losses: dict[str, Callable[[], Any]] = {
        "absolute": lambda: cp.norm1(y - prediction),
        "minimax": lambda: cp.max(cp.abs(y - prediction)),
        "squared": squares,
        "huber": lambda: cp.sum(cp.huber(y - prediction, objective.delta)) / 2,
        "hinge": lambda: cp.sum(cp.pos(1.0 - cp.multiply(y, prediction))),
        "logistic": lambda: cp.sum(cp.logistic(-cp.multiply(y, prediction))),
    }
    total = losses[objective.loss]()
    if objective.l1:
        total += y.size * objective.l1 * cp.norm1(coef)
    if objective.l2:
        total += y.size * objective.l2 / 2 * cp.sum_squares(coef)
    rules = [coef >= 0] if objective.rule else []
    if objective.rule == "simplex":
        rules.append(cp.sum(coef) == 1)
    return total, rules, parameters


def cvxpy_solve(data: Data, objective: Objective, **options: Any) -> Any:
    total, rules, parameters = cvxpy_model(data, objective)
    cp.Problem(cp.Minimize(total), rules).solve(**options)
    return parameters.value


def cvxpy_solvers(data: Data, objective: Objective) -> list[Contestant]:
    def clarabel(tolerance: float) -> Any:
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
        return cvxpy_solve(data, objective, solver="CLARABEL", **options)

    def scs(tolerance: float) -> Any:
        return cvxpy_solve(data, objective, solver="SCS", eps=tolerance)

    return [
        ladder("CVXPY Clarabel", "clarabel", clarabel, (6, 8, 10)),
        ladder("CVXPY SCS", "scs", scs, range(4, 9)),
    ]


def scs_loop(data: Data, penalties: Array) -> Contestant:
    """One logistic problem with the penalty as a parameter, solved warm for each value."""

    def solve() -> list[Array]:
        total, _, parameters = cvxpy_model(data, Objective("logistic"))
        l1 = cp.Parameter(nonneg=True)
        problem = cp.Problem(cp.Minimize(total / data.y.size + l1 * cp.norm1(parameters[1:])))
        answers = []
        for l1.value in penalties:
            problem.solve(solver="SCS", warm_start=True)
            answers.append(parameters.value.copy())
        return answers

    return contestant("CVXPY SCS", Python(solve))


def big_m(data: Data, objective: Objective, solver: str) -> Contestant:
    """Best subset. M is twice the largest least-squares coefficient: tight, but unproved."""

    def solve() -> Any:
        total, _, parameters = cvxpy_model(data, objective)
        bound = 2.0 * abs(np.linalg.lstsq(data.with_constant(), data.y)[0][1:]).max()
        chosen = cp.Variable(data.X.shape[1], boolean=True)
        coef = parameters[1:]
        rules = [coef <= bound * chosen, coef >= -bound * chosen]
        rules.append(cp.sum(chosen) <= objective.max_features)
        cp.Problem(cp.Minimize(total), rules).solve(solver=solver)
        return parameters.value * np.append(1.0, chosen.value.round())

    return contestant(f"CVXPY {solver}", Python(solve))


def textbook(data: Data, library: str) -> Contestant:
    """Absolute loss with an error variable and two rows for each record, at default settings."""
    solve = {
        "pulp": partial(_pulp, data),
        "scip": partial(_scip, data),
        "highs": partial(_highs, data),
        "cvxpy": partial(cvxpy_solve, data, Objective()),
    }[library]
    return contestant("The library alone", Python(solve))


def _pulp(data: Data) -> list[float]:
    design, problem = data.with_constant(), pulp.LpProblem("fit")
    parameters = [problem.add_variable(f"b{j}") for j in range(design.shape[1])]
    errors = [problem.add_variable(f"e{i}", 0.0) for i in range(data.y.size)]
    problem += pulp.lpSum(errors)
    for row, target, error in zip(design.tolist(), data.y.tolist(), errors, strict=True):
        prediction = pulp.LpAffineExpression(zip(parameters, row, strict=True))
        problem += prediction + error >= target
        problem += prediction - error <= target
    problem.solve(pulp.COIN_CMD(path=cbcbox.cbc_bin_path(), msg=False))
    return [parameter.value() for parameter in parameters]


def _scip(data: Data) -> list[float]:
    design, model = data.with_constant(), pyscipopt.Model()
    model.hideOutput()
    parameters = [model.addVar(lb=None) for _ in range(design.shape[1])]
    for row, target in zip(design.tolist(), data.y.tolist(), strict=True):
        error = model.addVar(obj=1.0)
        prediction = pyscipopt.quicksum(a * b for a, b in zip(row, parameters, strict=True))
        model.addCons(prediction + error >= target)
        model.addCons(prediction - error <= target)
    model.optimize()
    return [model.getVal(parameter) for parameter in parameters]


def _highs(data: Data) -> Any:
    design, identity = data.with_constant(), sparse.eye_array(data.y.size)
    rows = sparse.block_array([[design, identity], [-design, identity]], format="csr")
    (height, width), is_error = rows.shape, np.arange(rows.shape[1]) >= design.shape[1]
    highs = highspy.Highs()
    highs.silent()
    highs.addVars(width, np.where(is_error, 0.0, -np.inf), np.full(width, np.inf))
    highs.changeColsCost(width, np.arange(width), is_error.astype(float))
    limits = np.append(data.y, -data.y), np.full(height, np.inf)
    highs.addRows(height, *limits, rows.nnz, rows.indptr, rows.indices, rows.data)
    highs.run()
    return highs.getSolution().col_value[: design.shape[1]]
