"""The way through any delimited text: Arrow splits it into cells, which are then interpreted."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fitcore.data import cells
from fitcore.data.columns import Column, Numbers, Vector
from fitcore.data.conversion.arrow import labels_of, pieces_of
from fitcore.data.conversion.vectors import interpret
from fitcore.data.reading.layout import Layout
from fitcore.data.reading.text import as_utf8
from fitcore.errors import InputError

BLOCK_BYTES = 1 << 22
MANY_LEVELS = 300
"""A column of numbers with more distinct cells than this does not keep their spelling."""


def parse_any(layout: Layout) -> list[Column]:
    """The columns, without blank rows. A row of the wrong length is an error."""
    try:
        arrays = _split(layout).columns
    except pa.ArrowInvalid as error:
        for line, _, row in layout.records():
            if len(row) != len(layout.names):
                raise InputError(
                    f"The table has {len(layout.names)} columns, but {layout.place(line)} has "
                    f"{len(row)}: {layout.delimiter.join(row)[:60]!r}. Correct or remove that row, "
                    "or set delimiter or skip_rows."
                ) from None
        raise InputError(f"Cannot read {layout.name}: {error}") from None
    columns = [from_text(array, layout.notation) for array in arrays]
    blank = _is_blank(arrays[0])
    for array in arrays[1:]:
        if blank.any():
            blank &= _is_blank(array)
    if len(arrays) == 1:  # a blank line is how a lone column writes an empty cell
        blank = np.logical_and.accumulate(blank[::-1])[::-1]
    return [column.take(np.flatnonzero(~blank)) for column in columns] if blank.any() else columns


def _split(layout: Layout) -> Any:
    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.replace(layout.delimiter, "").strip() else "skip"

    keys = [str(position) for position in range(len(layout.names))]
    return csv.read_csv(
        pa.BufferReader(as_utf8(layout.text, layout.name)),
        csv.ReadOptions(
            column_names=keys,
            skip_rows=layout.skip,
            block_size=max(BLOCK_BYTES, 1000 * len(keys)),
            use_threads=False,  # no callback into Python from Arrow's threads
        ),
        csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(keys) > 1,
            invalid_row_handler=skip_if_blank,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )


def from_text(array: Any, notation: cells.Notation) -> Column:
    """A column of a text file."""
    array = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    if len(pc.unique(array[: 10 * MANY_LEVELS])) > MANY_LEVELS:
        with suppress(pa.ArrowInvalid):  # cell by cell in Python only where Arrow cannot
            numbers = _cast_to_numbers(array, notation)
            if pc.max(pc.abs(numbers)).as_py() < 2**53:
                return Numbers(pieces_of(numbers))
    text = replace(labels_of(array), notation=notation)
    levels = map(cells.unpad, text.levels)
    return interpret(text.relabel(None if level in notation.missing else level for level in levels))


def _is_blank(array: Any) -> Vector:
    """Which cells of a column of text hold nothing but spaces."""
    lengths = pc.binary_length(pc.utf8_trim_whitespace(array)).cast(pa.int64())
    return np.asarray(np.concatenate(pieces_of(lengths)) == 0)


def _cast_to_numbers(array: Any, notation: cells.Notation) -> Any:
    text = pc.utf8_trim_whitespace(array)
    missing = "|".join(map(re.escape, notation.missing))
    is_missing = pc.match_substring_regex(text, f"^({missing})$")
    text = pc.if_else(is_missing, pa.nulls(1, text.type)[0], text)
    if notation.decimal == ",":  # a point is then no number to Arrow
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text.cast(pa.float64())
