"""From the end of a search to its result."""

from contextlib import suppress
from dataclasses import replace

from fitcore.errors import SolveError
from fitcore.form.clock import OutOfTime, until
from fitcore.form.form import Form
from fitcore.solve.continuous import solve_continuous, workspace_for
from fitcore.solve.diagnosis.runaway import may_run_away, require_bounded
from fitcore.solve.discrete.incumbent import Incumbent, rounding_of
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result, Route
from fitcore.solve.routing import Solver
from fitcore.solve.unfinished import evident_bound, nothing_found

_SECONDS_TO_NAME_A_SEPARATION = 2.0
"""A coefficient on its way to infinity is no fit at all, so this is worth running late for."""


def finished(
    solver: Solver, form: Form, settled: Form, labels: FormLabels, best: Incumbent
) -> Result:
    """The result of a search, solved again on `settled`: the form with the choices made."""
    assert best.x is not None
    late, x = solver.in_overtime(), settled.clip(best.x)
    work = workspace_for(late, settled, x)
    checked, redundant = None, work.certifier.redundant
    if (settled.lower < settled.upper).any():
        with suppress(OutOfTime):
            checked = solve_continuous(work, labels).checked
        if checked is None:
            late.settings = late.settings.allowing(_SECONDS_TO_NAME_A_SEPARATION)
            with suppress(OutOfTime), until(late.settings.deadline):
                if may_run_away(settled, x, redundant):
                    require_bounded(late, settled, labels)
    checked = checked or work.certifier.check_x(x)
    if checked.certificate.violation > 0.0:
        raise no_point(best)

    # The search saw the objective less a constant, or condensed, so only differences carry over.
    bound = max(checked.objective - (best.value - best.bound), evident_bound(form))
    tolerance = best.tolerance + best.rounding + rounding_of(form, checked.point.x)
    tolerance = min(tolerance, best.most_tolerance)
    checked = replace(checked, tolerance=tolerance).with_bound(bound)
    route = Route.joined([solver.route(), late.route()])
    result = Result(form, checked, solver.name, route, redundant, solver.settings.gap)
    if best.is_finished and best.has_solvers_gap:
        return replace(result, allowed_gap=float("inf"))
    return replace(result, stopped_by=best.stopped_by)


def no_point(best: Incumbent) -> SolveError:
    if best.stopped_by:
        return SolveError(f"{best.stopped_by} before it found a feasible point. Raise that limit.")
    return nothing_found()
