"""A form without integers, solved and then improved until its certificate passes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from time import perf_counter

import numpy as np

from fitcore.certify.certificate import TOLERANCE, Checked
from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError, UnsupportedError, WrongAnswerError
from fitcore.form.arrays import Array, largest
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.losses import Smooth
from fitcore.reductions.correction import Correction, Focus
from fitcore.reductions.far_limits import with_hard_rows, without_far_limits
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum

Failure = NoOptimum | SolveError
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
_MOST_REFINEMENTS = 3
_MOST_LAST_RESORTS = 8
_MOST_DOUBLINGS = 12
_MOST_DRIFT = 100.0
_FAR = 1e10
_SOLVER_TOLERANCES = 100.0
_NEGLIGIBLE = 10.0
"""A change in the objective of so many tolerances says nothing of which point is better."""
_MOST_ENTRIES_AS_WRITTEN = 3_000_000
_MOST_ENTRIES_TO_CORRECT = 50_000_000


def certified(
    run: Run,
    form: Form,
    start: Array | None,
    certifier: Certifier,
    diagnose: Diagnose | None = None,
) -> Checked:
    """The optimum. Raises `NoOptimum`, `OutOfTime` or `SolveError`.

    If the first solve fails or may have run away, `diagnose` may raise the form's own fault before
    more time goes into other ways of solving it.
    """
    checked = best_attempt(run, form, start, certifier, diagnose)
    if run.settings.polish:
        require_passed(run, checked)
    return checked


def require_passed(run: Run, checked: Checked) -> None:
    if not checked.certificate.passed:
        advice = "Try another backend."
        if checked.has_cancellation:
            advice = "Its terms cancel heavily. Centre the columns, or try another backend."
        raise SolveError(
            f"fitcore could not prove the best point that it reached with {run.name} optimal "
            f"({checked.certificate}). {advice}"
        )


@np.errstate(all="ignore")  # a failed attempt may overflow, and is judged by its certificate
def best_attempt(
    run: Run,
    form: Form,
    start: Array | None,
    certifier: Certifier,
    diagnose: Diagnose | None = None,
    suffices: Callable[[Checked], bool] = lambda _: False,
) -> Checked:
    """The first answer that passes the certificate or `suffices`, or else the best."""
    form = form.held_at_zero(certifier.redundant)
    if (form.lower > form.upper).any():
        raise NoOptimum(is_infeasible=True)
    attempts = _Attempts(run, form, certifier, suffices)
    try:
        has_passed = attempts.solve(start)
        if attempts.best is not None and not run.settings.polish:
            return attempts.outcome()
        if not has_passed or attempts.outcome().has_cancellation:
            has_passed = attempts.solve_without_far_limits(start) or has_passed
        if has_passed:
            return attempts.outcome()
        if diagnose is not None and (attempts.failure is not None or _is_smooth(form)):
            start = start if (feasible := diagnose(attempts.failure)) is None else feasible
        remedies: list[Callable[[], bool]] = [
            partial(attempts.correct, start),
            attempts.solve_as_written,
        ]
        if form.is_linear and form.n_variables > _MANY_VARIABLES:
            remedies.reverse()  # on a large program, a solver's presolve beats a correction
        if form.n_variables > _MANY_VARIABLES and any(b.loss.is_constraint for b in form.blocks):
            remedies.insert(0, attempts.prove_by_gap_alone)  # the others take far longer
        last_resorts = attempts.solve_with_no_loss, attempts.prove_by_gap_alone
        if run.settings.polish:
            any(remedy() for remedy in (*remedies, *last_resorts))
    except OutOfTime as stop:
        raise OutOfTime(stop.x if attempts.best is None else attempts.best.point.x) from None
    return attempts.outcome()


class _Attempts:
    """Each way of getting an answer returns whether the certificate has now passed."""

    def __init__(
        self, run: Run, form: Form, certifier: Certifier, suffices: Callable[[Checked], bool]
    ) -> None:
        self._run, self._form, self._certifier, self._suffices = run, form, certifier, suffices
        self.best: Checked | None = None
        self._latest: Checked | None = None
        self._tried: list[Checked] = []
        self.failure: Failure | None = None
        """The first, which is the solver's verdict on the problem itself."""

    def outcome(self) -> Checked:
        if self.failure is not None and not self._has_passed():
            raise self.failure
        assert self.best is not None
        return self.best

    def solve(self, start: Array | None) -> bool:
        try:
            return self._judge(self._run.solve(self._form, start))
        except (NoOptimum, SolveError) as failure:
            self.failure = failure
            return False

    def solve_without_far_limits(self, start: Array | None) -> bool:
        """A limit such as 1e12 stands for none, but a solver may go there or be upset by it."""
        if (relaxed := without_far_limits(self._form)) is None:
            return False
        self._run.note("far limits left out")
        before, latest = self.best, self._latest
        with suppress(NoOptimum, SolveError, UnsupportedError):
            self._judge(relaxed.restore(self._run.solve(relaxed.form, start)))
        if before and before.certificate.passed and before.tolerance < self.outcome().tolerance:
            self.best = before
        self._latest = latest
        return self._has_passed()

    def solve_with_no_loss(self) -> bool:
        """Beside a tiny penalty, rows that can all be met are in effect constraints."""
        if isinstance(self.failure, WrongAnswerError) or not (hard := with_hard_rows(self._form)):
            return False
        self._run.note("rows as constraints")
        with suppress(NoOptimum, SolveError, UnsupportedError):
            return self._judge(self._run.solve(hard, None))
        return False

    def prove_by_gap_alone(self) -> bool:
        """This proves the objective, though variables that hardly touch it may be inexact."""
        if isinstance(self.failure, WrongAnswerError) or not self._form.is_in_memory:
            return False
        for tried in sorted(self._tried, key=_rank)[:_MOST_LAST_RESORTS]:
            self._run.check_clock(None)
            x = tried.point.x
            x = self._certifier.nearest_feasible(x) if tried.certificate.violation else x
            checked = self._certifier.check_by_gap_alone(Point(x, tried.point.duals))
            if checked.certificate.passed and not self._has_drifted(checked):
                self.best = checked
                return True
        return False

    def correct(self, start: Array | None) -> bool:
        """Solve again for what is left, with the errors magnified in one way after another."""
        run, form = self._run, self._form
        if not form.is_in_memory or _entries(form) > _MOST_ENTRIES_TO_CORRECT:
            return self._latest is not None and self.solve(self._latest.point.x)
        # Corrections would hide a faulty solver. But a ridge's tangents may be what misled it.
        is_suspect = isinstance(self.failure, WrongAnswerError)
        has_excuse = bool(form.l2.any()) and not run.backend.takes(form)
        if (is_suspect and not has_excuse) or not (form.lower < form.upper).any():
            return False
        if self._latest is None:
            x = form.clip(np.zeros(form.n_variables) if start is None else start)
            self._latest = self._check(Point(x, (None,) * len(form.blocks)))
        n_failures = 0
        most = _MOST_CORRECTIONS if form.n_variables <= _MANY_VARIABLES else len(_FOCUSES)
        for focus in islice(
            cycle(_FOCUSES), _MOST_NEWTON_CORRECTIONS if _is_smooth(form) else most
        ):
            run.check_clock(None)
            run.note("correction")
            here, energy = self._latest, self._latest.tolerance / TOLERANCE
            correction = Correction(form, here.point, here.gradient, energy, focus)
            try:
                with run.unscaled():
                    found = run.solve(correction.form, np.zeros(correction.form.n_variables))
                if self._judge(_extended(form, here.point.x, correction.restore(found))):
                    return True
            except (NoOptimum, SolveError, UnsupportedError):
                n_failures += 1
                if is_suspect or n_failures >= len(_FOCUSES):
                    break
            except OutOfTime:
                raise OutOfTime(None) from None
            if self._has_drifted(self._latest):
                self._latest, n_failures = here, n_failures + 1
                if n_failures >= len(_FOCUSES):
                    break
            elif self.best and not (
                self.best.certificate.violation or _is_level(self._latest, self.best)
            ):
                self._latest = self.best
        return False

    def solve_as_written(self) -> bool:
        """Hand the solver the problem in the user's units, where its own scaling may do better."""
        run, form = self._run, self._form
        if not (form.is_in_memory and run.backend.takes(form)):
            return False
        if _entries(form) > _MOST_ENTRIES_AS_WRITTEN:
            return False
        run.note("as written")
        with suppress(NoOptimum, SolveError, UnsupportedError):
            point = run.call_as_written(form)
            if not isinstance(self.failure, WrongAnswerError):
                return self._judge(point) or self.correct(None)
            # Refinement must not make a right answer of one from a solver that is wrong again.
            claimed = self._check(point)
            if self._judge(point) and _confirms(self.outcome(), claimed):
                return True
            self.best = None
        return False

    def _judge(self, point: Point) -> bool:
        """Check a solver's answer and, if it fails, a few Newton steps from it."""
        self._latest = checked = self._offer(point, with_floors=False)
        if not self._run.settings.polish:
            return checked.certificate.passed or self._offer(point).certificate.passed
        for count in range(_MOST_REFINEMENTS):
            if self._has_passed() and (count or not checked.is_delicate):
                return True
            self._run.check_clock(None)
            self._run.note("refinement")
            began = perf_counter()
            refined = self._certifier.refine(checked.point, self._form.l1)
            self._run.certify_seconds += perf_counter() - began
            before, checked = checked, self._offer(refined, with_floors=False)
            if not (checked.certificate.passed or _is_nearer(checked, before)):
                break
            self._latest = checked
        if not self._has_passed():
            point = self._latest.point
            self._latest = self._offer(point)
            if self._latest.certificate.passed:  # only beside its neighbours, so try to do better
                nearest = self._certifier.nearest_feasible(point.x)
                self._offer(Point(nearest, point.duals), with_floors=False)
        return self._has_passed()

    def _has_passed(self) -> bool:
        return self.best is not None and (self.best.certificate.passed or self._suffices(self.best))

    def _offer(self, point: Point, *, with_floors: bool = True) -> Checked:
        checked = self._check(point, with_floors=with_floors)
        if not self._has_drifted(checked):
            self._tried.append(checked)
            if self.best is None or _rank(checked) <= _rank(self.best):
                self.best = checked
        return checked

    def _has_drifted(self, checked: Checked) -> bool:
        """Whether a point has gone far out for no gain, to where rounding excuses its errors."""
        first = self._tried[0] if self._tried else checked
        gain, noise = first.objective - checked.objective, _NEGLIGIBLE * checked.tolerance
        if _is_further(checked, first, _FAR):
            return gain <= noise
        is_blurred = checked.tolerance > _MOST_DRIFT * first.tolerance
        return abs(gain) <= noise and is_blurred and _is_further(checked, first, _MOST_DRIFT)

    def _check(self, point: Point, *, with_floors: bool = True) -> Checked:
        began = perf_counter()
        checked = self._certifier.check(point, self._form.l1, with_floors=with_floors)
        self._run.certify_seconds += perf_counter() - began
        return checked


def _extended(form: Form, start: Array, point: Point) -> Point:
    """A Newton step, doubled while that does no harm. On a smooth tail it is far too short."""
    if not _is_smooth(form):
        return point
    x, least = point.x, form.objective(point.x)
    for _ in range(_MOST_DOUBLINGS):
        further = form.clip(2.0 * x - start)
        if not (value := form.objective(further)) <= least:
            break
        x, least = further, value
    return Point(x, point.duals)


def _rank(checked: Checked) -> tuple[bool, float, float]:
    certificate = checked.certificate
    return (
        not certificate.passed,
        certificate.violation,
        checked.objective * (not certificate.passed),
    )


def _is_further(checked: Checked, other: Checked, factor: float) -> bool:
    return largest(np.abs(checked.point.x)) > factor * largest(np.abs(other.point.x)) > 0.0


def _is_level(checked: Checked, other: Checked) -> bool:
    """Whether a point's objective is as good as another's, but for rounding."""
    return checked.objective <= other.objective + _NEGLIGIBLE * other.tolerance


def _confirms(optimum: Checked, claimed: Checked) -> bool:
    """Whether a solver's own point is as near the optimum as solvers usually get."""
    return abs(claimed.objective - optimum.objective) <= _SOLVER_TOLERANCES * optimum.tolerance


def _is_nearer(checked: Checked, before: Checked) -> bool:
    """Whether a refinement has brought a point nearer to a proof."""
    new, old = checked.certificate, before.certificate
    if _is_further(checked, before, _MOST_DRIFT):
        return False
    if abs(checked.objective - before.objective) <= _NEGLIGIBLE * before.tolerance:
        return new.violation < old.violation or (
            new.violation == old.violation and new.stationarity < 0.1 * old.stationarity
        )
    return not new.violation and checked.objective < before.objective


def _is_smooth(form: Form) -> bool:
    return any(isinstance(block.loss, Smooth) for block in form.blocks)


def _entries(form: Form) -> int:
    return sum(block.design.matrix.size for block in form.blocks)
