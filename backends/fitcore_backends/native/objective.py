"""One differentiable loss with separable penalties, as the proximal Newton kernels see it."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from fitcore.form.arrays import Array, Indices, is_dense, spread
from fitcore.form.form import Form
from fitcore.form.losses import Exponential, Logistic, Piecewise
from fitcore_backends.native.jit import OPTIONS, inner
from fitcore_backends.native.linear_algebra import Columns, add_column, column_dot, columns_of

SMOOTH_LOSSES = (Logistic.name, Exponential.name)
LOGISTIC, EXPONENTIAL, SOFT, SQUARE = range(4)
_logistic = register_jitable(**OPTIONS)(Logistic.function_derivatives)
_exponential = register_jitable(**OPTIONS)(Exponential.function_derivatives)

_NUMBERS_IN_CACHE = 80_000
_TAIL_CURVATURE = 1e-3  # as a share of the secant's


class Objective(NamedTuple):
    columns: Columns
    entries_per_column: float
    is_dense: bool
    offset: Array
    kind: int
    numbers: Array
    """A row each for lower, upper and 1 / softness, or for weight and tilt."""
    linear: Array
    l1: Array
    l2: Array
    lower: Array
    upper: Array
    residual: Array
    slope: Array
    curvature: Array
    """With `residual` and `slope`, each row's at the point that was last evaluated."""

    @classmethod
    def of(cls, form: Form) -> "Objective":
        (block,) = form.blocks
        loss, matrix, n_rows = block.loss, block.design.matrix, block.n_rows
        if isinstance(loss, Piecewise):
            kind = SQUARE if loss.is_square else SOFT
            numbers = [loss.lower, loss.upper, 1.0 / loss.softness]
        else:
            kind, numbers = SMOOTH_LOSSES.index(loss.name), [loss.weight, loss.tilt]
        return cls(
            columns_of(matrix),
            matrix.size / form.n_variables,
            is_dense(matrix),
            spread(block.offset, n_rows),
            kind,
            np.array([spread(values, n_rows) for values in numbers]),
            *(form.linear, form.penalty.l1, form.penalty.l2, form.lower, form.upper),
            *np.empty((3, n_rows)),
        )


@inner
def evaluate(objective: Objective, x: Array, used: Indices, gradient: Array) -> float:
    """The rows at x, which is zero outside `used`, and the gradient there without its L1 terms.

    Both products are taken a tile of rows at a time, so the columns come from memory once. Returns
    Σ|slope|, the size of the terms that cancel in the gradient.
    """
    residual, slope, n_rows = objective.residual, objective.slope, objective.offset.size
    for j in used:
        gradient[j] = objective.linear[j] + objective.l2[j] * x[j]
    tile = (
        max(_NUMBERS_IN_CACHE // (used.size + 4) // 32 * 32, 256) if objective.is_dense else n_rows
    )
    slope_sum = 1e-300
    for first in range(0, n_rows, tile):
        last = min(first + tile, n_rows)
        for i in range(np.uint64(first), np.uint64(last)):
            residual[i] = -objective.offset[i]
        for j in used:
            add_column(objective.columns, j, x[j], residual, first, last)
        slope_sum += _differentiate(objective, np.uint64(first), np.uint64(last))
        for j in used:
            gradient[j] += column_dot(objective.columns, j, slope, first, last)
    return slope_sum


@inner
def _differentiate(objective: Objective, first: np.uint64, last: np.uint64) -> float:
    numbers, residual = objective.numbers, objective.residual
    slope, curvature = objective.slope, objective.curvature
    if objective.kind >= SOFT:
        for i in range(first, last):
            unclipped = residual[i] * numbers[2, i]
            slope[i] = min(max(unclipped, numbers[0, i]), numbers[1, i])
            curvature[i] = numbers[2, i] if slope[i] == unclipped else 0.0
    else:
        for i in range(first, last):
            r = residual[i]
            rate, bend = _logistic(r) if objective.kind == LOGISTIC else _exponential(r)
            slope[i], curvature[i] = numbers[0, i] * (rate - numbers[1, i]), numbers[0, i] * bend
    slope_sum, least_offset = 0.0, 1.0 if objective.kind < SOFT else 0.0
    for i in range(first, last):
        # The second term is what rounding leaves of a perfect fit.
        slope_sum += abs(slope[i]) + 1e-5 * curvature[i] * (abs(objective.offset[i]) + least_offset)
    return slope_sum


@inner
def freeze_curvature(objective: Objective, weights: Array) -> None:
    """A row on a linear tail gets a little curvature, so that the step stays finite."""
    for i in range(weights.size):
        r = objective.residual[i]
        secant = objective.slope[i] / r if objective.kind == SOFT and r else 0.0
        weights[i] = max(objective.curvature[i], _TAIL_CURVATURE * secant, 1e-30)
