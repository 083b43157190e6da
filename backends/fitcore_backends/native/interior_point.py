"""Mehrotra's predictor–corrector method for any piecewise rows.

For r = a·x − b and a slope u between `lower` and `upper`, the optimum satisfies

    linear + l2·x + Aᵀu = 0,    r = softness·u + above − below,
    above·(upper − u) = 0,      below·(u − lower) = 0.

The method keeps the last two products near a common μ and drives μ to 0. Eliminating all that
belongs to a row leaves one system in x and u. L1 penalties and bounds are rows that select one
variable, so they add only to its curvature. An equality is a row with two infinite slopes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fitcore.form.arrays import Array, Indices, largest, stack_rows
from fitcore.form.clock import OutOfTime, require_time
from fitcore.form.form import Form
from fitcore.form.losses import Piecewise
from fitcore.reductions.programs import RowTable, point_from_slopes
from fitcore.solve.backend import Answer, Controls, SolverStatus
from fitcore_backends.native import newton_system
from fitcore_backends.native.finishing import settle, snap
from fitcore_backends.native.jit import WORK_BETWEEN_CHECKS, entry, inner
from fitcore_backends.native.linear_algebra import copy, dot
from fitcore_backends.native.newton_system import System, add_product, add_transposed
from fitcore_backends.native.structure import Damping, plan_for

_MOST_ITERATIONS = 150
_TOLERANCE = 1e-10
_ROUNDING, _EXACT = 2e-15, 1e-13
"""With a sparse factor, the method goes on to rounding, since that is quicker than polishing."""
_ACCEPTABLE, _NEARLY_SOLVED = 1e-7, 1e-6  # errors that polishing can finish; that rule out a ray
_PATIENCE, _PATIENCE_IF_ACCEPTABLE = 25.0, 2.0  # iterations without a better point
_DIVERGED_SLOPES, _DIVERGED_X = 1e20, 1e24  # squared norms that show a dual or a primal ray
_REFINED = 1e-9
"""The share of its right-hand side by which a step may miss."""
_RUNNING, _SOLVED, _STALLED, _INFEASIBLE, _UNBOUNDED = range(5)
_STATUSES: dict[int, SolverStatus] = {
    _RUNNING: "inaccurate",
    _SOLVED: "optimal",
    _STALLED: "inaccurate",
    _INFEASIBLE: "infeasible",
    _UNBOUNDED: "unbounded",
}

# The rows of the working array. A side whose slope is infinite has part 0 and room 1 throughout.
_SLOPE, _ABOVE, _BELOW, _UPPER_ROOM, _LOWER_ROOM, _HAS_UPPER, _HAS_LOWER = range(7)
_RESIDUAL, _GIVE, _TARGET_ABOVE, _TARGET_BELOW, _D_SLOPE, _D_ABOVE, _D_BELOW, _BEST = range(7, 15)


class _RowProblem(NamedTuple):
    system: System
    damping: Damping
    tolerance: float
    imbalance: float
    """How much larger than their slacks the constraints' first slopes are."""
    selected: Indices
    offset: Array
    lower: Array
    upper: Array
    softness: Array
    linear: Array
    l2: Array
    is_linear: bool


def solve(form: Form, controls: Controls) -> Answer:
    table, selected = RowTable.of(form := _with_squares_as_ridge(whole := form), with_bounds=True)
    matrices = [block.design.matrix for block in form.blocks] or [np.zeros((0, form.n_variables))]
    system, damping, cost, rows = plan_for(stack_rows(matrices), not form.free_variables.any())
    tolerance, imbalance = _TOLERANCE, 1.0
    if rows is not None:  # along a chain of constraints the slopes add up
        tolerance, imbalance = _ROUNDING, 1.0 if selected.size else table.offset.size**0.5
    numbers = table.offset, table.lower, table.upper, table.softness, form.linear, form.penalty.l2
    problem = _RowProblem(system, damping, tolerance, imbalance, selected, *numbers, form.is_linear)
    # From a start far off a small μ allows only tiny steps, but a large one takes longer to shrink.
    first_mu = max(largest(np.abs(form.linear)), 1.0) if form.constraints else 1.0
    for mu in (first_mu, 1e4 * first_mu):
        status, x, slopes, error = _run(problem, controls, mu, cost + 1.0)
        if status == "time_limit":
            return Answer(status, whole.point(x))
        if error < _ACCEPTABLE:
            break
    if error <= _TOLERANCE:
        status = "optimal"
    if rows is not None and error <= _EXACT and snap(table, selected, x, slopes):
        status = "exact"
        if not selected.size and not form.penalty.l2.all():  # a ridge can absorb what is left
            settle(system, rows, form, table, x, slopes)
    return Answer(status, point_from_slopes(whole, x, slopes, only_kinked=True))


def _with_squares_as_ridge(form: Form) -> Form:
    """Squared rows of one entry each, as in smoothing, are only a ridge about their targets."""
    if not form.blocks or not (block := form.blocks[-1]).loss.is_square:
        return form
    matrix, size = block.design.matrix, form.n_variables
    if getattr(matrix, "format", None) != "csr" or (np.diff(matrix.indptr) != 1).any():
        return form
    assert isinstance(block.loss, Piecewise)
    pulls = matrix.data / block.loss.softness
    l2 = form.penalty.l2 + np.bincount(matrix.indices, pulls * matrix.data, size)
    linear = form.linear - np.bincount(matrix.indices, pulls * block.offset, size)
    return replace(
        form, blocks=form.blocks[:-1], linear=linear, penalty=replace(form.penalty, l2=l2)
    )


def _run(
    problem: _RowProblem, controls: Controls, mu: float, cost: float
) -> tuple[SolverStatus, Array, Array, float]:
    """The verdict, and the best x with its slopes and error."""
    x, best_x = controls.start.copy(), controls.start.copy()
    work, progress = np.empty((_BEST + 1, problem.offset.size)), np.array([np.inf, 0.0])
    between_checks = int(WORK_BETWEEN_CHECKS / cost) + 1
    for first in range(0, _MOST_ITERATIONS, between_checks):
        try:
            require_time(2.0 * cost)
        except OutOfTime:
            return "time_limit", best_x, work[_BEST], progress[0]
        last = min(first + between_checks, _MOST_ITERATIONS)
        outcome = _iterate(problem, mu, x, best_x, work, progress, first, last)
        if outcome != _RUNNING:
            break
        if controls.seconds_left <= 0.0:
            return "time_limit", best_x, work[_BEST], progress[0]
    return _STATUSES[outcome], best_x, work[_BEST], progress[0]


@entry
def _iterate(
    problem: _RowProblem,
    first_mu: float,
    x: Array,
    best_x: Array,
    work: Array,
    progress: Array,
    first: int,
    last: int,
) -> int:
    """Run some iterations. `progress` holds the least error so far and the iterations since."""
    gradient, step, curvature = np.empty(x.size), np.empty(x.size), np.empty(x.size)
    if first == 0:
        _start(problem, first_mu, x, work)
    for iteration in range(first, last):
        mu, error, outcome = _measure(problem, x, work, gradient)
        progress[1] += 1.0
        if error < progress[0]:
            progress[0], progress[1] = error, 0.0
            copy(x, best_x)
            copy(work[_SLOPE], work[_BEST])
        if outcome != _RUNNING:
            return outcome if outcome == _SOLVED or progress[0] > _NEARLY_SOLVED else _STALLED
        patience = _PATIENCE_IF_ACCEPTABLE if progress[0] < _ACCEPTABLE else _PATIENCE
        if progress[1] > patience or np.isnan(error):
            return _STALLED

        # With only equalities there are no products, and each step refines the first.
        if mu or iteration == first:
            _factorise(problem, work, curvature)
        else:
            work[_TARGET_ABOVE : _TARGET_BELOW + 1].fill(0.0)
        primal, dual = _direction(problem, work, curvature, gradient, step)
        if mu:
            _set_corrector(work, mu, primal, dual)
            primal, dual = _direction(problem, work, curvature, gradient, step)
        # Short steps mean that the point is badly centred, and going near the boundary keeps it so.
        fraction = 0.9 + 0.0999 * min(primal, dual, 1.0)
        _move(x, work, step, min(fraction * primal, 1.0), min(fraction * dual, 1.0))
    return _RUNNING


@inner
def _add_product(problem: _RowProblem, x: Array, rows: Array) -> None:
    """rows += A·x."""
    first = rows.size - problem.selected.size
    add_product(problem.system, x, rows)
    for k in range(problem.selected.size):
        rows[first + k] += x[problem.selected[k]]


@inner
def _add_transposed_product(problem: _RowProblem, rows: Array, x: Array) -> None:
    """x += Aᵀ·rows."""
    first = rows.size - problem.selected.size
    add_transposed(problem.system, rows, x)
    for k in range(problem.selected.size):
        x[problem.selected[k]] += rows[first + k]


@inner
def _start(problem: _RowProblem, mu: float, x: Array, work: Array) -> None:
    """A point at which every product equals μ, however large some residuals are."""
    residual, reach = work[_RESIDUAL], np.sqrt(mu) / problem.imbalance
    for i in range(residual.size):
        residual[i] = -problem.offset[i]
    _add_product(problem, x, residual)
    for i in range(residual.size):
        r, lower, upper = residual[i], problem.lower[i], problem.upper[i]
        has_upper, has_lower = upper < np.inf, lower > -np.inf
        upper_room = lower_room = 1.0
        if has_upper and has_lower:
            pull = 0.5 * abs(r) * (upper - lower) / mu
            near = (upper - lower) / (1.0 + pull + np.sqrt(1.0 + pull * pull))
            far = upper - lower - near
            upper_room, lower_room = (near, far) if r > 0.0 else (far, near)
        elif has_upper:
            upper_room = mu / (max(r, 0.0) + reach)
        elif has_lower:
            lower_room = mu / (max(-r, 0.0) + reach)
        slope = lower + lower_room if has_lower else upper - upper_room if has_upper else 0.0
        work[_SLOPE, i], work[_UPPER_ROOM, i], work[_LOWER_ROOM, i] = slope, upper_room, lower_room
        work[_HAS_UPPER, i], work[_HAS_LOWER, i] = has_upper, has_lower
        work[_ABOVE, i], work[_BELOW, i] = has_upper * mu / upper_room, has_lower * mu / lower_room


@inner
def _measure(
    problem: _RowProblem, x: Array, work: Array, gradient: Array
) -> tuple[float, float, int]:
    """Fill in the optimality conditions' residuals. Returns μ, their size, and the verdict."""
    slope, above, below, residual = work[_SLOPE], work[_ABOVE], work[_BELOW], work[_RESIDUAL]
    products = n_products = slope_size = 0.0
    for i in range(slope.size):
        residual[i] = below[i] - above[i] - problem.softness[i] * slope[i] - problem.offset[i]
        products += above[i] * work[_UPPER_ROOM, i] + below[i] * work[_LOWER_ROOM, i]
        n_products += work[_HAS_UPPER, i] + work[_HAS_LOWER, i]
        slope_size += slope[i] * slope[i]
    _add_product(problem, x, residual)
    for j in range(x.size):
        gradient[j] = problem.linear[j] + problem.l2[j] * x[j]
    _add_transposed_product(problem, slope, gradient)

    residual_size = gradient_size = x_size = 0.0
    for i in range(slope.size):
        residual_size += (residual[i] / (1.0 + abs(problem.offset[i]))) ** 2
    for j in range(x.size):
        gradient_size += gradient[j] * gradient[j]
        x_size += x[j] * x[j]
    mu = products / max(n_products, 1.0)
    primal_error = np.sqrt(residual_size / (slope.size + x_size + 1.0))
    # Under a weak penalty a fit that is nearly perfect has slopes far below 1.
    slope_unit = min(np.sqrt(slope_size / (slope.size + 1.0)) * 3.0 + 1e-4, 1.0)
    dual_error = np.sqrt(gradient_size / (slope.size + slope_size + 1.0))
    error = max(mu / slope_unit, 0.1 * primal_error, 0.1 * dual_error / slope_unit)
    if error <= problem.tolerance:
        return mu, error, _SOLVED
    if slope_size > _DIVERGED_SLOPES and primal_error > 1e-8:
        return mu, error, _INFEASIBLE
    return mu, error, _UNBOUNDED if x_size > _DIVERGED_X else _RUNNING


@inner
def _factorise(problem: _RowProblem, work: Array, curvature: Array) -> None:
    """Factorise the Newton system, and aim every product at 0 for the predictor."""
    give, first = work[_GIVE], work.shape[1] - problem.selected.size
    for i in range(give.size):
        above, below = work[_ABOVE, i], work[_BELOW, i]
        give[i] = above / work[_UPPER_ROOM, i] + below / work[_LOWER_ROOM, i] + problem.softness[i]
        give[i] += problem.damping.rows
        work[_TARGET_ABOVE, i], work[_TARGET_BELOW, i] = -above, -below
    for j in range(curvature.size):
        curvature[j] = problem.l2[j] + problem.damping.variables
    for k in range(problem.selected.size):
        curvature[problem.selected[k]] += 1.0 / give[first + k]
    newton_system.factorise(problem.system, curvature, give, problem.damping.growth)


@inner
def _solve_refined(problem: _RowProblem, work: Array, curvature: Array, step: Array) -> None:
    """The step and the slopes' change, in place, with what the damping cost solved for again."""
    change, spare, size = work[_D_SLOPE], work[_D_ABOVE], work.shape[1] - problem.selected.size
    if not problem.damping.refinements:
        newton_system.solve(problem.system, step, change, spare)
        return
    gradient, wanted, missed = step.copy(), change[:size].copy(), work[_D_BELOW, :size]
    left, before = np.empty(step.size), dot(gradient, gradient) + dot(wanted, wanted)
    newton_system.solve(problem.system, step, change, spare)
    for _ in range(problem.damping.refinements):
        for j in range(step.size):
            left[j] = gradient[j] + (curvature[j] - problem.damping.variables) * step[j]
        for i in range(size):
            missed[i] = wanted[i] - (work[_GIVE, i] - problem.damping.rows) * change[i]
        add_transposed(problem.system, change, left)
        add_product(problem.system, step, missed)
        if not _REFINED**2 * before < dot(left, left) + dot(missed, missed) < before:
            break
        newton_system.solve(problem.system, left, missed, spare)
        for j in range(step.size):
            step[j] += left[j]
        for i in range(size):
            change[i] += missed[i]


@inner
def _direction(
    problem: _RowProblem, work: Array, curvature: Array, gradient: Array, step: Array
) -> tuple[float, float]:
    """The Newton step towards the targets, and how far its primal and dual parts can go."""
    give, d_slope, first = work[_GIVE], work[_D_SLOPE], work.shape[1] - problem.selected.size
    for i in range(give.size):
        d_slope[i] = work[_RESIDUAL, i] - work[_TARGET_ABOVE, i] + work[_TARGET_BELOW, i]
    copy(gradient, step)
    for k in range(problem.selected.size):
        step[problem.selected[k]] += d_slope[first + k] / give[first + k]
    _solve_refined(problem, work, curvature, step)
    for k in range(problem.selected.size):
        d_slope[first + k] = (d_slope[first + k] + step[problem.selected[k]]) / give[first + k]

    primal_rates, dual_rates = work[_TARGET_ABOVE], work[_TARGET_BELOW]
    for i in range(give.size):
        change = d_slope[i]
        above, below = work[_ABOVE, i], work[_BELOW, i]
        upper_rate = work[_HAS_UPPER, i] * change / work[_UPPER_ROOM, i]
        lower_rate = -work[_HAS_LOWER, i] * change / work[_LOWER_ROOM, i]
        d_above = work[_D_ABOVE, i] = work[_TARGET_ABOVE, i] + above * upper_rate
        d_below = work[_D_BELOW, i] = work[_TARGET_BELOW, i] + below * lower_rate
        primal_rates[i] = max(-d_above / (above + 1e-300), -d_below / (below + 1e-300), 0.5)
        dual_rates[i] = max(upper_rate, lower_rate, 0.5)
    primal, dual = 1.0 / _largest_positive(primal_rates), 1.0 / _largest_positive(dual_rates)
    # Curvature ties the slopes to x, so the two cannot move by different amounts.
    return (primal, dual) if problem.is_linear else (min(primal, dual), min(primal, dual))


@inner
def _largest_positive(values: Array) -> float:
    """Positive doubles order as their bits do, and only the integer maximum vectorises."""
    bits, most = values.view(np.int64), 0
    for i in range(bits.size):
        most = max(most, bits[i])
    return max(np.int64(most).view(np.float64), 0.5)


@inner
def _set_corrector(work: Array, mu: float, primal: float, dual: float) -> None:
    """Set the corrector's targets: a μ that suits the predictor's progress, less its error."""
    primal, dual = min(primal, 1.0), min(dual, 1.0)
    products = n_products = 0.0
    for i in range(work.shape[1]):
        change = dual * work[_D_SLOPE, i]
        products += (work[_ABOVE, i] + primal * work[_D_ABOVE, i]) * (work[_UPPER_ROOM, i] - change)
        products += (work[_BELOW, i] + primal * work[_D_BELOW, i]) * (work[_LOWER_ROOM, i] + change)
        n_products += work[_HAS_UPPER, i] + work[_HAS_LOWER, i]
    target = mu * min(products / (n_products * mu + 1e-300), 1.0) ** 3
    # After a very short predictor its second-order term misleads more than it corrects.
    trust = min(10.0 * min(primal, dual), 1.0)
    for i in range(work.shape[1]):
        change = trust * work[_D_SLOPE, i]
        above = work[_HAS_UPPER, i] * (target + work[_D_ABOVE, i] * change) / work[_UPPER_ROOM, i]
        below = work[_HAS_LOWER, i] * (target - work[_D_BELOW, i] * change) / work[_LOWER_ROOM, i]
        work[_TARGET_ABOVE, i] = above - work[_ABOVE, i]
        work[_TARGET_BELOW, i] = below - work[_BELOW, i]


@inner
def _move(x: Array, work: Array, step: Array, primal: float, dual: float) -> None:
    for j in range(x.size):
        x[j] += primal * step[j]
    for i in range(work.shape[1]):
        change = dual * work[_D_SLOPE, i]
        work[_SLOPE, i] += change
        work[_UPPER_ROOM, i] -= work[_HAS_UPPER, i] * change
        work[_LOWER_ROOM, i] += work[_HAS_LOWER, i] * change
        work[_ABOVE, i] += primal * work[_D_ABOVE, i]
        work[_BELOW, i] += primal * work[_D_BELOW, i]
