"""SCIP and its linear solver SoPlex, through PySCIPOpt."""

import numpy as np
import pyscipopt
from pyscipopt.scip import Expr, ExprCons, Term

from fitcore.errors import InputError, SolveError
from fitcore.form.program import Program
from fitcore.solve.backend import Abilities, Controls, ProgramAnswer, ProgramBackend, Status

_STATUSES: dict[str, Status] = {
    "optimal": "optimal",
    "gaplimit": "optimal",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "unbounded",
    "timelimit": "time_limit",
}


class Scip(ProgramBackend):
    abilities = Abilities(integer=True)
    packages = ("pyscipopt",)

    def solve_program(self, program: Program, controls: Controls) -> ProgramAnswer:
        model = pyscipopt.Model()
        model.hideOutput(not controls.verbose)
        has_integers = bool(program.integer.any())
        if not has_integers:
            # With any of these on, SCIP's duals are those of some other problem.
            model.setPresolve(pyscipopt.SCIP_PARAMSETTING.OFF)
            model.setHeuristics(pyscipopt.SCIP_PARAMSETTING.OFF)
            model.disablePropagation()
        defaults = {"limits/time": min(controls.seconds, 1e20), "limits/gap": 1e-9}
        for name, value in (defaults | dict(controls.options)).items():
            try:
                model.setParam(name, value)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"SCIP does not accept the option {name}={value!r}.") from error
        variables, constraints = _load(model, program)
        try:
            model.optimizeNogil()
        except Exception as error:  # PySCIPOpt raises the base class
            raise SolveError(f"SCIP failed: {error}") from error

        if model.getStatus() == "userinterrupt":
            raise KeyboardInterrupt
        status = _STATUSES.get(model.getStatus())
        if status is None:
            raise SolveError(f"SCIP stopped: {model.getStatus()}.")
        if status in ("infeasible", "unbounded") or not model.getNSols():
            return ProgramAnswer(status)
        best = model.getBestSol()
        values = np.array([best[variable] for variable in variables])
        if has_integers or status != "optimal":
            return ProgramAnswer(status, values)
        return ProgramAnswer(
            status, values, np.array([model.getDualSolVal(c) for c in constraints])
        )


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
    return variables, constraints
