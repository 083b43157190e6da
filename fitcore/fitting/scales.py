"""Scales that are read from the data: of the columns for `standardize`, and Huber's δ.

Each is unchanged by the order of the rows, or by repeating rows in place of weighting them.
"""

import numpy as np

from fitcore.form.arrays import Array, Matrix, is_dense, order_statistic, spread
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.losses import HALF_SQUARE
from fitcore.form.root import root_of
from fitcore.strategies.newton import compress

_NORMAL_MEDIAN_DEVIATION = 0.6744897501960817
_HUBER_EFFICIENT = 1.345
_MOST_COLUMNS_FOR_A_PILOT = 2000


def column_deviations(matrix: Matrix, shares: float | Array) -> Array:
    """The weighted standard deviation of each column, or 1 if it is constant. Shares sum to 1."""
    shares = spread(shares, matrix.shape[0])
    means = shares @ matrix
    if is_dense(matrix):
        parts = np.array_split(np.arange(len(matrix)), matrix.size // 200_000 + 1)
        pieces = [slice(part[0], part[-1] + 1) for part in parts if part.size]
        variances = sum(shares[rows] @ (matrix[rows] - means) ** 2 for rows in pieces)
    else:
        stored = matrix.tocoo()
        weights, size = shares[stored.row], means.size
        variances = np.bincount(stored.col, weights * (stored.data - means[stored.col]) ** 2, size)
        unstored = 1.0 - np.bincount(stored.col, weights, size)
        variances += np.where(unstored > 1e-12, unstored, 0.0) * means**2
    deviations = np.sqrt(variances)
    return np.where(deviations > 1e-13 * np.abs(means), deviations, 1.0)


def default_delta(design: Design, target: Array, weights: Array | None) -> float:
    """1.345 × the median absolute residual of a robust pilot fit, as a normal deviation.

    The pilot is a fixed number of least-squares steps on clipped residuals. A median fit would do,
    but its ties would give each backend its own δ.
    """
    residual = target - (_median(target, weights) if design.intercept else 0.0)
    spread_of_target = _deviation(residual, weights)
    n_rows = design.n_rows if weights is None else np.count_nonzero(weights)
    if 0 < design.width <= min(n_rows / 2, _MOST_COLUMNS_FOR_A_PILOT):
        row_weights = 1.0 if weights is None else weights
        block = Block(design, 0.0, HALF_SQUARE.weighted(row_weights))
        root = root_of(compress([block], np.zeros(design.width)).design.matrix)
        for reach in (4.0, 2.0, 2.0, 2.0):
            limit = reach * _deviation(residual, weights)
            gradient = design.rmatvec(np.clip(residual, -limit, limit) * row_weights)
            residual -= design.matvec(root.solve(root.solve_transposed(gradient)))
    # The floor keeps δ clear of rounding when the fit is perfect.
    return _HUBER_EFFICIENT * max(_deviation(residual, weights), 1e-6 * spread_of_target) or 1.0


def _deviation(residual: Array, weights: Array | None) -> float:
    sizes = np.abs(residual)
    median = _median(sizes, weights)
    if not median and (is_off := sizes > 0.0).any():
        median = _median(sizes[is_off], None if weights is None else weights[is_off])
    return median / _NORMAL_MEDIAN_DEVIATION


def _median(values: Array, weights: Array | None) -> float:
    if weights is None:
        return order_statistic(values)
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order[totals.searchsorted(0.5 * totals[-1] * (1.0 + 1e-12), "right")]])
