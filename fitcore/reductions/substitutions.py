"""Changes of variables that come before any strategy. They keep the rows, and so the duals."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Matrix,
    scale_columns,
    stack_rows,
    to_dense,
)
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.penalty import Penalty
from fitcore.form.root import Root, root_of

_SHARED_DIGITS = 1e4  # a column is far from zero at this multiple of its spread
_LEAST_COLUMNS = 200  # fewer are quick to solve as they are
_MOST_ROWS = 4000
_MOST_SPARSE_ROWS = 1000
"""Beyond this, the dense result costs more to solve than the sparse original."""


@dataclass(slots=True)
class Centred:
    """A table with columns far from zero, such as timestamps, moved to zero before anything else.

    Before: r = intercept + X·coef − b.
    After:  r = intercept′ + (X − middle)·coef − b, where intercept′ = intercept + middle·coef.

    The subtraction is exact, whereas every product with X as it stands loses the leading digits
    that its rows share. It costs a copy of the table, so it is done only where those are many.
    """

    form: Form
    undo: Matrix
    """The old variables are `undo @` the new."""

    def restore_x(self, x: Array) -> Array:
        return np.asarray(x @ self.undo.T)

    def move_x(self, x: Array) -> Array:
        return 2.0 * x - self.restore_x(x)


def centre(form: Form) -> Centred | None:
    """None if no column is far from zero, or there is no free intercept to take up the shift."""
    block = max(form.blocks, key=lambda block: block.n_rows, default=None)
    if type(block) is not Block or not (block.design.intercept and block.design.is_dense):
        return None
    table, mapping = block.design.matrix, block.design.mapping
    first = table[0]
    spreads = np.abs(table[:: len(table) // 8 + 1] - first).sum(axis=0)
    is_far = (np.abs(first) > _SHARED_DIGITS * spreads) & (spreads > 8.0 * ROUNDING * np.abs(first))
    if not is_far.any():
        return None

    size = form.n_variables
    mapping = sparse.eye_array(size, format="csr") if mapping is None else mapping
    ones, middle = mapping[[0]].toarray()[0], np.append(0.0, first * is_far)
    intercept = int(np.argmax(ones != 0.0))
    if not (ones[intercept] and form.free_variables[intercept]):
        return None
    undo = _identity_plus(intercept, -(middle @ mapping) / ones[intercept])
    centred_table, shift = table - middle[1:], _identity_plus(0, middle)

    def moved(other: Block) -> Block:
        design = other.design
        if design.matrix is not table or not design.intercept:
            return other.through(undo)
        if design.mapping is not None:
            design = replace(design, mapping=sparse.csr_array(shift @ design.mapping @ undo))
        return replace(other, design=replace(design, matrix=centred_table))

    blocks = tuple(moved(other) for other in form.blocks)
    return Centred(replace(form, blocks=blocks, linear=form.linear @ undo), undo)


def _identity_plus(row: int, values: Array) -> Matrix:
    columns = values.nonzero()[0]
    places = np.full(columns.size, row), columns
    added = sparse.csr_array((values[columns], places), (values.size, values.size))
    return sparse.eye_array(values.size, format="csr") + added


@dataclass(slots=True)
class InRowSpace:
    """Many ridge-penalised variables and few rows, rewritten over one variable a row.

    Before: rows A·x with the penalty Σ l2·x²/2, where A has far more such columns than rows.
    After:  rows Rᵀ·z with the penalty Σ z²/2, where RᵀR = A·diag(1/l2)·Aᵀ.

    Any part of x that the rows cannot see only adds to the penalty, so x = diag(1/l2)·Aᵀ·R⁻¹·z.
    """

    form: Form
    """Its variables are the `others`, then z."""
    others: Indices
    ridged: Indices
    units: Array
    """1 / √l2 for each of the ridged variables."""
    rows: Matrix
    """Their columns, in those units."""
    root: Root

    def move_x(self, x: Array) -> None:
        """A start is not worth carrying over."""

    def restore_x(self, new: Array) -> Array:
        x = np.zeros(self.others.size + self.ridged.size)
        x[self.others], z = new[: self.others.size], new[self.others.size :]
        scaled = self.root.solve(z) @ self.rows
        # Going through RᵀR squares the condition number, and one correction undoes that.
        missed = z - self.root.solve_transposed(self.rows @ scaled)
        x[self.ridged] = self.units * (scaled + self.root.solve(missed) @ self.rows)
        return x


def in_row_space(form: Form) -> InRowSpace | None:
    """None unless that at least halves the number of ridge-penalised variables."""
    if form.n_variables < _LEAST_COLUMNS or not 0 < form.n_rows <= min(
        _MOST_ROWS, form.n_variables // 2
    ):
        return None
    is_ridged = form.penalty.is_curved & (form.linear == 0.0) & ~form.kinked_variables
    ridged, others = is_ridged.nonzero()[0], (~is_ridged).nonzero()[0]
    if ridged.size < 2 * form.n_rows or others.size > _MOST_ROWS:
        return None
    if form.n_rows > _MOST_SPARSE_ROWS and not all(b.design.is_dense for b in form.blocks):
        return None
    units = form.penalty.l2[ridged] ** -0.5
    parts = [block.design.take_columns(ridged).to_matrix() for block in form.blocks]
    rows = scale_columns(stack_rows(parts), units)
    root = root_of(rows.T)

    rest, rank = form.restricted_to(others), root.pivots.size
    ends = np.cumsum([block.n_rows for block in form.blocks])
    blocks = tuple(
        b.with_design(Design(np.hstack((to_dense(b.design.to_matrix()), new))))
        for b, new in zip(rest.blocks, np.split(root.rows.T, ends[:-1]), strict=True)
    )
    added = Form.over(rank).with_penalty(Penalty(np.zeros(rank), np.ones(rank)))
    return InRowSpace(rest.beside([added], blocks), others, ridged, units, rows, root)
