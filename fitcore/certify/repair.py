"""Moving the duals until the gradient vanishes to rounding, and the point until its rows hold.

A row at its kink can change its slope for nothing, within its tails. A curved row that changes its
slope by δ adds δ²/curvature to the gap at most, so the cheapest repair costs Newton's decrement.
That is large if a small gradient points along a direction that the data hardly see.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fitcore.certify.measures import GRADIENT_ROUNDING, AdjustableRows, curvature_near, rounding_of
from fitcore.certify.projection import Limits, natural_sizes, project
from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    PerRow,
    selector,
    spread,
    stack_rows,
)
from fitcore.form.form import Form
from fitcore.form.losses import Smooth
from fitcore.form.penalty import Penalty

_SHARE_FOR_VARIABLES = 0.1
_ONE_SIDED = 1e-3
"""A slope that is at one of its tails can move only one way, so it is asked to move less."""
_CANCELLED = 1e-9
"""A value that a repair shrinks to this share of itself was only rounding."""
_SURELY_HELD = 1e-6
_NO_SLOPE = 1e-9


@dataclass(slots=True)
class VariableTerms:
    """The terms of some variables at x, or at each row of x."""

    x: Array
    penalty: Penalty
    lower: Array
    upper: Array
    balanced: Limits
    """The gradients, of all but the kinks and bounds, at which x would be stationary."""

    @classmethod
    def at(cls, form: Form, x: Array, columns: Indices | slice = slice(None)) -> Self:
        """Integer variables count as fixed."""
        lower, upper = form.lower, form.upper
        if form.has_integers:
            lower, upper = (np.where(form.integer, x, bound) for bound in (lower, upper))
        x, lower, upper = x[..., columns], lower[..., columns], upper[..., columns]
        penalty = form.penalty.restricted_to(columns)
        least, most = penalty.kink_slopes(-x)  # the gradient must be minus a slope
        least[x >= upper], most[x <= lower] = -np.inf, np.inf
        return cls(x, penalty, lower, upper, Limits(least, most))

    def gaps(self, kkt_residual: Array) -> Array:
        """The most that each variable could gain against the unbalanced part of its gradient.

        That is infinite unless a bound, a kink or a ridge stops it.
        """
        size = np.abs(kkt_residual)
        reach = np.abs(self.stops(kkt_residual) - self.x)
        ridge = np.full(size.shape, np.inf)
        np.divide(size, 2.0 * self.penalty.l2, out=ridge, where=self.penalty.is_curved)
        reach = np.minimum(reach, ridge)
        return np.asarray(np.multiply(size, reach, out=np.zeros(size.shape), where=size > 0.0))

    def stops(self, kkt_residual: Array) -> Array:
        """The bound or kink at which each variable would come to rest, or an infinity."""
        bound = np.where(kkt_residual > 0.0, self.lower, self.upper)
        is_weak = np.abs(kkt_residual) <= 2.0 * self.penalty.l1
        is_stopped_at_zero = (kkt_residual * self.x > 0.0) & is_weak
        return np.where(is_stopped_at_zero & (np.sign(bound) == -np.sign(self.x)), 0.0, bound)

    def affordable(self, gap: float) -> Limits:
        """The KKT residual, either way, at which a bound or kink keeps each gap below this."""
        sides, jump = [], 2.0 * self.penalty.l1
        for sign, bound in ((-1.0, self.upper), (1.0, self.lower)):
            reach, to_zero = np.abs(bound - self.x), sign * self.x
            with np.errstate(divide="ignore", over="ignore"):
                by_kink = np.where(to_zero > 0.0, np.minimum(gap / to_zero, jump), 0.0)
                sides.append(sign * np.maximum(np.where(reach > 0.0, gap / reach, 0.0), by_kink))
        return Limits(*sides)

    def smooth_range(self) -> Limits:
        """How far each variable can move before it meets a kink or a bound; nowhere if at one."""
        x, is_held = self.x, self.balanced.lower < self.balanced.upper
        has_kink = self.penalty.is_kinked
        lowest = np.where(has_kink & (x > 0.0), np.maximum(self.lower, 0.0), self.lower)
        highest = np.where(has_kink & (x < 0.0), np.minimum(self.upper, 0.0), self.upper)
        return Limits(np.where(is_held, x, lowest), np.where(is_held, x, highest))


class Repair(NamedTuple):
    gap: float
    """What the rows' and the variables' gaps grow by; infinite if the gradient is left over."""
    rounding_gap: float
    slopes: list[Array]
    """The new slopes of each set of adjustable rows."""
    step: Array
    """The Newton step that would give the curved rows their new slopes."""
    is_short: bool
    """Whether each smooth row keeps over half of its curvature. If not, `gap` proves nothing."""


@dataclass(slots=True)
class StackedRows:
    """Adjustable rows, one below another, at a point."""

    matrix: Matrix
    residual: Array
    rounding: Array
    slope: Array
    lower: Array
    upper: Array
    curvature: Array
    reach: Array
    """How far a slope can move before its curvature says little about the cost."""
    is_kinked: Mask
    ends: Indices

    @classmethod
    def of(cls, adjustable: Sequence[AdjustableRows], x: Array) -> "StackedRows":
        matrices, columns = [np.zeros((0, x.size))], [np.zeros((8, 0))]
        for rows, slopes, _ in adjustable:
            loss, residual = rows.loss, rows.residual(x)
            rounding = rounding_of(rows, x)
            curvature = 0.0 if loss.is_kinked else curvature_near(loss, residual, rounding)
            reach = 0.5 * curvature if isinstance(loss, Smooth) else np.inf
            numbers = loss.lower, loss.upper, curvature, reach, float(loss.is_kinked)
            per_row = (spread(values, rows.n_rows) for values in numbers)
            columns.append(np.array((residual, rounding, slopes, *per_row)))
            matrices.append(rows.design.to_matrix())
        *values, is_kinked = np.concatenate(columns, axis=1)
        ends = np.cumsum([rows.n_rows for rows, _, _ in adjustable])
        return cls(stack_rows(matrices[1:] or matrices), *values, is_kinked > 0.0, ends)  # type: ignore[call-arg]

    @property
    def distance(self) -> Array:
        """From each row to its kink, less rounding."""
        return np.maximum(np.abs(self.residual) - self.rounding, 0.0)


def repair_duals(
    rows: StackedRows,
    own: VariableTerms,
    gradient: Array,
    terms: Array,
    budget: float,
    *,
    rounding: float = GRADIENT_ROUNDING,
    uses_bounds: bool = False,
) -> Repair:
    """The cheapest slopes at which the gradient is balanced. `budget` is the gap that will do.

    With `uses_bounds`, a variable need not be balanced if a bound or kink is near enough.
    """
    is_curved = ~rows.is_kinked
    if (np.abs(rows.slope) <= rows.curvature * rows.rounding)[is_curved].all():
        # The fit is perfect, so the curved rows' slopes are noise, and 0 is a better start.
        gradient = gradient - (rows.slope * is_curved) @ rows.matrix
        rows = replace(rows, slope=rows.slope * rows.is_kinked)
    # A ridge can absorb a little of the gradient by itself. For more, it takes part as a row.
    share = _SHARE_FOR_VARIABLES * budget / own.penalty.l2.size
    leeway = np.sqrt(own.penalty.l2 * share)
    is_beyond = np.abs(own.balanced.excess(gradient)) > leeway
    ridged = (is_beyond & own.penalty.is_curved).nonzero()[0]
    leeway[ridged] = 0.0
    below, above = own.affordable(share) if uses_bounds else (0.0, 0.0)
    wanted = Limits(
        own.balanced.lower - gradient - leeway + below,
        own.balanced.upper - gradient + leeway + above,
    )

    matrix, (sizes, most) = rows.matrix, _sizes_of_slopes(rows, terms, budget)
    room = Limits(
        np.maximum(rows.lower - rows.slope, -most), np.minimum(rows.upper - rows.slope, most)
    )
    if ridged.size:
        matrix = stack_rows([matrix, selector(ridged, terms.size)])
        sizes = np.append(sizes, np.sqrt(own.penalty.l2[ridged] * budget))
        endless = np.full(ridged.size, np.inf)
        room = Limits(np.append(room.lower, -endless), np.append(room.upper, endless))
    found = project(matrix, sizes, room, wanted, terms, rounding)

    change = found.change[: rows.slope.size]
    kkt_residual = own.balanced.excess(gradient + change @ rows.matrix)
    leeway[ridged] = np.abs(found.change[change.size :])
    kkt_residual = np.where(
        found.excess == 0.0, kkt_residual.clip(below - leeway, above + leeway), kkt_residual
    )
    gap, by_rounding = _cost(rows, change)
    slopes = np.where(change <= rows.lower - rows.slope, rows.lower, rows.slope + change)
    slopes = np.where(change >= rows.upper - rows.slope, rows.upper, slopes)
    slopes[np.abs(slopes) <= _CANCELLED * np.abs(rows.slope)] = 0.0
    parts = np.split(slopes, rows.ends[:-1])
    gap += float(own.gaps(kkt_residual).sum())
    is_short = bool((np.abs(change) <= rows.reach).all())
    return Repair(gap, by_rounding, parts, found.multipliers * budget, is_short)


def _sizes_of_slopes(rows: StackedRows, terms: Array, budget: float) -> tuple[Array, PerRow]:
    """How far each slope could move before that used up the budget or its room; and how far it may.

    Huge slopes that cancel would make rounding errors large enough to hide any gradient.
    """
    curved = np.maximum(np.sqrt(rows.curvature * budget), rows.curvature * rows.rounding)
    if not rows.is_kinked.any():
        return curved, np.inf
    natural = natural_sizes(rows.matrix, terms)
    room = np.minimum(rows.slope - rows.lower, rows.upper - rows.slope)
    sizes = np.minimum(np.maximum(room, _ONE_SIDED * natural), natural)
    with np.errstate(divide="ignore", over="ignore"):
        affordable = budget / rows.distance
    sizes = np.where(rows.distance > 0.0, np.minimum(np.minimum(sizes, affordable), room), sizes)
    is_far = (rows.distance > 0.0) & (room == 0.0)
    sizes[is_far] = _ONE_SIDED * np.minimum(natural, affordable)[is_far]
    return np.where(rows.is_kinked, sizes, curved), np.where(rows.is_kinked, 2.0 * natural, np.inf)


def _cost(rows: StackedRows, change: Array) -> tuple[float, float]:
    """What changing the slopes adds to the gap beyond rounding, and within it."""
    size = np.abs(change)
    moves = np.divide(size, rows.curvature, out=np.abs(rows.residual), where=rows.curvature > 0.0)
    # A kinked row whose slope moves towards that of its own side has a smaller gap than before.
    size = np.where(
        rows.is_kinked & (moves > rows.rounding), -change * np.sign(rows.residual), size
    )
    beyond = float(size.dot(np.maximum(moves - rows.rounding, 0.0)))
    return beyond, max(float(size.dot(moves)) - beyond, 0.0)


def repair_point(rows: StackedRows, own: VariableTerms, terms: Array, step: Array) -> Array:
    """x after a step, with the kinked rows whose slopes hold them at their kinks exactly there."""
    x, matrix, row_terms = own.x, rows.matrix, rows.rounding / ROUNDING
    side = np.where(rows.residual > 0.0, rows.upper, rows.lower)
    nearness = np.minimum(np.abs(rows.residual) / (row_terms + 1e-300), _SURELY_HELD)
    slack = np.abs(np.where(np.isinf(side), 0.0, side) - rows.slope)
    is_held = slack > nearness * natural_sizes(matrix, terms)
    is_held |= (rows.lower == -np.inf) & (rows.upper == np.inf)
    is_held &= rows.is_kinked
    has_floor = is_held | rows.is_kinked & (rows.lower == -np.inf)
    has_ceiling = is_held | rows.is_kinked & (rows.upper == np.inf)

    limits = own.smooth_range()
    stepped = np.minimum(np.maximum(x + step, limits.lower), limits.upper)
    residual = rows.residual + matrix @ (stepped - x)
    # A hinge with next to no slope goes clear of its kink, where rounding would give it a loss.
    is_hinge = rows.is_kinked & (rows.lower == 0.0) & (rows.upper < np.inf)
    is_flat = is_hinge & (rows.distance == 0.0)
    if is_flat.any() and (rows.slope <= _NO_SLOPE * rows.upper)[is_hinge].all():
        residual = residual + is_flat * rows.rounding / 8
        has_floor, has_ceiling = has_floor & ~is_flat, has_ceiling | is_flat
    wanted = Limits(
        np.where(has_floor, -residual, -np.inf), np.where(has_ceiling, -residual, np.inf)
    )
    natural = natural_sizes(matrix.T, row_terms)
    room = Limits(limits.lower - stepped, limits.upper - stepped)
    sizes = natural * (room.lower < room.upper)
    change = project(matrix.T, sizes, room, wanted, row_terms, ROUNDING / 16).change
    moved = np.where(change <= room.lower, limits.lower, stepped + change)
    moved = np.where(change >= room.upper, limits.upper, moved)
    is_rounding = np.abs(moved) <= np.maximum(_CANCELLED * np.abs(x), ROUNDING / 16 * natural)
    return np.minimum(np.maximum(np.where(is_rounding, 0.0, moved), limits.lower), limits.upper)
