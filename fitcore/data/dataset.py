"""Encoded rows, ready to be fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fitcore.data.columns import Place, Vector
from fitcore.data.table import Dropped, Table
from fitcore.form.arrays import Matrix, Rows, is_dense, take_rows
from fitcore.form.partitions import Partitions

if TYPE_CHECKING:
    from fitcore.data.features.encoding import Encoding


@dataclass(slots=True)
class Dataset:
    """A design matrix, the vectors that go with its rows, and the encoding that made it.

    `matrix` holds doubles and no intercept column. `target` holds doubles, or labels as they
    were given; it is empty if no target was. `columns` holds the weights, offset and so on.
    `source` is the table itself, kept only if `split` needs it to learn the encoding again.
    `index` is the pandas index of the rows as they were given, if they had one.
    """

    matrix: Matrix
    target: Vector
    columns: Mapping[str, Vector]
    encoding: "Encoding"
    dropped: Dropped | None = None
    held_out: "Dataset | None" = None
    source: Table | None = None
    index: Any = None

    @property
    def target_name(self) -> str | None:
        """The target's column or expression, such as `log(wage)`; None if it was a vector."""
        return self.encoding.target_name

    @property
    def intercept(self) -> bool:
        """Whether the features were encoded for a fit with an intercept."""
        return self.encoding.intercept

    def take(self, rows: Rows) -> "Dataset":
        """These rows, under the same encoding."""
        if not isinstance(rows, slice):
            rows = np.arange(self.matrix.shape[0])[rows]
        matrix = take_rows(self.matrix, rows)
        return Dataset(
            matrix.copy("K") if is_dense(matrix) and not matrix.flags.forc else matrix,
            self.target[rows] if len(self.target) else self.target,
            {name: values[rows] for name, values in self.columns.items()},
            self.encoding,
            source=self.source and self.source.take(rows),
        )

    def split(self, train: Rows, test: Rows) -> tuple["Dataset", "Dataset"]:
        """Two parts with the same features, whose knots, centres and scales are `train`'s alone."""
        first, second = self.take(train), self.take(test)
        if first.source is None or second.source is None:
            return first, second
        encoding = self.encoding.learn(first.source)
        return (
            replace(first, matrix=encoding.matrix(first.source), encoding=encoding),
            replace(second, matrix=encoding.matrix(second.source), encoding=encoding),
        )


@dataclass(slots=True)
class PartitionedDataset(Dataset):
    """A dataset whose `matrix`, `target` and `columns` are absent: its rows are in `parts`."""

    parts: Partitions[Dataset] = field(kw_only=True)
    total_weight: float = field(kw_only=True)
    excerpt: Dataset = field(kw_only=True)
    """Some rows, which hold every label of the target or else its lowest and highest values."""
    locate_excerpt: Place = field(kw_only=True)
