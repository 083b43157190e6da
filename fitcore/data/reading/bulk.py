"""The quick way through a large, tidy text: Polars parses it straight to doubles."""

import polars as pl

from fitcore.data import cells
from fitcore.data.columns import Column
from fitcore.data.conversion.vectors import to_column
from fitcore.data.reading.layout import Layout
from fitcore.data.reading.text import as_utf8


def parse_tidy(layout: Layout) -> list[Column] | None:
    """The columns; or None if any row may be blank, ragged or unlike the first ones."""
    notation = layout.notation
    if any(text[-1:].isdigit() for text in notation.missing):
        return None  # such as -999, which Polars would miss where it is padded
    if any(len(row) != len(layout.names) for row in layout.sample):
        return None
    if notation.decimal == "," and b"." in as_utf8(layout.text, layout.name):
        return None  # Polars would take the point of 1.234 for a decimal mark too
    schema = {
        str(position): pl.Float64 if all(_is_plain(cell, notation) for cell in top) else pl.String
        for position, top in enumerate(zip(*layout.sample, strict=True))
    }
    try:
        frame = pl.read_csv(
            layout.text,
            has_header=False,
            separator=layout.delimiter,
            skip_lines=layout.skip,
            schema=schema,
            null_values=[text for text in notation.missing if text],
            decimal_comma=notation.decimal == ",",
            glob=False,
        )
    except pl.exceptions.PolarsError:
        return None
    if frame.height < len(layout.sample) or not _rows_are_whole(frame, layout):
        return None
    return [_column(series, notation) for series in frame]


def _is_plain(cell: str, notation: cells.Notation) -> bool:
    """Whether a cell is a number that a double holds all of: not 007, nor a code of 16 digits."""
    is_code = cell.isdigit() and (len(cell) > 15 or (len(cell) > 1 and cell[0] == "0"))
    return cell in notation.missing or (not is_code and notation.number(cell) is not None)


def _rows_are_whole(frame: pl.DataFrame, layout: Layout) -> bool:
    """Polars fills blank and short rows with nulls, and does not say so."""
    if all(series.has_nulls() for series in frame if series.dtype == pl.Float64):
        return False
    if not frame[:, -1].has_nulls():
        return True
    body = as_utf8(layout.text, layout.name).split(b"\n", layout.skip)[-1]
    return body.count(layout.delimiter.encode()) == frame.height * (frame.width - 1)


def _column(series: pl.Series, notation: cells.Notation) -> Column:
    if series.dtype == pl.Float64:
        return to_column(series, series.name)

    from fitcore.data.reading.tolerant import from_text

    return from_text(series.to_arrow(), notation)
