"""The best fit that uses at most so many groups of its variables.

For any loss and rules, this is a branch and bound over continuous fits. A branch forces some groups
in and shuts some out. The fit on all that are not shut out bounds every subset in the branch, so no
coefficient needs a bound. The group that the fit would miss most is then forced in, which changes
no bound, or shut out, which raises it most.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.certify.certifier import Certifier
from fitcore.certify.redundancy import with_repeats_made_exact
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, Mask
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.solve.auto import AUTO, HELPER
from fitcore.solve.diagnosis.conflict import Choices, require_feasible
from fitcore.solve.discrete.features import Features
from fitcore.solve.discrete.incumbent import Incumbent, finished
from fitcore.solve.discrete.leaps import is_least_squares, search_least_squares
from fitcore.solve.discrete.mixed_integer import searches_integers
from fitcore.solve.discrete.subproblems import condensed
from fitcore.solve.discrete.switches import search_switches
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result
from fitcore.solve.routing import Solver, on_first_able_backend
from fitcore.solve.settings import Settings
from fitcore.solve.unfinished import first_feasible, nothing_found
from fitcore.strategies.subsolver import NoOptimum
from fitcore.strategies.working_sets import entry_penalties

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
    n_ruled = sum(block.n_rows for block in form.constraints)
    form = form.collected() if 2 * n_ruled >= form.n_rows else condensed(form)
    features = replace(features.past_required(), form=form)
    if features.limit < 0:
        best.conclude([])
    elif solver.settings.backend != AUTO and searches_integers(solver):
        helper = solver.auxiliary(HELPER)
        _find_a_start(helper, features, best)
        if best.x is not None:
            _select_from_full_fit(helper, features, best)
            best.reopen(-np.inf)
            if not search_switches(solver, helper.in_overtime(), features, labels, best):
                best.reopen(-np.inf)
                _search_tree(solver, features, best)
    elif is_least_squares(features.form):
        search_least_squares(solver, features, best)
    else:
        _find_a_start(solver, features, best)
        if not best.is_finished:
            best.reopen(-np.inf)
            _search_tree(solver, features, best)


def _find_a_start(solver: Solver, features: Features, best: Incumbent) -> None:
    with suppress(OutOfTime):
        _select_forwards(solver.in_overtime(), features, best)
    if best.x is None:
        _search_tree(solver, features, best, first_feasible_only=True)


def _explain(solver: Solver, features: Features, labels: FormLabels, rule: str) -> None:
    def sparse_point(rules: Form) -> Array | None:
        best = Incumbent()
        _search_tree(solver, replace(features, form=rules), best, first_feasible_only=True)
        return best.point_if_any()

    require_feasible(solver, features.form, labels, Choices(sparse_point, f"with {rule}", rule))
    raise NoOptimum(is_infeasible=True)


@dataclass(slots=True)
class _SubsetBranch:
    forced: Mask
    allowed: Mask
    bound: float
    near: Array | None


def _select_forwards(solver: Solver, features: Features, best: Incumbent) -> None:
    """Add the group that the loss pulls at hardest, until there are enough."""
    groups, x = np.zeros(features.count, bool), None
    with suppress(NoOptimum, SolveError):
        while groups.sum() <= features.limit and (fit := features.fit(solver, groups, x)):
            x = fit.point.x
            best.offer(x, fit.objective, features.form)
            form, spreads = features.form, features.spreads
            in_spreads = form.with_penalty(replace(form.penalty, l1=spreads))
            pulls = entry_penalties(in_spreads, form.gradient(fit.point))
            scores = features.totals(np.maximum(pulls - form.penalty.l1 / spreads, 0.0))
            if groups.all():
                return
            groups[np.where(groups, -1.0, scores).argmax()] = True


def _select_from_full_fit(solver: Solver, features: Features, best: Incumbent) -> None:
    """Try the groups that a fit on all of them would miss most, which may only work together."""
    everything = np.ones(features.count, bool)
    with suppress(NoOptimum, SolveError):
        if full := features.fit(solver, everything, None):
            order = np.argsort(-features.importance(full.point.x, everything))
            groups = np.isin(np.arange(features.count), order[: features.limit])
            if fit := features.fit(solver, groups, None):
                best.offer(fit.point.x, fit.objective, features.form)


def _search_tree(
    solver: Solver, features: Features, best: Incumbent, *, first_feasible_only: bool = False
) -> None:
    """Improve `best` until it is proved or the time is up."""
    solver.note("branch and bound over subsets")
    everything = np.ones(features.count, bool)
    branches = [_SubsetBranch(~everything, everything, -np.inf, None)]
    with suppress(OutOfTime):
        while branches and not (first_feasible_only and best.x is not None):
            solver.check_clock(None)
            branches[-1:] = _children(solver, features, branches[-1], best)
    best.conclude([branch.bound for branch in branches])


def _children(
    solver: Solver, features: Features, branch: _SubsetBranch, best: Incumbent
) -> list[_SubsetBranch]:
    if best.discards(branch.bound):
        return []
    forced, allowed, bound, x = branch.forced.copy(), branch.allowed, branch.bound, branch.near
    if allowed.sum() <= features.limit:
        if fit := features.fit_or_infimum(solver, allowed, x):
            _offer(best, features, fit)
        return []
    # With many columns, classes may be separated though no small subset separates them.
    with suppress(NoOptimum, SolveError):
        fit = features.fit(solver, allowed, x)
        if fit is None or best.discards_fit(fit):
            return []
        bound, x = max(bound, fit.bound), fit.point.x
        if features.used_by(x).sum() <= features.limit:
            _offer(best, features, fit)
            return []

    importance = features.importance(np.ones(features.group_of.size) if x is None else x, allowed)
    candidates = (allowed & ~forced).nonzero()[0]
    children = []
    for group in candidates[np.argsort(-importance[candidates])][: features.limit - forced.sum()]:
        without = allowed.copy()
        without[group] = False
        children.append(_SubsetBranch(forced.copy(), without, bound, x))
        forced[group] = True
    return [*children, _SubsetBranch(forced, forced, bound, x)]


def _offer(best: Incumbent, features: Features, fit: Checked) -> None:
    """Close a branch whose best subset is known."""
    best.offer(fit.point.x, fit.objective, features.form)
    best.discards_fit(fit)
