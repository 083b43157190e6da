"""HiGHS, through highspy."""

from functools import partial
from threading import Event
from typing import Any

import highspy
import numpy as np

from fitcore.errors import InputError, SolveError
from fitcore.form.program import Program
from fitcore.solve.backend import Abilities, Controls, ProgramAnswer, ProgramBackend, SolverStatus
from fitcore.solve.stopping import in_process, in_thread

_MODEL = highspy.HighsModelStatus
_STATUSES: dict[object, SolverStatus] = {
    _MODEL.kOptimal: "optimal",
    _MODEL.kUnknown: "inaccurate",
    _MODEL.kInfeasible: "infeasible",
    _MODEL.kUnbounded: "unbounded",
    _MODEL.kUnboundedOrInfeasible: "unbounded",
    _MODEL.kTimeLimit: "time_limit",
    _MODEL.kInterrupt: "time_limit",
}
_LIMITS = {  # of a search; HiGHS has one status for its limits on nodes, leaves and solutions
    _MODEL.kSolutionLimit: "limit on nodes or solutions",
    _MODEL.kIterationLimit: "iteration limit",
    _MODEL.kObjectiveTarget: "objective target",
    _MODEL.kMemoryLimit: "memory limit",
}
_FEASIBLE = int(highspy.SolutionStatus.kSolutionStatusFeasible)
_MOST_ENTRIES_TO_RUN_DIRECTLY = 10_000
# Branch and bound heeds a request to stop only between linear programs, and presolve seldom.
_MOST_ENTRIES_TO_BRANCH_IN_THREAD = 30_000
_MOST_ENTRIES_TO_RUN_IN_THREAD = 800_000


class Highs(ProgramBackend):
    # Its active-set method for quadratic programs solved 399 of 400 random least-squares fits with
    # bounds, rules or L1 terms, but ended in "Solve error" on 61 of 100 Huber and logistic fits
    # made by Newton steps. So it gets cutting planes, on its simplex method.
    abilities = Abilities(integer=True)
    packages = ("highspy",)

    @classmethod
    def variants(cls) -> list[str]:
        return ["simplex", "ipm"]

    def solve_program(self, program: Program, controls: Controls) -> ProgramAnswer:
        most = (
            _MOST_ENTRIES_TO_BRANCH_IN_THREAD
            if program.has_integers
            else _MOST_ENTRIES_TO_RUN_IN_THREAD
        )
        if program.matrix.nnz > most:
            return in_process(partial(self._solve_here, program, controls), controls)
        return self._solve_here(program, controls)

    def _solve_here(self, program: Program, controls: Controls) -> ProgramAnswer:
        highs = highspy.Highs()
        for name, value in self._options(program, controls).items():
            try:
                is_rejected = highs.setOptionValue(name, value) == highspy.HighsStatus.kError
            except TypeError:
                is_rejected = True
            if is_rejected:
                raise InputError(f"HiGHS does not accept the option {name}={value!r}.")
        _load(highs, program)
        # The first run on a thread fixes its number of workers, so another number needs a new one.
        is_small = program.matrix.nnz <= _MOST_ENTRIES_TO_RUN_DIRECTLY
        if program.has_integers or not is_small or {"threads", "parallel"} & {*controls.options}:
            _run_stoppably(highs, controls)
        else:
            highs.run()

        limit = _LIMITS.get(highs.getModelStatus(), "") if program.has_integers else ""
        status = "time_limit" if limit else _STATUSES.get(highs.getModelStatus())
        if highs.getModelStatus() == _MODEL.kTimeLimit and "time_limit" in controls.options:
            limit = "own time limit"
        if status is None:
            raise SolveError(f"HiGHS stopped: {highs.modelStatusToString(highs.getModelStatus())}.")
        solution, info = highs.getSolution(), highs.getInfo()
        bound = info.mip_dual_bound if program.has_integers and info.valid else -np.inf
        is_feasible = info.primal_solution_status == _FEASIBLE
        if not (is_feasible or (status == "inaccurate" and solution.value_valid)):
            return ProgramAnswer(status, bound=bound, limit=limit)
        row_duals = np.array(solution.row_dual) if solution.dual_valid else None
        return ProgramAnswer(status, np.array(solution.col_value), row_duals, bound, limit)

    def _options(self, program: Program, controls: Controls) -> dict[str, object]:
        options: dict[str, object] = {
            "output_flag": bool(controls.verbose),
            "time_limit": max(controls.seconds_left, 0.0),
            "small_matrix_value": 1e-12,
        }
        if program.has_integers:
            options |= {"mip_rel_gap": program.gap, "mip_abs_gap": 1e-9}
        elif controls.as_written:
            options["solver"] = self.variant or "choose"
        else:
            options["solver"] = self.variant or ("ipm" if program.matrix.nnz > 2e5 else "simplex")
            options["presolve"] = "off"
        return options | dict(controls.options)


def _run_stoppably(highs: highspy.Highs, controls: Controls) -> None:
    should_stop = Event()

    def heed(event: Any) -> None:
        event.interrupt(should_stop.is_set())

    def stop() -> None:
        should_stop.set()
        # The simplex method rereads its limit. A callback would take the GIL at every pivot.
        highs.setOptionValue("time_limit", 0.0)

    highs.cbIpmInterrupt.subscribe(heed)
    highs.cbMipInterrupt.subscribe(heed)
    in_thread(highs.run, stop, controls)


def _load(highs: highspy.Highs, program: Program) -> None:
    matrix = program.matrix
    n_rows, n_columns = matrix.shape
    status = highs.passModel(
        n_columns,
        n_rows,
        matrix.nnz,
        int(highspy.MatrixFormat.kColwise),
        int(highspy.ObjSense.kMinimize),
        program.constant,
        program.cost,
        program.lower,
        program.upper,
        program.row_lower,
        program.row_upper,
        matrix.indptr.astype(np.int32),
        matrix.indices.astype(np.int32),
        matrix.data,
        program.integer.astype(np.int32),
    )
    if status == highspy.HighsStatus.kError:
        raise SolveError("HiGHS rejected the model.")
    if program.start is not None:
        columns = program.integer.nonzero()[0].astype(np.int32)
        highs.setSolution(columns.size, columns, program.start)
