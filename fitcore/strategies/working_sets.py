"""Wide problems with an L1 penalty: solve over a few columns, add those whose gradient says so."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fitcore.form.arrays import Array, Mask
from fitcore.form.clock import on_timeout
from fitcore.form.form import Form, Point
from fitcore.strategies.subsolver import NoOptimum

SolveStack = Callable[[Form, Array, Array], Point]
"""From a form, multipliers of its `l1` and a start, to a stack of optima, one a row."""

_FIRST_SIZE = 50
_MOST_PRUNINGS = 12
_LEAST_RATIO = 0.6
"""Penalties further apart than this have too little in common to share a working set."""
# Working sets pay with more optional columns than the rows can use, or with very many.
_LEAST_COLUMNS, _LEAST_COLUMNS_PER_ROW, _MANY_COLUMNS = 100, 1.5, 1000
# As shares of the penalty: the limits of the strong rule's threshold, and near misses.
_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD, _NEARLY_ACTIVE = 0.6, 0.9, 0.95
_KKT_TOLERANCE = 1e-10


class HasGradient(Protocol):
    @property
    def point(self) -> Point: ...
    @property
    def gradient(self) -> Array: ...


Examined = TypeVar("Examined", bound=HasGradient)


class Priced(NamedTuple):
    point: Point
    gradient: Array
    """Of all but the L1 terms and bounds."""


def entry_penalties(form: Form, gradient: Array) -> Array:
    """The multiple of its L1 penalty that would hold each variable at zero; 0 if it has none."""
    upwards, downwards = -gradient * (form.upper > 0.0), gradient * (form.lower < 0.0)
    return form.penalty.dual_norms(np.maximum(upwards, downwards))


def _may_rest_at_zero(form: Form) -> Mask:
    return form.penalty.is_kinked & (form.lower <= 0.0) & (form.upper >= 0.0)


def is_wide(form: Form) -> bool:
    if form.n_variables <= _LEAST_COLUMNS or not form.is_in_memory:
        return False
    n_optional = np.count_nonzero(_may_rest_at_zero(form))
    enough = max(_LEAST_COLUMNS, _LEAST_COLUMNS_PER_ROW * form.n_rows)
    return bool(n_optional > min(enough, _MANY_COLUMNS))


def working_sets(
    form: Form,
    multipliers: Array,
    start: Array | None,
    solve: SolveStack,
    examine: Callable[[Point, Array], Sequence[Examined]],
    batch: int,
) -> Iterator[Sequence[Examined]]:
    """The optima at decreasing multiples of the L1 penalty, a few at a time.

    Up to `batch` points share a working set, so that `examine`, given them and their multipliers,
    finds all their gradients in one matrix product.
    """
    optional = _may_rest_at_zero(form)
    x = form.clip(np.zeros(form.n_variables) if start is None else start)
    scores = entry_penalties(form, form.gradient(form.point(x)))
    done, n_misses, missed = 0, 0, np.zeros(x.size, bool)
    while done < multipliers.size:
        # While the support is small a solve costs little beside a pass over all the columns.
        stretch = 2 if batch > 1 and np.count_nonzero(x) < _FIRST_SIZE // 2 else 1
        levels = multipliers[done : done + stretch * batch]
        levels = levels[levels >= _LEAST_RATIO**stretch * levels[0]]
        working = ~optional | (x != 0.0) | missed
        # The strong rule: a score seldom grows faster than the penalty falls.
        before = multipliers[done - 1] if done else levels[0]
        threshold = max(2.0 * levels[-1] - before, _LOWEST_THRESHOLD * levels[-1])
        is_likely = scores > min(threshold, _HIGHEST_THRESHOLD * levels[-1])
        if not n_misses:
            working |= _highest_scoring(scores, is_likely & ~working, working)
        while (points := _solve_over(form, working, levels, x, solve)) is None:
            working |= _highest_scoring(scores, ~working, working)  # the rules need more columns

        examined = examine(points, levels)
        gradients = np.array([one.gradient for one in examined])
        excess = entry_penalties(form, gradients) / levels[:, None]
        is_wrong = ((excess > 1.0 + _KKT_TOLERANCE) & ~working).any(axis=1)
        n_right = int(is_wrong.argmax()) if is_wrong.any() else levels.size
        if n_right:
            yield examined[:n_right]
        done, last = done + n_right, min(n_right, levels.size - 1)
        x, scores = points.x[last], excess[last] * levels[last]
        missed = np.zeros(x.size, bool)
        n_misses = 0 if n_right else n_misses + 1
        if n_right < levels.size:
            # After a few misses in a row the set only grows, which is what makes the loop end.
            worst = excess.max(axis=0)
            missed = working & ((worst > _HIGHEST_THRESHOLD) | (n_misses > _MOST_PRUNINGS))
            missed |= _highest_scoring(worst, (worst > _NEARLY_ACTIVE) & ~working, missed)


def _highest_scoring(scores: Array, candidates: Mask, working: Mask) -> Mask:
    """The candidates with the highest scores, at most enough to double the working set."""
    columns = candidates.nonzero()[0]
    limit = _FIRST_SIZE + int(np.count_nonzero(working))
    chosen = np.zeros(scores.size, bool)
    chosen[columns[np.argsort(-scores[columns])[:limit]]] = True
    return chosen


def _solve_over(
    form: Form, working: Mask, levels: Array, start: Array, solve: SolveStack
) -> Point | None:
    columns = working.nonzero()[0]
    try:
        with on_timeout(fall_back_on=start):
            points = solve(form.restricted_to(columns), levels, start[columns])
    except NoOptimum as claim:
        if claim.is_infeasible and not working.all():
            return None
        raise
    x = np.zeros((levels.size, form.n_variables))
    x[:, columns] = points.x
    return Point(x, points.duals)
