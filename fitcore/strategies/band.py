"""The rows of a long block that lie near its kink, and the loss with that kink smoothed.

A subsample stands in for the block: it sets the bandwidth, and estimates each row's leverage.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from fitcore.form.arrays import (
    Array,
    Indices,
    Matrix,
    PerRow,
    order_statistic,
    scale_rows,
    spread,
    squared_norms,
    total,
)
from fitcore.form.block import Block, end_to_end
from fitcore.form.root import Root, root_of
from fitcore.strategies.rows import Selection

_SAMPLE_PER_COLUMN, _LEAST_SAMPLE = 40, 200  # but from a fiftieth to a quarter of the rows
_SKETCH_WIDTH = 6  # leverages are needed only to within a factor of about two
_MOST_LEVERAGE = 0.1  # a sampled row with more is one of too few to speak for its kind
_UNSEEN_LENGTH = 1e4  # of a direction that no sampled row moves in, so that any that does is drawn
_UNIFORM_CHANCE = 0.25  # the share of a uniform draw's chance that every row keeps
_STANDARD_ERRORS = 4.0  # how far the subsample's optimum may be from the whole block's
_WIDEST_BAND, _SECOND_STAGE_BAND = 0.4, 0.3  # as shares of the rows
_ROWS_TO_COMPARE, _MOST_EVEN_VARIANCE = 300, 4.0  # up to this multiple of the mean, none stands out
_LEAST_COUNT = 30  # fewer sampled rows say nothing reliable about a band
_RARE = 0.4  # a row with a lower inverse error may be one of the few that its column has
_FLOOR = 0.2  # the multiple of the subsample's root that is added to the band's
_TIED = 1e3  # a residual within so many roundings is 0
_TIE_BANDWIDTH = 1e-4  # as a share of the smallest residuals that are not 0
_FASTEST_NARROWING = 0.1
_LEAST_TRUST, _MOST_TRUST = 0.6, 1.5  # how far a pass's count may move the sample's bandwidth
_OUTSIDE_CURVATURE = 0.3  # at the band's edge, as a multiple of its share of the rows
_KEPT_PER_COLUMN, _KEPT_PER_ROOT_CELL = 4, 0.9  # a pilot's error shrinks as √(columns / rows)
_TINY_GROUP_WIDENING = 20.0  # a few rows' fit is less sure than its standard error says
_CURVED_PER_COLUMN, _LEAST_CURVED = 30, 300  # rows of a band that give its curvature well enough

_Model = tuple[Array, int, Matrix]


class Subsample:
    """`uniform` is an even sample of the block. `weighted` stands for all of it.

    They have the same rows, unless some columns are rare. Then `weighted` favours the rows that
    have them, so that it pins down every coefficient about equally well.
    """

    def __init__(self, block: Block) -> None:
        width, n_rows = block.design.width, block.n_rows
        self.block = block
        wanted = _SAMPLE_PER_COLUMN * width + _LEAST_SAMPLE
        self.uniform = block.sample(max(min(wanted, n_rows // 4), n_rows // 50))
        self._set_weighted(self.uniform, n_rows / self.uniform.n_rows)
        self._places: Indices | None = None
        self._read_slopes()
        sketch, count = self._sketch(self._whitening()), self.uniform.n_rows
        leverages = squared_norms(sketch @ self.rows.T, 0) * (n_rows / count)
        if self.root.pivots.size < width or leverages.max() > _MOST_LEVERAGE + 6 * width / count:
            self._favour_rare_rows(sketch)

    def of_same_rows(self, block: Block) -> "Subsample":
        """The subsample of a block with the same design and another loss."""
        other = copy(self)
        other.block, other.uniform = block, block.sample(self.uniform.n_rows)
        rows = other.uniform if self._places is None else block.take(self._places)
        other.weighted = rows.with_loss(rows.loss.weighted(self.weights))
        other._read_slopes()
        return other

    def _read_slopes(self) -> None:
        loss, count = self.uniform.loss, self.uniform.n_rows
        lower, upper = total(loss.lower, count), total(loss.upper, count)
        self.share_below = upper / (upper - lower)
        """The share of residuals that are negative at the optimum, given an intercept."""
        self.tail_share = min(self.share_below, 1.0 - self.share_below) or 0.5
        if isinstance(self.block, Selection):  # its rows were chosen to lie around the fit
            self.tail_share = 0.5

    @property
    def is_even(self) -> bool:
        """Whether `weighted` has the rows of `uniform`."""
        return self._places is None

    @property
    def uncertain_share(self) -> float:
        """The share of rows that may lie between the sample's optimum and the whole block's."""
        if isinstance(self.block, Selection):
            return _SECOND_STAGE_BAND
        variance = self.root.pivots.size * self.tail_share / self.weighted.n_rows
        share = _STANDARD_ERRORS * variance**0.5
        return float(min(share, _WIDEST_BAND, 2.0 * self.tail_share))

    @property
    def has_point_mass(self) -> bool:
        """Whether a twentieth of the target is one value, as zeros or a ceiling often are."""
        values = np.sort(spread(self.uniform.offset, 1))
        run = self.uniform.n_rows // 20 + 1
        return bool((values[run:] == values[:-run]).any()) and values[0] != values[-1]

    def variance_sketch(self, curvature: Root) -> Array | None:
        """Directions along which a row's squared length is the variance of its fitted value.

        That is its sandwich variance a·H⁻¹·AᵀA·H⁻¹·a under the curvature H, over that of a typical
        row. None if no row stands out.
        """
        root, inverse = self.root, curvature.inverse()
        directions = np.zeros((root.norms.size, root.norms.size))
        sandwich = inverse @ (inverse.T @ root.rows[:, curvature.pivots].T)
        directions[curvature.pivots[:, None], root.pivots] = sandwich
        rows = self.rows if self.is_even else self.uniform.design.to_matrix()
        variances = squared_norms(rows[:: rows.shape[0] // _ROWS_TO_COMPARE + 1] @ directions, 1)
        if self.is_even and variances.max() < _MOST_EVEN_VARIANCE * variances.mean():
            return None
        typical = order_statistic(variances[variances > 0.0]) or 1.0
        return self._sketch(directions / typical**0.5)

    def _set_weighted(self, rows: Block, weights: float | Array) -> None:
        self.weighted = rows.with_loss(rows.loss.weighted(weights))
        self.weights, self.rows = weights, rows.design.to_matrix()
        self.root = root_of(self.rows, weights=weights)
        """Its Gram matrix is near that of the whole block."""

    def _whitening(self) -> Array:
        root = self.root
        directions = np.zeros((root.norms.size, root.norms.size))
        directions[root.pivots[:, None], root.pivots] = root.inverse()
        return directions

    def _sketch(self, directions: Array) -> Array:
        """A few directions that give rows about the lengths that all these do."""
        root, size = self.root, len(directions)
        if root.pivots.size < size:
            norms = np.maximum(root.norms[root.dependent], 1e-30)
            directions[:, root.dependent] = root.null_space() * _UNSEEN_LENGTH / norms
        return np.asarray((directions @ _mixing(size)).T)

    def _favour_rare_rows(self, sketch: Array) -> None:
        """Sample again, with chances in proportion to leverage: one pass."""
        count, n_rows = self.uniform.n_rows, self.block.n_rows
        per_leverage = count / self.block.design.width

        def some_rows(piece: Block) -> tuple[Block, Indices, Array]:
            leverages = squared_norms(piece.design.matvec(sketch), 0)
            chances = np.minimum(per_leverage * leverages + _UNIFORM_CHANCE * count / n_rows, 1.0)
            rows = np.diff(np.cumsum(chances).astype(np.intp), prepend=0).nonzero()[0]
            return piece.take(rows), rows + piece.first_row, chances[rows]

        parts, places, chances = zip(*self.block.scan(some_rows), strict=True)
        self._places = np.concatenate(places)
        self._set_weighted(end_to_end(parts), 1.0 / np.concatenate(chances))


@cache
def _mixing(size: int) -> Array:
    """A few columns that keep a vector's length on average."""
    if size <= _SKETCH_WIDTH:
        return np.eye(size)
    mixing = np.random.default_rng(0).normal(size=(size, _SKETCH_WIDTH))
    return np.asarray(mixing / np.linalg.norm(mixing, axis=1, keepdims=True))


def rows_to_keep(block: Block) -> int:
    """About how many rows lie between a good pilot fit and the optimum."""
    width = block.design.width
    return int(_KEPT_PER_COLUMN * width + _KEPT_PER_ROOT_CELL * (block.n_rows * width) ** 0.5)


def typical_rounding(block: Block, x: Array) -> float:
    return order_statistic(block.take(slice(64)).rounding(x))


def smoothed_slopes(block: Block, position: Array) -> Array:
    """Slopes that pass evenly from one tail's to the other's as `position` goes from −1 to 1."""
    lower, upper = block.loss.lower, block.loss.upper
    slopes = position * (0.5 * (upper - lower))
    slopes += 0.5 * (upper + lower)
    return slopes.clip(lower, upper, out=slopes)


@dataclass(slots=True)
class Band:
    """The rows of `block`, the whole or its subsample, within `bandwidth` of the kink.

    A row whose fitted value is less sure, such as one of a rare category, has a wider band.
    """

    block: Block
    subsample: Subsample
    floor: Array | None = None
    """Rows with a little of the sample's curvature, for directions that the band misses."""
    inverse_errors: tuple[Array, ...] = ()
    """Empty, or for each row the factor by which its band is narrower than `bandwidth`."""
    weighted_inverse_errors: PerRow = 1.0
    uniform_inverse_errors: PerRow = 1.0
    bandwidth: float = 0.0
    count: float = 0.0
    """How many of the whole block's rows it holds or, between passes, is expected to."""
    is_first_stage: bool = False
    """Whether it holds many more rows than a solver should get, to be screened again."""

    @classmethod
    def over_all_rows(cls, subsample: Subsample, curvature: Root) -> "Band":
        block, sketch = subsample.block, subsample.variance_sketch(curvature)
        floor = curvature.rows * _FLOOR
        if sketch is None:
            return cls(block, subsample, floor)
        of = partial(_inverse_errors, sketch, block.design.width / block.n_rows)
        columns = (block.per_row(of),), of(subsample.weighted), of(subsample.uniform)
        return cls(block, subsample, floor, *columns)

    def over_same_rows(self, block: Block) -> "Band":
        """A fresh band for a block with the same design and another loss."""
        subsample = self.subsample.of_same_rows(block)
        return replace(self, block=block, subsample=subsample, bandwidth=0.0, is_first_stage=False)

    def positions(self, x: Array) -> Array:
        """Each row's residual at x, in bandwidths of its own band."""
        return self.block.per_row(partial(_positions, x, self.bandwidth), *self.inverse_errors)

    def sample_positions(self, residual: Array) -> Array:
        return residual * (self.weighted_inverse_errors / self.bandwidth)

    def sample_slopes(self, residual: Array) -> Array:
        return smoothed_slopes(self.subsample.weighted, self.sample_positions(residual))

    def resize(self, x: Array, count: float) -> None:
        """Size the band to hold about `count` rows at x, but never narrow it abruptly."""
        uniform, previous = self.subsample.uniform, self.bandwidth
        sizes = np.abs(uniform.residual(x)) * self.uniform_inverse_errors
        share = count / self.subsample.block.n_rows
        measured = max(share, _LEAST_COUNT / sizes.size)
        width = order_statistic(sizes, measured) * share / measured
        if not previous:
            noise = _TIED * typical_rounding(uniform, x)
            width = width if width > noise else order_statistic(sizes[sizes > noise], share)
            width = width or noise or 1.0
        elif share < measured and count < self.count:
            width = min(
                max(previous * count / self.count, _LEAST_TRUST * width), _MOST_TRUST * width
            )
        self.bandwidth = max(width, _FASTEST_NARROWING * previous)
        self.count = count if self.bandwidth == width else self.count

    def around_ties(self, x: Array) -> "Band":
        """A band that holds the rows that x fits exactly, and hardly any others."""
        uniform = self.subsample.uniform
        sizes, noise = np.abs(uniform.residual(x)), _TIED * order_statistic(uniform.rounding(x))
        others = sizes[sizes > noise]
        n_tied = max(sizes.size - others.size - 2 * self.block.design.width, 0)
        bandwidth = max(_TIE_BANDWIDTH * order_statistic(others, 0.1), _TIED * noise) or 1.0
        return replace(self, bandwidth=bandwidth, count=n_tied * self.block.n_rows / sizes.size)

    def model_of_sample(self, x: Array, most: float = _WIDEST_BAND) -> tuple[Array, list[Matrix]]:
        """The sample's gradient and curvature under a band that holds at `most` this share.

        Rows outside it get some curvature too, fading with distance, so that no step runs off.
        """
        subsample, sample = self.subsample, self.subsample.weighted
        share = min(max(2.0 * subsample.tail_share, 5 * sample.design.width / sample.n_rows), most)
        self.resize(x, share * subsample.block.n_rows)
        position = self.sample_positions(sample.residual(x))
        distance = np.abs(position)
        nearness = np.where(distance < 1.0, 1.0, _OUTSIDE_CURVATURE * share / (distance + 1e-300))
        curvature = (sample.loss.upper - sample.loss.lower) * (0.5 / self.bandwidth) * nearness
        rows = root_of(subsample.rows, weights=curvature).rows
        return smoothed_slopes(sample, position) @ subsample.rows, [rows]

    def quadratic_model(self, x: Array) -> tuple[Array, list[Matrix]]:
        """One pass for the gradient, and rows whose Gram matrix is near the curvature."""
        block, bandwidth = self.block, self.bandwidth
        enough = max(_CURVED_PER_COLUMN * block.design.width + _LEAST_CURVED, block.n_rows // 200)
        stride = max(int(self.count / enough), 1)

        def summarise(piece: Block, inverse_errors: Array | None = None) -> _Model:
            position = _positions(x, bandwidth, piece, inverse_errors)
            inside = (np.abs(position) < 1.0).nonzero()[0]
            rows = inside[::stride]
            weights: PerRow = stride
            if inverse_errors is not None:
                is_rare = inverse_errors[inside] < _RARE  # thinning might leave none of them
                rows = np.concatenate((inside[is_rare], inside[~is_rare][::stride]))
                weights = np.where(inverse_errors[rows] < _RARE, 1.0, stride) * inverse_errors[rows]
            curved = piece.take(rows)
            curvature = (curved.loss.upper - curved.loss.lower) * (0.5 / bandwidth) * weights
            matrix = scale_rows(curved.design.to_matrix(), curvature**0.5)
            return piece.design.rmatvec(smoothed_slopes(piece, position)), inside.size, matrix

        gradient, self.count, matrix = block.fold(summarise, _merge_models, *self.inverse_errors)
        return gradient, [matrix, self.floor]


def _inverse_errors(sketch: Array, typical_leverage: float, piece: Block) -> Array:
    """One over the standard error of each fitted value, and less for the very smallest groups."""
    variance = np.minimum(squared_norms(piece.design.matvec(sketch), 0), 1.0 / typical_leverage)
    return 1.0 / np.sqrt(
        0.5 + variance * (0.5 + _TINY_GROUP_WIDENING * typical_leverage * variance)
    )


def _positions(
    x: Array, bandwidth: float, piece: Block, inverse_errors: Array | None = None
) -> Array:
    positions = piece.residual(x)
    positions *= 1.0 / bandwidth
    if inverse_errors is not None:
        positions *= inverse_errors
    return positions


def _merge_models(parts: Sequence[_Model]) -> _Model:
    gradients, counts, matrices = zip(*parts, strict=True)
    return np.sum(gradients, axis=0), sum(counts), root_of(*matrices).rows
