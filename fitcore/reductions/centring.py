"""A table with columns far from zero, such as timestamps, moved to zero before anything else.

Before: r = intercept + X·coef − b.
After:  r = intercept′ + (X − middle)·coef − b, where intercept′ = intercept + middle·coef.

The subtraction is exact, whereas every product with X as it stands loses the leading digits that
its rows share. It costs a copy of the table, so it is done only where those digits are many.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fitcore.form.arrays import ROUNDING, Array, Matrix
from fitcore.form.block import Block
from fitcore.form.form import Form

_SHARED_DIGITS = 1e4


@dataclass(slots=True)
class Centred:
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
