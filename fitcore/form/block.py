"""Rows that share a design and a kind of loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Matrix,
    PerRow,
    Rows,
    evenly_scattered,
    pick,
    spread,
    stack_rows,
)
from fitcore.form.design import Design
from fitcore.form.losses import Loss, Piecewise
from fitcore.form.threads import in_parallel

Summary = TypeVar("Summary")

# Small enough for a piece to stay in cache between products, large enough to hide the interpreter.
_NUMBERS_PER_PIECE = 800_000
_LEAST_ROWS = 500


@dataclass(slots=True)
class Block:
    """Σ φ(r) over the rows of r = design·x − offset.

    Code that must cope with any number of rows reads them through `scan`, `per_row` and `sample`
    alone. Those work a piece at a time, so a subclass can keep its rows on disk or on a cluster.
    """

    design: Design
    offset: PerRow
    loss: Loss
    first_row: int = 0
    """For a piece, where it starts in the whole block."""

    is_in_memory: ClassVar[bool] = True

    @property
    def n_rows(self) -> int:
        return self.design.n_rows

    def residual(self, x: Array) -> Array:
        residual = self.design.matvec(x)
        residual -= self.offset
        return residual

    def rounding(self, x: Array) -> Array:
        """For each row, the size below which its residual is a rounding error."""
        return ROUNDING * (self.design.magnitudes().matvec(np.abs(x)) + np.abs(self.offset))

    def take(self, rows: Rows) -> "Block":
        return Block(self.design.take_rows(rows), pick(self.offset, rows), self.loss.take(rows))

    def through(self, mapping: Matrix) -> "Block":
        """The block over new variables z, where the present ones are `mapping @ z`."""
        return Block(self.design.through(mapping), self.offset, self.loss)

    def sample(self, count: int) -> "Block":
        """At most `count` rows from all over the block, in memory."""
        return self if count >= self.n_rows else self.take(evenly_scattered(count, self.n_rows))

    def collected(self) -> "Block":
        """All the rows, in memory."""
        return self

    def scan(self, summarise: Callable[..., Summary], *columns: Array) -> list[Summary]:
        """`summarise(piece, *its part of each column)` for each piece of the rows: one pass."""
        n_rows, matrix = self.n_rows, self.design.matrix
        n_pieces = min((matrix.size + 4 * n_rows) // _NUMBERS_PER_PIECE, n_rows // _LEAST_ROWS)
        if n_pieces < 1 or getattr(matrix, "format", None) == "csc":
            return [summarise(self, *columns)]
        n_pieces += 2 - n_pieces % 2  # an even number shares out over two cores

        def summarise_piece(index: int) -> Summary:
            rows = slice(index * n_rows // n_pieces, (index + 1) * n_rows // n_pieces)
            piece = self.take(rows)
            piece.first_row = self.first_row + rows.start
            return summarise(piece, *(column[rows] for column in columns))

        return in_parallel(summarise_piece, range(n_pieces))

    def fold(
        self,
        summarise: Callable[..., Summary],
        merge: Callable[[Sequence[Summary]], Summary],
        *columns: Array,
    ) -> Summary:
        """`scan` for summaries too large to pile up. `merge` may be applied to its own results."""
        parts = self.scan(summarise, *columns)
        return parts[0] if len(parts) == 1 else merge(parts)

    def per_row(self, compute: Callable[..., Array], *columns: Array) -> Array:
        """A column of one value a row, computed as in `scan`, to hand to later passes."""
        parts = self.scan(compute, *columns)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def end_to_end(parts: Sequence[Block]) -> Block:
    """Rows of one block, as one block again. What is one number in a part is so in all."""

    def column(values: Sequence[PerRow]) -> PerRow:
        return np.concatenate(values) if isinstance(values[0], np.ndarray) else values[0]

    first = parts[0]
    if len(parts) == 1:
        return first
    matrix = stack_rows([part.design.matrix for part in parts])
    design = replace(first.design, matrix=matrix, scale=column([p.design.scale for p in parts]))
    names = [member.name for member in fields(first.loss)]
    per_row: Any = {name: column([getattr(part.loss, name) for part in parts]) for name in names}
    return Block(design, column([part.offset for part in parts]), replace(first.loss, **per_row))


def join(blocks: Sequence[Block]) -> Block:
    """Piecewise blocks, all kinked or all soft, as one block with its matrix written out."""
    losses = [block.loss for block in blocks if isinstance(block.loss, Piecewise)]

    def column(values: Sequence[PerRow]) -> Array:
        parts = [spread(part, block.n_rows) for part, block in zip(values, blocks, strict=True)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    loss = Piecewise(
        column([loss.lower for loss in losses]),
        column([loss.upper for loss in losses]),
        0.0 if losses[0].is_kinked else column([loss.softness for loss in losses]),
    )
    matrix = stack_rows([block.design.to_matrix() for block in blocks])
    return Block(Design(matrix), column([block.offset for block in blocks]), loss)
