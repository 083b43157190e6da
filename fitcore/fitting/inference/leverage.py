"""How much each row or cluster decides each estimate, were the rows' errors all alike.

With H = Σ curvature·row·rowᵀ and T·Tᵀ = H⁻¹, the columns of Z = √curvature·rows·T are orthonormal.
A cluster's leverage is the matrix ZᵀZ over its rows, and these sum to the identity. Along an axis
where that is λ, the fit absorbs the share λ of the cluster's scatter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from fitcore.fitting.inference import NOISE_IN_A_DIRECTION
from fitcore.form.arrays import (
    Array,
    Indices,
    Mask,
    Matrix,
    PerRow,
    Rows,
    pick,
    scale_rows,
    spread,
    squared_norms,
    take_rows,
)
from fitcore.form.root import root_of

_CELLS_PER_PIECE, _LEAST_ROWS_PER_PIECE = 1 << 16, 256
_WHOLE = 1.0 - 1e-7
_NOTABLE_CLUSTER, _NOTABLE_AXIS = 1e-2, 1e-4
"""A smaller leverage changes an error by less than half as much, and is ignored."""
CORRELATION = 0.25
"""Assumed within a cluster, so that large clusters count for more than their rows."""


class InverseRoot(NamedTuple):
    """The T with T·Tᵀ = H⁻¹, over the columns that have any curvature of their own."""

    matrix: Array
    is_open: Mask
    """The parameters that H does not determine."""

    @classmethod
    def of(cls, rows: Matrix, curvature: PerRow) -> Self:
        root, width = root_of(scale_rows(rows, curvature**0.5)), rows.shape[1]
        inverse = np.zeros((width, width))
        inverse[np.ix_(root.pivots, root.pivots)] = root.inverse()
        return cls(inverse, np.asarray(root.null_space(NOISE_IN_A_DIRECTION).any(axis=1)))

    def whitened(self, directions: Array) -> Array:
        """The z with T·z = each column."""
        triangle = self.matrix + np.diag(self.matrix.diagonal() == 0.0)
        return np.asarray(solve_triangular(triangle, directions))


class Axes(NamedTuple):
    """The directions, in the columns of Z, along which some cluster has much leverage."""

    directions: Array
    values: Array
    owners: Indices


@dataclass(frozen=True)
class Leverage:
    inverse: Array
    of_rows: Array
    """Of one observation in each row."""
    axes: Axes
    """Without clusters, only those of the rows that are fitted exactly."""
    variances: Array
    """Of each estimate, if every error had a variance of 1."""
    n_rows: Array
    """For each estimate, so many equal rows would share its variance as evenly."""
    n_units: Array
    """The same for clusters (Carter, Schnepel and Steigerwald, 2017), or else `n_rows`."""
    n_pulling: Array
    """The same for the rows' pulls rather than their squares, which forgives a few large ones."""
    seen: Array
    """The share of each estimate's variance that the fit's residuals are expected to show."""

    @classmethod
    def of(
        cls,
        rows: Matrix,
        inverse: Array,
        curvature: PerRow,
        counts: PerRow,
        clusters: Indices | None = None,
        weights: PerRow = 1.0,
        absorbed: PerRow = 0.0,
    ) -> Self:
        """`curvature` and `weights` are those of one of a row's `counts` observations.

        `absorbed` is the leverage that a row has through effects that are not among the columns.
        """
        n_rows, width = rows.shape
        of_rows, sums, axes = np.empty(n_rows), np.zeros((6, width)), []
        for places, starts in _pieces(n_rows, width, clusters):
            whitened = scale_rows(take_rows(rows, places) @ inverse, pick(curvature, places) ** 0.5)
            leverage = squared_norms(whitened, 1)
            of_rows[places] = leverage + pick(absorbed, places)
            many, weight = spread(pick(counts, places), leverage.size), pick(weights, places)
            pulls = scale_rows(whitened @ inverse.T, weight**0.5)
            squares = pulls * pulls
            sums[:3] += many @ np.abs(pulls), many @ squares, many @ (squares * squares)
            if clusters is None:
                sums[5] += (many * np.minimum(of_rows[places], 1.0) / weight) @ squares
                alone = np.flatnonzero(leverage > _WHOLE)
                axes.append(Axes(whitened[alone], leverage[alone], alone))
                continue
            shares = np.add.reduceat(scale_rows(squares, many), starts)
            shares += CORRELATION * np.add.reduceat(scale_rows(pulls, many), starts) ** 2
            sums[3:5] += shares.sum(axis=0), squared_norms(shares, 0)
            axes += _axes(scale_rows(whitened, many**0.5), starts, clusters[places][0])

        none = Axes(np.zeros((0, width)), np.zeros(0), np.zeros(0, np.intp))
        found = Axes(*map(np.concatenate, zip(none, *axes, strict=True)))
        pull, variances, fourth, between, between_squared, lost = sums + 1e-300
        if clusters is not None:
            lost = found.values**2 @ (found.directions @ inverse.T) ** 2
        n_equal = variances**2 / fourth
        n_units = n_equal if clusters is None else between**2 / between_squared
        seen = np.maximum(1.0 - lost / (squared_norms(inverse, 1) + 1e-300), 0.0)
        return cls(inverse, of_rows, found, variances, n_equal, n_units, pull**2 / variances, seen)

    @cached_property
    def unseen(self) -> Array:
        """U, with U·Uᵀ the part of H⁻¹ that rows or clusters with no scatter left account for."""
        return self.inverse @ self.axes.directions[self.axes.values > _WHOLE].T

    def restore_clusters(self, scores: Array) -> Array:
        """Each cluster's whitened score with what the fit absorbed (Bell and McCaffrey's CR2)."""
        directions, values, owners = self.axes
        along = np.einsum("ij,ij->i", directions, scores[owners]) * (restoring(values) - 1.0)
        np.add.at(scores, owners, directions * along[:, None])
        return scores


def restoring(leverage: Array) -> Array:
    """What a residual must be multiplied by to have the variance of its error."""
    return np.asarray((leverage <= _WHOLE) / np.sqrt(1.0 - np.minimum(leverage, _WHOLE)))


def rows_per_piece(width: int) -> int:
    """Few enough to stay in the cache, and enough for quick products."""
    return max(_CELLS_PER_PIECE // max(width, 1), _LEAST_ROWS_PER_PIECE)


def _pieces(n_rows: int, width: int, clusters: Indices | None) -> Iterator[tuple[Rows, Indices]]:
    """Some rows at a time, made of whole clusters in order, and where each of those starts."""
    firsts = np.arange(0, n_rows, rows_per_piece(width))
    if clusters is None:
        yield from ((slice(*ends), firsts[:0]) for ends in pairwise([*firsts, n_rows]))
        return
    order, edges = np.argsort(clusters, kind="stable"), np.append(0, np.bincount(clusters).cumsum())
    for first, last in pairwise(np.unique(np.searchsorted(edges, [*firsts, n_rows]))):
        yield order[edges[first] : edges[last]], edges[first:last] - edges[first]


def _axes(whitened: Array, starts: Indices, first_cluster: int) -> Iterator[Axes]:
    stops = np.append(starts[1:], len(whitened))
    totals = np.add.reduceat(squared_norms(whitened, 1), starts)
    for cluster in np.flatnonzero(totals > _NOTABLE_CLUSTER).tolist():
        own = whitened[starts[cluster] : stops[cluster]]
        is_short = len(own) < own.shape[1]
        values, vectors = np.linalg.eigh(own @ own.T if is_short else own.T @ own)
        values, vectors = values[values > _NOTABLE_AXIS], vectors[:, values > _NOTABLE_AXIS].T
        directions = vectors @ own / np.sqrt(values)[:, None] if is_short else vectors
        yield Axes(directions, values, np.full(values.size, first_cluster + cluster))
