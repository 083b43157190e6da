"""Cross-validation: which rows each fold holds out, and the error of a path on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from fitcore.data import Dataset
from fitcore.data.roles import GROUPS
from fitcore.errors import FitcoreError, InputError, warn
from fitcore.fitting.resampling import codes_of, on_workers
from fitcore.fitting.training import Classes
from fitcore.form.arrays import Array, Indices, Mask
from fitcore.output.text import progress_meter

Split = tuple[Indices, Indices]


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


@dataclass(frozen=True, slots=True)
class Folds:
    splits: list[Split]
    """(training rows, held-out rows) of the dataset. Rows of weight 0 are in neither."""
    description: str

    def errors(
        self,
        dataset: Dataset,
        score: Callable[[Dataset, Dataset], Array],
        *,
        n_jobs: int | None,
        threads: bool,
        progress: bool | None,
    ) -> Array:
        """`score(training rows, held-out rows)`, with a row for each fold."""
        work, errors = partial(_on_fold, dataset, score), []
        with progress_meter("folds", len(self.splits), progress) as report:
            for error in on_workers(work, enumerate(self.splits, 1), n_jobs, threads=threads):
                errors.append(error)
                report(len(errors))
        return np.array(errors)

    def shares(self, dataset: Dataset) -> Array:
        """Each fold's share of the held-out weight."""
        weights = dataset.weights
        sizes = np.array([t.size if weights is None else weights[t].sum() for _, t in self.splits])
        return np.asarray(sizes / sizes.sum())


def _on_fold(
    dataset: Dataset, score: Callable[[Dataset, Dataset], Array], fold: tuple[int, Split]
) -> Array:
    number, split = fold
    try:
        return score(*dataset.split(*split))
    except FitcoreError as error:
        error.args = (f"In fold {number}: {error}",)
        raise


def make_folds(
    dataset: Dataset, classes: Classes | None, cv: Any, *, time_ordered: bool, seed: int
) -> Folds:
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"seed must be a whole number, at least 0, not {seed!r}.")
    weights, n_rows = dataset.weights, dataset.matrix.shape[0]
    counts = np.ones(n_rows, bool) if weights is None else weights > 0.0
    is_positive = None if classes is None else dataset.target == classes.positive

    if isinstance(cv, Integral) and int(cv) >= 2:
        rows = counts.nonzero()[0]
        if GROUPS[1] in dataset.columns:
            raise InputError("Folds can keep one column of groups whole, but not two.")
        if time_ordered and "groups" in dataset.columns:
            raise InputError("Folds are either grouped or time_ordered. For both, give a splitter.")
        folds = (
            _in_time_order(rows, int(cv))
            if time_ordered
            else _shuffled(dataset, rows, classes, int(cv), seed)
        )
    elif time_ordered:
        raise InputError(f"time_ordered needs cv to be a number of folds, at least 2, not {cv!r}.")
    else:
        splits = [(fit[counts[fit]], held[counts[held]]) for fit, held in _given(dataset, cv)]
        if len(splits) < 2:
            raise InputError(f"cv must give at least 2 folds, not {len(splits)}.")
        folds = Folds(splits, f"{len(splits)} given folds")

    for number, (train, test) in enumerate(folds.splits, 1):
        if not (train.size and test.size):
            raise InputError(f"Fold {number} has no rows to {'score' if train.size else 'fit'}.")
        if is_positive is not None and is_positive[train].sum() in (0, train.size):
            raise InputError(f"Fold {number} has only one class to fit to. Use other folds.")
    return folds


def _in_time_order(rows: Indices, count: int) -> Folds:
    """Of `count` + 1 stretches, each but the first is predicted from all the rows before it."""
    if count >= rows.size:
        raise InputError(f"{rows.size:,} rows are too few for {count:,} time-ordered folds.")
    edges = rows.size - rows.size // (count + 1) * np.arange(count, -1, -1)
    splits = [(rows[:start], rows[start:stop]) for start, stop in pairwise(edges)]
    return Folds(splits, f"{count} time-ordered folds")


def _shuffled(
    dataset: Dataset, rows: Indices, classes: Classes | None, count: int, seed: int
) -> Folds:
    """Groups, or single rows, are sorted by what must be shared out and then dealt like cards."""
    labels = dataset.columns.get("groups")
    groups = np.arange(rows.size) if labels is None else codes_of(labels[rows])
    sizes, unit = np.bincount(groups), "row" if labels is None else "group"
    kinds, most, limit = ["grouped"] * (labels is not None), sizes.size, "The data have"
    keys = [np.random.default_rng(seed).permutation(sizes.size), sizes]
    if classes is not None:
        is_positive = dataset.target[rows] == classes.positive
        positives = np.bincount(groups, is_positive)
        holdings = zip(classes, (sizes - positives, positives), strict=True)
        label, rare = min(holdings, key=lambda pair: np.count_nonzero(pair[1]))
        most, limit = int(np.count_nonzero(rare)), f"The class {label!r} has"
        keys.append(rare)
        kinds.append("stratified")
    if most < 2:
        raise InputError(f"{limit} only {most} {unit}, and cross-validation needs at least 2.")
    if most < count:
        warn(f"{limit} only {most:,} {unit}s, so there are {most:,} folds in place of {count:,}.")
        count = most

    fold_of_group = np.empty(sizes.size, np.intp)
    fold_of_group[np.lexsort(keys)] = np.arange(sizes.size) % count
    fold = fold_of_group[groups]
    splits = [(rows[fold != number], rows[fold == number]) for number in range(count)]
    return Folds(splits, " ".join([str(count), *kinds, "folds"]))


def _given(dataset: Dataset, cv: Any) -> Iterator[Split]:
    """The folds of a splitter, which sees the rows in use, or of a list over the original rows."""
    kept = np.arange(n_rows := dataset.matrix.shape[0])
    if hasattr(cv, "split") and not isinstance(cv, str | bytes):
        try:
            cv = list(cv.split(dataset.matrix, dataset.target, dataset.columns.get("groups")))
        except ValueError as error:
            raise InputError(f"{type(cv).__name__} cannot split these rows: {error}") from None
    elif not isinstance(cv, Iterable) or isinstance(cv, str | bytes):
        raise InputError(
            "cv must be a number of folds (at least 2), a scikit-learn splitter or a list of "
            f"(training rows, held-out rows), not {cv!r}."
        )
    elif dataset.dropped:
        kept, n_rows = dataset.dropped.kept[:n_rows], len(dataset.dropped.kept)
        n_rows += dataset.dropped.count

    for number, pair in enumerate(cv, 1):
        try:
            train, test = (_mask(part, n_rows)[kept] for part in pair)
        except (IndexError, TypeError, ValueError):
            raise InputError(
                f"Fold {number} of cv must be a pair of lists of row positions below {n_rows:,}."
            ) from None
        if (train & test).any():
            raise InputError(f"Fold {number} of cv fits to a row that it also holds out.")
        yield train.nonzero()[0], test.nonzero()[0]


def _mask(rows: Any, n_rows: int) -> Mask:
    mask = np.zeros(n_rows, bool)
    mask[rows] = True
    return mask
