"""The rows that a fit is made to, in memory or in partitions, with their target as numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fitcore.data import Dataset
from fitcore.data.columns import Place
from fitcore.data.preparation import PartitionedDataset
from fitcore.data.roles import FREQUENCY, WEIGHTS
from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.families import BUILT_IN, Family, RowLoss
from fitcore.fitting.options import Options
from fitcore.fitting.scales import Errors, robust_scale
from fitcore.form.arrays import Array, Indices, PerRow
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.losses import Piecewise, Smooth
from fitcore.form.partitions import PartitionedBlock, Partitions, Parts, Whole


class Classes(NamedTuple):
    """The labels that are coded −1 and +1."""

    negative: Any
    positive: Any

    def signs(self, labels: NDArray[Any]) -> Array:
        is_positive = labels == self.positive
        is_known = is_positive | (labels == self.negative)
        if not is_known.all():
            raise InputError(
                f"The target has the label {labels[~is_known].tolist()[0]!r}, but the model's "
                f"classes are {self.negative!r} and {self.positive!r}."
            )
        return np.asarray(2.0 * is_positive - 1.0)

    def labels(self, scores: Array) -> NDArray[Any]:
        is_alike = type(self.negative) is type(self.positive) and np.isscalar(self.positive)
        choices = np.array(self) if is_alike else np.fromiter(self, object)
        return choices[(scores >= 0.0).astype(np.intp)]


def classes_of(target: NDArray[Any], options: Options) -> Classes | None:
    """The two classes, or None for a regression."""
    is_numeric, family = target.dtype in (np.float64, np.bool_), options.family
    if is_numeric and options.positive is None and not family.needs_classes:
        return None
    if family.link != "identity" and not family.needs_classes:
        wanted = family.targets.partition(",")[0]
        raise InputError(f"loss={options.loss!r} needs a target of {wanted}, not classes.")
    labels = _distinct(target)
    if len(labels) != 2:
        shown = ", ".join(map(repr, labels[:5])) + ", …" * (len(labels) > 5)
        reason = (
            "The target is not numeric, so it" if not is_numeric else "A classification's target"
        )
        raise InputError(f"{reason} must have two labels, but it has {len(labels):,}: {shown}.")
    if options.positive is None:
        return Classes(*labels)
    for negative, positive in (labels, labels[::-1]):
        if _is_named(positive, options.positive):
            return Classes(negative, positive)
    raise InputError(
        f"positive={options.positive!r} is not one of the target's labels, {labels[0]!r} and "
        f"{labels[1]!r}.{did_you_mean(str(options.positive), map(str, labels))}"
    )


def _labels(dataset: Dataset) -> tuple[NDArray[Any], Place]:
    """The target, or an excerpt that has its labels and extremes, and where each value is."""
    if isinstance(dataset, PartitionedDataset):
        return dataset.excerpt.target, dataset.locate_excerpt
    return dataset.target, partial(_index_in, dataset)


def check_range(dataset: Dataset, options: Options) -> None:
    target, locate = _labels(dataset)
    if not np.all(is_allowed := options.family.allows(target)):
        row = int(np.argmin(is_allowed))
        raise InputError(
            f"loss={options.loss!r} needs {options.family.targets}, but the target is "
            f"{target[row]:g} at {locate(row)}."
        )


def _fault_of_rows(family: Family, y: Array) -> str | None:
    """What a user's family lacks. The certificate holds only for a convex loss."""
    rows = family.rows(y)
    for each in (
        rows if isinstance(rows, list | tuple) and not isinstance(rows, RowLoss) else [rows]
    ):
        if not (isinstance(each, RowLoss) and isinstance(each.loss, Piecewise | Smooth)):
            return "rows(y) to give a RowLoss(loss, shift, sign), or a list of them"
        loss = each.loss
        numbers = {name: getattr(loss, name) for name in loss.per_row}
        for name, value in (numbers | {"shift": each.shift, "sign": each.sign}).items():
            if not (
                np.isscalar(value) or (isinstance(value, np.ndarray) and value.shape == y.shape)
            ):
                return f"its {name} to be one number, or an array with one for each row"
            if name not in ("lower", "upper") and not np.isfinite(value).all():
                return f"a finite {name} in every row"
        if isinstance(loss, Smooth):
            if np.min(loss.weight) < 0.0:
                return "a weight of at least 0 in every row, or it is not convex"
        elif not np.all(
            (loss.lower <= 0.0) & (loss.upper >= 0.0) & (loss.is_kinked or loss.softness > 0.0)
        ):
            return "lower <= 0 <= upper, and a positive softness in every row or none"
    return None


def _distinct(target: NDArray[Any]) -> list[Any]:
    others = target[target != target[0]] if target.dtype != object else target
    if target.dtype != object and others.size and (others == others[0]).all():
        labels = [*target[:1].tolist(), *others[:1].tolist()]  # spares a sort of every row
    else:
        labels = list(dict.fromkeys(target.tolist()))
    if target.dtype == np.float64 and all(label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=str)


def _is_named(label: object, name: object) -> bool:
    """The command line gives every label as text."""
    if label == name or str(label) == str(name):
        return True
    if isinstance(label, bool):
        return str(name).lower() == str(label).lower()
    try:
        return isinstance(name, str) and float(name) == label
    except ValueError:
        return False


@dataclass(slots=True)
class Training:
    """The rows that a fit is made to: those of positive weight, with the target as numbers.

    The arrays of a partitioned table are absent. `parts` and `blocks` serve either kind.
    """

    dataset: Dataset
    classes: Classes | None
    design: Design
    target: Array
    offset: PerRow
    weights: Array | None
    total_weight: float
    """Of the whole table, where these rows are one partition of it."""
    partitions: "Partitions[Training] | None" = None
    kept: Indices | None = None
    """Each row's place in the user's table, if some had missing cells or a weight of 0."""

    @classmethod
    def of(cls, dataset: Dataset, classes: Classes | None) -> Self:
        design, offset = (
            Design(dataset.matrix, dataset.intercept, effects=dataset.effects),
            dataset.columns.get("offset", 0.0),
        )
        if isinstance(dataset, PartitionedDataset):
            total = dataset.total_weight
            parts = dataset.parts.map(
                lambda part: replace(Training.of(part, classes), total_weight=total)
            )
            weights = next((dataset.columns[k] for k in WEIGHTS if k in dataset.columns), None)
            return cls(dataset, classes, design, dataset.target, offset, weights, total, parts)
        weights, kept = dataset.weights, None if dataset.dropped is None else dataset.dropped.kept
        if weights is not None:
            if weights.min() < 0.0:
                place = _index_in(dataset, int(weights.argmin()))
                raise InputError(f"weights cannot be negative: {weights.min():g} at {place}.")
            if not weights.any():
                raise InputError("Every weight is 0, so there is nothing to fit.")
            if not weights.all():
                rows = weights.nonzero()[0]
                return replace(cls.of(dataset.take(rows), classes), kept=_places(kept, rows))
        target = (
            dataset.target.astype(float, copy=False)
            if classes is None
            else classes.signs(dataset.target)
        )
        total = target.size if weights is None else float(weights.sum())
        return cls(dataset, classes, design, target, offset, weights, total, kept=kept)

    def places(self, rows: Indices) -> Indices:
        """Where some of these rows are in the user's table."""
        return _places(self.kept, rows)

    @property
    def parts(self) -> "Parts[Training]":
        """The rows as parts that are each in memory when their turn comes."""
        return self.partitions or Whole(self)

    @property
    def shares(self) -> PerRow:
        """Each row's share of the mean loss."""
        return (1.0 if self.weights is None else self.weights) / self.total_weight

    @property
    def counts(self) -> PerRow:
        """How many observations each row stands for."""
        return self.dataset.columns.get(FREQUENCY, 1.0)

    def blocks(self, build: "Callable[[Training], list[Block]]") -> list[Block]:
        """The blocks over all the rows, given how to build them for rows in memory."""
        if self.partitions is None:
            return build(self)
        built = self.partitions.map(build)
        return [PartitionedBlock.of(built.map(itemgetter(k))) for k in range(len(built.sample))]

    def loss_rows(self, family: Family) -> list[Block]:
        """Blocks that sum to the mean loss. Under minimax, the rows whose largest counts."""
        return self.blocks(lambda r: family.blocks(r.design, r.target, r.offset, r.shares))


def _places(kept: Indices | None, rows: Indices) -> Indices:
    return rows if kept is None else kept[rows]


def training_rows(dataset: Dataset, options: Options) -> tuple[Training, Options]:
    """The rows to fit, and the options with the defaults that depend on them filled in."""
    training = Training.of(dataset, classes_of(_labels(dataset)[0], options))
    if not training.design.width:
        raise InputError("There is nothing to fit: no features, and no intercept.")
    if training.classes is None:
        check_range(dataset, options)

    def scale() -> float:
        errors = training.parts.map(lambda r: Errors(r.design, r.target - r.offset, r.weights))
        return robust_scale(errors, training.design.n_rows)

    if (family := options.family.completed(scale)) is not options.family:
        options = replace(options, family=family)
    if options.loss not in BUILT_IN and (
        fault := _fault_of_rows(family, training.parts.sample.target)
    ):
        raise InputError(f"loss={options.loss!r} needs {fault}.")
    return training, options


def _index_in(dataset: Dataset, row: int) -> str:
    return f"index {row if dataset.dropped is None else dataset.dropped.kept[row]}"
