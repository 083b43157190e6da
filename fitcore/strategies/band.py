"""The rows of a long block that lie near its kink, and the loss with that kink rounded off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fitcore.form.arrays import (
    Array,
    Matrix,
    PerRow,
    order_statistic,
    scale_rows,
    squared_norms,
)
from fitcore.form.block import Block
from fitcore.form.root import Root, root_of
from fitcore.strategies.survey import Survey

_LEAST_COUNT = 30
"""Fewer sampled rows than this say nothing reliable about a band."""
_RARE = 0.4
"""The tightness below which a row may be one of the few that its column has."""

_Model = tuple[Array, int, Matrix]


def rows_to_keep(block: Block) -> int:
    """About how many rows lie between a good pilot fit and the optimum."""
    width = block.design.width
    return int(4 * width + 0.9 * (block.n_rows * width) ** 0.5)


def smoothed_slopes(block: Block, position: Array) -> Array:
    """Slopes that pass evenly from one tail's to the other's as `position` goes from −1 to 1."""
    lower, upper = block.loss.lower, block.loss.upper
    slopes = position * (0.5 * (upper - lower))
    slopes += 0.5 * (upper + lower)
    return slopes.clip(lower, upper, out=slopes)


@dataclass(slots=True)
class Band:
    """The rows of `block`, the surveyed one or its sample, within `half_width` of the kink.

    A row whose fitted value is less sure, such as one of a rare category, has a wider band.
    """

    block: Block
    survey: Survey
    floor: Array | None = None
    """Rows with a little of the sample's curvature, for directions that the band misses."""
    tightness: tuple[Array, ...] = ()
    """Empty, or for each row the factor by which its band is narrower than `half_width`."""
    sample_tightness: PerRow = 1.0
    uniform_tightness: PerRow = 1.0
    half_width: float = 0.0
    count: float = 0.0
    """How many of the surveyed block's rows it holds or, between passes, is expected to."""
    is_generous: bool = False
    """Whether it holds many more rows than a solver should get, to be screened again."""

    @classmethod
    def over_all_rows(cls, survey: Survey, curvature: Root) -> "Band":
        block, sketch = survey.block, survey.doubt_sketch(curvature)
        floor = curvature.rows * 0.2
        if sketch is None:
            return cls(block, survey, floor)
        tightness = partial(_tightness, sketch, block.design.width / block.n_rows)
        columns = (block.per_row(tightness),)
        return cls(
            block, survey, floor, columns, tightness(survey.sample), tightness(survey.uniform)
        )

    def over_same_rows(self, block: Block) -> "Band":
        """A fresh band for a block with the same design and another loss."""
        survey = self.survey.of_same_rows(block)
        return replace(self, block=block, survey=survey, half_width=0.0, is_generous=False)

    def positions(self, x: Array) -> Array:
        """Each row's residual at x, in half-widths of its own band."""
        return self.block.per_row(partial(_positions, x, self.half_width), *self.tightness)

    def sample_positions(self, residual: Array) -> Array:
        return residual * (self.sample_tightness / self.half_width)

    def aim(self, x: Array, count: float) -> None:
        """Size the band to hold about `count` rows at x, but never narrow it abruptly."""
        uniform, previous = self.survey.uniform, self.half_width
        sizes = np.abs(uniform.residual(x)) * self.uniform_tightness
        share = count / self.survey.block.n_rows
        measured = max(share, _LEAST_COUNT / sizes.size)
        width = order_statistic(sizes, measured) * share / measured
        if not previous:
            noise = 1e3 * order_statistic(uniform.take(slice(64)).rounding(x))
            width = width if width > noise else order_statistic(sizes[sizes > noise], share)
            width = width or noise or 1.0
        elif share < measured and count < self.count:
            width = min(max(previous * count / self.count, 0.6 * width), 1.5 * width)
        self.half_width = max(width, 0.1 * previous)
        self.count = count if self.half_width == width else self.count

    def around_ties(self, x: Array) -> "Band":
        """A band that holds the rows that x fits exactly, and hardly any others."""
        uniform = self.survey.uniform
        sizes, noise = np.abs(uniform.residual(x)), 1e3 * order_statistic(uniform.rounding(x))
        others = sizes[sizes > noise]
        n_tied = max(sizes.size - others.size - 2 * self.block.design.width, 0)
        half_width = max(1e-4 * order_statistic(others, 0.1), 1e3 * noise) or 1.0
        return replace(self, half_width=half_width, count=n_tied * self.block.n_rows / sizes.size)

    def model_of_sample(self, x: Array, most: float = 0.4) -> tuple[Array, list[Matrix]]:
        """The sample's gradient and curvature under a band that holds at `most` this share.

        Rows outside it get some curvature too, fading with distance, so that no step runs off.
        """
        survey, sample = self.survey, self.survey.sample
        share = min(max(2.0 * survey.rarer_side, 5 * sample.design.width / sample.n_rows), most)
        self.aim(x, share * survey.block.n_rows)
        position = self.sample_positions(sample.residual(x))
        distance = np.abs(position)
        nearness = np.where(distance < 1.0, 1.0, 0.3 * share / (distance + 1e-300))
        curvature = (sample.loss.upper - sample.loss.lower) * (0.5 / self.half_width) * nearness
        rows = root_of(survey.rows, weights=curvature).rows
        return smoothed_slopes(sample, position) @ survey.rows, [rows]

    def quadratic_model(self, x: Array) -> tuple[Array, list[Matrix]]:
        """One pass for the gradient, and rows whose Gram matrix is near the curvature."""
        block, half_width = self.block, self.half_width
        enough = max(30 * block.design.width + 300, block.n_rows // 200)
        stride = max(int(self.count / enough), 1)

        def summarise(piece: Block, tightness: Array | None = None) -> _Model:
            position = _positions(x, half_width, piece, tightness)
            inside = (np.abs(position) < 1.0).nonzero()[0]
            rows = inside[::stride]
            weights: PerRow = stride
            if tightness is not None:
                is_rare = tightness[inside] < _RARE  # thinning might leave none of them
                rows = np.concatenate((inside[is_rare], inside[~is_rare][::stride]))
                weights = np.where(tightness[rows] < _RARE, 1.0, stride) * tightness[rows]
            curved = piece.take(rows)
            curvature = (curved.loss.upper - curved.loss.lower) * (0.5 / half_width) * weights
            matrix = scale_rows(curved.design.to_matrix(), curvature**0.5)
            return piece.design.rmatvec(smoothed_slopes(piece, position)), inside.size, matrix

        gradient, self.count, matrix = block.fold(summarise, _merge_models, *self.tightness)
        return gradient, [matrix, self.floor]


def _tightness(sketch: Array, typical_leverage: float, piece: Block) -> Array:
    """One over the standard error of each fitted value, and less for the very smallest groups."""
    doubt = np.minimum(squared_norms(piece.design.matvec(sketch), 0), 1.0 / typical_leverage)
    return 1.0 / np.sqrt(0.5 + doubt * (0.5 + 20.0 * typical_leverage * doubt))


def _positions(x: Array, half_width: float, piece: Block, tightness: Array | None = None) -> Array:
    positions = piece.residual(x)
    positions *= 1.0 / half_width
    if tightness is not None:
        positions *= tightness
    return positions


def _merge_models(parts: Sequence[_Model]) -> _Model:
    gradients, counts, matrices = zip(*parts, strict=True)
    return np.sum(gradients, axis=0), sum(counts), root_of(*matrices).rows
