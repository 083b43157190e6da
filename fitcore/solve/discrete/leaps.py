"""Best subset for least squares, on a triangular factor of the data (Furnival and Wilson, 1974).

A node holds the columns that are still open, with those already chosen projected out. Its groups
are put in order, the most important last. One QR factorisation then gives the residual sum of every
prefix: the bound of the child that takes that prefix's last group and shuts out all later ones.
The last two choices are made for all pairs at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from fitcore.form.arrays import ROUNDING, Array, Indices, Mask, spread, to_dense
from fitcore.form.form import Form
from fitcore.solve.discrete.features import Features
from fitcore.solve.discrete.incumbent import Incumbent
from fitcore.solve.routing import Solver

_MOST_CELLS = 4_000_000
_WELL_CONDITIONED = 1e-7
_LEAST_NOISE = 1e-12
"""The length below which what is left of a unit column is rounding."""
_TARGET_NOISE_SHARE = 1 / 16
_MOST_CANCELLATION = 1e-8
_TINY_LENGTH = 1e-300
_TINY_SQUARE = 1e-20


def is_least_squares(form: Form) -> bool:
    is_small = (form.n_rows + np.count_nonzero(form.penalty.l2)) * form.n_variables <= _MOST_CELLS
    is_plain = not form.kinked_variables.any() and not form.linear.any()
    return bool(is_small and is_plain and all(block.loss.is_square for block in form.blocks))


@dataclass(slots=True)
class _Node:
    """The first `width` columns of its parent's table, of which the last group is to be chosen."""

    bound: float
    table: Array
    """The open columns, and last the target."""
    variables: Indices
    width: int
    chosen: tuple[int, ...]


def search_least_squares(solver: Solver, features: Features, best: Incumbent) -> None:
    """Find the best subset, or the best that there is time for."""
    solver.note("leaps and bounds")
    search = _LeapsAndBounds(features, best)
    while search.nodes and (search.chosen is None or solver.settings.seconds_left > 0.0):
        search.visit(search.nodes.pop())
    constant = features.form.constant
    open_bounds = [node.bound for node in search.nodes if not search.discards(node.bound)]
    best.offer(search.solution(), constant + search.least, features.form)
    best.discard(constant + search.least_discarded, search.imprecision)
    best.conclude([constant + bound for bound in open_bounds])


class _LeapsAndBounds:
    def __init__(self, features: Features, best: Incumbent) -> None:
        self.features, self.group_of, self.best = features, features.group_of, best
        self.data = _augmented_matrix(features.form)
        self.nodes: list[_Node] = []
        self.chosen: tuple[int, ...] | None = None
        self.least = self.cutoff = self.least_discarded = np.inf
        self.imprecision = 0.0
        norms = np.linalg.norm(self.data, axis=0)
        self.noise = ROUNDING * norms
        """What is left of each column, once others explain it, is rounding below this."""
        table, variables = self.data, (self.group_of >= 0).nonzero()[0]
        for column in (self.group_of < 0).nonzero()[0]:
            table = _projected(table, table[:, column], self.noise[column])
        self.target_noise = _TARGET_NOISE_SHARE * self.noise[-1]
        sizes = np.linalg.norm(table[:, :-1], axis=0)
        is_real = sizes > self.noise[:-1]
        self.units = np.where(is_real, sizes, np.inf)
        self.noise = np.maximum(self.noise[:-1] / self.units, _LEAST_NOISE)
        self._expand(
            np.column_stack((table[:, variables] / self.units[variables], table[:, -1])),
            variables,
            (),
        )

    def discards(self, bound: float) -> bool:
        if bound < self.cutoff:
            return False
        self.least_discarded = min(self.least_discarded, bound)
        return True

    def visit(self, node: _Node) -> None:
        if self.discards(node.bound):
            return
        variables = node.variables[: node.width]
        group = self.group_of[variables[-1]]
        n_open = node.width - np.count_nonzero(self.group_of[variables] == group)
        table = np.concatenate((node.table[:, : node.width], node.table[:, -1:]), axis=1)
        for column in range(n_open, node.width):
            table = _projected(table, table[:, column], self.noise[variables[column]])
        table[:, n_open] = table[:, -1]
        self._expand(table[:, : n_open + 1], variables[:n_open], (*node.chosen, group))

    def solution(self) -> Array:
        groups = np.isin(np.arange(self.features.count), self.chosen or ())
        columns = self.features.columns(groups)
        matrix, x = self.data[:, :-1][:, columns], np.zeros(columns.size)
        sizes = np.linalg.norm(matrix, axis=0) + _TINY_LENGTH
        x[columns] = np.linalg.lstsq(matrix / sizes, self.data[:, -1], rcond=None)[0] / sizes
        return x

    def _offer(self, residual: Array, chosen: tuple[int, ...]) -> None:
        value = float(residual @ residual)
        if value < self.least:
            self.least, self.chosen = value, chosen
            self.imprecision = self.target_noise * (2.0 * value**0.5 + self.target_noise)
            allowed = self.best.allowed_at(value + self.features.form.constant)
            self.cutoff = value - max(self.imprecision, allowed)

    def _expand(self, table: Array, variables: Indices, chosen: tuple[int, ...]) -> None:
        room, groups = self.features.limit - len(chosen), self.group_of[variables]
        if not room or not variables.size:
            self._offer(table[:, -1], chosen)
            return
        is_last: Mask = np.append(groups[1:] != groups[:-1], True)
        if room <= 2 and is_last.all() and self._finish(table, variables, chosen, room):
            return
        importance = np.bincount(groups, _importance(table))[groups]
        order = np.lexsort((groups, importance))
        table, variables, groups = table[:, np.append(order, -1)], variables[order], groups[order]
        table = _triangle(table)
        tails = np.append(np.cumsum(table[::-1, -1] ** 2)[::-1], 0.0)
        widths = np.append(groups[1:] != groups[:-1], True).nonzero()[0][room - 1 :] + 1
        widths = widths if widths.size else np.array([variables.size])
        bounds = tails[np.minimum(widths, len(table))]
        self.nodes += [
            _Node(bound, table, variables, width, chosen)
            for bound, width in zip(bounds.tolist(), widths.tolist(), strict=True)
            if not self.discards(bound)
        ]

    def _finish(self, table: Array, variables: Indices, chosen: tuple[int, ...], room: int) -> bool:
        """Choose the last one or two columns, unless some pair is too near parallel to judge."""
        columns, residual = table[:, :-1], table[:, -1]
        sizes = np.sqrt(np.einsum("ij,ij->j", columns, columns))
        columns = columns / np.where(sizes > self.noise[variables], sizes, np.inf)
        pulls = residual @ columns
        if room == 1 or variables.size == 1:
            picks = [int(np.abs(pulls).argmax())]
        else:
            cosines = columns.T @ columns
            cosines.flat[:: variables.size + 1] = 0.0
            sines = 1.0 - cosines * cosines
            if sines.min() < _WELL_CONDITIONED:
                return False
            gains = (pulls[:, None] ** 2) + (pulls - cosines * pulls[:, None]) ** 2 / sines
            gains.flat[:: variables.size + 1] = -1.0
            picks = list(divmod(int(gains.argmax()), variables.size))
        rest = np.column_stack((columns[:, picks], residual))
        for column in range(len(picks)):
            rest = _projected(rest, rest[:, column], _LEAST_NOISE)
        left = float(rest[:, -1] @ rest[:, -1])
        # Gains are compared to the digits of the residual that they start from.
        if left < _MOST_CANCELLATION * float(residual @ residual) and variables.size > room:
            return False
        self._offer(rest[:, -1], (*chosen, *self.group_of[variables[picks]].tolist()))
        return True


def _augmented_matrix(form: Form) -> Array:
    """[A b], where the objective is constant + |A·x − b|²."""
    ridged = form.penalty.is_curved.nonzero()[0]
    ridge = np.zeros((ridged.size, form.n_variables + 1))
    ridge[np.arange(ridged.size), ridged] = np.sqrt(form.penalty.l2[ridged] / 2.0)
    parts = [ridge]
    for block in form.blocks:
        weights = np.sqrt(block.loss.derivatives(np.zeros(block.n_rows))[1] / 2.0)
        rows = to_dense(block.design.to_matrix()), spread(block.offset, block.n_rows)
        parts.append(np.column_stack(rows) * weights[:, None])
    return np.concatenate(parts)


def _projected(table: Array, column: Array, noise: float) -> Array:
    """The table without what the column explains."""
    squared = float(column @ column)
    if squared <= noise * noise:
        return table
    return np.asarray(table - column[:, None] * (column @ table / squared))


def _triangle(table: Array) -> Array:
    return np.asarray(np.triu(lapack.dgeqrf(table)[0][: table.shape[1]]))


def _importance(table: Array) -> Array:
    """What dropping each column would cost or, if they are dependent, what it would gain alone."""
    size = table.shape[1] - 1
    if len(table) >= size:
        factor = _triangle(table)
        if np.abs(factor.diagonal()[:size]).min() > _WELL_CONDITIONED:
            inverse = lapack.dtrtri(factor[:size, :size])[0]
            return np.asarray((inverse @ factor[:size, -1]) ** 2 / (inverse * inverse).sum(axis=1))
    columns = table[:, :-1]
    return np.asarray(
        (table[:, -1] @ columns) ** 2 / ((columns * columns).sum(axis=0) + _TINY_SQUARE)
    )
