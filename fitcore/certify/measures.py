"""One pass over a form's rows at a point: all that the certificate needs to know of them."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    evenly_scattered,
    largest,
    order_statistic,
    spread,
    total,
)
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import HALF_SQUARE, Loss, Smooth

GRADIENT_ROUNDING = ROUNDING / 4
"""The share of its terms below which an entry of the gradient is 0."""

_MOST_MOVE = 0.25
"""A smooth row that moves no further keeps most of its curvature."""
_LEAST_SAMPLE = 128
_SAMPLE_PER_COLUMN = 4
_MOST_COLUMNS_TO_COMPRESS = 2000
_MOST_KINKS_KEPT = 20_000
_NEGLIGIBLE_GAP = 1e-13
"""Below this share of the loss, it is not worth asking how much of a gap is rounding."""
_IDLE_SLOPE = 1e-4
"""The share of its range of slopes that a row counts for, though its own slope be 0."""
_TOLD_FROM_ROUNDING = 1e8
_SATURATED = 1e-12
_HEAVY_CANCELLATION = 100.0
_EXTREME_CANCELLATION = 1e7
_TERMS_PER_RESIDUAL = 1e6
"""With more, rounding shows in the tenth digit of the objective."""


class AdjustableRows(NamedTuple):
    """Rows in memory whose slopes the certificate may adjust."""

    rows: Block
    slopes: Array
    places: Indices | None = None
    """For kinked rows, where they are in their block."""


@dataclass(slots=True)
class Measures:
    """Of a piece of a block, with slopes u. Those that only set units may come from a sample."""

    loss: float
    gradient: Array
    """Aᵀu."""
    terms: Array
    """|A|ᵀ|u|, the size of what cancels in the gradient."""
    typical_terms: Array
    """The same as if every row had the mean slope, or one that only just tells from rounding."""
    scale: float
    """The loss of these slopes at a typical residual. Outliers do not add to it."""
    target: float
    """The size of what the rows are to fit: their largest offset."""
    cancellation: float
    """How many times larger than that a residual's terms are; 0 if there is no target."""
    is_ill_conditioned: bool
    """Whether so much cancels that the products were taken in extended precision."""
    adjustable: AdjustableRows
    is_sampled: bool
    gap: float = 0.0
    """Σ φ(r) − u·r over the kinked rows, for the part of each r that is more than rounding."""
    rounding_gap: float = 0.0
    """The rest of that sum."""
    broken: Block | None = None
    """The constraints that fail by more than the rounding of their own terms."""
    rounding_violation: float = 0.0
    """The most that any of the others fails by."""
    most_repair: float = inf
    """A repair that costs more could take a compressed row's slope beyond what its loss allows."""
    imbalance: float = 0.0
    """The stationarity of absorbed effects, before `gradient` was repaired for them."""


def measure(form: Form, point: Point, *, in_full: bool) -> list[list[Measures]]:
    """The measures of each piece of each block. `in_full` takes none of them from a sample."""
    x = point.x
    is_moving = (~form.penalty.is_kinked | (x != 0.0)) & ~form.penalty.is_curved
    count = _LEAST_SAMPLE + _SAMPLE_PER_COLUMN * int(np.count_nonzero(is_moving))
    return [
        block.scan(
            partial(_measure, x, count / max(block.n_rows, 1), in_full),
            *(() if dual is None else (dual,)),
        )
        for block, dual in zip(form.blocks, point.duals, strict=True)
    ]


def rounding_of(rows: Block, x: Array) -> Array:
    """`Block.rounding`, and what evaluating a smooth loss adds to it."""
    rounding = rows.rounding(x)
    return rounding + ROUNDING if isinstance(rows.loss, Smooth) else rounding


def curvature_near(loss: Loss, residual: Array, rounding: Array) -> Array:
    """φ″(r), where a row that is within rounding of its parabola counts as on it."""
    if isinstance(loss, Smooth):
        return loss.derivatives(residual)[1]
    beyond = np.abs(residual - loss.softness * loss.slope(residual))
    return (beyond <= rounding) / loss.softness


def _measure(
    x: Array, share: float, in_full: bool, piece: Block, dual: Array | None = None
) -> Measures:
    measures = _measure_in(np.float64, x, share, in_full, piece, dual)
    if measures.is_ill_conditioned:
        return _measure_in(np.longdouble, x, share, in_full, piece, dual)
    return measures


def _measure_in(
    precision: type, x: Array, share: float, in_full: bool, piece: Block, dual: Array | None
) -> Measures:
    residual = piece.residual(x.astype(precision, copy=False)).astype(float, copy=False)
    loss, n_rows = piece.loss, piece.n_rows
    is_long = share < 0.5 and piece.design.is_dense
    chosen = evenly_scattered(int(share * n_rows) + 8, n_rows) if is_long and not in_full else None
    if not loss.is_kinked:
        slopes, value = loss.slope(residual), float(loss.value(residual).sum())
        measures = _with_units(precision, piece, x, residual, slopes, value, chosen)
        if piece.design.effects and piece.design.is_leading and not in_full:
            _balance_effects(measures, piece, x, residual, slopes)
        if is_long and in_full and x.size <= _MOST_COLUMNS_TO_COMPRESS:
            curvature = loss.derivatives(residual)[1]
            if isinstance(loss, Smooth):
                curvature = curvature * (curvature > _SATURATED * curvature.mean())
                measures.most_repair = float(curvature.min(where=curvature > 0.0, initial=inf)) / 4
            root = piece.design.root(curvature).rows
            compressed = Block(Design(root), root @ x, HALF_SQUARE, piece.role)
            measures.adjustable = AdjustableRows(compressed, np.zeros(len(root)))
        return measures

    side, broken, by_rounding = loss.slope(residual), None, 0.0
    if loss.is_constraint and (rows := np.isinf(side).nonzero()[0]).size:
        side[rows] = 0.0
        is_broken = np.abs(residual[rows]) > piece.take(rows).rounding(x)
        broken = piece.take(rows[is_broken]) if is_broken.any() else None
        by_rounding = largest(np.abs(residual[rows[~is_broken]]))
    slopes = side if dual is None else dual.clip(loss.lower, loss.upper)
    measures = _with_units(precision, piece, x, residual, slopes, float(side.dot(residual)), chosen)
    if chosen is not None and loss.is_constraint:  # a sample would miss the few rows that bind
        binding = slopes.nonzero()[0]
        measures.terms = piece.take(binding).design.magnitudes().rmatvec(np.abs(slopes[binding]))
    measures.broken, measures.rounding_violation = broken, by_rounding

    inner = (side != slopes).nonzero()[0]
    sizes, leeway = np.abs(residual[inner]), np.abs(side[inner] - slopes[inner])
    measures.gap = gap = float(leeway.dot(sizes))
    if gap > _NEGLIGIBLE_GAP * measures.scale:
        measures.gap = float(leeway.dot(np.maximum(sizes - piece.take(inner).rounding(x), 0.0)))
        measures.rounding_gap = gap - measures.gap
    if is_long or (piece.design.effects and not in_full):
        measures.is_sampled |= not is_long
        if in_full:
            is_near = (np.abs(residual) <= piece.rounding(x)) | np.isinf(loss.slope(residual))
            inner = np.union1d(inner, is_near.nonzero()[0])
        most = _MOST_KINKS_KEPT if in_full else int(share * n_rows) + 2 * x.size
        inner = inner if inner.size <= most else inner[evenly_scattered(most, inner.size)]
        kinks = piece.take(inner)
        measures.adjustable = AdjustableRows(kinks, slopes[inner], inner + piece.first_row)
        if chosen is not None and not measures.terms.all():  # the sample missed a rare column
            seen = kinks.design.magnitudes().rmatvec(np.abs(slopes[inner]))
            measures.terms = np.maximum(measures.terms, np.maximum(seen, np.abs(measures.gradient)))
    else:
        measures.adjustable = AdjustableRows(piece, slopes, np.arange(n_rows) + piece.first_row)
    return measures


def _balance_effects(
    measures: Measures, piece: Block, x: Array, residual: Array, slopes: Array
) -> None:
    """Repair the slopes against the effects, and leave adjustable only what those do not see."""
    design, loss, own = piece.design, piece.loss, piece.design.effect_columns
    curvature = 1.0 / loss.softness if loss.is_square else loss.derivatives(residual)[1]  # type: ignore[union-attr]
    within = design.within(curvature)
    # A level whose rows are fitted exactly has no terms of its own, so a typical residual's count.
    typical = np.abs(slopes).sum() / (total(curvature, piece.n_rows) + 1e-300)
    measures.terms[own] += typical * within.totals
    imbalance = measures.gradient[own]
    if (np.abs(imbalance) > GRADIENT_ROUNDING * measures.terms[own]).any():
        move = within.effects.matvec(within.solve_effects(imbalance)) * design.scale
        if isinstance(loss, Smooth) and not largest(np.abs(move)) <= _MOST_MOVE:
            return
        change = np.clip(-curvature * move, loss.lower - slopes, loss.upper - slopes)
        measures.gap = float(np.abs(change) @ np.abs(move))
        measures.imbalance = largest(
            np.abs(imbalance) / (measures.terms[own] + measures.typical_terms[own] + 1e-300)
        )
        measures.gradient = measures.gradient + design.rmatvec(change)
    rows = Design(within.root.rows, mapping=sparse.eye_array(own.start, x.size, format="csr"))
    compressed = Block(rows, rows.matvec(x), HALF_SQUARE, piece.role)
    measures.adjustable = AdjustableRows(compressed, np.zeros(rows.n_rows))
    measures.is_sampled = True
    if isinstance(loss, Smooth):
        measures.most_repair = float(np.min(curvature, where=curvature > 0.0, initial=inf)) / 16


def _with_units(
    precision: type,
    piece: Block,
    x: Array,
    residual: Array,
    slopes: Array,
    value: float,
    chosen: Indices | None,
) -> Measures:
    gradient = piece.design.rmatvec(slopes.astype(precision, copy=False)).astype(float, copy=False)
    n_rows = piece.n_rows
    if chosen is not None:
        piece, residual, slopes = piece.take(chosen), residual[chosen], slopes[chosen]
    loss, count = piece.loss, max(piece.n_rows, 1)
    magnitudes, sizes, offsets = piece.design.magnitudes(), np.abs(slopes), np.abs(piece.offset)
    slope_sum, typical = float(sizes.sum()), order_statistic(np.abs(residual))
    rounding = ROUNDING * (magnitudes.matvec(np.abs(x)) + offsets)
    target = largest(spread(offsets, 1))
    if isinstance(loss, Smooth):  # it has a scale of its own
        typical, target, rounding = 1.0, 1.0, rounding + ROUNDING
    if not loss.is_kinked:
        idle = _TOLD_FROM_ROUNDING * float(curvature_near(loss, residual, rounding).dot(rounding))
    else:
        idle = 0.0 if loss.is_constraint else _IDLE_SLOPE * total(loss.upper - loss.lower, count)
    weight, terms = n_rows / count, order_statistic(rounding) / ROUNDING
    cancellation = terms / max(target, 1e-3 * typical) if target else 0.0
    shows = terms > _TERMS_PER_RESIDUAL * typical
    return Measures(
        value,
        gradient,
        terms=weight * magnitudes.rmatvec(sizes),
        typical_terms=(weight * (slope_sum + idle)) * piece.design.column_sizes(),
        scale=0.0 if loss.is_constraint else weight * slope_sum * typical,
        target=target,
        cancellation=cancellation,
        is_ill_conditioned=cancellation > (_HEAVY_CANCELLATION if shows else _EXTREME_CANCELLATION),
        adjustable=AdjustableRows(piece, slopes),
        is_sampled=chosen is not None,
    )
