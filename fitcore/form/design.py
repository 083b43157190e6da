"""The matrix of a block of rows, kept as a view of the user's data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.form.arrays import (
    Array,
    Indices,
    Mask,
    Matrix,
    PerRow,
    Rows,
    is_dense,
    pick,
    scale_rows,
    squared_norms,
    take_columns,
    take_rows,
    total,
)
from fitcore.form.root import Root, root_of

_MANY_COLUMNS = 1000


@dataclass(slots=True)
class Design:
    """The matrix `diag(scale) · [1, matrix] · mapping`, never formed unless it is asked for.

    So an intercept, the signs of class labels, or a second use of the same table (minimax, several
    quantiles) costs no copy. Shared code uses it as an operator, through `matvec`, `rmatvec` and
    `root`. The products also take a stack of vectors, one a row.
    """

    matrix: Matrix
    intercept: bool = False
    """Whether a column of ones stands before `matrix`."""
    scale: PerRow = 1.0
    mapping: Matrix | None = None
    """A CSR array from the form's variables to the columns of `[1, matrix]`; None if they agree."""

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def width(self) -> int:
        """The number of columns of `[1, matrix]`."""
        return int(self.matrix.shape[1]) + self.intercept

    @property
    def n_entries(self) -> int:
        """How many numbers it stores."""
        return int(self.matrix.size)

    @property
    def is_dense(self) -> bool:
        return is_dense(self.matrix)

    @property
    def is_scaled(self) -> bool:
        return isinstance(self.scale, np.ndarray) or self.scale != 1.0

    def matvec(self, x: Array) -> Array:
        """A·x, as a new array."""
        if self.mapping is not None:
            x = (self.mapping @ x.T).T
        coef, matrix = x[..., int(self.intercept) :], self.matrix
        if x.ndim > 1 and x.shape[1] > _MANY_COLUMNS:  # as along a path, where most are zero
            used = np.flatnonzero(coef.any(axis=0))
            if 8 * used.size < x.shape[1] and getattr(matrix, "format", None) != "csr":
                coef, matrix = coef[:, used], take_columns(matrix, used)
        product: Array = coef @ matrix.T
        if self.intercept:
            product += x[..., :1]
        if self.is_scaled:
            product *= self.scale
        return product

    def rmatvec(self, u: Array) -> Array:
        """Aᵀ·u, as a new array."""
        if self.is_scaled:
            u = u * self.scale
        # Unlike `@`, `dot` lets other threads run however short its result is.
        is_contiguous = is_dense(self.matrix) and self.matrix.flags.forc
        product: Array = u.dot(self.matrix) if is_contiguous else u @ self.matrix
        if self.intercept:
            product = np.concatenate((u.sum(axis=-1, keepdims=True), product), axis=-1)
        return product if self.mapping is None else product @ self.mapping

    def root(self, weights: PerRow = 1.0) -> Root:
        """The factorisation of Aᵀ·diag(weights)·A."""
        return root_of(self.to_matrix(), weights=weights)

    def column_sizes(self) -> Array:
        """About the root mean square of each column."""
        n_rows = max(self.n_rows, 1)
        sizes = np.sqrt(squared_norms(self.matrix, 0) / n_rows)
        if self.intercept:
            sizes = np.concatenate(([1.0], sizes))
        if self.is_scaled:
            sizes *= total(np.abs(self.scale), n_rows) / n_rows
        return sizes if self.mapping is None else sizes @ abs(self.mapping)

    def used_variables(self) -> Mask:
        """The variables that some row holds."""
        return self.magnitudes().rmatvec(np.ones(self.n_rows)) > 0.0

    def take_rows(self, rows: Rows) -> Self:
        matrix = take_rows(self.matrix, rows)
        return type(self)(matrix, self.intercept, pick(self.scale, rows), self.mapping)

    def take_columns(self, columns: Indices) -> Self:
        """The design over some of the variables, given in increasing order."""
        mapping, used = None, columns
        if self.mapping is not None:
            mapping = self.mapping[:, columns]
            used = np.flatnonzero(np.diff(mapping.indptr))
            mapping = mapping[used]
        intercept = bool(self.intercept and used.size and used[0] == 0)
        matrix = take_columns(self.matrix, used[int(intercept) :] - self.intercept)
        return type(self)(matrix, intercept, self.scale, mapping)

    def through(self, mapping: Matrix) -> Self:
        """The design over new variables z, where the present ones are `mapping @ z`."""
        composed = mapping if self.mapping is None else self.mapping @ mapping
        return type(self)(self.matrix, self.intercept, self.scale, sparse.csr_array(composed))

    def magnitudes(self) -> Self:
        """A design whose product with |x| bounds the terms that are summed in A·x."""
        mapping = None if self.mapping is None else abs(self.mapping)
        return type(self)(abs(self.matrix), self.intercept, np.abs(self.scale), mapping)

    def to_matrix(self) -> Matrix:
        """The matrix itself. It may be the user's array, so do not write to it."""
        matrix = self.matrix
        if self.intercept and is_dense(matrix):
            matrix = np.empty((self.n_rows, self.width))
            matrix[:, 0], matrix[:, 1:] = 1.0, self.matrix
        elif self.intercept:
            ones = type(matrix)(np.ones((self.n_rows, 1)))
            matrix = sparse.hstack([ones, matrix], format=matrix.format)
        if self.mapping is not None:
            if self.mapping.shape[1] > 4 * self.width + 16:  # most columns would be empty
                matrix = sparse.csr_array(matrix)
            matrix = matrix @ self.mapping
        return scale_rows(matrix, self.scale)
