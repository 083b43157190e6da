"""Picking the rows that matter out of a long block, a piece at a time: constraint generation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fitcore.form.arrays import Array, Indices, PerRow, evenly_scattered, order_statistic, pick
from fitcore.form.block import Block, end_to_end
from fitcore.form.form import Form, Point
from fitcore.strategies.subsolver import NoOptimum, Subsolver

Column = TypeVar("Column", bound=NDArray[Any])
_ROWS_PER_COLUMN, _LEAST_ROWS_PER_ROUND = 4, 20  # about one row a column binds at the optimum
_LEAST_ROWS, _LEAST_ROUNDS_OF_ROWS = 600, 8  # a shorter block is quicker to solve whole


@dataclass(slots=True)
class Selection(Block):
    """Rows that a strategy chose from a longer block."""

    rows: Indices = field(kw_only=True)
    """Their places in that block, in increasing order."""
    is_final: bool = field(default=True, kw_only=True)
    """False if they are to be screened again."""

    @classmethod
    def of(cls, taken: Block, rows: Indices, is_final: bool = True) -> Self:
        return cls(taken.design, taken.offset, taken.loss, taken.role, rows=rows, is_final=is_final)


def with_values(column: Column, piece: Block, rows: Indices, values: PerRow) -> Column:
    """A piece's column, overwritten at those of the whole block's `rows` that fall in the piece."""
    within = slice(*rows.searchsorted((piece.first_row, piece.first_row + piece.n_rows)))
    column[rows[within] - piece.first_row] = pick(values, within)
    return column


class RowSubset:
    """The rows of a long block that have mattered so far. It grows by the most violated."""

    def __init__(self, block: Block, count: int) -> None:
        self.block, self.places = block, evenly_scattered(count, block.n_rows)

    @cached_property
    def rows(self) -> Selection:
        return Selection.of(self.block.take(self.places), self.places)

    @property
    def is_whole(self) -> bool:
        return self.places.size == self.block.n_rows

    def add(self, places: Indices) -> bool:
        """Hold these rows too, and say whether there were any."""
        if places.size:
            self.places = np.union1d(self.places, places)
            vars(self).pop("rows", None)
        return bool(places.size)

    def worst(self, score: Callable[[Block], Array], limit: int) -> tuple[Indices, Array]:
        """At most `limit` other rows with the highest scores above −∞, and those: one pass."""
        held = self.places

        def worst_of_piece(piece: Block) -> tuple[Indices, Array]:
            scores = with_values(score(piece), piece, held, -np.inf)
            rows = _top(scores, limit)
            return rows + piece.first_row, scores[rows]

        def worst_of(found: Sequence[tuple[Indices, Array]]) -> tuple[Indices, Array]:
            rows, scores = (np.concatenate(parts) for parts in zip(*found, strict=True))
            top = _top(scores, limit)
            return rows[top], scores[top]

        return self.block.fold(worst_of_piece, worst_of)

    def double(self, score: Callable[[Block], Array]) -> bool:
        """Add the worst rows, at most as many as it has, and say whether there were any."""
        return not self.is_whole and self.add(self.worst(score, self.places.size)[0])

    def scattered(self, values: PerRow) -> Array:
        """A column of the whole block with these values at its rows, and 0 at the others."""
        held = self.places
        return self.block.per_row(
            lambda piece: with_values(np.zeros(piece.n_rows), piece, held, values)
        )


class ScoredRows(NamedTuple):
    """Rows of a block with their places in it, their scores, and their values in some column."""

    block: Block
    rows: Indices
    scores: Array
    values: Array

    def take(self, chosen: Indices) -> "ScoredRows":
        block = self.block.take(chosen)
        return ScoredRows(block, self.rows[chosen], self.scores[chosen], self.values[chosen])


def fetch_highest(
    block: Block, score: Callable[[Block, Array], Array | None], limit: int, column: Array
) -> ScoredRows:
    """At most `limit` rows with the highest scores, and their part of `column`: one pass.

    `score` gives None for a piece that has no candidates.
    """

    def best_of_piece(piece: Block, values: Array) -> ScoredRows:
        scores = score(piece, values)
        scores = np.zeros(0) if scores is None else scores
        rows = _top(scores, limit)
        return ScoredRows(piece.take(rows), rows + piece.first_row, scores[rows], values[rows])

    def best_of(parts: Sequence[ScoredRows]) -> ScoredRows:
        parts = [part for part in parts if part.rows.size] or parts[:1]
        blocks, *columns = zip(*parts, strict=True)
        found = ScoredRows(end_to_end(blocks), *map(np.concatenate, columns))
        return found.take(_top(found.scores, limit))

    return block.fold(best_of_piece, best_of, column)


def _top(scores: Array, limit: int) -> Indices:
    rows = (scores > -np.inf).nonzero()[0]
    if rows.size <= limit:
        return rows
    return rows[np.argpartition(scores[rows], -limit)[-limit:]]


def _rows_per_round(block: Block) -> int:
    return _ROWS_PER_COLUMN * block.design.width + _LEAST_ROWS_PER_ROUND


def is_long_constraint(block: Block) -> bool:
    is_long = block.n_rows > max(_LEAST_ROUNDS_OF_ROWS * _rows_per_round(block), _LEAST_ROWS)
    return is_long and block.loss.is_constraint and not isinstance(block, Selection)


def generate_constraints(form: Form, start: Array | None, solver: Subsolver) -> Point:
    """For long blocks of constraints, as in minimax: solve with a few, add those that break."""
    solver.note("constraint generation")
    near = start if solver.is_restart else None
    subsets = {
        index: RowSubset(block, _rows_per_round(block) if near is None else 0)
        for index, block in enumerate(form.blocks)
        if is_long_constraint(block)
    }
    if near is not None:
        for subset in subsets.values():
            subset.add(subset.worst(partial(_violations, near), _rows_per_round(subset.block))[0])
    for round_number in count(1):
        blocks = [subsets[i].rows if i in subsets else block for i, block in enumerate(form.blocks)]
        try:
            point = solver.solve(form.with_blocks(blocks), start)
        except NoOptimum as claim:
            if claim.is_infeasible or all(subset.is_whole for subset in subsets.values()):
                raise
            for subset in subsets.values():  # some row that was left out may bound it
                subset.add(evenly_scattered(4 * subset.places.size, subset.block.n_rows))
            continue
        if not _add_most_violated(list(subsets.values()), start := point.x, round_number):
            break
        solver.check_clock(None)
    duals = list(point.duals)
    for index, subset in subsets.items():
        duals[index] = subset.scattered(0.0 if (dual := duals[index]) is None else dual)
    return Point(point.x, tuple(duals))


def _add_most_violated(subsets: list[RowSubset], x: Array, round_number: int) -> bool:
    """If x breaks a row, add those that are most broken or nearest to it."""
    found = {
        subset: subset.worst(partial(_violations, x), round_number * _rows_per_round(subset.block))
        for subset in subsets
    }
    if not any((e > order_statistic(s.rows.rounding(x))).any() for s, (_, e) in found.items()):
        return False
    for subset, (worst, _) in found.items():
        subset.add(worst)
    return True


def _violations(x: Array, piece: Block) -> Array:
    residual, loss = piece.residual(x), piece.loss
    above = np.where(loss.upper == np.inf, residual, -np.inf)
    return np.maximum(above, np.where(loss.lower == -np.inf, -residual, -np.inf))
