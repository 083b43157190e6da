"""Mehrotra's predictor–corrector method for any piecewise rows.

For r = a·x − b and a slope u between `lower` and `upper`, the optimum satisfies

    linear + l2·x + Aᵀu = 0,    r = softness·u + above − below,
    above·(upper − u) = 0,      below·(u − lower) = 0.

The method keeps the last two products near a common μ and drives μ to 0. Eliminating all that
belongs to a row leaves one dense system in x. L1 penalties and bounds are rows that select one
variable, so they touch only its diagonal. An equality is a row with two infinite slopes.
"""

from typing import NamedTuple

import numpy as np

from fitcore.form.arrays import Array, Indices, stack_rows
from fitcore.form.clock import OutOfTime, require_time
from fitcore.form.form import Form
from fitcore.reductions.programs import RowTable, point_from_slopes
from fitcore.solve.backend import Answer, Controls, SolverStatus
from fitcore_backends.native.jit import WORK_BETWEEN_CHECKS, ZERO, entry, inner
from fitcore_backends.native.linear_algebra import (
    Columns,
    add_column,
    cholesky_extend,
    cholesky_solve,
    column_dot,
    columns_of,
    copy,
    gram,
)

_MOST_ITERATIONS = 150
_TOLERANCE = 1e-10
_DAMPING = 1e-11
"""Softens each step's rows, for equalities and for constraints that leave no interior."""
_ACCEPTABLE, _NEARLY_SOLVED = 1e-7, 1e-6  # errors that polishing can finish; that rule out a ray
_PATIENCE, _PATIENCE_IF_ACCEPTABLE = 25.0, 2.0  # iterations without a better point
_DIVERGED_SLOPES, _DIVERGED_X = 1e20, 1e24  # squared norms that show a dual or a primal ray
_DIAGONAL_SHIFT, _DIAGONAL_GROWTH = 1e-14, 2e-15  # keep the normal equations definite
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
_RESIDUAL, _WEIGHT, _TARGET_ABOVE, _TARGET_BELOW, _D_SLOPE, _D_ABOVE, _D_BELOW, _BEST = range(7, 15)


class _RowProblem(NamedTuple):
    columns: Columns
    selected: Indices
    offset: Array
    lower: Array
    upper: Array
    softness: Array
    linear: Array
    l2: Array
    is_linear: bool


def solve(form: Form, controls: Controls) -> Answer:
    table, selected = RowTable.of(form, with_bounds=True)
    matrices = [block.design.matrix for block in form.blocks] or [np.zeros((0, form.n_variables))]
    matrix = stack_rows(matrices)
    numbers = table.offset, table.lower, table.upper, table.softness, form.linear, form.penalty.l2
    problem = _RowProblem(columns_of(matrix), selected, *numbers, form.is_linear)
    cost = matrix.size * (form.n_variables + 50) + form.n_variables**3 + 1
    # From a start far off a small μ allows only tiny steps, but a large one takes longer to shrink.
    for mu in (1.0, 1e4):
        status, x, slopes, error = _run(problem, controls, mu, cost)
        if status == "time_limit":
            return Answer(status, point_from_slopes(form, x, None))
        if error < _ACCEPTABLE:
            break
    return Answer(status, point_from_slopes(form, x, slopes))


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
    gradient, step, factor = np.empty(x.size), np.empty(x.size), np.empty((x.size, x.size))
    if first == 0:
        _start(problem, first_mu, x, work)
    for _ in range(first, last):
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

        _factorise(problem, work, factor)
        primal, dual = _direction(problem, work, factor, gradient, step)
        _set_corrector(work, mu, primal, dual)
        primal, dual = _direction(problem, work, factor, gradient, step)
        # Short steps mean that the point is badly centred, and going near the boundary keeps it so.
        fraction = 0.9 + 0.0999 * min(primal, dual, 1.0)
        _move(x, work, step, min(fraction * primal, 1.0), min(fraction * dual, 1.0))
    return _RUNNING


@inner
def _add_product(problem: _RowProblem, x: Array, rows: Array) -> None:
    """rows += A·x."""
    first = rows.size - problem.selected.size
    for j in range(x.size):
        add_column(problem.columns, j, x[j], rows, ZERO, first)
    for k in range(problem.selected.size):
        rows[first + k] += x[problem.selected[k]]


@inner
def _add_transposed_product(problem: _RowProblem, rows: Array, x: Array) -> None:
    """x += Aᵀ·rows."""
    first = rows.size - problem.selected.size
    for j in range(x.size):
        x[j] += column_dot(problem.columns, j, rows, ZERO, first)
    for k in range(problem.selected.size):
        x[problem.selected[k]] += rows[first + k]


@inner
def _start(problem: _RowProblem, mu: float, x: Array, work: Array) -> None:
    """A point at which every product equals μ, however large some residuals are."""
    residual, reach = work[_RESIDUAL], np.sqrt(mu)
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
    if error <= _TOLERANCE:
        return mu, error, _SOLVED
    if slope_size > _DIVERGED_SLOPES and primal_error > 1e-8:
        return mu, error, _INFEASIBLE
    return mu, error, _UNBOUNDED if x_size > _DIVERGED_X else _RUNNING


@inner
def _factorise(problem: _RowProblem, work: Array, factor: Array) -> None:
    """Factorise l2 + AᵀWA, and aim every product at 0 for the predictor."""
    weight, size = work[_WEIGHT], factor.shape[0]
    for i in range(weight.size):
        above, below = work[_ABOVE, i], work[_BELOW, i]
        inverse = above / work[_UPPER_ROOM, i] + below / work[_LOWER_ROOM, i] + problem.softness[i]
        weight[i] = 1.0 / (inverse + _DAMPING)
        work[_TARGET_ABOVE, i], work[_TARGET_BELOW, i] = -above, -below
    first = weight.size - problem.selected.size
    gram(problem.columns, weight[:first], np.arange(size), ZERO, factor)
    for k in range(problem.selected.size):
        factor[problem.selected[k], problem.selected[k]] += weight[first + k]
    for j in range(size):
        factor[j, j] += problem.l2[j] + _DIAGONAL_SHIFT
    cholesky_extend(factor, ZERO, size, _DIAGONAL_GROWTH)


@inner
def _direction(
    problem: _RowProblem, work: Array, factor: Array, gradient: Array, step: Array
) -> tuple[float, float]:
    """The Newton step towards the targets, and how far its primal and dual parts can go."""
    weight, d_slope, moved = work[_WEIGHT], work[_D_SLOPE], work[_D_ABOVE]
    for i in range(weight.size):
        wanted = work[_RESIDUAL, i] - work[_TARGET_ABOVE, i] + work[_TARGET_BELOW, i]
        d_slope[i], moved[i] = weight[i] * wanted, 0.0
    copy(gradient, step)
    _add_transposed_product(problem, d_slope, step)
    cholesky_solve(factor, step)
    for j in range(step.size):
        step[j] = -step[j]
    _add_product(problem, step, moved)

    primal_rates, dual_rates = work[_TARGET_ABOVE], work[_TARGET_BELOW]
    for i in range(weight.size):
        change = d_slope[i] = d_slope[i] + weight[i] * moved[i]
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
