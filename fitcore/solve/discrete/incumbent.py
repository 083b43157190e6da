"""The state of a search, and the result that it ends in."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Checked
from fitcore.errors import SolveError
from fitcore.form.arrays import ROUNDING, Array, Mask, order_statistic
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime, until
from fitcore.form.form import Form
from fitcore.solve.continuous import solve_continuous, workspace_for
from fitcore.solve.diagnosis.runaway import may_run_away, require_bounded
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result, Route
from fitcore.solve.routing import Solver
from fitcore.solve.unfinished import evident_bound, nothing_found

LARGEST_EXACT = 2.0**53
"""Whole numbers below this, and their sums, carry no rounding."""
_SHARE_OF_GAP_USED = 1.0 - 1e-6
"""The rest is for the last refit, which may move the objective by a rounding error."""
_NOISE_IN_A_STEP = 1e-6
_LAST_DIGITS = ROUNDING / 32
_SECONDS_TO_NAME_A_SEPARATION = 2.0
"""A coefficient on its way to infinity is no fit at all, so this is worth running late for."""


@dataclass(slots=True)
class Incumbent:
    """The best point so far, and what the search has proved."""

    gap: float = 0.0
    """The share of the objective that may be left unproved."""
    constant: float = 0.0
    """What the user's objective has beyond the one that is searched."""
    step: float = 0.0
    """What every feasible point's objective is a multiple of, if that is known."""
    x: Array | None = None
    value: float = np.inf
    rounding: float = 0.0
    """The error in `value` from evaluating it."""
    bound: float = -np.inf
    """No point is better than this."""
    tolerance: float = 0.0
    """How much of `value - bound` is the imprecision of the bounds, and not work left undone."""
    most_tolerance: float = np.inf
    """The gap beyond which neither imprecision nor rounding makes a point optimal."""
    is_finished: bool = False
    """Whether the search has ended. If it did so with no `x`, there is none."""
    has_solvers_gap: bool = False
    """Whether the solver's own gap option ended it."""
    stopped_by: str = ""
    """Which of the solver's own limits cut it short, as a clause."""
    _least_discarded: float = np.inf

    @property
    def cutoff(self) -> float:
        """What a bound must be below for its branch to be worth a search. Ties would never end."""
        if self.x is None:
            return np.inf
        return self.value - max(self.rounding, self.allowed_at(self.value))

    def is_final(self, floor: float) -> bool:
        """Whether a search in finer units is pointless, given a bound known without a solve."""
        return not self.is_finished or self.has_solvers_gap or floor >= self.cutoff

    def allowed_at(self, value: float) -> float:
        """How much of this objective may be left unproved."""
        return _SHARE_OF_GAP_USED * self.gap * abs(value + self.constant)

    def offer(self, x: Array, value: float, form: Form) -> None:
        if value < self.value:
            self.x, self.value, self.rounding = x, value, rounding_of(form, x)

    def discards(self, bound: float, imprecision: float = 0.0) -> bool:
        """Whether a branch with this bound can be dropped. If so, the bound is recorded."""
        if self.step and np.isfinite(bound):
            bound = self.step * np.ceil((bound - self.rounding) / self.step - _NOISE_IN_A_STEP)
        if self.x is None or bound < min(self.cutoff, self.value - self.rounding - imprecision):
            return False
        self.discard(bound, imprecision if bound < self.value else 0.0)
        return True

    def discards_fit(self, fit: Checked) -> bool:
        """`discards`, for a branch whose relaxation has this certified optimum."""
        return self.discards(fit.bound, min(fit.objective - fit.bound, fit.tolerance))

    def discard(self, bound: float, imprecision: float = 0.0) -> None:
        self._least_discarded = min(self._least_discarded, bound)
        self.tolerance = max(self.tolerance, imprecision)

    def conclude(self, open_bounds: list[float]) -> None:
        """Record the bounds of the branches that are left."""
        self.is_finished = not open_bounds
        least = min([self._least_discarded, *open_bounds])
        self.bound = min(max(self.bound, least), self.value)

    def reopen(self, bound: float, *, is_finished: bool = False) -> None:
        """Keep the point, but forget all that was proved except this bound."""
        self.bound, self.tolerance, self._least_discarded = bound, 0.0, np.inf
        self.is_finished, self.has_solvers_gap = is_finished, False

    def point_if_any(self) -> Array | None:
        """`x`, which is None only if the search has proved that there is none."""
        if self.x is None and not self.is_finished:
            raise OutOfTime(None)
        return self.x

    def adopt(self, other: "Incumbent", form: Form) -> None:
        """Take the point and the proof from another search of the same form."""
        if other.x is not None:
            self.offer(other.x, other.value, form)
        self.bound, self.tolerance = other.bound, other.tolerance
        self.is_finished, self.stopped_by = other.is_finished, other.stopped_by
        self.has_solvers_gap = other.has_solvers_gap


def has_whole_rows(block: Block, form: Form) -> Mask:
    """Whether each row is a sum of whole multiples of integer variables."""
    entries = sparse.coo_array(block.design.to_matrix())
    is_odd = np.where(form.integer[entries.col], entries.data % 1.0, entries.data) != 0.0
    return np.asarray(np.bincount(entries.row, is_odd, block.n_rows) == 0.0)


def rounding_of(form: Form, x: Array) -> float:
    """The error that rounding may leave in the objective at x."""

    def noise(piece: Block) -> float:
        residual, rounding, loss = piece.residual(x), piece.rounding(x), piece.loss
        if loss.is_constraint:  # one that binds may hold up a variable that stands for a loss
            grip = piece.design.magnitudes().matvec(steps)
            holds = (grip > 0.0) & (np.abs(residual) <= rounding)
            return order_statistic(rounding[holds] / grip[holds])
        if form.has_integers and loss.is_kinked:
            is_exact = has_whole_rows(piece, form) & (piece.offset == np.round(piece.offset))
            rounding = np.where(is_exact & (rounding < ROUNDING * LARGEST_EXACT), 0.0, rounding)
        values = loss.value(residual)
        changes = [loss.value(residual + sign * rounding) - values for sign in (1, -1)]
        # An outlier must not set the error of every row.
        typical = order_statistic(np.maximum(*changes)) * piece.n_rows
        return typical + _LAST_DIGITS * float(np.abs(values).sum())

    # How far each variable that a rule can hold must move to cost 1.
    has_cost = (form.linear != 0.0) & ~form.integer & (form.clip(0.0 * x) != x)
    steps = np.divide(1.0, np.abs(form.linear), out=np.zeros(x.size), where=has_cost)
    terms = np.abs(x) @ (np.abs(form.linear) + form.penalty.slope_sizes(x)) + abs(form.constant)
    rows = sum(sum(block.scan(noise)) for block in form.blocks if block.n_rows)
    return float(rows + _LAST_DIGITS * terms)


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
