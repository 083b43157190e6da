"""What is left to solve at a point that is nearly optimal, magnified until a solver can see it.

Before: any form, with a point x and slopes u.
After:  over a step z, where the new point is x + transform·z. Each loss φ(r) becomes φ(r) − u·r,
        so that the linear term is only the gradient that u leaves unbalanced. Penalties and bounds
        are rows like any other, which lets all the variables be whitened. Residuals and slopes are
        magnified until their errors are near 1, and those that are then huge are cut short.

This is iterative refinement for linear programs (Gleixner, Steffy and Wolter, 2016), extended to
the other rows. A smooth row is replaced by its parabola, so for it a correction is a Newton step.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    equilibrating_sizes,
    largest,
    order_statistic,
    scale_columns,
    scale_rows,
    selector,
    spread,
    squared_norms,
    stack_rows,
    to_dense,
)
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise, Smooth
from fitcore.reductions.basis import basis_of
from fitcore.reductions.programs import point_from_slopes

_FAR = 1e5
"""Kinks and slopes are cut short at this many units."""
_HEADROOM = 100.0
"""A magnified unit is this many times the error, since the cure may be larger than the symptom."""
_GREATEST_MAGNIFICATION = 1e10
_MOST_CELLS_TO_WHITEN = 400_000
_MOST_COLUMNS_TO_WHITEN = 300
_AT_KINK = 1e-9
_NEAR_KINK = 1e-5
_RIGID = 1e-8
"""A row with less softness than this is solved as a kinked one."""
_LONGEST_SMOOTH_STEP = 3.0
_NOISE = ROUNDING / 16
_LEAST_CURVATURE = 1e-8  # of a smooth row, over its slope, so that its parabola's vertex is finite
_LEAST_REACH = 1e6  # in roundings: a row that is weighted more finely would be all noise
_IDLE_REACH = 1e3  # a rule that does not bind counts as so many times further off


class Focus(NamedTuple):
    """What a correction magnifies."""

    residuals: bool
    slopes: bool
    heeds_idle_rules: bool = False
    """Whether a rule that does not bind still limits the unit of a step towards it."""


@dataclass(slots=True)
class _RowsAt:
    """Every term of a form as a piecewise row, at a point."""

    residual: Array
    terms: Array
    """The size of what cancels in the residual."""
    slope: Array
    lower: Array
    upper: Array
    softness: Array

    @classmethod
    def of(cls, count: int, *values: Array | float) -> Self:
        return cls(*(spread(column, count).astype(float) for column in values))

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        names = (member.name for member in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @property
    def is_kinked(self) -> Mask:
        return np.asarray(self.softness == 0.0)

    @property
    def side(self) -> Array:
        """The slope of each kinked row on the side that it is on."""
        return np.where(self.residual > 0.0, self.upper, self.lower)


class Correction:
    """`form` is the problem to solve, and its numbers are near 1."""

    def __init__(
        self, form: Form, point: Point, gradient: Array, scale: float, focus: Focus
    ) -> None:
        """`gradient` is the certificate's, and `scale` the part of the objective that can move."""
        self._original, self._x = form, point.x
        self._moving = (form.lower < form.upper).nonzero()[0]
        parts = [_rows_of(*pair, point.x) for pair in zip(form.blocks, point.duals, strict=True)]
        own, self._owners, self._kinks, kkt_residual = _variable_rows(form, point.x, gradient)
        matrices = [block.design.to_matrix() for block in form.blocks]
        matrix = stack_rows([*matrices, selector(self._owners, form.n_variables)])[:, self._moving]
        self._rows = rows = _RowsAt.stacked([*parts, own])
        rows.residual[np.abs(rows.residual) <= _NOISE * rows.terms] = 0.0
        cancelled = (np.abs(rows.slope) @ abs(matrix)) + np.abs(form.linear[self._moving])
        kkt_residual = kkt_residual[self._moving]
        kkt_residual[np.abs(kkt_residual) <= _NOISE * cancelled] = 0.0

        width = self._moving.size
        if width <= _MOST_COLUMNS_TO_WHITEN and matrix.shape[0] * width <= _MOST_CELLS_TO_WHITEN:
            matrix = to_dense(matrix)
        per_row = scale / max(form.n_rows, 1)
        if isinstance(matrix, np.ndarray):
            weights = _weights(rows, per_row, form.n_rows, focus)
            product, transform = _whitened(matrix, weights)
            units = per_row**0.5, per_row**0.5
        else:
            sizes = equilibrating_sizes(matrix)
            identity = selector(np.arange(width), width)
            product, transform = scale_columns(matrix, sizes), scale_columns(identity, sizes)
            units = _typical_units(rows, product, per_row)
        lengths = np.sqrt(squared_norms(product, 1))
        lengths[lengths == 0.0] = 1.0
        linear = kkt_residual @ transform
        linear[np.abs(linear) <= _NOISE * (np.abs(kkt_residual) @ abs(transform))] = 0.0
        step, slope = _magnified(rows, lengths, largest(np.abs(linear)), units, focus)

        self._transform = transform * step
        # Rows get a length of 1, or else a softness of 1 if that is the gentler.
        self._row_units = np.maximum(lengths * step, np.sqrt(rows.softness * step * slope))
        self._slope_units = step * slope / self._row_units
        self._effects = np.zeros(form.n_variables)
        """How far a unit of each variable, on its own, moves the rows."""
        self._effects[self._moving] = np.sqrt(
            squared_norms(scale_rows(matrix, 1.0 / self._row_units), 0)
        )
        self.form = Form.over(width, self._blocks(scale_rows(product, step / self._row_units)))
        self.form.linear = linear / slope

    def _blocks(self, matrix: Matrix) -> list[Block]:
        rows = self._rows
        offset = (rows.softness * rows.slope - rows.residual) / self._row_units
        tails = np.array((rows.lower - rows.slope, rows.upper - rows.slope)) / self._slope_units
        lower, upper = np.where(np.isinf(tails), tails, tails.clip(-_FAR, _FAR))
        softness = rows.softness * self._slope_units / self._row_units
        is_rule, is_kinked = np.isinf(upper - lower), softness < _RIGID
        self._groups = [
            places
            for mask in (is_kinked & is_rule, is_kinked & ~is_rule, ~is_kinked)
            if (places := mask.nonzero()[0]).size
        ]
        return [
            Block(
                Design(matrix[places]),
                offset[places].clip(-_FAR, _FAR),
                Piecewise(
                    lower[places], upper[places], 0.0 if is_kinked[places[0]] else softness[places]
                ),
                Role.RULE if (is_kinked & is_rule)[places[0]] else Role.DATA,
            )
            for places in self._groups
        ]

    def restore(self, found: Point) -> Point:
        form, rows = self._original, self._rows
        slopes, is_at_kink = rows.slope.copy(), np.zeros(rows.slope.size, bool)
        for places, block, dual in zip(self._groups, self.form.blocks, found.duals, strict=True):
            if dual is None:
                continue
            loss, new = block.loss, slopes[places] + dual * self._slope_units[places]
            new = np.where((dual <= loss.lower) & (loss.lower > -_FAR), rows.lower[places], new)
            new = np.where((dual >= loss.upper) & (loss.upper < _FAR), rows.upper[places], new)
            slopes[places] = new
            is_at_kink[places] = np.abs(block.residual(found.x)) <= _AT_KINK
            is_at_kink[places] &= np.abs(block.offset) < _FAR

        step = np.zeros(form.n_variables)
        step[self._moving] = self._transform @ found.x
        moves = (largest(np.abs(block.design.matvec(step))) for block in form.smooth_blocks)
        longest = max(moves, default=0.0)
        x = self._x + step * (_LONGEST_SMOOTH_STEP / max(longest, _LONGEST_SMOOTH_STEP))
        # Whitening can make a long way look short, so the variable must be near its kink too.
        owners, distances = self._owners, np.abs(x[self._owners] - self._kinks)
        is_near = distances * self._effects[owners] <= _NEAR_KINK
        is_near |= distances <= ROUNDING * (np.abs(self._x[owners]) + np.abs(self._kinks))
        is_held = is_near & (is_at_kink & rows.is_kinked)[form.n_rows :]
        x[owners[is_held]] = self._kinks[is_held]
        return point_from_slopes(form, form.clip(x), slopes)


def _rows_of(block: Block, dual: Array | None, x: Array) -> _RowsAt:
    loss, residual, terms = block.loss, block.residual(x), block.rounding(x) / ROUNDING
    if isinstance(loss, Smooth):
        slope, curvature = loss.derivatives(residual)
        softness = 1.0 / np.maximum(curvature, _LEAST_CURVATURE * np.abs(slope) + 1e-150)
        return _RowsAt.of(block.n_rows, softness * slope, 0.0, slope, -np.inf, np.inf, softness)
    slope = loss.slope(residual) if dual is None else dual.clip(loss.lower, loss.upper)
    slope[np.isinf(slope)] = 0.0
    terms = terms if loss.is_kinked else 0.0 * terms  # its slope follows from its residual as it is
    return _RowsAt.of(block.n_rows, residual, terms, slope, loss.lower, loss.upper, loss.softness)


def _variable_rows(form: Form, x: Array, gradient: Array) -> tuple[_RowsAt, Indices, Array, Array]:
    """The penalties and bounds as rows, with the slopes that best balance the gradient.

    Also each row's variable and kink, and the gradient that is left.
    """
    is_moving, left, zeros = form.lower < form.upper, gradient.copy(), np.zeros(x.size)
    parts, owners, kinks = [], [], []
    for is_present, kink, lower, upper in (
        (form.penalty.is_kinked, zeros, -form.penalty.l1, form.penalty.l1),
        (form.lower > -np.inf, form.lower, zeros - np.inf, zeros),
        (form.upper < np.inf, form.upper, zeros, zeros + np.inf),
    ):
        j = (is_present & is_moving).nonzero()[0]
        residual, lower, upper = x[j] - kink[j], lower[j], upper[j]
        side = np.where(residual > 0.0, upper, lower)
        slope = np.where(residual == 0.0, np.clip(-left[j], lower, upper), side)
        left[j] += slope
        terms = np.abs(x[j]) + np.abs(kink[j])
        parts.append(_RowsAt.of(j.size, residual, terms, slope, lower, upper, 0.0))
        owners.append(j)
        kinks.append(kink[j])
    j = (form.penalty.is_curved & is_moving).nonzero()[0]
    l2 = form.penalty.l2[j]
    parts.append(_RowsAt.of(j.size, x[j], 0.0, l2 * x[j], -np.inf, np.inf, 1.0 / l2))
    return (
        _RowsAt.stacked(parts),
        np.concatenate([*owners, j]),
        np.concatenate([*kinks, x[j]]),
        left,
    )


def _weights(rows: _RowsAt, per_row: float, n_block_rows: int, focus: Focus) -> Array:
    """Each row's curvature, or that of a parabola that reaches `per_row` about where it does."""
    distance = np.abs(rows.residual)
    gentler = np.minimum(np.abs(rows.lower), np.abs(rows.upper))
    steepness = np.maximum(np.abs(rows.slope), np.where(np.isinf(gentler), 0.0, gentler))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        reach = np.maximum(distance + per_row / steepness, _LEAST_REACH * ROUNDING * rows.terms)
        idle = (distance + rows.terms) * (1.0 if focus.heeds_idle_rules else _IDLE_REACH)
        if not focus.heeds_idle_rules:
            idle[n_block_rows:] = np.inf
        reach = np.where((steepness == 0.0) & (idle > 0.0), idle, reach)
        is_on_tail = (rows.slope <= rows.lower) | (rows.slope >= rows.upper)
        secant = np.minimum(
            np.maximum(np.abs(rows.slope) / distance, per_row / distance**2), 1.0 / rows.softness
        )
        curvature = np.where(is_on_tail & (distance > 0.0), secant, 1.0 / rows.softness)
        return np.where(rows.is_kinked, per_row / reach**2, curvature)


def _whitened(matrix: Array, weights: Array) -> tuple[Array, Array]:
    """The matrix in a basis in which its weighted columns are orthonormal, and that basis."""
    basis = basis_of(scale_rows(matrix, np.sqrt(weights)), np.ones(matrix.shape[1], bool))
    transform = basis.transform @ np.eye(matrix.shape[1]) / len(matrix) ** 0.5
    product = matrix @ transform
    product[np.abs(product) <= _NOISE * (np.abs(matrix) @ np.abs(transform))] = 0.0
    if basis.unseen.any():  # only rows with no weight see these directions, and so size them
        product[np.ix_(weights > 0.0, basis.unseen)] = 0.0
        lengths = np.sqrt(squared_norms(product[:, ~basis.unseen], 1))
        lengths = np.where(lengths > 0.0, lengths, np.sqrt(squared_norms(product, 1)) + 1e-300)
        reach = np.sqrt(squared_norms(product / lengths[:, None], 0))
        sizes = np.where(basis.unseen & (reach > 0.0), 1.0 / (reach + 1e-300), 1.0)
        product, transform = product * sizes, transform * sizes
    return product, transform


def _typical_units(rows: _RowsAt, matrix: Matrix, per_row: float) -> tuple[float, float]:
    """A typical step and a typical entry of the gradient."""
    lengths = np.sqrt(squared_norms(matrix, 1))
    if not rows.is_kinked.all():
        is_soft = ~rows.is_kinked
        curvature = order_statistic(lengths[is_soft] ** 2 / rows.softness[is_soft]) or 1.0
        return (per_row / curvature) ** 0.5, (per_row * curvature) ** 0.5
    steps, slopes = np.abs(rows.residual) / (lengths + 1e-300), np.abs(rows.slope) * lengths
    step, slope = (order_statistic(sizes[sizes > 0.0]) or 1.0 for sizes in (steps, slopes))
    return step, slope


def _magnified(
    rows: _RowsAt, lengths: Array, kkt_residual: float, units: tuple[float, float], focus: Focus
) -> tuple[float, float]:
    """The units of a step and of the gradient in which the errors in focus are near 1."""
    step, slope = units
    # A row whose slope is not that of its side has the wrong residual or else the wrong slope.
    primal_errors = np.abs(rows.residual) / (lengths * step) * rows.is_kinked
    dual_errors = np.abs(rows.side - rows.slope) * lengths / slope
    of_slopes = max(largest(dual_errors[primal_errors >= dual_errors]), kkt_residual / slope)
    errors = np.array((largest(primal_errors[primal_errors < dual_errors]), of_slopes))
    if not rows.is_kinked.all() and focus.residuals and focus.slopes:
        errors[:] = errors.max()  # which keeps the curvature near 1
    factors = np.clip(_HEADROOM * errors, 1.0 / _GREATEST_MAGNIFICATION, 1.0)
    factors[(errors == 0.0) | ~np.array(focus[:2])] = 1.0
    factors = np.maximum(factors, errors)
    return step * float(factors[0]), slope * float(factors[1])
