"""Arrow arrays as columns. pandas and Polars series that NumPy cannot hold come this way too.

Arrow imports pandas whenever it converts to NumPy or from Python, which takes longer than most
fits. So this module views Arrow's buffers itself, and passes no Python value to a kernel.
"""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitcore.data import cells
from fitcore.data.columns import (
    Column,
    Labels,
    Numbers,
    Vector,
    from_objects,
    from_strings,
    interpret,
    to_column,
)

MANY_LEVELS = 300
"""A column of numbers with more distinct cells than this does not keep their spelling."""

_NUMPY_TYPES = {pa.float64(): np.float64, pa.int64(): np.int64, pa.int8(): np.int8}


def from_series(series: Any, name: str) -> Column:
    """A pandas, Polars or Arrow series as a column."""
    is_stream = hasattr(series, "__arrow_c_stream__")
    array = pa.chunked_array(series if is_stream else [pa.array(series)])
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        return _category(array, series)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return from_strings(_labels(array.cast(pa.large_string())))
    if types.is_integer(kind) and not array.null_count:
        return Numbers(_pieces(array.cast(pa.int64() if kind != pa.uint64() else pa.float64())))
    if types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind):
        return Numbers(_pieces(array.cast(pa.float64(), safe=False)))
    if types.is_boolean(kind):
        return _labels(array)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return to_column(array.to_numpy(), name)
    return from_objects(array.to_pylist(), name)


def from_text(array: Any, notation: cells.Notation) -> Column:
    """A column of a text file."""
    array = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    if len(pc.unique(array[: 10 * MANY_LEVELS])) > MANY_LEVELS:
        with suppress(pa.ArrowInvalid):  # cell by cell in Python only where Arrow cannot
            numbers = _cast_to_numbers(array, notation)
            if pc.max(pc.abs(numbers)).as_py() < 2**53:
                return Numbers(_pieces(numbers))
    text = replace(_labels(array), notation=notation)
    levels = map(cells.unpad, text.levels)
    return interpret(text.relabel(None if level in notation.missing else level for level in levels))


def is_blank(array: Any) -> Vector:
    """Which cells of a column of text hold nothing but spaces."""
    lengths = pc.binary_length(pc.utf8_trim_whitespace(array)).cast(pa.int64())
    return np.asarray(np.concatenate(_pieces(lengths)) == 0)


def _cast_to_numbers(array: Any, notation: cells.Notation) -> Any:
    text = pc.utf8_trim_whitespace(array)
    missing = "|".join(map(re.escape, notation.missing))
    is_missing = pc.match_substring_regex(text, f"^({missing})$")
    text = pc.if_else(is_missing, pa.nulls(1, text.type)[0], text)
    if notation.decimal == ",":  # a point is then no number to Arrow
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text.cast(pa.float64())


def _category(array: Any, series: Any) -> Labels:
    column = replace(_labels(array), declared=True)
    if str(getattr(series, "dtype", "")).startswith("Categorical"):
        # Polars lists these levels as it met them, which is no order that the user chose.
        order = np.argsort(column.levels)
        codes = np.append(np.argsort(order), -1)[column.codes]
        column = Labels(codes, sorted(column.levels), declared=True)
    return column.relabel(
        cells.clean(level) if isinstance(level, str) else level for level in column.levels
    )


def _labels(array: Any) -> Labels:
    encoded = array.dictionary_encode().combine_chunks()
    codes = _view(encoded.indices.cast(pa.int64()), missing=-1)
    return Labels(codes, encoded.dictionary.to_pylist())


def _pieces(array: Any) -> list[Vector]:
    return [_view(chunk, missing=math.nan) for chunk in array.chunks] or [np.empty(0)]


def _view(array: Any, missing: float) -> Vector:
    buffer = array.buffers()[1] or b""
    values = np.frombuffer(buffer, _NUMPY_TYPES[array.type], array.offset + len(array))
    values = values[array.offset :]
    if array.null_count:
        return np.where(_view(array.is_null().cast(pa.int8()), missing=0), missing, values)
    return values
