"""Products of factors, the design matrix that they fill, and the limits on its size."""

import itertools
import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from fitcore.data.columns import Numbers, Place, surely_finite
from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import AsIs, Category, Factor, Learner, MissingIndicator
from fitcore.data.table import Table
from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, Matrix, is_dense

MAX_ORDER = 8
"""The most factors in one interaction."""
SPARSE_FEATURES, SPARSE_SHARE = 200, 0.1
"""A design is sparse from this many features on, if at most this share of a row is nonzero."""
MAX_FEATURES = 5_000_000
MAX_ENTRIES = 2_000_000_000

_DENSE_ENTRY_BYTES = 12
"""A double, and half as much again for the fit to work in."""
_SPARSE_ENTRY_BYTES = 48
"""A value, its place, and the arrays of indices from which they are built."""
_FEATURE_BYTES = 200
"""A name, and an element of each vector that a fit keeps."""
_SURELY_FITS = 100_000_000
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
        return cls(name, (AsIs(Source.column(name)),))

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
        factors = (
            f.learn(training_rows(f.source, table)) if isinstance(f, Learner) else f
            for f in self.factors
        )
        return replace(self, factors=tuple(factors))

    def entries(self, table: Table, unseen: str) -> tuple[Indices, Indices, Array]:
        """The rows not at a reference level, and the positions and values of their features."""
        active = np.ones(table.rows, bool)
        positions, values = np.zeros((1, 1), np.intp), np.ones((table.rows, 1))
        for factor, size in zip(self.factors, self.shape, strict=True):
            if isinstance(factor, Category):
                level = factor.positions(table, unseen)
                active &= level >= 0
                positions = positions * size + level[:, None]
            else:
                positions = (positions[..., None] * size + np.arange(size)).reshape(
                    len(positions), -1
                )
                with np.errstate(over="ignore", invalid="ignore"):
                    values = values[..., None] * _values(factor, size, table)[:, None]
                values = values.reshape(table.rows, -1)
        if not surely_finite(values) and len(bad := np.argwhere(~np.isfinite(values))):
            raise InputError(f"{self.term} overflows at {table.locate(bad[0, 0])}.")
        rows = np.flatnonzero(active)
        return rows, np.broadcast_to(positions, values.shape)[rows], values[rows]

    def fill(self, block: Array, table: Table, unseen: str) -> None:
        """Write the features into a block of zeros."""
        match self.factors:
            case [AsIs(source)] if not source.gaps and isinstance(
                column := source.evaluate(table), Numbers
            ):
                np.concatenate(column.pieces, out=block[:, 0])
            case _:
                rows, positions, values = self.entries(table, unseen)
                block[rows[:, None], positions] = values


def training_rows(source: Source, table: Table) -> Table:
    """The rows that a factor learns from: those in which its source has a value."""
    _, observed = source.observed(table)
    if not observed.rows:
        raise InputError(
            f"{source.name} is missing in every training row. Leave it out of the features."
        )
    return observed


def _values(factor: Factor, size: int, table: Table) -> Array:
    """The features of a factor of numbers, which are 0 at its gaps."""
    assert not isinstance(factor, Category)
    if not factor.source.gaps or isinstance(factor, MissingIndicator):
        return factor.values(table)
    rows, observed = factor.source.observed(table)
    values = np.zeros((table.rows, size))
    if observed.rows:
        values[rows] = factor.values(observed)
    return values


def design_matrix(
    products: Sequence[Product], wanted: Sequence[bool], table: Table, unseen: str
) -> Matrix:
    """The features of all products side by side, with zeros for those that are not `wanted`.

    Whether it is sparse depends on the products alone, so predictions always round alike.
    """
    *starts, width = itertools.accumulate((product.width for product in products), initial=0)
    stored = sum(product.stored for product in products)
    is_sparse = width >= SPARSE_FEATURES and stored <= SPARSE_SHARE * width
    entries = table.rows * (stored if is_sparse else width)
    refuse_oversized(width, entries, "The encoding", is_sparse=is_sparse)
    if not is_sparse:
        matrix = np.zeros((table.rows, width), order="F")
        for product, start in itertools.compress(zip(products, starts, strict=True), wanted):
            product.fill(matrix[:, start : start + product.width], table, unseen)
        return matrix
    blocks = []
    for product, is_wanted in zip(products, wanted, strict=True):
        shape = table.rows, product.width
        if not is_wanted:
            blocks.append(sparse.csr_array(shape))
            continue
        rows, positions, values = product.entries(table, unseen)
        places = rows.repeat(product.stored).astype(np.int32), positions.ravel().astype(np.int32)
        blocks.append(sparse.csr_array((values.ravel(), places), shape))
    return sparse.hstack(blocks, format="csr")


def pair_count(width: int) -> int:
    """How many products this many features have."""
    return width * (width + 1) // 2


def pairwise_products(matrix: Matrix, place: Place) -> Matrix:
    """Each row's zᵢ·zⱼ for i ≤ j, in the order of `numpy.triu_indices`. Sparse stays sparse."""
    with np.errstate(over="ignore"):
        products = _dense_pairs(matrix) if is_dense(matrix) else _sparse_pairs(matrix.tocsr())
    if not surely_finite(products.ravel("K") if is_dense(matrix) else products.data):
        rows = (abs(products) == np.inf).nonzero()[0]
        if len(rows):
            raise InputError(f"A pairwise product overflows at {place(rows[0])}.")
    return products


def _dense_pairs(matrix: Matrix) -> Matrix:
    rows, width = matrix.shape
    refuse_oversized(pair_count(width), rows * pair_count(width), "pairs")
    products = np.empty((rows, pair_count(width)), order="F")
    for i in range(width):
        start = pair_count(width) - pair_count(width - i)
        np.multiply(matrix[:, i, None], matrix[:, i:], out=products[:, start : start + width - i])
    return products


def _sparse_pairs(matrix: Matrix) -> Matrix:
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


def refuse_oversized(features: int, entries: int, cause: str, *, is_sparse: bool = False) -> None:
    """Raise if an expanded design would be past the limits, or past this process's memory."""
    size = f"{cause} would make {features:,} features and {entries:,} stored numbers"
    needed = features * _FEATURE_BYTES
    needed += entries * (_SPARSE_ENTRY_BYTES if is_sparse else _DENSE_ENTRY_BYTES)
    if features > MAX_FEATURES or entries > MAX_ENTRIES:
        reason = f"the limits are {MAX_FEATURES:,} and {MAX_ENTRIES:,}"
    elif needed > _SURELY_FITS and needed > (limit := memory_limit()):
        reason = f"that needs about {needed / 1e9:.1f} GB of memory, and there is {limit / 1e9:.1f}"
    else:
        return
    raise InputError(f"{size}; {reason}. Use fewer columns or levels.")


def memory_limit() -> float:
    """The bytes that the machine, a container and `ulimit` allow.

    Past the first two a process is killed, with no `MemoryError` to catch.
    """
    limits = [float("inf")]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [resource.getrlimit(k)[0] for k in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
        for path in _CONTAINER_LIMITS:
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)  # −1 stands for none
