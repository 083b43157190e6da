"""Wide problems with an L1 penalty: solve over a few columns, add those whose gradient says so."""

from collections.abc import Callable, Iterator

import numpy as np

from fitcore.form.arrays import Array, Mask
from fitcore.form.form import Form, Point
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

SolvePath = Callable[[Form, Array, Array], Point]
"""From a form, multipliers of its `l1` and a start, to a stack of optima, one a row."""

_FIRST_SIZE = 30


def _may_rest_at_zero(form: Form) -> Mask:
    return (form.l1 > 0.0) & (form.lower <= 0.0) & (form.upper >= 0.0)


def is_wide(form: Form) -> bool:
    if form.n_variables <= 100 or not form.is_in_memory:
        return False
    n_optional = np.count_nonzero(_may_rest_at_zero(form))
    return bool(n_optional > 1000 or (n_optional > 100 and 2 * n_optional > form.n_rows))


def working_sets(
    form: Form, multipliers: Array, start: Array | None, solve: SolvePath, batch: int
) -> Iterator[Point]:
    """The optima at decreasing multiples of the L1 penalty, in stacks of `batch`.

    The points of a stack share one working set, so one matrix product checks them all.
    """
    optional = _may_rest_at_zero(form)
    l1 = np.where(optional, form.l1, 1.0)
    x = form.clip(np.zeros(form.n_variables) if start is None else start)
    pressure = pressure_on_variables(form, Point(x[None], (None,) * len(form.blocks)), l1)[0]
    for first in range(0, multipliers.size, batch):
        levels = multipliers[first : first + batch]
        working = ~optional | (x != 0.0)
        # The strong rule: pressure seldom grows faster than the penalty falls.
        before = multipliers[first - 1] if first else levels[0]
        is_likely = pressure > max(2.0 * levels[-1] - before, 0.7 * levels[-1])
        working |= _most_pressed(pressure, is_likely & ~working, working)
        while True:
            points = _solve_over(form, working, levels, x, solve)
            if points is None:  # the rules need more columns than these
                working |= _most_pressed(pressure, ~working, working)
                continue
            pressures = pressure_on_variables(form, points, l1)
            excess = (pressures / levels[:, None]).max(axis=0)
            is_missing = (excess > 1.0 + 1e-10) & ~working
            if not is_missing.any():
                break
            x = points.x[0]
            working |= _most_pressed(excess, (excess > 0.95) & ~working, working)
        yield points
        x, pressure = points.x[-1], pressures[-1]


def _most_pressed(pressure: Array, candidates: Mask, working: Mask) -> Mask:
    """The candidates under most pressure, at most enough to double the working set."""
    columns = candidates.nonzero()[0]
    limit = _FIRST_SIZE + int(np.count_nonzero(working))
    chosen = np.zeros(pressure.size, bool)
    chosen[columns[np.argsort(-pressure[columns])[:limit]]] = True
    return chosen


def _solve_over(
    form: Form, working: Mask, levels: Array, start: Array, solve: SolvePath
) -> Point | None:
    columns = working.nonzero()[0]
    try:
        points = solve(form.restricted_to(columns), levels, start[columns])
    except OutOfTime as stop:
        raise OutOfTime(start) from stop
    except NoOptimum as claim:
        if claim.is_infeasible and not working.all():
            return None
        raise
    x = np.zeros((levels.size, form.n_variables))
    x[:, columns] = points.x
    return Point(x, points.duals)


def pressure_on_variables(form: Form, points: Point, l1: Array) -> Array:
    """For each point, the multiple of its penalty that would hold each variable at zero."""
    gradient = form.linear + form.l2 * points.x
    for block, dual in zip(form.blocks, points.duals, strict=True):
        if dual is not None:
            gradient = gradient + block.design.rmatvec(dual)
        elif not block.loss.is_constraint:
            gradient = gradient + sum(
                block.scan(
                    lambda rows: rows.design.rmatvec(rows.loss.slope(rows.residual(points.x)))
                )
            )
    upwards, downwards = -gradient * (form.upper > 0.0), gradient * (form.lower < 0.0)
    return np.asarray(np.maximum(upwards, downwards) / l1)
