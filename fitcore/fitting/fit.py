"""`fit`: a table, a loss and some rules in; a certified model out."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from fitcore.certify.certificate import Certificate
from fitcore.data.table import listing
from fitcore.errors import explained_memory_errors, warn
from fitcore.fitting.absorbed import (
    LargeCategories,
    describe_separated,
    normalised,
    without_separated,
)
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.keywords import with_keywords
from fitcore.fitting.model import Model
from fitcore.fitting.options import KEYWORDS, Options, Request, request
from fitcore.fitting.solving import solve_levels
from fitcore.fitting.training import training_rows
from fitcore.form.arrays import Array
from fitcore.form.threads import own_threads
from fitcore.solve.result import Result, Route, warn_if_unfinished


def fit(X: object, y: object = None, **keywords: Any) -> Model:
    """Minimise weighted mean loss + l1·Σ|coef| + (l2/2)·Σcoef², and certify the answer.

    `weights`, `frequency_weights`, `offset` and `groups` are each a vector or a column's name, and
    `groups` may be a list of two. `l1` and `l2` may also be mappings by name, and `constraints` a
    function from the coefficients to constraints.

    Args:
        X: An array or sparse matrix of shape (rows, features), or a table. A Dask frame or array
            is read a partition at a time, and need not fit in memory.
        y: The target: a vector or, with a table, a column's name or a formula.
    """
    with own_threads(), explained_memory_errors():
        return fit_request(request(X, y, keywords))


fit.__signature__ = with_keywords(fit, KEYWORDS)  # type: ignore[attr-defined]
fit.__doc__ = (fit.__doc__ or "").rstrip(" ") + "".join(
    f"        {each.name}: {each.help}.\n" for each in KEYWORDS
)


def fit_request(call: Request, *, quiet: bool = False) -> Model:
    """Fit a checked call. `quiet` leaves out warnings about the data, as refits of it should."""
    if (absorbing := LargeCategories.of(call)) is not None:
        return _with_dummies(absorbing, fit_request(absorbing.call, quiet=quiet), call)
    call = without_separated(call)
    training, options = training_rows(call.dataset, call.options)
    levels = [Formulation(training, level) for level in options.levels]
    results = solve_levels(levels, options, call.settings)
    warn_if_unfinished(results)
    if not quiet:
        warn_about_data(call, levels[0], results[0])
    return model_of(call, options, levels, results)


def _with_dummies(absorbing: LargeCategories, model: Model, call: Request) -> Model:
    intercept, coef, held = absorbing.restored(model.coef, model.effect_values)
    found = {"intercept": intercept, "coef": coef, "redundant": model.redundant + held}
    return replace(
        model, **found, encoding=call.dataset.encoding, request=call, effect_values=np.zeros(0)
    )


def warn_about_data(call: Request, formulation: Formulation, result: Result) -> None:
    if call.dataset.dropped:
        warn(str(call.dataset.dropped))
    if separated := describe_separated(call.dataset, call.limits):
        warn(separated)
    if names := _redundant(formulation, result):
        which = "Redundant columns, which are zero or repeat what others say"
        if call.dataset.effects:
            which = "Columns that the effects absorb, or that repeat others"
        warn(
            f"{which}, are not identified: {listing(names)}. "
            "Their coefficients are 0; other choices fit equally well."
        )


def _redundant(formulation: Formulation, result: Result) -> tuple[str, ...]:
    return tuple(name for column in result.redundant if (name := formulation.variable(column)))


def model_of(
    call: Request, options: Options, levels: Sequence[Formulation], results: Sequence[Result]
) -> Model:
    training, first = levels[0].training, results[0]
    design = training.design
    intercept: float | Array
    if options.family.levels:
        x = np.array([result.x[: design.width] for result in results])
        intercept = x[:, 0] if design.intercept else np.zeros(len(x))
        certificate = Certificate(
            *np.max([astuple(r.certificate) for r in results], axis=0).tolist()
        )
        route = first.route if options.noncrossing else Route.joined([r.route for r in results])
        rules = tuple(
            replace(report, text=f"{report.text} (quantile {level.options.quantile})")
            for level, result in zip(levels, results, strict=True)
            for report in level.rule_reports(result)
        )
    else:
        x, certificate, route = first.x[: design.width], first.certificate, first.route
        intercept = float(x[0]) if design.intercept else 0.0
        rules = levels[0].rule_reports(first)
    if training.partitions is not None:
        route = replace(route, passes=training.partitions.reader.passes)
    coef = x[..., int(design.intercept) : design.effect_columns.start] + 0.0  # never −0.0
    effects = x[..., design.effect_columns]
    if design.effects is not None:
        assert call.limits is not None
        effects = normalised(design.effects, effects, call.limits)
    return Model(
        intercept=intercept,
        coef=coef,
        objective=sum(result.objective for result in results),
        status=next((r.status for r in results if r.status != "optimal"), "optimal"),
        backend=first.backend,
        certificate=certificate,
        route=route,
        options=options,
        encoding=call.dataset.encoding,
        classes=training.classes,
        needs_offset="offset" in call.dataset.columns,
        rules=rules,
        request=call,
        gap=Result.joint_gap(results),
        redundant=_redundant(levels[0], first),
        effect_values=effects,
        is_ordered=options.noncrossing,
    )
