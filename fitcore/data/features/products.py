"""Products of factors, and the design matrix that they fill."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fitcore.data.columns import Numbers, surely_finite
from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import Category, Factor, Learner, Number
from fitcore.data.features.size import refuse_oversized
from fitcore.data.table import Table
from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, Matrix

SPARSE_FEATURES, SPARSE_SHARE = 200, 0.1
"""A design is sparse from this many features on, if at most this share of a row is nonzero."""


@dataclass(frozen=True)
class Product:
    """Each feature of a factor times each of the others', the last factor varying fastest.

    `term` names the term of the formula that these features belong to.
    """

    term: str
    factors: tuple[Factor, ...]

    @classmethod
    def column(cls, name: str) -> "Product":
        """A numeric column as it is."""
        return cls(name, (Number(Source.column(name)),))

    @property
    def learns(self) -> bool:
        """Whether it depends on the training rows' values, as a spline's knots do."""
        return any(isinstance(factor, Learner) for factor in self.factors)

    @property
    def text_categories(self) -> list[str]:
        """The columns whose levels are text, even if they look like numbers."""
        categories = (factor for factor in self.factors if isinstance(factor, Category))
        return [factor.source.name for factor in categories if isinstance(factor.levels[0], str)]

    @cached_property
    def shape(self) -> list[int]:
        """How many features each factor has."""
        return [len(factor.names()) for factor in self.factors]

    @property
    def width(self) -> int:
        """The number of features."""
        return math.prod(self.shape)

    @property
    def stored(self) -> int:
        """The most features that are nonzero in one row."""
        sizes = zip(self.factors, self.shape, strict=True)
        return math.prod(size for factor, size in sizes if not isinstance(factor, Category))

    def names(self) -> list[str]:
        """The names of the features."""
        return [":".join(names) for names in itertools.product(*(f.names() for f in self.factors))]

    def learn(self, table: Table) -> "Product":
        """The same features, with knots, centres and scales from this table."""
        factors = (f.learn(table) if isinstance(f, Learner) else f for f in self.factors)
        return replace(self, factors=tuple(factors))

    def entries(self, table: Table) -> tuple[Indices, Indices, Array]:
        """The rows not at a reference level, and the positions and values of their features."""
        active = np.ones(table.rows, bool)
        positions, values = np.zeros((1, 1), np.intp), np.ones((table.rows, 1))
        for factor, size in zip(self.factors, self.shape, strict=True):
            if isinstance(factor, Category):
                level = factor.positions(table)
                active &= level >= 0
                positions = positions * size + level[:, None]
            else:
                positions = (positions[..., None] * size + np.arange(size)).reshape(
                    len(positions), -1
                )
                with np.errstate(over="ignore", invalid="ignore"):
                    values = values[..., None] * factor.values(table)[:, None]
                values = values.reshape(table.rows, -1)
        if not surely_finite(values) and len(bad := np.argwhere(~np.isfinite(values))):
            raise InputError(f"{self.term} overflows at {table.locate(bad[0, 0])}.")
        rows = np.flatnonzero(active)
        return rows, np.broadcast_to(positions, values.shape)[rows], values[rows]

    def fill(self, block: Array, table: Table) -> None:
        """Write the features into a block of zeros."""
        match self.factors:
            case [Number(source)] if isinstance(column := source.evaluate(table), Numbers):
                np.concatenate(column.pieces, out=block[:, 0])
            case _:
                rows, positions, values = self.entries(table)
                block[rows[:, None], positions] = values


def design_matrix(products: Sequence[Product], table: Table) -> Matrix:
    """The features of all products side by side. Whether it is sparse depends on them alone."""
    *starts, width = itertools.accumulate((product.width for product in products), initial=0)
    stored = sum(product.stored for product in products)
    is_sparse = width >= SPARSE_FEATURES and stored <= SPARSE_SHARE * width
    entries = table.rows * (stored if is_sparse else width)
    refuse_oversized(width, entries, "The encoding", is_sparse=is_sparse)
    if not is_sparse:
        matrix = np.zeros((table.rows, width), order="F")
        for product, start in zip(products, starts, strict=True):
            product.fill(matrix[:, start : start + product.width], table)
        return matrix
    blocks = []
    for product in products:
        rows, positions, values = product.entries(table)
        places = rows.repeat(product.stored).astype(np.int32), positions.ravel().astype(np.int32)
        blocks.append(sparse.csr_array((values.ravel(), places), (table.rows, product.width)))
    return sparse.hstack(blocks, format="csr")
