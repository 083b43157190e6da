"""From the formulations of a fit to their results: by a solve, a search, or a solve a level."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Checked
from fitcore.certify.redundancy import redundant_variables
from fitcore.errors import InfeasibleError, InputError, SolveError
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.identification import blaming_what_categories_absorb
from fitcore.fitting.options import Options
from fitcore.fitting.training import Training
from fitcore.form.arrays import Array, Matrix, order_statistic
from fitcore.form.block import Block, Role
from fitcore.form.clock import OutOfTime, until
from fitcore.form.form import Point
from fitcore.form.losses import AT_MOST_ZERO
from fitcore.solve.driver import solve
from fitcore.solve.labels import FormLabels, Origin
from fitcore.solve.result import Result
from fitcore.solve.settings import Settings

_NEARLY = 1.0 - 1e-9
"""Stops a move short of a constraint, which rounding might otherwise carry it over."""


def solve_levels(
    levels: Sequence[Formulation], options: Options, settings: Settings
) -> list[Result]:
    """A result for each level. `options` are those of the whole fit."""
    first = levels[0]
    if options.max_features is not None:
        return [_best_subset(first, settings)]
    if options.family.levels:
        results = (_solve_together if options.noncrossing else _solve_apart)(levels, settings)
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


def _solve_apart(levels: Sequence[Formulation], settings: Settings) -> list[Result]:
    """From the middle level outwards, each started from its neighbour and reusing its sample."""
    order, results, bands = _in_order(levels), dict[int, Result](), dict[int, Any]()
    middle = len(order) // 2
    for place in (*range(middle, len(order)), *reversed(range(middle))):
        level, inner = levels[order[place]], place + (1 if place < middle else -1)
        start = None if place == middle else _shifted(results[order[inner]].x, level)
        fallbacks = partial(_with_best_intercepts, level, start)
        results[order[place]] = solve(
            level.form, settings, level, start, fallbacks=fallbacks, bands=bands
        )
    return [results[index] for index in range(len(levels))]


def _in_order(levels: Sequence[Formulation]) -> list[int]:
    return sorted(range(len(levels)), key=lambda index: levels[index].quantile)


def _shifted(x: Array | None, level: Formulation) -> Array | None:
    """x with its intercept moved to this level of its residuals."""
    if x is None or not level.training.design.intercept:
        return x
    errors = level.form.data[0].sample(2000).residual(x)
    shifted = x.copy()
    shifted[0] -= order_statistic(errors, 1.0 - level.quantile)
    return shifted


def _with_best_intercepts(level: Formulation, x: Array | None) -> list[Array]:
    """The intercept alone, and then x, each with the intercept that is best for this level."""
    training = level.training
    if not training.design.intercept or training.partitions is not None:
        return []
    points = [np.zeros(level.form.n_variables), *([] if x is None else [x.copy()])]
    for point in points:
        point[0] = 0.0
        left = -level.form.data[0].residual(point)
        share = level.quantile
        point[0] = np.quantile(left, share, method="inverted_cdf", weights=training.weights)
    return points


def _solve_together(levels: Sequence[Formulation], settings: Settings) -> list[Result]:
    """No level's fit may lie above a higher level's on any training row."""
    joint, apart = Joint(levels), _solve_apart(levels, settings)
    start = np.concatenate([part.x for part in apart])
    result = solve(joint.form, settings, joint, start, fallbacks=partial(joint.uncrossed, start))
    if result.status != "optimal":  # the levels can do no better together than apart
        bound = max(result.bound, sum(part.bound for part in apart))
        result = replace(result, checked=result.checked.with_bound(bound))
    return [joint.part(result, index) for index in range(len(levels))]


def _at_most_zero(mapping: Matrix, rows: Training) -> list[Block]:
    return [Block(rows.design.through(mapping), 0.0, AT_MOST_ZERO, Role.ROW_RULE)]


class Joint(FormLabels):
    """The levels' forms side by side, then a block of constraints for each neighbouring pair."""

    def __init__(self, levels: Sequence[Formulation]) -> None:
        self.levels, first = levels, levels[0].form
        self.size, self.n_blocks = first.n_variables, len(first.blocks)
        blocks = [
            block.through(self._place(index, self.size))
            for index, level in enumerate(levels)
            for block in level.form.blocks
        ]
        training = levels[0].training
        design = training.design
        for below, above in pairwise(_in_order(levels)):
            difference = self._place(below, design.width) - self._place(above, design.width)
            blocks += training.blocks(partial(_at_most_zero, difference))
        self.form = first.beside((level.form for level in levels[1:]), blocks)

    def _place(self, index: int, count: int) -> Matrix:
        """The map from all the variables to the first `count` of one level."""
        return sparse.eye_array(count, self.size * len(self.levels), k=index * self.size).tocsr()

    def uncrossed(self, apart: Array) -> list[Array]:
        """Fits that do not cross: flat ones, parallel ones, and those moved towards `apart`."""
        order = _in_order(self.levels)
        middle = apart.reshape(len(order), -1)[order[len(order) // 2]]
        fits = [_with_best_intercepts(level, middle) for level in self.levels]
        if not fits[0]:
            return [np.tile(middle, len(order))]
        flat, parallel = (np.concatenate(points) for points in zip(*fits, strict=True))
        share = 1.0
        for block in self.form.blocks[self.n_blocks * len(order) :]:
            room, crossing = -block.residual(parallel), block.residual(apart)
            rows = crossing > 0.0
            share = min(share, (room[rows] / (room[rows] + crossing[rows])).min(initial=1.0))
        return [flat, parallel, parallel + _NEARLY * share * (apart - parallel)]

    def part(self, result: Result, index: int) -> Result:
        columns = slice(index * self.size, (index + 1) * self.size)
        duals = result.checked.point.duals[index * self.n_blocks : (index + 1) * self.n_blocks]
        form, point = self.levels[index].form, Point(result.x[columns], duals)
        whole, objective = result.checked, form.objective(point.x)
        excess, tolerance = whole.objective - whole.bound, whole.tolerance
        shares = objective - excess / len(self.levels), tolerance / len(self.levels)
        checked = Checked(point, objective, whole.certificate, whole.gradient[columns], *shares)
        redundant = result.redundant[result.redundant < self.size]
        return replace(result, form=form, checked=checked, redundant=redundant)

    def variable(self, column: int) -> str | None:
        return self.levels[0].variable(column % self.size)

    def bound(self, column: int, upper: bool) -> Origin | None:
        return self.levels[0].bound(column % self.size, upper)

    def row(self, block_index: int, row: int) -> Origin | None:
        if block_index >= self.n_blocks * len(self.levels):
            return Origin("noncrossing", row)
        return self.levels[0].row(block_index % self.n_blocks, row)
