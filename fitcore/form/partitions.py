"""Rows that are read a partition at a time, by Dask, and of which only summaries come back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Generic, NamedTuple, NoReturn, Self, TypeAlias, TypeVar

from fitcore.errors import InputError
from fitcore.form.threads import own_threads

Part = TypeVar("Part")
Other = TypeVar("Other")
Merge = Callable[[Sequence[Other]], Other]
"""Makes one summary of several, in their order. Its results may be merged again."""
Task = Callable[[Iterable[Part]], Iterable[Other]]
"""From the parts of one partition to summaries of them."""

_MERGED_AT_ONCE = 16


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
