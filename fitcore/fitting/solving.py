"""From the formulations of a fit to their results: by a solve, a search, or a solve a level."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.redundancy import redundant_variables
from fitcore.errors import InfeasibleError, InputError, SolveError
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.identification import blaming_what_categories_absorb
from fitcore.fitting.options import Options
from fitcore.fitting.quantiles import solve_apart, solve_together
from fitcore.form.clock import OutOfTime, until
from fitcore.solve.driver import solve
from fitcore.solve.result import Result
from fitcore.solve.settings import Settings


def solve_levels(
    levels: Sequence[Formulation], options: Options, settings: Settings
) -> list[Result]:
    """A result for each level. `options` are those of the whole fit."""
    first = levels[0]
    if options.max_features is not None:
        return [_best_subset(first, settings)]
    if options.family.levels:
        results = (solve_together if options.noncrossing else solve_apart)(levels, settings)
    else:
        result = solve(first.form, settings, first, first.start)
        results = [_without_hidden_repeats(first, result, settings)]
    return blaming_what_categories_absorb(first, results)


def _best_subset(formulation: Formulation, settings: Settings) -> Result:
    from fitcore.solve.discrete.features import Features
    from fitcore.solve.discrete.subset import solve_subset

    options, form = formulation.options, formulation.form
    encoding, limit = formulation.training.dataset.encoding, options.max_features
    assert limit is not None
    kept = encoding.terms_named(options.keep, "keep")
    if len(kept) > limit:
        raise InputError(
            f"keep names {len(kept)} features, but max_features={limit} counts them too."
        )
    if limit >= len(encoding.terms):
        return solve(form, settings, formulation, formulation.start)
    group_of, first = np.full(form.n_variables, -1), int(encoding.intercept)
    optional = [term for index, term in enumerate(encoding.terms) if index not in kept]
    for group, (_, columns) in enumerate(optional):
        group_of[first + columns.start : first + columns.stop] = group
    features = Features(form, group_of, limit - len(kept))
    return solve_subset(features, settings, formulation, f"max_features={limit}")


def _without_hidden_repeats(level: Formulation, result: Result, settings: Settings) -> Result:
    """The fit without the columns that are redundant but for the rules, if no rule binds in it.

    A copy of a column that a rule names is not redundant if the rule binds, since it evades the
    rule. Whether the rule binds is known only after a fit.
    """
    form = level.form
    if level.rules is None or form.has_integers or not settings.as_stored:
        return result
    if not (result.checked.has_cancellation and result.status == "optimal"):  # no sign of a repeat
        return result
    with suppress(OutOfTime, InfeasibleError, SolveError), until(settings.deadline):
        unruled = Formulation(level.training, replace(level.options, constraints=())).form
        repeats = redundant_variables(unruled, as_stored=True)
        repeats = repeats[level.unruled_variables(form)[repeats]]
        if np.setdiff1d(repeats, result.redundant).size:
            fewer = solve(form.held_at_zero(repeats), settings, level, level.start)
            fewer = replace(fewer, form=form, redundant=np.union1d(repeats, fewer.redundant))
            if _is_unhindered(level, fewer):
                return fewer
    return result


def _is_unhindered(level: Formulation, result: Result) -> bool:
    return result.status == "optimal" and not any(r.binds for r in level.rule_reports(result))
