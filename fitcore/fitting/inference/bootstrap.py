"""The bootstrap: refit to rows, or clusters of them, drawn with replacement.

A replicate is the distinct rows that were drawn, weighted by how often, and starts from the full
fit. Where a cluster has columns of its own, a draw without it would leave those open, so the
clusters get random weights instead (Rubin, 1981). Each replicate has its own random stream, so the
result does not depend on who computes it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from fitcore.data.table import listing
from fitcore.errors import InfeasibleError, SolveError, UnboundedError
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.inference import NOISE_IN_A_DIRECTION, Unavailable
from fitcore.fitting.inference.covariance import Covariance, Spread
from fitcore.fitting.inference.leverage import InverseRoot
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.inference.sparsity import kernel_density
from fitcore.fitting.resampling import on_workers, threads_pay
from fitcore.fitting.solving import solve_levels
from fitcore.fitting.training import Training
from fitcore.form.arrays import (
    Array,
    Mask,
    order_statistic,
    pick,
    scale_rows,
    squared_norms,
)
from fitcore.form.block import Block, join
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.output.text import progress_meter
from fitcore.solve.driver import solve
from fitcore.solve.result import Result
from fitcore.solve.settings import Settings
from fitcore.strategies.screening import Screen, solve_screened

_REPLICATES_PER_TASK = 10
_FAILURES = {
    UnboundedError: "had no finite optimum",
    InfeasibleError: "could not meet the rules",
    SolveError: "could not be certified",
}
_FEWEST_ROWS_PER_COLUMN = 200
_FEWEST_SCREENED_CELLS_FOR_THREADS = 800_000  # below it, a replicate mostly holds Python's lock
_FAR = 1e100


@dataclass(frozen=True, slots=True)
class WarmScreening:
    """Row screening for the replicates of a long quantile fit, with no need of a pilot fit.

    A Newton step from the full fit, whose curvature all replicates share, is near enough.
    """

    whole: Formulation
    matrix: Array
    x: Array
    slopes: Array
    """Of each row's loss at the full fit."""
    inverse: Array
    """The T with T·Tᵀ the inverse of the curvature."""
    reach: Array
    """How far each row's residual is expected to move after the Newton step."""
    settings: Settings

    @classmethod
    def of(cls, sample: Sample, index: int) -> Self | None:
        """The screening for `sample.levels[index]` of a fit with no rules or penalty, if any."""
        training, options = sample.training, sample.levels[index]
        n_rows, width = training.design.n_rows, training.design.width
        if not (
            options.family.level is not None
            and n_rows >= _FEWEST_ROWS_PER_COLUMN * width
            and sample.settings.reduce
            and training.design.is_dense
        ):
            return None
        level = options.family.level
        matrix, residual = sample.matrix, sample.residuals[index]
        weights = 1.0 if training.weights is None else training.weights
        try:
            root = InverseRoot.of(matrix, weights * kernel_density(residual, level, sample.counts))
        except Unavailable:
            return None
        if root.is_open.any():
            return None
        inverse = root.matrix
        errors = np.sqrt(squared_norms(matrix @ inverse, 1)) + 1e-300
        share = min(1.5 * (width / n_rows) ** 0.5, 0.3)
        reach = errors * order_statistic(np.abs(residual) / errors, share) + 1e-300
        slopes = np.where(np.abs(residual) <= sample.noise, 0.0, (residual < 0.0) - level)
        whole = Formulation(training, options)
        return cls(whole, matrix, sample.x[index], slopes, inverse, reach, sample.settings)

    def refit(self, counts: Array) -> list[Array | None]:
        """The optimum for each row of `counts`; None where it takes a solve of all the rows."""
        (rows,), weights = self.whole.form.data, self.whole.training.weights
        # Ties leave the full fit's own slopes out of balance, so only their change is used.
        slopes = self.slopes if weights is None else self.slopes * weights
        pulls = scale_rows(self.matrix, slopes)
        changes = counts @ pulls - slopes @ self.matrix
        starts = self.x - changes @ self.inverse @ self.inverse.T
        block = rows.with_design(Design(self.matrix))
        return [
            self._solve(block.with_loss(rows.loss.weighted(drawn)), drawn, start)
            for drawn, start in zip(counts, starts, strict=True)
        ]

    def _solve(self, block: Block, counts: Array, start: Array) -> Array | None:
        position = block.residual(start)
        position /= self.reach
        position += (counts == 0.0) * _FAR  # rows that were not drawn stay outside the band
        screen = Screen.of(block, position)

        def certified(smaller: Form) -> Point:
            one_block = smaller.with_blocks([join(smaller.blocks)])  # each block costs a check
            result = solve(one_block, self.settings, self.whole, start)
            if result.redundant.size:
                raise SolveError("The rows near the fit leave a coefficient open.")
            return smaller.point(result.x)

        try:
            return solve_screened(Form.over(start.size), [screen], start, certified)[0].x
        except SolveError:
            return None


def bootstrap(
    sample: Sample, replicates: int, seed: int, n_jobs: int | None, backend: str
) -> Spread:
    numbers = range(replicates)
    tasks = [numbers[k : k + _REPLICATES_PER_TASK] for k in numbers[::_REPLICATES_PER_TASK]]
    screenings, threads = screenings_of(sample), threads_pay(sample.training.design, backend)
    if n_jobs is None and screenings and sample.matrix.size < _FEWEST_SCREENED_CELLS_FOR_THREADS:
        threads = False
    # A fresh Sample leaves its cached arrays behind when it is sent to a worker.
    work = partial(_replicates, replace(sample), screenings, seed, reweighs(sample))
    outcomes: list[Array | str] = []
    with progress_meter("bootstrap", replicates, None) as report:
        for batch in on_workers(work, tasks, n_jobs, threads=threads):
            outcomes += batch
            report(len(outcomes))
    return _spread(sample, outcomes)


def reweighs(sample: Sample) -> bool:
    """Whether the rows or clusters get random weights, rather than being drawn."""
    return bool(sample.effects or (sample.clusters and sample.is_nested.any()))


def _spread(sample: Sample, outcomes: list[Array | str]) -> Spread:
    total = len(outcomes)
    failures = Counter(outcome for outcome in outcomes if isinstance(outcome, str))
    notes = [
        f"{count:,} of {total:,} replicates failed and were left out: they {reason}."
        for reason, count in failures.items()
    ]
    draws = np.reshape(
        [x for x in outcomes if not isinstance(x, str)], (-1, *sample.estimates.shape)
    )
    enough = max(total / 2, 2)
    if len(draws) < enough:
        raise Unavailable(" ".join(["Too few bootstrap replicates are usable.", *notes]))
    is_usable = (~np.isnan(draws[:, 0])).sum(axis=0) >= enough
    is_missing = np.isnan(draws[:, 0]) & is_usable
    if n_partial := int(is_missing.any(axis=1).sum()):
        names = listing([sample.names[k] for k in np.flatnonzero(is_missing.any(axis=0))])
        notes.append(
            f"{n_partial:,} of {total:,} replicates failed to draw the rows that determine "
            f"{names}, and were left out of those errors."
        )
    errors = np.full(sample.estimates.shape, np.nan)
    errors[:, is_usable] = np.nanstd((draws - sample.estimates)[..., is_usable], axis=0, ddof=1)
    # Replicates that all agree differ by rounding, which moves no prediction.
    sizes = np.sqrt(squared_norms(sample.matrix, 0))
    errors[errors * sizes <= 0.1 * np.median(sample.noise)] = 0.0
    covariance = partial(Covariance.of_draws, (draws - sample.estimates).reshape(len(draws), -1))
    return Spread(errors, covariance, None, failures.total() + n_partial, tuple(notes))


def _replicates(
    sample: Sample, screenings: list[WarmScreening], seed: int, reweigh: bool, numbers: range
) -> list[Array | str]:
    streams = (np.random.default_rng([seed, number]) for number in numbers)
    return refit_all(sample, screenings, np.array([_draw(sample, s, reweigh) for s in streams]))


def _draw(sample: Sample, random: np.random.Generator, reweigh: bool) -> Array:
    """What each row's weight is multiplied by. Two ways to cluster multiply (Owen, 2007)."""

    def of_units(count: int) -> Array:
        if reweigh:
            return random.exponential(size=count)
        return np.bincount(random.integers(count, size=count), minlength=count).astype(float)

    if sample.clusters:
        ways = zip(sample.n_clusters, sample.clusters, strict=True)
        return np.asarray(np.prod([of_units(count)[way] for count, way in ways], axis=0))
    if isinstance(counts := sample.counts, np.ndarray):
        if reweigh:
            return random.gamma(counts) / counts
        return np.asarray(random.multinomial(sample.n_observations, counts / counts.sum()) / counts)
    return of_units(sample.n_observations)


def refit_all(sample: Sample, screenings: list[WarmScreening], counts: Array) -> list[Array | str]:
    """A replicate for each row of `counts`, which says how often each row was drawn."""
    by_level = [screening.refit(counts) for screening in screenings]
    return [
        np.array(quick) if quick and all(x is not None for x in quick) else _replicate(sample, own)
        for own, *quick in zip(counts, *by_level, strict=True)
    ]


def _replicate(sample: Sample, counts: Array) -> Array | str:
    """The parameters, with NaN for those that the drawn rows leave open; or why there are none."""
    rows = _repeated(sample.training, counts)
    try:
        results = _refit(sample, rows)
    except (UnboundedError, InfeasibleError, SolveError) as error:
        return next(text for kind, text in _FAILURES.items() if isinstance(error, kind))
    x = np.array([result.x[: sample.width] for result in results])
    if sample.effects is None:  # random weights leave nothing open
        x[:, _undetermined(sample, rows.design, results[0])] = np.nan
    return x


def screenings_of(sample: Sample) -> list[WarmScreening]:
    """One for every level, or none."""
    if not sample.options.is_plain:
        return []
    found = [s for k in range(len(sample.levels)) if (s := WarmScreening.of(sample, k))]
    return found if len(found) == len(sample.levels) else []


def _repeated(training: Training, counts: Array) -> Training:
    rows = (counts > 0).nonzero()[0]
    weights = counts[rows] * (1.0 if training.weights is None else training.weights[rows])
    return replace(
        training,
        design=training.design.take_rows(rows),
        target=training.target[rows],
        offset=pick(training.offset, rows),
        weights=weights,
        total_weight=float(weights.sum()),
    )


def _refit(sample: Sample, rows: Training) -> list[Result]:
    levels = [Formulation(rows, level) for level in sample.levels]
    if sample.options.noncrossing or sample.options.max_features is not None:
        return solve_levels(levels, sample.options, sample.settings)
    return [
        solve(level.form, sample.settings, level, x if x.size == level.form.n_variables else None)
        for level, x in zip(levels, sample.x, strict=True)
    ]


def _undetermined(sample: Sample, design: Design, result: Result) -> Mask:
    """The parameters that a replicate's rows leave open, as when it drew none of a rare level."""
    is_open = np.zeros(design.width, bool)
    if not sample.options.is_plain:
        # Penalties and rules settle every coefficient, but that of an absent column means nothing.
        is_empty = squared_norms(design.matrix, 0) == 0.0
        if is_empty.any():
            is_empty &= squared_norms(sample.training.design.matrix, 0) > 0.0
        is_open[int(design.intercept) :] = is_empty
    elif result.redundant.size:
        # Without its reference level, say, a category's other levels and the intercept all shift.
        is_open[:] = design.root().null_space(NOISE_IN_A_DIRECTION).any(axis=1)
    return is_open
