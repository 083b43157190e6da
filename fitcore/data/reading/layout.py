"""Where the table is among the rows of a text or a sheet: below titles, and above notes."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fitcore.data import cells
from fitcore.data.columns import Column, Numbers, Vector
from fitcore.data.table import Table, TableFile, default_names
from fitcore.errors import InputError

SAMPLE_ROWS, FOOTER_ROWS = 200, 50
"""How many rows at the top and at the bottom decide the layout."""
_SAMPLE_CELLS, FEWEST_SAMPLE_ROWS = 20_000, 10
QUOTED_CHARACTERS = 60
"""How much of a row a message quotes."""
_YEARS = range(1800, 2200)
NOTE = re.compile(r"(?i)(sources?|notes?)\s*:|copyright|©|\*+\s*\w+ |\(\d+ rows?\b")
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?")


class NoRows(InputError):
    """A file has no rows, which is no fault in one part of a larger table."""


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_table`, with the `name` of the file and its word for a line."""

    name: str
    notation: cells.Notation = field(default_factory=cells.Notation)
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    comment: str | None = None
    sheet: str | int | None = None
    text_columns: Collection[str] = ()
    verbatim: Sequence[str] = ()
    n_features: int | None = None
    zero_based: bool | None = None
    unit: str = "line"

    def place(self, line: int) -> str:
        """A line of the file, for a message."""
        return f"{self.unit} {line} of {self.name}"


class Record(NamedTuple):
    """A row that is not blank: the line that it starts on, counted from 1, and its cells."""

    line: int
    cells: Sequence[str]


@dataclass(frozen=True)
class Heading:
    """How a table starts. `sample` holds its first rows of data.

    `given` has an entry for each cell of a row, empty where the header has no name for it.
    """

    given: Sequence[str]
    named: bool
    sample: Sequence[Record]
    notation: cells.Notation

    @property
    def names(self) -> list[str]:
        """A name for every column."""
        return [name or f"x{position}" for position, name in enumerate(self.given, 1)]

    def cells_of(self, position: int) -> list[str]:
        """The sample's cells in one column."""
        return [row[position] for _, row in self.sample if position < len(row)]

    def is_numeric(self, position: int) -> bool:
        """Whether a column holds mostly numbers or dates."""
        return _mostly_numbers(self.cells_of(position), self.notation)


def sample_size(width: int) -> int:
    """How many rows of so many cells are enough to go by."""
    return min(SAMPLE_ROWS, max(FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // max(width, 1)))


def find_heading(
    records: Sequence[Record], options: ReadOptions, commented: Iterable[Sequence[str]] = ()
) -> Heading:
    """The heading of the first records. `commented` are names that a comment above may give."""
    if not records:
        raise NoRows(f"{options.name} is empty.")
    notation, header = options.notation, options.header
    titles = _title_rows([row for _, row in records], notation) if options.skip_rows is None else 0
    top, *body = records[titles:]
    rows = [row for _, row in body]
    proposed = next((names for names in commented if len(names) == len(top.cells)), None)
    if proposed and header is not False and _is_header_of(proposed, top.cells, rows, options):
        names = [cells.clean(name).strip('"') for name in proposed]
        heading = Heading(names, True, [top, *body], notation)
    elif header is False or (header is None and _is_data(top, rows, options)):
        if titles and header is None:
            split = f"Split at {options.delimiter!r}, the" if options.delimiter else "The"
            raise InputError(
                f"{split} table starts at {options.place(top.line)} with no header, yet there is "
                "text above it. Set delimiter, header or skip_rows."
            )
        heading = Heading(default_names(len(top.cells)), False, [top, *body], notation)
    else:
        heading = Heading(_widened(top.cells, rows, options.delimiter), True, body, notation)
    if not heading.sample:
        raise NoRows(f"{options.name} has a header but no rows.")
    if repeated := [name for name, count in Counter(heading.given).items() if name and count > 1]:
        raise InputError(f"Several columns are named {repeated[0]!r} at {options.place(top.line)}.")
    if len(set(heading.names)) < len(heading.given):
        raise InputError(f"A column of {options.name} has no name. Give it one.")
    return heading


def _is_value(cell: str, notation: cells.Notation) -> bool:
    return notation.has_number(cell) or cells.DATE_LIKE.fullmatch(cell) is not None


def _mostly_numbers(column: Sequence[str], notation: cells.Notation) -> bool:
    filled = [cell for cell in column if cell.lower() not in cells.MISSING_AMONG_NUMBERS]
    return 2 * sum(_is_value(cell, notation) for cell in filled) > len(filled)


def _title_rows(rows: Sequence[Sequence[str]], notation: cells.Notation) -> int:
    """How many rows come before the table: those that fill at most half of its columns, and
    those of another width that stand above its header."""
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for count, (row, following) in enumerate(itertools.pairwise(rows)):
        above_data = any(map(notation.has_number, following))
        is_full, is_wide = 2 * filled[count] > usual, len(row) == width
        if (is_full and is_wide) or (above_data and (is_full or is_wide)):
            return count
    return 0


def _column(rows: Sequence[Sequence[str]], position: int) -> list[str]:
    return [row[position] for row in rows if position < len(row)]


def _numbers_in(row: Sequence[str], notation: cells.Notation) -> list[float]:
    return [notation.number(cell) or 0.0 for cell in row if notation.has_number(cell)]


def _is_header_of(
    names: Sequence[str],
    top: Sequence[str],
    rows: Sequence[Sequence[str]],
    options: ReadOptions,
) -> bool:
    """Whether a comment names the columns: it reads as names, and the row below it is data."""
    notation, names, spaced = options.notation, [name.strip() for name in names], names[1:]
    has_spaces = options.delimiter == " " or any(name.startswith(" ") for name in spaced)
    if (years := _numbers_in(names, notation)) and (
        has_spaces or notation.has_number(names[0]) or not _could_be_names(years)
    ):
        return False
    texts = [k for k, cell in enumerate(top) if notation.number(cell) is None]
    # The comment may be prose, and the row below it names such as "land,2019".
    may_be_prose = options.delimiter == " " or (has_spaces and any(" " in name for name in names))
    is_dated = any(map(cells.DATE_LIKE.fullmatch, top))
    if texts and may_be_prose and not is_dated and _could_be_names(_numbers_in(top, notation)):
        return False
    return all(
        _is_value(top[k], notation) or not _mostly_numbers(_column(rows, k), notation)
        for k in texts
    )


def _is_data(top: Record, rows: Sequence[Sequence[str]], options: ReadOptions) -> bool:
    """Whether the first row is like those below it. Where that is in doubt, an error."""
    notation, first = options.notation, top.cells
    if len(first) > 1 and list(first) == [str(position) for position in range(len(first))]:
        return False  # pandas' names for columns that have none
    numbers = _numbers_in(first, notation)
    texts = {
        position: _column(rows, position)
        for position, cell in enumerate(first)
        if notation.number(cell) is None and not cells.DATE_LIKE.fullmatch(cell)
    }
    if not texts:
        return any(_is_value(cell, notation) for cell in first)
    if not rows or any(_mostly_numbers(column, notation) for column in texts.values()):
        return False
    recurring = sum(first[position] in column for position, column in texts.items())
    if 2 * recurring > len(texts) or (numbers and recurring and not _could_be_names(numbers)):
        return True
    if _could_be_names(numbers) if numbers else not recurring:
        return False
    raise InputError(
        f"The cells {', '.join(first)[:QUOTED_CHARACTERS]!r} at {options.place(top.line)} could be "
        "names or data. Set header to True or False (--header or --no-header)."
    )


def _could_be_names(numbers: Sequence[float]) -> bool:
    """Years, or a series such as wavelengths."""
    steps = np.diff(numbers)
    is_series = len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.5)
    return bool(is_series) or all(x.is_integer() and int(x) in _YEARS for x in numbers)


def _widened(
    header: Sequence[str], rows: Sequence[Sequence[str]], delimiter: str | None
) -> Sequence[str]:
    """The header, made as wide as the rows where an end of it has no name."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    rows = [row for row in rows if len(row) == width]
    if width == len(header) + 1:
        if not any(row[-1] for row in rows):
            return [*header, ""]
        if delimiter and delimiter.isspace() and len({row[0] for row in rows}) == len(rows):
            return ["", *header]  # R's row names
    return header[:-1] if width == len(header) - 1 and not header[-1] else header


def footer_rows(last: Sequence[Record], heading: Heading, options: ReadOptions) -> int:
    """How many of the `last` records are notes below the table. A row of totals is an error."""
    if options.skip_footer is not None:
        return 0
    width, notation = len(heading.given), heading.notation
    numeric = next((position for position in range(width) if heading.is_numeric(position)), None)
    first_named = next((position for position, name in enumerate(heading.given) if name), 0)

    labels = Counter(row[0] for row in dict([*heading.sample, *last]).values())

    def is_prose(row: Sequence[str]) -> bool:
        filled = [cell for cell in row if cell]
        if len(row) == width and row[0].isalpha() and labels[row[0]] > 1:
            return False  # a level, even if it is "copyright"
        if len(row) == width and len(filled) > 1:  # but words may fill columns of spaces
            return options.delimiter == " " and NOTE.match(" ".join(filled)) is not None
        if len(row) == width and not any(row[: first_named + 1]):
            return False
        judged = [*filled[:1], *row[numeric or 0 :][:1]]
        return bool(filled) and not any(_is_value(cell, notation) for cell in judged)

    def opens_footer(index: int) -> bool:
        """Prose may yet be a row cut short, so a footer must stand apart or read as a note."""
        text = " ".join(filter(None, last[index].cells))
        gaps = np.diff([line for line, _ in last[: index + 1]])
        is_apart = width > 1 and int(gaps[-1]) > min(gaps[:-1].tolist(), default=1)
        if " " in text and (is_apart or numeric == first_named):
            return True
        return NOTE.match(text) is not None or (is_apart and len(last[index].cells) != width)

    start = len(last)
    while start > 1 and is_prose(last[start - 1].cells):
        start -= 1
    start = next(filter(opens_footer, range(start, len(last))), len(last))
    line, row = last[start - 1]
    position, label = next(((k, cell) for k, cell in enumerate(row) if cell), (0, ""))
    if TOTAL.fullmatch(label) and any(map(notation.has_number, row)):
        above = [other for at, other in [*heading.sample, *last] if at < line]
        if above and label not in _column(above, position):
            raise InputError(
                f"The row {label!r} at {options.place(line)} looks like a summary of the others. "
                f"Set skip_footer to {last[-1].line - line + 1} to leave it out, or to "
                f"{last[-1].line - line} to fit it."
            )
    return len(last) - start


def assemble(
    heading: Heading,
    columns: Sequence[Column],
    lines: Vector | range,
    options: ReadOptions,
    spell: Callable[[int], list[str]],
) -> TableFile:
    """The file, without unnamed columns of row labels or of nothing.

    `lines` has the line of each row, and `spell` gives the cells of the column at a position.
    """
    names = heading.names
    kept = {
        names[position]: column
        for position, column in enumerate(columns)
        if heading.given[position] or not _is_filler(column, is_first=position == 0)
    }
    table = Table(len(lines), kept, locate=partial(locate, options, lines), named=heading.named)
    table.select(options.text_columns)  # which refuses a name that is no column
    copies = {name: spell(names.index(name)) for name in table.select(options.verbatim).columns}
    return TableFile(table, verbatim=copies)


def locate(options: ReadOptions, lines: Vector | Sequence[int], row: int) -> str:
    """Where a row of the table is in the file."""
    return options.place(int(lines[row]))


def _is_filler(column: Column, is_first: bool) -> bool:
    """Whether a column is empty, or holds the row labels that pandas and R write first."""
    if not isinstance(column, Numbers):
        return is_first and np.count_nonzero(column.counts()) == len(column)
    values = column.values()
    if np.isnan(values).all():
        return True
    counts_up = 2 * np.count_nonzero(np.diff(values) == 1) >= len(values)  # anew in each part
    return is_first and (bool(counts_up) or len(np.unique(values)) == len(values))


def with_decimal_mark(options: ReadOptions, texts: Iterable[str]) -> ReadOptions:
    """The options with the mark that these cells show, unless the user gave one."""
    mark = options.notation.decimal or cells.decimal_mark(texts)
    return replace(options, notation=replace(options.notation, decimal=mark))
