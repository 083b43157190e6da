"""The kernels' linear algebra: products with a matrix's columns, and a Cholesky factor.

Only these products know whether the matrix is dense or sparse. The factor grows, shrinks, and
survives a singular matrix, none of which LAPACK's does.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload

from fitcore.form.arrays import Array, Indices, Matrix, is_dense
from fitcore_backends.native.jit import OPTIONS, inner


class Compressed(NamedTuple):
    starts: Indices
    places: Any
    values: Array


class SparseColumns(NamedTuple):
    by_column: Compressed
    by_row: Compressed


Columns: TypeAlias = Any
"""The transpose of a dense matrix, C-contiguous, or a `SparseColumns`."""


def columns_of(matrix: Matrix) -> Columns:
    if is_dense(matrix):
        return np.require(matrix.T, requirements=("C", "W"))
    return SparseColumns(compressed(matrix.tocsc()), compressed(matrix.tocsr()))


def compressed(matrix: Matrix) -> Compressed:
    # Unsigned places spare numba a test for negative indices in the innermost loops.
    values = np.require(matrix.data, requirements=("C", "W"))
    return Compressed(matrix.indptr.astype(np.intp), matrix.indices.astype(np.uint32), values)


def _by_storage(dense: Any, sparse: Any) -> Any:
    """A function for kernels to call, which compiles to the version that suits its columns."""

    def primitive(*arguments: Any) -> Any:
        raise NotImplementedError

    @overload(primitive, jit_options=OPTIONS, strict=False)  # type: ignore[untyped-decorator]
    def choose(*arguments: Any) -> Any:
        return dense if isinstance(arguments[0], types.Array) else sparse

    return primitive


@inner
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@inner
def copy(source: Array, target: Array) -> None:
    """`target[:] = source` would take seconds longer to compile."""
    for i in range(source.size):
        target[i] = source[i]


def _dense_dot(columns: Columns, j: int, vector: Array, first: int, last: int) -> float:
    return dot(columns[j, first:last], vector[first:last])


def _sparse_dot(columns: Columns, j: int, vector: Array, first: int, last: int) -> float:
    starts, places, values = columns.by_column
    total = 0.0
    for k in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
        total += values[k] * vector[places[k]]
    return total


def _dense_add(
    columns: Columns, j: int, factor: float, vector: Array, first: int, last: int
) -> None:
    column, part = columns[j, first:last], vector[first:last]
    for i in range(column.size):
        part[i] += factor * column[i]


def _sparse_add(
    columns: Columns, j: int, factor: float, vector: Array, first: int, last: int
) -> None:
    starts, places, values = columns.by_column
    for k in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
        vector[places[k]] += factor * values[k]


def _dense_square(columns: Columns, j: int, weights: Array) -> float:
    total = 0.0
    for i in range(weights.size):
        total += weights[i] * columns[j, i] ** 2
    return total


def _sparse_square(columns: Columns, j: int, weights: Array) -> float:
    starts, places, values = columns.by_column
    total = 0.0
    for k in range(starts[j], starts[j + 1]):
        total += weights[places[k]] * values[k] ** 2
    return total


_ROWS_PER_TILE = 512


def _dense_gram(columns: Columns, weights: Array, chosen: Indices, first: int, out: Array) -> None:
    """Sixteen dot products at a time, over tiles of rows that stay in cache.

    BLAS is no quicker at these sizes, and its threads would compete with NumPy's own pool.
    """
    last = chosen.size - 1
    for a in range(first, last + 1):
        for b in range(a + 1):
            out[a, b] = 0.0
    weighted = np.empty((4, _ROWS_PER_TILE))
    for start in range(0, weights.size, _ROWS_PER_TILE):
        stop = min(start + _ROWS_PER_TILE, weights.size)
        tile_weights = weights[start:stop]
        for a in range(first, last + 1, 4):
            for k in range(4):
                column = columns[chosen[min(a + k, last)], start:stop]
                for i in range(stop - start):
                    weighted[k, i] = tile_weights[i] * column[i]
            for b in range(0, min(a + 4, last + 1), 4):
                sums = _four_by_four(
                    weighted,
                    columns[chosen[b], start:stop],
                    columns[chosen[min(b + 1, last)], start:stop],
                    columns[chosen[min(b + 2, last)], start:stop],
                    columns[chosen[min(b + 3, last)], start:stop],
                )
                for k in range(min(4, last + 1 - a)):
                    for m in range(min(4, a + k + 1 - b)):
                        out[a + k, b + m] += sums[4 * k + m]


@inner
def _four_by_four(left: Array, c0: Array, c1: Array, c2: Array, c3: Array) -> tuple[float, ...]:
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for i in range(c0.size):
        a0, a1, a2, a3 = left[0, i], left[1, i], left[2, i], left[3, i]
        b0, b1, b2, b3 = c0[i], c1[i], c2[i], c3[i]
        s00, s01, s02, s03 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2, s03 + a0 * b3
        s10, s11, s12, s13 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2, s13 + a1 * b3
        s20, s21, s22, s23 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2, s23 + a2 * b3
        s30, s31, s32, s33 = s30 + a3 * b0, s31 + a3 * b1, s32 + a3 * b2, s33 + a3 * b3
    return s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33


def _sparse_gram(columns: Columns, weights: Array, chosen: Indices, first: int, out: Array) -> None:
    by_column, by_row = columns
    products = np.empty(by_column.starts.size - 1)
    for a in range(first, chosen.size):
        for b in range(a + 1):
            products[chosen[b]] = 0.0
        for k in range(by_column.starts[chosen[a]], by_column.starts[chosen[a] + 1]):
            row = by_column.places[k]
            factor = by_column.values[k] * weights[row]
            for m in range(np.uint64(by_row.starts[row]), np.uint64(by_row.starts[row + 1])):
                products[by_row.places[m]] += factor * by_row.values[m]
        for b in range(a + 1):
            out[a, b] = products[chosen[b]]


column_dot = _by_storage(_dense_dot, _sparse_dot)
"""(columns, j, vector, first, last): column j · vector, over a range of rows. For sparse columns
the range must be all the rows."""
add_column = _by_storage(_dense_add, _sparse_add)
"""(columns, j, factor, vector, first, last): vector += factor · column j, likewise."""
column_square = _by_storage(_dense_square, _sparse_square)
"""(columns, j, weights): the weighted sum of squares of column j."""
gram = _by_storage(_dense_gram, _sparse_gram)
"""(columns, weights, chosen, first, out): the lower triangle of AᵀWA over the chosen columns, from
row `first` on."""


@inner
def cholesky_extend(factor: Array, first: int, size: int, damping: float) -> None:
    """Turn rows `first` to `size` of a lower triangle from the matrix's into the factor's.

    The diagonal grows by the share `damping`, which bounds a step along a direction that the
    matrix does not see. If rounding still leaves no pivot, a huge one keeps that variable still.
    """
    for top in range(first, size, 4):
        bottom = min(top + 4, size)
        if bottom == top + 4:
            _eliminate_four(factor, top)
        for a in range(top, bottom):
            row = factor[a]
            for b in range(top if bottom == top + 4 else 0, a):
                row[b] = (row[b] - dot(row[:b], factor[b])) / factor[b, b]
            pivot = (1.0 + damping) * row[a] - dot(row[:a], row)
            row[a] = np.sqrt(pivot) if pivot > 0.1 * damping * row[a] else 1e60


@inner
def _eliminate_four(factor: Array, top: int) -> None:
    """The columns before `top` of four rows at once, which reads the finished rows once."""
    r0, r1, r2, r3 = factor[top], factor[top + 1], factor[top + 2], factor[top + 3]
    for b in range(top):
        done = factor[b]
        s0 = s1 = s2 = s3 = 0.0
        for i in range(b):
            s0, s1 = s0 + r0[i] * done[i], s1 + r1[i] * done[i]
            s2, s3 = s2 + r2[i] * done[i], s3 + r3[i] * done[i]
        inverse = 1.0 / done[b]
        r0[b], r1[b] = (r0[b] - s0) * inverse, (r1[b] - s1) * inverse
        r2[b], r3[b] = (r2[b] - s2) * inverse, (r3[b] - s3) * inverse


@inner
def cholesky_solve(factor: Array, vector: Array) -> None:
    """vector ← (L·Lᵀ)⁻¹·vector, with the leading rows of the factor."""
    for a in range(vector.size):
        vector[a] = (vector[a] - dot(vector[:a], factor[a])) / factor[a, a]
    for a in range(vector.size - 1, -1, -1):
        row = factor[a]
        value = vector[a] = vector[a] / row[a]
        for b in range(a):
            vector[b] -= value * row[b]


@inner
def cholesky_delete(factor: Array, position: int, size: int) -> None:
    """Remove one variable, restoring the triangle with Givens rotations."""
    cosines, sines = np.empty(size), np.empty(size)
    for a in range(position, size - 1):
        old, new = factor[a + 1], factor[a]
        for b in range(position):
            new[b] = old[b]
        carried = old[position]
        for b in range(position, a):
            new[b] = cosines[b] * carried + sines[b] * old[b + 1]
            carried = cosines[b] * old[b + 1] - sines[b] * carried
        new[a] = np.sqrt(carried * carried + old[a + 1] * old[a + 1])
        cosines[a], sines[a] = carried / new[a], old[a + 1] / new[a]
