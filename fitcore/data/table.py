"""The user's rows in one form, whatever they came in, and the treatment of missing cells."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fitcore.data.columns import Column, Labels, Numbers, Place, surely_finite
from fitcore.errors import InputError, did_you_mean
from fitcore.form.arrays import Indices, Matrix, Rows, is_dense, take_rows

Names: TypeAlias = str | Iterable[str] | None

LISTED = 10
"""How many names a message lists."""
MISSING_POLICIES = ("error", "drop", "indicator")


def listing(items: Sequence[object]) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - LISTED:,} more" if len(items) > LISTED else ""
    return ", ".join(map(str, items[:LISTED])) + rest


def default_names(count: int) -> tuple[str, ...]:
    """The names of columns that have none."""
    return tuple([f"x{position}" for position in range(1, count + 1)])


def row_in_memory(row: int) -> str:
    """Where a row of an array or frame is."""
    return f"row {row + 1} (index {row})"


class NoCompleteRow(InputError):
    """Every row has a missing cell. `counts` says how many each column lacks."""

    def __init__(self, message: str, counts: Mapping[str, int] | None = None) -> None:
        super().__init__(message)
        self.counts = counts or {}


@dataclass(frozen=True)
class Dropped:
    """What `missing="drop"` left out: how many rows, and how many cells each column lacked.

    `kept` holds the original positions of the other rows.
    """

    count: int
    columns: Mapping[str, int]
    kept: Indices

    def __str__(self) -> str:
        total = self.count + len(self.kept)
        return f"Dropped {self.count:,} of {total:,} rows with missing cells: {_per(self.columns)}."


@dataclass(slots=True)
class Table:
    """Rows held either as named `columns` or as one numeric `matrix`.

    `vectors` were given beside the table, such as y or the weights, and stay aligned with it.
    `locate` says where an original row is. `named` is False if fitcore made the names up.
    `advice` is what to tell a user who asks for a column that is not there.
    """

    rows: int
    columns: Mapping[str, Column] = field(default_factory=dict)
    matrix: Matrix = None
    vectors: Mapping[str, Column] = field(default_factory=dict)
    locate: Place = row_in_memory
    named: bool = True
    advice: str = ""

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.columns) if self.matrix is None else int(self.matrix.shape[1])

    def __getitem__(self, name: str) -> Column:
        if name not in self.columns:
            known = list(self.columns)
            found = "The columns are" if self.named else "With no header of names, the columns are"
            raise InputError(
                f"There is no column {name!r}.{did_you_mean(name, known)} {found} {listing(known)}."
                + self.advice
            )
        return self.columns[name]

    def by_column(self, names: Sequence[str] = ()) -> "Table":
        """The table with separate columns, under these names if any are given."""
        if self.matrix is None:
            columns: Iterable[Column] = self.columns.values()
        elif is_dense(self.matrix):
            columns = (Numbers([column]) for column in self.matrix.T)
        else:
            raise InputError(
                "The columns of a sparse matrix have no names, so they cannot be used in "
                "features, drop or a formula. Slice the matrix, and give y as a vector."
            )
        names = names or list(self.columns) or default_names(self.width)
        return replace(self, columns=dict(zip(names, columns, strict=True)), matrix=None)

    def select(self, names: Iterable[str]) -> "Table":
        """The table of these columns alone."""
        return replace(self, columns={name: self[name] for name in names})

    def as_spelt(self, names: Iterable[str]) -> "Table":
        """The table with these columns as text again, if they were taken for numbers."""
        columns = dict(self.columns)
        for name in names:
            if isinstance(column := columns.get(name), Numbers) and column.text:
                columns[name] = column.text
        return replace(self, columns=columns)

    def with_levels(self, known: Mapping[str, Collection[object]]) -> "Table":
        """The table in which a word such as `?` is not missing where it is a `known` level."""
        columns = dict(self.columns)
        for name, levels in known.items():
            if isinstance(column := columns.get(name), Labels) and column.text:
                markers = set(column.text.levels).difference(column.levels, levels)
                columns[name] = column.text.without(markers)
        return replace(self, columns=columns)

    def take(self, rows: Rows) -> "Table":
        """The table of these rows alone, which still knows where each came from."""
        every = range(self.rows)
        positions = every[rows] if isinstance(rows, slice) else np.arange(self.rows)[rows]
        return Table(
            len(positions),
            {name: column.take(rows) for name, column in self.columns.items()},
            None if self.matrix is None else take_rows(self.matrix, rows),
            {name: column.take(rows) for name, column in self.vectors.items()},
            partial(_locate_among, self.locate, positions),
            self.named,
            self.advice,
        )

    def gaps(self) -> list[tuple[str, Indices]]:
        """The columns that have missing cells, each with the rows of those cells."""
        gaps = [] if self.matrix is None else _matrix_gaps(self.matrix, self.locate)
        for prefix, columns in (("Column ", self.columns), ("", self.vectors)):
            for name, column in columns.items():
                if len(rows := column.gaps(prefix + name, self.locate)):
                    gaps.append((name, rows))
        return gaps

    def complete(
        self, missing: str, required: Collection[str] = (), note: str = ""
    ) -> tuple["Table", Dropped | None]:
        """The rows without missing cells, and what was dropped to get them.

        With "indicator", missing cells stay, but for those of `vectors` and `required` columns.
        """
        if missing not in MISSING_POLICIES:
            raise InputError(f"missing must be 'error', 'drop' or 'indicator', not {missing!r}.")
        gaps = self.gaps()
        if missing == "indicator" and self.matrix is None:
            gaps = [(name, rows) for name, rows in gaps if name in required or name in self.vectors]
        if not gaps:
            return self, None
        counts = {name: len(rows) for name, rows in gaps}
        lacking = np.unique(np.concatenate([rows for _, rows in gaps]))
        if len(lacking) == self.rows:
            message = f"No row is complete. Missing cells (empty or NaN): {_per(counts)}."
            raise NoCompleteRow(message + self._on_markers(counts), counts)
        if missing != "drop":
            limit = " An indicator stands in only for a feature of a table or a dense array."
            raise InputError(
                f"Missing cells (empty, NA or NaN): {_per(counts)}; the first is at "
                f"{self.locate(lacking[0])}.{note} Fill them in, or leave their rows out with "
                f'missing="drop" (--missing drop).{limit * (missing == "indicator")}'
                + self._on_markers(counts)
            )
        kept = np.delete(np.arange(self.rows), lacking)
        return self.take(kept), Dropped(len(lacking), counts, kept)

    def _on_markers(self, names: Iterable[str]) -> str:
        """How to keep a word that was taken for a missing cell, such as NA for Namibia."""
        for name in names:
            if isinstance(column := self.columns.get(name), Labels) and column.text:
                word = max(set(column.text.levels).difference(column.levels))
                return (
                    f" If {word!r} is a real level of {name}, set missing_values to [] "
                    "(--missing-values ''), or make the column categorical in a frame."
                )
        return ""


@dataclass(frozen=True)
class TableFile:
    """A table read from a file, with what the file says about how to fit it.

    `features` are the columns to use unless others are named. If the table is a sparse matrix,
    the target is among its `vectors`.
    """

    table: Table
    target: str | None = None
    positive: int | None = None
    features: tuple[str, ...] | None = None
    train_rows: int | None = None
    verbatim: Mapping[str, list[Any]] = field(default_factory=dict)
    """The cells of the columns that `read_table` was asked to copy."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns."""
        return (*self.table.columns, *self.table.vectors)


def _matrix_gaps(matrix: Matrix, place: Place) -> list[tuple[str, Indices]]:
    if surely_finite(matrix.ravel("K") if is_dense(matrix) else matrix.data):
        return []
    if is_dense(matrix):
        rows, columns = np.nonzero(~np.isfinite(matrix))
        values = matrix[rows, columns]
    else:
        entries = matrix.tocoo()
        bad = ~np.isfinite(entries.data)
        rows, columns, values = entries.row[bad], entries.col[bad], entries.data[bad]
    if len(infinite := np.flatnonzero(np.isinf(values))):
        first = infinite[0]
        raise InputError(f"Column x{columns[first] + 1} of X is infinite at {place(rows[first])}.")
    order = np.argsort(columns, kind="stable")
    lacking, starts = np.unique(columns[order], return_index=True)
    groups = np.split(rows[order], starts)[1:]
    return [(f"x{column + 1}", group) for column, group in zip(lacking, groups, strict=True)]


def _locate_among(locate: Place, positions: Indices | range, row: int) -> str:
    return locate(int(positions[row]))


def _per(counts: Mapping[str, int]) -> str:
    return listing([f"{count:,} in {name}" for name, count in counts.items()])
