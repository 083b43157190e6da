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
from fitcore.strategies.band import Band, rows_to_keep, smoothed_slopes
from fitcore.strategies.newton import least_squares_model
from fitcore.strategies.rows import Selection
from fitcore.strategies.subsolver import NoOptimum, Stage, Subsolver
from fitcore.strategies.survey import Survey

_MOST_STEPS = 12
_MOST_STEPS_ON_SAMPLE = 5
_LEAST_CELLS_FOR_TWICE = 1_500_000
_MOST_CELLS_COPIED = 20_000_000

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
        surveys = [Survey(block) for block in blocks]
        x = _first_guess(surveys) if start is None else start
        on_samples = _Descent(rest, [Band(survey.sample, survey) for survey in surveys], solver)
        x, curvatures = on_samples.settle(x, is_warm=start is not None)
        bands = [Band.over_all_rows(s, root) for s, root in zip(surveys, curvatures, strict=True)]
    for band in bands:
        # A band keeps its design alive, so no other can take its id.
        if solver.bands is not None and type(band.block) is Block:
            solver.bands[id(band.block.design)] = band
    return _Descent(rest, bands, solver).close_in(x), bands


def _first_guess(surveys: Sequence[Survey]) -> Array:
    """Least squares with outliers pulled in, shifted to the quantile that each block asks for."""
    roots = [survey.root for survey in surveys]
    root = roots[0] if len(roots) == 1 else root_of(*(root.rows for root in roots))
    x = np.zeros(root.norms.size)
    for is_last in (False, True):
        moments = np.zeros(x.size)
        for survey in surveys:
            residual = survey.sample.residual(x)
            clipped, middle = winsorised(residual, 2.0 if is_last else 6.0, 0.6)
            if is_last and 0.0 < survey.share_below < 1.0 and survey.share_below != 0.5:
                clipped += order_statistic(residual, survey.share_below) - middle
            moments += (clipped * survey.weights) @ survey.rows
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
                is_settled = max(moves) < 0.5
            if is_settled:
                break
        curvatures = [root_of(*rows) for _, rows in models]
        # A very large sample can do better than a wide band lets it, which saves a whole pass.
        if (share := max(band.survey.share_in_doubt for band in self.bands)) < 0.06:
            x, _ = self._step(x, [band.model_of_sample(x, 2.0 * share) for band in self.bands])
        return x, curvatures

    def close_in(self, x: Array) -> Array:
        """Take steps on all the rows until the optimum should lie within `rows_to_keep` of x."""
        bands = self.bands
        for band in bands:
            band.aim(
                x, max(band.survey.share_in_doubt * band.block.n_rows, rows_to_keep(band.block))
            )
        suspects_ties = any(band.survey.has_common_value for band in bands)
        for step_number in range(_MOST_STEPS):
            self.solver.check_clock(x)
            is_time_to_ask = step_number == (0 if suspects_ties else 6)
            if is_time_to_ask and (balanced := self._balance_ties(x)) is not None:
                return balanced
            x, moves = self._step(x, [band.quadratic_model(x) for band in bands])
            if all(_is_close(band, move) for band, move in zip(bands, moves, strict=True)):
                break
            hands_over = max(moves) < 0.5 and all(_is_worth_screening_twice(b) for b in bands)
            for band, move in zip(bands, moves, strict=True):
                shrunk = band.count * min(max(1.2 * move, 0.4 if hands_over else 0.15), 1.2)
                band.aim(x, max(shrunk, rows_to_keep(band.block)))
                band.is_generous = hands_over
            if hands_over:
                return x
        for band in bands:
            band.aim(x, rows_to_keep(band.block))
        return x

    def _exact_on_samples(self, x: Array) -> Array | None:
        samples = (band.survey.sample for band in self.bands)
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
        for _ in range(8):
            x, moves = descent._step(x, [band.quadratic_model(x) for band in narrow])
            if max(moves) > 3.0:
                break
            if (
                sum(move * band.count for band, move in zip(narrow, moves, strict=True))
                < 0.2 * wanted
            ):
                for band, found in zip(self.bands, narrow, strict=True):
                    band.half_width, band.count = found.half_width, found.count
                return x
        return None

    def _step(self, x: Array, models: Sequence[_Model]) -> tuple[Array, list[float]]:
        """A damped Newton step, and how far it would move the rows of each band, in half-widths."""
        gradient = sum((gradient for gradient, _ in models), np.zeros(x.size))
        if self.last is not None:
            step, before, expected = self.last
            if (met := (gradient - before) @ step) > 1.5 * expected:
                self.overshoots = [*self.overshoots[-2:], (gradient - before)[None] / met**0.5]
        rows = [*(part for _, parts in models for part in parts), *self.overshoots]
        step, descent = self._newton_step(x, gradient, rows)

        moves = [band.survey.rows @ step for band in self.bands]
        sizes = [
            # The rows that move most may be a whole category, which must not be left behind.
            0.5 * order_statistic(np.abs(band.sample_positions(move)), 0.97)
            for band, move in zip(self.bands, moves, strict=True)
        ]
        length = self._step_length(x, moves, descent) if max(sizes) > 0.3 else 1.0
        self.last = length * step, gradient, length**2 * descent
        return x + length * step, sizes

    def _step_length(self, x: Array, moves: Sequence[Array], descent: float) -> float:
        """Shorten a step until, on the samples, the slope along it has not risen far past zero."""
        residuals = [band.survey.sample.residual(x) for band in self.bands]

        def slope(length: float) -> float:
            return sum(
                float(
                    smoothed_slopes(band.survey.sample, band.sample_positions(r + length * m)) @ m
                )
                for band, r, m in zip(self.bands, residuals, moves, strict=True)
            )

        length, at_start = 1.0, slope(0.0)
        for _ in range(8):
            if (rise := slope(length) - at_start) <= 1.5 * descent:
                break
            length *= max(descent / rise, 0.2)
        return length

    def _newton_step(self, x: Array, gradient: Array, rows: list[Matrix]) -> tuple[Array, float]:
        """The step to the optimum of `rest` plus a quadratic, and the curvature along that step."""
        rest, ridge = self.rest, self.rest.penalty.l2
        if not rest.blocks and not rest.kinked_variables.any():
            root = root_of(*rows, *([np.diag(np.sqrt(ridge))] if ridge.any() else []))
            half_step = root.solve_transposed(gradient + rest.linear + ridge * x)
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
    if not band.survey.is_even or band.survey.has_common_value:  # these take many steps to settle
        return False
    return band.count < 0.35 * block.n_rows and band.count * block.design.width < _MOST_CELLS_COPIED


def _is_close(band: Band, move: float) -> bool:
    wanted = rows_to_keep(band.block)
    return band.count < 6.0 * wanted and move * max(band.count, wanted) < 0.55 * wanted
