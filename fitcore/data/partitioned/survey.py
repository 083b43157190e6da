"""The first pass over a partitioned table: its counts, a sample, and a row for every level.

With those rows in memory, the ordinary `prepare` finds the encoding that all the rows would give.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fitcore.data.columns import Column, Labels, Numbers
from fitcore.data.features.encoding import TARGET
from fitcore.data.features.expressions import Source
from fitcore.data.features.terms import MAX_LEVELS
from fitcore.data.partitioned.excerpts import Kinds, kinds_of, merge_kinds, stacked
from fitcore.data.partitioned.sources import open_partition
from fitcore.data.table import Table
from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, evenly_scattered

PLACE = "place"
"""The vector that holds each excerpted row's partition × 2³² + its row there."""


@dataclass(slots=True)
class Survey:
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
class Plan:
    """What a fit reads of each partition."""

    columns: Sequence[str] | None
    """None for a numeric matrix, all of whose columns are features."""
    roles: Mapping[str, Source]
    categories: Mapping[str, Source]
    """What the formula puts in C()."""
    missing: str
    is_complete: bool = False
    """Whether it is known that no cell is missing, so that none need be looked for."""

    def rows_to_fit(self, given: Any, name: str) -> Table:
        """A partition's rows that are complete and have a weight."""
        table = open_partition(given, name, self.columns)
        return self._weighted(table if self.is_complete else self._complete(table)[0])[0]

    def survey(self, number: int, name: str, quota: int, given: Any) -> Survey:
        """The survey of one partition, with a sample of at most `quota` rows."""
        table = open_partition(given, name, self.columns)
        n_rows = table.rows
        table.vectors = {**table.vectors, PLACE: Numbers([(number << 32) + np.arange(n_rows)])}
        table, gaps = self._complete(table)
        survey = Survey([0], table.rows, n_rows - table.rows, gaps)
        if table.rows:
            survey.witnesses, survey.kinds = self._witnesses(table), kinds_of(table, name)
            table, survey.weight = self._weighted(table)
            survey.counts = [table.rows]
            survey.sample = stacked([table.take(evenly_scattered(quota, table.rows))])
        return survey

    def merge(self, surveys: Sequence[Survey]) -> Survey:
        """The survey of several partitions together."""
        kinds = merge_kinds([survey.kinds for survey in surveys], self.categories)
        witnesses = [survey.witnesses for survey in surveys if survey.witnesses]
        samples = [survey.sample for survey in surveys if survey.sample]
        return Survey(
            [count for survey in surveys for count in survey.counts],
            sum(survey.n_complete for survey in surveys),
            sum(survey.n_dropped for survey in surveys),
            sum((survey.gaps for survey in surveys), Counter()),
            sum(survey.weight for survey in surveys),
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
        column = self._role("weights", table) if table.rows else None
        if column is None:
            return table, table.rows
        weights = column.numbers("weights", table.locate)
        if weights.min() < 0.0:
            place = table.locate(int(weights.argmin()))
            raise InputError(f"weights cannot be negative: {weights.min():g} at {place}.")
        return table if weights.all() else table.take(weights.nonzero()[0]), float(weights.sum())

    def _witnesses(self, table: Table) -> Table:
        return stacked([table.take(np.unique(np.concatenate([*self._telling_rows(table)])))])

    def _telling_rows(self, table: Table) -> Iterator[Indices]:
        given = {**table.columns, **table.vectors}
        columns = {name: column for name, column in given.items() if isinstance(column, Labels)}
        sources = {name: Source.column(name) for name in columns.keys() & table.columns.keys()}
        every = np.arange(table.rows)
        places = dict.fromkeys(columns, every)
        for name, source in {**sources, **self.categories}.items():
            present, observed = source.with_gaps_of(table).observed(table)
            columns[name], places[name] = source.evaluate(observed).labels(), every[present]
        for name, column in columns.items():
            rows = np.full(len(column.levels), -1)
            rows[column.codes] = places[name]
            if np.count_nonzero(rows >= 0) > MAX_LEVELS:
                raise InputError(
                    f"Column {name} has over {MAX_LEVELS:,} different values, the limit for a "
                    f"category. If it is an identifier, leave it out with drop (--drop {name})."
                )
            yield rows[rows >= 0]
        for _, gaps in table.gaps() if self.missing == "indicator" else ():
            yield np.append(gaps[0], np.delete(every, gaps)[:1])  # a row without, and one with
        if isinstance(target := self._role(TARGET, table), Numbers):
            yield _three_different(target.values())


def _three_different(values: Array) -> Indices:
    """Rows that show whether a target has one, two or more values."""
    lowest, highest = values.argmin(), values.argmax()
    between = ((values > values[lowest]) & (values < values[highest])).argmax()
    return np.array([lowest, highest, between])
