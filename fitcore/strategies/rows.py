"""Picking rows out of a block that can only be read a piece at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fitcore.form.arrays import Array, Indices, PerRow, evenly_scattered, pick
from fitcore.form.block import Block, end_to_end

Column = TypeVar("Column", bound=NDArray[Any])


@dataclass(slots=True)
class Selection(Block):
    """Rows that a strategy chose from a longer block."""

    rows: Indices = field(kw_only=True)
    """Their places in that block, in increasing order."""
    is_final: bool = field(default=True, kw_only=True)
    """False if they are a generous first choice, to be thinned again."""

    @classmethod
    def of(cls, block: Block, rows: Indices) -> Self:
        return cls.gathered([block.take(rows)], rows)

    @classmethod
    def gathered(cls, parts: Sequence[Block], rows: Indices) -> Self:
        whole = end_to_end(parts)
        return cls(whole.design, whole.offset, whole.loss, whole.role, rows=rows)


def with_values(column: Column, piece: Block, rows: Indices, values: PerRow) -> Column:
    """A piece's column, overwritten at those of the whole block's `rows` that fall in the piece."""
    within = slice(*rows.searchsorted((piece.first_row, piece.first_row + piece.n_rows)))
    column[rows[within] - piece.first_row] = pick(values, within)
    return column


class RowSubset:
    """The rows of a long block that have mattered so far. It grows by those that object."""

    def __init__(self, block: Block, count: int) -> None:
        self.block, self.places = block, evenly_scattered(count, block.n_rows)

    @cached_property
    def rows(self) -> Selection:
        return Selection.of(self.block, self.places)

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


class Found(NamedTuple):
    """Rows of a block with their places in it, their scores, and their values in some column."""

    block: Block
    rows: Indices
    scores: Array
    values: Array

    def take(self, chosen: Indices) -> "Found":
        block = self.block.take(chosen)
        return Found(block, self.rows[chosen], self.scores[chosen], self.values[chosen])


def fetch_highest(
    block: Block, score: Callable[[Block, Array], Array | None], limit: int, column: Array
) -> Found:
    """At most `limit` rows with the highest scores, and their part of `column`: one pass.

    `score` gives None for a piece that has no candidates.
    """

    def best_of_piece(piece: Block, values: Array) -> Found:
        scores = score(piece, values)
        scores = np.zeros(0) if scores is None else scores
        rows = _top(scores, limit)
        return Found(piece.take(rows), rows + piece.first_row, scores[rows], values[rows])

    def best_of(parts: Sequence[Found]) -> Found:
        parts = [part for part in parts if part.rows.size] or parts[:1]
        blocks, *columns = zip(*parts, strict=True)
        found = Found(end_to_end(blocks), *map(np.concatenate, columns))
        return found.take(_top(found.scores, limit))

    return block.fold(best_of_piece, best_of, column)


def _top(scores: Array, limit: int) -> Indices:
    rows = (scores > -np.inf).nonzero()[0]
    if rows.size <= limit:
        return rows
    return rows[np.argpartition(scores[rows], -limit)[-limit:]]
