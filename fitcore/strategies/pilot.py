"""A quick fit that is near the optimum of a kinked loss, for row screening to start from.

Each kink is rounded over a band of residuals, which makes Newton's method apply: the gradient takes
one pass, and only rows inside the band have curvature. The band narrows as the steps shorten. A row
of high leverage, such as one of a rare category, is fitted less surely and so gets a wider band.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitcore.form.arrays import (
    Array,
    Matrix,
    order_statistic,
    scale_rows,
    spread,
    squared_norms,
    stack_rows,
    to_dense,
)
from fitcore.form.basis import Basis, basis_of
from fitcore.form.block import Block
from fitcore.form.form import Form
from fitcore.form.root import Root, root_of
from fitcore.strategies.newton import least_squares_model
from fitcore.strategies.subsolver import NoOptimum, Subsolver

_MOST_STEPS = 14
_SKETCH_WIDTH = 6


def rows_to_keep(block: Block) -> int:
    """About how many rows lie between a good pilot fit and the optimum."""
    width = block.design.width
    return int(4 * width + 0.9 * (block.n_rows * width) ** 0.5)


def smoothed_slopes(block: Block, position: Array) -> Array:
    """Slopes that pass evenly from one tail's to the other's as `position` goes from −1 to 1."""
    lower, upper = block.loss.lower, block.loss.upper
    slopes = position * (0.5 * (upper - lower))
    slopes += 0.5 * (upper + lower)
    return np.clip(slopes, lower, upper, out=slopes)


@dataclass(slots=True)
class Band:
    """The rows of a block whose residual is within `half_width` of the kink."""

    block: Block
    tightness: tuple[Array, ...]
    """Empty, or for each row the factor by which its band is narrower than `half_width`."""
    half_width: float
    count: float
    """How many rows it is expected to hold."""

    def positions(self, x: Array) -> Array:
        """Each row's residual at x, in half-widths of its own band."""
        width = self.half_width
        return self.block.per_row(lambda *part: _positions(x, width, *part), *self.tightness)

    def resize(self, factor: float) -> None:
        self.half_width *= factor
        self.count = min(self.count * factor, self.block.n_rows)


def _positions(x: Array, half_width: float, piece: Block, tightness: Array | None = None) -> Array:
    positions = piece.residual(x)
    positions *= 1.0 / half_width
    if tightness is not None:
        positions *= tightness
    return positions


def pilot_fit(
    rest: Form, blocks: Sequence[Block], start: Array | None, solver: Subsolver
) -> tuple[Array, list[Band]]:
    """A point near the optimum of `rest` plus the blocks, and the rows to keep around it."""
    surveys = [_Survey(block) for block in blocks]
    x = rest.clip(_first_guess(surveys) if start is None else start)
    if all(survey.block.n_rows >= 6 * survey.sample.n_rows for survey in surveys):
        bands = [survey.band(survey.weighted_sample(), x, 0.4) for survey in surveys]
        x = _descend(rest, surveys, bands, x, solver, is_final=False)
        bands = [survey.band(survey.block, x, survey.share_in_doubt) for survey in surveys]
    else:
        bands = [survey.band(survey.block, x, 0.4) for survey in surveys]
    return _descend(rest, surveys, bands, x, solver, is_final=True), bands


class _Survey:
    """What a sample of a block says about its columns."""

    def __init__(self, block: Block) -> None:
        self.block = block
        width = block.design.width
        self.sample = block.sample(
            max(min(40 * width + 200, block.n_rows // 3), block.n_rows // 40)
        )
        n_sampled = self.sample.n_rows
        lower, upper = (
            spread(slope, 1).sum() for slope in (self.sample.loss.lower, self.sample.loss.upper)
        )
        self.share_below = float(upper / (upper - lower))
        """The share of residuals that are negative at the optimum, given an intercept."""
        self.rarer_side = min(self.share_below, 1.0 - self.share_below) or 0.5
        self.share_in_doubt = min(5.0 * (width * self.rarer_side / n_sampled) ** 0.5, 0.4)

        self.rows = self.sample.design.to_matrix()
        self.root = root_of(self.rows)
        self.sketch = self._leverage_sketch(basis_of(self.rows, np.ones(self.rows.shape[1], bool)))

    def _leverage_sketch(self, basis: Basis) -> Array | None:
        """Directions along which a row's squared length is its leverage over the mean leverage.

        None if the sample shows no row that stands out.
        """
        rank = max(self.root.pivots.size, 1)
        # A row that moves along a direction that no sampled row does is as rare as can be.
        boost = np.where(basis.unseen, np.where(basis.column_sizes > 0.0, 1e4, 1e30), rank**-0.5)
        mixing = _sketch_mixing(boost.size)
        if not basis.unseen.any():
            some = self.rows[:: max(self.rows.shape[0] // 1000, 1)]
            if squared_norms(some @ basis.transform, 1).max() < 3.0 * rank:
                return None
        return np.asarray(to_dense(basis.transform @ (boost[:, None] * mixing)).T)

    def weighted_sample(self) -> Block:
        weight = self.block.n_rows / self.sample.n_rows
        return Block(self.sample.design, self.sample.offset, self.sample.loss.weighted(weight))

    def band(self, block: Block, x: Array, share: float) -> Band:
        """The band of `block`, the whole or the sample, that holds about `share` of its rows."""
        share = min(share, 2.0 * self.rarer_side)
        share = min(max(share, 1.5 * rows_to_keep(block) / block.n_rows), 0.6)
        sizes = np.abs(self.sample.residual(x))
        noise = 1e3 * order_statistic(self.sample.take(slice(0, 64)).rounding(x))
        half_width = order_statistic(sizes, share)
        if half_width <= noise:  # ties
            half_width = order_statistic(sizes[sizes > noise], share) or noise or 1.0
        sketch, most = self.sketch, block.n_rows / block.design.width

        def tightness(piece: Block) -> Array:
            assert sketch is not None
            leverage = squared_norms(piece.design.matvec(sketch), 0)
            return np.asarray(np.sqrt(1.0 / np.minimum(0.4 + 0.6 * leverage, most)))

        columns = () if sketch is None else (block.per_row(tightness),)
        return Band(block, columns, half_width, share * block.n_rows)


def _sketch_mixing(size: int) -> Array:
    """A few columns that keep a vector's length on average."""
    if size <= _SKETCH_WIDTH:
        return np.eye(size)
    angles = np.outer(np.arange(1.0, size + 1.0) ** 2, np.arange(1.0, _SKETCH_WIDTH + 1.0))
    return np.asarray(np.cos(angles) * (2.0 / _SKETCH_WIDTH) ** 0.5)


def _first_guess(surveys: Sequence[_Survey]) -> Array:
    """Least squares with outliers pulled in, shifted to the quantile that each block asks for."""
    root = _joint_root([survey.root.rows for survey in surveys], surveys[0].root)
    x = np.zeros(root.norms.size)

    def fitted(targets: Sequence[Array]) -> Array:
        moments = sum(t @ survey.rows for t, survey in zip(targets, surveys, strict=True))
        return root.solve(root.solve_transposed(np.asarray(moments)))

    for spreads in (6.0, 2.0):
        targets = []
        for survey in surveys:
            residual = survey.sample.residual(x)
            middle = order_statistic(residual)
            reach = spreads * order_statistic(np.abs(residual - middle), 0.6)
            if spreads == 2.0 and 0.0 < survey.share_below < 1.0:
                shift = order_statistic(residual, survey.share_below) - middle
            else:
                shift = 0.0
            targets.append(np.clip(residual, middle - reach, middle + reach) + shift)
        x -= fitted(targets)
    return x


def _joint_root(parts: Sequence[Matrix], only: Root) -> Root:
    return only if len(parts) == 1 else root_of(stack_rows(parts))


def _descend(
    rest: Form,
    surveys: Sequence[_Survey],
    bands: Sequence[Band],
    x: Array,
    solver: Subsolver,
    *,
    is_final: bool,
) -> Array:
    """Take Newton steps, narrowing the bands in place, until more would not pay."""
    counts = [np.inf] * len(bands)
    narrowing = [1.0] * len(bands)
    for _ in range(_MOST_STEPS):
        solver.check_clock(x)
        models = [_model(band, survey, x) for band, survey in zip(bands, surveys, strict=True)]
        gradient = np.asarray(sum(gradient for gradient, _ in models))
        step = _minimise(rest, [rows for _, parts in models for rows in parts], gradient, x, solver)
        moves = [
            _typical_move(survey, step) / band.half_width
            for band, survey in zip(bands, surveys, strict=True)
        ]
        x = x + step * min(1.0, 2.0 / max(*moves, 1e-300))

        is_done = True
        for index, (band, move) in enumerate(zip(bands, moves, strict=True)):
            wanted = rows_to_keep(band.block) / max(band.count, 1.0)
            is_tied = narrowing[index] <= 0.4 and band.count > 0.8 * counts[index] and move < 0.5
            if not is_final:
                is_done &= move < 0.4
            elif not is_tied:
                is_done &= wanted > 0.2 and move < 0.4 * wanted
            counts[index] = band.count
            narrowing[index] = 1.0 if is_tied else min(max(wanted, 2.0 * move, 0.2), 2.0)
        for band, factor, count in zip(bands, narrowing, counts, strict=True):
            wanted = rows_to_keep(band.block) / max(count, 1.0)
            band.resize(min(wanted, 4.0) if is_done and factor != 1.0 else factor)
        if is_done:
            break
    return x


def _typical_move(survey: _Survey, step: Array) -> float:
    move = survey.root.rows @ step
    return float(move @ move / survey.sample.n_rows) ** 0.5


def _model(band: Band, survey: _Survey, x: Array) -> tuple[Array, list[Matrix]]:
    """One pass for the smoothed gradient, and rows whose Gram matrix is near its curvature."""
    half_width = band.half_width
    stride = max(
        int(band.count / max(30 * band.block.design.width + 300, band.block.n_rows // 200)), 1
    )

    def summarise(piece: Block, tightness: Array | None = None) -> tuple[Array, int, Matrix]:
        position = _positions(x, half_width, piece, tightness)
        inside = (np.abs(position) < 1.0).nonzero()[0]
        rows, weight = inside[::stride], stride / half_width
        if tightness is not None:
            # Thinning would lose the few rows that a rare column has.
            is_rare = tightness[inside] < 0.5
            rows = np.concatenate((inside[is_rare], inside[~is_rare][::stride]))
            weight = np.where(tightness[rows] < 0.5, 1.0, stride) * tightness[rows] / half_width
        curved = piece.take(rows)
        curvature = 0.5 * (curved.loss.upper - curved.loss.lower) * weight
        matrix = scale_rows(curved.design.to_matrix(), curvature**0.5)
        return piece.design.rmatvec(smoothed_slopes(piece, position)), inside.size, matrix

    def merge(parts: Sequence[tuple[Array, int, Matrix]]) -> tuple[Array, int, Matrix]:
        gradients, counts, matrices = zip(*parts, strict=True)
        return sum(gradients), sum(counts), root_of(stack_rows(matrices)).rows

    gradient, band.count, matrix = band.block.fold(summarise, merge, *band.tightness)
    # A little of the sample's curvature keeps a direction that the band misses from running off.
    loss = band.block.sample(64).loss if type(band.block) is Block else survey.sample.loss
    slope = 0.5 * float(spread(loss.upper - loss.lower, 1).mean())
    floor = (
        0.03 * (band.count + band.block.design.width) * slope / half_width / survey.sample.n_rows
    )
    return gradient, [matrix, survey.root.rows * floor**0.5]


def _minimise(
    rest: Form, rows: list[Matrix], gradient: Array, x: Array, solver: Subsolver
) -> Array:
    """The step to the optimum of `rest` plus a quadratic with this gradient and these rows."""
    if rest.blocks or rest.kinked_variables.any():
        model = least_squares_model(root_of(stack_rows(rows)), gradient, x)
        try:
            return solver.solve(replace(rest, blocks=(*rest.blocks, model)), x).x - x
        except NoOptimum as claim:
            if claim.is_infeasible:
                raise
            return np.zeros(x.size)
    if rest.l2.any():
        rows = [*rows, np.diag(np.sqrt(rest.l2))]
    root = root_of(stack_rows(rows))
    return -root.solve(root.solve_transposed(gradient + rest.linear + rest.l2 * x))
