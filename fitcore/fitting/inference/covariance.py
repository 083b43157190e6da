"""The covariance of estimates, kept as factors so that columns in awkward units lose no digits."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, orth

from fitcore.fitting.inference.leverage import InverseRoot, Leverage, restoring, rows_per_piece
from fitcore.form.arrays import (
    Array,
    Indices,
    Matrix,
    PerRow,
    is_dense,
    order_statistic,
    scale_rows,
    squared_norms,
)

_FEW_COLUMNS = 10
_CANCELLED = 1e-7
"""Scores that cancel, as a cluster's do against its own dummy, leave less than this share."""


class Observations(NamedTuple):
    """What is taken to be independent: each of a row's `counts` observations, or clusters."""

    counts: PerRow
    clusters: tuple[Indices, ...]
    """Each row's cluster, for none, one or two ways to cluster."""
    unseen: Array
    """See `Leverage.unseen`."""


class Blur(NamedTuple):
    """What smoothing took from each row's slope: `size` times a coin that has this `chance`."""

    size: Array
    chance: Array


class Sandwich(NamedTuple):
    """One level's covariance, scale²·H⁻¹·M·H⁻¹, where M sums the squares of slope·row."""

    rows: Matrix
    root: InverseRoot
    slopes: Array | None
    """Of one observation in each row. None if M = H."""
    scale: float = 1.0
    leverages: tuple[Leverage, ...] = ()
    """For rows or for each way to cluster, if M is to have what the fit absorbed put back."""
    blur: Blur | None = None


class Covariance(NamedTuple):
    """outer·middle·outerᵀ. The units, and any near dependence of columns, are all in `outer`."""

    outer: Array
    middle: Array

    @classmethod
    def of_sandwiches(
        cls, levels: Sequence[Sandwich], units: Observations, correlation: Array | None = None
    ) -> Self:
        """`correlation` is that of a row's slopes at two levels, if `slopes` holds only sizes."""
        width = levels[0].rows.shape[1]
        if levels[0].slopes is None:
            middle = np.tile(np.eye(width), (len(levels), len(levels)))
        elif not units.clusters:
            middle = _scatter_of_rows(levels, units)
        elif len(units.clusters) == 1:
            middle = _scatter_of_clusters(levels, units, units.clusters[0], 0)
        else:
            middle = _two_way_scatter(levels, units)
        if levels[0].blur is not None:
            middle += _blurred_scatter(levels, units)
        if correlation is not None:
            middle *= correlation.repeat(width, axis=0).repeat(width, axis=1)
        return cls(block_diag(*(level.scale * level.root.matrix for level in levels)), middle)

    @classmethod
    def of_draws(cls, draws: Array) -> Self:
        """From a row for each replicate, with NaN for a parameter that it leaves open."""
        n_drawn = np.maximum((~np.isnan(draws)).sum(axis=0), 2)
        centred = np.nan_to_num(draws - np.nansum(draws, axis=0) / n_drawn)
        outer = centred.T / np.sqrt(n_drawn - 1.0)[:, None]
        if outer.shape[1] > len(outer):
            outer = np.linalg.qr(outer.T).R.T
        return cls(outer, np.eye(outer.shape[1]))

    @property
    def typical(self) -> float:
        """The size of `middle`. A column with next to no curvature must not set it."""
        return order_statistic(self.middle.diagonal()[self.middle.diagonal() > 0.0])

    def matrix(self) -> Array:
        product = self.outer @ self.middle @ self.outer.T
        return np.asarray(0.5 * (product + product.T))

    def errors(self) -> Array:
        """The standard error of each parameter, or 0 where that is only rounding."""
        variances = np.sum(self.outer @ self.middle * self.outer, axis=1)
        floor = _CANCELLED**2 * squared_norms(self.outer, 1) * self.typical
        return np.sqrt(np.where(variances > floor, variances, 0.0))

    def errors_of(self, rows: Matrix, parameters: slice) -> Array:
        """The standard error of each row's product with these parameters."""
        used = self.outer[parameters].any(axis=0)
        outer, middle = self.outer[parameters, used], self.middle[np.ix_(used, used)]
        some = pieces(rows.shape[0], len(middle))
        errors = [Covariance(rows[piece] @ outer, middle).errors() for piece in some]
        return np.concatenate([np.zeros(0), *errors])


class Spread(NamedTuple):
    """What a method found."""

    errors: Array
    """Shape (levels, parameters). NaN where too few rows near the fit determine a parameter."""
    covariance: Callable[[], Covariance]
    freedom: Array | None = None
    """The degrees of freedom of each error, if they are fewer than the rows or clusters suggest."""
    failed: int = 0
    notes: tuple[str, ...] = ()


def pieces(n_rows: int, width: int) -> Iterator[slice]:
    step = rows_per_piece(width)
    return (slice(first, first + step) for first in range(0, n_rows, step))


def _slopes(level: Sandwich) -> Array:
    assert level.slopes is not None
    return level.slopes


def _scatter_of_rows(levels: Sequence[Sandwich], units: Observations) -> Array:
    sizes = [
        _slopes(level)
        * (restoring(level.leverages[0].of_rows) if level.leverages else 1.0)
        * units.counts**0.5
        for level in levels
    ]
    middle = np.zeros((len(levels) * levels[0].rows.shape[1],) * 2)
    for piece in pieces(levels[0].rows.shape[0], len(middle)):
        pairs = zip(levels, sizes, strict=True)
        scores = np.hstack(
            [scale_rows(k.rows[piece] @ k.root.matrix, size[piece]) for k, size in pairs]
        )
        middle += scores.T @ scores
    return middle


def _scatter_of_clusters(
    levels: Sequence[Sandwich], units: Observations, clusters: Indices, way: int | None
) -> Array:
    count = int(clusters.max()) + 1
    sums = [_sums_by(clusters, k.rows, _slopes(k) * units.counts) for k in levels]
    scores = [total @ level.root.matrix for total, level in zip(sums, levels, strict=True)]
    if not levels[0].leverages:
        joint = np.hstack(scores)
        return np.asarray(joint.T @ joint * (count / (count - 1)))
    if way is not None:
        scores = [k.leverages[way].restore_clusters(s) for k, s in zip(levels, scores, strict=True)]
    joint = np.hstack(scores)
    return np.asarray(joint.T @ joint)


def _sums_by(clusters: Indices, rows: Matrix, factors: Array) -> Matrix:
    if is_dense(rows) and rows.shape[1] <= _FEW_COLUMNS:  # it costs more to build a sparse matrix
        return np.transpose([np.bincount(clusters, factors * column) for column in rows.T])
    return sparse.csr_array((factors, (clusters, np.arange(clusters.size)))) @ rows


def _two_way_scatter(levels: Sequence[Sandwich], units: Observations) -> Array:
    """Cameron, Gelbach and Miller's: each way's, less that of the cells which both count."""
    first, second = units.clusters
    cells = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    shared = _scatter_of_clusters(levels, units, cells, None)
    ways = [_scatter_of_clusters(levels, units, way, k) for k, way in enumerate(units.clusters)]
    middle = ways[0] + ways[1] - shared
    if units.unseen.size:  # a cluster's own dummy has a negative variance, which must not spread
        own = (orth(k.root.whitened(units.unseen), _CANCELLED) for k in levels)
        axes = block_diag(*own)
        middle -= axes @ (axes.T @ middle)
        middle -= middle @ axes @ axes.T
    return _positive_part(middle)


def _positive_part(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, 0.0)) @ vectors.T)


def _blurred_scatter(levels: Sequence[Sandwich], units: Observations) -> Array:
    """A row's coins at all levels fall together, and those of different rows independently."""
    width, blurs = levels[0].rows.shape[1], [level.blur for level in levels if level.blur]
    middle = np.zeros((len(levels), width, len(levels), width))
    sizes = [blur.size * units.counts**0.5 for blur in blurs]
    for piece in pieces(levels[0].rows.shape[0], width):
        pairs = zip(levels, sizes, strict=True)
        scores = [scale_rows(k.rows[piece] @ k.root.matrix, size[piece]) for k, size in pairs]
        for a, b in combinations_with_replacement(range(len(levels)), 2):
            first, second = blurs[a].chance[piece], blurs[b].chance[piece]
            together = np.minimum(first, second) - first * second
            middle[a, :, b] += scale_rows(scores[a], together).T @ scores[b]
            middle[b, :, a] = middle[a, :, b].T
    return middle.reshape(len(levels) * width, -1)
