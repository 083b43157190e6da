"""CVXPY, with Clarabel or any other solver that it drives."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from fitcore.errors import InputError, SolveError
from fitcore.form.arrays import Array, spread
from fitcore.form.block import Block
from fitcore.form.form import Form, Point
from fitcore.form.losses import Smooth
from fitcore.form.program import Program
from fitcore.reductions.programs import point_from_primal, primal_program
from fitcore.solve.backend import Abilities, Answer, Controls, ProgramAnswer, ProgramBackend, Status

_ATOMS: dict[str, Callable[[Any], Any]] = {"logistic": cp.logistic, "exponential": cp.exp}
_STATUSES: dict[str, Status] = {
    cp.OPTIMAL: "optimal",
    cp.OPTIMAL_INACCURATE: "inaccurate",
    cp.INFEASIBLE: "infeasible",
    cp.INFEASIBLE_INACCURATE: "infeasible",
    cp.UNBOUNDED: "unbounded",
    cp.UNBOUNDED_INACCURATE: "unbounded",
    cp.settings.INFEASIBLE_OR_UNBOUNDED: "unbounded",
}
# Tighter than the solvers' defaults, so that the active set can be read from the answer.
_TOLERANCES: dict[str, dict[str, object]] = {
    "CLARABEL": {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 200_000},
    "HIGHS": {"mip_rel_gap": 1e-9},
}
_TIME_LIMITS = {
    "CLARABEL": "time_limit",
    "SCS": "time_limit_secs",
    "OSQP": "time_limit",
    "HIGHS": "time_limit",
    "SCIP": "limits/time",
}


class Cvxpy(ProgramBackend):
    packages = ("cvxpy", "clarabel")

    def __init__(self, variant: str | None = None) -> None:
        super().__init__(variant)
        is_conic = self.variant in (None, "CLARABEL", "SCS", "ECOS", "MOSEK")
        self.abilities = Abilities(
            quadratic=is_conic or self.variant in ("OSQP", "PIQP", "GUROBI", "CPLEX"),
            smooth=tuple(_ATOMS) if is_conic else (),
            integer=self.variant in (None, *cp.reductions.solvers.defines.INSTALLED_MI_SOLVERS),
            duals=self.variant != "SCIP",  # through SCIP, rows of one variable get a dual of 0
        )

    @classmethod
    def variants(cls) -> list[str]:
        return list(cp.installed_solvers())

    def takes(self, form: Form) -> bool:
        return super().takes(form) and (form.is_linear or not form.has_integers)

    def is_good_at(self, form: Form) -> bool:
        # Exponential cones are slow and stall short of the accuracy that Newton steps reach.
        has_smooth_rows = any(isinstance(block.loss, Smooth) for block in form.blocks)
        n_soft = sum(block.n_rows for block in form.blocks if not block.loss.is_kinked)
        return not has_smooth_rows and n_soft <= max(1000, 2 * form.n_variables + 10)

    def solve(self, form: Form, controls: Controls) -> Answer:
        smooth = [block for block in form.blocks if isinstance(block.loss, Smooth)]
        if not smooth:
            return super().solve(form, controls)
        piecewise = form.with_blocks(form.blocks[: -len(smooth)])
        answer = self.solve_program(primal_program(piecewise), controls, smooth)
        if answer.values is None:
            return Answer(answer.status)
        point = point_from_primal(piecewise, answer.values, answer.row_duals)
        return Answer(answer.status, Point(point.x, point.duals + (None,) * len(smooth)))

    def solve_program(
        self, program: Program, controls: Controls, smooth: list[Block] | None = None
    ) -> ProgramAnswer:
        integers = program.integer.nonzero() if program.integer.any() else False
        x = cp.Variable(program.cost.size, bounds=[program.lower, program.upper], integer=integers)
        objective = program.cost @ x + sum(_smooth_loss(block, x) for block in smooth or ())
        if (curved := program.curvature.nonzero()[0]).size:
            objective += cp.sum_squares(
                cp.multiply(np.sqrt(program.curvature[curved] / 2), x[curved])
            )
        groups = _constraints(program, x)
        problem = cp.Problem(cp.Minimize(objective), [constraint for *_, constraint in groups])
        status = self._run(problem, "HIGHS" if integers else "CLARABEL", controls)

        if x.value is None:
            return ProgramAnswer(status)
        if integers or not self.abilities.duals:
            return ProgramAnswer(status, x.value)
        row_duals = np.zeros(program.row_lower.size)
        for rows, sign, constraint in groups:
            row_duals[rows] = sign * constraint.dual_value
        return ProgramAnswer(status, x.value, row_duals)

    def _run(self, problem: Any, default_solver: str, controls: Controls) -> Status:
        solver = self.variant or default_solver
        options = dict(_TOLERANCES.get(solver, {}))
        is_timed = controls.seconds < math.inf and solver in _TIME_LIMITS
        if is_timed:
            options[_TIME_LIMITS[solver]] = controls.seconds
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"\s*(Solution may be inacc|The problem is eith)")
                problem.solve(solver, verbose=controls.verbose, **options | dict(controls.options))
        except cp.SolverError as error:
            raise SolveError(f"CVXPY failed: {error}") from error
        except (TypeError, ValueError, KeyError) as error:
            if not controls.options:
                raise
            raise InputError(f"{solver} does not accept the options: {error}") from error
        if problem.status == cp.USER_LIMIT:
            return "time_limit" if is_timed else "inaccurate"
        return _STATUSES[problem.status]


def _smooth_loss(block: Block, x: Any) -> Any:
    loss, matrix = block.loss, block.design.matrix
    assert isinstance(loss, Smooth)
    residual = matrix @ x[: matrix.shape[1]] - block.offset
    weight = spread(loss.weight, block.n_rows)
    return weight @ _ATOMS[loss.name](residual) - (weight * loss.tilt) @ residual


def _constraints(program: Program, x: Any) -> list[tuple[Array, float, Any]]:
    """The rows of each kind, the sign that makes their duals d objective / d bound, and the rule."""
    matrix, lower, upper = program.matrix.tocsr(), program.row_lower, program.row_upper
    groups = []
    if (rows := lower == upper).any():
        groups.append((rows, -1.0, matrix[rows] @ x == upper[rows]))
    if (rows := lower == -np.inf).any():
        groups.append((rows, -1.0, matrix[rows] @ x <= upper[rows]))
    if (rows := upper == np.inf).any():
        groups.append((rows, 1.0, matrix[rows] @ x >= lower[rows]))
    return groups
