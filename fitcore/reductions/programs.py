"""A form as solvers take it: with its rows joined, or as a matrix program, primal or dual.

Primal: a row r = a·x − b splits into a·x − above + below − soft = b, at a cost of
upper·above − lower·below + soft²/(2·softness). Its slope u is minus the row's dual.

Dual, for linear forms: minimise b·u subject to Aᵀu = −linear and lower ≤ u ≤ upper. It has a row
for each variable and a boxed column for each row of data, and x is the duals of its rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, Indices, Matrix, selector, spread
from fitcore.form.block import Block, join
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise
from fitcore.form.program import Program


@dataclass(slots=True)
class Joined:
    """A form with one block of all the kinked rows, one of all the soft, then the smooth blocks."""

    form: Form
    original: Form

    @classmethod
    def of(cls, form: Form) -> Self:
        soft = [block for block in form.curved_blocks if isinstance(block.loss, Piecewise)]
        joined = (join(group) for group in (form.kinked_blocks, soft) if group)
        return cls(form.with_blocks((*joined, *form.smooth_blocks)), form)

    @property
    def kinked(self) -> Block | None:
        blocks = self.form.blocks
        return blocks[0] if blocks and blocks[0].loss.is_kinked else None

    def slopes(self, point: Point) -> Array | None:
        """Those of the kinked rows, from a point of the joined form that has them."""
        return point.duals[0] if self.kinked and point.duals else None

    def restore(self, x: Array, slopes: Array | None) -> Point:
        """A point of the original form, from the slopes of the kinked rows."""
        return point_from_slopes(self.original, x, slopes, only_kinked=True)


@dataclass(slots=True)
class RowTable:
    """The numbers that define piecewise rows, side by side."""

    offset: Array
    lower: Array
    upper: Array
    softness: Array

    @classmethod
    def of(cls, form: Form, *, with_bounds: bool) -> tuple["RowTable", Indices]:
        """The form's rows, then one row x[j] − offset for each L1 penalty and, if asked, bound.

        Also returns the variable j of each of those last rows.
        """
        parts = []
        for block in form.blocks:
            assert isinstance(block.loss, Piecewise)
            numbers = block.offset, block.loss.lower, block.loss.upper, block.loss.softness
            parts.append([spread(values, block.n_rows) for values in numbers])
        selected = [form.penalty.l1.nonzero()[0]]
        if selected[0].size or not parts:
            l1, zeros = form.penalty.l1[selected[0]], np.zeros(selected[0].size)
            parts.append([zeros, -l1, l1, zeros])
        if with_bounds and np.isfinite((form.lower, form.upper)).any():
            is_fixed = form.lower == form.upper
            for bound, mask, slopes in (
                (form.lower, is_fixed, (-np.inf, np.inf)),
                (form.lower, ~is_fixed & (form.lower > -np.inf), (-np.inf, 0.0)),
                (form.upper, ~is_fixed & (form.upper < np.inf), (0.0, np.inf)),
            ):
                selected.append(mask.nonzero()[0])
                count = selected[-1].size
                parts.append([bound[mask], *(np.full(count, value) for value in (*slopes, 0.0))])
        if len(parts) == 1:
            return cls(*parts[0]), np.concatenate(selected)
        columns = (np.concatenate(column) for column in zip(*parts, strict=True))
        return cls(*columns), np.concatenate(selected)


def primal_program(form: Form) -> Program:
    """The program whose first columns are the form's variables and first rows its rows."""
    table, selected = RowTable.of(form, with_bounds=False)
    # A side with no slope needs no column: the row becomes an inequality.
    above = np.flatnonzero((table.upper > 0.0) & (table.upper < np.inf))
    below = np.flatnonzero((table.lower < 0.0) & (table.lower > -np.inf))
    soft = np.flatnonzero(table.softness)
    n_linear, n_parts = above.size + below.size, above.size + below.size + soft.size
    parts = [
        sign * selector(rows, table.offset.size).T
        for sign, rows in ((-1.0, above), (1.0, below), (-1.0, soft))
    ]
    return Program(
        cost=np.concatenate(
            (form.linear, table.upper[above], -table.lower[below], np.zeros(soft.size))
        ),
        curvature=np.concatenate((form.penalty.l2, np.zeros(n_linear), 1.0 / table.softness[soft])),
        lower=np.concatenate((form.lower, np.zeros(n_linear), np.full(soft.size, -np.inf))),
        upper=np.concatenate((form.upper, np.full(n_parts, np.inf))),
        integer=np.concatenate((form.integer, np.zeros(n_parts, bool))),
        matrix=sparse.hstack([_stacked(form, selected), *parts], format="csc"),
        row_lower=np.where(table.lower == 0.0, -np.inf, table.offset),
        row_upper=np.where(table.upper == 0.0, np.inf, table.offset),
        constant=form.constant,
    )


def point_from_primal(form: Form, values: Array, row_duals: Array | None) -> Point:
    x = values[: form.n_variables]
    return point_from_slopes(form, x, None if row_duals is None else -row_duals)


def dual_program(form: Form) -> Program:
    table, selected = RowTable.of(form, with_bounds=True)
    return Program(
        cost=table.offset,
        curvature=np.zeros(table.offset.size),
        lower=table.lower,
        upper=table.upper,
        integer=np.zeros(table.offset.size, bool),
        matrix=_stacked(form, selected).T,
        row_lower=-form.linear,
        row_upper=-form.linear,
    )


def point_from_slopes(
    form: Form, x: Array, slopes: Array | None, *, only_kinked: bool = False
) -> Point:
    """The point with these slopes, given in order for all the form's rows or only the kinked."""
    if slopes is None:
        return form.point(x)
    duals, first = [], 0
    for block in form.blocks:
        duals.append(slopes[first : first + block.n_rows] if block.loss.is_kinked else None)
        if block.loss.is_kinked or not only_kinked:
            first += block.n_rows
    return Point(x, tuple(duals))


def _stacked(form: Form, selected: Indices) -> Matrix:
    matrices = [sparse.csr_array(block.design.to_matrix()) for block in form.blocks]
    return sparse.vstack([*matrices, selector(selected, form.n_variables)], format="csr")
