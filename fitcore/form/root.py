"""A triangular square root of AᵀA that also finds the columns that depend on earlier ones."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Matrix,
    PerRow,
    is_dense,
    scale_rows,
    squared_norms,
    stack_rows,
    to_dense,
)
from fitcore.form.clock import require_time
from fitcore.form.threads import in_parallel

# Forming AᵀA squares the condition number. Below this share of a column's norm, a Cholesky pivot
# has lost half its digits, and Householder's QR on A itself takes over.
_SMALLEST_CHOLESKY_PIVOT = 1e-4
_LEAST_WORK_TO_SHARE = 2e7
_MOST_CELLS_FOR_SPARSE_QR = 4_000_000


@dataclass(slots=True)
class Root:
    """R with RᵀR = AᵀA, in row echelon form: one row for each independent column of A."""

    rows: Array
    pivots: Indices
    """The independent columns. `rows[:, pivots]` is upper triangular."""
    norms: Array
    """The norm of each column of A."""

    @property
    def triangle(self) -> Array:
        return self.rows if self.pivots.size == self.norms.size else self.rows[:, self.pivots]

    def inverse(self) -> Array:
        """The inverse of `triangle`."""
        return lapack.dtrtri(self.triangle)[0] if self.pivots.size else self.triangle

    def solve(self, vector: Array) -> Array:
        """An x with R·x = vector, zero at the dependent columns."""
        x = np.zeros(self.norms.size)
        if self.pivots.size:
            x[self.pivots] = lapack.dtrtrs(self.triangle, vector)[0]
        return x

    def solve_transposed(self, vector: Array) -> Array:
        """The e with Rᵀ·e = vector, for a vector in the row space of A."""
        if not self.pivots.size:
            return np.zeros(0)
        return np.asarray(lapack.dtrtrs(self.triangle, vector[self.pivots], trans=1)[0])

    def solve_normal(self, vector: Array) -> Array:
        """An x with AᵀA·x = vector, zero at the dependent columns."""
        return self.solve(self.solve_transposed(vector))

    @property
    def dependent(self) -> Indices:
        """The columns that earlier ones explain."""
        return np.setdiff1d(np.arange(self.norms.size), self.pivots)

    def null_space(self, noise: float = 0.0) -> Array:
        """A direction, as a column, that moves one dependent variable by 1 and no row at all.

        Terms below the share `noise` of their direction's are rounding, and become 0.
        """
        dependent = self.dependent
        directions = np.zeros((self.norms.size, dependent.size))
        directions[dependent, np.arange(dependent.size)] = 1.0
        if self.pivots.size and dependent.size:
            explained = lapack.dtrtrs(self.triangle, self.rows[:, dependent])[0]
            terms = np.abs(explained) * self.norms[self.pivots, None]
            directions[self.pivots] = np.where(terms > noise * terms.sum(axis=0), -explained, 0.0)
        return directions


def root_of(*parts: Matrix, weights: PerRow = 1.0) -> Root:
    """The root of some matrices stacked, or of one whose squared rows have these weights."""
    width, n_dense_rows = parts[0].shape[1], sum(len(part) for part in parts if is_dense(part))
    if len(parts) == 1 and 0 < 2 * n_dense_rows < width:
        return _wide_root(scale_rows(parts[0], weights**0.5))
    require_time((n_dense_rows + width) * width**2)
    gram = _gram(parts[0], weights)
    for part in parts[1:]:
        gram += _gram(part, 1.0)
    norms = np.sqrt(gram.diagonal())
    used = norms.nonzero()[0]
    is_full = used.size == norms.size
    if not is_full:
        gram = gram[np.ix_(used, used)]
    if not used.size:
        return Root(np.zeros((0, norms.size)), used, norms)

    upper, failed = lapack.dpotrf(gram)
    pivots = used
    if failed or (upper.diagonal() / norms[used]).min() < _SMALLEST_CHOLESKY_PIVOT:
        matrix = scale_rows(stack_rows(parts), weights**0.5)
        upper, independent = _careful_root(matrix if is_full else matrix[:, used], gram)
        pivots = used[independent]
    if is_full:
        return Root(upper, pivots, norms)
    rows = np.zeros((pivots.size, norms.size))
    rows[:, used] = upper
    return Root(rows, pivots, norms)


def require_time_for_qr(matrix: Array) -> None:
    """Householder's method takes twice the operations of a Gram matrix, at half the speed."""
    require_time(4.0 * matrix.size * min(matrix.shape))


def _wide_root(matrix: Array) -> Root:
    """Most columns are dependent, and AᵀA would be far larger than A."""
    norms = np.sqrt(squared_norms(matrix, 0))
    used = norms.nonzero()[0]
    upper, pivots = _echelon(matrix[:, used] / norms[used], ROUNDING)
    rows = np.zeros((len(pivots), norms.size))
    rows[:, used] = upper * norms[used]
    return Root(rows, used[pivots], norms)


def _gram(matrix: Matrix, weights: PerRow) -> Array:
    def of_rows(rows: slice) -> Array:
        part = matrix if rows.stop is None else matrix[rows]
        if isinstance(weights, np.ndarray):
            part = scale_rows(part, np.sqrt(weights[rows]))
        return to_dense(part.T.dot(part))

    n_rows, n_columns = matrix.shape
    if (
        n_rows * n_columns**2 < _LEAST_WORK_TO_SHARE
        or n_rows < 4 * n_columns
        or not is_dense(matrix)
    ):
        gram = of_rows(slice(None))
    else:
        gram = np.add(*in_parallel(of_rows, (slice(n_rows // 2), slice(n_rows // 2, n_rows))))
    return gram if isinstance(weights, np.ndarray) or weights == 1.0 else gram * weights


def _careful_root(matrix: Matrix, gram: Array) -> tuple[Array, list[int]]:
    norms = np.sqrt(gram.diagonal())
    if is_dense(matrix) or matrix.shape[0] * matrix.shape[1] <= _MOST_CELLS_FOR_SPARSE_QR:
        normalised, noise = to_dense(matrix) / norms, ROUNDING
    else:
        factor, order, rank, _ = lapack.dpstrf(gram / np.outer(norms, norms), tol=1e-12)
        normalised, noise = np.triu(factor[:rank])[:, np.argsort(order)], 1e-9
    upper, pivots = _echelon(normalised, noise)
    return upper * norms, pivots


def independent_columns(matrix: Array, noise: float) -> list[int]:
    """Those that earlier ones leave more of than `noise`. None may be longer than 1."""
    used = np.flatnonzero(np.linalg.norm(matrix, axis=0) > noise)
    return used[_echelon(matrix[:, used], noise)[1]].tolist() if used.size else []


def _echelon(matrix: Array, noise: float) -> tuple[Array, list[int]]:
    """QR of unit columns that steps over each one that earlier columns explain to `noise`."""
    require_time_for_qr(matrix)
    upper = np.asarray(np.linalg.qr(matrix, mode="r"))
    pivots: list[int] = []
    for column in range(upper.shape[1]):
        row = len(pivots)
        if row == len(upper):
            break
        unexplained = float(np.linalg.norm(upper[row : column + 1, column]))
        if row and unexplained < _SMALLEST_CHOLESKY_PIVOT:
            allowed = noise
            if unexplained > noise:  # a small difference of large columns inherits their rounding
                combination = lapack.dtrtrs(upper[:row, pivots], upper[:row, column])[0]
                allowed *= 1.0 + np.abs(combination).sum()
            if unexplained <= allowed:
                upper[row : column + 1, column] = 0.0
                continue
        if row < column:
            _reflect(upper[row : column + 1, column:], unexplained)
        pivots.append(column)
    return upper[: len(pivots)], pivots


def _reflect(rows: Array, norm: float) -> None:
    """Householder's reflection, in place, that leaves the first column only its first entry."""
    normal, first = rows[:, 0].copy(), -np.copysign(norm, rows[0, 0])
    normal[0] -= first
    rows -= np.outer(normal, normal @ rows / (-first * normal[0]))
    rows[:, 0] = 0.0
    rows[0, 0] = first
