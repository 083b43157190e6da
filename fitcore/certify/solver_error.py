"""How wrong a solver's own answer to a scaled form is, before polish makes it exact."""

import numpy as np

from fitcore.form.arrays import Array, largest
from fitcore.form.form import Form, Point


def solver_error(form: Form, found: Point, exact: Point | None) -> float:
    """Its worst fault in objective or feasibility, for a typical row.

    Without the exact optimum, its own duality gap stands in. That overstates, so it counts less.
    """
    x, n_rows = found.x, max(form.n_rows, 1)
    if exact is None:
        error = 0.01 * max(_gap(form, found) / n_rows, _infeasibility(form, x))
    elif largest(np.abs(exact.x - x)) < 1e-7:
        return 0.0
    else:
        excess = (form.objective(x) - form.objective(exact.x)) / n_rows
        error = max(excess, 0.1 * _infeasibility(form, x))
    return error / (1.0 + 0.01 * largest(np.abs((exact or found).x)))


def _infeasibility(form: Form, x: Array) -> float:
    worst = largest(np.abs(form.clip(x) - x))
    for block in form.blocks:
        if block.loss.is_constraint:
            residual = block.residual(x)
            worst = max(worst, largest(np.abs(residual[np.isinf(block.loss.slope(residual))])))
    return worst


def _gap(form: Form, point: Point) -> float:
    if not point.duals or point.duals[0] is None:
        return 0.0
    residual = form.blocks[0].residual(point.x)
    side = form.blocks[0].loss.slope(residual)
    # A kink that was moved in from afar would magnify the rounding of its slope.
    distance = np.minimum(np.abs(residual), 1.0)
    return float(np.abs(np.where(np.isinf(side), 0.0, side) - point.duals[0]) @ distance)
