"""Where the table is in a delimited text, and how it is written, from its first lines."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fitcore.data import cells
from fitcore.data.reading.text import Text, as_utf8, open_lines
from fitcore.data.table import default_names
from fitcore.errors import InputError

SAMPLE_ROWS, SAMPLE_CELLS = 200, 20_000
SNIFFED_LINES, SNIFFED_CHARACTERS = 30, 10_000

_SIGNS = {mark: re.compile(re.escape(mark)) for mark in ",;\t|"} | {
    " ": re.compile(r"\d | [-.]?\d")
}
"""What a line has if it may be split at each delimiter. A space between words is not enough."""
_SPELT_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
_Record = tuple[int, int, list[str]]
"""A row's first and last line, counted from 1, and its cells."""


class NoRows(InputError):
    """A text has no rows, which is no fault in one part of a larger table."""


@dataclass(frozen=True)
class Layout:
    """A text in UTF-8, whose rows start after `skip` lines. `unit` is what users call a line.

    `names` has an entry for each cell of a row, empty where the header has no name for it.
    `sample` holds the first rows.
    """

    text: Text
    name: str
    unit: str
    delimiter: str
    notation: cells.Notation
    skip: int = 0
    names: Sequence[str] = ()
    named: bool = True
    sample: Sequence[Sequence[str]] = ()

    def records(self) -> Iterator[_Record]:
        """The rows that are not blank, but for the empty cells within a lone column."""
        with open_lines(self.text) as lines:
            reader = csv.reader(itertools.islice(lines, self.skip, None), delimiter=self.delimiter)
            last = filled = self.skip
            try:
                for row in reader:
                    first, last = last + 1, self.skip + reader.line_num
                    if any(map(str.strip, row)):
                        if len(self.names) == 1:
                            yield from ((line, line, [""]) for line in range(filled + 1, first))
                        yield first, last, row
                        filled = last
            except csv.Error:
                raise InputError(f"A quote is not closed at {self.place(last + 1)}.") from None

    def locate(self, row: int) -> str:
        """Where a row of the table is in the file."""
        with contextlib.suppress(OSError, StopIteration):  # a large file may have changed since
            return self.place(next(itertools.islice(self.records(), row, None))[0])
        return f"data row {row + 1} of {self.name}"

    def place(self, line: int) -> str:
        """A line of the file, for a message."""
        return f"{self.unit} {line} of {self.name}"


def find_layout(
    text: Text,
    name: str,
    unit: str,
    notation: cells.Notation,
    delimiter: str | None,
    header: bool | None,
    skip_rows: int | None,
) -> Layout:
    """The layout of a text. The last three arguments override what would be found."""
    skip = skip_rows or 0
    with open_lines(text) as lines:
        filled = filter(str.strip, itertools.islice(lines, skip, None))
        head = list(itertools.islice(filled, SNIFFED_LINES))
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):  # Excel's first line
        delimiter, skip = delimiter or declared[1], skip + 1
    delimiter = _SPELT_DELIMITERS.get(delimiter or "", delimiter) or _sniff(head)
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
        raise InputError(f"delimiter must be one character, such as ';', not {delimiter!r}.")
    if delimiter == " ":
        text = _single_spaced(as_utf8(text, name))
    layout = Layout(text, name, unit, delimiter, notation, skip)

    records = _sample(layout)
    if not records:
        raise NoRows(f"{name} is empty.")
    if notation.decimal is None:
        mark = cells.decimal_mark(cell for *_, row in records for cell in row)
        notation = replace(notation, decimal=mark)
    titles = _title_rows([row for *_, row in records], notation) if skip_rows is None else 0
    (first, last, top), rows = records[titles], [row for *_, row in records[titles + 1 :]]
    if header is False or (header is None and _is_data(top, rows, notation)):
        if titles and header is None:
            raise InputError(
                f"Split at {delimiter!r}, the table starts at {layout.place(first)} with no "
                "header, yet there is text above it. Set delimiter, header or skip_rows."
            )
        skip, names, rows, named = first - 1, list(default_names(len(top))), [top, *rows], False
    else:
        skip, names, named = last, _names(top, rows, delimiter), True
    layout = replace(layout, notation=notation, skip=skip, names=names, named=named, sample=rows)
    if not rows:
        raise NoRows(f"{name} has a header but no rows.")
    if repeated := [label for label, count in Counter(names).items() if label and count > 1]:
        raise InputError(f"Several columns are named {repeated[0]!r} at {layout.place(first)}.")
    if delimiter == ";" and notation.decimal is None:
        _refuse_doubtful_points(layout, records)
    return layout


def _sniff(lines: Sequence[str]) -> str:
    """The delimiter: CleverCSV's choice among those that are on most of the lines."""
    sample = [re.sub(" +", " ", re.sub('"[^"]*"', "text", line)).strip(" \r\n") for line in lines]
    while len(sample) > 3 and sum(map(len, sample)) > SNIFFED_CHARACTERS:
        sample.pop()
    candidates = [
        mark
        for mark, sign in _SIGNS.items()
        if 2 * sum(map(bool, map(sign.search, sample))) >= len(sample)
    ]
    # Beside another delimiter, spaces are padding or text, unless the commas are decimal marks.
    unexplained = re.sub(r"\d,\d", "", "\n".join(sample))
    if " " in candidates and any(mark in unexplained for mark in candidates[:-1]):
        candidates.pop()
    if len(candidates) < 2:
        return candidates[0] if candidates else ","

    from clevercsv import Detector

    dialect = Detector().detect("\n".join(sample), delimiters=candidates)
    return str(dialect.delimiter if dialect and dialect.delimiter else candidates[0])


def _single_spaced(content: bytes) -> bytes:
    """The text with one space between cells, and none at the ends of lines."""
    parts = content.split(b'"')
    for outside in range(0, len(parts), 2):
        part = parts[outside].replace(b"\t", b" ")
        while b"  " in part:
            part = part.replace(b"  ", b" ")
        for end in (b"\r", b"\n"):
            part = part.replace(b" " + end, end).replace(end + b" ", end)
        parts[outside] = part
    return b'"'.join(parts).strip(b" ")


def _sample(layout: Layout) -> list[_Record]:
    records: list[_Record] = []
    for first, last, row in layout.records():
        records.append((first, last, [cells.unpad(cell) for cell in row]))
        if len(records) >= min(SAMPLE_ROWS, max(10, SAMPLE_CELLS // len(row))):
            break
    return records


def _has_number(row: Sequence[str], notation: cells.Notation) -> bool:
    return any(cell[-1:].isdigit() and notation.number(cell) is not None for cell in row)


def _title_rows(rows: Sequence[Sequence[str]], notation: cells.Notation) -> int:
    """How many rows come before the table: those that fill at most half of its columns, and
    those of another width that stand above its header."""
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for count, (row, following) in enumerate(itertools.pairwise(rows)):
        could_be_header = len(row) == width or _has_number(following, notation)
        if 2 * filled[count] > usual and could_be_header:
            return count
        if len(row) == width and _has_number(following, notation):
            return count
    return 0


def _is_data(top: Sequence[str], rows: Sequence[Sequence[str]], notation: cells.Notation) -> bool:
    """Whether the first row has a number, and any text in it comes again further down."""
    if len(top) > 1 and list(top) == [str(position) for position in range(len(top))]:
        return False  # pandas' names for columns that have none
    return _has_number(top, notation) and all(
        notation.number(cell) is not None
        or cells.DATE_LIKE.fullmatch(cell)
        or any(row[position : position + 1] == [cell] for row in rows)
        for position, cell in enumerate(top)
    )


def _names(header: list[str], rows: Sequence[Sequence[str]], delimiter: str) -> list[str]:
    """The header, made as wide as the rows where an end of it has no name."""
    if rows and all(len(row) == len(header) + 1 for row in rows):
        if not any(row[-1] for row in rows):
            return [*header, ""]
        if delimiter.isspace() and len({row[0] for row in rows}) == len(rows):
            return ["", *header]  # R's row names
    if rows and not header[-1] and all(len(row) == len(header) - 1 for row in rows):
        return header[:-1]
    return header


def _refuse_doubtful_points(layout: Layout, records: Sequence[_Record]) -> None:
    """Files with semicolons come from places where 1.234 is often over a thousand."""
    for line, _, row in records:
        for cell in filter(cells.EITHER_MARK.fullmatch, row):
            raise InputError(
                f"{cell!r} at {layout.place(line)} can be read in two ways. "
                "Set decimal to '.' or ','."
            )
