"""A program whose columns have convex costs, and the linear program beneath it.

Before: cost f(x) on a column x.
After:  the upper envelope of some tangents of f, which is never more than f. With one new column δ
        for each tangent, as wide as the stretch where it is the highest, x = Σ δ at a cost of
        Σ slope·δ. The slopes rise, so the columns fill in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, Indices
from fitcore.form.form import Form
from fitcore.form.losses import HALF_SQUARE, Loss, Smooth
from fitcore.form.program import Program
from fitcore.reductions.programs import primal_program

_FIRST_SPACING = np.array([-4.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 4.0])
_LEAST_RISE = 1e-7
"""Tangents whose slopes differ by less meet at a point that rounding has moved."""
_STEEPEST = 1e7


@dataclass(slots=True)
class _Curve:
    columns: Indices
    loss: Loss
    points: list[Array]
    """Where the tangents touch: each array has a value for each column."""

    def beneath(self, program: Program) -> Program:
        points = np.sort(self.points, axis=0)
        values, slopes = self.loss.value(points), self.loss.slope(points)
        is_kept = np.abs(slopes) <= np.maximum(_STEEPEST, np.abs(slopes).min(axis=0))
        last = np.full(self.columns.size, -np.inf)
        for keep, slope in zip(is_kept, slopes, strict=True):
            keep &= slope > last + _LEAST_RISE
            last = np.where(keep, slope, last)
        owners, order = is_kept.T.nonzero()
        slopes = slopes[order, owners]
        heights = values[order, owners] - slopes * points[order, owners]

        is_first, is_last = np.diff(owners, prepend=-1) > 0, np.diff(owners, append=np.inf) > 0
        rises = np.where(is_last, 1.0, np.diff(slopes, append=0.0))
        ends = np.where(is_last, np.inf, -np.diff(heights, append=0.0) / rises)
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
        return replace(sums, constant=program.constant + float(heights[is_first].sum()))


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
        smooth = [block for block in form.blocks if isinstance(block.loss, Smooth)]
        program = primal_program(form.with_blocks(form.blocks[: len(form.blocks) - len(smooth)]))
        curves = []
        if (columns := program.curvature.nonzero()[0]).size and not keep_quadratic:
            curves.append(_Curve(columns, HALF_SQUARE.weighted(program.curvature[columns]), []))
            program = replace(program, curvature=np.zeros(program.cost.size))
        for block in smooth:  # a new column for each residual
            first, count = program.cost.size, block.n_rows
            between = sparse.coo_array((count, first - form.n_variables))
            rows = [sparse.coo_array(block.design.matrix), between, -sparse.eye_array(count)]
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
        parts = []
        for block in self.form.blocks:
            if isinstance(block.loss, Smooth):
                parts.append(block.residual(x))
            elif not block.loss.is_kinked:
                parts.append(block.loss.slope(block.residual(x)) * block.loss.softness)
        ends = np.concatenate([np.zeros(0), *parts])
        values[self._width - ends.size : self._width] = ends
        return values
