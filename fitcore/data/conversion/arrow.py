"""Arrow arrays as columns. pandas and Polars series that NumPy cannot hold come this way too.

Arrow imports pandas whenever it converts to NumPy or from Python, which takes longer than most
fits. So this module views Arrow's buffers itself, and passes no Python value to a kernel.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fitcore.data import cells
from fitcore.data.columns import Column, Labels, Numbers, Vector
from fitcore.data.conversion.vectors import from_objects, from_strings, to_column

_NUMPY_TYPES = {pa.float64(): np.float64, pa.int64(): np.int64, pa.int8(): np.int8}


def from_series(series: Any, name: str) -> Column:
    """A pandas, Polars or Arrow series as a column."""
    is_stream = hasattr(series, "__arrow_c_stream__")
    array = pa.chunked_array(series if is_stream else [pa.array(series)])
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        return _category(array, series)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return from_strings(labels_of(array.cast(pa.large_string())))
    if types.is_integer(kind) and not array.null_count:
        return Numbers(pieces_of(array.cast(pa.int64() if kind != pa.uint64() else pa.float64())))
    if types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind):
        return Numbers(pieces_of(array.cast(pa.float64(), safe=False)))
    if types.is_boolean(kind):
        return labels_of(array)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return to_column(array.to_numpy(), name)
    return from_objects(array.to_pylist(), name)


def _category(array: Any, series: Any) -> Labels:
    column = replace(labels_of(array), declared=True)
    if str(getattr(series, "dtype", "")).startswith("Categorical"):
        # Polars lists these levels as it met them, which is no order that the user chose.
        order = np.argsort(column.levels)
        codes = np.append(np.argsort(order), -1)[column.codes]
        column = Labels(codes, sorted(column.levels), declared=True)
    return column.relabel(
        cells.clean(level) if isinstance(level, str) else level for level in column.levels
    )


def labels_of(array: Any) -> Labels:
    """A chunked array as labels."""
    if not len(array):  # older versions of Arrow cannot combine no chunks of large strings
        return Labels(np.empty(0, np.int64), [])
    encoded = array.dictionary_encode().combine_chunks()
    codes = _view(encoded.indices.cast(pa.int64()), missing=-1)
    return Labels(codes, encoded.dictionary.to_pylist())


def pieces_of(array: Any) -> list[Vector]:
    """Each chunk of a numeric array, as a view unless it has nulls, which become NaN."""
    return [_view(chunk, missing=math.nan) for chunk in array.chunks] or [np.empty(0)]


def _view(array: Any, missing: float) -> Vector:
    buffer = array.buffers()[1] or b""
    values = np.frombuffer(buffer, _NUMPY_TYPES[array.type], array.offset + len(array))
    values = values[array.offset :]
    if array.null_count:
        return np.where(_view(array.is_null().cast(pa.int8()), missing=0), missing, values)
    return values
