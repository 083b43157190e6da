"""Rows from several partitions in one table, though each partition's types were read apart."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fitcore.data.columns import Column, Labels, Numbers
from fitcore.data.table import Table
from fitcore.errors import InputError
from fitcore.form.arrays import stack_rows

Kinds = Mapping[str, Mapping[str, str]]
"""For each column, each kind of cell that it holds and an example of it."""

_NUMBERS, _TEXT, _TRUTH = "numbers", "text", "truth values"


def kinds_of(table: Table, name: str) -> Kinds:
    """What each column of a partition holds, besides missing cells."""

    def kind(column: Column) -> dict[str, str]:
        if len(gaps := column.gaps("A column", table.locate)):
            column = column.take(np.delete(np.arange(table.rows), gaps))
        if not len(column):
            return {}
        if isinstance(column, Numbers):
            return {_NUMBERS: f"in {name}"}
        used = [column.levels[code] for code in np.flatnonzero(column.counts())[:100]]
        example = next((level for level in used if column.number(level) is None), used[0])
        return {_TRUTH if column.is_boolean else _TEXT: f"({example!r}) in {name}"}

    return {key: kind(column) for key, column in {**table.columns, **table.vectors}.items()}


def merge_kinds(kinds: Sequence[Kinds], categories: Collection[str]) -> Kinds:
    """The kinds of all the partitions. Only a column in C() may mix numbers and text."""
    merged: dict[str, dict[str, str]] = {}
    for part in kinds:
        for name, found in part.items():
            merged[name] = known = {**found, **merged.get(name, {})}
            if len(known) > 1 and (name not in categories or _TRUTH in known):
                held = " but ".join(f"{kind} {example}" for kind, example in known.items())
                raise InputError(
                    f"Column {name} holds {held}. Correct the cells; if the column is a category "
                    "of numbers and text, put it in C() in a formula."
                )
    return merged


def stacked(tables: Sequence[Table]) -> Table:
    """The tables end to end, with no trace of the rows that they were taken from."""
    first = tables[0]
    return Table(
        sum(table.rows for table in tables),
        {name: _joined([table.columns[name] for table in tables]) for name in first.columns},
        None if first.matrix is None else stack_rows([table.matrix for table in tables]),
        {name: _joined([table.vectors[name] for table in tables]) for name in first.vectors},
        named=first.named,
    )


def _joined(columns: Sequence[Column]) -> Column:
    filled = [column for column in columns if not _is_empty(column)]
    if all(isinstance(column, Numbers) for column in filled):
        pieces = [np.full(len(x), np.nan) if _is_empty(x) else x.values() for x in columns]
        return Numbers([np.concatenate(pieces)])
    parts = [column.labels() for column in columns]
    parts = [part.relabel(x if x == x else None for x in part.levels) for part in parts]  # NaN
    codes: dict[object, int] = {}
    recoded = []
    for part in parts:
        positions = np.full(len(part.levels) + 1, -1)
        used = np.unique(part.codes[part.codes >= 0])
        for code in range(len(part.levels)) if part.declared else used:
            positions[code] = codes.setdefault(part.levels[code], len(codes))
        recoded.append(positions[part.codes])
    declared = all(part.declared for part in parts if part.levels)
    return Labels(np.concatenate(recoded), list(codes), declared, parts[0].notation)


def _is_empty(column: Column) -> bool:
    """Whether it has only missing cells, so that its type was a guess."""
    cells = column.codes < 0 if isinstance(column, Labels) else np.isnan(column.values())
    return bool(len(cells) and cells.all())


def as_text(table: Table, kinds: Kinds) -> Table:
    """The table with the numbers in mixed columns spelt as the partitions of text spell them."""
    mixed = [name for name in table.columns if len(kinds[name]) > 1]
    spelt = {name: _spelt(name, table[name].labels()) for name in mixed}
    return replace(table, columns={**table.columns, **spelt})


def _spelt(name: str, column: Labels) -> Labels:
    spellings: dict[object, str] = {}
    for level in column.levels:
        number = column.number(level) if isinstance(level, str) else None
        if number is not None and spellings.setdefault(number, level) != level:
            raise InputError(
                f"Column {name} has both {spellings[number]!r} and {level!r}, which cannot be told "
                "apart in the partitions that hold only numbers. Spell them alike, or rename one."
            )
    return column.relabel(spellings.get(level, str(level)) for level in column.levels)
