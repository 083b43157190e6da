"""Coordinates in which a problem has no units and no needless ill conditioning."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    absolute,
    equilibrating_sizes,
    is_dense,
    lone_columns,
    scale_columns,
    scale_rows,
    squared_norms,
)
from fitcore.form.block import Role
from fitcore.form.form import Form
from fitcore.form.root import root_of
from fitcore.form.sparse_systems import has_independent_columns

_MOST_SPARSE_COLUMNS_TO_CHECK_FOR_RANK = 3000
_NEARLY_EXPLAINED = 1e-3  # with less of its size left, a column's spread is measured directly
_SQUARED_NOISE = 1e-20  # a column of the rules below this share of its terms is only rounding
_LONGEST_CHAIN = 3  # of rules through which a unit is passed on
_COLUMNS_PER_BORDER_ROW, _FEW_COLUMNS = 8, 64  # up to here a dense transform is the quicker


@dataclass(slots=True)
class Bordered:
    """diag(scales), with the rows `border` replaced by `rows`.

    As a SciPy sparse array it would cost more to build and multiply than the solve that it serves.
    """

    scales: Array
    """Zero at the border."""
    border: Indices
    rows: Array

    __array_ufunc__ = None  # so that `array @ self` comes here

    @classmethod
    def of_scales(cls, scales: Array) -> Self:
        return cls(scales, np.zeros(0, np.intp), np.zeros((0, scales.size)))

    def diagonal(self) -> Array:
        diagonal = self.scales.copy()
        diagonal[self.border] = self.rows[np.arange(self.border.size), self.border]
        return diagonal

    def tocsr(self) -> Matrix:
        places, columns = self.rows.nonzero()
        entries = self.rows[places, columns], (self.border[places], columns)
        diagonal = sparse.diags_array(self.scales, format="csr")
        return sparse.csr_array(entries, diagonal.shape) + diagonal

    def with_columns_scaled(self, factors: Array) -> Self:
        return replace(self, scales=self.scales * factors, rows=self.rows * factors)

    def __abs__(self) -> Self:
        return replace(self, scales=np.abs(self.scales), rows=np.abs(self.rows))

    def __matmul__(self, columns: Array) -> Array:
        product: Array = (columns.T * self.scales).T
        product[self.border] = self.rows @ columns
        return product

    def __rmatmul__(self, left: Matrix) -> Matrix:
        if not is_dense(left):
            return left @ self.tocsr() if self.border.size else scale_columns(left, self.scales)
        product = np.multiply(left, self.scales, order="C")
        if left.ndim == 1 or not (left.size and self.border.size):
            return product + left[..., self.border] @ self.rows
        # The transposes have the layout in which BLAS can add to the product in place.
        full = left[:, self.border]
        return blas.dgemm(1.0, self.rows.T, full.T, 1.0, product.T, overwrite_c=True).T


@dataclass(slots=True)
class Basis:
    """A change of variables x = transform·z that gives the data's columns a mean square of 1.

    Free variables are mixed until their columns are orthogonal. The others are only scaled, and
    centred against the free ones, so that their bounds and penalties still concern one variable.
    """

    transform: Matrix
    """Dense, sparse or `Bordered`."""
    unseen: Mask
    """The z that move no row of the data: their columns are zero or depend on earlier ones."""
    whitened: Mask
    """The z whose columns are orthogonal to each other."""

    def of(self, rows: Matrix) -> Matrix:
        """The rows over z."""
        return product_with(rows, self.transform)


def product_with(rows: Matrix, transform: Matrix) -> Matrix:
    """SciPy would first try to make an array of a `Bordered`."""
    return transform.__rmatmul__(rows) if isinstance(transform, Bordered) else rows @ transform


def mixable_variables(free: Mask, form: Form) -> Mask:
    """The free variables that no rule names. Whitening the data would distort a rule on them."""
    mixable = free
    for block in form.blocks:
        if block.role is Role.RULE:
            mixable = mixable & ~block.sample(10 * form.n_variables + 1000).design.used_variables()
    if mixable is not free:
        mixable[:1] = free[:1]  # the intercept, which centres the other columns
    return mixable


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
        return Basis(whitening, ~free, free)

    whitened = mixed[root.pivots]
    orthogonal = rows[:, whitened] @ whitening
    shares = orthogonal.T.dot(rows) / root_n**2
    sizes = np.sqrt(squared_norms(rows, 0)) / root_n
    spreads = np.sqrt(np.maximum(sizes**2 - squared_norms(shares, 0), 0.0))
    # Pythagoras loses the digits of a column that the free ones nearly explain.
    if (close := ((spreads < _NEARLY_EXPLAINED * sizes) & ~free).nonzero()[0]).size:
        remainder = rows[:, close] - orthogonal @ shares[:, close]
        spreads[close] = np.sqrt(squared_norms(remainder, 0)) / root_n
    centring = -whitening @ shares
    noise = ROUNDING * (sizes + sizes[whitened] @ np.abs(centring))
    unseen = free | (spreads <= noise)
    centring = _without_noise(centring, whitening, noise * unseen)
    spreads[unseen] = np.where(sizes > 0.0, sizes, 1.0)[unseen]
    spreads[whitened], unseen[whitened] = np.inf, False
    centring /= spreads
    centring[:, whitened] = whitening
    return Basis(_assemble(1.0 / spreads, whitened, centring), unseen, free & ~unseen)


def _without_noise(combinations: Array, whitening: Array, noise: Array) -> Array:
    """A dependent column involves only some others, and a rule must not see it touch the rest."""
    floor = 16.0 * np.outer(np.abs(whitening).sum(axis=1), noise)
    return np.where(np.abs(combinations) > floor, combinations, 0.0)


def row_norms(rows: Matrix, sizes: Array) -> Array:
    return np.sqrt(squared_norms(scale_columns(rows, sizes), 1))


def sizes_by_rules(basis: Basis, rules: Matrix) -> Array:
    """A factor for each z: 1 if the data see it, 0 if no row does, else one that suits the rules.

    An auxiliary variable takes its unit from the rules that tie it to variables that have one.
    """
    entries = basis.of(rules)
    noise = product_with(absolute(rules), abs(basis.transform))
    is_real = squared_norms(entries, 0) > _SQUARED_NOISE * squared_norms(noise, 0)
    is_waiting = basis.unseen & is_real
    sizes = (~basis.unseen).astype(float)
    for _ in range(_LONGEST_CHAIN):
        norms = row_norms(entries, sizes)
        weights = np.divide(1.0, norms, out=np.zeros(norms.size), where=norms > 0.0)
        reach = np.sqrt(squared_norms(scale_rows(entries, weights), 0))
        is_reached = is_waiting & (reach > 0.0)
        sizes[is_reached] = 1.0 / reach[is_reached]
        is_waiting &= ~is_reached
        if not (is_reached.any() and is_waiting.any()):
            break
    if is_waiting.any():
        sizes[is_waiting] = equilibrating_sizes(entries[:, is_waiting.nonzero()[0]])
    return sizes


def _assemble(diagonal: Array, whitened: Indices, whitened_rows: Array) -> Matrix:
    """A diagonal matrix with the rows `whitened` replaced."""
    if diagonal.size > _COLUMNS_PER_BORDER_ROW * whitened.size + _FEW_COLUMNS:
        return Bordered(diagonal, whitened, whitened_rows)
    transform = np.diag(diagonal)
    transform[whitened] = whitened_rows
    return transform


def _sparse_basis(rows: Matrix, free: Mask) -> Basis:
    """Mix only the columns that are mostly filled already, so that the rows stay sparse."""
    (n_rows, n_columns), rows = rows.shape, rows.tocsr()
    heights = np.bincount(rows.indices, minlength=n_columns)
    # Over its own rows alone: a unit of z is then a typical residual, however rare its column.
    sizes = np.sqrt(squared_norms(rows, 0) / np.maximum(heights, 1))
    unseen = sizes == 0.0
    diagonal = 1.0 / np.where(unseen, 1.0, sizes)
    filled = np.flatnonzero(2 * heights > n_rows)
    mixed = np.flatnonzero(free & ~unseen & ~lone_columns(rows))
    if not (filled.size or 1 < mixed.size <= _MOST_SPARSE_COLUMNS_TO_CHECK_FOR_RANK):
        return Basis(Bordered.of_scales(diagonal), unseen, np.zeros(n_columns, bool))
    inner = basis_of(rows[:, filled].toarray(), free[filled])
    diagonal[filled], unseen[filled] = 0.0, inner.unseen
    transform = sparse.diags_array(diagonal) + _embed(inner.transform, filled, filled, n_columns)

    mixed = np.flatnonzero(free & ~unseen) if filled.size else mixed
    if 1 < mixed.size <= _MOST_SPARSE_COLUMNS_TO_CHECK_FOR_RANK:
        columns = rows @ transform[:, mixed]
        root = None if has_independent_columns(columns) else root_of(columns)
        if root and (dependent := root.dependent).size:
            noise = ROUNDING * root.norms[dependent]
            explained = _without_noise(root.null_space()[root.pivots], root.inverse(), noise)
            places = mixed[root.pivots], mixed[dependent]
            transform += transform @ _embed(explained, *places, n_columns)
            unseen[mixed[dependent]] = True
    whitened = np.zeros(n_columns, bool)
    whitened[filled] = inner.whitened
    return Basis(sparse.csr_array(transform), unseen, whitened & ~unseen)


def _embed(matrix: Matrix, rows: Indices, columns: Indices, size: int) -> Matrix:
    entries = sparse.coo_array(matrix if is_dense(matrix) else matrix.tocsr())
    return sparse.csr_array((entries.data, (rows[entries.row], columns[entries.col])), (size, size))
