"""Proximal Newton for one differentiable loss with L1, L2 and bounds, along a whole path.

The support and its factor carry over from one penalty to the next, so a point of a path costs a few
products with the columns of the support.
"""

from collections.abc import Iterator

import numpy as np

from fitcore.certify.stacks import is_tall
from fitcore.form.arrays import Array, order_statistic
from fitcore.form.form import Form
from fitcore.solve.backend import Controls
from fitcore_backends.native.jit import WORK_BETWEEN_CHECKS, ZERO, entry, inner
from fitcore_backends.native.linear_algebra import column_dot, copy, dot
from fitcore_backends.native.objective import SQUARE, Objective, evaluate, freeze_curvature
from fitcore_backends.native.support import (
    MEMORY,
    Support,
    factorise,
    sort_members,
    step_by_conjugate_gradients,
    step_by_factor,
)

_MOST_STEPS = 300
_SHARE_OF_PENALTY = 1.1e-8
_LARGEST_FACTOR = 2500
_STALLED, _NEAR_ROUNDING = 0.9, 1e-11  # stop if a step leaves so much of so small an error
_LEAST_ENTRANTS = 10  # beyond these the support grows by at most half in a step
_LEAST_CURVATURE = 1e-8  # the cosine of a step and its change of gradient, for BFGS to use them
_MOST_RISE = 1.5  # Wolfe's condition on the slope along a step, over the fall that was foreseen
_LEAST_BACKTRACK, _MOST_BACKTRACK, _SHORTEST_STEP = 0.1, 0.6, 1e-20
_LEAST_WORK_PER_SECOND = 4e8
"""That of products with sparse columns, which wait on memory."""

# The rows of the working array, each with an entry for every variable.
_GRADIENT, _OLD_GRADIENT, _OLD_X, _DESCENT, _FORECAST, _LAST_RATIO = range(6)


def follow_path(
    form: Form, multipliers: Array, controls: Controls, tolerance: float
) -> Iterator[tuple[Array, Array, Array]]:
    """Fill in the optima and their stationarity. Now and then, yield them and the latest x."""
    objective, n_variables = Objective.of(form), form.n_variables
    # Past this size, solving with a factor costs more than the products that it saves.
    worthwhile = int(2 * objective.entries_per_column) + 400
    support = Support.empty(form.n_rows, n_variables, min(n_variables, worthwhile, _LARGEST_FACTOR))
    path, errors = np.empty((multipliers.size, n_variables)), np.full(multipliers.size, np.inf)
    # Unless the table is tall, the certificate's gap is about the gradient over the penalty.
    gradient_limit = 0.0
    if controls.is_working_set or not is_tall(form):
        penalties = form.penalty.l1[form.penalty.is_kinked]
        gradient_limit = _SHARE_OF_PENALTY * order_statistic(penalties, 0.3)
    x, done, n_steps = form.clip(controls.start), 0, 0
    while done < multipliers.size:
        work_left = _LEAST_WORK_PER_SECOND * max(controls.seconds_left, 0.1)
        done, n_steps = _advance(
            objective,
            support,
            multipliers,
            tolerance,
            gradient_limit,
            work_left,
            x,
            path,
            errors,
            done,
            n_steps,
        )
        yield path, errors, x


@entry
def _advance(
    objective: Objective,
    support: Support,
    multipliers: Array,
    tolerance: float,
    gradient_limit: float,
    work_left: float,
    x: Array,
    path: Array,
    errors: Array,
    point: int,
    n_steps: int,
) -> tuple[int, int]:
    """Go on from a step of a point until the path ends or it is time to look at the clock."""
    state, first_point = np.zeros((_LAST_RATIO + 1, x.size)), point
    gradient, descent = state[_GRADIENT], state[_DESCENT]
    for j in range(x.size):
        support.side[j] = 0.0
    size = _readmit(objective, support, x, ZERO)
    slope_sum = evaluate(objective, x, np.arange(x.size), gradient)
    is_priced, n_factored, n_remembered = True, ZERO, ZERO
    work, staleness, last_error = 0.0, 0.0, np.inf
    # Cutting a step short wastes work, so it is done only to watch a deadline.
    step_work = min(WORK_BETWEEN_CHECKS, work_left) if work_left < np.inf else np.inf

    while point < multipliers.size and work < WORK_BETWEEN_CHECKS + 20.0 * x.size * size:
        l1, limit = multipliers[point], tolerance * slope_sum
        if gradient_limit * l1 > 0.0:
            limit = min(limit, max(gradient_limit * l1, 0.03 * limit))
        error = _descent(objective, support, gradient, l1, descent[:size])
        is_stationary = error <= limit or _STALLED * last_error < error < _NEAR_ROUNDING * slope_sum
        if not is_priced and (is_stationary or n_steps == 1):
            _price_the_rest(objective, support, x, gradient)
            is_priced = True
        old_size = size
        if not (is_stationary or n_steps) and multipliers.size > 1:
            if point > first_point + 1:
                size = _admit(objective, support, x, state[_FORECAST], l1, limit, size)
        elif is_priced:
            size = _admit(objective, support, x, gradient, l1, max(limit, 0.01 * error), size)
        if (is_stationary and size == old_size) or n_steps == _MOST_STEPS:
            copy(x, path[point])
            errors[point] = error / slope_sum
            point, n_steps, last_error = point + 1, 0, np.inf
            _forecast(state, l1, multipliers[min(point, multipliers.size - 1)])
            continue
        if size > old_size:
            error, n_remembered = _descent(objective, support, gradient, l1, descent[:size]), ZERO
        elif n_steps > 1 and objective.kind != SQUARE:
            staleness += min(max(1.0 + np.log(error / last_error) / 6.0, 0.0), 1.5)

        copy(x, state[_OLD_X])
        old_size, entries = size, objective.entries_per_column * size
        step_cost = 2.0 * entries + 30.0 * objective.offset.size + size * size
        if size > support.factor.shape[0]:
            sort_members(support)
            _descent(objective, support, gradient, l1, descent[:size])
            freeze_curvature(objective, support.weights)
            # Inexact Newton: the first steps, whose support is still changing, are the roughest.
            finest = 0.001 if n_steps > 1 else 0.01 if n_steps else 0.05
            accuracy = min(max(0.3 * limit / error, finest), 0.3)
            most_products = 1.0 + step_work / (4.0 * entries)
            size, n_products = step_by_conjugate_gradients(
                objective.columns, objective.l2, support, descent[:size], accuracy, most_products, x
            )
            n_factored, work = ZERO, work + n_products * 4.0 * entries
        else:
            # Rebuild the factor once its staleness has wasted as many steps as that would cost.
            rebuild_cost = size * (entries + size * size) / 10.0
            if not n_factored or staleness * step_cost > rebuild_cost:
                freeze_curvature(objective, support.weights)
                n_factored, n_remembered, staleness = ZERO, ZERO, 0.0
            factorise(objective.columns, objective.l2, support, n_factored, size)
            work += rebuild_cost * (size - n_factored) / size + step_cost
            size = n_factored = step_by_factor(support, descent[:size], n_remembered, x)

        length, slope_sum = _line_search(objective, support, l1, x, state, slope_sum)
        if length < 1.0:  # some who left the support have not reached their kinks after all
            size = _readmit(objective, support, x, size)
            staleness += 1.0 if length > 0.3 else 1e9
        if size == old_size == n_factored and length == 1.0 and objective.kind != SQUARE:
            n_remembered = _remember(support, x, state, n_remembered % MEMORY, size)
        else:
            n_remembered = ZERO
        is_priced, n_steps, last_error = False, n_steps + 1, error
        if work > work_left and not n_factored:  # with no factor to lose, a pause costs little
            break
    return point, n_steps


@inner
def _forecast(state: Array, l1: float, next_l1: float) -> None:
    """Extrapolate the gradient to the next penalty. Most that exceed it now will have fallen."""
    for j in range(state.shape[1]):
        ratio = state[_GRADIENT, j] / l1
        state[_FORECAST, j] = next_l1 * (2.0 * ratio - state[_LAST_RATIO, j])
        state[_LAST_RATIO, j] = ratio


@inner
def _enter(objective: Objective, support: Support, j: int, side: float, size: int) -> None:
    support.members[size], support.side[j] = j, side
    has_kink = objective.l1[j] > 0.0
    support.left[j] = max(objective.lower[j], 0.0 if has_kink and side > 0.0 else -np.inf)
    support.right[j] = min(objective.upper[j], 0.0 if has_kink and side < 0.0 else np.inf)


@inner
def _readmit(objective: Objective, support: Support, x: Array, size: int) -> int:
    """Add every variable that is not at a kink or a bound."""
    for j in range(x.size):
        is_resting = x[j] == 0.0 and objective.l1[j] > 0.0
        if not (support.side[j] or is_resting) and objective.lower[j] < x[j] < objective.upper[j]:
            _enter(objective, support, j, 1.0 if x[j] > 0.0 else -1.0, size)
            size += 1
    return size


@inner
def _admit(
    objective: Objective,
    support: Support,
    x: Array,
    gradient: Array,
    l1: float,
    limit: float,
    size: int,
) -> int:
    """Add resting variables that the gradient would move: the worst, if there are many."""
    violation, most = np.zeros(x.size), 0.0
    for j in range(x.size):
        if not support.side[j]:
            penalty = l1 * objective.l1[j]
            upwards = -gradient[j] - (penalty if x[j] >= 0.0 else -penalty)
            downwards = gradient[j] - (penalty if x[j] <= 0.0 else -penalty)
            if upwards > 0.0 and x[j] < objective.upper[j]:
                violation[j] = upwards
            elif downwards > 0.0 and x[j] > objective.lower[j]:
                violation[j] = -downwards
            most = max(most, abs(violation[j]))
    while most > limit:
        count = 0
        for j in range(x.size):
            count += abs(violation[j]) > limit
        if count <= _LEAST_ENTRANTS + size // 2 or most - limit < 1e-3 * most:
            break
        limit += 0.2 * (most - limit)
    for j in range(x.size):
        if abs(violation[j]) > limit:
            is_positive = x[j] > 0.0 or (x[j] == 0.0 and violation[j] > 0.0)
            _enter(objective, support, j, 1.0 if is_positive else -1.0, size)
            size += 1
    return size


@inner
def _price_the_rest(objective: Objective, support: Support, x: Array, gradient: Array) -> None:
    slope = objective.slope
    for j in range(x.size):
        if not support.side[j]:
            own = objective.linear[j] + objective.l2[j] * x[j]
            gradient[j] = own + column_dot(objective.columns, j, slope, ZERO, slope.size)


@inner
def _descent(
    objective: Objective, support: Support, gradient: Array, l1: float, out: Array
) -> float:
    """Minus the whole gradient over the support. Returns its largest entry."""
    error = 0.0
    for a in range(out.size):
        j = support.members[a]
        out[a] = -gradient[j] - l1 * objective.l1[j] * support.side[j]
        error = max(error, abs(out[a]))
    return error


@inner
def _remember(support: Support, x: Array, state: Array, slot: int, size: int) -> int:
    """Record the last step, if it shows any curvature. Returns how many steps are on record."""
    step, change = support.steps[slot, :size], support.changes[slot, :size]
    for a in range(size):
        j = support.members[a]
        step[a], change[a] = x[j] - state[_OLD_X, j], state[_GRADIENT, j] - state[_OLD_GRADIENT, j]
    lengths = np.sqrt(dot(step, step) * dot(change, change))
    return slot + 1 if dot(step, change) > _LEAST_CURVATURE * lengths else slot


@inner
def _line_search(
    objective: Objective, support: Support, l1: float, x: Array, state: Array, old_sum: float
) -> tuple[float, float]:
    """Draw x back towards the old point until the slope along the step is not far past zero."""
    old_x, gradient, old_gradient = state[_OLD_X], state[_GRADIENT], state[_OLD_GRADIENT]
    copy(gradient, old_gradient)
    used, step, count, fall = np.empty(x.size, np.intp), np.empty(x.size), 0, 0.0
    for j in range(x.size):
        if support.side[j] or x[j] != 0.0 or old_x[j] != 0.0:
            used[count], step[j], count = j, x[j] - old_x[j], count + 1
            fall -= gradient[j] * step[j] + l1 * objective.l1[j] * (abs(x[j]) - abs(old_x[j]))
    length = 1.0
    while True:
        slope_sum, rise = evaluate(objective, x, used[:count], gradient), 0.0
        for j in used[:count]:
            rise += (gradient[j] - old_gradient[j]) * step[j]
        if rise <= _MOST_RISE * fall or fall <= 1e-24 * old_sum or not length > _SHORTEST_STEP:
            return length, slope_sum
        length *= min(max(fall / rise, _LEAST_BACKTRACK), _MOST_BACKTRACK)
        for j in used[:count]:
            x[j] = old_x[j] + length * step[j]
