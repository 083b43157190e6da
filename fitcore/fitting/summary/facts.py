"""The labelled lines of a summary: what was asked for, and how it came out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fitcore.data.table import listing
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.losses import LOSSES
from fitcore.fitting.scores import Score
from fitcore.fitting.summary.measures import MEASURES, share_explained

if TYPE_CHECKING:
    from fitcore.fitting.model import Model

Fact = tuple[str, str]
"""A label and its text. An empty label continues the fact above."""

_MOST_TERMS = 10


def problem(model: "Model") -> Iterator[Fact]:
    options = model.options
    loss = options.loss
    if loss in LOSSES and (name := LOSSES[loss].parameter):  # a saved loss may be unregistered
        values = ", ".join(f"{level.parameter:g}" for level in model.levels)
        loss += f" ({values})" if name == "quantile" else f" ({name} = {values})"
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


def _function(model: "Model") -> str:
    used = np.flatnonzero(model.coef)
    terms = [(model.intercept, "")] if model.encoding.intercept or not used.size else []
    terms += [(model.coef[k], f"·{model.feature_names[k]}") for k in used[:_MOST_TERMS]]
    text = "".join(f" {'-' if value < 0 else '+'} {abs(value):.6g}{name}" for value, name in terms)
    text = ("-" if terms[0][0] < 0 else "") + text[3:]
    if used.size > _MOST_TERMS:
        text += f" + … ({used.size - _MOST_TERMS:,} more)"
    text += " + offset" * model.needs_offset
    if model.classes is not None:
        return f"{'log-odds' if model.options.loss == 'logistic' else 'score'} = {text}"
    target = model.encoding.target_name or "y"
    return f"{target} = exp({text})" if model.options.loss == "poisson" else f"{target} = {text}"


def outcome(model: "Model") -> Iterator[Fact]:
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


def _rules(model: "Model") -> list[str]:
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


def _quality(model: "Model") -> Iterator[Fact]:
    if model.request is not None and not model.route.passes:
        try:
            shares = share_explained(Sample.of(model))
        except Unavailable as reason:
            yield "Fit", f"not available: {reason}"
            return
        if shares is not None:
            name = MEASURES.get(model.options.loss, "share of the loss explained")
            yield "Fit", f"{name} = {', '.join(f'{round(s, 4) + 0.0:.4f}' for s in shares)}"
    for label, score in (("Train", model.train), ("Test", model.test)):
        if score is not None:
            yield label, _score(score, "largest error" if model.options.loss == "minimax" else None)


def _score(score: Score, measure: str | None) -> str:
    loss = f"{measure or 'mean loss'} {score.loss:.6g}"
    if score.correct is None:
        return f"{score.rows:,} rows, {loss}"
    return f"{score.correct}/{score.rows} = {score.correct / score.rows:.2%} correct, {loss}"
