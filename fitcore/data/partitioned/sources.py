"""Dask frames and arrays as partitions that each become an ordinary table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from fitcore.data import cells
from fitcore.data.columns import Numbers
from fitcore.data.conversion.tables import as_table, require_aligned
from fitcore.data.conversion.vectors import to_column
from fitcore.data.table import Table, row_in_memory
from fitcore.errors import InputError, UnsupportedError
from fitcore.form.partitions import Reader, is_lazy

_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")


def require_dask(module: str = "dask") -> None:
    """Say how to install the extra, if this module of it is missing."""
    if find_spec(module) is None:
        raise UnsupportedError(
            "Tables in several partitions need Dask. Install it with: "
            'pip install "dask[dataframe,distributed]"'
        )


def outline(X: Any) -> Table:
    """The columns of a partitioned table, with no rows."""
    if hasattr(X, "partition_reader"):
        return Table(0, dict.fromkeys(X.names, Numbers([np.empty(0)])))
    if hasattr(X, "chunks"):
        return as_table(np.empty((0, *by_rows(X).shape[1:])))
    if not hasattr(X, "iloc") and not hasattr(X, "to_frame"):
        raise InputError(f"X must be a Dask frame or array, not a {type(X).__name__}.")
    return as_table(_as_frame(X)._meta)


def reader_of(X: Any, columns: Sequence[str] | None, vectors: Mapping[str, Any]) -> Reader:
    """The partitions of X, with these columns at least, and of the vectors that go with it."""
    if hasattr(X, "partition_reader"):
        if vectors:
            raise InputError(f"With a folder of files, {min(vectors)} must be a column's name.")
        reader: Reader = X.partition_reader(columns)
        return reader
    if hasattr(X, "chunks"):
        X = by_rows(X)
    else:
        X, known = _as_frame(X), outline(X)
        if known.named and columns and len(columns) < known.width:  # Parquet can skip the others
            keys = zip(X.columns, known.columns, strict=True)
            X = X[[key for key, name in keys if name in columns]]
        X = _with_types_restored(X)
    vectors = {role: aligned(vector, X, role) for role, vector in vectors.items()}
    beside = [_delayed(_with_types_restored(vector)) for vector in vectors.values()]
    inputs = [
        [part, dict(zip(vectors, others, strict=True))]
        for part, *others in zip(_delayed(X), *beside, strict=True)
    ]
    return Reader(inputs, [f"partition {number}" for number in range(len(inputs))])


def _with_types_restored(collection: Any) -> Any:
    """Undo Dask's turning into text of the numbers and truth values that pandas held as objects."""
    if not hasattr(collection, "expr") or hasattr(collection, "chunks"):
        return collection
    from pandas.api.types import infer_dtype

    steps = list(collection.expr.walk())
    kinds = [step.operand("dtypes") for step in steps if type(step).__name__ == "AsType"]
    frames = [step.operand("frame")._data for step in steps if type(step).__name__ == "FromPandas"]
    held = {key: x for frame in frames for key, x in _as_frame(frame).items() if x.dtype == object}
    texts = [key for key, kind in _as_frame(collection).dtypes.items() if kind == "string"]
    found = {k: infer_dtype(held[k]) for k in texts if k in held and not _is_made_text(k, kinds)}
    truths = [key for key, kind in found.items() if kind == "boolean"]
    numbers = [key for key, kind in found.items() if kind in _NUMERIC_OBJECTS]
    # Long codes stay text, since doubles would merge them.
    numbers = [key for key in numbers if held[key].dropna().abs().max() < cells.EXACT_INTEGERS]
    if not truths and not numbers:
        return collection
    retype = partial(_retyped, truths, numbers)
    return collection.map_partitions(retype, meta=retype(collection._meta))


def _retyped(truths: Sequence[object], numbers: Sequence[object], part: Any) -> Any:
    frame = _as_frame(part).astype(dict.fromkeys(numbers, "Float64"))
    for key in truths:
        frame[key] = frame[key] == "True"
    return frame if part.ndim == 2 else frame.iloc[:, 0]


def _is_made_text(key: object, conversions: Sequence[Any]) -> bool:
    """Whether the user asked `astype` for text."""
    kinds = (kind.get(key) if isinstance(kind, dict) else kind for kind in conversions)
    return any("str" in str(kind).lower() for kind in kinds)


def aligned(vector: Any, X: Any, role: str) -> Any:
    """A vector as a Dask collection with the partitions of X."""
    if hasattr(X, "chunks") and not np.isnan(X.shape[0]) and not hasattr(vector, "divisions"):
        from dask.array.core import asarray

        vector = asarray(vector if is_lazy(vector) else np.asarray(vector))  # type: ignore[no-untyped-call]
        if vector.shape[:1] == X.shape[:1]:
            return vector.rechunk({0: X.chunks[0]})
        if vector.ndim and not np.isnan(vector.shape[0]):
            raise InputError(f"X has {X.shape[0]:,} rows, but {role} has {vector.shape[0]:,}.")
    if not is_lazy(vector) or vector.npartitions != X.npartitions:
        raise InputError(
            f"{role} must be a column's name, or a Dask collection with the {X.npartitions:,} "
            "partitions of X."
        )
    return vector


def open_partition(given: Any, name: str, columns: Sequence[str] | None) -> Table:
    """What a reader hands to a task, as a table of these columns or else as one matrix."""
    if callable(given):  # a file, read within the task so that its rows never travel
        table: Table = given().table
    else:
        part, vectors = given
        require_aligned({"X": part, **vectors})
        table = replace(as_table(part), locate=partial(_locate, name))
        table.vectors = {role: to_column(vector, role) for role, vector in vectors.items()}
        for role, vector in table.vectors.items():
            if len(vector) != table.rows:
                raise InputError(f"X has {table.rows:,} rows, but {role} has {len(vector):,}.")
    if columns is None or not table.rows:
        return table
    return table.by_column().select(columns)


def _locate(name: str, row: int) -> str:
    return f"{row_in_memory(row)} of {name}"


def _as_frame(X: Any) -> Any:
    return X if X.ndim == 2 else X.to_frame()


def by_rows(array: Any) -> Any:
    """A matrix whose chunks hold whole rows."""
    if array.ndim not in (1, 2):
        raise InputError(f"X must have rows and columns, but its shape is {array.shape}.")
    return array[:, None] if array.ndim == 1 else array.rechunk({1: -1})


def _delayed(collection: Any) -> list[Any]:
    parts = collection.to_delayed()
    return list(parts.ravel() if isinstance(parts, np.ndarray) else parts)
