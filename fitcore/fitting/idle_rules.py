"""Redundant columns that a rule hides, though it holds nothing back.

A copy of a column that a rule names is not redundant if the rule binds, since it evades the rule.
Whether the rule binds is known only after a fit.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.redundancy import redundant_variables
from fitcore.errors import InfeasibleError, SolveError
from fitcore.fitting.formulation import Formulation
from fitcore.form.arrays import Mask
from fitcore.form.clock import OutOfTime, until
from fitcore.form.form import Form
from fitcore.reductions.basis import free_variables
from fitcore.solve.driver import solve_quietly
from fitcore.solve.result import Result
from fitcore.solve.settings import Settings


def without_hidden_repeats(level: Formulation, result: Result, settings: Settings) -> Result:
    """The fit without the columns that are redundant but for the rules, if no rule binds in it."""
    form = level.form
    if level.rules is None or form.has_integers or not settings.as_stored:
        return result
    if not (result.checked.has_cancellation and result.status == "optimal"):  # no sign of a repeat
        return result
    with suppress(OutOfTime, InfeasibleError, SolveError), until(settings.deadline):
        unruled = Formulation(level.training, replace(level.options, constraints=())).form
        repeats = redundant_variables(unruled, as_stored=True)
        repeats = repeats[_is_unnamed(level.rules.form)[repeats]]
        if np.setdiff1d(repeats, result.redundant).size:
            fewer = solve_quietly(form.held_at_zero(repeats), settings, level, level.start)
            fewer = replace(fewer, form=form, redundant=np.union1d(repeats, fewer.redundant))
            if _is_unhindered(level, fewer):
                return fewer
    return result


def _is_unnamed(rules: Form) -> Mask:
    is_free = free_variables(rules)
    for block in rules.blocks:
        is_free &= block.design.magnitudes().rmatvec(np.ones(block.n_rows)) == 0.0
    return is_free


def _is_unhindered(level: Formulation, result: Result) -> bool:
    return result.status == "optimal" and not any(r.binds for r in level.rule_reports(result))
