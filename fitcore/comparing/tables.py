"""A comparison's tables, as cells of text that the terminal, Markdown and HTML all lay out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fitcore.comparing.entry import Entry
from fitcore.fitting.scores import Score
from fitcore.form.arrays import Indices
from fitcore.output.text import duration, number, small

if TYPE_CHECKING:
    from fitcore.comparing.comparison import Comparison

WORD_COLUMNS = ("backend", "status", "name")
"""The columns that are set flush left."""

_COLUMNS: Mapping[str, Callable[[Entry], str]] = {
    "backend": lambda run: run.backend,
    "status": lambda run: run.status,
    "objective": lambda run: number(run.objective),
    "certificate": lambda run: small(max(astuple(run.certificate))) if run.certificate else "",
    "difference": lambda run: small(run.difference),
    "train loss": lambda run: number(run.train.loss, 6) if run.train else "",
    "train right": lambda run: _correct(run.train),
    "test loss": lambda run: number(run.test.loss, 6) if run.test else "",
    "test right": lambda run: _correct(run.test),
    "time": lambda run: duration(run.seconds),
    "range": lambda run: _spread(run),
    "compile": lambda run: duration(run.split and run.split.compile),
    "solve": lambda run: duration(run.split and run.split.solve),
    "certify": lambda run: duration(run.split and run.split.certify),
    "first call": lambda run: duration(run.first_seconds),
    "memory": lambda run: f"{run.peak_bytes / 1e6:,.0f} MB" if run.peak_bytes else "",
    "solver saw": lambda run: f"{run.route.rows:,} × {run.route.columns:,}" if run.route else "",
}
_ACCURACY = ("backend", "status", "objective", "certificate", "difference")
_TIME = ("time", "range", "compile", "solve", "certify", "first call", "memory", "solver saw")


class Table(NamedTuple):
    """Text in rows and columns."""

    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def tables(comparison: "Comparison", most_values: int) -> dict[str, Table]:
    """Those of "answers", "time", "values", "unpolished" and "bare" that have something in them."""
    entries = comparison.results
    found = {
        "answers": _table(
            "Answers",
            "Objectives are recomputed from the data. The certificate is the largest of its three "
            "errors, and passes at 1e-8. A difference of 1 would move the fit by as much as the "
            "data typically vary.",
            (*_ACCURACY, "train loss", "train right", "test loss", "test right"),
            entries,
        ),
        "time": _table(
            "Time and memory",
            "Medians of the repeats. The first call, which imports the solver, is apart. Memory "
            "is the peak of the whole process.",
            ("backend", *_TIME),
            [entry for entry in entries if entry.timings],
        ),
        "values": _values(comparison, most_values),
        "unpolished": _table(
            "Before polishing",
            "Each solver's own answer, which fitcore then polishes and certifies.",
            _ACCURACY,
            [entry.unpolished for entry in entries if entry.unpolished],
        ),
        "bare": _table(
            "Without the shared reductions",
            "Each solver on the whole problem, as with reduce=False.",
            (*_ACCURACY, "time", "solve", "solver saw"),
            [entry.bare for entry in entries if entry.bare],
        ),
    }
    return {key: table for key, table in found.items() if table.rows}


def shown_values(comparison: "Comparison", count: int) -> Indices:
    """The positions of all the values or, of too many, those that differ most, then the first."""
    differences = [np.zeros(len(comparison.names))]
    differences += [e.differences for e in comparison.results if e.differences is not None]
    beyond_rounding = np.maximum(np.max(differences, axis=0), 1e-9)
    return np.sort(np.argsort(-beyond_rounding, kind="stable")[:count])


def _table(title: str, caption: str, header: Sequence[str], runs: Sequence[Entry]) -> Table:
    columns = {name: [_COLUMNS[name](run) for run in runs] for name in header}
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return Table(title, caption, list(filled), list(zip(*filled.values(), strict=True)))


def _values(comparison: "Comparison", count: int) -> Table:
    answers = {e.backend: e.values for e in comparison.results if e.values is not None}
    names, shown = comparison.names, shown_values(comparison, count)
    rows = [
        [names[position], *(number(value, 7) for value in values), small(np.ptp(values))]
        for position, *values in zip(shown, *(v[shown] for v in answers.values()), strict=True)
        if values
    ]
    title = comparison.noun.capitalize()
    if len(names) > count:
        title += f" ({count} of {len(names):,}, with those that differ most)"
    caption = "The spread is the highest less the lowest, in the row's own units."
    return Table(title, caption, ["name", *answers, "spread"], rows)


def _correct(score: Score | None) -> str:
    return "" if score is None or score.correct is None else f"{score.correct}/{score.rows}"


def _spread(run: Entry) -> str:
    if run.spread is None or len(run.timings) < 2:
        return ""
    shortest, longest = map(duration, run.spread)
    return f"{shortest.removesuffix(' ' + longest.split()[1])}–{longest}"
