"""Many ridge-penalised variables and few rows, rewritten over one variable a row.

Before: rows A·x with the penalty Σ l2·x²/2, where A has far more such columns than rows.
After:  rows Rᵀ·z with the penalty Σ z²/2, where RᵀR = A·diag(1/l2)·Aᵀ.

Any part of x that the rows cannot see only adds to the penalty, so x = diag(1/l2)·Aᵀ·R⁻¹·z.
"""

from dataclasses import dataclass

import numpy as np

from fitcore.form.arrays import (
    Array,
    Indices,
    Matrix,
    scale_columns,
    stack_rows,
    to_dense,
)
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.penalty import Penalty
from fitcore.form.root import Root, root_of

_MOST_ROWS = 4000
_MOST_SPARSE_ROWS = 1000
"""Beyond this, the dense result costs more to solve than the sparse original."""


@dataclass(slots=True)
class InRowSpace:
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
    if form.n_variables < 200 or not 0 < form.n_rows <= min(_MOST_ROWS, form.n_variables // 2):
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
