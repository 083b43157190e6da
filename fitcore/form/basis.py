"""Coordinates in which a problem has no units and no needless ill conditioning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fitcore.form.arrays import ROUNDING, Array, Indices, Mask, Matrix, is_dense, squared_norms
from fitcore.form.block import Block
from fitcore.form.form import Form
from fitcore.form.root import root_of

_MOST_SPARSE_COLUMNS_TO_CHECK_FOR_RANK = 3000


@dataclass(slots=True)
class Basis:
    """A change of variables x = transform·z that gives the data's columns a mean square of 1.

    Free variables are mixed until their columns are orthogonal. The others are only scaled, and
    centred against the free ones, so that their bounds and penalties still concern one variable.
    """

    transform: Matrix
    unseen: Mask
    """The z that move no row of the data: their columns are zero or depend on earlier ones."""
    column_sizes: Array
    """The root mean square of each column of the data, before the change."""


def free_variables(form: Form) -> Mask:
    """The variables with no bound or penalty, which may be mixed."""
    return ~form.kinked_variables & (form.l2 == 0.0)


def data_blocks(blocks: Sequence[Block]) -> list[bool]:
    """Which blocks set the units: the losses or, if there are none, the longest constraints."""
    is_loss = [not block.loss.is_constraint for block in blocks]
    if any(is_loss) or not blocks:
        return is_loss
    longest = max(block.n_rows for block in blocks)
    return [4 * block.n_rows >= longest for block in blocks]


def basis_of(rows: Matrix, free: Mask) -> Basis:
    if not is_dense(rows):
        return _sparse_basis(rows, free)
    n_rows, n_columns = rows.shape
    root_n = max(n_rows, 1) ** 0.5
    mixed = free.nonzero()[0]
    all_free = mixed.size == n_columns
    root = root_of(rows if all_free else rows[:, mixed])
    whitening = root.inverse() * root_n
    if root.pivots.size == n_columns:
        return Basis(whitening, ~free, root.norms / root_n)

    anchors = mixed[root.pivots]
    orthogonal = rows[:, anchors] @ whitening
    shares = orthogonal.T @ rows / root_n**2
    remainder = orthogonal @ shares
    remainder -= rows
    sizes = np.sqrt(squared_norms(rows, 0)) / root_n
    spreads = np.sqrt(squared_norms(remainder, 0)) / root_n
    centring = -whitening @ shares
    unseen = free | (spreads <= ROUNDING * (sizes + sizes[anchors] @ np.abs(centring)))
    spreads[unseen] = np.where(sizes > 0.0, sizes, 1.0)[unseen]
    spreads[anchors], unseen[anchors] = np.inf, False
    centring /= spreads
    centring[:, anchors] = whitening
    return Basis(_assemble(1.0 / spreads, anchors, centring), unseen, sizes)


def _assemble(diagonal: Array, anchors: Indices, anchor_rows: Array) -> Matrix:
    """A diagonal matrix with the rows `anchors` replaced."""
    size = diagonal.size
    if size <= 2 * anchors.size + 256:
        transform = np.diag(diagonal)
        transform[anchors] = anchor_rows
        return transform
    rows, columns = anchor_rows.nonzero()
    mixing = sparse.csr_array((anchor_rows[rows, columns], (anchors[rows], columns)), (size, size))
    return mixing + sparse.diags_array(diagonal, format="csr")


def _sparse_basis(rows: Matrix, free: Mask) -> Basis:
    """Mix only the columns that are mostly filled already, so that the rows stay sparse."""
    n_rows, n_columns = rows.shape
    rows = sparse.csc_array(rows)
    sizes = np.sqrt(squared_norms(rows, 0) / n_rows)
    unseen = sizes == 0.0
    diagonal = 1.0 / np.where(unseen, 1.0, sizes)
    filled = np.flatnonzero(2 * np.diff(rows.indptr) > n_rows)
    inner = basis_of(rows[:, filled].toarray(), free[filled])
    diagonal[filled], unseen[filled] = 0.0, inner.unseen
    transform = sparse.diags_array(diagonal) + _embed(inner.transform, filled, filled, n_columns)

    mixed = np.flatnonzero(free & ~unseen)
    if 1 < mixed.size <= _MOST_SPARSE_COLUMNS_TO_CHECK_FOR_RANK:
        root = root_of(rows @ transform[:, mixed])
        dependent = np.setdiff1d(np.arange(mixed.size), root.pivots)
        if dependent.size:
            explained = root.inverse() @ root.rows[:, dependent]
            transform -= transform @ _embed(
                explained, mixed[root.pivots], mixed[dependent], n_columns
            )
            unseen[mixed[dependent]] = True
    return Basis(sparse.csr_array(transform), unseen, sizes)


def _embed(matrix: Matrix, rows: Indices, columns: Indices, size: int) -> Matrix:
    entries = sparse.coo_array(matrix)
    return sparse.csr_array((entries.data, (rows[entries.row], columns[entries.col])), (size, size))
