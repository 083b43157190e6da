"""A block whose rows stay on disk or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np

from fitcore.form.arrays import Array, Indices, Matrix, Rows, evenly_scattered
from fitcore.form.block import Block, Summary, end_to_end
from fitcore.form.partitions import Merge, NeedsMemory, Partitions, Span, Task, absent

MOST_NUMBERS_COLLECTED = 50_000_000
"""The most entries of a partitioned table that are ever brought into one process."""

# A sample of this many rows a column serves any purpose, if not quite as well as a larger one.
_ENOUGH_ROWS_PER_COLUMN = 100


@dataclass(slots=True)
class PartitionedBlock(Block):
    """Its `design` has a shape but no entries, and its `loss` tells only the kind of loss."""

    parts: Partitions[Block] = field(kw_only=True)

    is_in_memory: ClassVar[bool] = False

    @classmethod
    def of(cls, parts: Partitions[Block]) -> Self:
        n_rows, sample = parts.spans[-1].stop, parts.sample
        matrix = absent(n_rows, sample.design.matrix.shape[1])
        design = replace(sample.design, matrix=matrix, scale=1.0)
        return cls(design, absent(n_rows), sample.loss.take(slice(1)), parts=parts)

    def through(self, mapping: Matrix) -> Block:
        return self.of(self.parts.map(lambda part: part.through(mapping)))

    def sample(self, count: int) -> Block:
        held, enough = self.parts.sample, 1000 + _ENOUGH_ROWS_PER_COLUMN * self.design.width
        wanted = min(count, enough, self.n_rows)
        if held.n_rows < wanted:
            held = self.take(evenly_scattered(enough, self.n_rows))
            self.parts = replace(self.parts, sample=held)
        return held.sample(count)

    def collected(self) -> Block:
        return self.take(slice(None))

    def take(self, rows: Rows) -> Block:
        """These rows, given in increasing order, in memory: one pass."""
        chosen = range(self.n_rows)[rows] if isinstance(rows, slice) else rows
        self._refuse_too_many(len(chosen))
        if not len(chosen):
            return self.parts.sample.take(slice(0))
        indices = np.asarray(chosen)
        within = {s: _between(indices, s.start, s.stop) for s in self.parts.spans}
        tasks = {span: partial(_taken, rows) for span, rows in within.items() if rows.size}
        return end_to_end(self.parts.run(tasks))

    def scan(self, summarise: Callable[..., Summary], *columns: Array) -> list[Summary]:
        return self.parts.run({s: _task(s, summarise, columns) for s in self.parts.spans})

    def fold(
        self, summarise: Callable[..., Summary], merge: Merge[Summary], *columns: Array
    ) -> Summary:
        return self.parts.run({s: _task(s, summarise, columns) for s in self.parts.spans}, merge)[0]

    def per_row(self, compute: Callable[..., Array], *columns: Array) -> Array:
        return cast(Array, _LazyColumn(compute, columns))

    def _refuse_too_many(self, count: int) -> None:
        sample = self.parts.sample
        numbers = int(count * (1 + sample.design.matrix.size / sample.n_rows))
        if numbers > MOST_NUMBERS_COLLECTED:
            raise NeedsMemory(
                f"The solver would need {count:,} of the table's {self.n_rows:,} rows at once. "
                f"They hold {numbers:,} numbers, and the limit for a partitioned table is "
                f"{MOST_NUMBERS_COLLECTED:,}. Leave reduce on, or use fewer features."
            )


@dataclass(frozen=True, slots=True)
class _LazyColumn:
    """One value a row, computed again in each pass: that costs less than reading the rows does."""

    compute: Callable[..., Array]
    columns: Sequence[Any]


def _task(
    span: Span, summarise: Callable[..., Summary], columns: Sequence[Any]
) -> Task[Block, Summary]:
    """`Block.scan` for one partition, which is sent only its own part of any column in memory."""
    own = [c[span.start : span.stop] if isinstance(c, np.ndarray) else c for c in columns]

    def values(piece: Block, column: Any) -> Array:
        if isinstance(column, _LazyColumn):
            return column.compute(piece, *(values(piece, inner) for inner in column.columns))
        start = piece.first_row - span.start
        return cast(Array, column[start : start + piece.n_rows])

    def scan(pieces: Iterable[Block]) -> Iterator[Summary]:
        for piece in _placed(pieces, span.start):
            yield summarise(piece, *(values(piece, column) for column in own))

    return scan


def _taken(rows: Indices, pieces: Iterable[Block]) -> Iterator[Block]:
    for piece in _placed(pieces, 0):
        yield piece.take(_between(rows, piece.first_row, piece.first_row + piece.n_rows))


def _placed(pieces: Iterable[Block], start: int) -> Iterator[Block]:
    for piece in pieces:
        piece.first_row, start = start, start + piece.n_rows
        yield piece


def _between(rows: Indices, start: int, stop: int) -> Indices:
    """Those of some ordered rows that are in a range, counted from its start."""
    return rows[slice(*rows.searchsorted((start, stop)))] - start
