"""The matrix program that linear and mixed-integer solvers take."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import isinf

from fitcore.form.arrays import Array, Mask, Matrix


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
