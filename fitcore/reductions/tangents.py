"""Curved losses as the upper envelope of some tangents, which is never more than the loss.

As hinges, for a form: each tangent adds a row with its kink where it meets the one before.

As columns, for a search: a curved column x gets a column δ for each tangent, as wide as the stretch
where that is the highest. Then x = Σ δ at a cost of Σ slope·δ, and as the slopes rise the columns
fill in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, Indices
from fitcore.form.form import Form
from fitcore.form.losses import HALF_SQUARE, Loss, Piecewise
from fitcore.form.program import Program
from fitcore.reductions.programs import primal_program

_FIRST_SPACING = np.array([-4.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 4.0])
_LEAST_RISE = 1e-7
"""Tangents whose slopes differ by less meet at a point that rounding has moved."""
_STEEPEST = 1e7


class Envelope(NamedTuple):
    """Tangents in order of their row, and then of their slope."""

    rows: Indices
    points: Array
    slopes: Array
    ends: Array
    """Where each meets the next one of its row; infinite for the last."""

    @classmethod
    def of(
        cls, loss: Loss, points: Array, least_rise: float = 0.0, steepest: float = np.inf
    ) -> Self:
        """`points` has a column for each row of the loss. Tangents that add too little go."""
        points = np.sort(points, axis=0)
        slopes = loss.slope(points)
        is_kept = np.abs(slopes) <= np.maximum(steepest, np.abs(slopes).min(axis=0))
        last = np.full(points.shape[1], -np.inf)
        for keep, slope in zip(is_kept, slopes, strict=True):
            keep &= slope > last + least_rise
            last = np.where(keep, slope, last)
        rows, order = is_kept.T.nonzero()
        points, ends = points[order, rows], np.full(rows.size, np.inf)
        inner = (rows[1:] == rows[:-1]).nonzero()[0]
        ends[inner] = loss.take(rows[inner]).tangents_meet(points[inner], points[inner + 1])
        return cls(rows, points, slopes[order, rows], ends)

    def hinges(self) -> tuple[Indices, Array, Piecewise]:
        """The row, kink and loss of hinges that sum to it. Each row must have a flat tangent."""
        inner = np.isfinite(self.ends).nonzero()[0]
        left, right = self.slopes[inner], self.slopes[inner + 1]
        rise, is_rising = right - left, left >= 0.0
        loss = Piecewise(np.where(is_rising, 0.0, -rise), np.where(is_rising, rise, 0.0))
        return self.rows[inner], self.ends[inner], loss


@dataclass(slots=True)
class _Curve:
    columns: Indices
    loss: Loss
    points: list[Array]
    """Where the tangents touch: each array has a value for each column."""

    def beneath(self, program: Program) -> Program:
        envelope = Envelope.of(self.loss, np.array(self.points), _LEAST_RISE, _STEEPEST)
        owners, points, slopes, ends = envelope
        is_first = np.diff(owners, prepend=-1) > 0
        heights = self.loss.value(points[is_first]) - (slopes * points)[is_first]
        widths = np.maximum(ends - np.where(is_first, 0.0, np.roll(ends, 1)), 0.0)
        wider = program.with_columns(
            slopes, np.where(is_first, -np.inf, 0.0), np.where(is_first, ends, widths)
        )
        count, first = self.columns.size, program.cost.size
        entries = np.append(np.ones(count), -np.ones(owners.size))
        places = (
            np.append(np.arange(count), owners),
            np.append(self.columns, first + np.arange(owners.size)),
        )
        sums = wider.with_rows(
            sparse.coo_array((entries, places), (count, wider.cost.size)), 0.0, 0.0
        )
        return replace(sums, constant=program.constant + float(heights.sum()))


@dataclass(slots=True)
class CurvedProgram:
    """A form as a program, with tangents in place of the curves that a solver cannot take."""

    form: Form
    program: Program
    """Its first columns are the form's variables."""
    curves: Sequence[_Curve]
    _width: int
    """How many columns stand for the form. A caller may append more."""

    @classmethod
    def of(cls, form: Form, near: Array, *, keep_quadratic: bool) -> Self:
        smooth = form.smooth_blocks
        piecewise = (block for block in form.blocks if isinstance(block.loss, Piecewise))
        program = primal_program(form.with_blocks(piecewise))
        curves = []
        if (columns := program.curvature.nonzero()[0]).size and not keep_quadratic:
            curves.append(_Curve(columns, HALF_SQUARE.weighted(program.curvature[columns]), []))
            program = replace(program, curvature=np.zeros(program.cost.size))
        for block in smooth:  # a new column for each residual
            first, count = program.cost.size, block.n_rows
            between = sparse.coo_array((count, first - form.n_variables))
            rows = [sparse.coo_array(block.design.to_matrix()), between, -sparse.eye_array(count)]
            program = program.with_columns(np.zeros(count), -np.inf, np.inf)
            program = program.with_rows(sparse.hstack(rows), block.offset, block.offset)
            curves.append(_Curve(first + np.arange(count), block.loss, []))
        curved = cls(form, program, curves, program.cost.size)
        curved.touch_at(near, _FIRST_SPACING)
        return curved

    def touch_at(self, x: Array, spacing: Sequence[float] | Array = (0.0,)) -> None:
        """Add the tangents at a point of the form, and at these distances from them."""
        values = self._columns_at(x)
        for curve in self.curves:
            curve.points += [values[curve.columns] + distance for distance in spacing]

    def beneath(self) -> Program:
        """`program`, with more columns and rows at its end."""
        program = self.program
        for curve in self.curves:
            program = curve.beneath(program)
        return program

    def _columns_at(self, x: Array) -> Array:
        """The values at x of the program's curved columns: variables, and last the residuals."""
        values = np.zeros(self.program.cost.size)
        values[: x.size] = x
        parts = [
            block.loss.slope(block.residual(x)) * block.loss.softness
            for block in self.form.blocks
            if isinstance(block.loss, Piecewise) and not block.loss.is_kinked
        ]
        parts += [block.residual(x) for block in self.form.smooth_blocks]
        ends = np.concatenate([np.zeros(0), *parts])
        values[self._width - ends.size : self._width] = ends
        return values
