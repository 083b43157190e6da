"""Proved limits on variables, over all the points that are as good as a known one."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, Indices
from fitcore.form.form import Form
from fitcore.solve.discrete.incumbent import optimum_if_feasible
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum

_MOST_PROBES = 9


def level_set(
    solver: Solver, form: Form, full: Checked, columns: Indices, step: float, level: float
) -> Array:
    """Lower and upper limits where the objective is at most `level`; elsewhere, the bounds.

    `full` is the form's optimum, and `step` a guess at how far from it the limits are.
    """
    reach = np.array((form.lower, form.upper))
    for column in columns.tolist():
        for side, sign in enumerate((-1.0, 1.0)):
            solver.check_clock(None)
            with suppress(NoOptimum, SolveError):
                limit = _limit(solver, form, full, column, sign * step, level)
                reach[side, column] = np.clip(limit, form.lower[column], form.upper[column])
    return reach


def _limit(
    solver: Solver, form: Form, full: Checked, column: int, step: float, level: float
) -> float:
    """A value of one variable, on the side of `step`, past which the objective is above `level`.

    The least objective at each value is convex, so it lies above the tangent at any value.
    """
    centre, lower, upper = full.point.x[column], form.lower.copy(), form.upper.copy()
    for _ in range(_MOST_PROBES):
        lower[column] = upper[column] = value = centre + step
        if not form.lower[column] < value < form.upper[column]:
            return float(value)
        probe = optimum_if_feasible(solver, replace(form, lower=lower, upper=upper), full.point.x)
        if probe is None:
            return float(value)
        if probe.objective - full.objective > 0.25 * (level - full.objective):
            slope = probe.gradient[column] + form.penalty.l1[column] * np.sign(value)
            if slope * step > 0.0:
                return float(value + (level - probe.objective) / slope + 1e-6 * step)
        step *= 6.0
    return float(np.sign(step) * np.inf)
