"""The covariance of estimates, kept as factors so that columns in awkward units lose no digits."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, Indices, Matrix, scale_rows, squared_norms

_CELLS_PER_PIECE = 1 << 21
_CANCELLED = 1e-7
"""Scores that cancel, as a cluster's do against its own dummy, leave less than this share."""


class Sandwich(NamedTuple):
    """One level's covariance, scale²·H⁻¹·M·H⁻¹, where M sums the squares of slope·row."""

    inverse: Array
    """The T with T·Tᵀ = H⁻¹."""
    slopes: Array | None
    """None if M = H."""
    scale: float = 1.0


class Covariance(NamedTuple):
    """outer·middle·outerᵀ. The units, and any near dependence of columns, are all in `outer`."""

    outer: Array
    middle: Array

    @classmethod
    def of_sandwiches(
        cls,
        levels: Sequence[Sandwich],
        rows: Matrix,
        clusters: Indices | None,
        correlation: Array | None = None,
    ) -> Self:
        """`correlation` is that of a row's slopes at two levels, if `slopes` holds only sizes."""
        from scipy.linalg import block_diag

        width = rows.shape[1]
        if levels[0].slopes is None:
            middle = np.tile(np.eye(width), (len(levels), len(levels)))
        else:
            middle = np.zeros((len(levels) * width,) * 2)
            for whitened in _whitened_scores(levels, rows, clusters):
                middle += whitened.T @ whitened
        if correlation is not None:
            middle *= correlation.repeat(width, axis=0).repeat(width, axis=1)
        return cls(block_diag(*(level.scale * level.inverse for level in levels)), middle)

    @classmethod
    def of_draws(cls, draws: Array) -> Self:
        """From a row for each replicate, with NaN for a parameter that it leaves open."""
        centred = np.nan_to_num(draws - np.nanmean(draws, axis=0))
        outer = centred.T / np.sqrt((~np.isnan(draws)).sum(axis=0) - 1.0)[:, None]
        if outer.shape[1] > len(outer):
            outer = np.linalg.qr(outer.T).R.T
        return cls(outer, np.eye(outer.shape[1]))

    def matrix(self) -> Array:
        product = self.outer @ self.middle @ self.outer.T
        return np.asarray(0.5 * (product + product.T))

    def errors(self) -> Array:
        """The standard error of each parameter, or 0 where that is only rounding."""
        variances = np.sum(self.outer @ self.middle * self.outer, axis=1)
        floor = _CANCELLED**2 * squared_norms(self.outer, 1) * self.middle.max()
        return np.sqrt(np.where(variances > floor, variances, 0.0))

    def errors_of(self, rows: Matrix, parameters: slice) -> Array:
        """The standard error of each row's product with these parameters."""
        used = self.outer[parameters].any(axis=0)
        outer, middle = self.outer[parameters, used], self.middle[np.ix_(used, used)]
        pieces = _pieces(rows.shape[0], len(middle))
        errors = [Covariance(rows[piece] @ outer, middle).errors() for piece in pieces]
        return np.concatenate([np.zeros(0), *errors])


class Spread(NamedTuple):
    """What a method found."""

    errors: Array
    """Shape (levels, parameters)."""
    covariance: Callable[[], Covariance]
    failed: int = 0
    notes: tuple[str, ...] = ()


def _whitened_scores(
    levels: Sequence[Sandwich], rows: Matrix, clusters: Indices | None
) -> Iterator[Array]:
    """The gradient of each cluster or row, times T, with the levels side by side: in pieces."""
    n_rows, width = rows.shape
    slopes = [(level.slopes, level.inverse) for level in levels if level.slopes is not None]
    if clusters is None:
        for piece in _pieces(n_rows, width * len(levels)):
            yield np.hstack([scale_rows(rows[piece] @ t, u[piece]) for u, t in slopes])
        return
    places = clusters, np.arange(n_rows)
    sums = [(sparse.csr_array((u, places)) @ rows, t) for u, t in slopes]
    for piece in _pieces(int(clusters.max()) + 1, width * len(levels)):
        yield np.hstack([scores[piece] @ t for scores, t in sums])


def _pieces(n_rows: int, width: int) -> Iterator[slice]:
    step = max(_CELLS_PER_PIECE // max(width, 1), 1)
    return (slice(first, first + step) for first in range(0, n_rows, step))
