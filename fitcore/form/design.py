"""The matrix of a block of rows, kept as a view of the user's data."""

from dataclasses import dataclass, replace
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
    absolute,
    is_dense,
    left_product,
    pick,
    scale_rows,
    squared_norms,
    take_columns,
    take_rows,
    total,
)
from fitcore.form.effects import Effects, Within
from fitcore.form.root import Root, root_of

_MANY_COLUMNS = 1000


@dataclass(slots=True)
class Design:
    """`diag(scale) · [1, matrix, effects] · mapping`, never formed unless it is asked for.

    So an intercept, the signs of class labels, or a second use of the same table (minimax, several
    quantiles) costs no copy. Shared code uses it as an operator, through `matvec`, `rmatvec` and
    `root`. The products also take a stack of vectors, one a row.
    """

    matrix: Matrix
    intercept: bool = False
    """Whether a column of ones stands before `matrix`."""
    scale: PerRow = 1.0
    mapping: Matrix | None = None
    """A CSR array from the form's variables to its columns; None if they agree."""
    effects: Effects | None = None
    """Indicators that stand after `matrix`."""

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def width(self) -> int:
        """The number of columns of `[1, matrix, effects]`."""
        return int(self.effect_columns.stop)

    @property
    def effect_columns(self) -> slice:
        first = self.matrix.shape[1] + self.intercept
        return slice(first, first if self.effects is None else first + self.effects.width)

    @property
    def is_leading(self) -> bool:
        """Whether the columns of `[matrix, effects]` are the form's first variables."""
        mapping = self.mapping
        return not self.intercept and (
            mapping is None or not (mapping != sparse.eye_array(*mapping.shape)).nnz
        )

    @property
    def n_entries(self) -> int:
        """How many numbers it stores."""
        return int(self.matrix.size) + (
            self.n_rows * len(self.effects.codes) if self.effects else 0
        )

    @property
    def is_dense(self) -> bool:
        return is_dense(self.matrix) and self.effects is None

    @property
    def is_scaled(self) -> bool:
        return isinstance(self.scale, np.ndarray) or self.scale != 1.0

    def matvec(self, x: Array) -> Array:
        """A·x, as a new array."""
        if self.mapping is not None:
            x = (self.mapping @ x.T).T
        matrix = self.matrix
        coef = x[..., int(self.intercept) : matrix.shape[1] + self.intercept]
        if x.ndim > 1 and x.shape[1] > _MANY_COLUMNS:  # as along a path, where most are zero
            used = np.flatnonzero(coef.any(axis=0))
            if 8 * used.size < x.shape[1] and getattr(matrix, "format", None) != "csr":
                coef, matrix = coef[:, used], take_columns(matrix, used)
        product: Array = coef @ matrix.T if is_dense(matrix) else (matrix @ coef.T).T
        if self.intercept:
            product += x[..., :1]
        if self.effects is not None:
            product += self.effects.matvec(x[..., self.effect_columns])
        if self.is_scaled:
            product *= self.scale
        return product

    def rmatvec(self, u: Array) -> Array:
        """Aᵀ·u, as a new array."""
        if self.is_scaled:
            u = u * self.scale
        # Unlike `@`, `dot` lets other threads run however short its result is.
        is_contiguous = is_dense(self.matrix) and self.matrix.flags.forc
        product: Array = u.dot(self.matrix) if is_contiguous else left_product(u, self.matrix)
        if self.intercept:
            product = np.concatenate((u.sum(axis=-1, keepdims=True), product), axis=-1)
        if self.effects is not None:
            product = np.concatenate((product, self.effects.rmatvec(u)), axis=-1)
        return product if self.mapping is None else left_product(product, self.mapping)

    def root(self, weights: PerRow = 1.0) -> Root:
        """The factorisation of Aᵀ·diag(weights)·A."""
        return root_of(self.to_matrix(), weights=weights)

    def within(self, weights: PerRow = 1.0) -> Within:
        """The same by way of its effects, over its own columns."""
        assert self.effects is not None
        is_signed = not self.is_scaled or bool((np.abs(self.scale) == 1.0).all())
        return self.effects.within(self.matrix, weights if is_signed else weights * self.scale**2)

    def column_sizes(self) -> Array:
        """About the root mean square of each column."""
        n_rows = max(self.n_rows, 1)
        sizes = np.sqrt(squared_norms(self.matrix, 0) / n_rows)
        if self.intercept:
            sizes = np.concatenate(([1.0], sizes))
        if self.effects is not None:
            sizes = np.concatenate((sizes, np.sqrt(self.effects.counts / n_rows)))
        if self.is_scaled:
            sizes *= total(np.abs(self.scale), n_rows) / n_rows
        return sizes if self.mapping is None else left_product(sizes, absolute(self.mapping))

    def used_variables(self) -> Mask:
        """The variables that some row holds."""
        return self.magnitudes().rmatvec(np.ones(self.n_rows)) > 0.0

    def take_rows(self, rows: Rows) -> Self:
        matrix = take_rows(self.matrix, rows)
        effects = self.effects and self.effects.take(rows)
        return type(self)(matrix, self.intercept, pick(self.scale, rows), self.mapping, effects)

    def take_columns(self, columns: Indices) -> Self:
        """The design over some of the variables, given in increasing order."""
        mapping, used = None, columns
        if self.mapping is not None:
            mapping = self.mapping[:, columns]
            used = np.flatnonzero(np.diff(mapping.indptr))
            mapping = mapping[used]
        effects, own = self.effects, self.effect_columns
        if effects is not None:
            if 0 < (count := np.count_nonzero(used >= own.start)) < effects.width:
                return type(self)(take_columns(self.to_matrix(), columns))
            effects, used = effects if count else None, used[used < own.start]
        intercept = bool(self.intercept and used.size and used[0] == 0)
        matrix = take_columns(self.matrix, used[int(intercept) :] - self.intercept)
        return type(self)(matrix, intercept, self.scale, mapping, effects)

    def through(self, mapping: Matrix) -> Self:
        """The design over new variables z, where the present ones are `mapping @ z`."""
        composed = mapping if self.mapping is None else self.mapping @ mapping
        return replace(self, mapping=sparse.csr_array(composed))

    def magnitudes(self) -> Self:
        """A design whose product with |x| bounds the terms that are summed in A·x."""
        mapping = None if self.mapping is None else absolute(self.mapping)
        return type(self)(
            absolute(self.matrix), self.intercept, np.abs(self.scale), mapping, self.effects
        )

    def to_matrix(self) -> Matrix:
        """The matrix itself. It may be the user's array, so do not write to it."""
        matrix = self.matrix if self.effects is None else self.effects.beside(self.matrix)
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
