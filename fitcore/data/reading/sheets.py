"""A sheet of a workbook, whose cells keep their types."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from fitcore.data import cells
from fitcore.data.columns import Column, Labels, Numbers, as_number
from fitcore.data.conversion.vectors import declared, interpret
from fitcore.data.reading.layout import (
    FOOTER_ROWS,
    ReadOptions,
    Record,
    assemble,
    find_heading,
    footer_rows,
    sample_size,
    with_decimal_mark,
)
from fitcore.data.table import TableFile, listing
from fitcore.errors import InputError, did_you_mean


def read_workbook(content: bytes, options: ReadOptions) -> TableFile:
    """The table on the sheet that `options` names, or on the only one with cells."""
    options = replace(options, unit="row", delimiter=None)
    sheet = _load(content, options)
    filled = [n for n, row in enumerate(sheet, 1) if any(_is_filled(cell) for cell in row)]
    stop = max(filled, default=0) - (options.skip_footer or 0)
    lines = [n for n in filled if (options.skip_rows or 0) < n <= stop]
    if mark := options.comment:
        lines = [n for n in lines if not _text(sheet[n - 1][0]).startswith(mark)]

    def records(some: Sequence[int]) -> list[Record]:
        return [Record(line, [_text(cell) for cell in sheet[line - 1]]) for line in some]

    top = lines[: sample_size(len(sheet[0]) if sheet else 1)]
    texts = (cell.strip() for line in top for cell in sheet[line - 1] if isinstance(cell, str))
    notation = with_decimal_mark(options, texts).notation
    # Typed numbers are spelt with a point, whatever mark the cells of text use.
    spelt = replace(options, notation=replace(notation, decimal="."))
    heading = find_heading(records(top), spelt)
    lines = lines[lines.index(heading.sample[0].line) :]
    lines = lines[: len(lines) - footer_rows(records(lines[-FOOTER_ROWS:]), heading, spelt)]
    if len(heading.given) == 1:  # a blank row is then a missing cell
        lines = list(range(lines[0], lines[-1] + 1))
    values = list(zip(*(sheet[line - 1] for line in lines), strict=True))
    columns = [
        _column(column, name, notation, name in options.text_columns)
        for name, column in zip(heading.names, values, strict=True)
    ]
    return assemble(heading, columns, np.array(lines), options, lambda k: [*map(_text, values[k])])


def _load(content: bytes, options: ReadOptions) -> list[list[Any]]:
    name, sheet = options.name, options.sheet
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
        return load(known[str(sheet)]).to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        advice = " If it is a ZIP archive, unpack it first." * content.startswith(b"PK")
        raise InputError(f"Cannot read {name} as a workbook: {error}.{advice}") from None


def _is_filled(cell: object) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    text = str(getattr(cell, "value", cell))  # an error has a value
    return cells.clean(" ".join(text.splitlines()))


def _column(values: Sequence[Any], name: str, notation: cells.Notation, is_text: bool) -> Column:
    typed = [None if isinstance(cell, bool) else as_number(cell) for cell in values]
    if None not in typed and not (is_text or notation.date_format or notation.missing_numbers):
        return Numbers([np.array(typed)], partial(_spelling, values, name, notation))
    text = _spelling(values, name, notation)
    if is_text:
        return declared(text, ())
    is_typed = np.array([number is not None for number in typed])
    if not is_typed.any():
        is_code = [level.startswith("0") and level != "0" for level in text.levels]
        return text if any(is_code) and all(map(str.isdigit, text.levels)) else interpret(text)
    if notation.date_format and notation.dates(text.levels):  # such as 20240131
        return interpret(text)
    numbers = np.array(typed, np.float64)
    numbers[text.codes < 0] = np.nan
    for row in np.flatnonzero(~is_typed & (text.codes >= 0)):
        if (number := text.number(text.levels[text.codes[row]])) is None:
            return text
        numbers[row] = number
    numbers[np.isin(numbers, notation.missing_numbers)] = np.nan
    return Numbers([numbers], text)


def _spelling(values: Sequence[Any], name: str, notation: cells.Notation) -> Labels:
    text = replace(Labels.of(map(_text, values)), notation=notation, name=name)
    return text.without(notation.missing)
