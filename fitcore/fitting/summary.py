"""The summary of a model, as text, Markdown, CSV or a data frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fitcore.data.table import listing
from fitcore.errors import FitcoreError, InputError, UnsupportedError
from fitcore.escaping import escaped, printable
from fitcore.files import FilePath, atomic_write, csv_text
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.formulation import Formulation, Score, least_loss, mean_losses
from fitcore.fitting.inference.inference import Inference, check_level
from fitcore.fitting.inference.methods import InferenceKeywords, infer
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.options import Options
from fitcore.form.arrays import Array, Indices
from fitcore.form.design import Design
from fitcore.form.threads import own_threads
from fitcore.output.text import Cells, aligned, markdown
from fitcore.solve.driver import solve

_MOST_ROWS_SHOWN = 60
Fact = tuple[str, str]
"""A label and its text. An empty label continues the fact above."""

_MOST_TERMS = 10
_INVERSE_LINKS = {"identity": "{}", "log": "exp({})", "logit": "1 / (1 + exp(-({})))"}


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A model's coefficient table, between what was asked for and how it came out."""

    terms: tuple[str, ...]
    quantiles: tuple[float, ...] | None
    """The levels, if the model has a list of them."""
    numbers: dict[str, Array]
    """"estimate" and, where they are valid, "std_error", "statistic", "p_value", "lower" and
    "upper". Each has shape (levels, terms)."""
    level: float
    """The confidence level of "lower" and "upper"."""
    inference: Inference | None
    refusal: str | None
    """Why there are no standard errors, if they were asked for."""
    _before: Sequence[Fact]
    _after: Sequence[Fact]

    def to_dict(self) -> dict[str, list[Any]]:
        """The whole table by column, with a row for each term at each quantile."""
        columns: dict[str, list[Any]] = {"term": list(self.terms) * len(self.numbers["estimate"])}
        if self.quantiles is not None:
            columns = {"quantile": np.repeat(self.quantiles, len(self.terms)).tolist(), **columns}
        columns |= {name: values.ravel().tolist() for name, values in self.numbers.items()}
        if self.refusal is not None:
            columns["note"] = [self.refusal] * len(columns["term"])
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
        return _written(csv_text([columns, *zip(*columns.values(), strict=True)]), path)

    def to_markdown(self, path: FilePath | None = None) -> str:
        """The whole summary as Markdown, also written to `path` if there is one."""

        def bullets(lines: Sequence[Fact]) -> str:
            return "".join(
                f"- **{label}:** {escaped(text)}\n" if label else f"  <br>{escaped(text)}\n"
                for label, text in lines
            )

        table = markdown(self._cells(np.arange(len(self.terms))))
        return _written(f"{bullets(self._before)}\n{table}\n\n{bullets(self._after)}", path)

    def write(self, path: FilePath) -> None:
        """Write a .csv, .md or .txt file."""
        formats = {".csv": self.to_csv, ".md": self.to_markdown, ".txt": lambda: f"{self}\n"}
        if (suffix := Path(path).suffix.lower()) not in formats:
            raise InputError(f"A summary is written as .csv, .md or .txt, not as {str(path)!r}.")
        _written(formats[suffix](), path)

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
        columns = [[f"{value:.6g}" for value in row] for row in numbers["estimate"]]
        for column, errors in zip(columns, numbers.get("std_error", ()), strict=False):
            column[:] = (f"{cell} ({e:.3g})" for cell, e in zip(column, errors, strict=True))
        rows = [["quantile", *terms], *([q, *c] for q, c in zip(levels, columns, strict=True))]
        # The longer side runs down the page.
        return rows if len(levels) > len(terms) else list(zip(*rows, strict=True))


def _number(column: str, value: float) -> str:
    if column == "p_value":
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    return f"{value:.2f}" if column == "statistic" else f"{value:.6g}"


def _written(text: str, path: FilePath | None) -> str:
    if path is not None:
        with atomic_write(path) as file:
            file.write(text.encode())
    return text


def summarise(
    model: FittedModel,
    se: str | bool | None,
    level: float = 0.95,
    **keywords: Unpack[InferenceKeywords],
) -> Summary:
    check_level(level)
    numbers = {"estimate": model.parameters}
    inference, refusal, notes = None, None, []
    if se or keywords:
        try:
            inference = infer(model, None if isinstance(se, bool) else se, **keywords)
        except Unavailable as reason:
            refusal = str(reason)
            notes = [("Errors", f"not available: {refusal}")]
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
        list(_problem(model)),
        [*notes, *_outcome(model)],
    )


def _problem(model: FittedModel) -> Iterator[Fact]:
    options = model.options
    parameters = [
        ", ".join(f"{q:g}" for q in np.atleast_1d(value))
        if name == "quantile"
        else f"{name} = {value:g}"
        for name, value in options.family.parameters.items()
    ]
    loss = options.loss + f" ({', '.join(parameters)})" * bool(parameters)
    yield "Loss", loss + ", without crossing" * options.noncrossing

    penalties = [
        f"{name} = {np.min(value):g}" + f" to {np.max(value):g}" * bool(np.ptp(value))
        for name, value in (("l1", options.l1), ("l2", options.l2))
        if np.any(value)
    ]
    if penalties:
        yield "Penalty", ", ".join(penalties) + ", on standardised columns" * options.standardize
    if options.max_features is not None:
        chosen = listing(model.selected) or "none"
        yield "Selected", f"{chosen} (max_features = {options.max_features})"
    if model.classes is not None:
        negative, positive = model.classes
        yield "Classes", f"{positive} if the score is at least 0, otherwise {negative}"
    if model.coef.ndim == 1:
        yield "Function", _function(model)


def _function(model: FittedModel) -> str:
    used = np.flatnonzero(model.coef)
    terms = [(model.intercept, "")] if model.encoding.intercept or not used.size else []
    terms += [(model.coef[k], f"·{model.feature_names[k]}") for k in used[:_MOST_TERMS]]
    text = "".join(f" {'-' if value < 0 else '+'} {abs(value):.6g}{name}" for value, name in terms)
    text = ("-" if terms[0][0] < 0 else "") + text[3:]
    if used.size > _MOST_TERMS:
        text += f" + … ({used.size - _MOST_TERMS:,} more)"
    text += " + offset" * model.needs_offset
    if model.classes is not None:
        return f"{'log-odds' if model.has_probabilities else 'score'} = {text}"
    target = model.encoding.target_name or "y"
    return f"{target} = {_INVERSE_LINKS[model.options.family.link].format(text)}"


def _outcome(model: FittedModel) -> Iterator[Fact]:
    yield from _labelled("Rules", _rules(model))
    yield from _quality(model)
    if model.request is not None and model.request.dataset.dropped:
        yield "Missing", str(model.request.dataset.dropped)
    yield "Objective", f"{model.objective:.10g}"
    yield "Status", model.status + f", gap {model.gap:.2%}" * (model.status != "optimal")
    yield "Backend", model.backend
    yield "Certificate", str(model.certificate)
    yield "Route", str(model.route)


def _labelled(label: str, lines: list[str]) -> Iterator[Fact]:
    return ((label * (index == 0), line) for index, line in enumerate(lines))


def _rules(model: FittedModel) -> list[str]:
    lines = [
        f"{rule.text} binds"
        + f" in {rule.n_binding:,} places" * (rule.n_binding > 1)
        + f", shadow price {rule.shadow_price + 0.0:.6g}"
        for rule in model.rules
        if rule.binds
    ]
    if n_slack := len(model.rules) - len(lines):
        lines.append(f"{n_slack:,} of {len(model.rules):,} with room to spare")
    return lines


def _quality(model: FittedModel) -> Iterator[Fact]:
    if model.request is not None and not model.route.passes:
        try:
            with own_threads():
                shares = _share_explained(Sample.of(model))
        except Unavailable as reason:
            yield "Fit", f"not available: {reason}"
            return
        if shares is not None:
            name = model.options.family.explained
            yield "Fit", f"{name} = {', '.join(f'{round(s, 4) + 0.0:.4f}' for s in shares)}"
    for label, score in (("Train", model.train), ("Test", model.test)):
        if score is not None:
            yield (
                label,
                _score(score, "largest error" if model.options.family.takes_largest else None),
            )


def _score(score: Score, measure: str | None) -> str:
    loss = f"{measure or 'mean loss'} {score.loss:.6g}"
    if score.correct is None:
        return f"{score.rows:,} rows, {loss}"
    return f"{score.correct}/{score.rows} = {score.correct / score.rows:.2%} correct, {loss}"


def _share_explained(sample: Sample) -> list[float] | None:
    """At each level, 1 − loss / the loss without features; None if there was nothing to explain."""
    rows = sample.training
    floor = least_loss(rows, sample.levels[0])
    if floor == -np.inf:  # one loss of the residual is taken to be 0 at its least
        family = sample.levels[0].family
        if family.link != "identity" or len(rows.loss_rows(family)) > 1:
            return None
        floor = 0.0
    shares = []
    for level, x in zip(sample.levels, sample.x, strict=True):
        try:
            baseline = _loss_without_features(sample, level) - floor
        except FitcoreError:
            return None
        if baseline <= sample.loss_noise + 1e-12 * abs(floor):
            return None
        shares.append(1.0 - (float(mean_losses(rows, level, x)) - floor) / baseline)
    return shares


def _loss_without_features(sample: Sample, level: Options) -> float:
    design = sample.training.design
    rows = replace(sample.training, design=Design(np.empty((design.n_rows, 0)), design.intercept))
    if not design.intercept:
        return float(mean_losses(rows, level, np.zeros(0)))
    bare = Formulation(rows, Options(level.family))
    settings = replace(sample.settings, reduce=True, verbose=False)
    return solve(bare.form, settings, bare, bare.start).objective
