"""How any array, sparse matrix or frame becomes a table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fitcore.data import cells
from fitcore.data.conversion.vectors import to_array, to_column
from fitcore.data.table import Table, TableFile, default_names
from fitcore.errors import InputError
from fitcore.form.partitions import require_in_memory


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
