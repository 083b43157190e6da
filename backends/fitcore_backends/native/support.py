"""Newton directions over the support: the variables that are not resting at zero or at a bound.

Each variable of the support has an interval in which its penalty is linear, and leaves the support
at either end of it. A small support has a Cholesky factor of its Hessian, which is updated as
variables come and go and rebuilt only when it has grown too stale. A large one has none, and
conjugate gradients find the direction.
"""

from typing import NamedTuple

import numpy as np

from fitcore.form.arrays import Array, Indices
from fitcore_backends.native.jit import ZERO, inner
from fitcore_backends.native.linear_algebra import (
    Columns,
    add_column,
    cholesky_delete,
    cholesky_extend,
    cholesky_solve,
    column_dot,
    column_square,
    copy,
    dot,
    gram,
)

MEMORY = 8
"""How many past steps correct a stale factor."""
_DIAGONAL_SHIFT, _DIAGONAL_GROWTH = 1e-20, 1e-12  # keep the Hessian definite
_MOST_RESTARTS, _MOST_ITERATIONS = 10, 200  # of conjugate gradients
_MOST_ITERATIONS_OUTSIDE = 8  # a step that will be clipped is not worth refining
_MOST_BACKTRACKS, _BACKTRACK = 30, 0.4


class Support(NamedTuple):
    members: Indices
    side: Array
    """For each variable: 0 outside the support, else the sign that its L1 penalty has."""
    left: Array
    right: Array
    """For each variable, the ends of its interval."""
    factor: Array
    weights: Array
    """The rows' curvatures when the factor was built."""
    steps: Array
    changes: Array
    """Recent steps over the support, and the changes of gradient that they made."""

    @classmethod
    def empty(cls, n_rows: int, n_variables: int, capacity: int) -> "Support":
        side, left, right = np.zeros((3, n_variables))
        steps, changes = np.zeros((2, MEMORY, capacity))
        members, factor = np.zeros(n_variables, np.intp), np.empty((capacity, capacity))
        return cls(members, side, left, right, factor, np.empty(n_rows), steps, changes)


@inner
def factorise(columns: Columns, l2: Array, support: Support, first: int, size: int) -> None:
    """Bring the members from `first` on into the factor."""
    gram(columns, support.weights, support.members[:size], first, support.factor)
    for a in range(first, size):
        support.factor[a, a] += l2[support.members[a]] + _DIAGONAL_SHIFT
    cholesky_extend(support.factor, first, size, _DIAGONAL_GROWTH)


@inner
def _first_to_leave(support: Support, x: Array, direction: Array) -> tuple[float, int]:
    """The longest step, up to 1, that keeps all in their intervals, and who stops it (or −1)."""
    length, blocker = 1.0, -1
    for a in range(direction.size):
        j = support.members[a]
        room = (support.right[j] if direction[a] > 0.0 else support.left[j]) - x[j]
        if abs(room) < length * abs(direction[a]):
            length, blocker = room / direction[a], a
    return length, blocker


@inner
def step_by_factor(support: Support, descent: Array, n_remembered: int, x: Array) -> int:
    """Move x to the model's optimum, dropping members on the way. Returns how many are left."""
    size, members = descent.size, support.members
    direction = np.empty(size)
    while True:
        copy(descent[:size], direction)
        _apply_inverse(support, direction[:size], n_remembered)
        length, blocker = _first_to_leave(support, x, direction[:size])
        if blocker >= 0 and n_remembered:
            n_remembered = 0  # what follows holds for the factor's model alone
            continue
        for a in range(size):
            j = members[a]
            x[j] = min(max(x[j] + length * direction[a], support.left[j]), support.right[j])
            descent[a] *= 1.0 - length
        if blocker < 0:
            return size
        j = members[blocker]
        x[j] = support.right[j] if direction[blocker] > 0.0 else support.left[j]
        support.side[j] = 0.0
        cholesky_delete(support.factor, blocker, size)
        size -= 1
        for a in range(blocker, size):
            members[a], descent[a] = members[a + 1], descent[a + 1]


@inner
def _apply_inverse(support: Support, vector: Array, n_remembered: int) -> None:
    """The two loops of limited-memory BFGS, around a solve with the factor."""
    size, shares = vector.size, np.empty(MEMORY)
    for k in range(n_remembered - 1, -1, -1):
        step, change = support.steps[k, :size], support.changes[k, :size]
        shares[k] = dot(step, vector) / dot(step, change)
        for a in range(size):
            vector[a] -= shares[k] * change[a]
    cholesky_solve(support.factor, vector)
    for k in range(n_remembered):
        step, change = support.steps[k, :size], support.changes[k, :size]
        share = shares[k] - dot(change, vector) / dot(step, change)
        for a in range(size):
            vector[a] += share * step[a]


@inner
def sort_members(support: Support) -> None:
    """Columns are read much faster in the order in which they are stored."""
    size = 0
    for j in range(support.side.size):
        if support.side[j]:
            support.members[size], size = j, size + 1


@inner
def step_by_conjugate_gradients(
    columns: Columns,
    l2: Array,
    support: Support,
    descent: Array,
    accuracy: float,
    most_products: float,
    x: Array,
) -> tuple[int, int]:
    """As `step_by_factor`, to a relative accuracy. Also returns how many products it took.

    A step that would leave the intervals is clipped to them if the model then still falls, which
    drops many members at once, and is cut short otherwise.
    """
    size, members = descent.size, support.members
    scale, direction, product = np.empty(size), np.zeros(size), np.empty(size)
    rows = np.empty(support.weights.size)
    for a in range(size):
        j = members[a]
        scale[a] = 1.0 / (column_square(columns, j, support.weights) + l2[j] + _DIAGONAL_SHIFT)
    trial, remainder = np.empty(size), np.empty(size)
    goal, n_products = -1.0, 0
    for _ in range(_MOST_RESTARTS):
        copy(descent, remainder)
        previous, n_outside = np.inf, 0
        for a in range(size):
            trial[a] = 0.0
        for iteration in range(_MOST_ITERATIONS):
            squared_norm = 0.0
            for a in range(size):
                squared_norm += scale[a] * remainder[a] ** 2
            goal = accuracy**2 * squared_norm if goal < 0.0 else goal
            is_outside = n_outside > 0 and iteration >= _MOST_ITERATIONS_OUTSIDE
            if squared_norm <= goal or is_outside or n_products > most_products:
                break
            for a in range(size):
                direction[a] = scale[a] * remainder[a] + squared_norm / previous * direction[a]
            _multiply(columns, l2, support, direction, rows, product)
            length = squared_norm / (dot(direction, product) + 1e-300)
            previous, n_products, n_outside = squared_norm, n_products + 1, 0
            for a in range(size):
                trial[a] += length * direction[a]
                remainder[a] -= length * product[a]
                j = members[a]
                n_outside += not support.left[j] <= x[j] + trial[a] <= support.right[j]
        if not n_outside:
            for a in range(size):
                x[members[a]] += trial[a]
            break
        n_products += _take_clipped_step(columns, l2, support, descent, trial, rows, scale, x)
        if n_products > most_products:
            break

    n_left = 0
    for a in range(size):
        j = members[a]
        if support.left[j] < x[j] < support.right[j]:
            members[n_left], n_left = j, n_left + 1
        else:
            support.side[j] = 0.0
    return n_left, n_products


@inner
def _take_clipped_step(
    columns: Columns,
    l2: Array,
    support: Support,
    descent: Array,
    trial: Array,
    rows: Array,
    scale: Array,
    x: Array,
) -> int:
    """Backtrack until the clipped step lowers the model; freeze the members that it clips."""
    step, product, length = np.empty(trial.size), np.empty(trial.size), 1.0
    for n_products in range(1, _MOST_BACKTRACKS):  # noqa: B007
        for a in range(trial.size):
            j = support.members[a]
            step[a] = min(max(length * trial[a], support.left[j] - x[j]), support.right[j] - x[j])
        _multiply(columns, l2, support, step, rows, product)
        if dot(step, descent) >= 0.5 * dot(step, product):
            break
        length *= _BACKTRACK
    for a in range(trial.size):
        j = support.members[a]
        descent[a] -= product[a]
        if step[a] == length * trial[a]:
            x[j] += step[a]
        else:
            x[j], scale[a] = support.right[j] if trial[a] > 0.0 else support.left[j], 0.0
    return n_products


@inner
def _multiply(
    columns: Columns, l2: Array, support: Support, vector: Array, rows: Array, product: Array
) -> None:
    """product ← (l2 + AᵀWA)·vector over the support."""
    for i in range(rows.size):
        rows[i] = 0.0
    for a in range(vector.size):
        add_column(columns, support.members[a], vector[a], rows, ZERO, rows.size)
    for i in range(rows.size):
        rows[i] *= support.weights[i]
    for a in range(vector.size):
        j = support.members[a]
        product[a] = column_dot(columns, j, rows, ZERO, rows.size) + l2[j] * vector[a]
