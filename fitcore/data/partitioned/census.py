"""The first pass over a partitioned table: its counts, a sample, and a row for every level.

With those rows in memory, the ordinary `prepare` finds the encoding that all the rows would give.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fitcore.data.columns import Column, Labels, Numbers
from fitcore.data.conversion.vectors import declared
from fitcore.data.features.expressions import Source
from fitcore.data.features.terms import MAX_LEVELS
from fitcore.data.partitioned.sources import open_partition
from fitcore.data.roles import TARGET, WEIGHTS, role_values, total_weights
from fitcore.data.table import Table
from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, evenly_scattered, stack_rows

PLACE = "place"
"""The vector that holds each excerpted row's partition × 2³² + its row there."""
PLACE_BITS = 32
Kinds = Mapping[str, Mapping[str, str]]
"""For each column, each kind of cell that it holds and an example of it."""

_NUMBERS, _TEXT, _TRUTH = "numbers", "text", "truth values"

_EXAMPLES_TRIED = 100


@dataclass(slots=True)
class Census:
    """What some partitions hold."""

    counts: list[int]
    """The rows to fit in each: those that are complete and have a weight."""
    n_complete: int = 0
    n_dropped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    weight: float = 0.0
    kinds: Kinds = field(default_factory=dict)
    witnesses: Table | None = None
    """A row for each level of each category, and for each class."""
    sample: Table | None = None


@dataclass(frozen=True)
class Scan:
    """What a fit reads of each partition."""

    columns: Sequence[str] | None
    """None for a numeric matrix, all of whose columns are features."""
    roles: Mapping[str, Source]
    categories: Mapping[str, Source]
    """What the formula puts in C()."""
    missing: str
    is_complete: bool = False
    """Whether it is known that no cell is missing, so that none need be looked for."""
    mixed: Sequence[str] = ()
    """The categories that hold numbers in some partitions and text in others."""

    def rows_to_fit(self, given: Any, name: str) -> Table:
        """A partition's rows that are complete and have a weight."""
        table = open_partition(given, name, self.columns)
        table = table.as_spelt(self.mixed)
        return self._weighted(table if self.is_complete else self._complete(table)[0])[0]

    def census(self, number: int, name: str, quota: int, given: Any) -> Census:
        """The census of one partition, with a sample of at most `quota` rows."""
        table = open_partition(given, name, self.columns)
        n_rows = table.rows
        # Only a category needs its spelling, which would otherwise bring its whole file along.
        table.columns = {
            name: Numbers(column.pieces, column.text if name in self.categories else None)
            if isinstance(column, Numbers)
            else column
            for name, column in table.columns.items()
        }
        table.vectors = {
            **table.vectors,
            PLACE: Numbers([(number << PLACE_BITS) + np.arange(n_rows)]),
        }
        table, gaps = self._complete(table)
        census = Census([0], table.rows, n_rows - table.rows, gaps)
        if table.rows:
            census.kinds, census.witnesses = kinds_of(table, name), self._witnesses(table)
            table, census.weight = self._weighted(table)
            census.counts = [table.rows]
            census.sample = stacked([table.take(evenly_scattered(quota, table.rows))])
        return census

    def merge(self, censuses: Sequence[Census]) -> Census:
        """The census of several partitions together."""
        kinds = merge_kinds([census.kinds for census in censuses], self.categories)
        witnesses = [census.witnesses for census in censuses if census.witnesses]
        samples = [census.sample for census in censuses if census.sample]
        return Census(
            [count for census in censuses for count in census.counts],
            sum(census.n_complete for census in censuses),
            sum(census.n_dropped for census in censuses),
            sum((census.gaps for census in censuses), Counter()),
            sum(census.weight for census in censuses),
            kinds,
            self._witnesses(stacked(witnesses)) if witnesses else None,
            stacked(samples) if samples else None,
        )

    def _complete(self, table: Table) -> tuple[Table, Counter[str]]:
        if self.missing != "drop":
            required = [name for source in self.roles.values() for name in source.inputs]
            return table.complete(self.missing, required)[0], Counter()
        gaps = table.gaps()
        if gaps:  # unlike a whole table, a partition may lose all its rows
            lacking = np.concatenate([rows for _, rows in gaps])
            table = table.take(np.delete(np.arange(table.rows), lacking))
        return table, Counter({name: len(rows) for name, rows in gaps})

    def _role(self, role: str, table: Table) -> Column | None:
        return self.roles[role].evaluate(table) if role in self.roles else table.vectors.get(role)

    def _weighted(self, table: Table) -> tuple[Table, float]:
        """The rows that have a weight, and its total."""
        given = {role: self._role(role, table) for role in WEIGHTS if table.rows}
        weights = total_weights(
            {
                role: role_values(role, role, column, table.locate)
                for role, column in given.items()
                if column is not None
            }
        )
        if weights is None:
            return table, table.rows
        if weights.min() < 0.0:
            place = table.locate(int(weights.argmin()))
            raise InputError(f"weights cannot be negative: {weights.min():g} at {place}.")
        return table if weights.all() else table.take(weights.nonzero()[0]), float(weights.sum())

    def _witnesses(self, table: Table) -> Table:
        return stacked([table.take(np.unique(np.concatenate([*self._telling_rows(table)])))])

    def _telling_rows(self, table: Table) -> Iterator[Indices]:
        given = {**table.columns, **table.vectors}
        columns = {name: column for name, column in given.items() if isinstance(column, Labels)}
        every, spelt = np.arange(table.rows), table.as_spelt(self.categories)
        places = dict.fromkeys(columns, every)
        for name, source in self.categories.items():
            present, observed = source.with_gaps_of(spelt).observed(spelt)
            columns[name], places[name] = source.evaluate(observed).labels(), every[present]
        for _, gaps in table.gaps() if self.missing == "indicator" else ():
            yield np.append(gaps[0], np.delete(every, gaps)[:1])  # a row without, and one with
        for name, column in columns.items():
            rows = np.full(len(column.levels) + 1, -1)
            rows[column.codes] = places[name]
            if np.count_nonzero(rows >= 0) > MAX_LEVELS:
                raise InputError(
                    f"Column {name} has over {MAX_LEVELS:,} different values, the limit for a "
                    f"category. If it is an identifier, leave it out with drop (--drop {name})."
                )
            yield rows[rows >= 0]
        if isinstance(target := self._role(TARGET, table), Numbers):
            yield _three_different(target.values())


def _three_different(values: Array) -> Indices:
    """Rows that show whether a target has one, two or more values."""
    lowest, highest = values.argmin(), values.argmax()
    between = ((values > values[lowest]) & (values < values[highest])).argmax()
    return np.array([lowest, highest, between])


def kinds_of(table: Table, name: str) -> Kinds:
    """What each column of a partition holds."""

    def kind(column: Column) -> dict[str, str]:
        if len(column.gaps(name, table.locate)) == table.rows:
            return {}
        if isinstance(column, Numbers):
            return {_NUMBERS: f"in {name}"}
        used = [column.levels[code] for code in np.flatnonzero(column.counts())[:_EXAMPLES_TRIED]]
        example = next((level for level in used if column.number(level) is None), used[0])
        return {_TRUTH if column.is_boolean else _TEXT: f"({example!r}) in {name}"}

    return {key: kind(column) for key, column in {**table.columns, **table.vectors}.items()}


def merge_kinds(kinds: Sequence[Kinds], categories: Collection[str]) -> Kinds:
    """The kinds of all the partitions. Only a column in C() may mix numbers and text."""
    merged: dict[str, dict[str, str]] = {}
    for part in kinds:
        for name, found in part.items():
            merged[name] = known = {**found, **merged.get(name, {})}
            if len(known) > 1 and (name not in categories or _TRUTH in known):
                held = " but ".join(f"{kind} {example}" for kind, example in known.items())
                raise InputError(
                    f"Column {name} holds {held}. Correct the cells; if the column is a category "
                    "of numbers and text, put it in C() in a formula."
                )
    return merged


def stacked(tables: Sequence[Table]) -> Table:
    """The tables end to end, with no trace of the rows that they were taken from."""
    first = tables[0]
    return Table(
        sum(table.rows for table in tables),
        {name: _joined([table.columns[name] for table in tables]) for name in first.columns},
        None if first.matrix is None else stack_rows([table.matrix for table in tables]),
        {name: _joined([table.vectors[name] for table in tables]) for name in first.vectors},
        named=first.named,
    )


def _joined(columns: Sequence[Column]) -> Column:
    if any(isinstance(column, Numbers) for column in columns):
        columns = [_untyped_as_numbers(column) for column in columns]
    numeric = [column for column in columns if isinstance(column, Numbers)]
    if len(numeric) == len(columns):
        texts = [column.text for column in numeric if column.text is not None]
        spelling = _joined_labels(texts) if len(texts) == len(columns) else None
        return Numbers([np.concatenate([column.values() for column in numeric])], spelling)
    return _joined_labels([(isinstance(x, Numbers) and x.text) or x.labels() for x in columns])


def _untyped_as_numbers(column: Column) -> Column:
    """With only missing cells, a column's type was a guess."""
    if isinstance(column, Labels) and not column.counts().any():
        return Numbers([np.full(len(column), np.nan)], column)
    return column


def _joined_labels(parts: Sequence[Labels]) -> Labels:
    codes: dict[object, int] = {}
    recoded = []
    for part in parts:
        positions = np.full(len(part.levels) + 1, -1)
        for code in np.flatnonzero(part.counts() + part.declared).tolist():
            positions[code] = codes.setdefault(part.levels[code], len(codes))
        recoded.append(positions[part.codes])
    joined = Labels(np.concatenate(recoded), list(codes), False, parts[0].notation, parts[0].name)
    if not all(part.declared for part in parts if part.levels):
        return joined
    # Partitions that each sorted the levels they met agree on no order but that.
    is_sorted = len(set(map(type, codes))) == 1 and all(
        list(part.levels) == sorted(part.levels) for part in parts
    )
    return declared(joined, () if is_sorted else None)


def as_text(table: Table, mixed: Sequence[str]) -> Table:
    """The table with the numbers in these columns as text, as other partitions hold them."""
    spelt = table.as_spelt(mixed)
    labels = {name: spelt[name].labels() for name in mixed}
    texts = {name: column.relabel(map(str, column.levels)) for name, column in labels.items()}
    return replace(table, columns={**table.columns, **texts})
