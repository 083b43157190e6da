"""All products z_i·z_j with i ≤ j, in the order of `numpy.triu_indices`."""

import numpy as np
from scipy import sparse

from fitcore.data.columns import Place, surely_finite
from fitcore.data.features.size import refuse_oversized
from fitcore.errors import InputError
from fitcore.form.arrays import Matrix, is_dense


def pair_count(width: int) -> int:
    """How many products this many features have."""
    return width * (width + 1) // 2


def pairwise_products(matrix: Matrix, place: Place) -> Matrix:
    """The products of each row's features. A sparse matrix stays sparse."""
    with np.errstate(over="ignore"):
        products = _dense(matrix) if is_dense(matrix) else _sparse(matrix.tocsr())
    if not surely_finite(products.ravel("K") if is_dense(matrix) else products.data):
        rows = (abs(products) == np.inf).nonzero()[0]
        if len(rows):
            raise InputError(f"A pairwise product overflows at {place(rows[0])}.")
    return products


def _dense(matrix: Matrix) -> Matrix:
    rows, width = matrix.shape
    refuse_oversized(pair_count(width), rows * pair_count(width), "pairs")
    products = np.empty((rows, pair_count(width)), order="F")
    for i in range(width):
        start = pair_count(width) - pair_count(width - i)
        np.multiply(matrix[:, i, None], matrix[:, i:], out=products[:, start : start + width - i])
    return products


def _sparse(matrix: Matrix) -> Matrix:
    """Multiply each stored entry by itself and by the entries after it in its row."""
    rows, width = matrix.shape
    matrix = matrix.sorted_indices()
    lengths = np.diff(matrix.indptr).astype(np.int64)
    row_starts = np.concatenate([[0], np.cumsum(lengths * (lengths + 1) // 2)])
    refuse_oversized(pair_count(width), int(row_starts[-1]), "pairs", is_sparse=True)
    entries = np.arange(matrix.nnz)
    partners = matrix.indptr[1:].repeat(lengths) - entries
    first = entries.repeat(partners)
    second = first + np.arange(len(first)) - (np.cumsum(partners) - partners)[first]
    i, j = matrix.indices[first].astype(np.int64), matrix.indices[second]
    columns = i * width - i * (i + 1) // 2 + j
    values = matrix.data[first] * matrix.data[second]
    return sparse.csr_array(
        (values, columns.astype(np.int32), row_starts.astype(np.int32)), (rows, pair_count(width))
    )
