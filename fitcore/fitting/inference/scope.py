"""Which combinations of the parameters have errors, and with how many degrees of freedom."""

from typing import NamedTuple

import numpy as np

from fitcore.fitting.inference import NOISE_IN_A_DIRECTION
from fitcore.fitting.inference.covariance import pieces
from fitcore.form.arrays import Array, Mask, Matrix, squared_norms, to_dense

_MOST_UNSEEN = 0.05
"""Of an estimate's variance."""
_MOSTLY = 0.25


def is_unseen(unseen: Array, whole: Array) -> Mask:
    """For each row of two square roots of variances, whether the first is much of the second."""
    return squared_norms(unseen, 1) > _MOST_UNSEEN * squared_norms(whole, 1)


class Scope(NamedTuple):
    inverse: Array
    """T, with T·Tᵀ the covariance if all rows' errors were alike."""
    unseen: Array
    """The same for the part of it that shows in no residual."""
    null: Array
    """The directions, as columns, that move no row."""
    freedom: Array
    """Of each parameter at each level; 0 where too few rows support it."""

    def freedom_of(self, rows: Matrix, level: int) -> Array:
        """For each row's product with the parameters; NaN if that has no error."""
        freedom = self.freedom[level]
        if not (self.unseen.size or self.null.size) and 0.0 < freedom.min() == freedom.max():
            return np.full(rows.shape[0], freedom[0])
        found = [self._freedom_of(to_dense(rows[k]), freedom) for k in pieces(*rows.shape)]
        return np.concatenate([np.zeros(0), *found])

    def _freedom_of(self, rows: Array, freedom: Array) -> Array:
        whole = rows @ self.inverse
        # A parameter matters unless its own variance is a small part of the whole, or cancels out.
        shares = rows**2 * squared_norms(self.inverse, 1) + 1e-300
        variances = squared_norms(whole, 1)[:, None] + 1e-300
        matters = (np.minimum(shares, variances) / np.maximum(shares, variances)) ** 2
        least = 1.0 / np.max(matters / np.maximum(freedom, 1.0), axis=1, initial=1e-300)
        moves = np.abs(rows @ self.null) > NOISE_IN_A_DIRECTION * np.abs(rows) @ np.abs(self.null)
        has_none = moves.any(axis=1) | is_unseen(rows @ self.unseen, whole)
        has_none |= (matters[:, freedom == 0.0] > _MOSTLY).any(axis=1) | ~freedom.any()
        return np.where(has_none, np.nan, np.minimum(least, freedom.max()))
