"""Array types, and the few operations whose spelling differs between dense and sparse matrices."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Rows: TypeAlias = slice | Indices
PerRow: TypeAlias = float | Array
"""One number for all rows, or one for each."""
Matrix: TypeAlias = Any
"""A two-dimensional NumPy array, or a SciPy sparse array in CSR or CSC format."""

ROUNDING = 64 * float(np.finfo(np.float64).eps)
"""The relative error that a stable computation in double precision may leave."""

_MOST_CELLS_PER_ENTRY, _FEW_CELLS = 4, 4096  # up to here, dense arrays are the quicker
_EQUILIBRATION_ROUNDS = 20


def pick(values: PerRow, rows: Rows) -> PerRow:
    return values[rows] if isinstance(values, np.ndarray) else values


def spread(values: PerRow, count: int) -> Array:
    """`values` as one number a row."""
    return values if isinstance(values, np.ndarray) else np.full(count, values)


def concatenate(values: Sequence[PerRow], sizes: Sequence[int]) -> Array:
    """One number a row, from one number or one array for each stretch of rows."""
    if len(values) == 1:
        return spread(values[0], sizes[0])
    if not any(isinstance(value, np.ndarray) for value in values):
        return np.array(values, float).repeat(sizes)
    return np.concatenate([spread(value, size) for value, size in zip(values, sizes, strict=True)])


def total(values: PerRow, count: int) -> float:
    """The sum of `values` over `count` rows."""
    return float(values.sum()) if isinstance(values, np.ndarray) else values * count


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def to_dense(matrix: Matrix) -> Array:
    dense: Array = matrix if is_dense(matrix) else matrix.toarray()
    return dense


def take_rows(matrix: Matrix, rows: Rows) -> Matrix:
    if is_dense(matrix) and matrix.flags.c_contiguous and not isinstance(rows, slice):
        return matrix.take(rows, axis=0)  # several times quicker than indexing
    return matrix[rows]


def take_columns(matrix: Matrix, columns: Indices) -> Matrix:
    if is_dense(matrix) and matrix.flags.c_contiguous:
        return matrix.take(columns, axis=1)
    return matrix[:, columns]


def scale_rows(matrix: Matrix, factors: PerRow) -> Matrix:
    if not isinstance(factors, np.ndarray):
        return matrix if factors == 1.0 else matrix * factors
    return matrix * factors[:, None] if is_dense(matrix) else sparse.diags_array(factors) @ matrix


def scale_columns(matrix: Matrix, factors: Array) -> Matrix:
    return matrix * factors if is_dense(matrix) else matrix @ sparse.diags_array(factors)


def squared_norms(matrix: Matrix, axis: int) -> Array:
    """The sum of squares of each column (axis 0) or row (axis 1)."""
    if is_dense(matrix):
        return np.asarray(np.einsum("ij,ij->i" if axis else "ij,ij->j", matrix, matrix))
    return np.asarray(matrix.power(2).sum(axis=axis))


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """One matrix on top of the next: dense where that takes little more room than sparse."""
    if len(matrices) == 1 and is_dense(matrices[0]):
        return matrices[0]
    stored = sum(matrix.size for matrix in matrices)
    cells = sum(matrix.shape[0] for matrix in matrices) * matrices[0].shape[1]
    if cells <= _MOST_CELLS_PER_ENTRY * stored + _FEW_CELLS:
        return np.concatenate([to_dense(matrix) for matrix in matrices])
    return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")


def selector(columns: Indices, width: int) -> Matrix:
    """Some rows of the identity."""
    count = columns.size
    return sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), (count, width))


def equilibrating_sizes(matrix: Matrix) -> Array:
    """Column factors that, with row factors, bring the entries' logarithms nearest to zero.

    Unlike scaling by norms, this (Curtis and Reid, 1972) undoes any units of rows and columns.
    """
    entries = sparse.coo_array(matrix)
    entries.eliminate_zeros()
    rows, columns, logs = entries.row, entries.col, np.log(np.abs(entries.data))
    column_logs = np.zeros(matrix.shape[1])
    per_row = np.maximum(np.bincount(rows), 1)
    per_column = np.maximum(np.bincount(columns, minlength=column_logs.size), 1)
    for _ in range(_EQUILIBRATION_ROUNDS):
        row_logs = np.bincount(rows, logs - column_logs[columns]) / per_row
        column_logs = np.bincount(columns, logs - row_logs[rows], column_logs.size) / per_column
    return np.exp(-column_logs)


def evenly_scattered(count: int, among: int) -> Indices:
    """`count` of the indices below `among`, in order: one from each of `count` equal stretches.

    The place within a stretch follows the golden ratio, so that neither sorted nor periodic rows
    bias the sample, and the same input always takes the same route.
    """
    if count >= among:
        return np.arange(among)
    edges = np.arange(count + 1) * among // count
    phase = (np.arange(count) * 40503) & 0xFFFF  # 40503 / 2¹⁶ is the golden ratio's fraction
    return edges[:-1] + ((phase * (edges[1:] - edges[:-1])) >> 16)


def order_statistic(values: Array, share: float = 0.5) -> float:
    """The value that `share` of the others lie below: a quantile without NumPy's overhead."""
    if not values.size:
        return 0.0
    position = min(int(share * values.size), values.size - 1)
    partitioned = values.copy()
    partitioned.partition(position)
    return float(partitioned[position])


def winsorised(values: Array, deviations: float, share: float) -> tuple[Array, float]:
    """The values pulled in to so many deviations from their median, and that median.

    A deviation is the distance from the median within which `share` of them lie.
    """
    median = order_statistic(values)
    reach = deviations * order_statistic(np.abs(values - median), share)
    return np.minimum(np.maximum(values, median - reach), median + reach), median


def largest(values: Array) -> float:
    """The largest of the values, or 0 if that is more."""
    return float(values.max(initial=0.0))
