"""fitcore's own solvers, compiled by numba."""

from dataclasses import replace
from functools import partial

import numpy as np

from fitcore.errors import InputError, UnsupportedError
from fitcore.form.arrays import Array
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.losses import Smooth
from fitcore.solve.backend import Abilities, Answer, Backend, Controls
from fitcore_backends.native import interior_point, method_of_multipliers, proximal_newton
from fitcore_backends.native.objective import SMOOTH_LOSSES

_MOST_VARIABLES = 5000
"""The interior-point method factorises a dense matrix with a row for each variable."""
_MOST_ROWS_TO_COPY = 50_000
"""Proximal Newton works on a scaled copy. Longer dense tables are better read in place."""


class Native(Backend):
    abilities = Abilities(quadratic=True, smooth=SMOOTH_LOSSES, threads=True)
    packages = ("fitcore", "numba")

    def takes(self, form: Form) -> bool:
        has_smooth_rows = bool(form.smooth_blocks)
        return super().takes(form) and (len(form.blocks) == 1 or not has_smooth_rows)

    def is_good_at(self, form: Form) -> bool:
        curved = [block for block in form.blocks if not block.loss.is_kinked]
        n_curved = sum(block.n_rows for block in curved)
        if n_curved <= max(2 * form.n_variables + 10, 1000):
            return True
        if not self.has_quick_path(form):
            return False
        block = form.blocks[0]
        if type(block) is Block and not block.design.is_dense:
            return form.n_variables > 200 or n_curved <= _MOST_ROWS_TO_COPY
        return isinstance(block.loss, Smooth) and n_curved <= _MOST_ROWS_TO_COPY

    def has_quick_path(self, form: Form) -> bool:
        return len(form.blocks) == 1 and not form.blocks[0].loss.is_kinked and self.takes(form)

    def solve(self, form: Form, controls: Controls) -> Answer:
        if controls.options:
            raise InputError(f"The native backend has no options: {', '.join(controls.options)}.")
        if self.has_quick_path(form):
            path, errors = _follow(form, np.ones(1), controls, tolerance=1e-13)
            if errors[0] <= 1e-9:
                return Answer("exact", Point(path[0], (None,)))
            if isinstance(form.blocks[0].loss, Smooth):
                return Answer("unbounded")
        if _suits_multipliers(form):
            return method_of_multipliers.solve(form, controls.start, partial(_minimise, controls))
        if form.n_variables > _MOST_VARIABLES:
            raise UnsupportedError(
                f"native takes at most {_MOST_VARIABLES:,} variables with a kinked loss or with "
                f"rules, and this has {form.n_variables:,}. Try highs or cvxpy."
            )
        return interior_point.solve(form, controls)

    def solve_path(self, form: Form, multipliers: Array, controls: Controls) -> Array:
        return _follow(form, multipliers, controls, tolerance=4e-9)[0]


def _suits_multipliers(form: Form) -> bool:
    """Whether kinked rows are all there is, over many variables that a ridge keeps in check."""
    is_ridged = np.count_nonzero(form.penalty.l2) > max(1500, 0.9 * form.n_variables)
    return bool(is_ridged) and len(form.blocks) == 1 and form.blocks[0].loss.is_kinked


def _minimise(controls: Controls, form: Form, start: Array, tolerance: float) -> Array:
    if controls.seconds_left <= 0.0:
        raise OutOfTime(start)
    return np.asarray(_follow(form, np.ones(1), replace(controls, start=start), tolerance)[0][0])


def _follow(
    form: Form, multipliers: Array, controls: Controls, tolerance: float
) -> tuple[Array, Array]:
    stages = proximal_newton.follow_path(form, multipliers, controls, tolerance)
    for path, errors, x in stages:  # noqa: B007
        if controls.seconds_left <= 0.0 and errors[-1] == np.inf:
            raise OutOfTime(x)
    return path, errors
