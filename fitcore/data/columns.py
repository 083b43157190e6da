"""The two kinds of column: numbers and labels."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fitcore.data import cells
from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, Rows, distinct

Vector: TypeAlias = NDArray[Any]
Place: TypeAlias = Callable[[int], str]
"""Says where a row is, in the user's terms."""

NO_ROWS: Indices = np.empty(0, np.intp)
_NUMBERS_THAT_RULE_OUT_SYMBOLS = 3
"""Beside this many different numbers, a cell such as `-` is a placeholder and not a level."""


def surely_finite(values: Vector) -> bool:
    """One BLAS pass with no temporary. Values above 1e154 raise a false alarm."""
    return values.dtype.kind != "f" or math.isfinite(np.vdot(values, values))


def plain(number: float) -> int | float:
    """A whole number as an `int`, so that it prints without a decimal point."""
    return int(number) if float(number).is_integer() else float(number)


@dataclass(slots=True)
class Numbers:
    """A numeric column, NaN where a cell is missing.

    It stays in the pieces it came in, so that each is copied only once, into the matrix.
    """

    pieces: Sequence[Vector]
    spelling: "Labels | Callable[[], Labels] | None" = None
    """The cells as text, or a function that reads them: `01` may yet turn out to be a level."""

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def text(self) -> "Labels | None":
        """How the cells were spelt, where that is known."""
        if callable(self.spelling):
            self.spelling = self.spelling()
        return self.spelling

    def values(self) -> Vector:
        """The cells as one array, in their own type."""
        return self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)

    def numbers(self, name: str, place: Place) -> Array:
        """The cells as doubles."""
        return np.ascontiguousarray(self.values(), np.float64)

    def labels(self) -> "Labels":
        """The cells as the levels of a category."""
        values, text = self.values(), self.text
        levels, codes = distinct(values)
        if text and np.any(np.abs(levels) >= cells.EXACT_INTEGERS):  # doubles merge such codes
            return text
        if text and len(text.levels) > np.count_nonzero(~np.isnan(levels)):
            _refuse_merged_codes(text, values)
        if levels.dtype.kind in "iu":
            return Labels(codes, levels.tolist())
        labels = Labels(codes, [plain(level) for level in levels.tolist()])
        if len(levels) and np.isnan(levels[-1]):
            return labels.relabel([*labels.levels[:-1], None])
        return labels

    def gaps(self, name: str, place: Place) -> Indices:
        """The rows that are missing. An infinite cell is an error."""
        if all(map(surely_finite, self.pieces)):
            return NO_ROWS
        values = self.values()
        if len(infinite := np.flatnonzero(np.isinf(values))):
            raise InputError(f"{name} is infinite at {place(infinite[0])}.")
        return np.flatnonzero(np.isnan(values))

    def take(self, rows: Rows) -> "Numbers":
        """The column of these rows alone."""
        spelling = None if self.spelling is None else partial(self._text_of, rows)
        return Numbers([self.values()[rows]], spelling)

    def _text_of(self, rows: Rows) -> "Labels":
        assert self.text is not None
        return self.text.take(rows)


def _refuse_merged_codes(text: "Labels", values: Vector) -> None:
    """Raise if two spellings, such as 0117 and 117, are one number and so would be one level."""
    codes, rows = np.unique(text.codes, return_index=True)
    is_whole = np.array_equal(values, values.round(), equal_nan=True)
    seen: dict[object, str] = {}
    for code, number in zip(codes, values[rows].tolist(), strict=True):
        if math.isnan(number) or text.notation.number(cell := text.levels[code]) is None:
            continue
        if is_whole:  # 2.0 is how programs write 2 once its column has a gap
            cell = cell.removesuffix(f"{text.notation.decimal or '.'}0")
        if seen.setdefault(number, cell) != cell:
            raise InputError(
                f"Column {text.name} has both {seen[number]!r} and {cell!r}, which are the same "
                "number. If they are different levels, name the column in text_columns "
                "(--text-columns), or make it categorical in a frame; if not, spell them alike."
            )


@dataclass(slots=True)
class Labels:
    """A column of text or other labels: `levels[codes]`, with code −1 where a cell is missing.

    `declared` says that the user made it a category, and so chose the order of its levels.
    """

    codes: Vector
    levels: Sequence[Any]
    declared: bool = False
    notation: cells.Notation = field(default_factory=cells.Notation)
    name: str = field(default="", compare=False)
    text: "Labels | None" = None
    """The column as it was spelt, if some of its words were taken to mean a missing cell."""

    @classmethod
    def of(cls, values: Iterable[object]) -> "Labels":
        """The column of these values, with levels in order of appearance. None is missing."""
        codes: dict[object, int] = {None: -1}
        found = np.fromiter((codes.setdefault(value, len(codes) - 1) for value in values), np.intp)
        return cls(found, list(codes)[1:])

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_boolean(self) -> bool:
        """Whether every level is true or false."""
        return all(isinstance(level, bool) for level in self.levels)

    def values(self) -> Vector:
        """The labels, one a row."""
        if set(map(type, self.levels)) in ({str}, {bool}, {int}, {float}):
            return np.asarray(np.array(self.levels)[self.codes])
        return np.asarray(np.fromiter(self.levels, object, len(self.levels))[self.codes])

    def numbers(self, name: str, place: Place) -> Array:
        """The cells as doubles, NaN where missing. Any other that is no number is an error."""
        truths = [cells.TRUTH_VALUES.get(str(level).lower()) for level in self.levels]
        found = map(self.number, self.levels) if None in truths else truths
        readings = np.array([*found, math.nan], np.float64)
        numbers: Array = readings[self.codes]
        if len(strays := np.flatnonzero(~np.isfinite(numbers) & (self.codes >= 0))):
            raise InputError(self._stray(name, place, strays))
        return numbers

    def number(self, level: object) -> float | None:
        """The number that a level is or spells, if any."""
        if not isinstance(level, str):
            return as_number(level)
        number = self.notation.number(level)
        if number is None and (day := self.notation.dates([level])) and level[:4].isdigit():
            return day[0]
        return number

    def labels(self) -> "Labels":
        """The cells as the levels of a category."""
        return self

    def counts(self) -> Indices:
        """How many rows each level has."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.levels))

    def is_numeric(self, name: str, place: Place) -> bool:
        """Whether most cells are numbers or dates. Any other cell is then an error."""
        if self.declared or all(isinstance(x, str) and x.isdigit() for x in self.levels):
            return False
        counts = self.counts()
        numeric = np.array([self._looks_numeric(level) for level in self.levels], bool)
        judged = np.ones(len(counts), bool)
        if np.count_nonzero(counts[numeric]) >= _NUMBERS_THAT_RULE_OUT_SYMBOLS:
            judged[:] = [any(map(str.isalnum, str(level))) for level in self.levels]
        if 2 * counts[numeric].sum() <= counts[judged].sum():
            return False
        if len(strays := np.flatnonzero(~np.append(numeric, True)[self.codes])):
            raise InputError(self._stray(name, place, strays))
        return True

    def _looks_numeric(self, level: object) -> bool:
        if not isinstance(level, str):
            return as_number(level) is not None
        return bool(
            cells.NUMBER_LIKE.fullmatch(level)
            or cells.DATE_LIKE.fullmatch(level)
            or self.notation.has_number(level)
        )

    def _stray(self, name: str, place: Place, rows: Indices) -> str:
        cell = self.levels[self.codes[rows[0]]]
        found = f"{name} has {cell!r} at {place(rows[0])}"
        if cells.EITHER_MARK.fullmatch(str(cell)):
            return f"{found}, which can be read in two ways. Set decimal to '.' or ','."
        if not self.notation.decimal and cells.Notation(",").number(str(cell)):
            return f"{found}. If that is a decimal comma, set decimal to ','."
        if cells.DATE_LIKE.fullmatch(str(cell)):
            return (
                f"{found}, and its dates cannot be read in exactly one way. "
                "Set date_format, for instance to '%d/%m/%Y'."
            )
        others = f" (nor are {len(rows) - 1:,} more of its cells)" if len(rows) > 1 else ""
        return (
            f"{found}, which is not a number{others}. Correct or empty the cell; if it means "
            "a missing value, add it to missing_values (--missing-values); if the column is a "
            "category, put it in C() in a formula."
        )

    def gaps(self, name: str, place: Place) -> Indices:
        """The rows that are missing."""
        return np.flatnonzero(self.codes < 0)

    def take(self, rows: Rows) -> "Labels":
        """The column of these rows alone."""
        return replace(self, codes=self.codes[rows], text=self.text and self.text.take(rows))

    def relabel(self, levels: Iterable[object]) -> "Labels":
        """The column with new levels for the old. Equal ones merge, and None is missing."""
        merged = Labels.of(levels)
        return replace(self, codes=np.append(merged.codes, -1)[self.codes], levels=merged.levels)

    def without(self, markers: Collection[object]) -> "Labels":
        """The column with these levels missing."""
        kept = self.relabel(None if level in markers else level for level in self.levels)
        has_words = any(level and level in markers for level in self.levels)
        return replace(kept, text=self) if has_words else kept


class Unusable(Labels):
    """A column that cannot be fitted, which is a fault only if it is used."""

    def gaps(self, name: str, place: Place) -> Indices:
        """Every column in use is asked for these."""
        raise InputError(self.levels[0])


Column: TypeAlias = Numbers | Labels


def as_number(value: object) -> float | None:
    """A number, a date or a duration as a double; None for anything else."""
    if isinstance(value, date):
        return cells.days(value)
    if isinstance(value, timedelta):
        return value / timedelta(days=1)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return math.inf
    return float(value) if isinstance(value, Real | Decimal) else None
