"""HiGHS, through highspy."""

import highspy
import numpy as np

from fitcore.errors import InputError, SolveError
from fitcore.form.program import Program
from fitcore.solve.backend import Abilities, Controls, ProgramAnswer, ProgramBackend, Status

_MODEL = highspy.HighsModelStatus
_STATUSES: dict[object, Status] = {
    _MODEL.kOptimal: "optimal",
    _MODEL.kUnknown: "inaccurate",
    _MODEL.kInfeasible: "infeasible",
    _MODEL.kUnbounded: "unbounded",
    _MODEL.kUnboundedOrInfeasible: "unbounded",
    _MODEL.kTimeLimit: "time_limit",
}
_FEASIBLE = int(highspy.SolutionStatus.kSolutionStatusFeasible)


class Highs(ProgramBackend):
    # Its active-set method for quadratic programs stalls or stops early on many small fits, where
    # cutting planes on its simplex method are dependable.
    abilities = Abilities(integer=True)
    packages = ("highspy",)

    @classmethod
    def variants(cls) -> list[str]:
        return ["simplex", "ipm"]

    def solve_program(self, program: Program, controls: Controls) -> ProgramAnswer:
        highs = highspy.Highs()
        for name, value in self._options(program, controls).items():
            if highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
                raise InputError(f"HiGHS does not accept the option {name}={value!r}.")
        _load(highs, program)
        highs.run()

        status = _STATUSES.get(highs.getModelStatus())
        if status is None:
            raise SolveError(f"HiGHS stopped: {highs.modelStatusToString(highs.getModelStatus())}.")
        solution = highs.getSolution()
        is_feasible = highs.getInfo().primal_solution_status == _FEASIBLE
        if not (is_feasible or (status == "inaccurate" and solution.value_valid)):
            return ProgramAnswer(status)
        row_duals = np.array(solution.row_dual) if solution.dual_valid else None
        return ProgramAnswer(status, np.array(solution.col_value), row_duals)

    def _options(self, program: Program, controls: Controls) -> dict[str, object]:
        options: dict[str, object] = {
            "output_flag": controls.verbose,
            "time_limit": controls.seconds,
            "small_matrix_value": 1e-12,
            "mip_rel_gap": 1e-9,
            "mip_abs_gap": 1e-9,
        }
        if not program.integer.any():
            options["solver"] = self.variant or ("ipm" if program.matrix.nnz > 2e5 else "simplex")
            options["presolve"] = "on" if controls.as_written else "off"
        return options | dict(controls.options)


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
