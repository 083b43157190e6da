"""How any vector becomes a column."""

import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from fitcore.data import cells
from fitcore.data.columns import Column, Labels, Numbers, Vector, as_number
from fitcore.errors import InputError
from fitcore.form.clock import loading
from fitcore.form.partitions import is_lazy

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")


def library_of(values: object) -> str:
    """The package that defines an object's type, or a base of it, if that is a frame library."""
    packages = (base.__module__.partition(".")[0] for base in type(values).__mro__)
    return next((package for package in packages if package in FRAME_LIBRARIES), "")


def to_column(values: Any, name: str) -> Column:
    """Any vector as a column: an array, a list, or a pandas, Polars or Arrow series."""
    if isinstance(values, Numbers | Labels):
        return values
    if not isinstance(values, np.ndarray | list):
        if is_lazy(values):
            raise InputError(
                f"{name} is a Dask collection, but X is in memory. Compute {name} first."
            )
        if (library := library_of(values)) and not hasattr(type(values), "columns"):
            return _from_series(values, library, name)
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


def _from_series(native: Any, library: str, name: str) -> Column:
    if library == "pandas":
        if isinstance(native.dtype, np.dtype) or hasattr(native.dtype, "fill_value"):  # or sparse
            return to_column(np.asarray(native.values), name)
        if hasattr(native.dtype, "categories"):  # whose levels may be anything, such as intervals
            categorical = getattr(native, "cat", native)
            return declared(Labels(np.asarray(categorical.codes), categorical.categories.tolist()))
        if hasattr(native.dtype, "freq"):  # periods, counted from the first of 1970
            periods = getattr(native, "array", native)
            return Numbers([np.where(periods.isna(), math.nan, periods.asi8)])
        if not hasattr(native, "iloc"):  # an index or an extension array
            native = sys.modules["pandas"].Series(native)
    elif library == "polars" and str(native.dtype) == "Float64":
        return Numbers([chunk.to_numpy() for chunk in native.get_chunks()])  # with no copy
    elif library == "pyarrow":
        native = native if hasattr(native, "chunks") else sys.modules[library].chunked_array(native)
        if hasattr(native.type, "index_type"):
            levels = [level for chunk in native.chunks for level in chunk.dictionary.to_pylist()]
            return declared(Labels.of(native.to_pylist()), levels)
    with loading():
        import narwhals as nw

    series = nw.from_native(native, series_only=True)
    kind = series.dtype
    if series.is_empty():
        return Numbers([np.empty(0)]) if kind.is_numeric() else Labels(np.empty(0, np.intp), [])
    if kind.is_integer() and kind not in (nw.Int128, nw.UInt128):
        whole = series.fill_null(0).to_numpy()
        if not series.null_count():
            return Numbers([whole])
        values = np.where(series.is_null().to_numpy(), math.nan, whole)
        if np.abs(whole).max() < cells.EXACT_INTEGERS:
            return Numbers([values])
        return Numbers([values], labels_of(series.cast(nw.String).to_native()))  # long codes
    if kind.is_numeric():
        return Numbers([series.cast(nw.Float64).to_numpy()])
    if isinstance(kind, nw.Enum):
        return declared(labels_of(series.cast(nw.String).to_native()), kind.categories)
    if kind == nw.Categorical:  # Polars lists its levels as it met them, which nobody chose
        return declared(labels_of(series.cast(nw.String).to_native()), ())
    if kind == nw.String:
        return _from_strings(labels_of(native), name)
    if kind == nw.Boolean:
        return Labels(series.cast(nw.Int8).fill_null(-1).to_numpy(), [False, True])
    if kind in (nw.Datetime, nw.Date, nw.Duration):
        if getattr(kind, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return to_column(series.to_numpy(), name)
    return from_objects(series.to_list(), name)


def labels_of(text: Any) -> Labels:
    """A series of text as labels. Narwhals has no quick way to their codes."""
    if library_of(text) == "pandas":
        codes, levels = text.factorize()
        return Labels(codes, levels.tolist())
    if library_of(text) == "pyarrow":
        encoded = text.dictionary_encode().combine_chunks()
        return Labels(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist())
    import polars as pl

    levels = text.drop_nulls().unique(maintain_order=True)
    codes = text.cast(pl.Enum(levels)).to_physical().cast(pl.Int32)
    return Labels(codes.fill_null(-1).to_numpy(), levels.to_list())


def declared(column: Labels, order: Sequence[object] | None = None) -> Labels:
    """Labels that the user made a category. Levels that a given `order` lacks follow it, sorted."""
    if order is not None:
        levels = [level for level in dict.fromkeys(order) if level is not None]
        levels += sorted(set(column.levels).difference(levels))
        position = {level: code for code, level in enumerate(levels)}
        codes = np.array([*map(position.get, column.levels), -1])[column.codes]
        column = Labels(codes, levels)
    return replace(column, declared=True).relabel(
        level if isinstance(level, Real | date) else cells.clean(str(level))
        for level in column.levels
    )


def _from_strings(text: Labels, name: str) -> Column:
    """A column that its frame holds as text. Whole numbers there are codes, not amounts."""
    text = replace(text, name=name.removeprefix("Column ")).relabel(map(cells.clean, text.levels))
    text = text.without(cells.MISSING_IN_MEMORY)
    # With `?` among them, they are numbers that a CSV reader had to leave as text.
    if text.text is None and all(level.isdigit() for level in text.levels):
        return text
    column = interpret(text)
    return text if isinstance(column, Labels) else column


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
        return _from_strings(column, name)
    numbers = [as_number(level) for level in column.levels]
    if column.is_boolean or None in numbers:
        return column
    values = np.array([*numbers, math.nan])
    has_long_codes = any(type(x) is int and abs(x) >= cells.EXACT_INTEGERS for x in column.levels)
    spelling = column.relabel(map(str, column.levels)) if has_long_codes else None
    return Numbers([values[column.codes]], spelling)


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
    values = np.array([*numbers, math.nan])
    values[np.isin(values, notation.missing_numbers)] = math.nan
    return Numbers([values[text.codes]], text)
