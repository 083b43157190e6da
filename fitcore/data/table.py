"""The user's rows in one form, whatever they came in, and the treatment of missing cells."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fitcore.data import cells
from fitcore.data.columns import Column, Numbers, Place, surely_finite, to_array, to_column
from fitcore.errors import InputError, did_you_mean
from fitcore.form.arrays import Indices, Matrix, Rows, is_dense, take_rows
from fitcore.form.partitions import require_in_memory

LISTED = 10
"""How many names a message lists."""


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
    """

    rows: int
    columns: Mapping[str, Column] = field(default_factory=dict)
    matrix: Matrix = None
    vectors: Mapping[str, Column] = field(default_factory=dict)
    locate: Place = row_in_memory
    named: bool = True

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
            )
        return self.columns[name]

    def by_column(self, names: Sequence[str] = ()) -> "Table":
        """The table with separate columns, under these names if any are given."""
        if self.matrix is None:
            columns: Iterable[Column] = self.columns.values()
        elif is_dense(self.matrix):
            columns = (to_column(column, "X") for column in self.matrix.T)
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
        )

    def gaps(self) -> list[tuple[str, Indices]]:
        """The columns that have missing cells, each with the rows of those cells."""
        gaps = [] if self.matrix is None else _matrix_gaps(self.matrix, self.locate)
        for prefix, columns in (("Column ", self.columns), ("", self.vectors)):
            for name, column in columns.items():
                if len(rows := column.gaps(prefix + name, self.locate)):
                    gaps.append((name, rows))
        return gaps

    def complete(self, missing: str) -> tuple["Table", Dropped | None]:
        """The rows without missing cells, and what was dropped to get them."""
        if missing not in ("error", "drop"):
            raise InputError(f"missing must be 'error' or 'drop', not {missing!r}.")
        if not (gaps := self.gaps()):
            return self, None
        counts = {name: len(rows) for name, rows in gaps}
        lacking = np.unique(np.concatenate([rows for _, rows in gaps]))
        if len(lacking) == self.rows:
            message = f"No row is complete. Missing cells (empty or NaN): {_per(counts)}."
            raise NoCompleteRow(message, counts)
        if missing == "error":
            raise InputError(
                f"Missing cells (empty, NA or NaN): {_per(counts)}; the first is at "
                f"{self.locate(lacking[0])}. Fill them in, or leave their rows out with "
                'missing="drop" (--missing drop).'
            )
        kept = np.delete(np.arange(self.rows), lacking)
        return self.take(kept), Dropped(len(lacking), counts, kept)


@dataclass(frozen=True)
class TableFile:
    """A table read from a file, with what a PROBEN1 file says about how to fit it."""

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
        return tuple(self.table.columns)


def as_table(source: Any) -> Table:
    """An array, a sparse matrix, a frame, a dict of columns or a file's table as a `Table`."""
    if isinstance(source, np.ndarray | list | tuple):
        return _from_array(source)
    if isinstance(source, TableFile):
        source = source.table
    if isinstance(source, Table):
        return replace(source)
    require_in_memory("This", source)
    if sparse.issparse(source):
        return _from_sparse(source)
    if isinstance(source, Mapping):
        return from_columns(list(source), source.values())
    if hasattr(type(source), "column_names"):  # Arrow
        return from_columns(source.column_names, source.columns, len(source))
    if hasattr(type(source), "get_columns"):  # Polars
        return from_columns(source.columns, source.get_columns(), len(source))
    if hasattr(source, "iloc") and source.ndim == 2:  # pandas
        series = (column for _, column in source.items())
        return from_columns(list(source.columns), series, len(source))
    if isinstance(name := getattr(source, "name", None), str) and name and np.ndim(source) == 1:
        return from_columns([name], [source])
    if hasattr(source, "__array__") or isinstance(source, range):
        return _from_array(source)
    raise InputError(
        f"X must be an array, a sparse matrix or a table, not {type(source).__name__}. "
        "Read a file with read_table, and collect a lazy frame first."
    )


def from_columns(keys: Sequence[object], vectors: Iterable[object], rows: int = 0) -> Table:
    """The table of these vectors. Keys 0, 1, 2, … are positions, not names."""
    named = not keys or list(keys) != list(range(len(keys)))
    names = [cells.clean(str(key)) for key in keys] if named else default_names(len(keys))
    if len(set(names)) < len(names):
        raise InputError(f"Several columns are named {Counter(names).most_common(1)[0][0]!r}.")
    columns = {
        name: to_column(vector, f"Column {name}")
        for name, vector in zip(names, vectors, strict=True)
    }
    for name, column in columns.items():
        if len(column) != (rows := len(columns[names[0]])):
            raise InputError(
                f"Column {name} has {len(column):,} rows, but column {names[0]} has {rows:,}."
            )
    return Table(rows, columns, named=named)


def _from_array(source: Any) -> Table:
    array = to_array(source, "X")
    if array.dtype.names:
        return from_columns(array.dtype.names, (array[name] for name in array.dtype.names))
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise InputError(f"X must have rows and columns, but its shape is {array.shape}.")
    if array.dtype.kind not in "fiub":
        return from_columns(range(array.shape[1]), array.T, len(array))
    if array.dtype != np.float64 or not array.flags.forc:
        array = array.astype(np.float64)
    return Table(len(array), matrix=array, named=False)


def _from_sparse(matrix: Any) -> Table:
    if matrix.dtype.kind == "c":
        raise InputError("X holds complex numbers; only real ones can be fitted.")
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    layout = sparse.csc_array if matrix.format == "csc" else sparse.csr_array
    if not isinstance(matrix, layout) or matrix.dtype != np.float64:
        matrix = layout(matrix, dtype=np.float64)
    if not matrix.has_canonical_format:  # SciPy would later sort the user's arrays in place
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return Table(matrix.shape[0], matrix=matrix, named=False)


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
