"""The table of a delimited text whose layout is known."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fitcore.data.columns import Column, Labels, Numbers
from fitcore.data.reading.layout import Layout
from fitcore.data.reading.text import is_large
from fitcore.data.table import Table
from fitcore.errors import InputError


def read_delimited(layout: Layout) -> Table:
    """The table, without blank rows and unnamed columns of row labels or of nothing."""
    names = _column_names(layout)
    if len(set(names)) < len(names):
        raise InputError(f"A column of {layout.name} has no name. Give it one.")
    columns = _parse(layout)
    table = Table(len(columns[0]), dict(zip(names, columns, strict=True)), named=layout.named)
    table.locate = replace(layout, sample=()).locate
    _refuse_swallowed_rows(table, layout)
    return _without_unnamed(table, layout)


def read_verbatim(layout: Layout, names: Collection[str]) -> dict[str, list[str]]:
    """The cells of these columns as the file has them, one for each row of the table."""
    positions = {name: _column_names(layout).index(name) for name in names}
    copies: dict[str, list[str]] = {name: [] for name in names}
    for *_, row in layout.records() if names else ():
        for name, position in positions.items():
            copies[name].append(row[position].strip())
    return copies


def _column_names(layout: Layout) -> list[str]:
    return [name or f"x{position}" for position, name in enumerate(layout.names, 1)]


def _parse(layout: Layout) -> list[Column]:
    if is_large(layout.text):
        from fitcore.data.reading.bulk import parse_tidy

        if columns := parse_tidy(layout):
            return columns

    from fitcore.data.reading.tolerant import parse_any

    return parse_any(layout)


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
