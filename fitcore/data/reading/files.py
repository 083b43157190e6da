"""`read_table`: from a file of any kind, known by its content, to a table. And Parquet back out."""

import codecs
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from fitcore.data import cells
from fitcore.data.reading import formats
from fitcore.data.reading.layout import ReadOptions
from fitcore.data.table import TableFile
from fitcore.errors import InputError

HEAD_BYTES = 1 << 20
"""So much of a file shows its kind and its layout."""
UNREAD_BYTES = 1 << 25
"""From this size on, Polars is given the path of a text and not a copy."""

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""Among all code pages, the few accents of a table are too little to go by."""
_COMPRESSED = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY&SY": "bz2", rb"\xfd7zXZ\0": "lzma"}
"""The module for each, which is imported late since some builds of Python lack it."""
PARQUET = rb"(?s)PAR1.{0,1000}?\0"
_WORKBOOK = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
_READERS: Mapping[bytes, Callable[[bytes, ReadOptions], TableFile]] = {
    PARQUET: formats.read_parquet,
    formats.PROBEN1: formats.read_proben1,
    rb"(#.*\n|\s)*+([-+.\deE]+[ \t\r]*\n)*+[-+.\deE]+([ \t]+qid:\d+)?"
    rb"([ \t]+([1-9]\d*|0):[-+.\deE]+)+[ \t\r]*(#|\n|$)": formats.read_libsvm,
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": formats.read_stata,
}
_UNREAD = {
    rb"RD[ABX][23]\n|[XB]\n\0\0\0[\x02\x03]": "an R data file (RData or RDS)",
    rb"MATLAB \d.\d MAT-file": "a MATLAB file",
    rb"\x89HDF\r\n": "an HDF5 file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"%PDF-": "a PDF document",
    rb"SQLite format 3\0": "an SQLite database",
    rb"(?s).{8}DUCK.\0": "a DuckDB database",
    rb"(?s)ORC.{0,1000}?\0": "an ORC file",
    rb"FEA1\0|ARROW1\0|\xff{4}": "a Feather or Arrow file",
    rb"Obj\x01": "an Avro file",
    rb"(?i)(%.*\n|\s)*+@relation\s": "an ARFF file",
    rb"\x93NUMPY": "a NumPy array (.npy)",
    rb'\s*(\[\s*[\[{]|\{\s*")': "a JSON file",
    rb"\$FL[23]": "an SPSS file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": "a SAS file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "an archive (7z, RAR or tar)",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"%%MatrixMarket": "a Matrix Market file",
    rb"(?i)\s*<(\?xml|!doctype|html|table)[\s>]": "an HTML or XML document",
    rb"version https://git-lfs": "a Git LFS pointer, whose content was not fetched",
}


def read_table(
    source: str | Path,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    comment: str | None = None,
    date_format: str | None = None,
    missing_values: Sequence[str] = cells.MISSING,
    text_columns: Sequence[str] = (),
    sheet: str | int | None = None,
    n_features: int | None = None,
    zero_based: bool | None = None,
    verbatim: Sequence[str] = (),
) -> TableFile:
    """Read delimited text, a workbook, Parquet, Stata or LIBSVM; `-` is standard input.

    The keywords settle what the file leaves in doubt: its `delimiter` (" " for any run of
    spaces), `decimal` mark and text `encoding`; whether it has a `header` of names, how many lines
    above and below the table to skip, and what starts a `comment`; the `strptime` format of its
    dates; the texts that stand for a missing cell; the `text_columns`, which hold codes and not
    amounts; a workbook's `sheet`, by name or counted from 1; and a LIBSVM file's number of
    features and whether it counts them from 0. The columns in `verbatim` are also copied as they
    stand, so that an identifier such as 007 keeps its zeros.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    for keyword, count in {"skip_rows": skip_rows, "skip_footer": skip_footer}.items():
        if count is not None and count < 0:
            raise InputError(f"{keyword} cannot be negative, as {count} is.")
    options = ReadOptions(
        name="standard input" if str(source) == "-" else str(source),
        notation=cells.Notation(decimal, date_format, ("", *_listed(missing_values))),
        delimiter=delimiter,
        encoding=encoding,
        header=header,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        comment=comment,
        sheet=sheet,
        text_columns=[cells.clean(name) for name in _listed(text_columns)],
        verbatim=verbatim,
        n_features=n_features,
        zero_based=zero_based,
    )
    try:
        return _read(sys.stdin.buffer.read() if str(source) == "-" else Path(source), options)
    except OSError as error:
        raise InputError(f"Cannot read {options.name}: {error.strerror or error}.") from None


def _listed(texts: Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _whole(source: bytes | Path) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source


def _read(source: bytes | Path, options: ReadOptions) -> TableFile:
    if isinstance(source, Path) and source.stat().st_size >= UNREAD_BYTES:
        with (source := source.absolute()).open("rb") as file:
            head = file.read(HEAD_BYTES)
    else:
        head = (source := _whole(source))[:HEAD_BYTES]
    for signature, module in _COMPRESSED.items():
        if re.match(signature, head):
            with formats.reading_as("a compressed file", options.name):
                head = (source := import_module(module).decompress(_whole(source)))[:HEAD_BYTES]
    if re.match(_WORKBOOK, head):
        from fitcore.data.reading.sheets import read_workbook

        return read_workbook(_whole(source), options)
    if options.sheet is not None:
        raise InputError(f"{options.name} is not a workbook, so it has no sheet {options.sheet!r}.")
    return _read_by_signature(source, head, options) or _read_text(source, head, options)


def _read_by_signature(source: bytes | Path, head: bytes, options: ReadOptions) -> TableFile | None:
    head = head.removeprefix(codecs.BOM_UTF8)
    for signature, read in _READERS.items():
        # A line such as "1 10:30" is LIBSVM's too, so a user can say that it is not.
        if re.match(signature, head) and not (options.delimiter and read is formats.read_libsvm):
            return read(_whole(source).removeprefix(codecs.BOM_UTF8), options)
    for signature, kind in _UNREAD.items():
        if re.match(signature, head):
            raise InputError(
                f"{options.name} is {kind}, which fitcore does not read. Save its table as CSV or "
                "Parquet, or load it in Python and pass the frame."
            )
    return None


def _decode(content: bytes, options: ReadOptions) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    from chardet import detect

    encoding = (
        options.encoding
        or detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )
    try:
        return content.decode(encoding).removeprefix("\ufeff"), codecs.lookup(encoding).name
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {options.name} as text ({error}). Set encoding, for instance to cp1250."
        ) from None


def _read_text(source: bytes | Path, head: bytes, options: ReadOptions) -> TableFile:
    from fitcore.data.reading.delimited import HEAD_LINES, read_delimited, read_tidy

    is_long = len(head) == HEAD_BYTES or head.count(b"\n") > HEAD_LINES
    if (
        is_long
        and options.encoding in (None, "utf-8")
        and (file := read_tidy(source, head, options))
    ):
        return file
    text, encoding = _decode(_whole(source), options)
    if encoding.startswith("utf-16"):  # which hid any signature
        head = text[:HEAD_BYTES].encode()
        if file := _read_by_signature(text.encode(), head, options):
            return file
    file = read_delimited(text, options)
    if encoding != "cp1252" or options.encoding:
        return file
    advice = " The text was read as Windows-1252; if letters are wrong, set encoding, as to cp1250."
    return replace(file, table=replace(file.table, advice=advice))


def write_parquet(
    batches: Iterable[Mapping[str, Sequence[Any]]], example: Mapping[str, Any], file: BinaryIO
) -> None:
    """Write batches of columns as one Parquet file, with one batch in memory at a time.

    Each column gets a type that holds all its batches. One that is empty throughout takes the
    type of the array of its name in `example`, or else is text.
    """
    import polars as pl

    with TemporaryDirectory() as folder:
        parts = []
        for number, batch in enumerate(batches):
            path = Path(folder, str(number))
            pl.DataFrame(dict(batch), strict=False).write_ipc(path)
            parts.append(pl.scan_ipc(path))
        table = pl.concat(parts, how="vertical_relaxed")
        known = {name: pl.Series(values.tolist()).dtype for name, values in example.items()}
        empty = [name for name, kind in table.collect_schema().items() if kind == pl.Null]
        table.cast({name: known.get(name, pl.String) for name in empty}).sink_parquet(file)
