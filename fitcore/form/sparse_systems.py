"""Sparse symmetric systems, solved through their structure so that nothing is dense."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fitcore.form.arrays import Array, Matrix, PerRow, largest, spread, stack_rows, transposed

Solve: TypeAlias = Callable[[Array], Array]

_WIDEST_BAND = 32
_LEAST_PIVOT = 1e-8
"""Of a column's squared norm. With less, forming AᵀA may have lost what sets it apart."""
_FEW_COLUMNS, _MOST_ENTRIES_PER_COLUMN = 150, 24


def gram_of(matrix: Matrix) -> Matrix:
    return (transposed(matrix).tocsr() @ matrix).tocsr()


def is_banded(matrix: Matrix) -> bool:
    """Whether each row of a sparse matrix spans few columns, so that its Gram matrix is a band."""
    rows = matrix.tocsr()
    if not rows.nnz:
        return True
    starts = rows.indptr[:-1][np.diff(rows.indptr) > 0]
    spans = np.maximum.reduceat(rows.indices, starts) - np.minimum.reduceat(rows.indices, starts)
    return largest(spans) <= _WIDEST_BAND


def definite_solver(system: Matrix, damping: PerRow = 0.0) -> tuple[Solve, Array] | None:
    """For a positive definite system plus a diagonal, with its pivots. None if it has a bad one."""
    entries, size = system.tocoo(), system.shape[0]
    below = entries.row.astype(np.intp) - entries.col
    if (width := int(largest(below))) <= _WIDEST_BAND:
        band, is_lower = np.zeros((width + 1, size), order="F"), below >= 0
        band[below[is_lower], entries.col[is_lower]] = entries.data[is_lower]
        band[0] += damping
        factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        if failed:
            return None
        pivots = factor[0] ** 2
        return lambda vector: np.asarray(lapack.dpbtrs(factor, vector, lower=True)[0]), pivots
    if (ldl := _ldl(system + sparse.diags_array(spread(damping, size)))) is None:
        return None
    _, permuted, order = ldl.factors()
    pivots = np.empty(size)
    pivots[order] = permuted
    return (ldl.solve, pivots) if pivots.min() > 0.0 else None


def has_independent_columns(*parts: Matrix) -> bool:
    """True if a sparse factorisation shows that quickly. False says nothing."""
    width = parts[0].shape[1]
    if width <= _FEW_COLUMNS or sum(part.size for part in parts) * 8 > width * sum(
        part.shape[0] for part in parts
    ):
        return False
    gram = gram_of(sparse.csr_array(stack_rows(parts)))
    if gram.nnz > _MOST_ENTRIES_PER_COLUMN * width or (found := definite_solver(gram)) is None:
        return False
    return bool((found[1] > _LEAST_PIVOT * gram.diagonal()).all())


def quasi_definite_solver(
    corner: Matrix, matrix: Matrix, damping: float, *, may_pivot: bool = False
) -> Solve | None:
    """For the sparse system [corner, matrix; matrixᵀ, −damping]; None if a pivot is exactly 0."""
    opposite = -damping * sparse.eye_array(matrix.shape[1])
    factor = _ldl(sparse.block_array([[corner, matrix], [matrix.T, opposite]]), may_pivot)
    return None if factor is None else factor.solve


def _ldl(system: Matrix, may_pivot: bool = False) -> Any:
    import qdldl
    from scipy.sparse.linalg import splu

    try:
        return (splu if may_pivot else qdldl.Solver)(sparse.csc_matrix(system))
    except (RuntimeError, ValueError):
        return None
