"""The summary of a model, as text, Markdown, CSV or a data frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fitcore.errors import InputError, UnsupportedError
from fitcore.escaping import escaped, printable
from fitcore.files import FilePath, csv_text, json_values, written
from fitcore.fitting.facts import Fact, estimates_of, outcome, problem
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.inference import Unavailable
from fitcore.fitting.inference.inference import Inference, check_level
from fitcore.fitting.inference.methods import InferenceKeywords, infer
from fitcore.fitting.side_by_side import ModelTable, TableColumn, columns_of
from fitcore.form.arrays import Array, Indices
from fitcore.output.text import Cells, aligned, markdown

_MOST_ROWS_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A model's coefficient table, between what was asked for and how it came out."""

    terms: tuple[str, ...]
    quantiles: tuple[float, ...] | None
    """The levels, if the model has a list of them."""
    numbers: dict[str, Array]
    """"estimate" and, where they are valid, "std_error", "statistic", "p_value", "lower" and
    "upper". Each has shape (levels, terms), and NaN where a term has no such number."""
    level: float
    """The confidence level of "lower" and "upper"."""
    inference: Inference | None
    refusal: str | None
    """Why there are no standard errors, if they were asked for."""
    _before: Sequence[Fact]
    _after: Sequence[Fact]
    _columns: Sequence[TableColumn]

    def to_dict(self) -> dict[str, list[Any]]:
        """The whole table by column, with a row for each term at each quantile."""
        columns: dict[str, list[Any]] = {"term": list(self.terms) * len(self.numbers["estimate"])}
        if self.quantiles is not None:
            columns = {"quantile": np.repeat(self.quantiles, len(self.terms)).tolist(), **columns}
        columns |= {name: values.ravel().tolist() for name, values in self.numbers.items()}
        if self.refusal is not None:
            columns["note"] = [self.refusal] * len(columns["term"])
        elif (
            lacking := np.isnan(self.numbers.get("std_error", 0.0) + self.numbers["estimate"])
        ).any():
            reasons = np.where(np.isnan(self.numbers["estimate"]), "not identified", "no error")
            columns["note"] = np.where(lacking, reasons, "").ravel().tolist()
        return columns

    def to_frame(self) -> Any:
        """The table as a pandas data frame."""
        try:
            import pandas
        except ImportError:
            raise UnsupportedError(
                "to_frame needs pandas. Install it, or give to_dict() to another library."
            ) from None
        return pandas.DataFrame(self.to_dict())

    def to_csv(self, path: FilePath | None = None) -> str:
        """The table as CSV with every digit, also written to `path` if there is one."""
        columns = self.to_dict()
        rows = json_values(list(zip(*columns.values(), strict=True)), lambda _: None)
        return written(csv_text([columns, *rows]), path)

    def to_markdown(self, path: FilePath | None = None) -> str:
        """The whole summary as Markdown, also written to `path` if there is one."""

        def bullets(lines: Sequence[Fact]) -> str:
            return "".join(
                f"- **{label}:** {escaped(text)}\n" if label else f"  <br>{escaped(text)}\n"
                for label, text in lines
            )

        table = markdown(self._cells(np.arange(len(self.terms))))
        return written(f"{bullets(self._before)}\n{table}\n\n{bullets(self._after)}", path)

    def to_latex(self, path: FilePath | None = None) -> str:
        """The table as `fitcore.table` sets it, also written to `path` if there is one."""
        notes = self.inference.notes if self.inference else [self.refusal] if self.refusal else []
        return ModelTable(self._columns, self.terms, {}, notes).to_latex(path)

    def write(self, path: FilePath) -> None:
        """Write a .csv, .md, .tex or .txt file."""
        formats: dict[str, Callable[[], str]]
        formats = {".csv": self.to_csv, ".md": self.to_markdown, ".tex": self.to_latex}
        formats[".txt"] = lambda: f"{self}\n"
        if (suffix := Path(path).suffix.lower()) not in formats:
            raise InputError(
                f"A summary is written as .csv, .md, .tex or .txt, not as {str(path)!r}."
            )
        written(formats[suffix](), path)

    def __repr__(self) -> str:
        def lines(labelled: Sequence[Fact]) -> str:
            return "\n".join(f"{label:<13}{printable(text)}" for label, text in labelled)

        shown, footer = np.arange(len(self.terms)), ""
        if shown.size > _MOST_ROWS_SHOWN:
            used = np.flatnonzero(self.numbers["estimate"].any(axis=0))
            shown = used[:_MOST_ROWS_SHOWN]
            if n_hidden := len(self.terms) - shown.size:
                footer = (
                    f"\n… and {n_hidden:,} more, of which {len(self.terms) - used.size:,} are 0. "
                    "The CSV and Markdown forms list them all."
                )
        table = aligned(self._cells(shown)) + footer
        return "\n\n".join((lines(self._before), table, lines(self._after)))

    def _cells(self, shown: Indices) -> Cells:
        terms = [self.terms[k] for k in shown]
        numbers = {name: values[:, shown] for name, values in self.numbers.items()}
        if self.quantiles is None:
            tail = 50.0 * (1.0 - self.level)
            titles = {"lower": f"{tail:.4g}%", "upper": f"{100.0 - tail:.6g}%"}
            columns = [
                [titles.get(name, name.replace("_", " ")), *(_number(name, v) for v in values[0])]
                for name, values in numbers.items()
            ]
            return list(zip(["term", *terms], *columns, strict=True))

        levels = [f"{level:g}" for level in self.quantiles]
        columns = [[_number("estimate", value) for value in row] for row in numbers["estimate"]]
        for column, errors in zip(columns, numbers.get("std_error", ()), strict=False):
            column[:] = (
                cell + f" ({e:.3g})" * (not isnan(e))
                for cell, e in zip(column, errors, strict=True)
            )
        rows = [["quantile", *terms], *([q, *c] for q, c in zip(levels, columns, strict=True))]
        # The longer side runs down the page.
        return rows if len(levels) > len(terms) else list(zip(*rows, strict=True))


def _number(column: str, value: float) -> str:
    if isnan(value):
        return "not identified" if column == "estimate" else "–"
    if column == "p_value":
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    return f"{value:.2f}" if column == "statistic" else f"{value:.6g}"


def summarise(
    model: FittedModel,
    se: str | bool | None,
    level: float = 0.95,
    **keywords: Unpack[InferenceKeywords],
) -> Summary:
    check_level(level)
    inference, refusal, notes = None, None, []
    if se or keywords:
        try:
            inference = infer(model, None if isinstance(se, bool) else se, **keywords)
        except Unavailable as reason:
            refusal = str(reason)
            notes = [("Errors", f"not available: {refusal}")]
    numbers = {"estimate": estimates_of(model, inference)}
    if inference is not None:
        numbers["std_error"] = inference.errors
        if inference.caveat is None:
            lower, upper = np.moveaxis(inference.intervals(level), -1, 0)
            numbers |= {"statistic": inference.statistics, "p_value": inference.p_values}
            numbers |= {"lower": lower, "upper": upper}
        notes = [("Errors", inference.description), *(("", note) for note in inference.notes)]
    quantile = model.options.quantile
    return Summary(
        model.encoding.parameter_names,
        quantile if isinstance(quantile, tuple) else None,
        {name: np.atleast_2d(values) for name, values in numbers.items()},
        level,
        inference,
        refusal,
        list(problem(model)),
        [*notes, *outcome(model)],
        list(columns_of("(1)", model, inference, is_alone=True)),
    )
