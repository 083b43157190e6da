"""A diagonal matrix with a few full rows, such as scales every column and centres it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from fitcore.form.arrays import Array, Indices, Matrix, is_dense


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

    def diagonal(self) -> Array:
        diagonal = self.scales.copy()
        diagonal[self.border] = self.rows[np.arange(self.border.size), self.border]
        return diagonal

    def tocsr(self) -> Matrix:
        places, columns = self.rows.nonzero()
        entries = self.rows[places, columns], (self.border[places], columns)
        size = self.scales.size
        return sparse.csr_array(entries, (size, size)) + sparse.diags_array(
            self.scales, format="csr"
        )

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
            return left @ self.tocsr()
        product = np.multiply(left, self.scales, order="C")
        if left.ndim == 1 or not (left.size and self.border.size):
            return product + left[..., self.border] @ self.rows
        # The transposes have the layout in which BLAS can add to the product in place.
        full = left[:, self.border]
        return blas.dgemm(1.0, self.rows.T, full.T, 1.0, product.T, overwrite_c=True).T
