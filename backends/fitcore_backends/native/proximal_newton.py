"""Proximal Newton for one differentiable loss with L1, L2 and bounds, along a whole path.

The support, its factor and the rows' residuals carry over from one penalty to the next, so a point
of a path costs a few products with the columns of the support.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from fitcore.form.arrays import Array, is_dense, spread
from fitcore.form.form import Form
from fitcore.form.losses import Exponential, Logistic, Piecewise
from fitcore_backends.native.columns import Columns, add_column, column_dot, columns_of, copy, dot
from fitcore_backends.native.jit import OPTIONS, entry, inner
from fitcore_backends.native.support import (
    MEMORY,
    Support,
    factorise,
    step_by_conjugate_gradients,
    step_by_factor,
)

SMOOTH_LOSSES = (Logistic.name, Exponential.name)
_LOGISTIC, _EXPONENTIAL, _SOFT, _SQUARE = range(4)
_logistic = register_jitable(**OPTIONS)(Logistic.function_derivatives)
_exponential = register_jitable(**OPTIONS)(Exponential.function_derivatives)

_MOST_STEPS = 300
_LARGEST_FACTOR = 2500
_WORK_BETWEEN_CHECKS = 1e9


class _Problem(NamedTuple):
    columns: Columns
    entries_per_column: float
    offset: Array
    kind: int
    numbers: Array
    """A row each for lower, upper and 1 / softness, or for weight and tilt."""
    linear: Array
    l1: Array
    l2: Array
    lower: Array
    upper: Array
    tolerance: float


def follow_path(
    form: Form, multipliers: Array, start: Array, tolerance: float
) -> Iterator[tuple[Array, Array]]:
    """Fill in the optima and the stationarity of each, yielding them now and then on the way."""
    (block,) = form.blocks
    loss, matrix = block.loss, block.design.matrix
    if isinstance(loss, Piecewise):
        kind, numbers = (
            _SQUARE if loss.is_square else _SOFT,
            [loss.lower, loss.upper, 1.0 / loss.softness],
        )
    else:
        kind, numbers = SMOOTH_LOSSES.index(loss.name), [loss.weight, loss.tilt]
    n_rows, n_variables = matrix.shape
    entries = matrix.size / n_variables
    problem = _Problem(
        columns_of(matrix),
        entries,
        spread(block.offset, n_rows),
        kind,
        np.array([spread(values, n_rows) for values in numbers]),
        *(form.linear, form.l1, form.l2, form.lower, form.upper, tolerance),
    )
    # Past this size, solving with a factor costs more than the products that it saves.
    worthwhile = int((2 if is_dense(matrix) else 20) * entries) + 200
    support = Support.empty(n_rows, n_variables, min(n_variables, worthwhile, _LARGEST_FACTOR))

    path, errors = np.empty((multipliers.size, n_variables)), np.full(multipliers.size, np.inf)
    x, done, n_steps = form.clip(start), 0, 0
    while done < multipliers.size:
        done, n_steps = _advance(problem, support, multipliers, x, path, errors, done, n_steps)
        yield path, errors


@entry
def _advance(
    problem: _Problem,
    support: Support,
    multipliers: Array,
    x: Array,
    path: Array,
    errors: Array,
    point: int,
    n_steps: int,
) -> tuple[int, int]:
    """Go on from a step of a point until the path ends or it is time to look at the clock."""
    n_rows, capacity = problem.offset.size, support.factor.shape[0]
    residual, slope, curvature = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows)
    gradient, descent, previous = np.empty(x.size), np.empty(x.size), np.empty(x.size)
    size = _restart(problem, support, x, residual)
    force = _derivatives(problem, residual, residual, 0.0, slope, curvature)[1]
    _price(problem, support, x, slope, gradient, size, True)
    is_priced, n_factored, n_remembered = True, 0, 0
    work = staleness = 0.0
    last_error = np.inf

    while point < multipliers.size and work < _WORK_BETWEEN_CHECKS + 20.0 * n_rows * size:
        l1, limit = multipliers[point], problem.tolerance * force
        error = _descent(problem, support, gradient, l1, descent[:size])
        is_stuck = error > 0.9 * last_error and error < 1e-11 * force and staleness == 0.0
        if error <= limit or is_stuck or n_steps == 1:
            if not is_priced:
                _price(problem, support, x, slope, gradient, size, True)
                is_priced = True
        old_size = size
        if is_priced:
            size = _admit(problem, support, x, gradient, l1, max(limit, 0.01 * error), size)
        if (size == old_size and (error <= limit or is_stuck)) or n_steps == _MOST_STEPS:
            copy(x, path[point])
            errors[point] = error / force
            point, n_steps, last_error = point + 1, 0, np.inf
            continue
        if size > old_size:
            error, n_remembered = _descent(problem, support, gradient, l1, descent[:size]), 0
        elif n_steps > 1 and problem.kind != _SQUARE:
            # Rebuild the factor once its staleness has wasted as many steps as that would cost.
            staleness += min(max(1.0 + np.log(error / last_error) / 6.0, 0.0), 1.5)

        copy(x, previous)
        pass_cost = 2.0 * problem.entries_per_column * size + 30.0 * n_rows + size * size
        old_size = size
        if size > capacity:
            _freeze_curvature(problem, residual, slope, curvature, support.weights)
            accuracy = min(max(0.3 * limit / error, 0.01 if n_steps else 0.05), 0.3)
            size, n_products = step_by_conjugate_gradients(
                problem.columns, problem.l2, support, descent[:size], accuracy, x
            )
            n_factored, work = 0, work + n_products * 4.0 * problem.entries_per_column * size
        else:
            rebuild_cost = size * size * (problem.entries_per_column + size) / 10.0
            if not n_factored or staleness * pass_cost > rebuild_cost:
                _freeze_curvature(problem, residual, slope, curvature, support.weights)
                n_factored, n_remembered, staleness = 0, 0, 0.0
            factorise(problem.columns, problem.l2, support, n_factored, size)
            work += rebuild_cost * (size - n_factored) / size + pass_cost
            size = n_factored = step_by_factor(support, descent[:size], n_remembered, x)

        length, force = _line_search(problem, l1, previous, x, residual, slope, curvature)
        if length < 1.0:  # some who left the support have not reached their kinks after all
            size = _readmit(problem, support, x, size)
            staleness += 1.0 if length > 0.3 else 1e9
        n_remembered = 0 if size != old_size or size > capacity else n_remembered % MEMORY
        for a in range(size if size == n_factored else 0):
            j = support.members[a]
            support.steps[n_remembered, a] = x[j] - previous[j]
            support.changes[n_remembered, a] = -gradient[j]
        _price(problem, support, x, slope, gradient, size, False)
        if size == old_size == n_factored and length == 1.0 and problem.kind != _SQUARE:
            n_remembered += _remember(support, gradient, n_remembered, size)
        else:
            n_remembered = 0
        is_priced, n_steps, last_error = False, n_steps + 1, error
    return point, n_steps


@inner
def _restart(problem: _Problem, support: Support, x: Array, residual: Array) -> int:
    for i in range(residual.size):
        residual[i] = -problem.offset[i]
    for j in range(x.size):
        support.side[j] = 0.0
        if x[j] != 0.0:
            add_column(problem.columns, j, x[j], residual)
    return _readmit(problem, support, x, np.intp(0))


@inner
def _enter(problem: _Problem, support: Support, j: int, side: float, size: int) -> None:
    support.members[size], support.side[j] = j, side
    has_kink = problem.l1[j] > 0.0
    support.left[j] = max(problem.lower[j], 0.0 if has_kink and side > 0.0 else -np.inf)
    support.right[j] = min(problem.upper[j], 0.0 if has_kink and side < 0.0 else np.inf)


@inner
def _readmit(problem: _Problem, support: Support, x: Array, size: int) -> int:
    """Add every variable that is not at a kink or a bound."""
    for j in range(x.size):
        is_resting = x[j] == 0.0 and problem.l1[j] > 0.0
        if not (support.side[j] or is_resting) and problem.lower[j] < x[j] < problem.upper[j]:
            _enter(problem, support, j, 1.0 if x[j] > 0.0 else -1.0, size)
            size += 1
    return size


@inner
def _admit(
    problem: _Problem,
    support: Support,
    x: Array,
    gradient: Array,
    l1: float,
    limit: float,
    size: int,
) -> int:
    """Add resting variables that the gradient would move: the most pressed, if there are many."""
    pressure, most = np.zeros(x.size), 0.0
    for j in range(x.size):
        if not support.side[j]:
            penalty = l1 * problem.l1[j]
            if (
                gradient[j] + (penalty if x[j] >= 0.0 else -penalty) < 0.0
                and x[j] < problem.upper[j]
            ):
                pressure[j] = -gradient[j] - (penalty if x[j] >= 0.0 else -penalty)
            elif gradient[j] > (penalty if x[j] <= 0.0 else -penalty) and x[j] > problem.lower[j]:
                pressure[j] = (penalty if x[j] <= 0.0 else -penalty) - gradient[j]
            most = max(most, abs(pressure[j]))
    while most > limit:
        count = 0
        for j in range(x.size):
            count += abs(pressure[j]) > limit
        if count <= 10 + size // 2 or most - limit < 1e-3 * most:
            break
        limit += 0.2 * (most - limit)
    for j in range(x.size):
        if abs(pressure[j]) > limit:
            is_positive = x[j] > 0.0 or (x[j] == 0.0 and pressure[j] > 0.0)
            _enter(problem, support, j, 1.0 if is_positive else -1.0, size)
            size += 1
    return size


@inner
def _price(
    problem: _Problem,
    support: Support,
    x: Array,
    slope: Array,
    gradient: Array,
    size: int,
    everywhere: bool,
) -> None:
    """The gradient, without the L1 terms, over the support or over all the variables."""
    for a in range(x.size if everywhere else size):
        j = a if everywhere else support.members[a]
        gradient[j] = (
            column_dot(problem.columns, j, slope) + problem.linear[j] + problem.l2[j] * x[j]
        )


@inner
def _descent(problem: _Problem, support: Support, gradient: Array, l1: float, out: Array) -> float:
    """Minus the whole gradient over the support. Returns its largest entry."""
    error = 0.0
    for a in range(out.size):
        j = support.members[a]
        out[a] = -gradient[j] - l1 * problem.l1[j] * support.side[j]
        error = max(error, abs(out[a]))
    return error


@inner
def _remember(support: Support, gradient: Array, slot: int, size: int) -> bool:
    """Complete the record of the last step, and say whether it shows any curvature."""
    step, change = support.steps[slot, :size], support.changes[slot, :size]
    for a in range(size):
        change[a] += gradient[support.members[a]]
    return dot(step, change) > 1e-8 * np.sqrt(dot(step, step) * dot(change, change))


@inner
def _derivatives(
    problem: _Problem, residual: Array, move: Array, length: float, slope: Array, curvature: Array
) -> tuple[float, float]:
    """The rows' derivatives at residual + length·move. Returns slope·move and Σ|slope|."""
    numbers = problem.numbers
    if problem.kind >= _SOFT:
        for i in range(residual.size):
            unclipped = (residual[i] + length * move[i]) * numbers[2, i]
            slope[i] = min(max(unclipped, numbers[0, i]), numbers[1, i])
            curvature[i] = numbers[2, i] if slope[i] == unclipped else 0.0
    else:
        for i in range(residual.size):
            r = residual[i] + length * move[i]
            first, second = _logistic(r) if problem.kind == _LOGISTIC else _exponential(r)
            slope[i], curvature[i] = numbers[0, i] * (first - numbers[1, i]), numbers[0, i] * second
    force = 1e-300
    for i in range(residual.size):
        # The second term is what rounding leaves of a perfect fit.
        force += abs(slope[i]) + 1e-5 * curvature[i] * abs(problem.offset[i])
    return dot(slope, move), force


@inner
def _freeze_curvature(
    problem: _Problem, residual: Array, slope: Array, curvature: Array, weights: Array
) -> None:
    """A row on a linear tail gets a little curvature, so that the step stays finite."""
    for i in range(weights.size):
        secant = slope[i] / residual[i] if problem.kind == _SOFT and residual[i] else 0.0
        weights[i] = max(curvature[i], 1e-3 * secant, 1e-30)


@inner
def _line_search(
    problem: _Problem,
    l1: float,
    previous: Array,
    x: Array,
    residual: Array,
    slope: Array,
    curvature: Array,
) -> tuple[float, float]:
    """Draw x back towards `previous` until the slope along the step is not far past zero."""
    move, own_slope, own_curvature = np.zeros(residual.size), 0.0, 0.0
    for j in range(x.size):
        step = x[j] - previous[j]
        if step != 0.0:
            add_column(problem.columns, j, step, move)
            own_slope += (problem.linear[j] + problem.l2[j] * previous[j]) * step
            own_slope += l1 * problem.l1[j] * (abs(x[j]) - abs(previous[j]))
            own_curvature += problem.l2[j] * step * step
    at_start, length = dot(slope, move), 1.0
    fall = -(at_start + own_slope)
    while True:
        along, force = _derivatives(problem, residual, move, length, slope, curvature)
        rise = along - at_start + length * own_curvature
        if rise <= 1.5 * fall or fall <= 0.0 or not length > 1e-20:
            break
        length *= min(max(fall / rise, 0.1), 0.6)
    for i in range(residual.size):
        residual[i] += length * move[i]
    for j in range(x.size if length < 1.0 else 0):
        x[j] = previous[j] + length * (x[j] - previous[j])
    return length, force
