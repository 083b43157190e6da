"""A use for the time that is left when an exact method would not finish even one step in it."""

from contextlib import suppress

import numpy as np

from fitcore.certify.measures import column_sizes
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.solve.run import Run
from fitcore.strategies.working_sets import price

_LEAST_SECONDS = 0.1


def descend(run: Run, form: Form, x: Array) -> Array:
    """The best point that quasi-Newton steps from x reach by the deadline. They heed no rules."""
    has_rules = any(block.loss.is_constraint for block in form.blocks)
    if has_rules or not form.is_in_memory or run.settings.seconds_left < _LEAST_SECONDS:
        return x
    from scipy.optimize import Bounds, minimize

    sizes = sum((column_sizes(block.design) for block in form.blocks), np.zeros(x.size))
    sizes[sizes == 0.0] = 1.0
    best, least = x, form.objective(x)

    def objective(scaled: Array) -> tuple[float, Array]:
        nonlocal best, least
        run.check_clock(None)
        point = form.clip(scaled / sizes)
        if (value := form.objective(point)) < least:
            best, least = point, value
        gradient = price(form, Point(point, (None,) * len(form.blocks))).gradient
        return value, (gradient + form.l1 * np.sign(point)) / sizes

    bounds = Bounds(form.lower * sizes, form.upper * sizes)
    with suppress(OutOfTime), np.errstate(all="ignore"):
        minimize(objective, x * sizes, jac=True, method="L-BFGS-B", bounds=bounds, tol=0.0)
    return best
