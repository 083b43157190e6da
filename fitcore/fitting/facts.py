"""The lines of a summary: what was asked for, and how it came out."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fitcore.data.table import listing
from fitcore.errors import FitcoreError
from fitcore.fitting.absorbed import ENDLESS
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.formulation import Formulation, least_loss, mean_losses
from fitcore.fitting.inference import Unavailable
from fitcore.fitting.inference.inference import Inference
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.options import Options
from fitcore.fitting.scores import DataRecord, Score
from fitcore.form.arrays import Array
from fitcore.form.design import Design
from fitcore.form.threads import own_threads
from fitcore.solve.driver import solve

Fact = tuple[str, str]
"""A label and its text. An empty label continues the fact above."""

_MOST_TERMS = 10
_INVERSE_LINKS = {"identity": "{}", "log": "exp({})", "logit": "1 / (1 + exp(-({})))"}


def estimates_of(model: FittedModel, inference: Inference | None) -> Array:
    """The parameters, with NaN for those that are known not to be identified."""
    unidentified = {*model.redundant, *(inference.unidentified if inference else ())}
    is_open = [name in unidentified for name in model.encoding.parameter_names]
    return np.where(is_open, np.nan, model.parameters)


def problem(model: FittedModel) -> Iterator[Fact]:
    options = model.options
    if model.encoding.target_name:
        yield "Target", model.encoding.target_name
    yield "Loss", loss_of(options)
    if penalty := penalty_of(options):
        yield "Penalty", penalty
    if options.max_features is not None:
        chosen = listing(model.selected) or "none"
        yield "Selected", f"{chosen} (max_features = {options.max_features})"
    if model.data is not None:
        yield from _rows(model.data, model.train)
    if model.encoding.absorbed:
        used = (f"{name} ({len(levels):,} levels)" for name, levels in model.effects.items())
        yield "Absorbed", ", ".join(used)
    if model.classes is not None:
        negative, positive = model.classes
        yield "Classes", f"{positive} if the score is at least 0, otherwise {negative}"
        low = 0 if model.has_probabilities else -1
        yield "", f"{positive} is coded as 1, and {negative} as {low}"
    if model.coef.ndim == 1:
        yield "Function", _function(model)


def loss_of(options: Options) -> str:
    parameters = [
        ", ".join(f"{q:g}" for q in np.atleast_1d(value))
        if name == "quantile"
        else f"{name} = {value:g}"
        for name, value in options.family.parameters.items()
    ]
    loss = options.loss + f" ({', '.join(parameters)})" * bool(parameters)
    return loss + ", without crossing" * options.noncrossing


def penalty_of(options: Options) -> str:
    """Empty if there is none."""
    penalties = ", ".join(
        f"{name} = {np.min(value):g}" + f" to {np.max(value):g}" * bool(np.ptp(value))
        for name, value in (("l1", options.l1), ("l2", options.l2))
        if np.any(value)
    )
    return penalties and penalties + ", on standardised columns" * options.standardize


def _rows(data: DataRecord, train: Score | None) -> Iterator[Fact]:
    rows = f"{data.rows:,}"
    if data.frequency_weights is not None and train is not None:
        source = data.frequency_weights or "frequency weights"
        rows += f", which stand for {train.rows:,} observations ({source})"
    yield "Rows", rows
    if data.weights is not None:
        yield "Weights", f"{data.weights or 'given'}: how much each observation counts"
    ways = [
        " ".join(filter(None, [f"{count:,}" if count else "", name and f"by {name}"])) or "given"
        for name, count in data.clusters
    ]
    if ways:
        yield "Clusters", " and ".join(ways)


def _function(model: FittedModel) -> str:
    used = np.flatnonzero(model.coef)
    terms = [(model.intercept, "")] if model.encoding.intercept or not used.size else []
    terms += [(model.coef[k], f"·{model.feature_names[k]}") for k in used[:_MOST_TERMS]]
    text = "".join(f" {'-' if value < 0 else '+'} {abs(value):.6g}{name}" for value, name in terms)
    text = ("-" if terms[0][0] < 0 else "") + text[3:]
    if used.size > _MOST_TERMS:
        text += f" + … ({used.size - _MOST_TERMS:,} more)"
    text += "".join(f" + {factor.source.name}" for factor in model.encoding.absorbed)
    text += " + offset" * model.needs_offset
    if model.classes is not None:
        return f"{'log-odds' if model.has_probabilities else 'score'} = {text}"
    target = model.encoding.target_name or "y"
    return f"{target} = {_INVERSE_LINKS[model.options.family.link].format(text)}"


def outcome(model: FittedModel) -> Iterator[Fact]:
    yield from _labelled("Rules", _rules(model))
    yield from _quality(model)
    if model.request is not None and model.request.dataset.dropped:
        yield "Missing", str(model.request.dataset.dropped)
    if n_apart := np.count_nonzero(np.abs(model.effect_values) > ENDLESS):
        yield "Separated", f"{n_apart:,} groups with only counts of 0, or one class, are left out"
    if model.redundant:
        yield "Redundant", f"{listing(model.redundant)}: held at 0, as they repeat other columns"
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
    try:
        shares = shares_explained(model)
    except Unavailable as reason:
        yield "Fit", f"not available: {reason}"
        return
    if shares is not None:
        name = model.options.family.explained
        yield "Fit", f"{name} = {', '.join(f'{share:z.4f}' for share in shares)}"
    measure = "largest error" if model.options.family.takes_largest else None
    for label, score in (("Train", model.train), ("Test", model.test)):
        if score is not None:
            yield label, _score(score, measure)
        if score is not None and score.by_class and model.classes:
            pairs = zip(model.classes, score.by_class, strict=True)
            yield "", "; ".join(f"{name}: {_share(*counts)}" for name, counts in pairs if counts[1])


def _share(correct: int, rows: int) -> str:
    return f"{correct}/{rows} = {correct / rows:.2%}"


def shares_explained(model: FittedModel) -> list[float] | None:
    """The measure of fit at each level, if it has one. A model without its rows may remember it."""
    known = model._remembered
    if known.explained is None and model.request is not None and not model.route.passes:
        with own_threads():
            known.explained = _share_explained(Sample.of(model))
    return known.explained


def _score(score: Score, measure: str | None) -> str:
    loss = f"{measure or 'mean loss'} {score.loss:.6g}"
    if score.correct is None:
        return f"{score.rows:,} rows, {loss}"
    return f"{_share(score.correct, score.rows)} correct, {loss}"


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
    has_level = design.intercept or design.effects is not None
    rows = replace(sample.training, design=Design(np.empty((design.n_rows, 0)), has_level))
    if not has_level:
        return float(mean_losses(rows, level, np.zeros(0)))
    bare = Formulation(rows, Options(level.family))
    settings = replace(sample.settings, reduce=True, verbose=False)
    return solve(bare.form, settings, bare, bare.start).objective
