"""`fit`: a table, a loss and some rules in; a certified model out."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Unpack

import numpy as np

from fitcore.certify.certificate import Certificate
from fitcore.data.table import listing
from fitcore.errors import explains_memory_errors, warn
from fitcore.fitting.formulation import Formulation, training_rows
from fitcore.fitting.idle_rules import without_hidden_repeats
from fitcore.fitting.model import Model
from fitcore.fitting.options import Keywords, Options, Penalty, Request, request
from fitcore.fitting.quantiles import solve_apart, solve_together
from fitcore.fitting.subset import solve_best_subset
from fitcore.form.arrays import Array
from fitcore.form.threads import own_threads
from fitcore.solve import Result, Route, solve


@own_threads()
@explains_memory_errors
def fit(X: object, y: object = None, *, l1: Penalty = 0.0, **keywords: Unpack[Keywords]) -> Model:
    """Minimise weighted mean loss + l1·Σ|coef| + (l2/2)·Σcoef², and certify the answer.

    Args:
        X: An array or sparse matrix of shape (rows, features), or a table. A Dask frame or array
            is read a partition at a time, and need not fit in memory.
        y: The target: a vector or, with a table, a column's name or a formula.
        loss: "absolute" (the default), "quantile", "minimax", "squared", "huber",
            "epsilon_insensitive", "hinge", "squared_hinge", "logistic" or "poisson".
        quantile: One level or a list, for quantile loss. The default is 0.5.
        delta: Where Huber loss turns linear. The default is 1.345 × a robust residual scale.
        epsilon: The error that epsilon-insensitive loss forgives.
        l1, l2: Penalties on the coefficients, never the intercept: a number, or one a feature.
        standardize: Apply the penalties as if every column had a standard deviation of 1.
        positive: The label that is coded +1. The default is the later in sorted order.
        constraints: Rules such as "price <= 0", or a function from `coef` to constraints.
        noncrossing: Fit a list of quantiles so that they do not cross on the training rows.
        max_features: Find the best fit that uses at most so many features. A category is one.
        keep: The names of features that must be among those.
        weights, offset: A vector or a column's name. The offset is added to each prediction.
        groups: A vector or a column's name that says which rows belong together. It leaves the
            fit alone, but standard errors are clustered by it and folds keep groups whole.
        intercept: Whether to fit one.
        features, drop: The columns of a table to use, or to leave out.
        missing: "error", or "drop" to leave out rows with missing cells.
        pairs: Replace the features by all their pairwise products.
        train_rows: Fit to the first so many rows, and score the rest as `model.test`.
        backend: "auto", "native", "highs", "scip", "pulp" or "cvxpy", or "name:variant".
        time_limit: Seconds for the whole call.
        gap: Let a search over subsets or integers stop once it is proved this close, such as 0.01
            for 1% of the objective. The status is then "within_gap".
        reduce: False hands the solver the whole problem, with nothing screened or compressed.
        options: The named solver's own options.
        verbose: Let the solver print its log.
    """
    return fit_request(request(X, y, {"l1": l1, **keywords}))


def fit_request(call: Request, *, quiet: bool = False) -> Model:
    """Fit a checked call. `quiet` leaves out warnings about the data, as refits of it should."""
    training, options = training_rows(call.dataset, call.options)
    levels = [Formulation(training, level) for level in options.levels]
    first = levels[0]
    if isinstance(options.quantile, tuple):
        results = (solve_together if options.noncrossing else solve_apart)(levels, call.settings)
    elif options.max_features is not None:
        results = [solve_best_subset(first, call.settings)]
    else:
        result = solve(first.form, call.settings, first, first.start)
        results = [without_hidden_repeats(first, result, call.settings)]
    if not quiet:
        warn_about_data(call, first, results[0])
    return model_of(call, options, levels, results)


def warn_about_data(call: Request, formulation: Formulation, result: Result) -> None:
    if call.dataset.dropped:
        warn(str(call.dataset.dropped))
    if result.redundant.size:
        names = [name for column in result.redundant if (name := formulation.variable(column))]
        warn(
            f"Redundant columns, which are zero or repeat what earlier ones say: {listing(names)}. "
            "Their coefficients are 0; other choices fit equally well."
        )


def model_of(
    call: Request, options: Options, levels: Sequence[Formulation], results: Sequence[Result]
) -> Model:
    training, first = levels[0].training, results[0]
    design = training.design
    intercept: float | Array
    if isinstance(options.quantile, tuple):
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
    return Model(
        intercept=intercept,
        coef=x[..., int(design.intercept) :] + 0.0,  # which also turns −0.0 into 0.0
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
    )
