"""Which lines of a delimited text are the rows of its table, and what separates their cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fitcore.data import cells
from fitcore.data.columns import Vector
from fitcore.data.reading.layout import (
    FOOTER_ROWS,
    QUOTED_CHARACTERS,
    Heading,
    ReadOptions,
    Record,
    find_heading,
    footer_rows,
    sample_size,
    with_decimal_mark,
)
from fitcore.errors import InputError

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 30, 5_000
_SIGNS = {mark: re.compile(re.escape(mark)) for mark in "\t;|,"} | {
    " ": re.compile(r"\d\.? | [-.]?\d")
}
"""What a line has if it may be split at each delimiter. A space between words is not enough."""
_SPELT_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
_PADDING = " \t\xa0\0\x1a"
_QUOTED = r'"[^"]*"'
_NUMBER = re.compile(r'[ "]*[-+.]?\d')
_NOT_A_COMMENT = r"^\s*#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
"""A spreadsheet's errors."""


@dataclass(frozen=True)
class Records:
    """Rows as text, each with the line that it starts on."""

    texts: pl.Series
    lines: Vector
    delimiter: str = ","

    def take(self, rows: slice | Vector) -> "Records":
        """These rows alone, given as a slice or a mask."""
        texts = self.texts[rows] if isinstance(rows, slice) else self.texts.filter(rows)
        return Records(texts, self.lines[rows], self.delimiter)

    def match(self, pattern: str) -> Vector:
        """Which rows have a match."""
        return self.texts.str.contains(pattern).to_numpy()

    def are_filled(self, ignoring: str = "") -> Vector:
        """Which rows hold more than padding."""
        return self.match(f"[^{_escaped(_PADDING + ignoring)}]")

    def start_with(self, mark: str) -> Vector:
        """Which rows start with this mark of a comment, if there is one."""
        return self.match(rf"^\s*{_escaped(mark)}") & ~self.match(_NOT_A_COMMENT) & bool(mark)

    def widths(self) -> Vector:
        """How many cells each row has."""
        bare = self.texts.str.replace_all(_QUOTED, "")
        return (bare.str.count_matches(self.delimiter, literal=True) + 1).to_numpy()

    def joined(self) -> bytes:
        """The rows as one text."""
        return ("\n".join(self.texts.to_list()) + "\n").encode()

    def split(self) -> list[Record]:
        """The cells of each row."""
        if not len(self.lines):
            return []
        widths = self.widths().tolist()
        padded = [
            text + self.delimiter * (max(widths) - width)
            for text, width in zip(self.texts, widths, strict=True)
        ]
        frame = pl.read_csv(
            replace(self, texts=pl.Series(padded)).joined(),
            has_header=False,
            separator=self.delimiter,
            schema=dict.fromkeys(map(str, range(max(widths))), pl.String),
        )
        return [
            Record(line, [cells.clean(cell or "") for cell in row[:width]])
            for line, row, width in zip(self.lines.tolist(), frame.rows(), widths, strict=True)
        ]


def find_table(text: str, options: ReadOptions) -> tuple[Records, Heading, ReadOptions]:
    """The rows of data, their heading, and the options with the delimiter and decimal mark."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\0\x1a").split("\n")
    while lines and not lines[-1].strip(_PADDING):
        lines.pop()
    start, stop = options.skip_rows or 0, max(len(lines) - (options.skip_footer or 0), 0)
    delimiter = _SPELT_DELIMITERS.get(options.delimiter or "", options.delimiter)
    if hint := re.fullmatch(r'"?sep=(.)"?\W*', "".join(lines[start : start + 1])):  # Excel's
        delimiter, start = delimiter or hint[1], start + 1
    records = Records(pl.Series(lines[start:stop], dtype=pl.String), np.arange(start, stop) + 1)
    mark = "#" if options.comment is None else options.comment
    if not delimiter:
        filled = records.take(records.are_filled())
        unmarked = filled.take(~filled.start_with(mark))
        sniffed = unmarked if len(unmarked.lines) > 1 else filled
        delimiter = _sniff(sniffed.texts[:_SNIFFED_LINES].to_list())
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
        raise InputError(f"delimiter must be one character, such as ';', not {delimiter!r}.")
    options, records = replace(options, delimiter=delimiter), replace(records, delimiter=delimiter)

    records, comments = _without_comments(_single_spaced(records), mark, options)
    is_filled = records.are_filled(ignoring=delimiter + '"')
    filled = records.take(is_filled)
    widths = filled.widths()
    top = filled.take(slice(sample_size(int(widths.max(initial=1))))).split()
    options = with_decimal_mark(options, (cell for _, row in top for cell in row))
    above = comments.take(comments.lines < (top[0].line if top else 0)).texts[-1:].to_list()
    are_numbers = bool(top) and all(map(options.notation.has_number, top[0].cells))
    heading = find_heading(top, options, _names_in(above, mark, delimiter, are_numbers))
    if delimiter == ";" and options.notation.decimal is None:
        _refuse_doubtful_points(top, options)

    first = heading.sample[0].line
    last = filled.take(filled.lines >= first).take(slice(-min(FOOTER_ROWS, len(top)), None)).split()
    end = last[-1 - footer_rows(last, heading, options)].line
    heading = replace(heading, sample=[row for row in heading.sample if row.line <= end])
    inside = (filled.lines >= first) & (filled.lines <= end)
    _refuse_ragged(filled.take(inside), widths[inside], heading, options, len(lines))
    if len(heading.given) > 1:
        return filled.take(inside), heading, options
    # A blank line is how a lone column writes an empty cell.
    header = max([0, *filled.lines[filled.lines < first][-1:]]) or first - 1
    texts = records.texts.zip_with(pl.Series(is_filled), pl.Series(['""']))
    inside = (records.lines > header) & (records.lines <= end)
    return replace(records, texts=texts).take(inside), heading, options


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _sniff(lines: Sequence[str]) -> str:
    """Of the marks on most lines, the one that gives the evenest rows, then the most numbers."""
    sample = re.sub(_QUOTED, "text", "\n".join(lines)).split("\n")
    notations = cells.Notation("."), cells.Notation(",")
    scores: dict[str, tuple[int, float]] = {}
    for mark, sign in _SIGNS.items():
        if 2 * sum(map(bool, map(sign.search, sample))) < len(sample):
            continue
        separator = None if mark == " " else mark
        widths = Counter(len(line.split(separator)) for line in sample)
        found = [x.strip() for line in sample for x in line[:_SNIFFED_CHARACTERS].split(separator)]
        found = list(filter(None, found))
        share = sum(any(n.has_number(cell) for n in notations) for cell in found) / (
            len(found) or 1
        )
        # Beside another delimiter, spaces are padding or text, unless they alone set numbers free.
        even = max((count for width, count in widths.items() if width > 1), default=0)
        if mark != " " or all((share, even) > other[::-1] for other in scores.values()):
            scores[mark] = even, share
    return max(scores, key=scores.__getitem__, default=",")


def _without_comments(records: Records, mark: str, options: ReadOptions) -> tuple[Records, Records]:
    """The rows, with regular quotes, and the comments. A line within quotes is no comment."""
    records = _regular(records, options, exempt=records.start_with(mark))
    comments = marked = records.start_with(mark)
    if options.comment is None and marked.any():
        comments = _comments_among(records, marked, options)
    rows = records.take(~comments)
    return _regular(rows, options) if (marked > comments).any() else rows, records.take(comments)


def _comments_among(records: Records, marked: Vector, options: ReadOptions) -> Vector:
    """Which of the lines that start with # are comments, and not rows such as `#ff0000,3`."""
    widths, plain = records.widths(), records.are_filled() & ~marked
    usual = np.bincount(widths[plain if plain.any() else marked]).argmax()
    firsts = records.texts.str.strip_chars().str.split(records.delimiter).list.first().to_numpy()
    known = set(firsts[plain][1:])
    is_numeric = 2 * sum(bool(_NUMBER.match(cell)) for cell in known) > len(known)
    comments, doubtful = marked.copy(), []
    top = int(np.argmax(plain)) if plain.any() else len(plain)
    for row in np.flatnonzero(marked & (widths == usual)):
        cell = firsts[row].strip()
        if row == top - 1 and records.delimiter != " " and re.match(r"#$|# ?of ", cell):
            comments[row] = False  # a header such as "# of rooms,price"
        elif cell[1:].strip() in known or (cell == "#" and records.delimiter == " "):
            continue
        elif is_numeric:  # where a word is a spreadsheet's error, in whatever language
            doubtful += [row] * bool(re.match(r"#[^-+.\d\s]", cell))
        elif re.match(r"#\w", cell) or any(_numeric(records.texts[int(row)], records)[1:]):
            doubtful.append(row)
    below = [row for row in doubtful if row > top or not plain.any()]
    if (len(doubtful) > 1 and len(doubtful) >= np.count_nonzero(plain)) or (below and not known):
        comments[doubtful] = False
    elif below:
        raise InputError(
            f"The row {records.texts[int(below[0])][:QUOTED_CHARACTERS]!r} at "
            f"{options.place(records.lines[below[0]])} could be a comment or data. "
            "Set comment to '#' to leave such rows out, or to '' to read them."
        )
    return comments


def _numeric(line: str, records: Records) -> list[bool]:
    """Which cells of a line start as numbers do."""
    return [bool(_NUMBER.match(cell)) for cell in line.split(records.delimiter)]


def _names_in(
    comments: Sequence[str], mark: str, delimiter: str, are_numbers: bool
) -> Iterator[list[str]]:
    """The names that a comment may hold, as NumPy's `savetxt` writes its header."""
    separators = [delimiter.strip(" ") or None] + [None] * are_numbers
    for comment, separator in itertools.product(comments, separators):
        yield comment.strip().lstrip(mark).split(separator)


def _single_spaced(records: Records) -> Records:
    """The rows with one space between cells, if runs of spaces are what separates them."""
    if records.delimiter != " ":
        return records
    texts = records.texts.str.strip_chars()
    if records.match('"').any():
        return replace(
            records, texts=texts.str.replace_all(rf"((?:{_QUOTED}|[^ \t])+)[ \t]+", "$1 ")
        )
    return replace(records, texts=texts.str.replace_all(r"[ \t]{2,}|\t", " "))


def _regular(records: Records, options: ReadOptions, exempt: Vector | bool = False) -> Records:
    """The rows with quotes only around whole cells, and with the lines of such a cell joined.

    Polars loses its place at any other quote, such as that of `5" nail`.
    """
    mark = _escaped(records.delimiter)
    cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
    quoting = np.flatnonzero(records.match('"') & np.logical_not(exempt))
    is_regular = records.texts.gather(quoting).str.contains(f"^{cell}(?:{mark}{cell})*$")
    irregular = quoting[~is_regular.to_numpy()]
    if not len(irregular):
        return records
    texts, kept = records.texts.to_list(), np.ones(len(records.lines), bool)
    for first in irregular.tolist():
        if not kept[first]:
            continue
        following = itertools.chain((texts[k] + "\n" for k in range(first, len(texts))), ["\n"])
        reader = csv.reader(following, delimiter=records.delimiter, skipinitialspace=True)
        try:
            row = next(reader)
        except csv.Error:  # a cell of boundless length
            row = []
        if not row or first + reader.line_num > len(texts) or _swallows_rows(row, records):
            raise InputError(f"A quote is not closed at {options.place(records.lines[first])}.")
        texts[first] = records.delimiter.join('"' + x.replace('"', '""') + '"' for x in row)
        kept[first + 1 : first + reader.line_num] = False
    return replace(records, texts=pl.Series(texts)).take(kept)


def _swallows_rows(row: Sequence[str], records: Records) -> bool:
    """Between two stray quotes, whole rows pass for the text of one cell."""
    numeric = [k for k, cell in enumerate(row) if "\n" not in cell and _NUMBER.match(cell)]

    def is_row(line: str) -> bool:
        found = _numeric(line, records)
        return len(found) == len(row) and (not numeric or any(found[k] for k in numeric))

    later_lines = (cell.split("\n")[1:] for cell in row)
    return any(lines and all(map(is_row, filter(None, lines))) for lines in later_lines)


def _refuse_doubtful_points(top: Sequence[Record], options: ReadOptions) -> None:
    """Files with semicolons come from places where 1.234 is often over a thousand."""
    for line, row in top:
        for cell in filter(cells.EITHER_MARK.fullmatch, row):
            raise InputError(
                f"{cell!r} at {options.place(line)} can be read in two ways. "
                "Set decimal to '.' or ','."
            )


def _refuse_ragged(
    rows: Records, widths: Vector, heading: Heading, options: ReadOptions, n_lines: int
) -> None:
    for row in np.flatnonzero(widths != len(heading.given))[:1].tolist():
        line, text = int(rows.lines[row]), rows.texts[row]
        ending = f" If the table ends above it, set skip_footer to {n_lines - line + 1}."
        raise InputError(
            f"The table has {len(heading.given)} columns, but {options.place(line)} has "
            f"{widths[row]}: {text[:QUOTED_CHARACTERS]!r}. Correct or remove that row, or set "
            f"delimiter or skip_rows.{ending if row else ''}"
        )
