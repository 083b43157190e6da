"""How any array, sparse matrix or frame becomes a table."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fitcore.data import cells
from fitcore.data.columns import Column, Unusable
from fitcore.data.conversion.vectors import library_of, to_array, to_column
from fitcore.data.table import Table, TableFile, default_names
from fitcore.errors import InputError
from fitcore.form.clock import loading
from fitcore.form.partitions import is_lazy, require_in_memory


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
        require_aligned({f"X[{key!r}]": vector for key, vector in source.items()})
        return from_columns(list(source), source.values())
    if library_of(source) and hasattr(type(source), "columns") and hasattr(source, "__len__"):
        return _from_frame(source)
    if isinstance(name := getattr(source, "name", None), str) and name and np.ndim(source) == 1:
        return from_columns([name], [source])
    if hasattr(source, "__array__") or isinstance(source, range):
        return _from_array(source)
    raise InputError(
        f"X must be an array, a sparse matrix or a table, not {type(source).__name__}. "
        "Read a file with read_table, and collect a lazy frame first."
    )


def require_aligned(given: Mapping[str, Any], index: Any = None) -> Any:
    """Refuse pandas objects whose indexes have the same labels in another order.

    Rows are matched by position, which is then surely not what was meant. `given` holds anything,
    by the name that the user knows it by, and `index` is that of X if X itself is gone.
    Returns the index that the rows have, or None.
    """
    first = "X"
    for name, values in given.items():
        if not hasattr(type(values), "iloc") or is_lazy(values):
            continue
        if index is None:
            first, index = name, values.index
        elif _is_reordered(values.index, index):
            raise InputError(
                f"{first} and {name} have the same index labels in another order, but rows are "
                f"matched by position. To match them by label, pass {name}.loc[{first}.index]; "
                f"to keep their present order, pass {name}.to_numpy()."
            )
    return index


def _is_reordered(index: Any, reference: Any) -> bool:
    if index.equals(reference):
        return False
    index, reference = index.to_flat_index(), reference.to_flat_index()
    shared, expected = index[index.isin(reference)], reference[reference.isin(index)]
    return len(shared) == len(index) == len(expected) and shared.tolist() != expected.tolist()


def _from_frame(native: Any) -> Table:
    if hasattr(native, "iloc"):  # quicker than asking for each column by name
        return from_columns(list(native), (series for _, series in native.items()), len(native))
    with loading():
        import narwhals as nw

    if hasattr(native, "from_struct_array") and not hasattr(native, "to_batches"):
        native = sys.modules["pyarrow"].table(native)  # a record batch
    try:
        frame = nw.from_native(native, eager_only=True)
    except nw.exceptions.DuplicateError:
        raise _repeated(native.column_names) from None
    return from_columns(frame.columns, (x.to_native() for x in frame.iter_columns()), len(frame))


def _repeated(names: Iterable[object]) -> InputError:
    return InputError(f"Several columns are named {Counter(names).most_common(1)[0][0]!r}.")


def from_columns(keys: Sequence[object], vectors: Iterable[object], rows: int = 0) -> Table:
    """The table of these vectors. Keys 0, 1, 2, … are positions, not names."""
    named = not keys or list(keys) != list(range(len(keys)))
    names = [cells.clean(str(key)) for key in keys] if named else default_names(len(keys))
    if len(set(names)) < len(names):
        raise _repeated(names)
    columns = {name: _column(x, name, rows) for name, x in zip(names, vectors, strict=True)}
    for name, column in columns.items():
        if len(column) != (rows := len(columns[names[0]])):
            raise InputError(
                f"Column {name} has {len(column):,} rows, but column {names[0]} has {rows:,}."
            )
    return Table(rows, columns, named=named)


def _column(vector: object, name: str, rows: int) -> Column:
    try:
        return to_column(vector, f"Column {name}")
    except InputError as error:
        if not rows:
            raise
        return Unusable(np.zeros(rows, np.intp), [str(error)])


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
