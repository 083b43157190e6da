"""A quick fit that is near the optimum of a kinked loss, for row screening to start from.

Each kink is rounded over a band of residuals, which makes Newton's method apply: the gradient takes
one pass, and only rows inside the band have curvature. The steps begin on a sample, and the band
narrows as they shorten.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fitcore.form.arrays import Array, Matrix, order_statistic, winsorised
from fitcore.form.block import Block
from fitcore.form.form import Form
from fitcore.form.root import Root, root_of
from fitcore.strategies.band import Band, Subsample, rows_to_keep
from fitcore.strategies.newton import MOST_RISE, least_squares_model
from fitcore.strategies.rows import Selection
from fitcore.strategies.subsolver import NoOptimum, Stage, Subsolver

_MOST_STEPS = 12
_MOST_STEPS_ON_SAMPLE = 5
_LEAST_CELLS_FOR_TWICE = 1_500_000
_MOST_CELLS_COPIED = 20_000_000
_MOST_SHARE_COPIED = 0.35
_CLIP_FIRST, _CLIP_LAST, _DEVIATION_SHARE = 6.0, 2.0, 0.6  # winsorising, for the first guess
_NARROW_SHARE = 0.06  # of the rows: a subsample that is this sure of the fit is worth one more step
_STEPS_BEFORE_TIES, _MOST_TIE_STEPS = 6, 8  # ties are the usual cause of slow progress
_UNBALANCED_SHARE = 0.2  # of the rows to keep: how many of the tied may still be on the move
_MOST_BACKTRACKS, _LEAST_BACKTRACK = 8, 0.2
_MOVE_QUANTILE = 0.97  # the rows that move most may be a category, which must not be left behind
# A step's moves, in bandwidths: short enough to need no line search, to stop, or too long for ties.
_SAFE_MOVE, _SETTLED_MOVE, _UNTIED_MOVE = 0.3, 0.5, 3.0
# The next band holds the last move with a margin, but narrows no faster than this.
_MARGIN, _LEAST_RATIO, _LEAST_FIRST_STAGE_RATIO = 1.2, 0.15, 0.4
# In multiples of the rows to keep: the most that the last band holds, and that its step passes.
_CLOSE_BAND, _CLOSE_MOVE = 6.0, 0.55

_Model = tuple[Array, list[Matrix]]
"""A gradient, and rows whose Gram matrix is the curvature."""


def pilot_fit(
    rest: Form, blocks: Sequence[Block], start: Array | None, solver: Subsolver
) -> tuple[Array, list[Band]]:
    """A point near the optimum of `rest` plus the blocks, and the rows to keep around it."""
    known = solver.bands or {}
    if start is not None and all(id(block.design) in known for block in blocks):
        x, bands = start, [known[id(block.design)].over_same_rows(block) for block in blocks]
    else:
        subsamples = [Subsample(block) for block in blocks]
        x = _first_guess(subsamples) if start is None else start
        on_samples = _Descent(
            rest, [Band(subsample.weighted, subsample) for subsample in subsamples], solver
        )
        x, curvatures = on_samples.settle(x, is_warm=start is not None)
        bands = [
            Band.over_all_rows(s, root) for s, root in zip(subsamples, curvatures, strict=True)
        ]
    for band in bands:
        # A band keeps its design alive, so no other can take its id.
        if solver.bands is not None and type(band.block) is Block:
            solver.bands[id(band.block.design)] = band
    return _Descent(rest, bands, solver).close_in(x), bands


def _first_guess(subsamples: Sequence[Subsample]) -> Array:
    """Least squares with outliers pulled in, shifted to the quantile that each block asks for."""
    roots = [subsample.root for subsample in subsamples]
    root = roots[0] if len(roots) == 1 else root_of(*(root.rows for root in roots))
    x = np.zeros(root.norms.size)
    for deviations, is_last in ((_CLIP_FIRST, False), (_CLIP_LAST, True)):
        moments = np.zeros(x.size)
        for subsample in subsamples:
            residual = subsample.weighted.residual(x)
            clipped, middle = winsorised(residual, deviations, _DEVIATION_SHARE)
            if is_last and 0.0 < subsample.share_below < 1.0 and subsample.share_below != 0.5:
                clipped += order_statistic(residual, subsample.share_below) - middle
            moments += (clipped * subsample.weights) @ subsample.rows
        x -= root.solve_normal(moments)
    return x


@dataclass(slots=True)
class _Descent:
    rest: Form
    bands: Sequence[Band]
    solver: Subsolver
    overshoots: list[Matrix] = field(default_factory=list)
    """Curvature that earlier steps met and their bands had not shown."""
    last: tuple[Array, Array, float] | None = None
    """The last step, the gradient before it, and the curvature that was expected along it."""

    def settle(self, x: Array, *, is_warm: bool) -> tuple[Array, list[Root]]:
        """Fit the samples under a wide band. Also returns each one's curvature there."""
        is_settled = is_warm
        for steps_left in reversed(range(_MOST_STEPS_ON_SAMPLE + 1)):
            if not steps_left and (exact := self._exact_on_samples(x)) is not None:
                x, is_settled = exact, True
            models = [band.model_of_sample(x) for band in self.bands]
            if not is_settled:
                x, moves = self._step(x, models)
                is_settled = max(moves) < _SETTLED_MOVE
            if is_settled:
                break
        curvatures = [root_of(*rows) for _, rows in models]
        # A very large sample can do better than a wide band lets it, which saves a whole pass.
        if (share := max(band.subsample.uncertain_share for band in self.bands)) < _NARROW_SHARE:
            x, _ = self._step(x, [band.model_of_sample(x, 2.0 * share) for band in self.bands])
        return x, curvatures

    def close_in(self, x: Array) -> Array:
        """Take steps on all the rows until the optimum should lie within `rows_to_keep` of x."""
        bands = self.bands
        for band in bands:
            n_uncertain = band.subsample.uncertain_share * band.block.n_rows
            band.resize(x, max(n_uncertain, rows_to_keep(band.block)))
        suspects_ties = any(band.subsample.has_point_mass for band in bands)
        for step_number in range(_MOST_STEPS):
            self.solver.check_clock(x)
            is_time_to_ask = step_number == (0 if suspects_ties else _STEPS_BEFORE_TIES)
            if is_time_to_ask and (balanced := self._balance_ties(x)) is not None:
                return balanced
            x, moves = self._step(x, [band.quadratic_model(x) for band in bands])
            if all(_is_close(band, move) for band, move in zip(bands, moves, strict=True)):
                break
            is_first_stage = max(moves) < _SETTLED_MOVE and all(
                map(_is_worth_screening_twice, bands)
            )
            least = _LEAST_FIRST_STAGE_RATIO if is_first_stage else _LEAST_RATIO
            for band, move in zip(bands, moves, strict=True):
                shrunk = band.count * min(max(_MARGIN * move, least), _MARGIN)
                band.resize(x, max(shrunk, rows_to_keep(band.block)))
                band.is_first_stage = is_first_stage
            if is_first_stage:
                return x
        for band in bands:
            band.resize(x, rows_to_keep(band.block))
        return x

    def _exact_on_samples(self, x: Array) -> Array | None:
        samples = (band.subsample.weighted for band in self.bands)
        try:
            form = self.rest.with_blocks((*self.rest.blocks, *samples))
            return self.solver.solve(form, x, Stage.CURVATURE).x
        except NoOptimum:
            return None

    def _balance_ties(self, start: Array) -> Array | None:
        """The pilot fit if a large share of the rows lie on the optimum exactly; otherwise None.

        The sample's own optimum then lies on them too. About that point, a band too narrow to hold
        any other rows gives the tied ones slopes that balance.
        """
        if (x := self._exact_on_samples(start)) is None:
            return None
        narrow = [band.around_ties(x) for band in self.bands]
        wanted = sum(rows_to_keep(band.block) for band in narrow)
        if sum(band.count for band in narrow) < wanted:
            return None
        descent = _Descent(self.rest, narrow, self.solver)
        for _ in range(_MOST_TIE_STEPS):
            x, moves = descent._step(x, [band.quadratic_model(x) for band in narrow])
            if max(moves) > _UNTIED_MOVE:
                break
            n_moved = sum(move * band.count for band, move in zip(narrow, moves, strict=True))
            if n_moved < _UNBALANCED_SHARE * wanted:
                for band, found in zip(self.bands, narrow, strict=True):
                    band.bandwidth, band.count = found.bandwidth, found.count
                return x
        return None

    def _step(self, x: Array, models: Sequence[_Model]) -> tuple[Array, list[float]]:
        """A damped Newton step, and how far it would move the rows of each band, in bandwidths."""
        gradient = sum((gradient for gradient, _ in models), np.zeros(x.size))
        if self.last is not None:
            step, before, expected = self.last
            if (met := (gradient - before) @ step) > MOST_RISE * expected:
                self.overshoots = [*self.overshoots[-2:], (gradient - before)[None] / met**0.5]
        rows = [*(part for _, parts in models for part in parts), *self.overshoots]
        step, descent = self._newton_step(x, gradient, rows)

        moves = [band.subsample.rows @ step for band in self.bands]
        sizes = [
            0.5 * order_statistic(np.abs(band.sample_positions(move)), _MOVE_QUANTILE)
            for band, move in zip(self.bands, moves, strict=True)
        ]
        length = self._step_length(x, moves, descent) if max(sizes) > _SAFE_MOVE else 1.0
        self.last = length * step, gradient, length**2 * descent
        return x + length * step, sizes

    def _step_length(self, x: Array, moves: Sequence[Array], descent: float) -> float:
        """Shorten a step until, on the samples, the slope along it has not risen far past zero."""
        residuals = [band.subsample.weighted.residual(x) for band in self.bands]

        def slope(length: float) -> float:
            parts = zip(self.bands, residuals, moves, strict=True)
            return sum(float(band.sample_slopes(r + length * m) @ m) for band, r, m in parts)

        length, at_start = 1.0, slope(0.0)
        for _ in range(_MOST_BACKTRACKS):
            if (rise := slope(length) - at_start) <= MOST_RISE * descent:
                break
            length *= max(descent / rise, _LEAST_BACKTRACK)
        return length

    def _newton_step(self, x: Array, gradient: Array, rows: list[Matrix]) -> tuple[Array, float]:
        """The step to the optimum of `rest` plus a quadratic, and the curvature along that step."""
        rest, ridge = self.rest, self.rest.penalty.l2
        if not rest.blocks and not rest.kinked_variables.any():
            root = root_of(*rows, *([np.diag(np.sqrt(ridge))] if ridge.any() else []))
            half_step = root.solve_transposed(
                gradient + rest.linear + rest.penalty.smooth_gradient(x)
            )
            return -root.solve(half_step), float(half_step @ half_step)
        root = root_of(*rows)
        model = rest.with_blocks((*rest.blocks, least_squares_model(root, gradient, x)))
        try:
            step = self.solver.solve(model, x).x - x
        except NoOptimum as claim:
            if claim.is_infeasible:
                raise
            step = np.zeros(x.size)
        return step, float(np.sum((root.rows @ step) ** 2) + ridge @ step**2)


def _is_worth_screening_twice(band: Band) -> bool:
    """Whether the remaining steps are better taken on a copy of the band than on all the rows."""
    block = band.block
    if isinstance(block, Selection) or block.n_rows * block.design.width < _LEAST_CELLS_FOR_TWICE:
        return False
    if (
        not band.subsample.is_even or band.subsample.has_point_mass
    ):  # these take many steps to settle
        return False
    is_narrow = band.count < _MOST_SHARE_COPIED * block.n_rows
    return is_narrow and band.count * block.design.width < _MOST_CELLS_COPIED


def _is_close(band: Band, move: float) -> bool:
    wanted = rows_to_keep(band.block)
    return (
        band.count < _CLOSE_BAND * wanted and move * max(band.count, wanted) < _CLOSE_MOVE * wanted
    )
