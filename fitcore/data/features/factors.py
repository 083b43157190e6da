"""The factors that terms multiply: each turns one expression into one or more features.

A factor's fields are all that it needs, and all that a model file holds of it. `learn` returns
the factor with the fields that depend on the data set from a table, and the same features.
"""

import itertools
import math
import sys
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from fitcore.data.cells import EXACT_INTEGERS
from fitcore.data.columns import Labels, Numbers
from fitcore.data.features.expressions import Source
from fitcore.data.table import Table, listing
from fitcore.errors import InputError, did_you_mean
from fitcore.form.arrays import Array, Indices
from fitcore.form.clock import loading

MAX_BASIS = 1000
"""The most features of one polynomial or spline."""
_MAX_SPLINE_DEGREE = 10
_MAX_KNOT_SPACING = 1e100
"""The cube of a spacing, and of its inverse, must be finite."""
_MISSING = "missing"
"""What stands for the level in the name of a feature that marks gaps."""

Finite: TypeAlias = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Level: TypeAlias = str | bool | int | Finite


class _Factor(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    source: Source


class AsIs(_Factor, frozen=True, tag="number"):
    """The expression's value as it is."""

    def names(self) -> list[str]:
        """The names of the features."""
        return [self.source.name]

    def values(self, table: Table) -> Array:
        """The features, one column each."""
        return self.source.numbers(table)[:, None]


class MissingIndicator(_Factor, frozen=True, tag="missing"):
    """1 where the source has no value. Its other factors are 0 there."""

    def __post_init__(self) -> None:
        if not self.source.gaps:
            raise InputError(f"The indicator of {self.source.name} needs gaps.")

    def names(self) -> list[str]:
        """The names of the features."""
        return [f"{self.source.name}[{_MISSING}]"]

    def values(self, table: Table) -> Array:
        """The features, one column each."""
        values = np.zeros((table.rows, 1))
        values[self.source.lacking(table)] = 1.0
        return values


class Category(_Factor, frozen=True, tag="category"):
    """An indicator for each level, or for each but the first, which is then the reference.

    If the source has gaps, they are one more level, the last.
    """

    levels: tuple[Level, ...]
    drop_first: bool

    def __post_init__(self) -> None:
        if not 0 < len(self.levels) == len(set(self.levels)):
            raise InputError(f"{self.source.name} needs levels, each listed once.")

    def names(self) -> list[str]:
        """The names of the features."""
        levels = [*self.levels[self.drop_first :], *[_MISSING] * bool(self.source.gaps)]
        return [f"{self.source.name}[{level}]" for level in levels]

    def positions(self, table: Table, unseen: str) -> Indices:
        """The feature that is 1 in each row, or −1 for a reference level that has none."""
        rows, observed = self.source.observed(table)
        positions = np.full(table.rows, len(self.levels), np.intp)
        if observed.rows:
            positions[rows] = self._levels_of(observed, unseen)
        return positions - self.drop_first

    def _levels_of(self, table: Table, unseen: str) -> Indices:
        column = self.source.evaluate(table)
        is_exact = all(not isinstance(x, str) and abs(x) < EXACT_INTEGERS for x in self.levels)
        if isinstance(column, Numbers) and is_exact:  # to these levels, 0117 is 117
            column = Numbers(column.pieces)
        labels = column.labels()
        positions: Indices = self._match(labels)[labels.codes]
        if not len(new := np.flatnonzero(positions < 0)):
            return positions
        known = [str(level) for level in self.levels]
        meanings = {_meaning(level, labels) for level in known}
        for row in new[np.sort(np.unique(labels.codes[new], return_index=True)[1])]:
            level = labels.levels[labels.codes[row]]
            if (meaning := _meaning(level, labels)) in meanings:
                alike = [other for other in known if _meaning(other, labels) == meaning]
                raise InputError(
                    f"Column {self.source.name} was read as numbers, so its {level} at "
                    f"{table.locate(row)} could be any of the levels {listing(alike)}. "
                    "Pass the column as text, in a frame or a Parquet file."
                )
            if unseen == "error":
                raise InputError(
                    f"Column {self.source.name} has the level {level!r} at {table.locate(row)}, "
                    f"which the training rows did not have.{did_you_mean(str(level), known)} "
                    f"The levels are {listing(known)}. To predict a new level as the baseline, "
                    f'{known[0]}, give predict unseen="reference" (--unseen reference).'
                )
        return np.maximum(positions, 0)

    def _match(self, labels: Labels) -> Indices:
        """The position of each of the column's levels: by its spelling, or else by its meaning.

        Readers guess a column's type from its cells, so the level `01` or `TRUE` of one table
        may arrive as 1 or True in the next.
        """
        by_spelling = {str(level): position for position, level in enumerate(self.levels)}
        if isinstance(self.levels[0], str) and {int, float} >= set(map(type, labels.levels)):
            by_spelling = {}  # it was lost, and 1 could have been 01 or 1.0
        if all(isinstance(level, bool) for level in self.levels):  # an array holds 0 and 1
            by_spelling |= {str(int(level)): position for position, level in enumerate(self.levels)}
        found = [by_spelling.get(str(level), -1) for level in labels.levels]
        if -1 in found:
            by_meaning: dict[object, int] = {}
            for position, level in enumerate(self.levels):
                meaning = _meaning(level, labels)
                by_meaning[meaning] = -1 if meaning in by_meaning else position
            found = [
                position if position >= 0 else by_meaning.get(_meaning(level, labels), -1)
                for position, level in zip(found, labels.levels, strict=True)
            ]
        return np.array(found, np.intp)


def _meaning(level: object, labels: Labels) -> object:
    if str(level).lower() in ("true", "false"):
        return str(level).lower()
    number = labels.number(level)
    return number if number is not None and abs(number) < EXACT_INTEGERS else level


class Standardized(_Factor, frozen=True, tag="standardized"):
    """(x − center) / scale. Without a scale, x is only centred."""

    center: Finite
    scale: Finite | None

    def __post_init__(self) -> None:
        if self.scale is not None and self.scale <= 0:
            raise InputError(f"{self.source.name} is constant, so it cannot be scaled.")

    def names(self) -> list[str]:
        """The names of the features."""
        return [f"{'center' if self.scale is None else 'scale'}({self.source.name})"]

    def learn(self, table: Table) -> "Standardized":
        """The factor with this table's mean and sample standard deviation."""
        x = self.source.numbers(table)
        deviation = float(x.std(ddof=1)) if np.ptp(x) else 0.0
        return Standardized(self.source, float(x.mean()), self.scale and deviation)

    def values(self, table: Table) -> Array:
        """The features, one column each."""
        return (self.source.numbers(table)[:, None] - self.center) / (self.scale or 1.0)


class Polynomial(_Factor, frozen=True, tag="polynomial"):
    """Polynomials that are orthonormal on the training rows, as R's `poly` gives.

    With p₋₁ = 0 and p₀ = 1/norms[0]: pₖ₊₁ = ((x − centers[k])·pₖ − norms[k]·pₖ₋₁) / norms[k + 1].
    """

    centers: tuple[Finite, ...]
    norms: tuple[Finite, ...]

    def __post_init__(self) -> None:
        if not 1 < len(self.norms) == len(self.centers) + 1 or min(self.norms) <= 0:
            raise InputError(f"poly({self.source.name}) needs one more positive norm than centers.")

    def names(self) -> list[str]:
        """The names of the features."""
        return _numbered("poly", self.source, len(self.centers))

    def learn(self, table: Table) -> "Polynomial":
        """The factor with the recurrence of this table's values."""
        x = self.source.numbers(table)
        _require_distinct(x, len(self.norms), self.source)
        centers, norms = [], [math.sqrt(len(x))]
        previous, current = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
        for _ in self.centers:
            centers.append(float(x @ current**2))
            following = (x - centers[-1]) * current - norms[-1] * previous
            norms.append(float(np.linalg.norm(following)))
            previous, current = current, following / norms[-1]
        return Polynomial(self.source, tuple(centers), tuple(norms))

    def values(self, table: Table) -> Array:
        """The features, one column each."""
        x = self.source.numbers(table)
        basis = [np.zeros(len(x)), np.full(len(x), 1 / self.norms[0])]
        for k, center in enumerate(self.centers):
            basis.append(((x - center) * basis[-1] - self.norms[k] * basis[-2]) / self.norms[k + 1])
        return np.column_stack(basis[2:])


class Spline(_Factor, frozen=True, tag="spline"):
    """A spline basis without its first function, which the intercept stands for.

    `knots` include both ends. Inner ones are quantiles of the data, unless they are `fixed`.
    With a `degree`, the basis is R's `bs`. Without, it is the natural cubic spline whose
    coefficients are its values at the knots, and which is straight beyond the ends.
    """

    knots: tuple[Finite, ...]
    degree: int | None
    fixed: bool

    def __post_init__(self) -> None:
        steps = [right - left for left, right in itertools.pairwise(self.knots)]
        if not steps or not all(1 / _MAX_KNOT_SPACING < step < _MAX_KNOT_SPACING for step in steps):
            raise InputError(
                f"The knots of {self.source.name} must increase and lie inside its range, but "
                f"with its ends they are {listing(self.knots)}."
            )
        if self.degree is not None and not 1 <= self.degree <= _MAX_SPLINE_DEGREE:
            raise InputError(
                f"The degree of a spline is from 1 to {_MAX_SPLINE_DEGREE}, not {self.degree}."
            )

    def names(self) -> list[str]:
        """The names of the features."""
        count = len(self.knots) - 2 + (self.degree or 1)
        return _numbered("bs" if self.degree else "cr", self.source, count)

    def learn(self, table: Table) -> "Spline":
        """The factor with knots that span this table's values."""
        x = self.source.numbers(table)
        if self.fixed:
            spanning = float(x.min()), *self.knots[1:-1], float(x.max())
            return Spline(self.source, spanning, self.degree, fixed=True)
        _require_distinct(x, len(self.names()) + 1, self.source)
        shares = np.linspace(0, 1, len(self.knots))
        knots = np.quantile(x, shares)
        if np.any(np.diff(knots) <= 0):  # tied values
            knots = np.quantile(np.unique(x), shares)
        return Spline(self.source, tuple(knots.tolist()), self.degree, fixed=False)

    def values(self, table: Table) -> Array:
        """The features, one column each."""
        with loading():
            from scipy.interpolate import BSpline, CubicSpline

        x = self.source.numbers(table)
        coefficients = np.eye(len(self.names()) + 1)[:, 1:]
        if self.degree:
            knots = np.pad(self.knots, self.degree, mode="edge")
            return np.asarray(BSpline(knots, coefficients, self.degree)(x))
        spline = CubicSpline(self.knots, coefficients, bc_type="natural")
        inside = np.clip(x, self.knots[0], self.knots[-1])
        return np.asarray(spline(inside) + (x - inside)[:, None] * spline(inside, 1))


class Powers(_Factor, frozen=True, tag="powers"):
    """x, x², … up to a degree."""

    degree: int

    def __post_init__(self) -> None:
        if not 1 <= self.degree <= MAX_BASIS:
            raise InputError(f"A degree is from 1 to {MAX_BASIS}, not {self.degree}.")

    def names(self) -> list[str]:
        """The names of the features."""
        return _numbered("poly", self.source, self.degree)

    def values(self, table: Table) -> Array:
        """The features, one column each."""
        return np.asarray(self.source.numbers(table)[:, None] ** np.arange(1, self.degree + 1))


Learner: TypeAlias = Standardized | Polynomial | Spline
Factor: TypeAlias = AsIs | MissingIndicator | Category | Powers | Learner


def _numbered(function: str, source: Source, count: int) -> list[str]:
    return [f"{function}({source.name})[{k}]" for k in range(1, count + 1)]


def _require_distinct(x: Array, count: int, source: Source) -> None:
    if (distinct := len(np.unique(x))) < count:
        raise InputError(
            f"{source.name} has {distinct} distinct values, too few for a curve with {count - 1} "
            "features. Lower its degree or df."
        )
