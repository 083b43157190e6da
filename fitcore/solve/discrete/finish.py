"""From the end of a search to its result."""

from contextlib import suppress
from dataclasses import replace

from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError
from fitcore.form.clock import OutOfTime, until
from fitcore.form.form import Form
from fitcore.solve.continuous import solve_with
from fitcore.solve.diagnosis.runaway import may_run_away, require_bounded
from fitcore.solve.discrete.incumbent import Incumbent, rounding_of
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result, Route
from fitcore.solve.run import Run
from fitcore.solve.unfinished import (
    check_without_duals,
    evident_bound,
    in_overtime,
    nothing_found,
    warn_of_limit,
    warned,
)

_SECONDS_TO_NAME_A_SEPARATION = 2.0
"""A coefficient on its way to infinity is no fit at all, so this is worth running late for."""


def finished(run: Run, form: Form, settled: Form, labels: Labels, best: Incumbent) -> Result:
    """The result of a search, solved again on `settled`: the form with the choices made."""
    assert best.x is not None
    late, x = in_overtime(run), settled.clip(best.x)
    certifier = Certifier(settled, as_stored=run.settings.as_stored)
    checked, redundant = None, certifier.redundant
    if (settled.lower < settled.upper).any():
        with suppress(OutOfTime):
            checked = solve_with(late, settled, labels, x, certifier).checked
        if checked is None:
            late.settings = late.settings.allowing(_SECONDS_TO_NAME_A_SEPARATION)
            with suppress(OutOfTime), until(late.settings.deadline):
                if may_run_away(settled, x, redundant):
                    require_bounded(late, settled, labels)
    checked = checked or check_without_duals(certifier, settled, x)
    if checked.certificate.violation > 0.0:
        raise no_point(best)

    # The search saw the objective less a constant, or condensed, so only differences carry over.
    bound = max(checked.objective - (best.value - best.bound), evident_bound(form))
    tolerance = best.tolerance + best.rounding + rounding_of(form, checked.point.x)
    tolerance = min(tolerance, best.most_tolerance)
    checked = replace(checked, tolerance=tolerance).with_bound(bound)
    route = Route.joined([run.route(), late.route()])
    result = Result(form, checked, run.name, route, redundant, run.settings.gap)
    if best.is_finished and best.has_solvers_gap:
        return replace(result, allowed_gap=float("inf"))
    if best.stopped_by and result.status == "time_limit":
        warn_of_limit(best.stopped_by, result.objective, result.bound, result.gap)
        return result
    return warned(result)


def no_point(best: Incumbent) -> SolveError:
    if best.stopped_by:
        return SolveError(f"{best.stopped_by} before it found a feasible point. Raise that limit.")
    return nothing_found()
