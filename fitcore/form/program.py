"""The matrix program that linear and mixed-integer solvers take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isinf
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, Mask, Matrix, PerRow, spread


@dataclass(slots=True)
class Program:
    """Minimise constant + cost·x + Σ curvature·x²/2 over lower ≤ x ≤ upper.

    The rows are row_lower ≤ matrix·x ≤ row_upper. Each is an equality or has one infinite side.
    """

    cost: Array
    curvature: Array
    lower: Array
    upper: Array
    integer: Mask
    matrix: Matrix
    """A CSC array."""
    row_lower: Array
    row_upper: Array
    constant: float = 0.0
    exclusive: Sequence[tuple[int, int]] = ()
    """Pairs of columns of which at most one is not zero."""
    start: Array | None = None
    """The values of the integer columns in a good solution."""
    gap: float = 0.0
    """A search may stop once objective − bound is at most this share of |objective|."""

    @property
    def has_integers(self) -> bool:
        return bool(self.integer.any())

    @property
    def has_overflowed(self) -> bool:
        """Whether a number is NaN, or is infinite and no bound."""
        bounds = self.lower, self.upper, self.row_lower, self.row_upper
        numbers = self.cost, self.curvature, self.matrix.data
        return any(np.isnan(v).any() for v in bounds) or not all(
            np.isfinite(v).all() for v in numbers
        )

    def objective(self, values: Array) -> float:
        return self.constant + float((self.cost + 0.5 * self.curvature * values) @ values)

    def about(self, origin: Array) -> Self:
        """The program over x − origin. The origin must be whole where the columns are."""
        if not origin.any():
            return self
        activity = self.matrix @ origin
        return replace(
            self,
            cost=self.cost + self.curvature * origin,
            lower=self.lower - origin,
            upper=self.upper - origin,
            row_lower=self.row_lower - activity,
            row_upper=self.row_upper - activity,
            constant=self.objective(origin),
            start=None if self.start is None else self.start - origin[self.integer],
        )

    def with_columns(
        self, cost: Array, lower: PerRow, upper: PerRow, *, integer: bool = False
    ) -> Self:
        """The program with more columns at its end, which are in no row yet."""
        count = cost.size
        empty = sparse.csc_array((self.row_lower.size, count))
        return replace(
            self,
            cost=np.append(self.cost, cost),
            curvature=np.append(self.curvature, np.zeros(count)),
            lower=np.append(self.lower, spread(lower, count)),
            upper=np.append(self.upper, spread(upper, count)),
            integer=np.append(self.integer, np.full(count, integer)),
            matrix=sparse.hstack([self.matrix, empty], format="csc"),
        )

    def with_rows(self, rows: Matrix, lower: PerRow, upper: PerRow) -> Self:
        return replace(
            self,
            matrix=sparse.vstack([self.matrix, sparse.csc_array(rows)], format="csc"),
            row_lower=np.append(self.row_lower, spread(lower, rows.shape[0])),
            row_upper=np.append(self.row_upper, spread(upper, rows.shape[0])),
        )

    def columns(self) -> Iterator[tuple[float, float | None, float | None, bool]]:
        """Each column's cost, bounds (None if infinite) and integrality, as plain numbers."""
        bounds = _finite(self.lower), _finite(self.upper)
        return zip(self.cost.tolist(), *bounds, self.integer.tolist(), strict=True)

    def rows(self) -> Iterator[tuple[list[tuple[int, float]], float | None, float | None]]:
        """Each row's (column, value) entries and its bounds (None if infinite)."""
        matrix = self.matrix.tocsr()
        entries = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
        rows = (entries[start:stop] for start, stop in pairwise(matrix.indptr.tolist()))
        return zip(rows, _finite(self.row_lower), _finite(self.row_upper), strict=True)


def _finite(bounds: Array) -> list[float | None]:
    return [None if isinf(bound) else bound for bound in bounds.tolist()]
