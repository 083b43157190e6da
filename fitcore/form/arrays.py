"""Array types, and the few operations whose spelling differs between dense and sparse matrices."""

from collections.abc import Callable, Sequence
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
_SETTLED_LOGARITHM = 1e-4
_LEAST_LONE_ENTRY = 1e-6
_TRANSPOSES = {"csr": sparse.csc_array, "csc": sparse.csr_array}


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
        return matrix if factors == 1.0 else _with_entries(matrix, lambda m: m * factors)
    if is_dense(matrix):
        return matrix * factors[:, None]
    matrix = _canonical(matrix)
    return _with_entries(matrix, lambda entries: entries * _at_entries(matrix, factors, 0))


def scale_columns(matrix: Matrix, factors: Array) -> Matrix:
    if is_dense(matrix):
        return matrix * factors
    matrix = _canonical(matrix)
    return _with_entries(matrix, lambda entries: entries * _at_entries(matrix, factors, 1))


def absolute(matrix: Matrix) -> Matrix:
    return _with_entries(matrix, np.abs)


def squared_norms(matrix: Matrix, axis: int) -> Array:
    """The sum of squares of each column (axis 0) or row (axis 1)."""
    if is_dense(matrix):
        return np.asarray(np.einsum("ij,ij->i" if axis else "ij,ij->j", matrix, matrix))
    squares, ones = _with_entries(matrix, np.square), np.ones(matrix.shape[axis])
    return np.asarray(squares @ ones if axis else transposed(squares) @ ones)


def transposed(matrix: Matrix) -> Matrix:
    """`matrix.T`, without SciPy's checks."""
    if is_dense(matrix) or matrix.format not in _TRANSPOSES:
        return matrix.T
    other = object.__new__(_TRANSPOSES[matrix.format])
    vars(other).update(vars(matrix), _shape=matrix.shape[::-1])
    return other


def left_product(vectors: Array, matrix: Matrix) -> Array:
    """`vectors @ matrix`."""
    product: Array = vectors @ matrix if is_dense(matrix) else (transposed(matrix) @ vectors.T).T
    return product


def lone_columns(matrix: Matrix) -> Mask:
    """The columns of a sparse matrix that some row holds alone. They depend on no others."""
    is_lone = np.zeros(matrix.shape[1], bool)
    if not is_dense(matrix) and matrix.nnz:
        rows = matrix.tocsr()
        entries = rows.indptr[:-1][np.diff(rows.indptr) == 1]
        is_real = np.abs(rows.data[entries]) > _LEAST_LONE_ENTRY * np.abs(rows.data).max()
        is_lone[rows.indices[entries[is_real]]] = True
    return is_lone


def _with_entries(matrix: Matrix, change: Callable[[Array], Array]) -> Matrix:
    """A sparse result shares the pattern: SciPy would take longer to check it than to fill it."""
    if is_dense(matrix):
        return change(matrix)
    matrix = _canonical(matrix)
    other = object.__new__(type(matrix))
    vars(other).update(vars(matrix), data=change(matrix.data))
    return other


def _canonical(matrix: Matrix) -> Matrix:
    """Compressed, sorted and without repeats, so that SciPy will not rearrange it in place."""
    if matrix.format in _TRANSPOSES and matrix.has_canonical_format:
        return matrix
    matrix = matrix.copy() if matrix.format in _TRANSPOSES else matrix.tocsr()
    matrix.sum_duplicates()
    return matrix


def _at_entries(matrix: Matrix, values: Array, axis: int) -> Array:
    """The value of each entry's row (axis 0) or column."""
    is_major = (matrix.format == "csr") == (axis == 0)
    return values.repeat(np.diff(matrix.indptr)) if is_major else values.take(matrix.indices)


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """One matrix on top of the next: dense where that takes little more room than sparse."""
    if len(matrices) == 1 and is_dense(matrices[0]):
        return matrices[0]
    stored = sum(matrix.size for matrix in matrices)
    cells = sum(matrix.shape[0] for matrix in matrices) * matrices[0].shape[1]
    if cells <= _MOST_CELLS_PER_ENTRY * stored + _FEW_CELLS:
        return np.concatenate([to_dense(matrix) for matrix in matrices])
    parts = [sparse.csr_array(m) if is_dense(m) else m.tocsr() for m in matrices]
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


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
        before = column_logs
        column_logs = np.bincount(columns, logs - row_logs[rows], column_logs.size) / per_column
        if largest(np.abs(column_logs - before)) < _SETTLED_LOGARITHM:
            break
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


def distinct(values: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """`np.unique` with its inverse. Identifiers, which fill their range, need no sort."""
    if values.dtype.kind in "iuf" and values.size > _FEW_CELLS:
        low, high = values.min().item(), values.max().item()
        if high - low < _MOST_CELLS_PER_ENTRY * values.size and abs(low) < 2**52:
            places = values.astype(np.intp, copy=False)
            if values.dtype.kind != "f" or (places == values).all():
                places = places - int(low)
                is_present = np.zeros(int(high - low) + 1, bool)
                is_present[places] = True
                levels = (np.flatnonzero(is_present) + int(low)).astype(values.dtype)
                return levels, places if is_present.all() else (is_present.cumsum() - 1)[places]
    return np.unique(values, return_inverse=True)


def largest(values: NDArray[Any]) -> float:
    """The largest of the values, or 0 if that is more."""
    return float(values.max(initial=0.0))
