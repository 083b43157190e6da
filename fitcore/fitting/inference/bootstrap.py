"""The bootstrap: refit to rows, or clusters of them, drawn with replacement.

A replicate is the distinct rows that were drawn, weighted by how often, and starts from the full
fit. Each has its own random stream, so the result does not depend on who computes it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fitcore.data.table import listing
from fitcore.errors import InfeasibleError, SolveError, UnboundedError
from fitcore.fitting.formulation import Formulation, Training
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.inference.shortcut import Shortcut
from fitcore.fitting.options import Options
from fitcore.fitting.quantiles import solve_together
from fitcore.fitting.resampling.workers import on_workers
from fitcore.fitting.subset import solve_best_subset
from fitcore.form.arrays import Array, Indices, Mask, pick, squared_norms
from fitcore.form.design import Design
from fitcore.form.root import root_of
from fitcore.output.text import progress_meter
from fitcore.solve import Result, solve

_REPLICATES_PER_TASK = 10
_FAILURES = {
    UnboundedError: "had no finite optimum",
    InfeasibleError: "could not meet the rules",
    SolveError: "could not be certified",
}


@dataclass(frozen=True, slots=True)
class Spread:
    errors: Array
    failed: int
    notes: tuple[str, ...]


def bootstrap(
    sample: Sample,
    clusters: Indices | None,
    replicates: int,
    seed: int,
    n_jobs: int | None,
    *,
    threads: bool,
) -> Spread:
    numbers = range(replicates)
    tasks = [numbers[k : k + _REPLICATES_PER_TASK] for k in numbers[::_REPLICATES_PER_TASK]]
    # A fresh Sample leaves its cached arrays behind when it is sent to a worker.
    work = partial(_replicates, replace(sample), shortcuts_of(sample), clusters, seed)
    outcomes: list[Array | str] = []
    with progress_meter("bootstrap", replicates, None) as report:
        for batch in on_workers(work, tasks, n_jobs, threads=threads):
            outcomes += batch
            report(len(outcomes))
    return _spread(sample, outcomes)


def _spread(sample: Sample, outcomes: list[Array | str]) -> Spread:
    total = len(outcomes)
    failures = Counter(outcome for outcome in outcomes if isinstance(outcome, str))
    notes = [
        f"{count:,} of {total:,} replicates failed and were left out: they {reason}."
        for reason, count in failures.items()
    ]
    draws = np.reshape([x for x in outcomes if not isinstance(x, str)], (-1, *sample.x.shape))
    is_missing = np.isnan(draws[:, 0])
    if n_partial := int(is_missing.any(axis=1).sum()):
        names = listing([sample.names[k] for k in np.flatnonzero(is_missing.any(axis=0))])
        notes.append(
            f"{n_partial:,} of {total:,} replicates failed to draw the rows that determine "
            f"{names}, and were left out of those errors."
        )
    if (~is_missing).sum(axis=0).min() < max(total / 2, 2):
        raise Unavailable(" ".join(["Too few bootstrap replicates are usable.", *notes]))
    errors = np.nanstd(draws - sample.x, axis=0, ddof=1)
    # Replicates that all agree differ by rounding, which moves no prediction.
    sizes = np.sqrt(squared_norms(sample.matrix, 0))
    errors[errors * sizes <= 0.1 * np.median(sample.noise)] = 0.0
    return Spread(errors, failures.total() + n_partial, tuple(notes))


def _replicates(
    sample: Sample,
    shortcuts: list[Shortcut],
    clusters: Indices | None,
    seed: int,
    numbers: range,
) -> list[Array | str]:
    n_units = sample.training.design.n_rows if clusters is None else int(clusters.max()) + 1
    outcomes = []
    for number in numbers:
        drawn = np.random.default_rng([seed, number]).integers(n_units, size=n_units)
        counts = np.bincount(drawn, minlength=n_units).astype(float)
        outcomes.append(
            replicate(sample, shortcuts, counts if clusters is None else counts[clusters])
        )
    return outcomes


def replicate(sample: Sample, shortcuts: list[Shortcut], counts: Array) -> Array | str:
    """The parameters, with NaN for those that the drawn rows leave open; or why there are none."""
    quick = [shortcut.refit(counts) for shortcut in shortcuts]
    if quick and all(x is not None for x in quick):
        return np.array(quick)
    rows = _repeated(sample.training, counts)
    try:
        results = _refit(sample, rows)
    except (UnboundedError, InfeasibleError, SolveError) as error:
        return next(text for kind, text in _FAILURES.items() if isinstance(error, kind))
    x = np.array([result.x[: rows.design.width] for result in results])
    x[:, _undetermined(sample, rows.design, results[0])] = np.nan
    return x


def shortcuts_of(sample: Sample) -> list[Shortcut]:
    """One for every level, or none."""
    if not _is_plain(sample.options):
        return []
    found = [s for k in range(len(sample.levels)) if (s := Shortcut.of(sample, k))]
    return found if len(found) == len(sample.levels) else []


def _is_plain(options: Options) -> bool:
    """Whether the loss alone decides the fit."""
    is_penalised = np.any(options.l1) or np.any(options.l2)
    return not (
        is_penalised
        or options.constraints
        or options.noncrossing
        or options.max_features is not None
    )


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
    if sample.options.noncrossing:
        return solve_together(levels, sample.settings)
    if sample.options.max_features is not None:
        return [solve_best_subset(levels[0], sample.settings)]
    return [
        solve(level.form, sample.settings, level, x if x.size == level.form.n_variables else None)
        for level, x in zip(levels, sample.x, strict=True)
    ]


def _undetermined(sample: Sample, design: Design, result: Result) -> Mask:
    """The parameters that a replicate's rows leave open, as when it drew none of a rare level."""
    is_open = np.zeros(design.width, bool)
    if not _is_plain(sample.options):
        # Penalties and rules settle every coefficient, but that of an absent column means nothing.
        is_empty = squared_norms(design.matrix, 0) == 0.0
        if is_empty.any():
            is_empty &= squared_norms(sample.training.design.matrix, 0) > 0.0
        is_open[int(design.intercept) :] = is_empty
    elif result.redundant.size:
        # Without its reference level, say, a category's other levels and the intercept all shift.
        root = root_of(design.to_matrix())
        for column in np.setdiff1d(np.arange(design.width), root.pivots):
            is_open |= (
                np.abs(root.solve(root.rows[:, column])) * root.norms > 1e-7 * root.norms[column]
            )
            is_open[column] = True
    return is_open
