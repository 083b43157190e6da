"""fitcore's own branch and bound over integers, in which each bound is a certified fit.

It has no cuts and is slow for each node, so it suits few integers: where the rows are too many for
tangents, and where the numbers are too wide for a solver's search to be believed.
"""

from contextlib import suppress
from math import inf

import numpy as np

from fitcore.errors import SolveError
from fitcore.form.arrays import Array, largest
from fitcore.form.clock import OutOfTime
from fitcore.solve.discrete.assignments import IntegerForm, held
from fitcore.solve.discrete.branches import Branch
from fitcore.solve.discrete.incumbent import Incumbent, optimum_if_feasible
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum

_MOST_NUMBERS_TO_LIST = 2_000_000
"""A box is quicker listed than divided if its points' values and residuals are this few."""
_NEARLY_WHOLE = 1e-6
_NODES_OF_A_DIVE_PER_INTEGER = 4


def search_relaxations(
    solver: Solver, problem: IntegerForm, best: Incumbent, most_nodes: float = inf
) -> None:
    """Improve `best` until it is proved, or the time or the nodes run out."""
    form = problem.form
    root = Branch(form.lower[form.integer], form.upper[form.integer], best.bound)
    branches: list[tuple[Branch, Array | None]] = [(root, best.x)]
    n_nodes, longest_dive = 0, _NODES_OF_A_DIVE_PER_INTEGER * root.lower.size
    with suppress(OutOfTime):
        while branches and (n_nodes := n_nodes + 1) <= most_nodes:
            solver.check_clock(None)
            if n_nodes % longest_dive == 0:  # a dive along a rule may never meet a whole point
                branches.append(branches.pop(int(np.argmin([b.bound for b, _ in branches]))))
            branches[-1:] = _children(solver, problem, *branches[-1], best)
    best.conclude([branch.bound for branch, _ in branches])


def _children(
    solver: Solver, problem: IntegerForm, branch: Branch, near: Array | None, best: Incumbent
) -> list[tuple[Branch, Array | None]]:
    form = problem.form
    if best.discards(branch.bound):
        return []
    with np.errstate(over="ignore"):
        n_points = np.prod(branch.upper - branch.lower + 1.0)
    if form.integer.all() and n_points <= _MOST_NUMBERS_TO_LIST / (form.n_rows + form.n_variables):
        problem.offer_all(branch.lower, branch.upper, best)
        return []
    if n_points == 1.0:
        problem.offer(solver, branch.lower, near, best)
        return []
    try:
        fit = optimum_if_feasible(solver, held(form, branch.lower, branch.upper), near)
    except (NoOptimum, SolveError):
        if n_points == inf:
            raise
        # Without a bound of its own, a finite box can still be divided.
        return [(part, near) for part in branch.split(0.5 * (branch.lower + branch.upper))]
    if fit is None or best.discards_fit(fit):
        return []
    branch.bound, x = max(branch.bound, fit.bound), fit.point.x
    values, whole = x[form.integer], branch.nearest(x[form.integer])
    if best.x is None or largest(np.abs(values - whole)) < _NEARLY_WHOLE:
        problem.offer(solver.in_overtime(), whole, x, best)
    return [] if best.discards_fit(fit) else [(part, x) for part in branch.split(values)]
