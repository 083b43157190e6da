"""Models side by side, as a table for a paper."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import floor, isnan, log10
from numbers import Integral
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from fitcore.errors import InputError, did_you_mean, warn
from fitcore.escaping import escaped, printable
from fitcore.files import FilePath, csv_text, written
from fitcore.fitting.facts import estimates_of, loss_of, penalty_of, shares_explained
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.inference import NO_ERRORS, Unavailable
from fitcore.fitting.inference.inference import Inference
from fitcore.fitting.inference.methods import InferenceKeywords, infer
from fitcore.output.text import aligned, latex, markdown

SUFFIXES = (".tex", ".md", ".csv", ".txt")
_STARS = ((0.01, "***"), (0.05, "**"), (0.1, "*"))
_STARS_NOTE = "* p < 0.1, ** p < 0.05, *** p < 0.01."
_MOST_DIGITS, _SMALLEST_PLAIN, _LARGEST_PLAIN = 15, 1e-7, 1e12


class Estimate(NamedTuple):
    """NaN stands for what there is not."""

    value: float
    error: float
    p_value: float


class TableColumn(NamedTuple):
    title: str
    estimates: dict[str, Estimate]
    facts: dict[str, str | int | float]


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable:
    """A column for each model, or for each of its quantiles, and a row for each coefficient."""

    columns: Sequence[TableColumn]
    terms: Sequence[str]
    labels: Mapping[str, str]
    notes: Sequence[str]
    digits: int = 3
    stars: bool = True

    def to_latex(self, path: FilePath | None = None) -> str:
        """A `tabular` and its notes, for `\\input`. It needs no package."""
        body, facts = self._cells()
        return written(latex([body[:1], body[1:], facts], self._notes()), path)

    def to_markdown(self, path: FilePath | None = None) -> str:
        """The table and its notes. As the others do, it also writes `path` if there is one."""
        body, facts = self._cells()
        parts = [markdown([*body, *facts]), *map(escaped, self._notes())]
        return written("\n\n".join(parts) + "\n", path)

    def to_csv(self, path: FilePath | None = None) -> str:
        """With every digit. The second column says whether a row holds estimates or errors."""
        rows: list[list[object]] = [["term", "statistic", *(each.title for each in self.columns)]]
        for term in self.terms:
            found = np.array([each.estimates.get(term, [np.nan] * 3) for each in self.columns])
            for name, values in zip(("estimate", "std_error", "p_value"), found.T, strict=True):
                if name == "estimate" or not np.isnan(values).all():
                    cells = (None if isnan(value) else value for value in values.tolist())
                    rows.append([self.labels.get(term, term), name, *cells])
        for label in self._fact_labels():
            rows.append([label, None, *(each.facts.get(label) for each in self.columns)])
        rows += [["Note", note, *[None] * len(self.columns)] for note in self.notes]
        return written(csv_text(rows), path)

    def write(self, path: FilePath) -> None:
        """Write a .tex, .md, .csv or .txt file."""
        writers = self.to_latex, self.to_markdown, self.to_csv, lambda: f"{self}\n"
        if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
            raise InputError(f"A table is written as {', '.join(SUFFIXES)}, not as {str(path)!r}.")
        written(writers[SUFFIXES.index(suffix)](), path)

    def __repr__(self) -> str:
        body, facts = self._cells()
        table = aligned([*body, [""] * len(body[0]), *facts])
        lines = [line.rstrip() for line in table.splitlines()]
        return "\n".join([*lines, "", *map(printable, self._notes())]).rstrip()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def _cells(self) -> tuple[list[list[str]], list[list[str]]]:
        """The header and the coefficients, and then the facts."""
        body = [["", *(each.title for each in self.columns)]]
        for term in self.terms:
            values, errors = zip(
                *(self._pair(k.estimates.get(term)) for k in self.columns), strict=True
            )
            body.append([self.labels.get(term, term), *values])
            body += [["", *errors]] * any(errors)
        facts = [
            [label, *(_fact(each.facts.get(label, "")) for each in self.columns)]
            for label in self._fact_labels()
        ]
        return body, facts

    def _pair(self, estimate: Estimate | None) -> tuple[str, str]:
        if estimate is None:
            return "", ""
        value, error, p_value = estimate
        if isnan(value):
            return "not identified", ""
        stars = next((marks for limit, marks in _STARS if self.stars and p_value < limit), "")
        # An estimate has no use for digits far below its error, nor an error for those below it.
        size = max(abs(value), error) if error > 0.0 else abs(value)
        if size and not _SMALLEST_PLAIN <= size < _LARGEST_PLAIN:
            style = f".{self.digits - 1}e"
        else:
            places = self.digits - 1 - floor(log10(size or 1.0))
            places = max(places, 1 - floor(log10(error))) if error > 0.0 else places
            style = f"z.{min(max(places, 0), _MOST_DIGITS)}f"
        return f"{value:{style}}{stars}", "" if isnan(error) else f"({error:{style}})"

    def _fact_labels(self) -> list[str]:
        """Those that any column has a value for."""
        labels = dict.fromkeys(label for each in self.columns for label in each.facts)
        return [k for k in labels if any(each.facts.get(k, "") != "" for each in self.columns)]

    def _notes(self) -> list[str]:
        shown = [
            k.estimates[term] for k in self.columns for term in self.terms if term in k.estimates
        ]
        key = ["Standard errors in parentheses."] * any(not isnan(k.error) for k in shown)
        key += [_STARS_NOTE] * (self.stars and any(not isnan(k.p_value) for k in shown))
        return [" ".join(key)] * bool(key) + list(self.notes)


def _fact(value: str | int | float) -> str:
    return (
        value if isinstance(value, str) else f"{value:{',' if isinstance(value, int) else 'z.3f'}}"
    )


def table(
    models: FittedModel | Iterable[FittedModel] | Mapping[str, FittedModel],
    *,
    se: str | bool | None = True,
    terms: str | Iterable[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    stars: bool = True,
    **keywords: Unpack[InferenceKeywords],
) -> ModelTable:
    """Models side by side, with their standard errors, to print or write.

    Args:
        models: A list, or a mapping from each column's title to its model.
        se: A method of `Model.inference`, True for each model's default, or False for no errors.
            Its keywords may follow.
        terms: The terms or features to show, in order. The default is all.
        labels: What to print in place of some features' names.
        digits: The least number of significant digits.
        stars: Whether to mark p-values below 0.1, 0.05 and 0.01.
    """
    titled = _titled(models)
    if (
        isinstance(digits, bool)
        or not isinstance(digits, Integral)
        or not 0 < digits <= _MOST_DIGITS
    ):
        raise InputError(f"digits must be a whole number from 1 to {_MOST_DIGITS}, not {digits!r}.")
    shown = _shown(titled.values(), terms)
    known = _shown(titled.values(), None)
    if not isinstance(labels, Mapping | None):
        raise InputError(
            f"labels maps features to the text to print, and cannot be {labels!r:.60}."
        )
    for name in (labels or {}).keys() - known:
        raise InputError(
            f"labels names {name!r}, which is no feature.{did_you_mean(str(name), known)}"
        )
    columns, notes = list[TableColumn](), list[str]()
    for title, model in titled.items():
        inference, remarks = _errors(model, se, keywords, shown)
        columns += columns_of(title, model, inference, is_alone=len(titled) == 1)
        notes += [f"{title}: {remark}" if len(titled) > 1 else remark for remark in remarks]
    for note in notes:
        warn(note)
    names = {name: str(label) for name, label in (labels or {}).items()}
    return ModelTable(columns, shown, names, notes, digits, stars)


def _titled(models: object) -> dict[str, FittedModel]:
    if isinstance(models, Mapping):
        titled = {str(title): model for title, model in models.items()}
    else:
        listed = list(models) if isinstance(models, Iterable) else [models]
        titled = {f"({number})": model for number, model in enumerate(listed, 1)}
    if not titled or not all(isinstance(model, FittedModel) for model in titled.values()):
        raise InputError(f"A table takes one or more fitted models, not {models!r:.60}.")
    return titled


def _shown(models: Iterable[FittedModel], terms: str | Iterable[str] | None) -> list[str]:
    """The names of the parameters that these terms stand for in any of the models."""
    encodings = [model.encoding for model in models]
    meanings = {name: [name] for each in encodings for name in each.parameter_names}
    if terms is None:
        return list(meanings)
    for each in encodings:
        for term in each.terms:
            features = [each.feature_names[index] for index in term.indices]
            meanings[term.name] = [*meanings.get(term.name, ()), *features]
    wanted = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
    if unknown := [name for name in wanted if name not in meanings]:
        hint = did_you_mean(str(unknown[0]), meanings)
        raise InputError(f"terms names {unknown[0]!r}, which no model has.{hint}")
    return list(dict.fromkeys(feature for name in wanted for feature in meanings[name]))


def _errors(
    model: FittedModel, se: str | bool | None, keywords: InferenceKeywords, shown: list[str]
) -> tuple[Inference | None, Sequence[str]]:
    """With what a reader of these rows must be told."""
    if not (se or keywords):
        return None, ()
    try:
        inference = infer(model, None if isinstance(se, bool) else se, **keywords)
    except Unavailable as reason:
        return None, [f"No standard errors. {reason}"]
    lacks = np.isnan(np.atleast_2d(inference.errors)).any(axis=0)
    if not (lacks & np.isin(model.encoding.parameter_names, shown)).any():
        return inference, [note for note in inference.notes if not note.startswith(NO_ERRORS)]
    return inference, inference.notes


def columns_of(
    title: str, model: FittedModel, inference: Inference | None, *, is_alone: bool
) -> Iterator[TableColumn]:
    names, nothing = model.encoding.parameter_names, np.full(model.parameters.shape, np.nan)
    errors = nothing if inference is None else inference.errors
    p_values = nothing if inference is None or inference.caveat else inference.p_values
    numbers = np.stack((estimates_of(model, inference), errors, p_values), axis=-1)
    try:
        shares = shares_explained(model)
    except Unavailable:
        shares = None
    data, clusters = model.data, () if inference is None else inference.clusters
    for index, level in enumerate(model.levels):
        facts: dict[str, str | int | float] = {
            "Target": model.encoding.target_name or "",
            "Loss": loss_of(level),
            "Penalty": penalty_of(level),
            "Absorbed": ", ".join(factor.source.name for factor in model.encoding.absorbed),
            "Weights": "" if data is None or data.weights is None else data.weights or "yes",
            "Errors": "" if inference is None else inference.method,
            "Clusters": " × ".join(f"{count:,}" for count in clusters),
            "Observations": "" if model.train is None else model.train.rows,
            model.options.family.explained: "" if shares is None else shares[index],
        }
        rows = numbers.reshape(len(model.levels), len(names), 3)[index].tolist()
        own = title if model.coef.ndim == 1 else f"{title} q = {level.quantile:g}"
        own = own.removeprefix("(1) ") if is_alone else own
        yield TableColumn(own, dict(zip(names, map(Estimate._make, rows), strict=True)), facts)
