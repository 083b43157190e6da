"""SCIP and its linear solver SoPlex, through PySCIPOpt."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from threading import get_ident

import numpy as np
import pyscipopt
from pyscipopt.scip import Expr, ExprCons, Term

from fitcore.errors import InputError, SolveError
from fitcore.form.program import Program
from fitcore.solve.backend import Abilities, Controls, ProgramAnswer, ProgramBackend, SolverStatus
from fitcore.solve.stopping import in_process, in_thread

_STATUSES: dict[str, SolverStatus] = {
    "optimal": "optimal",
    "gaplimit": "within_gap",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "unbounded",
    "timelimit": "time_limit",
    "userinterrupt": "time_limit",
}
_LIMITS = {
    "nodelimit": "node limit",
    "totalnodelimit": "node limit",
    "stallnodelimit": "limit on nodes without progress",
    "sollimit": "solution limit",
    "bestsollimit": "solution limit",
    "restartlimit": "restart limit",
    "memlimit": "memory limit",
    "primallimit": "objective target",
    "duallimit": "target for the bound",
}
# SCIP heeds a request to stop only between linear programs, so a large one needs a process.
_MOST_ENTRIES_TO_RUN_HERE = 150_000
_MOST_ROWS_TO_RUN_HERE = 2_000
_library = ctypes.CDLL(pyscipopt.scip.__file__)
_quiet_threads: set[int] = set()


class Scip(ProgramBackend):
    abilities = Abilities(integer=True, integer_quadratic=True, exclusive=True)
    packages = ("pyscipopt",)

    def solve_program(self, program: Program, controls: Controls) -> ProgramAnswer:
        matrix = program.matrix
        if matrix.nnz > _MOST_ENTRIES_TO_RUN_HERE or min(matrix.shape) > _MOST_ROWS_TO_RUN_HERE:
            return in_process(partial(_solve, program, controls), controls)
        return _solve(program, controls)


@contextmanager
def _errors_unprinted() -> Iterator[None]:
    """`hideOutput` misses SCIP's errors. Their printer is global, and PySCIPOpt cannot unset it."""
    if not hasattr(_library, "SCIPmessageSetErrorPrinting"):  # Windows hides a module's imports
        yield
        return
    _quiet_threads.add(get_ident())
    _library.SCIPmessageSetErrorPrinting(None, None)
    try:
        yield
    finally:
        _quiet_threads.discard(get_ident())
        if not _quiet_threads:
            _library.SCIPmessageSetErrorPrintingDefault()


def _solve(program: Program, controls: Controls) -> ProgramAnswer:
    with nullcontext() if controls.verbose else _errors_unprinted():
        if program.has_integers or not controls.as_written:
            return _run(program, controls, for_duals=not program.has_integers)
        answer = _run(program, controls, for_duals=False)
        if answer.status == "optimal":  # any optimal duals go with any optimal point
            with suppress(SolveError):
                answer.row_duals = _run(program, controls, for_duals=True).row_duals
        return answer


def _run(program: Program, controls: Controls, *, for_duals: bool) -> ProgramAnswer:
    model = pyscipopt.Model()
    model.hideOutput(not controls.verbose)
    variables, constraints = _load(model, program)
    if for_duals:
        # With any of these on, SCIP's duals are those of some other problem.
        model.setPresolve(pyscipopt.SCIP_PARAMSETTING.OFF)
        model.setHeuristics(pyscipopt.SCIP_PARAMSETTING.OFF)
        model.disablePropagation()
    _configure(model, program, controls)

    def optimize() -> None:
        try:
            model.optimizeNogil()
        except Exception as error:  # PySCIPOpt raises the base class
            raise SolveError(f"SCIP failed: {error}") from error

    if program.has_integers:
        in_thread(optimize, model.interruptSolve, controls)
    else:
        optimize()

    limit = _LIMITS.get(model.getStatus(), "") if program.has_integers else ""
    status = "time_limit" if limit else _STATUSES.get(model.getStatus())
    if model.getStatus() == "timelimit" and "limits/time" in controls.options:
        limit = "own time limit"
    if status is None:
        raise SolveError(f"SCIP stopped: {model.getStatus()}.")
    if status in ("infeasible", "unbounded") or not model.getNSols():
        return ProgramAnswer(status, limit=limit)
    best = model.getBestSol()
    values = np.array([best[variable] for variable in variables])
    if program.has_integers:
        bound = model.getDualbound()
        bound = -np.inf if model.isInfinity(-bound) else bound
        return ProgramAnswer(status, values, bound=bound, limit=limit)
    status = "optimal" if status == "within_gap" else status
    if status != "optimal" or not for_duals:
        return ProgramAnswer(status, values)
    return ProgramAnswer(status, values, np.array([model.getDualSolVal(c) for c in constraints]))


def _configure(model: pyscipopt.Model, program: Program, controls: Controls) -> None:
    defaults = {
        "limits/time": min(max(controls.seconds_left, 0.0), 1e20),
        "limits/gap": program.gap,
        "limits/absgap": 1e-9,
        "misc/catchctrlc": False,  # its handler prints, and is shared by all threads
        "nlp/disable": True,  # Ipopt is neither interruptible nor safe on several threads
        "heuristics/completesol/maxunknownrate": 1.0,
        "constraints/nonlinear/assumeconvex": True,  # or it may branch on a square for ever
        "constraints/nonlinear/tightenlpfeastol": False,  # SoPlex would print that it cannot
        "constraints/SOS1/sepafreq": -1,  # in SCIP 10 these cuts can remove the optimum
    }
    for name, value in (defaults | dict(controls.options)).items():
        try:
            model.setParam(name, value)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"SCIP does not accept the option {name}={value!r}.") from error


def _load(model: pyscipopt.Model, program: Program) -> tuple[list[Expr], list[object]]:
    variables = [
        model.addVar(vtype="I" if is_integer else "C", lb=lower, ub=upper, obj=cost)
        for cost, lower, upper, is_integer in program.columns()
    ]
    model.addObjoffset(program.constant)
    terms = [Term(variable) for variable in variables]
    constraints = [
        model.addCons(ExprCons(Expr({terms[j]: value for j, value in entries}), lower, upper))
        for entries, lower, upper in program.rows()
    ]
    for j in program.curvature.nonzero()[0]:  # SCIP's objective must be linear
        square = 0.5 * float(program.curvature[j]) * variables[j] * variables[j]
        model.addCons(square <= model.addVar(obj=1.0))
    for pair in program.exclusive:
        model.addConsSOS1([variables[j] for j in pair])
    if program.start is not None:
        start = model.createPartialSol()
        for j, value in zip(program.integer.nonzero()[0], program.start, strict=True):
            model.setSolVal(start, variables[j], value)
        model.addSol(start)
    return variables, constraints
