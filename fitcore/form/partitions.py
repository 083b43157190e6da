"""Rows that are read a partition at a time, by Dask, and of which only summaries come back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Generic, NamedTuple, NoReturn, Self, TypeAlias, TypeVar, cast

import numpy as np

from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, Matrix, Rows, evenly_scattered
from fitcore.form.block import Block, Summary, end_to_end
from fitcore.form.threads import own_threads

Part = TypeVar("Part")
Other = TypeVar("Other")
Merge = Callable[[Sequence[Other]], Other]
"""Makes one summary of several, in their order. Its results may be merged again."""
Task = Callable[[Iterable[Part]], Iterable[Other]]
"""From the parts of one partition to summaries of them."""

_MERGED_AT_ONCE = 16
MOST_NUMBERS_COLLECTED = 50_000_000
"""The most entries of a partitioned table that are ever brought into one process."""

# A sample of this many rows a column serves any purpose, if not quite as well as a larger one.
_ENOUGH_ROWS_PER_COLUMN = 100


class NeedsMemory(InputError):
    """Something was asked of a partitioned table that would mean collecting it."""

    @classmethod
    def to_serve(cls, what: str) -> Self:
        return cls(
            f"{what} needs every row in memory, so it is not available for a Dask collection or "
            "a folder of files. Use a part of the rows that fits in memory."
        )


def is_lazy(source: object) -> bool:
    """Whether something is a Dask collection or a folder of files. This imports nothing."""
    return hasattr(type(source), "__dask_graph__") or hasattr(type(source), "partition_reader")


def require_in_memory(what: str, *sources: object) -> None:
    """Refuse, by the name of `what` asks for them, rows that are not in memory."""
    if any(isinstance(source, Absent) or is_lazy(source) for source in sources):
        raise NeedsMemory.to_serve(what)


class Absent:
    """Stands for an array whose rows are on the workers. It has a shape; any other use fails."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape

    def __len__(self) -> int:
        return self.shape[0]

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsMemory.to_serve("This")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __array__ = __getitem__ = __matmul__ = __abs__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse


def absent(*shape: int) -> Any:
    """An `Absent`, typed so that it can take an array's place."""
    return Absent(*shape)


@dataclass
class Reader:
    """Runs tasks on the partitions, with the Dask scheduler in force, and counts the passes."""

    inputs: Sequence[Any]
    """For each partition, what its task is given. Dask computes the delayed values in it."""
    names: Sequence[str]
    passes: int = 0

    def run(
        self, tasks: Mapping[int, Callable[[Any], Other]], merge: Merge[Other] | None = None
    ) -> list[Other]:
        """The result of each partition's task or, with `merge`, one result for them all."""
        from dask.base import compute
        from dask.delayed import delayed

        run = delayed(_naming_errors, pure=False)
        results = [run(task, self.names[i], self.inputs[i]) for i, task in tasks.items()]
        while merge is not None and len(results) > 1:
            starts = range(0, len(results), _MERGED_AT_ONCE)
            groups = (results[start : start + _MERGED_AT_ONCE] for start in starts)
            results = list(map(delayed(merge, pure=False), groups))
        self.passes += 1
        return list(compute(*results))  # type: ignore[no-untyped-call]


def _naming_errors(task: Callable[[Any], Other], name: str, given: Any) -> Other:
    try:
        with own_threads():  # the workers' BLAS threads would fight over the cores
            return task(given)
    except InputError as error:
        if name in str(error):
            raise
        raise InputError(f"In {name}: {error}") from None


class Span(NamedTuple):
    """A partition, and the place of its rows among all that are fitted."""

    number: int
    name: str
    start: int
    stop: int


@dataclass(frozen=True)
class Partitions(Generic[Part]):
    """A table as parts that are made anew for each pass, so that a lost worker loses nothing."""

    reader: Reader
    spans: Sequence[Span]
    """The partitions that have rows."""
    load: Callable[[Span, Any], Iterable[Part]]
    """A partition's rows, as one or more parts."""
    sample: Part
    """Rows from all over the table, in memory."""

    def map(self, convert: Callable[[Part], Other]) -> "Partitions[Other]":
        """The converted parts. This reads nothing."""
        load = self.load
        return Partitions(
            self.reader, self.spans, lambda *given: map(convert, load(*given)), convert(self.sample)
        )

    def scan(self, summarise: Callable[[Part], Other]) -> list[Other]:
        """A summary of each part: one pass."""
        return self.run(dict.fromkeys(self.spans, partial(map, summarise)))

    def fold(self, summarise: Callable[[Part], Other], merge: Merge[Other]) -> Other:
        """The parts' summaries, merged on the workers: one pass."""
        return self.run(dict.fromkeys(self.spans, partial(map, summarise)), merge)[0]

    def run(
        self, tasks: Mapping[Span, Task[Part, Other]], merge: Merge[Other] | None = None
    ) -> list[Other]:
        """All that some partitions' tasks yield, in order or else merged into one: one pass."""
        loaded = {s.number: partial(_on_parts, self.load, s, task) for s, task in tasks.items()}
        if merge is None:
            return list(chain.from_iterable(self.reader.run(loaded)))
        merged = {number: partial(_merged, merge, task) for number, task in loaded.items()}
        return self.reader.run(merged, merge)

    def __reduce__(self) -> tuple[Any, ...]:
        """A task may be a method of something that holds the table. The table stays behind."""
        return Absent, ()


def _on_parts(
    load: Callable[[Span, Any], Iterable[Part]], span: Span, task: Task[Part, Other], given: Any
) -> list[Other]:
    return list(task(load(span, given)))


def _merged(merge: Merge[Other], task: Callable[[Any], list[Other]], given: Any) -> Other:
    return merge(task(given))


@dataclass(slots=True)
class Whole(Generic[Part]):
    """Rows in memory, as the only part of their table."""

    sample: Part

    def map(self, convert: Callable[[Part], Other]) -> "Whole[Other]":
        return Whole(convert(self.sample))

    def scan(self, summarise: Callable[[Part], Other]) -> list[Other]:
        return [summarise(self.sample)]

    def fold(self, summarise: Callable[[Part], Other], merge: Merge[Other]) -> Other:
        return summarise(self.sample)


Parts: TypeAlias = Whole[Part] | Partitions[Part]
"""Rows of either kind, for code that is written once for both."""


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
        return cls(design, absent(n_rows), sample.loss.take(slice(1)), sample.role, parts=parts)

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
