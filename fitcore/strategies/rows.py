"""Picking rows out of a block that can only be read a piece at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fitcore.form.arrays import Array, Indices, PerRow, pick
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
        return cls(whole.design, whole.offset, whole.loss, rows=rows)


def with_values(column: Column, piece: Block, rows: Indices, values: PerRow) -> Column:
    """A piece's column, overwritten at those of the whole block's `rows` that fall in the piece."""
    within = slice(*rows.searchsorted((piece.first_row, piece.first_row + piece.n_rows)))
    column[rows[within] - piece.first_row] = pick(values, within)
    return column


def highest(
    block: Block, score: Callable[..., Array], limit: int, *columns: Array
) -> tuple[Indices, Array]:
    """At most `limit` rows with the highest scores above −∞, and those scores: one pass."""

    def best_of_piece(piece: Block, *parts: Array) -> tuple[Indices, Array]:
        scores = score(piece, *parts)
        rows = _top(scores, limit)
        return rows + piece.first_row, scores[rows]

    def best_of(found: Sequence[tuple[Indices, Array]]) -> tuple[Indices, Array]:
        rows, scores = (np.concatenate(parts) for parts in zip(*found, strict=True))
        best = _top(scores, limit)
        return rows[best], scores[best]

    return block.fold(best_of_piece, best_of, *columns)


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
    """As `highest`, but the same pass brings the rows themselves and their part of `column`.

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
