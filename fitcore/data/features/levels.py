"""Which columns are categories, and what their levels are."""

import math
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from fitcore.data.columns import Labels, Numbers
from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import Category, Level, Number
from fitcore.data.table import Table
from fitcore.errors import InputError

MAX_LEVELS = 100_000
IDENTIFIER_LEVELS, IDENTIFIER_SHARE = 10, 0.8
"""A column of text with this many levels, and this many levels a row, is an identifier."""


def infer_factor(source: Source, table: Table) -> Number | Category:
    """The factor of a column that the user said nothing about."""
    if source.tree is not None or isinstance(column := table[source.name], Numbers):
        return Number(source)
    if column.is_boolean or column.is_numeric(f"Column {source.name}", table.locate):
        return Number(source)
    count = np.count_nonzero(column.counts())
    if count >= max(IDENTIFIER_LEVELS, IDENTIFIER_SHARE * table.rows):
        raise InputError(
            f"Column {source.name} has {count:,} different values in {table.rows:,} rows, so it "
            f"looks like an identifier. Leave it out with drop (--drop {source.name})."
        )
    factor = category(source, observed_levels(column))
    if not column.declared:
        _refuse_misspelt(source.name, column, table)
    return factor


def observed_levels(column: Labels) -> list[object]:
    """The levels that occur: in the order that the user declared, or else sorted."""
    levels = [level for level, count in zip(column.levels, column.counts(), strict=True) if count]
    if column.declared:
        return levels
    return sorted(levels, key=lambda level: (0, level) if _is_number(level) else (1, str(level)))


def category(source: Source, levels: Sequence[object]) -> Category:
    """The factor with these levels, the first of which is the reference."""
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {source.name} has {len(levels):,} levels; the limit is {MAX_LEVELS:,}."
        )
    return Category(source, tuple(_storable(levels)))


def _is_number(level: object) -> bool:
    return isinstance(level, int) or (isinstance(level, float) and math.isfinite(level))


def _storable(levels: Iterable[object]) -> Iterable[Level]:
    for level in levels:
        value = level.item() if isinstance(level, np.generic) else level
        yield value if isinstance(value, int | float) and _is_number(value) else str(value)


def _refuse_misspelt(name: str, column: Labels, table: Table) -> None:
    """Raise if two levels are one word typed in two ways. Short codes, like Aa and AA, pass."""
    counts = column.counts()
    commonest: dict[str, object] = {}
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        level = column.levels[code]
        word = unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".")
        if commonest.setdefault(word, level) != level and (len(word) > 2 or word == "no"):
            place = table.locate(int(np.argmax(column.codes == code)))
            raise InputError(
                f"Column {name} has {level!r} at {place} and {commonest[word]!r} elsewhere. Spell "
                "them alike; if they are different levels, put the column in C() in a formula."
            )
