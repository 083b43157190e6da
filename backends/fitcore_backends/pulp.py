"""CBC, or any other solver that PuLP drives. One code path serves PuLP 3.3 and PuLP 4."""

import math
import tempfile
from typing import Any

import cbcbox
import numpy as np
import pulp

from fitcore.errors import InputError, SolveError
from fitcore.form.program import Program
from fitcore.solve.backend import Abilities, Controls, ProgramAnswer, ProgramBackend, Status

_CBC = "COIN_CMD"
_STATUSES: dict[int, Status] = {1: "optimal", -1: "infeasible", -2: "unbounded", -3: "unbounded"}
_GAP_LIMIT = -7
_expression = getattr(pulp.LpAffineExpression, "from_list", pulp.LpAffineExpression)


class Pulp(ProgramBackend):
    packages = ("pulp", "cbcbox")

    def __init__(self, variant: str | None = None) -> None:
        super().__init__(variant)
        self.is_cbc = self.variant in (None, _CBC)
        # PuLP's other drivers differ in whether they read duals at all, and in their sign.
        self.abilities = Abilities(integer=True, duals=self.is_cbc)

    @classmethod
    def variants(cls) -> list[str]:
        return sorted({_CBC, *pulp.listSolvers(onlyAvailable=True)})

    def solve_program(self, program: Program, controls: Controls) -> ProgramAnswer:
        problem, variables = _load(program)
        has_integers = bool(program.integer.any())
        solver = self._solver(has_integers, controls)
        with tempfile.TemporaryDirectory(prefix="fitcore-") as folder:
            solver.tmpDir = folder  # a failed solve leaves its files behind
            try:
                outcome = problem.solve(solver)
            except pulp.PulpSolverError as error:
                raise SolveError(f"PuLP failed: {error}") from error

        status, has_solution = _status(problem, outcome, controls)
        if not has_solution or status in ("infeasible", "unbounded"):
            return ProgramAnswer(status)
        # A variable that appears nowhere has no value.
        values = np.array([variable.varValue or 0.0 for variable in variables])
        values = np.clip(values, program.lower, program.upper)
        if has_integers or not self.is_cbc:
            return ProgramAnswer(status, values)
        return ProgramAnswer(status, values, np.array([row.pi for row in problem.constraints()]))

    def _solver(self, has_integers: bool, controls: Controls) -> Any:
        options: dict[str, object] = {"msg": controls.verbose, "mip": has_integers}
        if controls.seconds < math.inf:
            options["timeLimit"] = controls.seconds if self.is_cbc else math.ceil(controls.seconds)
        if self.is_cbc:
            options |= {"path": cbcbox.cbc_bin_path(), "gapRel": 1e-9}
        try:
            return pulp.getSolver(self.variant or _CBC, **options | dict(controls.options))
        except TypeError as error:
            raise InputError(f"PuLP does not accept the options: {error}.") from error


def _load(program: Program) -> tuple[Any, list[Any]]:
    problem = pulp.LpProblem("fit", pulp.LpMinimize)
    variables = [
        problem.add_variable(f"x{j}", lower, upper, pulp.LpInteger if whole else pulp.LpContinuous)
        for j, (_, lower, upper, whole) in enumerate(program.columns())
    ]
    problem += _expression(list(zip(variables, program.cost.tolist(), strict=True)))
    for entries, lower, upper in program.rows():
        row = _expression([(variables[j], value) for j, value in entries])
        problem += (
            row == lower if lower == upper else row <= upper if lower is None else row >= lower
        )
    return problem, variables


def _status(problem: Any, outcome: Any, controls: Controls) -> tuple[Status, bool]:
    if hasattr(outcome, "has_solution"):
        code = 1 if outcome.status == _GAP_LIMIT else int(outcome.status)
        has_solution = bool(outcome.has_solution)
    else:
        # PuLP 3 says Optimal of any point that a time limit leaves it with.
        has_solution = outcome == 1
        code = 0 if has_solution and problem.sol_status != 1 else outcome
    if code in _STATUSES:
        return _STATUSES[code], has_solution
    if controls.seconds == math.inf:
        raise SolveError("The solver that PuLP ran stopped before it reached an optimum.")
    return "time_limit", has_solution
