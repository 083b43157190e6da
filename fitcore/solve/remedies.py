"""A form without integers, solved and then improved until its certificate passes.

Each remedy returns whether the certificate has now passed.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import cycle, islice

import numpy as np

from fitcore.certify.certificate import TOLERANCE, Checked
from fitcore.errors import SolveError, UnsupportedError, WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime, on_timeout
from fitcore.form.form import Form, Point
from fitcore.reductions.correction import Correction, Focus
from fitcore.reductions.far_limits import with_hard_rows, without_far_limits
from fitcore.solve.workspace import Failure, Workspace, rank
from fitcore.strategies.subsolver import NoOptimum

Diagnose = Callable[[Failure | None], Array | None]
"""From what the first solve raised, if anything, to a feasible point, if one is known."""

_FOCUSES = (
    Focus(residuals=True, slopes=True),
    Focus(residuals=False, slopes=True),
    Focus(residuals=True, slopes=True, heeds_idle_rules=True),
    Focus(residuals=False, slopes=False, heeds_idle_rules=True),
    Focus(residuals=True, slopes=False),
    Focus(residuals=False, slopes=False),
)
_MOST_CORRECTIONS = 12
_MOST_NEWTON_CORRECTIONS = 30
_MANY_VARIABLES = 300
_MOST_LAST_RESORTS = 8
_MOST_DOUBLINGS = 12
_SOLVER_TOLERANCES = 100.0
"""In the certificate's tolerances: how near the optimum solvers usually get."""
_MOST_ENTRIES_AS_WRITTEN = 3_000_000
_MOST_ENTRIES_TO_CORRECT = 50_000_000
_FAILURES = NoOptimum, SolveError, UnsupportedError


def certified(work: Workspace, diagnose: Diagnose | None = None) -> Checked:
    """The optimum. Raises `NoOptimum`, `OutOfTime` or `SolveError`."""
    return required_to_pass(work, best_attempt(work, diagnose))


def required_to_pass(work: Workspace, checked: Checked) -> Checked:
    if checked.certificate.passed or not work.solver.settings.polish:
        return checked
    advice = "Try another backend."
    if checked.has_cancellation:
        advice = "Its terms cancel heavily. Centre the columns, or try another backend."
    raise SolveError(
        f"fitcore could not prove the best point that it reached with {work.solver.name} optimal "
        f"({checked.certificate}). {advice}"
    )


def best_attempt(work: Workspace, diagnose: Diagnose | None = None) -> Checked:
    """The first answer that passes the certificate, or else the best.

    If the first solve fails or may have run away, `diagnose` may raise the form's own fault before
    more time goes into other ways of solving it.
    """
    form, improves = work.form, work.solver.settings.polish
    if (form.lower > form.upper).any():
        raise NoOptimum(is_infeasible=True)
    try:
        with np.errstate(all="ignore"):  # a failed attempt may overflow; its certificate tells
            has_passed = work.solve(work.start)
            if work.best is not None and not improves:
                return work.outcome()
            if not has_passed or work.outcome().has_cancellation:
                has_passed = _without_far_limits(work) or has_passed
            if not has_passed and diagnose and (work.failure is not None or form.smooth_blocks):
                feasible = diagnose(work.failure)
                work.start = work.start if feasible is None else feasible
            if not has_passed and improves:
                any(remedy(work) for remedy in _remedies(form))
    except OutOfTime as stop:
        raise OutOfTime(stop.x if work.best is None else work.best.point.x) from None
    return work.outcome()


def _remedies(form: Form) -> list[Callable[[Workspace], bool]]:
    remedies = [_corrected, _as_written]
    if form.n_variables > _MANY_VARIABLES:
        if form.is_linear:
            remedies.reverse()  # on a large program, a solver's presolve beats a correction
        if form.constraints:
            remedies.insert(0, _by_gap_alone)  # the others take far longer
    return [*remedies, _with_no_loss, _by_gap_alone]


def _without_far_limits(work: Workspace) -> bool:
    """A limit such as 1e12 stands for none, but a solver may go there or be upset by it."""
    if (relaxed := without_far_limits(work.form)) is None:
        return False
    work.solver.note("far limits left out")
    before, latest = work.best, work.latest
    with suppress(*_FAILURES):
        work.judge(relaxed.restore(work.solver.solve(relaxed.form, work.start)))
    if before and before.certificate.passed and before.tolerance < work.outcome().tolerance:
        work.best = before
    work.latest = latest
    return work.has_passed


def _corrected(work: Workspace) -> bool:
    """Solve again for what is left, with the errors magnified in one way after another."""
    solver, form = work.solver, work.form
    if not form.is_in_memory or form.n_entries > _MOST_ENTRIES_TO_CORRECT:
        return work.latest is not None and work.solve(work.latest.point.x)
    # Corrections would hide a faulty solver. But a ridge's tangents may be what misled it.
    is_suspect = isinstance(work.failure, WrongAnswerError)
    has_excuse = bool(form.penalty.l2.any()) and not solver.backend.takes(form)
    if (is_suspect and not has_excuse) or not (form.lower < form.upper).any():
        return False
    if work.latest is None:
        x = form.clip(np.zeros(form.n_variables) if work.start is None else work.start)
        work.latest = work.check(form.point(x))
    n_failures = 0
    most = _MOST_CORRECTIONS if form.n_variables <= _MANY_VARIABLES else len(_FOCUSES)
    for focus in islice(cycle(_FOCUSES), _MOST_NEWTON_CORRECTIONS if form.smooth_blocks else most):
        here = work.latest
        try:
            if _corrected_once(work, here, focus):
                return True
        except _FAILURES:
            n_failures += len(_FOCUSES) if is_suspect else 1
        if work.has_drifted(work.latest):
            work.latest, n_failures = here, n_failures + 1
        else:
            work.return_to_best()
        if n_failures >= len(_FOCUSES):
            break
    return False


def _corrected_once(work: Workspace, here: Checked, focus: Focus) -> bool:
    solver, form = work.solver, work.form
    solver.check_clock(None)
    solver.note("correction")
    correction = Correction(form, here.point, here.gradient, here.tolerance / TOLERANCE, focus)
    with solver.unscaled(), on_timeout():
        found = solver.solve(correction.form, np.zeros(correction.form.n_variables))
    return work.judge(_extended(form, here.point.x, correction.restore(found)))


def _extended(form: Form, start: Array, point: Point) -> Point:
    """A Newton step, doubled while that does no harm. On a smooth tail it is far too short."""
    if not form.smooth_blocks:
        return point
    x, least = point.x, form.objective(point.x)
    for _ in range(_MOST_DOUBLINGS):
        further = form.clip(2.0 * x - start)
        if not (value := form.objective(further)) <= least:
            break
        x, least = further, value
    return Point(x, point.duals)


def _as_written(work: Workspace) -> bool:
    """Hand the solver the problem in the user's units, where its own scaling may do better."""
    solver, form = work.solver, work.form
    if not (form.is_in_memory and solver.backend.takes(form)):
        return False
    if form.n_entries > _MOST_ENTRIES_AS_WRITTEN:
        return False
    solver.note("as written")
    with suppress(*_FAILURES):
        point = solver.call_as_written(form)
        if not isinstance(work.failure, WrongAnswerError):
            return work.judge(point) or _corrected(work)
        # Refinement must not make a right answer of one from a solver that is wrong again.
        claimed = work.check(point).objective
        if work.judge(point):
            optimum = work.outcome()
            if abs(claimed - optimum.objective) <= _SOLVER_TOLERANCES * optimum.tolerance:
                return True
        work.best = None
    return False


def _with_no_loss(work: Workspace) -> bool:
    """Beside a tiny penalty, rows that can all be met are in effect constraints."""
    if isinstance(work.failure, WrongAnswerError) or not (hard := with_hard_rows(work.form)):
        return False
    work.solver.note("rows as constraints")
    with suppress(*_FAILURES):
        return work.judge(work.solver.solve(hard, None))
    return False


def _by_gap_alone(work: Workspace) -> bool:
    """This proves the objective, though variables that hardly touch it may be inexact."""
    if isinstance(work.failure, WrongAnswerError) or not work.form.is_in_memory:
        return False
    for tried in sorted(work.tried, key=rank)[:_MOST_LAST_RESORTS]:
        work.solver.check_clock(None)
        x = tried.point.x
        x = work.certifier.nearest_feasible(x) if tried.certificate.violation else x
        checked = work.certifier.check_by_gap_alone(Point(x, tried.point.duals))
        if checked.certificate.passed and not work.has_drifted(checked):
            work.best = checked
            return True
    return False
