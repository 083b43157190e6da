"""A quick fit that is near the optimum of a kinked loss, for row screening to start from.

Each kink is rounded over a band of residuals, which makes Newton's method apply: the gradient takes
one pass, and only rows inside the band have curvature. The steps begin on a sample, and the band
narrows as they shorten.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fitcore.form.arrays import Array, Matrix, order_statistic, stack_rows
from fitcore.form.block import Block
from fitcore.form.form import Form
from fitcore.form.root import Root, root_of
from fitcore.strategies.band import Band, rows_to_keep, smoothed_slopes
from fitcore.strategies.newton import least_squares_model
from fitcore.strategies.subsolver import NoOptimum, Subsolver
from fitcore.strategies.survey import Survey

_MOST_STEPS = 20


def pilot_fit(
    rest: Form, blocks: Sequence[Block], start: Array | None, solver: Subsolver
) -> tuple[Array, list[Band]]:
    """A point near the optimum of `rest` plus the blocks, and the rows to keep around it."""
    surveys = [Survey(block) for block in blocks]
    x = _first_guess(surveys) if start is None else start
    bands = [Band(survey.sample, survey) for survey in surveys]
    x, curvatures = _settle_on_sample(rest, bands, x, solver, is_warm=start is not None)
    bands = [Band.over_all_rows(s, root) for s, root in zip(surveys, curvatures, strict=True)]
    return _close_in(rest, bands, x, solver), bands


def _first_guess(surveys: Sequence[Survey]) -> Array:
    """Least squares with outliers pulled in, shifted to the quantile that each block asks for."""
    roots = [survey.root for survey in surveys]
    root = roots[0] if len(roots) == 1 else root_of(stack_rows([root.rows for root in roots]))
    x = np.zeros(root.norms.size)
    for is_last in (False, True):
        moments = np.zeros(x.size)
        for survey in surveys:
            residual = survey.sample.residual(x)
            middle = order_statistic(residual)
            reach = (2.0 if is_last else 6.0) * order_statistic(np.abs(residual - middle), 0.6)
            clipped = np.minimum(np.maximum(residual, middle - reach), middle + reach)
            if is_last and 0.0 < survey.share_below < 1.0 and survey.share_below != 0.5:
                clipped += order_statistic(residual, survey.share_below) - middle
            moments += (clipped * survey.weights) @ survey.rows
        x -= root.solve(root.solve_transposed(moments))
    return x


def _settle_on_sample(
    rest: Form, bands: Sequence[Band], x: Array, solver: Subsolver, *, is_warm: bool
) -> tuple[Array, list[Root]]:
    """Fit the samples under a wide band. Also returns each one's curvature there."""
    for _ in range(_MOST_STEPS):
        for band in bands:
            survey = band.survey
            least = 5 * survey.root.pivots.size / survey.sample.n_rows
            share = min(max(2.0 * survey.rarer_side, least), 0.4)
            band.aim(x, share * survey.block.n_rows)
        models = [band.quadratic_model(x) for band in bands]
        if is_warm:
            break
        x, moves = _step(rest, bands, models, x, solver)
        if max(moves) < 0.5:
            break
    return x, [root_of(stack_rows(rows)) for _, rows in models]


def _close_in(rest: Form, bands: Sequence[Band], x: Array, solver: Subsolver) -> Array:
    """Take steps on all the rows until the optimum should lie within `rows_to_keep` of x."""
    for band in bands:
        survey = band.survey
        share = 4.0 * (survey.root.pivots.size * survey.rarer_side / survey.sample.n_rows) ** 0.5
        share = min(share, 0.4, 2.0 * survey.rarer_side)
        band.aim(x, max(share * band.block.n_rows, rows_to_keep(band.block)))
    suspects_ties = any(band.survey.has_common_value for band in bands)
    for step_number in range(_MOST_STEPS):
        solver.check_clock(x)
        is_time_to_ask = step_number == (0 if suspects_ties else 5)
        if is_time_to_ask and (balanced := _balance_ties(rest, bands, x, solver)) is not None:
            return balanced
        x, moves = _step(rest, bands, [band.quadratic_model(x) for band in bands], x, solver)
        if all(_is_close(band, move) for band, move in zip(bands, moves, strict=True)):
            break
        for band, move in zip(bands, moves, strict=True):
            shrunk = band.count * min(max(1.2 * move, 0.15), 1.0)
            band.aim(x, max(shrunk, rows_to_keep(band.block)))
    for band in bands:
        band.aim(x, rows_to_keep(band.block))
    return x


def _is_close(band: Band, move: float) -> bool:
    wanted = rows_to_keep(band.block)
    return band.count < 6.0 * wanted and move * max(band.count, wanted) < 0.5 * wanted


def _balance_ties(rest: Form, bands: Sequence[Band], x: Array, solver: Subsolver) -> Array | None:
    """The pilot fit if a large share of the rows lie on the optimum exactly; otherwise None.

    The sample's own optimum then lies on them too. About that point, a band too narrow to hold any
    other rows gives the tied ones slopes that balance.
    """
    try:
        x = solver.solve_as_is(
            rest.with_blocks((*rest.blocks, *(band.survey.sample for band in bands))), x
        ).x
    except NoOptimum:
        return None
    narrow = [band.around_ties(x) for band in bands]
    if sum(band.count for band in narrow) < sum(rows_to_keep(band.block) for band in bands):
        return None
    for _ in range(8):
        x, moves = _step(rest, narrow, [band.quadratic_model(x) for band in narrow], x, solver)
        imbalance = [
            move * b.count / rows_to_keep(b.block) for b, move in zip(narrow, moves, strict=True)
        ]
        if max(moves) > 3.0:
            break
        if max(imbalance) < 0.2:
            for band, found in zip(bands, narrow, strict=True):
                band.half_width, band.count = found.half_width, found.count
            return x
    return None


def _step(
    rest: Form,
    bands: Sequence[Band],
    models: Sequence[tuple[Array, list[Matrix]]],
    x: Array,
    solver: Subsolver,
) -> tuple[Array, list[float]]:
    """A damped Newton step, and how far it moves a typical row of each band, in half-widths."""
    gradient = sum((gradient for gradient, _ in models), np.zeros(x.size))
    rows = [part for _, parts in models for part in parts]
    step, descent = _newton_step(rest, rows, gradient, x, solver)
    moves = [band.survey.rows @ step for band in bands]
    shifts = [band.sample_positions(move) for band, move in zip(bands, moves, strict=True)]
    sizes = [1.25 * float(np.abs(shift).mean()) for shift in shifts]
    length = _step_length(bands, x, moves, descent) if max(sizes) > 0.3 else 1.0
    return x + length * step, [size * length**0.5 for size in sizes]


def _step_length(bands: Sequence[Band], x: Array, moves: Sequence[Array], descent: float) -> float:
    """Shorten a step until, on the samples, the slope along it has not risen far past zero."""
    residuals = [band.survey.sample.residual(x) for band in bands]

    def slope(length: float) -> float:
        return sum(
            smoothed_slopes(band.survey.sample, band.sample_positions(r + length * move)) @ move
            for band, r, move in zip(bands, residuals, moves, strict=True)
        )

    length, at_start = 1.0, slope(0.0)
    for _ in range(8):
        if (rise := slope(length) - at_start) <= 1.4 * descent:
            break
        length *= max(descent / rise, 0.2)
    return length


def _newton_step(
    rest: Form, rows: list[Matrix], gradient: Array, x: Array, solver: Subsolver
) -> tuple[Array, float]:
    """The step to the optimum of `rest` plus a quadratic, and its curvature along that step."""
    if not rest.blocks and not rest.kinked_variables.any():
        root = root_of(stack_rows([*rows, np.diag(np.sqrt(rest.l2))] if rest.l2.any() else rows))
        half_step = root.solve_transposed(gradient + rest.linear + rest.l2 * x)
        return -root.solve(half_step), float(half_step @ half_step)
    root = root_of(stack_rows(rows))
    model = replace(rest, blocks=(*rest.blocks, least_squares_model(root, gradient, x)))
    try:
        step = solver.solve(model, x).x - x
    except NoOptimum as claim:
        if claim.is_infeasible:
            raise
        step = np.zeros(x.size)
    return step, float(np.sum((root.rows @ step) ** 2) + rest.l2 @ step**2)
