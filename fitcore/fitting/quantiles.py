"""A list of quantiles: each started from its neighbour, and those that cross solved jointly."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Checked
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.training import Training
from fitcore.form.arrays import Array, Mask, Matrix, order_statistic
from fitcore.form.block import Block, Role
from fitcore.form.form import Point
from fitcore.form.losses import AT_MOST_ZERO
from fitcore.solve.driver import solve
from fitcore.solve.labels import FormLabels, Origin
from fitcore.solve.result import Result, Route
from fitcore.solve.settings import Settings

_NEARLY = 1.0 - 1e-9
"""Stops a move short of a constraint, which rounding might otherwise carry it over."""


def solve_apart(levels: Sequence[Formulation], settings: Settings) -> list[Result]:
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


def solve_together(levels: Sequence[Formulation], settings: Settings) -> list[Result]:
    """No level's fit may lie above a higher level's on any training row.

    Runs of neighbouring levels are joined only where they cross. Each run is optimal with the rules
    between runs left out, so once those hold too, all are optimal together.
    """
    order = _in_order(levels)
    ordered, results = [levels[k] for k in order], solve_apart(levels, settings)
    results = apart = [results[k] for k in order]
    routes, is_joined = [result.route for result in apart], np.zeros(len(order) - 1, bool)
    while all(result.status == "optimal" for result in results):
        if not (crosses := _crossings(ordered[0].training, results) & ~is_joined).any():
            break
        is_joined |= crosses
        for first, stop in pairwise([0, *(np.flatnonzero(~is_joined) + 1), len(order)]):
            if crosses[first : stop - 1].any():
                run = _solve_run(
                    ordered[first:stop], results[first:stop], apart[first:stop], settings
                )
                results = [*results[:first], *run, *results[stop:]]
                routes.append(run[0].route)
    else:  # the time is up, and this picks the best fit in which no levels cross
        results = _solve_run(ordered, results, apart, settings)
    route = Route.joined(routes)
    return [replace(results[k], route=route) for k in np.argsort(order)]


def _crossings(training: Training, results: list[Result]) -> Mask:
    """For each neighbouring pair, whether the lower lies above the higher on some row."""
    x = np.array([result.x[: training.design.width] for result in results])

    def of_piece(piece: Block) -> Mask:
        rises = piece.design.matvec(np.diff(x, axis=0))
        pairs: Mask = rises.min(axis=1, initial=0.0) < 0.0
        for pair in pairs.nonzero()[0]:
            rows = (rises[pair] < 0.0).nonzero()[0]
            rounding = piece.take(rows).rounding(np.abs(x[pair]) + np.abs(x[pair + 1]))
            pairs[pair] = (rises[pair, rows] < -rounding).any()
        return pairs

    (rows,) = training.blocks(lambda part: [Block(part.design, 0.0, AT_MOST_ZERO, Role.ROW_RULE)])
    return np.asarray(np.any(rows.scan(of_piece), axis=0))


def _solve_run(
    levels: Sequence[Formulation], starts: list[Result], apart: list[Result], settings: Settings
) -> list[Result]:
    joint, start = Joint(levels), np.concatenate([result.x for result in starts])
    redundant = reduce(np.intersect1d, (result.redundant for result in apart))
    held = np.add.outer(joint.size * np.arange(len(levels)), redundant).ravel()
    fallbacks = partial(joint.uncrossed, start)
    form = joint.form.held_at_zero(held)
    result = solve(form, settings, joint, start, fallbacks=fallbacks, is_restart=True)
    if result.status != "optimal":  # the levels can do no better together than apart
        bound = max(result.bound, sum(part.bound for part in apart))
        result = replace(result, checked=result.checked.with_bound(bound))
    return [replace(joint.part(result, k), redundant=redundant) for k in range(len(levels))]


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
        return replace(result, form=form, checked=checked)

    def variable(self, column: int) -> str | None:
        return self.levels[0].variable(column % self.size)

    def bound(self, column: int, upper: bool) -> Origin | None:
        return self.levels[0].bound(column % self.size, upper)

    def row(self, block_index: int, row: int) -> Origin | None:
        if block_index >= self.n_blocks * len(self.levels):
            return Origin("noncrossing", row)
        return self.levels[0].row(block_index % self.n_blocks, row)
