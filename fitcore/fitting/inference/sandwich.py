"""The diagonal of H⁻¹·M·H⁻¹, from square roots of H and M so that no digits are squared away."""

import numpy as np
from scipy import sparse

from fitcore.fitting.inference.sample import Unavailable
from fitcore.form.arrays import Array, Indices, Matrix, PerRow, scale_rows, squared_norms
from fitcore.form.root import root_of

_CELLS_PER_PIECE = 1 << 21


def inverse_root(rows: Matrix, curvature: PerRow) -> Array:
    """The T with T·Tᵀ = H⁻¹, where H = Σ curvature·row·rowᵀ."""
    root = root_of(scale_rows(rows, curvature**0.5))
    if root.pivots.size < rows.shape[1]:
        raise Unavailable(
            "Too few rows lie near the fit, or too many lie exactly on it, to measure the errors "
            "this way. Try 'bootstrap'."
        )
    return root.inverse()


def plain_errors(inverse: Array) -> Array:
    """The errors when M = H."""
    return np.sqrt(squared_norms(inverse, 1))


def sandwich_errors(inverse: Array, scores: Matrix) -> Array:
    """The errors when M = scoresᵀ·scores."""
    step = max(_CELLS_PER_PIECE // len(inverse), 1)
    middle = np.zeros(inverse.shape)
    for first in range(0, scores.shape[0], step):
        whitened = scores[first : first + step] @ inverse
        middle += whitened.T @ whitened
    errors = np.sqrt(np.maximum(np.sum(inverse @ middle * inverse, axis=1), 0.0))
    # Scores that cancel, as a cluster's do against its own dummy, leave only rounding.
    return np.where(errors > 1e-7 * plain_errors(inverse) * middle.max() ** 0.5, errors, 0.0)


def robust_errors(inverse: Array, rows: Matrix, slopes: Array, clusters: Indices | None) -> Array:
    """Errors from the scatter of each cluster's, or row's, gradient, with Stata's correction."""
    n_rows, width = rows.shape
    if clusters is None:
        scores = scale_rows(rows, slopes)
    else:
        scores = sparse.csr_array((slopes, (clusters, np.arange(n_rows)))) @ rows
    count = scores.shape[0]
    correction = count / (count - 1) * (n_rows - 1) / (n_rows - width)
    return np.asarray(sandwich_errors(inverse, scores) * correction**0.5)
