"""How any vector becomes a column."""

import itertools
import math
from collections.abc import Iterable
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from fitcore.data import cells
from fitcore.data.columns import Column, Labels, Numbers, Vector, as_number
from fitcore.errors import InputError
from fitcore.form.clock import loading
from fitcore.form.partitions import is_lazy


def from_strings(text: Labels) -> Column:
    """A column that its frame holds as text. Whole numbers there are codes, not amounts."""
    text = text.relabel(cells.clean(level) or None for level in text.levels)
    if text.declared or all(level.isdigit() for level in text.levels):
        return text
    column = interpret(text)
    return text if isinstance(column, Labels) else column


def to_column(values: Any, name: str) -> Column:
    """Any vector as a column: an array, a list, or a pandas, Polars or Arrow series."""
    if isinstance(values, Numbers | Labels):
        return values
    if is_lazy(values):
        raise InputError(f"{name} is a Dask collection, but X is in memory. Compute {name} first.")
    if library := _library_of_series(values):
        dtype = getattr(values, "dtype", None)
        if library == "polars" and str(dtype) in ("Float64", "Int64"):  # spares importing Arrow
            return Numbers([chunk.to_numpy() for chunk in values.get_chunks()])
        if library == "pandas" and hasattr(dtype, "categories"):
            return _from_categorical(getattr(values, "cat", values))
        if not isinstance(dtype, np.dtype) and not hasattr(dtype, "fill_value"):  # nor sparse
            with loading():
                from fitcore.data.conversion.arrow import from_series

            return from_series(values, name)
        values = values.values  # NumPy would ask pandas for three attributes that it lacks
    array = to_array(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must have one value a row, but its shape is {array.shape}.")
    match array.dtype.kind:
        case "f" | "i" | "u":
            return Numbers([array])
        case "b":
            return Labels(array.astype(np.int8), [False, True])
        case "M":
            return Numbers([(array - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")])
        case "m":
            return Numbers([array / np.timedelta64(1, "D")])
    return from_objects(array.tolist(), name)


def _from_categorical(values: Any) -> Labels:
    """pandas' own codes, since Arrow cannot carry levels such as the intervals of `cut`."""
    levels = [
        level if isinstance(level, Real | date) else cells.clean(str(level))
        for level in values.categories.tolist()
    ]
    return Labels(np.asarray(values.codes), levels, declared=True).relabel(levels)


def _library_of_series(values: object) -> str | None:
    library = type(values).__module__.partition(".")[0]
    is_series = library in ("pandas", "polars", "pyarrow") and not hasattr(type(values), "columns")
    return library if is_series else None


def to_array(values: Any, name: str) -> Vector:
    """`values` as an array of real numbers, dates or objects. Masked cells become missing."""
    try:
        array = np.asarray(values)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in values]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), 0)
        raise InputError(
            f"{name} is ragged: row {row + 1} has {lengths[row]} values "
            f"and the first has {lengths[0]}."
        ) from None
    if array.dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers; only real ones can be fitted.")
    if array is not values:
        if array.dtype.kind in "US":  # NumPy turns the numbers and NaNs of a mixed list into text
            array = np.asarray(values, object)
        if isinstance(values, np.ndarray) and hasattr(values, "mask"):
            array = np.where(values.mask, math.nan, array.astype(object))
    return array


def from_objects(values: Iterable[object], name: str) -> Column:
    """A column of Python objects."""
    try:
        column = Labels.of(values)
    except TypeError:
        raise InputError(f"{name} holds lists or other containers, not single values.") from None
    column = column.relabel(None if _is_missing(level) else _item(level) for level in column.levels)
    if any(isinstance(level, complex) for level in column.levels):
        raise InputError(f"{name} holds complex numbers; only real ones can be fitted.")
    if all(isinstance(level, str) for level in column.levels):
        return from_strings(column)
    numbers = [as_number(level) for level in column.levels]
    if column.is_boolean or None in numbers:
        return column
    return Numbers([np.array([*numbers, math.nan])[column.codes]])


def _item(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _is_missing(value: object) -> bool:
    # NaN and NaT differ from themselves; pandas' NA answers the comparison with NA.
    return _item(value == value) is not True


def interpret(text: Labels) -> Column:
    """A column of text as the numbers, dates or truth values that all its cells spell, if any."""
    levels, notation = text.levels, text.notation
    if levels and all(level.lower() in cells.TRUTH_VALUES for level in levels):
        return text.relabel(cells.TRUTH_VALUES[level.lower()] for level in levels)
    numbers = notation.dates(levels)
    if numbers is None:
        readings = itertools.takewhile(lambda x: x is not None, map(notation.number, levels))
        numbers = np.fromiter(readings, np.float64).tolist()
        if len(numbers) < len(levels) or (levels and np.isnan(numbers).all()):
            return text
    return Numbers([np.array([*numbers, math.nan])[text.codes]], text)
