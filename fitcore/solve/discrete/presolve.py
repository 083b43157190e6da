"""Taking out of a form what its bounds have settled already.

Before: rows that stay on one straight piece of their loss, wherever x is within its bounds.
After:  a linear term in their place, and no constant.

A solver's tolerances are shares of the objective, of which an outlier would otherwise be most.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fitcore.form.arrays import ROUNDING, Array, Matrix, spread
from fitcore.form.form import Form
from fitcore.form.losses import Piecewise

_MOST_ROUNDING_OF_A_BOUND = 0.25
_LARGE_INTEGER = 100.0


def presolved(form: Form) -> tuple[Form, float]:
    """The simpler form, and the constant by which its objective is lower."""
    form = _with_whole_bounds(form)
    blocks, linear, constant = [], form.linear, form.constant
    for block in form.blocks:
        loss = block.loss
        if not isinstance(loss, Piecewise):
            blocks.append(block)
            continue
        offset = spread(block.offset, block.n_rows)
        least, most = activity_range(block.design.to_matrix(), form.lower, form.upper)
        slopes = np.full(block.n_rows, np.inf)
        for slope, sign, nearest in ((loss.lower, -1.0, most), (loss.upper, 1.0, least)):
            corner = 0.0 if loss.is_kinked else slope * loss.softness
            slopes = np.where(sign * nearest > sign * (offset + corner), slope, slopes)
        is_straight = np.isfinite(slopes)
        if is_straight.any():
            slopes[~is_straight] = 0.0
            linear = linear + block.design.rmatvec(slopes)
            constant -= float(slopes @ (offset + 0.5 * loss.softness * slopes))
            block = block.take((~is_straight).nonzero()[0])
        if block.n_rows:
            blocks.append(block)
    return replace(form, blocks=tuple(blocks), linear=linear, constant=0.0), constant


def moved_to(form: Form, x: Array) -> tuple[Form, Array]:
    """The form over the step from a point near x, up to a constant; and that point.

    Small integers stay as they are, since solvers know binaries by their bounds.
    """
    origin = np.where(form.integer, np.round(x) * (np.abs(x) > _LARGE_INTEGER), x)
    # An L1 kink must stay at zero, unless the bounds put it out of reach.
    side = 1.0 * (form.lower >= 0.0) - (form.upper <= 0.0)
    origin = np.where((form.penalty.l1 == 0.0) | (side != 0.0), origin, 0.0)
    if not origin.any():
        return form, origin
    l1 = np.where(origin == 0.0, form.penalty.l1, 0.0)
    moved = replace(
        form,
        blocks=tuple(block.about(origin) for block in form.blocks),
        lower=form.lower - origin,
        upper=form.upper - origin,
        linear=form.linear + form.penalty.smooth_gradient(origin) + side * (form.penalty.l1 - l1),
        penalty=replace(form.penalty, l1=l1),
    )
    return moved, origin


def activity_range(matrix: Matrix, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The least and the most that each row of matrix·x can be within the bounds."""
    entries = sparse.coo_array(matrix)
    is_real = entries.data != 0.0
    rows, columns, values = entries.row[is_real], entries.col[is_real], entries.data[is_real]
    ends = values * lower[columns], values * upper[columns]
    count = matrix.shape[0]
    least, most = (np.bincount(rows, end, count) for end in (np.minimum(*ends), np.maximum(*ends)))
    return least.astype(float), most.astype(float)


def _with_whole_bounds(form: Form) -> Form:
    def inwards(upper: Array) -> Array:
        rounding = np.minimum(ROUNDING * np.abs(upper), _MOST_ROUNDING_OF_A_BOUND)
        return np.where(form.integer, np.floor(upper + rounding), upper)

    return replace(form, lower=0.0 - inwards(-form.lower), upper=inwards(form.upper))
