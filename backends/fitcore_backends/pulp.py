"""CBC, or any other solver that PuLP drives. One code path serves PuLP 3.3 and PuLP 4.

PuLP builds the model and words CBC's options, but CBC is started from here. PuLP's own launcher
cannot be stopped, splits paths at spaces, and reads answers that some builds round to 8 digits.
"""

import math
import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from time import monotonic
from typing import Any

import cbcbox
import numpy as np
import pulp
from scipy import sparse

from fitcore.errors import InputError, SolveError
from fitcore.form.arrays import Array
from fitcore.form.program import Program
from fitcore.leftovers import temporary_folder
from fitcore.solve.backend import Abilities, Controls, ProgramAnswer, ProgramBackend, SolverStatus
from fitcore.solve.stopping import in_process, run_command

_CBC = "COIN_CMD"
_CBC_STATUSES: dict[str, SolverStatus] = {
    "Optimal": "optimal",
    "Infeasible": "infeasible",
    "Integer": "infeasible",
    "Unbounded": "unbounded",
}
_STATUSES: dict[int, SolverStatus] = {
    1: "optimal",
    -1: "infeasible",
    -2: "unbounded",
    -3: "unbounded",
}
_GAP_LIMIT = -7
_GLPK = "GLPK_CMD"
_NO_GAP = 1e-9
_LOGGED_PRECISION = 1e-5
"""CBC's log has six significant digits, or in older builds three decimals."""
_NEGLIGIBLE_ENTRY = 1e-14
_NAMES_A_GAP = re.compile(r"gap", re.IGNORECASE)
_NAMES_A_LIMIT = re.compile(r"node|sol|iter", re.IGNORECASE)
_ENTRIES_BUILT_PER_SECOND = 30_000
"""A cautious rate. PuLP never looks at the clock while it builds and writes a model."""
_MOST_ENTRIES_TO_RUN_UNWATCHED = 10_000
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
        try:
            return sorted({_CBC, *pulp.listSolvers(onlyAvailable=True)})
        except FileNotFoundError:  # its SAS driver needs the working folder, which is gone
            return sorted(name for name in vars(pulp) if name.endswith("_CMD"))

    def solve_program(self, program: Program, controls: Controls) -> ProgramAnswer:
        if self.is_cbc:
            solve = _search_with_cbc if program.has_integers else _solve_with_cbc
            work = partial(solve, program, controls)
            is_quick = program.matrix.nnz <= _ENTRIES_BUILT_PER_SECOND * (controls.seconds + 0.3)
        else:
            work = partial(_solve_with_driver, str(self.variant), program, controls)
            is_quick = program.matrix.nnz <= _MOST_ENTRIES_TO_RUN_UNWATCHED
            is_quick &= not program.has_integers and " " not in tempfile.gettempdir()
        return work() if is_quick else in_process(work, controls)


def _load(program: Program) -> tuple[Any, list[Any]]:
    problem = pulp.LpProblem("fit", pulp.LpMinimize)
    variables = [
        problem.add_variable(_name(j), lower, upper, pulp.LpInteger if whole else pulp.LpContinuous)
        for j, (_, lower, upper, whole) in enumerate(program.columns())
    ]
    problem += _expression(list(zip(variables, program.cost.tolist(), strict=True)))
    for i, (entries, lower, upper) in enumerate(program.rows()):
        row = _expression([(variables[j], value) for j, value in entries])
        rule = row == lower if lower == upper else row <= upper if lower is None else row >= lower
        problem += rule, f"r{i:07}"
    return problem, variables


def _name(column: int) -> str:
    return f"x{column:07}"


def _solver(name: str, controls: Controls, **defaults: object) -> Any:
    try:
        return pulp.getSolver(name, **defaults | dict(controls.options))
    except TypeError as error:
        raise InputError(f"PuLP does not accept the options: {error}.") from error


def _search_with_cbc(program: Program, controls: Controls) -> ProgramAnswer:
    """Branch and bound, with each free continuous column as the difference of two positive ones.

    CBC 2.929 can leave a free column at zero in a node, and then prunes the optimum.
    """
    is_free = np.isinf(program.lower) & np.isinf(program.upper) & ~program.integer
    split = replace(program, lower=np.where(is_free, 0.0, program.lower))
    split = split.with_columns(-program.cost[is_free], 0.0, np.inf)
    split.matrix = sparse.hstack([program.matrix, -program.matrix[:, is_free]], format="csc")
    answer = _solve_with_cbc(split, controls)
    if answer.values is None:
        return answer
    values, negative_parts = np.split(answer.values, [is_free.size])
    values[is_free] -= negative_parts
    return replace(answer, values=values)


def _solve_with_cbc(program: Program, controls: Controls) -> ProgramAnswer:
    # CBC's gap is a share of the objective or of the bound, whichever is larger.
    gaps = {"gapRel": program.gap / (1.0 + program.gap), "gapAbs": _NO_GAP}
    solver = _solver(_CBC, controls, path=cbcbox.cbc_bin_path(), **gaps)
    with temporary_folder() as name:
        folder = Path(name)
        _load(program)[0].writeMPS(str(folder / "model.mps"))
        command = _cbc_command(solver, program, controls)
        with (folder / "log").open("wb") as log:
            try:
                code = run_command(command, name, None if controls.verbose else log, controls)
            except OSError as error:
                raise SolveError(f"Cannot run CBC at {solver.path}: {error.strerror}.") from error
        if not (folder / "listing").exists():
            raise SolveError(f"CBC ended with status {code} and no answer. verbose=True shows why.")
        return _read_cbc(folder, program, controls, command)


def _cbc_command(solver: Any, program: Program, controls: Controls) -> list[str]:
    options = [*solver.options, *solver.getOptions()]
    if program.has_integers:
        # By default it ignores gains below 1e-5, and drops a branch whose answer only seems whole.
        options[:0] = "increment 1e-9", "integerTolerance 1e-9"
    seconds = min(solver.timeLimit or math.inf, max(controls.seconds_left, 0.01))
    if seconds < math.inf:
        options.append(f"sec {seconds:.3f}")
    for switch in ("presolve", "cuts"):
        if (is_on := solver.optionsDict.get(switch)) is not None:
            options.append(f"{switch} {'on' if is_on else 'off'}")
    options.append("solve" if program.has_integers else "initialSolve")
    options += ["printingOptions all", "solution listing", "saveSolution doubles"]
    return [solver.path, "model.mps", *" ".join(f"-{option}" for option in options).split()]


def _read_cbc(
    folder: Path, program: Program, controls: Controls, command: list[str]
) -> ProgramAnswer:
    """The listing gives the status and the order of the names, and the binary file the digits."""
    verdict, _, listing = (folder / "listing").read_text().partition("\n")
    status = _CBC_STATUSES.get(verdict.split()[0])
    log, limit = (folder / "log").read_text(errors="replace"), ""
    if verdict.startswith("Stopped on time"):
        limit = "own time limit" * ("timeLimit" in controls.options)
    elif verdict.startswith("Stopped on iter") and program.has_integers:  # said of any other limit
        named = re.search(r"Result - Stopped on (\w+ limit)", log)
        limit = named[1] if named else "limit on nodes or solutions"
    elif status is None and controls.seconds_left > 0.1:
        raise SolveError(f"CBC did not reach an optimum: {verdict}.")
    has_incumbent = status is None and program.has_integers and "no integer" not in verdict
    if status != "optimal" and not has_incumbent:
        return ProgramAnswer(status or "time_limit", limit=limit)

    n_rows, n_columns = np.fromfile(folder / "doubles", np.int32, 2)
    doubles = np.fromfile(folder / "doubles", offset=16)  # after the counts and the objective
    _, duals, values, _ = np.split(doubles, np.cumsum((n_rows, n_rows, n_columns)))

    def by_name(prefix: str, found: Array, count: int) -> Array:
        ordered = np.zeros(count)  # PuLP leaves out a variable that appears nowhere
        places = np.array(re.findall(rf"(\d+) {prefix}(\d+) ", listing), int).reshape(-1, 2)
        ordered[places[:, 1]] = found[places[:, 0]]
        return ordered

    values = np.clip(by_name("x", values, program.cost.size), program.lower, program.upper)
    if not program.has_integers:
        return ProgramAnswer("optimal", values, by_name("r", duals, program.row_lower.size))
    bound = _logged_bound(log) + program.constant
    if status is None:
        return ProgramAnswer("time_limit", values, bound=bound, limit=limit)
    objective = program.objective(values)
    implied = objective - _largest_gap(command, objective - program.constant)
    bound = max(bound, implied) if "gap" in verdict else implied
    return ProgramAnswer("optimal" if bound > -np.inf else "within_gap", values, bound=bound)


def _logged_bound(log: str) -> float:
    """The log rounds the bound, so it is lowered by its last digit."""
    if not (logged := re.search(r"Lower bound:\s+(-?\d+(\.\d+)?(e[-+]\d+)?)\s", log)):
        return -np.inf
    bound, has_three_decimals = float(logged[1]), len(logged[2] or "") == len(".000")
    return bound - max(_LOGGED_PRECISION * abs(bound), 1e-3 * has_three_decimals)


def _largest_gap(command: list[str], objective: float) -> float:
    """What a search that CBC calls optimal may have left open. Its verdict does not always say."""
    given = {"ratio": 0.0, "allow": 0.0, "inc": 0.0}
    for word, value in pairwise(command):
        for name in given:
            if word.lower().lstrip("-").startswith(name):
                with suppress(ValueError):
                    given[name] = float(value)
    share = given["ratio"]
    if objective < 0.0:  # the bound is then the larger
        share = share / (1.0 - share) if share < 1.0 else np.inf
    return max(share * abs(objective), given["allow"], given["inc"])


def _solve_with_driver(name: str, program: Program, controls: Controls) -> ProgramAnswer:
    problem, variables = _load(_without_noise(program))
    defaults: dict[str, object] = {"msg": controls.verbose, "mip": program.has_integers}
    if controls.seconds < math.inf:
        defaults["timeLimit"] = max(math.floor(controls.seconds_left), 1)
    solver = _solver(name, controls, **defaults)
    if program.has_integers:
        solver.gapRel = solver.optionsDict["gapRel"] = controls.options.get("gapRel", program.gap)
    with temporary_folder() as folder:
        # A failed solve leaves its files behind. In a child process, "." is such a folder already.
        solver.tmpDir = "." if " " in folder else folder
        log, began = Path(folder, "log"), monotonic()
        if is_logged := name == _GLPK and program.has_integers:
            solver.options = ["--mipgap", str(program.gap), *solver.options, "--log", str(log)]
        try:
            outcome = problem.solve(solver)
        except pulp.PulpSolverError as error:
            raise SolveError(f"PuLP failed: {error}") from error
        text = log.read_text(errors="replace") if is_logged else ""

    is_late = monotonic() - began >= (solver.timeLimit or math.inf)
    status, has_solution = _status(problem, outcome, controls, program.has_integers)
    limit = "own time limit" * (is_late and "timeLimit" in controls.options)
    if "TIME LIMIT EXCEEDED" in text or (is_late and program.has_integers):
        status = "time_limit"  # PuLP's drivers call any point that they are left with optimal
    if not has_solution or status in ("infeasible", "unbounded"):
        return ProgramAnswer(status, limit=limit)
    # A variable that appears nowhere has no value.
    values = np.array([variable.varValue or 0.0 for variable in variables])
    answer = ProgramAnswer(status, np.clip(values, program.lower, program.upper), limit=limit)
    if not program.has_integers or "INTEGER OPTIMAL SOLUTION FOUND" in text:
        return answer
    if bounds := re.findall(r">= +(-?\d\.\d+e[-+]\d+)", text):
        bound = float(bounds[-1])
        return replace(answer, bound=bound - _LOGGED_PRECISION * abs(bound) + program.constant)
    # Other drivers say neither what the bound was nor why they stopped.
    if status == "optimal" and _NAMES_A_GAP.search(str(controls.options)):
        answer.status = "within_gap"
    elif status == "optimal" and _NAMES_A_LIMIT.search(str(controls.options)):
        answer.status, answer.limit = "time_limit", "own limit, for all that PuLP can tell"
    return answer


def _without_noise(program: Program) -> Program:
    """GLPK scales by geometric means, so one entry of 1e-35 ruins a row and then the answer."""
    matrix = program.matrix.copy()
    if matrix.nnz:
        row_sizes = abs(matrix).max(axis=1).toarray().ravel()
        matrix.data[np.abs(matrix.data) < _NEGLIGIBLE_ENTRY * row_sizes[matrix.indices]] = 0.0
        matrix.eliminate_zeros()
    return replace(program, matrix=matrix)


def _status(
    problem: Any, outcome: Any, controls: Controls, is_search: bool
) -> tuple[SolverStatus, bool]:
    if hasattr(outcome, "has_solution"):
        code = 1 if outcome.status == _GAP_LIMIT else int(outcome.status)
        has_solution = bool(outcome.has_solution)
    else:
        # PuLP 3 says Optimal of any point that a time limit leaves it with.
        has_solution = outcome == 1
        code = 0 if has_solution and problem.sol_status != 1 else outcome
    if code in _STATUSES:
        return _STATUSES[code], has_solution
    if controls.seconds == math.inf and not (is_search and controls.options):
        raise SolveError("The solver that PuLP ran stopped before it reached an optimum.")
    return "time_limit", has_solution
