"""Columns of indicators, one for each level of some factors, kept as each row's levels.

With D those columns and C the rows' weights, DᵀCD is diagonal within a factor. So the factor with
the most levels is eliminated by division, and only the others need a solve.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fitcore.form.arrays import (
    Array,
    Indices,
    Matrix,
    PerRow,
    Rows,
    is_dense,
    scale_rows,
    spread,
    to_dense,
)
from fitcore.form.clock import require_time_left
from fitcore.form.root import Root, root_of
from fitcore.form.sparse_systems import Solve, definite_solver

_MOST_CELLS_PER_ROW = 4
_MOST_LEVELS_TO_FACTORISE, _MOST_ITERATIONS, _MOST_REFINEMENTS = 300, 300, 30
_TOLERANCE, _DAMPING = 1e-14, 1e-11


@dataclass(frozen=True, eq=False)
class Effects:
    codes: tuple[Indices, ...]
    """For each factor, the level of each row."""
    sizes: tuple[int, ...]
    _unweighted: list["Within"] = field(default_factory=list, init=False, repr=False)

    @property
    def width(self) -> int:
        return sum(self.sizes)

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """A value for each level, by factor."""
        return np.split(values, np.cumsum(self.sizes[:-1], dtype=np.intp), axis=-1)

    def matvec(self, values: Array) -> Array:
        parts = zip(self.split(values), self.codes, strict=True)
        total, *others = (part.take(codes, axis=-1) for part, codes in parts)
        for other in others:
            total += other
        return total

    def rmatvec(self, u: NDArray[Any]) -> Array:
        if u.ndim > 1:
            return np.array([self.rmatvec(row) for row in u]).reshape(len(u), self.width)
        pairs, u = zip(self.codes, self.sizes, strict=True), u.astype(float, copy=False)
        return np.concatenate([np.bincount(codes, u, size) for codes, size in pairs], dtype=float)

    @cached_property
    def counts(self) -> Array:
        """How many rows each level has."""
        pairs = zip(self.codes, self.sizes, strict=True)
        return np.concatenate([np.bincount(c, minlength=size) for c, size in pairs], dtype=float)

    def take(self, rows: Rows) -> Self:
        return type(self)(tuple(codes[rows] for codes in self.codes), self.sizes)

    def beside(self, table: Matrix) -> Matrix:
        """[table, D] as a sparse array."""
        (n_rows, width), count = table.shape, len(self.codes)
        if not is_dense(table):
            return sparse.hstack([table, self.beside(np.zeros((n_rows, 0)))], format="csr")
        kind = np.int32 if max(n_rows * (width + count), width + self.width) < 2**31 else np.int64
        places, entries = np.empty((n_rows, width + count), kind), np.ones((n_rows, width + count))
        places[:, :width], entries[:, :width] = np.arange(width), table
        for factor, codes in enumerate(self.codes):
            places[:, width + factor] = codes + width + sum(self.sizes[:factor])
        starts = np.arange(0, places.size + 1, width + count, dtype=kind)
        shape = n_rows, width + self.width
        return sparse.csr_array((entries.ravel(), places.ravel(), starts), shape)

    def components(self, first: int, second: int) -> tuple[Indices, Indices]:
        """For the levels of two factors, labels that agree where a chain of rows joins them."""
        from scipy.sparse.csgraph import connected_components

        if (first, second) not in self._components:
            (a, b), size = (self.codes[first], self.codes[second]), self.sizes[first]
            any_partner = np.zeros(size, np.intp)
            any_partner[a] = b
            # A level of the first joins each of its partners to that one.
            links = _crossed(any_partner[a], b, self.sizes[second], self.sizes[second], 1.0)
            labels = connected_components(sparse.csr_array(links), directed=False)[1]
            self._components[first, second] = labels[any_partner], labels
        return self._components[first, second]

    @cached_property
    def _components(self) -> dict[tuple[int, int], tuple[Indices, Indices]]:
        return {}

    def references(self, first: int, second: int) -> Indices:
        """Of the second factor, the first level in each set that the other joins."""
        return np.unique(self.components(first, second)[1], return_index=True)[1]

    @cached_property
    def redundant(self) -> Indices:
        """Columns that other factors can stand in for. With three or more, there may be others.

        Each factor is paired with the one that explains most of it, as in a spanning tree.
        """

        def explained(first: int, second: int) -> Indices:
            columns = self.references(first, second) + sum(self.sizes[:second])
            return np.extract(self.counts[columns] > 0.0, columns)

        joined, found = {0}, [np.zeros(0, np.intp)]
        while others := set(range(len(self.sizes))) - joined:
            pairs = {pair: explained(*pair) for pair in product(joined, others)}
            best = max(pairs, key=lambda pair: pairs[pair].size)
            joined.add(best[1])
            found.append(pairs[best])
        return np.concatenate(found)

    @property
    def rank(self) -> int:
        """Of D. With three factors or more, it may be less."""
        return int(np.count_nonzero(self.counts)) - self.redundant.size

    def within(self, table: Matrix, weights: PerRow) -> "Within":
        """Equal weights are asked for again and again, so that result is kept."""
        if isinstance(weights, np.ndarray):
            return Within(self, table, weights)
        if not (self._unweighted and self._unweighted[0].table is table):
            self._unweighted[:] = [Within(self, table, 1.0)]
        return self._unweighted[0].times(weights)


def _crossed(first: Indices, second: Indices, height: int, width: int, weights: PerRow) -> Matrix:
    """The total weight of each pair of levels."""
    if height * width > _MOST_CELLS_PER_ROW * first.size:
        return sparse.csr_array((spread(weights, first.size), (first, second)), (height, width))
    given = weights if isinstance(weights, np.ndarray) else None
    totals = np.bincount(first * width + second, given, height * width).reshape(height, width)
    return totals * (1.0 if given is not None else weights)


class Within:
    """A table less its weighted least-squares fit by the effects."""

    def __init__(self, effects: Effects, table: Matrix, weights: PerRow) -> None:
        self.effects, self.table, self.weights, self._scale = effects, table, weights, 1.0
        self._shared: dict[str, Any] = {}
        """What does not depend on the weights' scale."""

    def times(self, scale: float) -> "Within":
        other = Within(self.effects, self.table, self.weights)
        other._shared, other._scale = self._shared, scale
        return other

    def solve_effects(self, gradient: Array) -> Array:
        """An x with DᵀCD·x = gradient, or one for each row of it."""
        return self._solver().solve(np.atleast_2d(gradient)).reshape(gradient.shape) / self._scale

    @property
    def totals(self) -> Array:
        """The weight of each level."""
        return np.asarray(np.concatenate(self._solver().totals) * self._scale)

    @property
    def means(self) -> Array:
        """The fit: a row of effects for each column of the table."""
        return self._parts()[0]

    @property
    def columns(self) -> Array:
        """What is left of the table."""
        return self._parts()[1]

    @property
    def root(self) -> Root:
        """Of the weighted `columns`."""
        if "root" not in self._shared:
            self._shared["root"] = root_of(self.columns, weights=self.weights)
        root, size = self._shared["root"], self._scale**0.5
        return Root(root.rows * size, root.pivots, root.norms * size)

    def solve_normal(self, gradient: Array) -> Array:
        """An x with AᵀCA·x = gradient, where A = [table, D]."""
        own, of_effects = np.split(gradient, [self.table.shape[1]])
        slopes = self.root.solve_normal(own - self.means @ of_effects)
        return np.concatenate((slopes, self.solve_effects(of_effects) - slopes @ self.means))

    def _solver(self) -> "_LevelSolver":
        if "solver" not in self._shared:
            self._shared["solver"] = _LevelSolver(self.effects, self.weights)
        solver: _LevelSolver = self._shared["solver"]
        return solver

    def _parts(self) -> tuple[Array, Array]:
        if "parts" not in self._shared:
            left, effects = np.array(to_dense(self.table).T, order="C"), self.effects
            is_weighted = isinstance(self.weights, np.ndarray)
            pulls = [effects.rmatvec(k * self.weights if is_weighted else k) for k in left]
            means = self.solve_effects(np.reshape(pulls, (len(left), effects.width))) * self._scale
            for column, mean in zip(left, means, strict=True):
                column -= effects.matvec(mean)
            self._shared["parts"] = means, left.T
        parts: tuple[Array, Array] = self._shared["parts"]
        return parts


class _LevelSolver:
    """Conjugate gradients on what the largest factor leaves, helped by a factor if it is small."""

    def __init__(self, effects: Effects, weights: PerRow) -> None:
        self.effects, self.largest = effects, int(np.argmax(effects.sizes))
        self.others = [k for k in range(len(effects.sizes)) if k != self.largest]
        is_weighted = isinstance(weights, np.ndarray)
        totals = effects.rmatvec(weights) if isinstance(weights, np.ndarray) else effects.counts
        self.totals = effects.split(totals)
        self.inverse = _inverse(self.totals[self.largest])
        if not self.others:
            return

        def crossed(a: int, b: int) -> Matrix:
            codes, sizes = effects.codes, effects.sizes
            if a == b:
                return sparse.diags_array(self.totals[a])
            return _crossed(codes[a], codes[b], sizes[a], sizes[b], weights if is_weighted else 1.0)

        links = [crossed(self.largest, k) for k in self.others]
        self.links = links[0] if len(links) == 1 else _side_by_side(links)
        blocks = [[sparse.coo_array(crossed(a, b)) for b in self.others] for a in self.others]
        self.corner = sparse.block_array(blocks, format="csr")
        self.diagonal = self.corner.diagonal()
        self.factor = (
            self._factorised() if self.diagonal.size <= _MOST_LEVELS_TO_FACTORISE else None
        )

    def solve(self, gradients: Array) -> Array:
        parts = self.effects.split(gradients)
        own = parts[self.largest] * self.inverse
        if self.others:
            rest = np.hstack([self._consistent(parts, k) for k in self.others]).T
            rest = self._solve_rest(rest - self.links.T @ own.T, np.abs(rest))
            own -= (self.links @ rest).T * self.inverse
            ends = np.cumsum([self.effects.sizes[k] for k in self.others[:-1]], dtype=np.intp)
            parts = np.split(rest.T, ends, axis=1)
            parts.insert(self.largest, own)
            return np.hstack(parts)
        return np.asarray(own)

    def _consistent(self, parts: list[Array], factor: int) -> Array:
        """Both factors' entries sum to the same over joined levels, but for rounding."""
        first, second = self.effects.components(self.largest, factor)
        totals, count = self.totals[factor], int(second.max()) + 1
        shares = totals * _inverse(np.bincount(second, totals, count).astype(float))[second]
        pairs = zip(parts[self.largest], parts[factor], strict=True)
        excess = [np.bincount(second, b, count) - np.bincount(first, a, count) for a, b in pairs]
        return np.asarray(parts[factor] - np.reshape(excess, (-1, count))[:, second] * shares)

    def _factorised(self) -> Solve | None:
        self.schur = self.corner - self.links.T @ scale_rows(self.links, self.inverse)
        damping = _DAMPING * self.diagonal + (self.diagonal == 0.0)
        found = definite_solver(sparse.csr_array(self.schur), damping)
        return None if found is None else found[0]

    def _product(self, step: Array) -> Array:
        if self.factor is not None:
            return np.asarray(self.schur @ step)
        through = scale_rows(self.links @ step, self.inverse)
        return np.asarray(self.corner @ step - self.links.T @ through)

    def _solve_rest(self, wanted: Array, terms: Array) -> Array:
        inverse = _inverse(self.diagonal)[:, None]
        enough = _TOLERANCE**2 * np.sum((terms**2 + wanted**2) * inverse, axis=0)
        x, left, step = np.zeros(wanted.shape), wanted.copy(), np.zeros(wanted.shape)
        before, best, least = np.inf, x.copy(), np.full(wanted.shape[1], np.inf)
        for _ in range(_MOST_ITERATIONS if self.factor is None else _MOST_REFINEMENTS):
            errors = np.sum(left**2 * inverse, axis=0)
            best[:, errors < least], least = x[:, errors < least], np.minimum(errors, least)
            if not (is_open := errors > enough).any():
                return best
            require_time_left()
            better = left * inverse
            if self.factor is not None:
                better = np.column_stack([self.factor(np.ascontiguousarray(k)) for k in left.T])
            size = np.sum(left * better, axis=0)
            step, before = better + size / before * step, size + 1e-300
            image = self._product(step)
            length = is_open * size * _inverse(np.sum(step * image, axis=0))
            x += length * step
            left -= length * image
        if self.factor is None and (factor := self._factorised()):
            self.factor = factor  # levels that are so weakly joined leave a factor sparse
            return self._solve_rest(wanted, terms)
        return best


def _side_by_side(matrices: list[Matrix]) -> Matrix:
    if all(map(is_dense, matrices)):
        return np.hstack(matrices)
    return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")


def _inverse(values: Array) -> Array:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 1e-300)
