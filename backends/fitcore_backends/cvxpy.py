"""CVXPY, with Clarabel or any other solver that it drives."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Lock
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers import clarabel_conif
from scipy import sparse

from fitcore.errors import InputError, SolveError
from fitcore.form.arrays import Mask, spread
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime, now
from fitcore.form.form import Form, Point
from fitcore.form.losses import Smooth
from fitcore.form.program import Program
from fitcore.reductions.programs import point_from_primal, primal_program
from fitcore.solve.backend import (
    Abilities,
    Answer,
    Controls,
    ProgramAnswer,
    ProgramBackend,
    SolverStatus,
)
from fitcore.solve.stopping import in_process, in_thread

_ATOMS: dict[str, Callable[[Any], Any]] = {"logistic": cp.logistic, "exponential": cp.exp}
_STATUSES: dict[str, SolverStatus] = {
    cp.OPTIMAL: "optimal",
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
    "HIGHS": {"mip_abs_gap": 1e-9},
    "SCIP": {"misc/catchctrlc": False},
}
_GAPS = {
    "HIGHS": "mip_rel_gap",
    "SCIPY": "mip_rel_gap",
    "SCIP": "limits/gap",
    "GUROBI": "MIPGap",
}
_NESTED_OPTIONS = {"SCIPY": "scipy_options", "SCIP": "scip_params", "HIGHS": "highs_options"}
_TIME_LIMITS = {
    "CLARABEL": "time_limit",
    "SCS": "time_limit_secs",
    "OSQP": "time_limit",
    "HIGHS": "time_limit",
    "SCIP": "limits/time",
    "SCIPY": "time_limit",
    "GUROBI": "TimeLimit",
}
_MOST_ENTRIES_TO_RUN_DIRECTLY = 20_000
_MOST_ENTRIES_TO_RUN_HERE = 250_000
_MOMENT = 0.8
_ABOUT_TO_END = 0.02
_SECONDS_TO_START = 1.5
"""About what a new process takes to import CVXPY."""

# CVXPY numbers its objects, and keeps its scopes, in globals.
_modelling = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_modelling.acquire,
        after_in_parent=_modelling.release,
        after_in_child=_modelling.release,
    )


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
        # On logistic fits of 500 × 10, exponential cones were as quick as Newton steps and passed
        # the certificate too. But Newton steps keep the solver's problem small at any length.
        has_smooth_rows = any(isinstance(block.loss, Smooth) for block in form.blocks)
        n_soft = sum(block.n_rows for block in form.curved_blocks)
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
        self, program: Program, controls: Controls, smooth: Sequence[Block] = ()
    ) -> ProgramAnswer:
        solver = self.variant or ("HIGHS" if program.has_integers else "CLARABEL")
        call = _Call(solver, program, smooth, self.abilities.duals)
        size = program.matrix.nnz + sum(block.design.n_entries for block in smooth)
        if size > _MOST_ENTRIES_TO_RUN_HERE:
            return in_process(partial(call.solve, controls), controls)
        if solver == "CLARABEL":
            if size <= _MOST_ENTRIES_TO_RUN_DIRECTLY:
                return call.solve(controls)
            stop = Event()
            return in_thread(partial(call.solve, controls, stop), stop.set, controls)
        # CVXPY has no way to stop the other solvers, so they get only a moment in this process.
        answer = ProgramAnswer("time_limit")
        can_be_cut = solver in _TIME_LIMITS and _TIME_LIMITS[solver] not in call.given(controls)
        if size <= _MOST_ENTRIES_TO_RUN_DIRECTLY and (can_be_cut or not program.has_integers):
            is_last = controls.seconds_left < _MOMENT + _SECONDS_TO_START
            moment = controls if is_last else replace(controls, seconds=_MOMENT, began=now())
            # HiGHS keeps workers for each thread that has run it. After a fork they are gone, and
            # it would wait for them for ever, so it is given a new thread.
            with suppress(OutOfTime):
                answer = in_thread(partial(call.solve, moment), lambda: None, moment)
            if is_last or answer.status != "time_limit" or answer.limit:
                return answer
        with suppress(OutOfTime):
            later = in_process(partial(call.solve, controls), controls)
            if later.status != "time_limit" or _worth(program, later) <= _worth(program, answer):
                return later
        return answer


def _worth(program: Program, answer: ProgramAnswer) -> float:
    return math.inf if answer.values is None else program.objective(answer.values)


@dataclass(slots=True)
class _Call:
    """The steps of `Problem.solve`, but for the last, which warns of every doubtful status."""

    solver: str
    program: Program
    smooth: Sequence[Block]
    has_duals: bool

    def solve(self, controls: Controls, stop: Event | None = None) -> ProgramAnswer:
        try:
            with _modelling:
                x, groups, problem = self._model()
                data, chain, inverse = problem.get_problem_data(self.solver, solver_opts={})
            options = self._options(controls)
            if stop is None:
                raw = chain.solve_via_data(problem, data, False, controls.verbose, options)
            else:
                raw = _run_clarabel(data, controls.verbose, options, stop)
            if raw is None:
                return ProgramAnswer("time_limit")
            solution = chain.invert(raw, inverse)
        except cp.SolverError as error:
            raise SolveError(f"CVXPY failed: {error}") from error
        except (TypeError, ValueError, KeyError) as error:
            if not controls.options:
                raise
            raise InputError(f"{self.solver} does not accept the options: {error}") from error

        if self.program.has_integers:
            return self._search_answer(raw, solution, x, controls)
        status = self._status(solution.status, controls)
        values = (solution.primal_vars or {}).get(x.id, np.zeros(0))
        if status in ("infeasible", "unbounded") or np.shape(values) != x.shape:
            return ProgramAnswer(status)
        if not self.has_duals:
            return ProgramAnswer(status, values)
        row_duals = np.zeros(self.program.row_lower.size)
        for rows, sign, constraint in groups:
            row_duals[rows] = sign * solution.dual_vars[constraint.id]
        return ProgramAnswer(status, values, row_duals)

    def given(self, controls: Controls) -> dict[str, object]:
        """The user's options, including those that CVXPY has them put in a mapping."""
        options = dict(controls.options)
        nested: Any = options.pop(_NESTED_OPTIONS.get(self.solver, ""), {})
        return options | dict(nested)

    def _search_answer(self, raw: Any, solution: Any, x: Any, controls: Controls) -> ProgramAnswer:
        """CVXPY has one status for all limits and gaps, and no one place for a bound."""
        values, bound = (solution.primal_vars or {}).get(x.id), None
        status = _STATUSES.get(solution.status, "time_limit")
        if self.solver == "HIGHS":
            bound = raw["info"].mip_dual_bound if raw["info"].valid else None
            values = values if raw["solution"].value_valid else None
        elif self.solver == "SCIPY":
            bound, values = raw.get("mip_dual_bound"), raw.get("x")
        elif self.solver == "SCIP":
            bound, values = raw["model"].getDualbound(), raw.get("primal")
            bound = None if raw["model"].isInfinity(abs(bound)) else bound
            status = "within_gap" if raw["scip_status"] == "gaplimit" else status
        elif status == "optimal" and "gap" in str(controls.options).lower():
            status = "within_gap"
        limit = ""
        if status == "time_limit" and controls.seconds_left > _ABOUT_TO_END:
            if not controls.options:
                raise SolveError(f"{self.solver} failed under CVXPY. verbose=True shows why.")
            limit = f"own limit (the options were {', '.join(self.given(controls))})"
        if status in ("infeasible", "unbounded") or values is None or len(values) != x.size:
            return ProgramAnswer(status, limit=limit)
        bound = -np.inf if bound is None else bound + self.program.constant
        return ProgramAnswer(status, values, bound=bound, limit=limit)

    def _model(self) -> tuple[Any, list[tuple[Mask, float, Any]], Any]:
        program = self.program
        integers = program.integer.nonzero() if program.has_integers else False
        x = cp.Variable(program.cost.size, bounds=[program.lower, program.upper], integer=integers)
        objective = program.cost @ x + sum(_smooth_loss(block, x) for block in self.smooth)
        if (curved := program.curvature.nonzero()[0]).size:
            roots = np.sqrt(program.curvature[curved] / 2)
            objective += cp.sum_squares(cp.multiply(roots, x[curved]))
        groups = _constraints(program, x)
        return x, groups, cp.Problem(cp.Minimize(objective), [rule for *_, rule in groups])

    def _options(self, controls: Controls) -> dict[str, object]:
        # The first-order solvers' own tolerances are too loose for any answer to be certified.
        is_alone = controls.as_written and self.solver == "CLARABEL"
        options = {} if is_alone else dict(_TOLERANCES.get(self.solver, {}))
        if self.program.has_integers and self.solver in _GAPS:
            options[_GAPS[self.solver]] = self.program.gap
        if controls.seconds < math.inf and self.solver in _TIME_LIMITS:
            options[_TIME_LIMITS[self.solver]] = max(controls.seconds_left, 1e-3)
        if self.solver != "SCIPY":
            return options | self.given(controls)
        return {_NESTED_OPTIONS["SCIPY"]: {"method": "highs"} | options | self.given(controls)}

    def _status(self, status: str, controls: Controls) -> SolverStatus:
        if status in (cp.USER_LIMIT, cp.OPTIMAL_INACCURATE, cp.SOLVER_ERROR):
            if controls.seconds_left < _ABOUT_TO_END:
                return "time_limit"
            if status == cp.SOLVER_ERROR:
                raise SolveError(f"{self.solver} failed under CVXPY. verbose=True shows why.")
            return "inaccurate"
        return _STATUSES[status]


def _run_clarabel(data: Any, verbose: bool, options: dict[str, object], stop: Event) -> Any:
    """What CVXPY's own call does, with a callback that it has no option for."""
    size = data["c"].size
    hessian = sparse.triu(data.get("P", sparse.csc_array((size, size)))).tocsc()
    cones = clarabel_conif.dims_to_solver_cones(data["dims"])
    settings = clarabel_conif.CLARABEL.parse_solver_opts(verbose, options)
    solver = clarabel.DefaultSolver(hessian, data["c"], data["A"], data["b"], cones, settings)
    solver.set_termination_callback(lambda _: stop.is_set())
    raw = solver.solve()
    return None if stop.is_set() else raw


def _smooth_loss(block: Block, x: Any) -> Any:
    loss, matrix = block.loss, block.design.matrix
    assert isinstance(loss, Smooth)
    residual = matrix @ x[: matrix.shape[1]] - block.offset
    weight = spread(loss.weight, block.n_rows)
    return weight @ _ATOMS[loss.name](residual) - (weight * loss.tilt) @ residual


def _constraints(program: Program, x: Any) -> list[tuple[Mask, float, Any]]:
    """The rows of each kind, the sign that makes their duals d objective / d bound, the rule."""
    matrix, lower, upper = program.matrix.tocsr(), program.row_lower, program.row_upper
    groups = []
    if (rows := lower == upper).any():
        groups.append((rows, -1.0, matrix[rows] @ x == upper[rows]))
    if (rows := lower == -np.inf).any():
        groups.append((rows, -1.0, matrix[rows] @ x <= upper[rows]))
    if (rows := upper == np.inf).any():
        groups.append((rows, 1.0, matrix[rows] @ x >= lower[rows]))
    return groups
