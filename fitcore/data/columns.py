"""The two kinds of column: numbers and labels."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fitcore.data import cells
from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, Rows

Vector: TypeAlias = NDArray[Any]
Place: TypeAlias = Callable[[int], str]
"""Says where a row is, in the user's terms."""

NO_ROWS: Indices = np.empty(0, np.intp)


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
    `text` is how the cells were spelt, where that is known: `01` may yet turn out to be a level.
    """

    pieces: Sequence[Vector]
    text: "Labels | None" = None

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def values(self) -> Vector:
        """The cells as one array, in their own type."""
        return self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)

    def numbers(self, name: str, place: Place) -> Array:
        """The cells as doubles."""
        return np.ascontiguousarray(self.values(), np.float64)

    def labels(self) -> "Labels":
        """The cells as the levels of a category."""
        levels, codes = np.unique(self.values(), return_inverse=True)
        if self.text and np.abs(levels).max(initial=0) >= 2**53:  # doubles would merge such codes
            return self.text
        return Labels(codes, [plain(level) for level in levels.tolist()])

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
        return Numbers([self.values()[rows]], self.text.take(rows) if self.text else None)


@dataclass(slots=True)
class Labels:
    """A column of text or other labels: `levels[codes]`, with code −1 where a cell is missing.

    `declared` says that the user made it a category, and so chose the order of its levels.
    """

    codes: Vector
    levels: Sequence[Any]
    declared: bool = False
    notation: cells.Notation = field(default_factory=cells.Notation)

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
        """The cells as doubles. The first that is not a number is an error."""
        readings = np.array([self.number(level) for level in self.levels], np.float64)
        numbers: Array = readings[self.codes]
        if len(strays := np.flatnonzero(~np.isfinite(numbers))):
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
        return np.bincount(self.codes, minlength=len(self.levels))

    def is_numeric(self, name: str, place: Place) -> bool:
        """Whether most cells are numbers or dates. Any other cell is then an error."""
        if self.declared or all(isinstance(x, str) and x.isdigit() for x in self.levels):
            return False
        numeric = np.array([self._looks_numeric(level) for level in self.levels])[self.codes]
        if 2 * np.count_nonzero(numeric) <= len(self):
            return False
        if not numeric.all():
            raise InputError(self._stray(name, place, np.flatnonzero(~numeric)))
        return True

    def _looks_numeric(self, level: object) -> bool:
        if not isinstance(level, str):
            return as_number(level) is not None
        return bool(
            cells.NUMBER_LIKE.fullmatch(level)
            or cells.DATE_LIKE.fullmatch(level)
            or (level[-1:].isdigit() and self.notation.number(level) is not None)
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
            f"{found}, which is not a number{others}. Correct or empty the cell; "
            "if the column is a category, put it in C() in a formula."
        )

    def gaps(self, name: str, place: Place) -> Indices:
        """The rows that are missing."""
        return np.flatnonzero(self.codes < 0)

    def take(self, rows: Rows) -> "Labels":
        """The column of these rows alone."""
        return replace(self, codes=self.codes[rows])

    def relabel(self, levels: Iterable[object]) -> "Labels":
        """The column with new levels for the old. Equal ones merge, and None is missing."""
        merged = Labels.of(levels)
        return replace(self, codes=np.append(merged.codes, -1)[self.codes], levels=merged.levels)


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
