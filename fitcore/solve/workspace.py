"""One form while it is being solved: its certifier, and the points that have been tried."""

from collections.abc import Callable

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, largest
from fitcore.form.form import Form, Point
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum

Failure = NoOptimum | SolveError

_MOST_REFINEMENTS = 3
_MOST_DRIFT = 100.0
_FAR = 1e10
_NEGLIGIBLE = 10.0
"""A change in the objective of so many tolerances says nothing of which point is better."""
_PROGRESS = 0.1
"""At a level objective, a refinement must leave no more than this share of the stationarity."""


class Workspace:
    """A form without integers, and all that is known of its optimum so far."""

    def __init__(
        self,
        solver: Solver,
        form: Form,
        start: Array | None = None,
        certifier: Certifier | None = None,
        suffices: Callable[[Checked], bool] = lambda _: False,
    ) -> None:
        """A point that `suffices` needs no proof."""
        self.solver, self.original, self.start, self._suffices = solver, form, start, suffices
        self.certifier = certifier or Certifier(form)
        self.form = self.certifier.form
        """The original, with its redundant variables held at 0."""
        self.tried: list[Checked] = []
        self.best: Checked | None = None
        self.latest: Checked | None = None
        """Where the next correction starts. It need not be the best."""
        self.failure: Failure | None = None
        """What the solver said of the form itself, if not an optimum."""

    @property
    def has_passed(self) -> bool:
        return self.best is not None and (self.best.certificate.passed or self._suffices(self.best))

    def outcome(self) -> Checked:
        """The best point, unless the solver failed and nothing has passed since."""
        if self.failure is not None and not self.has_passed:
            raise self.failure
        assert self.best is not None
        return self.best

    def solve(self, start: Array | None) -> bool:
        """Solve the form, and say whether the certificate has now passed."""
        try:
            return self.judge(self.solver.solve(self.form, start))
        except (NoOptimum, SolveError) as failure:
            self.failure = failure
            return False

    def judge(self, point: Point) -> bool:
        """Check a solver's answer and, if it fails, a few Newton steps from it."""
        self.latest = checked = self._offer(point, with_floors=False)
        if not self.solver.settings.polish:
            return checked.certificate.passed or self._offer(point).certificate.passed
        for count in range(_MOST_REFINEMENTS):
            if self.has_passed and (count or not checked.is_ill_conditioned):
                return True
            self.solver.check_clock(None)
            self.solver.note("refinement")
            with self.solver.certifying():
                refined = self.certifier.refine(checked.point)
            before, checked = checked, self._offer(refined, with_floors=False)
            if not (checked.certificate.passed or _is_nearer(checked, before)):
                break
            self.latest = checked
        if not self.has_passed:
            point = self.latest.point
            self.latest = self._offer(point)
            if self.latest.certificate.passed:  # only beside its neighbours, so try to do better
                nearest = self.certifier.nearest_feasible(point.x)
                self._offer(Point(nearest, point.duals), with_floors=False)
        return self.has_passed

    def check(self, point: Point, *, with_floors: bool = True) -> Checked:
        with self.solver.certifying():
            return self.certifier.check(point, with_floors=with_floors)

    def has_drifted(self, checked: Checked) -> bool:
        """Whether a point has gone far out for no gain, to where rounding excuses its errors."""
        if not self.tried:
            return False
        first = self.tried[0]
        gain, noise = first.objective - checked.objective, _NEGLIGIBLE * checked.tolerance
        if _is_further(checked, first, _FAR):
            return gain <= noise
        is_blurred = checked.tolerance > _MOST_DRIFT * first.tolerance
        return abs(gain) <= noise and is_blurred and _is_further(checked, first, _MOST_DRIFT)

    def return_to_best(self) -> None:
        """Go on from the best point, if it is feasible and the latest is clearly worse."""
        best, latest = self.best, self.latest
        if best is None or latest is None or best.certificate.violation:
            return
        if not latest.objective <= best.objective + _NEGLIGIBLE * best.tolerance:
            self.latest = best

    def _offer(self, point: Point, *, with_floors: bool = True) -> Checked:
        checked = self.check(point, with_floors=with_floors)
        if not self.has_drifted(checked):
            self.tried.append(checked)
            if self.best is None or rank(checked) <= rank(self.best):
                self.best = checked
        return checked


def rank(checked: Checked) -> tuple[bool, float, float]:
    """A key that sorts better points first."""
    has_failed = not checked.certificate.passed
    return has_failed, checked.certificate.violation, checked.objective * has_failed


def _is_further(checked: Checked, other: Checked, factor: float) -> bool:
    return largest(np.abs(checked.point.x)) > factor * largest(np.abs(other.point.x)) > 0.0


def _is_nearer(checked: Checked, before: Checked) -> bool:
    """Whether a refinement has brought a point nearer to a proof."""
    new, old = checked.certificate, before.certificate
    if _is_further(checked, before, _MOST_DRIFT):
        return False
    if abs(checked.objective - before.objective) <= _NEGLIGIBLE * before.tolerance:
        return new.violation < old.violation or (
            new.violation == old.violation and new.stationarity < _PROGRESS * old.stationarity
        )
    return not new.violation and checked.objective < before.objective
