"""Rows that share a design and a kind of loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import ClassVar, TypeVar

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Matrix,
    PerRow,
    Rows,
    concatenate,
    evenly_scattered,
    pick,
    stack_rows,
)
from fitcore.form.clock import require_time
from fitcore.form.design import Design
from fitcore.form.losses import Loss, Piecewise, concatenated
from fitcore.form.threads import in_parallel

Summary = TypeVar("Summary")

# Small enough for a piece to stay in cache between products, large enough to hide the interpreter.
_NUMBERS_PER_PIECE = 800_000
_LEAST_ROWS = 500


class Role(Enum):
    """What rows are for. Whoever builds a block says, since its numbers cannot."""

    DATA = auto()
    """To be fitted: under a loss or, as in minimax, as constraints that hold the objective up."""
    PENALTY = auto()
    """A loss with no target: on the variables' differences, say, or on a table times them."""
    RULE = auto()
    """Constraints on the variables."""
    ROW_RULE = auto()
    """A constraint on each row of the table, such as a limit on every residual."""

    @property
    def is_objective(self) -> bool:
        """Such rows set the units."""
        return self is Role.DATA or self is Role.PENALTY

    @property
    def as_rule(self) -> "Role":
        """The role of the same rows once they only forbid."""
        return Role.ROW_RULE if self is Role.DATA or self is Role.ROW_RULE else Role.RULE


@dataclass(slots=True)
class Block:
    """Σ φ(r) over the rows of r = design·x − offset.

    Code that must cope with any number of rows reads them through `scan`, `per_row` and `sample`
    alone. Those work a piece at a time, so a subclass can keep its rows on disk or on a cluster.
    """

    design: Design
    offset: PerRow
    loss: Loss
    role: Role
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
        design, offset = self.design.take_rows(rows), pick(self.offset, rows)
        return Block(design, offset, self.loss.take(rows), self.role)

    def with_design(self, design: Design) -> "Block":
        return Block(design, self.offset, self.loss, self.role)

    def with_loss(self, loss: Loss) -> "Block":
        return Block(self.design, self.offset, loss, self.role)

    def about(self, origin: Array) -> "Block":
        """The block over x − origin."""
        return Block(self.design, -self.residual(origin), self.loss, self.role)

    def through(self, mapping: Matrix) -> "Block":
        """The block over new variables z, where the present ones are `mapping @ z`."""
        return self.with_design(self.design.through(mapping))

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
        if n_pieces < 1 or getattr(matrix, "format", None) == "csc" or self.design.effects:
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
    first, sizes = parts[0], [part.n_rows for part in parts]
    if len(parts) == 1:
        return first

    def column(values: Sequence[PerRow]) -> PerRow:
        return np.concatenate(values) if isinstance(values[0], np.ndarray) else values[0]

    if first.design.effects is not None:
        parts = [part.with_design(Design(part.design.to_matrix())) for part in parts]
        first = parts[0]
    matrix = stack_rows([part.design.matrix for part in parts])
    design = replace(first.design, matrix=matrix, scale=column([p.design.scale for p in parts]))
    loss = concatenated([part.loss for part in parts], sizes)
    return Block(design, column([part.offset for part in parts]), loss, first.role)


def join(blocks: Sequence[Block]) -> Block:
    """Piecewise blocks of one kind as one, with its matrix and each of its numbers written out.

    It has the role of the first.
    """
    sizes = [block.n_rows for block in blocks]

    def column(name: str) -> Array:
        return concatenate([getattr(block.loss, name) for block in blocks], sizes)

    softness = 0.0 if blocks[0].loss.is_kinked else column("softness")
    loss = Piecewise(column("lower"), column("upper"), softness)
    matrix = stack_rows([block.design.to_matrix() for block in blocks])
    offset = concatenate([block.offset for block in blocks], sizes)
    return Block(Design(matrix), offset, loss, blocks[0].role)


def require_time_to_factorise(blocks: Sequence[Block], n_columns: int) -> None:
    """A factorisation is of no use without the time to apply it, and then to take a step."""
    n_rows = sum(block.n_rows for block in blocks if block.design.is_dense)
    require_time(5.0 * n_rows * n_columns * min(n_columns, n_rows))
