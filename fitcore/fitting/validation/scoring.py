"""Follow the path on each fold's training rows, and score it on the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fitcore.errors import FitcoreError, InputError
from fitcore.fitting.formulation import Classes
from fitcore.fitting.options import Request
from fitcore.fitting.resampling.workers import on_workers
from fitcore.fitting.validation.folds import Folds, Split
from fitcore.form.arrays import Array
from fitcore.output.text import progress_meter

if TYPE_CHECKING:
    from fitcore.fitting.path import Path


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The held-out error at each penalty of a path, in the path's order."""

    l1: Array
    errors: Array
    """Shape (folds, penalties)."""
    shares: Array
    """Each fold's share of the held-out weight."""
    measure: str
    """"loss" for the mean loss, or "error" for the share of wrong labels."""
    description: str
    """Such as "10 stratified folds"."""

    @property
    def mean(self) -> Array:
        """The weighted mean over all held-out rows."""
        return self.shares @ self.errors

    @property
    def standard_error(self) -> Array:
        """Of `mean`, from the scatter between folds."""
        return np.sqrt(self.shares @ (self.errors - self.mean) ** 2 / (self.shares.size - 1))

    @property
    def best_index(self) -> int:
        """Where `mean` is least. A tie goes to the larger penalty."""
        return self._largest_within(self.mean.min())

    @property
    def one_se_index(self) -> int:
        """The place of the largest penalty that is within one standard error of the best."""
        return self._largest_within((self.mean + self.standard_error)[self.best_index])

    @property
    def best_l1(self) -> float:
        """The penalty at `best_index`."""
        return float(self.l1[self.best_index])

    @property
    def one_se_l1(self) -> float:
        """The penalty at `one_se_index`."""
        return float(self.l1[self.one_se_index])

    def _largest_within(self, limit: float) -> int:
        return int(np.where(self.mean <= limit + 1e-12 * abs(limit), self.l1, -1.0).argmax())

    def __repr__(self) -> str:
        def choice(k: int) -> str:
            return f"l1 = {self.l1[k]:.4g} ({self.mean[k]:.4g} ± {self.standard_error[k]:.2g})"

        return (
            f"<CrossValidation: {self.measure} over {self.description}; best at "
            f"{choice(self.best_index)}, within one standard error at {choice(self.one_se_index)}>"
        )


def check_measure(measure: object, classes: Classes | None) -> None:
    if measure not in ("loss", "error"):
        raise InputError(f"measure must be 'loss' or 'error', not {measure!r}.")
    if measure == "error" and classes is None:
        raise InputError("measure='error' counts wrong labels, so it needs a classification.")


def cross_validate(
    call: Request,
    follow: Callable[[Request], "Path"],
    l1: Array,
    folds: Folds,
    measure: str,
    *,
    n_jobs: int | None,
    threads: bool,
    progress: bool | None,
) -> CrossValidation:
    """`follow` gives the path at `l1`. It learns scales and defaults from its own rows alone."""
    work = partial(_held_out_error, call, follow, measure)
    errors = []
    with progress_meter("folds", len(folds.splits), progress) as report:
        for error in on_workers(work, enumerate(folds.splits, 1), n_jobs, threads=threads):
            errors.append(error)
            report(len(errors))
    weights = call.dataset.columns.get("weights")
    sizes = np.array([t.size if weights is None else weights[t].sum() for _, t in folds.splits])
    return CrossValidation(l1, np.array(errors), sizes / sizes.sum(), measure, folds.description)


def _held_out_error(
    call: Request, follow: Callable[[Request], "Path"], measure: str, fold: tuple[int, Split]
) -> Array:
    number, split = fold
    try:
        train, test = call.dataset.split(*split)
        return follow(replace(call, dataset=train)).error_on(test, count_labels=measure == "error")
    except FitcoreError as error:
        error.args = (f"In fold {number}: {error}",)
        raise
