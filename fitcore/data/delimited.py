"""The rows of a delimited text, parsed by Arrow."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fitcore.data import cells
from fitcore.data.arrow import from_file, is_blank
from fitcore.data.columns import Column, Labels, Numbers
from fitcore.data.layout import Layout
from fitcore.data.table import Table
from fitcore.errors import InputError

BLOCK_BYTES = 1 << 22
SMALL_BYTES = 1 << 16
"""A file this small is read as text, which keeps the spelling of every cell."""


def read_delimited(layout: Layout) -> Table:
    """The table, without blank rows and unnamed columns of row labels or of nothing."""
    frame = _parse_numbers(layout) if len(layout.content) > SMALL_BYTES else None
    if frame is not None:
        table = _table(frame, layout)
    else:
        frame = _parse_text(layout)
        filled = np.flatnonzero(~np.all([is_blank(array) for array in frame.columns], axis=0))
        table = _table(frame, layout)
        if len(filled) < table.rows:
            table = table.take(filled)
    table.locate = replace(layout, sample=()).locate
    _refuse_swallowed_rows(table, layout)
    return _without_unnamed(table, layout)


def _parse_numbers(layout: Layout) -> Any:
    """The quick way: columns that start as numbers go straight to doubles. None if that fails."""
    if any(len(row) != len(layout.names) for row in layout.sample):
        return None
    numeric = [
        all(cell in layout.notation.missing or _is_plain(cell, layout.notation) for cell in column)
        for column in zip(*layout.sample, strict=True)
    ]
    try:
        frame = _parse(layout, [pa.float64() if plain else pa.string() for plain in numeric])
    except pa.ArrowInvalid:
        return None
    # One column of numbers without a gap shows that no row is blank.
    full = any(plain and not x.null_count for plain, x in zip(numeric, frame.columns, strict=True))
    return frame if full else None


def _is_plain(cell: str, notation: cells.Notation) -> bool:
    """Whether a cell is a number that a double holds all of: not 007, nor a code of 16 digits."""
    is_code = cell.isdigit() and (len(cell) > 15 or (len(cell) > 1 and cell[0] == "0"))
    return not is_code and notation.number(cell) is not None


def _parse_text(layout: Layout) -> Any:
    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.replace(layout.delimiter, "").strip() else "skip"

    try:
        return _parse(layout, [pa.string()] * len(layout.names), skip_if_blank)
    except pa.ArrowInvalid as error:
        for line, _, row in layout.records():
            if len(row) != len(layout.names):
                raise InputError(
                    f"The table has {len(layout.names)} columns, but {layout.place(line)} has "
                    f"{len(row)}: {layout.delimiter.join(row)[:60]!r}. Correct or remove that row, "
                    "or set delimiter or skip_rows."
                ) from None
        raise InputError(f"Cannot read {layout.name}: {error}") from None


def _parse(layout: Layout, types: list[Any], on_ragged_row: Any = None) -> Any:
    keys = [str(position) for position in range(len(types))]
    has_quotes = b'"' in layout.content
    return csv.read_csv(
        pa.BufferReader(layout.content),
        csv.ReadOptions(
            column_names=keys,
            skip_rows=layout.skip,
            block_size=max(BLOCK_BYTES, 1000 * len(keys)),
            use_threads=on_ragged_row is None,  # no callback into Python from Arrow's threads
        ),
        csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=has_quotes,
            invalid_row_handler=on_ragged_row,
        ),
        csv.ConvertOptions(
            column_types=dict(zip(keys, types, strict=True)),
            null_values=layout.notation.missing,
            decimal_point=layout.notation.decimal or ".",
        ),
    )


def _table(frame: Any, layout: Layout) -> Table:
    names = (name or f"x{position}" for position, name in enumerate(layout.names, 1))
    arrays = zip(names, frame.columns, strict=True)
    columns = {name: from_file(array, layout.notation) for name, array in arrays}
    if len(columns) < len(layout.names):
        raise InputError(f"A column of {layout.name} has no name. Give it one.")
    return Table(frame.num_rows, columns, named=layout.named)


def _refuse_swallowed_rows(table: Table, layout: Layout) -> None:
    """After a stray quote, the parser takes the rows that follow for the text of one cell."""
    for column in table.columns.values():
        for code, text in enumerate(column.levels if isinstance(column, Labels) else ()):
            lines = str(text).splitlines()[1:]
            if lines and all(
                x.count(layout.delimiter) == len(layout.names) - 1 for x in lines if x
            ):
                row = int(np.argmax(column.labels().codes == code))
                raise InputError(f"A quote is not closed at {table.locate(row)}.")


def _without_unnamed(table: Table, layout: Layout) -> Table:
    columns = zip(table.columns.items(), layout.names, strict=True)
    return table.select(
        name
        for position, ((name, column), given) in enumerate(columns)
        if given or not _is_filler(column, table, is_first=position == 0)
    )


def _is_filler(column: Column, table: Table, is_first: bool) -> bool:
    """Whether a column is empty, or holds the row labels that pandas and R write first."""
    if isinstance(column, Numbers) and np.isnan(column.values()).all():
        return True
    return is_first and np.count_nonzero(column.labels().counts()) == table.rows
