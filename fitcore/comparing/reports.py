"""A comparison for a reader: the same tables on a terminal, in Markdown and on a page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from textwrap import indent
from typing import NamedTuple

import numpy as np

from fitcore.comparing.entry import Entry
from fitcore.comparing.verdict import Verdict
from fitcore.escaping import escaped, printable
from fitcore.fitting.scores import Score
from fitcore.form.arrays import Indices
from fitcore.output.text import aligned, duration, markdown, number, small

_MOST_VALUES_ON_A_TERMINAL = _MOST_VALUES_IN_A_CHART = 20
_MOST_VALUES_ON_A_PAGE, _MOST_VALUES_IN_MARKDOWN = 60, 200
_ROUNDING = 1e-9
"""A difference below this gives a value no claim to be shown."""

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


@dataclass(frozen=True, eq=False, repr=False)
class Scoreboard:
    """What a comparison holds, and its reports show."""

    title: str
    noun: str
    """What the values are called: the coefficients of a fit, or the values of a problem."""
    names: tuple[str, ...]
    """The name of each value in an entry's `values`."""
    results: tuple[Entry, ...]
    """In the order that the backends were given. `comparison["highs"]` picks one by name."""
    verdict: Verdict


class _Section(NamedTuple):
    """A table of a report."""

    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def n_words(self) -> int:
        """How many columns, from the left, hold words rather than numbers."""
        return 1 + (self.header[1] == "status")


def as_text(board: Scoreboard) -> str:
    """The tables, and last the verdict, where the eye lands."""
    parts = [printable(board.title)]
    for section in _sections(board, _MOST_VALUES_ON_A_TERMINAL).values():
        table = aligned([section.header, *section.rows], left=section.n_words)
        parts.append(f"{section.title}\n{indent(table, '  ')}")
    parts.append("\n".join(map(printable, board.verdict.lines)))
    return "\n\n".join(parts)


def as_markdown(board: Scoreboard) -> str:
    """The verdict, and then the tables."""
    verdict = board.verdict
    parts = [f"# {escaped(board.title)}", f"**{escaped(verdict.headline)}**"]
    parts += map(escaped, verdict.notes)
    if verdict.fastest:
        parts += [escaped(verdict.advice), f"```toml\n{verdict.config_line}\n```"]
    for section in _sections(board, _MOST_VALUES_IN_MARKDOWN).values():
        table = markdown([section.header, *section.rows], left=section.n_words)
        parts += [f"## {section.title}", section.caption, table]
    return "\n\n".join(parts) + "\n"


def as_html(board: Scoreboard, *, is_document: bool = True) -> str:
    """A page that needs no script, font or network; or, for a notebook, one element of it."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from fitcore.comparing.charts import difference_chart, time_chart

    environment = Environment(
        loader=PackageLoader("fitcore.comparing", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # HTML allows no control characters. What is marked safe has been seen to.
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
    )
    shown = {i: board.names[i] for i in _shown_values(board, _MOST_VALUES_IN_A_CHART).tolist()}
    return environment.get_template("page.html").render(
        is_document=is_document,
        title=board.title,
        verdict=board.verdict,
        sections=_sections(board, _MOST_VALUES_ON_A_PAGE),
        charts={
            "time": time_chart(board.results),
            "values": difference_chart(board.results, board.verdict.reference, shown),
        },
    )


def _sections(board: Scoreboard, most_values: int) -> dict[str, _Section]:
    """Those of "answers", "time", "values", "unpolished" and "bare" that have something in them."""
    entries = board.results
    found = {
        "answers": _section(
            "Answers",
            "Objectives are recomputed from the data. The certificate is the largest of its three "
            "errors, and passes at 1e-8. A difference of 1 would move the fit by as much as the "
            "data typically vary.",
            (*_ACCURACY, "train loss", "train right", "test loss", "test right"),
            entries,
        ),
        "time": _section(
            "Time and memory",
            "Medians of the repeats. The first call, which imports the solver, is apart. Memory "
            "is the peak of the whole process.",
            ("backend", *_TIME),
            [entry for entry in entries if entry.timings],
        ),
        "values": _values(board, most_values),
        "unpolished": _section(
            "Before polishing",
            "Each solver's own answer, which fitcore then polishes and certifies.",
            _ACCURACY,
            [entry.unpolished for entry in entries if entry.unpolished],
        ),
        "bare": _section(
            "Without the shared reductions",
            "Each solver on the whole problem, as with reduce=False.",
            (*_ACCURACY, "time", "solve", "solver saw"),
            [entry.bare for entry in entries if entry.bare],
        ),
    }
    return {key: section for key, section in found.items() if section.rows}


def _shown_values(board: Scoreboard, count: int) -> Indices:
    """The positions of all the values or, of too many, those that differ most, then the first."""
    differences = [np.zeros(len(board.names))]
    differences += [e.differences for e in board.results if e.differences is not None]
    beyond_rounding = np.maximum(np.max(differences, axis=0), _ROUNDING)
    return np.sort(np.argsort(-beyond_rounding, kind="stable")[:count])


def _section(title: str, caption: str, header: Sequence[str], runs: Sequence[Entry]) -> _Section:
    columns = {name: [_COLUMNS[name](run) for run in runs] for name in header}
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return _Section(title, caption, list(filled), list(zip(*filled.values(), strict=True)))


def _values(board: Scoreboard, count: int) -> _Section:
    answers = {e.backend: e.values for e in board.results if e.values is not None}
    names, shown = board.names, _shown_values(board, count)
    rows = [
        [names[position], *(number(value, 7) for value in values), small(np.ptp(values))]
        for position, *values in zip(shown, *(v[shown] for v in answers.values()), strict=True)
        if values
    ]
    title = board.noun.capitalize()
    if len(names) > count:
        title += f" ({count} of {len(names):,}, with those that differ most)"
    caption = "The spread is the highest less the lowest, in the row's own units."
    return _Section(title, caption, ["name", *answers, "spread"], rows)


def _correct(score: Score | None) -> str:
    return "" if score is None or score.correct is None else f"{score.correct}/{score.rows}"


def _spread(run: Entry) -> str:
    if run.spread is None or len(run.timings) < 2:
        return ""
    shortest, longest = map(duration, run.spread)
    return f"{shortest.removesuffix(' ' + longest.split()[1])}–{longest}"
