"""A backend's own branch and bound, with each of its answers refitted and held to its bound.

A solver takes 0.000001 for 0, so a large coefficient beside an integer lets its answer leak. The
refit then falls short of the solver's bound, and the search branches on the variable that leaked.
Where tangents stand in for a curve, the refit adds more of them: outer approximation.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, largest
from fitcore.reductions.tangents import CurvedProgram
from fitcore.solve.backend import ProgramAnswer, ProgramBackend
from fitcore.solve.discrete.incumbent import Incumbent
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

Refit = Callable[[Array, Array], Checked | None]
"""From the integer columns' values and a nearby point, to the optimum with those values, if any."""

_MOST_LEAKS = 500
_ERROR_PER_ROW = 1e-8
_ALLOWED_ERROR = 1000.0
"""How many times that error a solver's tolerances on rows, as opposed to a leak, may explain."""


def searches_integers(run: Run) -> bool:
    return run.backend.abilities.integer and isinstance(run.backend, ProgramBackend)


@dataclass(slots=True)
class _Branch:
    lower: Array
    upper: Array
    """With `lower`, the range of each integer column."""
    bound: float


def search_program(run: Run, curved: CurvedProgram, refit: Refit, best: Incumbent) -> None:
    """Improve `best`, a point of the scaled form, until it is proved or the time is up."""
    run.note("outer approximation" if curved.curves else "branch and bound")
    program, n_variables = curved.program, curved.form.n_variables
    columns = program.integer.nonzero()[0]
    branches = [_Branch(program.lower[columns], program.upper[columns], best.bound)]
    tried: set[bytes] = set()
    claimed, n_leaks = np.inf, 0
    with suppress(OutOfTime):
        while branches:
            branch = branches[-1]
            answer = _ask(run, curved, branch)
            if answer.status == "unbounded" or (answer.status == "infeasible" and not n_leaks):
                raise NoOptimum(is_infeasible=answer.status == "infeasible")
            if answer.status == "infeasible":
                branches.pop()
                continue
            branch.bound = max(branch.bound, answer.bound)
            if answer.values is None:
                break
            near, found = answer.values[:n_variables], answer.values[columns]
            whole = np.clip(np.round(found), branch.lower, branch.upper) + 0.0
            exact = refit(whole, near)
            if exact is not None and best.offer(exact.point.x, exact.objective):
                curved.program = replace(curved.program, start=whole)
            if answer.status == "time_limit":
                break

            error = _ERROR_PER_ROW * (1 + curved.form.n_rows) + 1e-12 * abs(branch.bound)
            shortfall = (best.value - branch.bound) / error
            if shortfall < -_ALLOWED_ERROR and not n_leaks:
                raise SolveError(f"{run.name} called a point optimal, but a better one is known.")
            if shortfall > 1.0 and curved.curves and whole.tobytes() not in tried:
                tried.add(whole.tobytes())
                curved.touch_at(near)
                curved.touch_at(near if exact is None else exact.point.x, (-0.1, 0.0, 0.1))
            elif shortfall <= (_ALLOWED_ERROR if largest(np.abs(found - whole)) < 1e-12 else 10.0):
                claimed = min(claimed, branches.pop().bound)
            elif (n_leaks := n_leaks + 1) > _MOST_LEAKS:
                raise SolveError(
                    f"{run.name}'s answers keep failing once their integers are rounded. "
                    "A coefficient beside an integer variable may be too large."
                )
            else:
                run.note("branching on a leak")
                branches += _split(branches.pop(), found, whole)
    best.conclude([branch.bound for branch in branches])
    best.bound = min(best.bound, claimed)


def _ask(run: Run, curved: CurvedProgram, branch: _Branch) -> ProgramAnswer:
    program = curved.beneath()
    lower, upper, start = program.lower.copy(), program.upper.copy(), program.start
    lower[program.integer], upper[program.integer] = branch.lower, branch.upper
    if start is not None and not ((branch.lower <= start) & (start <= branch.upper)).all():
        start = None
    # Solvers overlook a cost below their tolerance, however many units of it are at stake.
    costs = np.abs(program.cost[program.integer])
    factor = float(np.clip(1e-3 / costs.min(where=costs > 0.0, initial=1.0), 1.0, 1e7))
    program = replace(program, lower=lower, upper=upper, start=start)
    magnified = replace(
        program,
        cost=factor * program.cost,
        curvature=factor * program.curvature,
        constant=factor * program.constant,
    )
    answer = run.solve_program(magnified)
    bound = answer.bound / factor
    if answer.status in ("optimal", "exact", "inaccurate"):
        if answer.status == "inaccurate" or answer.values is None:
            raise SolveError(f"{run.name} ended its search without a proved answer.")
        if bound == -np.inf:
            bound = program.objective(answer.values)
    return replace(answer, bound=bound)


def _split(branch: _Branch, found: Array, whole: Array) -> Iterator[_Branch]:
    """Below, above and at the value of the least whole column that is not yet fixed."""
    is_open = branch.lower < branch.upper
    if not is_open.any():
        return
    column = np.where(is_open, np.abs(found - whole), -1.0).argmax()
    value = whole[column]
    for least, most in ((-np.inf, value - 1.0), (value + 1.0, np.inf), (value, value)):
        lower, upper = branch.lower.copy(), branch.upper.copy()
        lower[column], upper[column] = max(lower[column], least), min(upper[column], most)
        if lower[column] <= upper[column]:
            yield _Branch(lower, upper, branch.bound)
