"""The best fit that uses at most so many groups of its variables."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.certifier import Certifier
from fitcore.certify.redundancy import with_repeats_made_exact
from fitcore.errors import SolveError
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.solve.auto import AUTO, HELPER
from fitcore.solve.diagnosis.conflict import Choices, require_feasible
from fitcore.solve.discrete.features import Features
from fitcore.solve.discrete.finish import finished
from fitcore.solve.discrete.incumbent import Incumbent, condensed
from fitcore.solve.discrete.leaps import is_least_squares, search_least_squares
from fitcore.solve.discrete.mixed_integer import searches_integers
from fitcore.solve.discrete.switches import search_switches
from fitcore.solve.discrete.tree import search_tree, select_forwards, select_from_full_fit
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result
from fitcore.solve.routing import Solver, on_first_able_backend
from fitcore.solve.settings import Settings
from fitcore.solve.unfinished import first_feasible, nothing_found
from fitcore.strategies.subsolver import NoOptimum

_SECONDS_FOR_THE_LEAST_FIT = 0.5


def solve_subset(features: Features, settings: Settings, labels: FormLabels, rule: str) -> Result:
    """The best subset, refitted and certified. `rule` is the limit as the user wrote it."""

    def work(solver: Solver) -> Result:
        best = Incumbent(gap=settings.gap)
        try:
            with suppress(OutOfTime):
                _search(solver, features, labels, best)
                if best.x is None and best.is_finished:
                    _explain(solver.auxiliary(), features, labels, rule)
        except NoOptimum:
            raise SolveError(f"{solver.name} found no optimum where there is one.") from None
        if best.x is None and features.required.sum() > features.limit:
            raise nothing_found()
        if best.x is None:
            _fit_without_choices(solver.auxiliary(), features, best)
        if best.x is None:
            fewest = features.settled(features.required)
            checked = first_feasible(solver.in_overtime(), Certifier(fewest), labels)
            best.offer(checked.point.x, checked.objective, fewest)
        assert best.x is not None
        settled = features.settled(features.needed_by(best.x))
        return finished(solver, features.form, settled, labels, best)

    return on_first_able_backend(features.form, settings, work)


def _fit_without_choices(solver: Solver, features: Features, best: Incumbent) -> None:
    """However late it is, a search should do as well as the intercept alone."""
    solver.settings = solver.settings.allowing(_SECONDS_FOR_THE_LEAST_FIT)
    with suppress(OutOfTime, NoOptimum, SolveError):
        if fit := features.fit(solver, features.required, None):
            best.offer(fit.point.x, fit.objective, features.form)


def _search(solver: Solver, features: Features, labels: FormLabels, best: Incumbent) -> None:
    form = with_repeats_made_exact(features.form) if solver.settings.as_stored else features.form
    # Condensing costs a few digits, and gains little while a rule runs over all the rows.
    n_ruled = sum(block.n_rows for block in form.blocks if block.loss.is_constraint)
    form = form.collected() if 2 * n_ruled >= form.n_rows else condensed(form)
    features = replace(features.past_required(), form=form)
    if features.limit < 0:
        best.conclude([])
    elif solver.settings.backend != AUTO and searches_integers(solver):
        helper = solver.auxiliary(HELPER)
        _find_a_start(helper, features, best)
        if best.x is not None:
            select_from_full_fit(helper, features, best)
            best.reopen(-np.inf)
            if not search_switches(solver, helper.in_overtime(), features, labels, best):
                best.reopen(-np.inf)
                search_tree(solver, features, best)
    elif is_least_squares(features.form):
        search_least_squares(solver, features, best)
    else:
        _find_a_start(solver, features, best)
        if not best.is_finished:
            best.reopen(-np.inf)
            search_tree(solver, features, best)


def _find_a_start(solver: Solver, features: Features, best: Incumbent) -> None:
    with suppress(OutOfTime):
        select_forwards(solver.in_overtime(), features, best)
    if best.x is None:
        search_tree(solver, features, best, any_will_do=True)


def _explain(solver: Solver, features: Features, labels: FormLabels, rule: str) -> None:
    def sparse_point(rules: Form) -> Array | None:
        best = Incumbent()
        search_tree(solver, replace(features, form=rules), best, any_will_do=True)
        if best.x is None and not best.is_finished:
            raise OutOfTime(None)
        return best.x

    require_feasible(solver, features.form, labels, Choices(sparse_point, f"with {rule}", rule))
    raise NoOptimum(is_infeasible=True)
