"""A matrix as its columns. Only these few primitives know whether it is dense or sparse."""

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
    layouts = matrix.tocsc(), matrix.tocsr()
    # Unsigned places spare numba a test for negative indices in the innermost loops.
    return SparseColumns(
        *(
            Compressed(m.indptr.astype(np.intp), m.indices.astype(np.uint32), m.data)
            for m in layouts
        )
    )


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
