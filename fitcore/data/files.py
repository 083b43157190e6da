"""`read_table`: from a file of any supported kind, known by its content, to a table."""

import codecs
import csv
import gzip
import io
import sys
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fitcore.data import cells
from fitcore.data.proben1 import is_proben1, read_proben1
from fitcore.data.table import Table, TableFile, as_table, listing
from fitcore.errors import InputError, did_you_mean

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
) -> TableFile:
    """Read delimited text, a workbook, Parquet or PROBEN1, gzipped or not; `-` is standard input.

    The keywords settle what the file leaves in doubt: its `delimiter` (" " for any run of
    spaces), `decimal` mark and text `encoding`; whether it has a `header` of names, and how many
    lines above the table to skip; the `strptime` format of its dates; the texts that stand for a
    missing cell; and a workbook's `sheet`, by name or counted from 1.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if skip_rows is not None and skip_rows < 0:
        raise InputError(f"skip_rows cannot be negative, as {skip_rows} is.")
    name = "standard input" if str(source) == "-" else str(source)
    content = _content(source, name)
    if content.startswith(_PARQUET) and b"\0" in content[:1000]:
        return TableFile(_read_parquet(content, name))
    unit = "line"
    if content.startswith((_XLSX, _XLS)):
        content, delimiter, unit = _sheet_as_csv(content, name, sheet), ",", "row"
    elif sheet is not None:
        raise InputError(f"{name} is not a workbook, so it has no sheet {sheet!r}.")
    else:
        content = _as_utf8(content, name, encoding)
    if is_proben1(content):
        return read_proben1(content.decode(), name)

    from fitcore.data.delimited import read_delimited
    from fitcore.data.layout import find_layout

    texts = [missing_values] if isinstance(missing_values, str) else missing_values
    notation = cells.Notation(decimal, date_format, ("", *texts))
    layout = find_layout(content, name, unit, notation, delimiter, header, skip_rows)
    return TableFile(read_delimited(layout))


def _content(source: str | Path, name: str) -> bytes:
    try:
        content = sys.stdin.buffer.read() if str(source) == "-" else Path(source).read_bytes()
        return gzip.decompress(content) if content.startswith(_GZIP) else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', 0) or error}.") from None


def _as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    if encoding is None:
        if _is_utf8(content):
            return content.removeprefix(codecs.BOM_UTF8)
        from charset_normalizer import from_bytes

        # Among all code pages, the few accents of a table are too little to go by.
        usual = ["utf_16", "utf_16_le", "utf_16_be", "cp1252"]
        match = from_bytes(content, cp_isolation=usual, threshold=1).best()
        encoding = match.encoding if match else "utf-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {name} as text ({error}). Set encoding.") from None


def _is_utf8(content: bytes) -> bool:
    valid = content.isascii() or content.decode(errors="replace").encode() == content
    return valid and b"\0" not in content[:4]  # UTF-16 of plain letters is valid UTF-8 too


def _read_parquet(content: bytes, name: str) -> Table:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        frame = ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {name} as Parquet: {error}") from None
    row_labels = [column for column in frame.column_names if column.startswith("__index_level_")]
    table = as_table(frame.drop_columns(row_labels))
    table.locate = partial(_locate_row, name)
    return table


def _locate_row(name: str, row: int) -> str:
    return f"row {row + 1} of {name}"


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
        rows = load(known[str(sheet)]).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"Cannot read {name} as a workbook: {error}") from None
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell_text, row) for row in rows)
    return text.getvalue().encode()


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())
