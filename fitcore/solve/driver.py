"""The way in for one solve: from a form to a result, on the first backend that can."""

from collections.abc import Callable, Iterable
from typing import Any

from fitcore.certify.certifier import Certifier
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.solve.continuous import solve_continuous, workspace_for
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result
from fitcore.solve.routing import Solver, on_first_able_backend
from fitcore.solve.settings import Settings
from fitcore.solve.unfinished import best_so_far
from fitcore.solve.workspace import Workspace


def solve(
    form: Form,
    settings: Settings,
    labels: FormLabels,
    start: Array | None = None,
    *,
    fallbacks: Callable[[], Iterable[Array]] = tuple,
    bands: dict[int, Any] | None = None,
    is_restart: bool = False,
) -> Result:
    """The certified optimum or the best point at the deadline; else an error that says why not.

    `fallbacks` gives more points to choose from at the deadline. Solves over the same designs may
    share a dictionary of `bands`, so that row screening samples each design once. In a restart,
    `start` is the optimum under fewer constraints, and redundant variables are held at 0 already.
    """

    def solve_on(solver: Solver) -> Result:
        if form.has_integers:
            from fitcore.solve.discrete.integers import solve_integers

            return solve_integers(solver, form, labels)
        solver.bands, solver.is_restart = bands, is_restart
        if is_restart:
            work = Workspace(solver, form, start, Certifier(form, keep_all=True))
        else:
            work = workspace_for(solver, form, start)
        try:
            return solve_continuous(work, labels)
        except OutOfTime as stop:
            return best_so_far(work, labels, stop.x, start, *fallbacks())

    return on_first_able_backend(form, settings, solve_on)
