"""A sample of a long block that can stand in for it, and what it says of each row's influence."""

from copy import copy
from functools import cache

import numpy as np

from fitcore.form.arrays import (
    Array,
    Indices,
    order_statistic,
    spread,
    squared_norms,
    total,
)
from fitcore.form.block import Block, end_to_end
from fitcore.form.root import Root, root_of
from fitcore.strategies.rows import Selection

_SKETCH_WIDTH = 6
_MOST_LEVERAGE = 0.1
"""A sampled row with more than this is one of too few to speak for its kind."""


class Survey:
    """`uniform` is an even sample of the block. `sample` is weighted to stand for all of it.

    They have the same rows, unless some columns are rare. Then `sample` favours the rows that have
    them, so that it pins down every coefficient about equally well.
    """

    def __init__(self, block: Block) -> None:
        width, n_rows = block.design.width, block.n_rows
        self.block = block
        self.uniform = block.sample(max(min(40 * width + 200, n_rows // 4), n_rows // 50))
        self._adopt(self.uniform, n_rows / self.uniform.n_rows)
        self._places: Indices | None = None
        self._read_slopes()
        sketch, count = self._sketch(self._whitening()), self.uniform.n_rows
        leverages = squared_norms(sketch @ self.rows.T, 0) * (n_rows / count)
        if self.root.pivots.size < width or leverages.max() > _MOST_LEVERAGE + 6 * width / count:
            self._favour_rare_rows(sketch)

    def of_same_rows(self, block: Block) -> "Survey":
        """The survey of a block with the same design and another loss."""
        other = copy(self)
        other.block, other.uniform = block, block.sample(self.uniform.n_rows)
        rows = other.uniform if self._places is None else block.take(self._places)
        other.sample = rows.with_loss(rows.loss.weighted(self.weights))
        other._read_slopes()
        return other

    def _read_slopes(self) -> None:
        loss, count = self.uniform.loss, self.uniform.n_rows
        lower, upper = total(loss.lower, count), total(loss.upper, count)
        self.share_below = upper / (upper - lower)
        """The share of residuals that are negative at the optimum, given an intercept."""
        self.rarer_side = min(self.share_below, 1.0 - self.share_below) or 0.5

        if isinstance(self.block, Selection):  # its rows were chosen to lie around the fit
            self.rarer_side = 0.5

    @property
    def is_even(self) -> bool:
        """Whether `sample` has the rows of `uniform`."""
        return self._places is None

    @property
    def share_in_doubt(self) -> float:
        """The share of rows that may lie between the sample's optimum and the whole block's."""
        if isinstance(self.block, Selection):
            return 0.3
        share = 4.0 * (self.root.pivots.size * self.rarer_side / self.sample.n_rows) ** 0.5
        return float(min(share, 0.4, 2.0 * self.rarer_side))

    @property
    def has_common_value(self) -> bool:
        """Whether a twentieth of the target is one value, as zeros or a ceiling often are."""
        values = np.sort(spread(self.uniform.offset, 1))
        run = self.uniform.n_rows // 20 + 1
        return bool((values[run:] == values[:-run]).any()) and values[0] != values[-1]

    def doubt_sketch(self, curvature: Root) -> Array | None:
        """Directions along which a row's squared length says how unsure its fitted value is.

        That is its sandwich variance a·H⁻¹·AᵀA·H⁻¹·a under the curvature H, over that of a typical
        row. None if no row stands out.
        """
        root, inverse = self.root, curvature.inverse()
        directions = np.zeros((root.norms.size, root.norms.size))
        sandwich = inverse @ (inverse.T @ root.rows[:, curvature.pivots].T)
        directions[curvature.pivots[:, None], root.pivots] = sandwich
        rows = self.rows if self.is_even else self.uniform.design.to_matrix()
        doubts = squared_norms(rows[:: rows.shape[0] // 300 + 1] @ directions, 1)
        if self.is_even and doubts.max() < 4.0 * doubts.mean():
            return None
        return self._sketch(directions / (order_statistic(doubts[doubts > 0.0]) or 1.0) ** 0.5)

    def _adopt(self, rows: Block, weights: float | Array) -> None:
        self.sample = rows.with_loss(rows.loss.weighted(weights))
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
            # A row that moves in a direction that no sampled row does is as rare as can be.
            unseen = root.dependent
            directions[:, unseen] = root.null_space() * 1e4 / np.maximum(root.norms[unseen], 1e-30)
        return np.asarray((directions @ _mixing(size)).T)

    def _favour_rare_rows(self, sketch: Array) -> None:
        """Sample again, with chances in proportion to leverage: one pass."""
        count, n_rows = self.uniform.n_rows, self.block.n_rows
        per_leverage = count / self.block.design.width

        def some_rows(piece: Block) -> tuple[Block, Indices, Array]:
            leverages = squared_norms(piece.design.matvec(sketch), 0)
            chances = np.minimum(per_leverage * leverages + 0.25 * count / n_rows, 1.0)
            rows = np.diff(np.cumsum(chances).astype(np.intp), prepend=0).nonzero()[0]
            return piece.take(rows), rows + piece.first_row, chances[rows]

        parts, places, chances = zip(*self.block.scan(some_rows), strict=True)
        self._places = np.concatenate(places)
        self._adopt(end_to_end(parts), 1.0 / np.concatenate(chances))


@cache
def _mixing(size: int) -> Array:
    """A few columns that keep a vector's length on average."""
    if size <= _SKETCH_WIDTH:
        return np.eye(size)
    mixing = np.random.default_rng(0).normal(size=(size, _SKETCH_WIDTH))
    return np.asarray(mixing / np.linalg.norm(mixing, axis=1, keepdims=True))
