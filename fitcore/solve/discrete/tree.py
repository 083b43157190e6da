"""Best subset for any loss and rules, by branch and bound over continuous fits.

A branch forces some groups in and shuts some out. The fit on all that are not shut out bounds every
subset in the branch, so no coefficient needs a bound. The group that the fit would miss most is
then forced in, which changes no bound, or shut out, which raises it most.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, Mask
from fitcore.form.clock import OutOfTime
from fitcore.solve.discrete.features import Features
from fitcore.solve.discrete.incumbent import Incumbent
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum
from fitcore.strategies.working_sets import entry_penalties

_FAINT_RIDGE = 1e-12


@dataclass(slots=True)
class _SubsetBranch:
    forced: Mask
    allowed: Mask
    bound: float
    near: Array | None


def select_forwards(solver: Solver, features: Features, best: Incumbent) -> None:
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


def select_from_full_fit(solver: Solver, features: Features, best: Incumbent) -> None:
    """Try the groups that a fit on all of them would miss most, which may only work together."""
    everything = np.ones(features.count, bool)
    with suppress(NoOptimum, SolveError):
        if full := features.fit(solver, everything, None):
            order = np.argsort(-features.importance(full.point.x, everything))
            groups = np.isin(np.arange(features.count), order[: features.limit])
            if fit := features.fit(solver, groups, None):
                best.offer(fit.point.x, fit.objective, features.form)


def search_tree(
    solver: Solver, features: Features, best: Incumbent, *, any_will_do: bool = False
) -> None:
    """Improve `best` until it is proved or the time is up."""
    solver.note("branch and bound over subsets")
    everything = np.ones(features.count, bool)
    branches = [_SubsetBranch(~everything, everything, -np.inf, None)]
    with suppress(OutOfTime):
        while branches and not (any_will_do and best.x is not None):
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
        if fit := fit_or_infimum(solver, features, allowed, x):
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


def fit_or_infimum(
    solver: Solver, features: Features, groups: Mask, start: Array | None
) -> Checked | None:
    """The fit on a subset or, if that runs away, a point whose loss is next to the infimum.

    Such a subset is an error only if it turns out to be the best.
    """
    form = features.form
    try:
        return features.fit(solver, groups, start)
    except (NoOptimum, SolveError):
        if not form.smooth_blocks:
            raise
    ridge = _FAINT_RIDGE * features.spreads**2 / form.n_rows
    ridged = form.with_penalty(replace(form.penalty, l2=form.penalty.l2 + ridge))
    return replace(features, form=ridged).fit(solver, groups, None)
