"""A first point for variables that are each fitted to a target of their own, as in smoothing."""

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, order_statistic, spread
from fitcore.form.block import Block, Role
from fitcore.form.form import Form

_FAR_LESS = 1e-3


def own_targets(form: Form) -> Array:
    """Those targets, if the residuals are far less there; else zeros.

    In the units of a signal's level, its noise would be lost below a solver's tolerances.
    """
    zeros = np.zeros(form.n_variables)
    if len(form.blocks) < 2 or form.smooth_blocks or form.has_integers:
        return zeros
    x = np.full(form.n_variables, np.nan)
    for block in filter(_may_pick_variables, form.blocks):
        picks = sparse.csr_array(block.design.to_matrix())
        if (np.diff(picks.indptr) == 1).all() and picks.data.all():
            x[picks.indices] = spread(block.offset, block.n_rows) / picks.data
    if not (is_known := ~np.isnan(x)).any():
        return zeros

    def size(point: Array) -> float:
        return float(sum(np.abs(block.residual(point)).sum() for block in form.blocks))

    # The others may be gaps in the signal, or states of another kind.
    fills = () if is_known.all() else (order_statistic(x[is_known]),)
    points = [np.where(is_known, x, fill) for fill in (0.0, *fills)]
    sizes = list(map(size, points))
    return points[np.argmin(sizes)] if min(sizes) < _FAR_LESS * size(zeros) else zeros


def _may_pick_variables(block: Block) -> bool:
    design = block.design
    if block.role is not Role.DATA or design.intercept or design.effects or not block.n_rows:
        return False
    first = design.matrix[:1] if design.is_dense else None
    return bool(np.any(block.offset)) and (first is None or np.count_nonzero(first) == 1)
