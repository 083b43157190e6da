"""Delimited text of any size, which Polars parses.

Polars pads short rows without a word and does not count lines. So `records` first finds the rows
that belong to the table, but for a large text that proves to have no others.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from fitcore.data import cells
from fitcore.data.columns import Column, Labels, Numbers, Vector
from fitcore.data.conversion.vectors import declared, interpret, labels_of
from fitcore.data.reading.layout import (
    FEWEST_SAMPLE_ROWS,
    NOTE,
    TOTAL,
    Heading,
    ReadOptions,
    assemble,
)
from fitcore.data.reading.records import find_table
from fitcore.data.table import TableFile
from fitcore.errors import InputError

HEAD_LINES = 500
"""How many lines of a long text are searched for its layout."""


def read_delimited(text: str, options: ReadOptions) -> TableFile:
    """The table of any delimited text."""
    records, heading, options = find_table(text, options)
    body = _Body(records.joined(), 0, heading, options)
    return body.table(body.frame(), records.lines)


def read_tidy(source: bytes | Path, head: bytes, options: ReadOptions) -> TableFile | None:
    """The table of a text that starts with `head`, parsed where it lies.

    None if it is not UTF-8, or any row may be blank, ragged, oddly quoted, a comment or a footer.
    """
    *lines, _ = head.split(b"\n", (options.skip_rows or 0) + HEAD_LINES)
    if len(lines) <= FEWEST_SAMPLE_ROWS or b"\0" in head:
        return None
    with suppress(InputError, UnicodeError, pl.exceptions.PolarsError):
        records, heading, found = find_table(b"\n".join(lines).decode("utf-8-sig"), options)
        skip = heading.sample[0].line - 1
        # Judged by too few rows, or with some that are no data, the rest cannot be trusted.
        is_unbroken = FEWEST_SAMPLE_ROWS <= len(records.lines) == len(lines) - skip
        if is_unbroken and not options.skip_footer and len(heading.given) > 1:
            body = _Body(source, skip, heading, found, _stamp(source))
            if body.is_tidy(frame := body.frame()):
                return body.table(frame, range(skip + 1, skip + 1 + frame.height))
    return None


@dataclass(frozen=True)
class _Body:
    """The rows of a table, which start after `skip` lines of a text."""

    source: bytes | Path
    skip: int
    heading: Heading
    options: ReadOptions
    stamp: object = None

    def content(self) -> bytes:
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source

    def frame(self) -> pl.DataFrame:
        try:
            return self.parse(self._numeric_columns())
        except pl.exceptions.PolarsError:  # a cell far down is padded, grouped or no number
            return self.parse([])

    def _numeric_columns(self) -> list[int]:
        """The columns that start with plain numbers, to be parsed straight to doubles."""
        notation = self.heading.notation
        if notation.decimal == "," and b"." in self.content():
            return []  # Polars would take the point of 1.234 for a decimal mark too
        return [
            position
            for position in range(len(self.heading.given))
            if self._may_be_numbers(position)
            and all(
                cell in notation.missing or notation.has_number(cell)
                for cell in self.heading.cells_of(position)
            )
        ]

    def _may_be_numbers(self, position: int) -> bool:
        notation, given = self.heading.notation, self.heading.given[position]
        if (given or f"x{position + 1}") in self.options.text_columns:
            return False
        if not notation.date_format:
            return True
        top = self.heading.cells_of(position)
        return not notation.dates([cell for cell in top if cell not in notation.missing])

    def parse(self, numeric: Sequence[int], only: int | None = None) -> pl.DataFrame:
        """The `numeric` columns as doubles and the rest as text; or else `only` one, as text."""
        notation, keys = self.heading.notation, list(map(str, range(len(self.heading.given))))
        schema = dict.fromkeys(keys, pl.String) | {keys[k]: pl.Float64 for k in numeric}
        # Where a column of text has words such as NA, they are kept for `Labels.without`.
        words = [word for word in notation.missing if word]
        common = _commonest_marker(self.heading, numeric, words)
        scan = pl.scan_csv(
            self.source,
            has_header=False,
            separator=self.options.delimiter or ",",
            skip_lines=self.skip,
            schema=schema,
            null_values={keys[k]: common for k in numeric} or None,
            decimal_comma=notation.decimal == ",",
            glob=False,
        )
        return (scan if only is None else scan.select(keys[only])).collect()

    def is_tidy(self, frame: pl.DataFrame) -> bool:
        """Whether each line was one whole row of data."""
        delimiter = self.options.delimiter or ","
        texts = [series for series in frame if series.dtype == pl.String]
        if any(series.str.contains('["\r\n]').any() for series in texts):
            return False
        first, last = frame[:, 0], frame.row(-1)
        mark = "#" if self.options.comment is None else self.options.comment
        if (
            mark
            and first.dtype == pl.String
            and first.str.strip_chars().str.starts_with(mark).any()
        ):
            return False
        filled = [str(cell).strip() for cell in last if cell is not None]
        if len(filled) < 2 or TOTAL.fullmatch(filled[0]) or NOTE.match(" ".join(filled)):
            return False
        if delimiter == " ":  # a run of spaces would pass for empty cells
            has_tabs = any(series.str.contains("\t").any() for series in texts)
            return not has_tabs and not any(series.has_nulls() for series in frame)
        is_empty = pl.all().cast(pl.String).str.strip_chars().fill_null("") == ""
        numbers = [series for series in frame if series.dtype == pl.Float64]
        if all(series.has_nulls() for series in numbers):
            suspects = frame.filter(*(series.is_null() for series in numbers)) if numbers else frame
            if suspects.select(pl.all_horizontal(is_empty).any()).item():
                return False
        if not frame[:, -1].has_nulls():
            return True
        rows = self.content().split(b"\n", self.skip)[-1]
        quoted = sum(
            int(series.str.count_matches(delimiter, literal=True).sum()) for series in texts
        )
        return rows.count(delimiter.encode()) - quoted == frame.height * (frame.width - 1)

    def table(self, frame: pl.DataFrame, lines: Vector | range) -> TableFile:
        names = self.heading.names
        columns = [self._column(k, names[k], series) for k, series in enumerate(frame)]
        return assemble(self.heading, columns, lines, self.options, self._verbatim)

    def _column(self, position: int, name: str, series: pl.Series) -> Column:
        notation = self.heading.notation
        if series.dtype == pl.String:
            numbers = _as_numbers(series, notation) if self._may_be_numbers(position) else None
            if numbers is None:
                text = _as_labels(series, name, notation)
                return declared(text, ()) if name in self.options.text_columns else interpret(text)
            series = numbers
        for number in notation.missing_numbers:
            series = series.replace(number, None)
        pieces = [chunk.to_numpy() for chunk in series.get_chunks()]
        return Numbers(pieces, partial(self._spelling, position, name))

    def _spelling(self, position: int, name: str) -> Labels:
        if _stamp(self.source) != self.stamp:
            raise InputError(
                f"{self.options.name} has changed since it was read, so the spelling of the codes "
                f"in {name} is lost. Read it again, or name the column in text_columns."
            )
        return _as_labels(self.parse([], position)[:, 0], name, self.heading.notation)

    def _verbatim(self, position: int) -> list[str]:
        return self.parse([], position)[:, 0].fill_null("").str.strip_chars().to_list()


def _commonest_marker(heading: Heading, numeric: Sequence[int], words: Sequence[str]) -> str:
    """The word that the sample uses for a missing number: Polars takes one for a column."""
    found = (row[k] for _, row in heading.sample for k in numeric if k < len(row))
    return next((cell for cell in found if cell in words), "NA")


def _stamp(source: bytes | Path) -> object:
    with suppress(OSError):
        if isinstance(source, Path):
            return source.stat().st_size, source.stat().st_mtime_ns
    return None


def _as_labels(series: pl.Series, name: str, notation: cells.Notation) -> Labels:
    text = replace(labels_of(series), notation=notation, name=name)
    return text.relabel(map(cells.clean, text.levels)).without(notation.missing)


def _as_numbers(series: pl.Series, notation: cells.Notation) -> pl.Series | None:
    """A column of text as doubles, if all its cells are plain numbers or missing."""
    text = series.str.strip_chars()
    is_missing = text.is_in([*notation.missing, *cells.MISSING_AMONG_NUMBERS]).fill_null(True)
    if notation.decimal == ",":  # a point is then no number to Polars
        text = text.str.replace_many([".", ","], ["?", "."])
    numbers = text.cast(pl.Float64, strict=False)
    is_numeric = (numbers.is_not_null() | is_missing).all() and numbers.is_finite().any()
    return numbers if is_numeric else None
