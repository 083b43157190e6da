"""The rows that a fit is made to, in memory or in partitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Self

from fitcore.data import Dataset
from fitcore.data.columns import Place
from fitcore.data.dataset import PartitionedDataset
from fitcore.errors import InputError
from fitcore.fitting.formulation.scales import Errors, default_delta
from fitcore.fitting.formulation.target import Classes, check_counts, classes_of
from fitcore.fitting.losses import NamedLoss, named_loss
from fitcore.fitting.options import Options
from fitcore.form.arrays import Array, Indices, PerRow
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.partitions import PartitionedBlock, Partitions, Parts, Whole

if TYPE_CHECKING:
    pass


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
        weights, offset = dataset.columns.get("weights"), dataset.columns.get("offset", 0.0)
        design = Design(dataset.matrix, dataset.intercept)
        if isinstance(dataset, PartitionedDataset):
            total = dataset.total_weight
            parts = dataset.parts.map(
                lambda part: replace(Training.of(part, classes), total_weight=total)
            )
            return cls(dataset, classes, design, dataset.target, offset, weights, total, parts)
        kept = None if dataset.dropped is None else dataset.dropped.kept
        if weights is not None:
            if weights.min() < 0.0:
                place = _index_in(dataset, int(weights.argmin()))
                raise InputError(f"weights cannot be negative: {weights.min():g} at {place}.")
            if not weights.any():
                raise InputError("Every weight is 0, so there is nothing to fit.")
            if not weights.all():
                rows = weights.nonzero()[0]
                return replace(cls.of(dataset.take(rows), classes), kept=_places(kept, rows))
        target = dataset.target if classes is None else classes.signs(dataset.target)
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

    def blocks(self, build: "Callable[[Training], list[Block]]") -> list[Block]:
        """The blocks over all the rows, given how to build them for rows in memory."""
        if self.partitions is None:
            return build(self)
        built = self.partitions.map(build)
        return [PartitionedBlock.of(built.map(itemgetter(k))) for k in range(len(built.sample))]

    def loss_rows(self, options: Options) -> list[Block]:
        """Blocks that sum to the mean loss. Under minimax, the rows whose largest counts."""
        return self.blocks(partial(_weighted_rows, named_loss(options.loss), options.parameter))


def _places(kept: Indices | None, rows: Indices) -> Indices:
    return rows if kept is None else kept[rows]


def _weighted_rows(loss: NamedLoss, parameter: float, rows: Training) -> list[Block]:
    blocks = loss.rows(rows.design, rows.target, rows.offset, parameter)
    return [Block(b.design, b.offset, b.loss.weighted(rows.shares)) for b in blocks]


def training_rows(dataset: Dataset, options: Options) -> tuple[Training, Options]:
    """The rows to fit, and the options with the defaults that depend on them filled in."""
    labelled: Dataset = dataset
    locate: Place = partial(_index_in, dataset)
    if isinstance(dataset, PartitionedDataset):
        labelled, locate = dataset.excerpt, dataset.locate_excerpt
    training = Training.of(dataset, classes_of(labelled.target, options))
    if not training.design.width:
        raise InputError("There is nothing to fit: no features, and no intercept.")
    if options.loss == "poisson":
        check_counts(labelled.target, locate)
    if options.loss == "huber" and options.delta is None:
        errors = training.parts.map(lambda r: Errors(r.design, r.target - r.offset, r.weights))
        options = replace(options, delta=default_delta(errors, training.design.n_rows))
    return training, options


def _index_in(dataset: Dataset, row: int) -> str:
    return f"index {row if dataset.dropped is None else dataset.dropped.kept[row]}"
