"""`read_table`: from a file of any supported kind, known by its content, to a table."""

import csv
import gzip
import io
import sys
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fitcore.data import cells
from fitcore.data.conversion.tables import as_table
from fitcore.data.reading.delimited import read_delimited, read_verbatim
from fitcore.data.reading.layout import find_layout
from fitcore.data.reading.proben1 import is_proben1, read_proben1
from fitcore.data.reading.text import Text, as_utf8, is_large, is_utf8
from fitcore.data.table import TableFile, listing
from fitcore.errors import InputError, did_you_mean

_HEAD_BYTES = 1 << 20
_GZIP, _PARQUET, _XLSX, _XLS = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_table(
    source: str | Path,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    date_format: str | None = None,
    missing_values: Sequence[str] = cells.MISSING,
    sheet: str | int | None = None,
    verbatim: Sequence[str] = (),
) -> TableFile:
    """Read delimited text, a workbook, Parquet or PROBEN1, gzipped or not; `-` is standard input.

    The keywords settle what the file leaves in doubt: its `delimiter` (" " for any run of
    spaces), `decimal` mark and text `encoding`; whether it has a `header` of names, and how many
    lines above the table to skip; the `strptime` format of its dates; the texts that stand for a
    missing cell; and a workbook's `sheet`, by name or counted from 1. The columns in
    `verbatim` are also copied as they stand, so that an identifier such as 007 keeps its zeros.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if skip_rows is not None and skip_rows < 0:
        raise InputError(f"skip_rows cannot be negative, as {skip_rows} is.")
    name = "standard input" if str(source) == "-" else str(source)
    content, unit = _content(source, name, encoding is None and sheet is None), "line"
    if isinstance(content, bytes):
        if is_parquet(content):
            return read_parquet(content, name, verbatim)
        if content.startswith((_XLSX, _XLS)):
            content, delimiter, unit = _sheet_as_csv(content, name, sheet), ",", "row"
        elif sheet is not None:
            raise InputError(f"{name} is not a workbook, so it has no sheet {sheet!r}.")
        elif is_proben1(content := as_utf8(content, name, encoding)):
            file = read_proben1(content.decode(), name)
            copies = {key: file.table[key].values().tolist() for key in verbatim}
            return replace(file, verbatim=copies)

    texts = [missing_values] if isinstance(missing_values, str) else missing_values
    notation = cells.Notation(decimal, date_format, ("", *texts))
    layout = find_layout(content, name, unit, notation, delimiter, header, skip_rows)
    table = read_delimited(layout)
    return TableFile(table, verbatim=read_verbatim(layout, table.select(verbatim).columns))


def _content(source: str | Path, name: str, may_leave_unread: bool) -> Text:
    """The bytes of a file; or its path, if it is a large one that starts as delimited UTF-8."""
    path = Path(source)
    try:
        if str(source) != "-" and may_leave_unread and is_large(path):
            with path.open("rb") as file:
                head = b"".join(file.readlines(_HEAD_BYTES))
            if is_utf8(head) and b"\0" not in head and not is_proben1(head):
                return path.absolute()
        content = sys.stdin.buffer.read() if str(source) == "-" else path.read_bytes()
        return gzip.decompress(content) if content.startswith(_GZIP) else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', 0) or error}.") from None


def is_parquet(content: bytes) -> bool:
    """Whether these are the first bytes of a Parquet file."""
    return content.startswith(_PARQUET) and b"\0" in content[:1000]


def read_parquet(
    source: bytes | Path,
    name: str,
    verbatim: Sequence[str] = (),
    groups: range | None = None,
    columns: Sequence[str] | None = None,
) -> TableFile:
    """A Parquet file, or only some of its row `groups` and `columns`."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(pa.BufferReader(source) if isinstance(source, bytes) else source) as file:
            groups = range(file.num_row_groups) if groups is None else groups
            first = sum(file.metadata.row_group(group).num_rows for group in range(groups.start))
            keys = file.schema_arrow.names
            wanted = [key for key in keys if not columns or cells.clean(key) in columns]
            if groups:
                frame = file.read_row_groups(groups, wanted)
            else:  # older versions of Arrow cannot read no groups
                frame = pa.Table.from_batches([], file.schema_arrow).select(wanted)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {name} as Parquet: {error}") from None
    row_labels = [column for column in frame.column_names if column.startswith("__index_level_")]
    table = as_table(frame := frame.drop_columns(row_labels))
    table.locate = partial(_locate_row, name, first)
    arrays = dict(zip(table.columns, frame.columns, strict=True))
    copies = {key: arrays[key].to_pylist() for key in table.select(verbatim).columns}
    return TableFile(table, verbatim=copies)


def _locate_row(name: str, first: int, row: int) -> str:
    return f"row {first + row + 1} of {name}"


def _sheet_as_csv(content: bytes, name: str, sheet: str | int | None) -> bytes:
    """A sheet as text, one line a row, so that titles and stray cells are treated as in text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles, load = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
        if sheet is None:
            filled = [title for title in titles if load(title).height]
            if len(filled) > 1:
                raise InputError(f"{name} has several sheets: {listing(filled)}. Set sheet.")
            sheet = (filled or titles)[0]
        known = {str(number): title for number, title in enumerate(titles, 1)}
        known |= {title: title for title in titles}
        if str(sheet) not in known:
            hint = did_you_mean(str(sheet), titles)
            raise InputError(f"{name} has no sheet {sheet!r}.{hint} It has {listing(titles)}.")
        rows = load(known[str(sheet)]).to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise InputError(f"Cannot read {name} as a workbook: {error}") from None
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell_text, row) for row in rows)
    return text.getvalue().encode()


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(getattr(cell, "value", cell)).splitlines())  # an error has a value
