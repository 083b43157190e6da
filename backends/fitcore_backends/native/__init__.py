"""fitcore's own solvers, compiled by numba."""

from dataclasses import replace

import numpy as np

from fitcore.errors import InputError
from fitcore.form.arrays import Array, largest, squared_norms
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise, Smooth
from fitcore.solve.backend import Abilities, Answer, Backend, Controls
from fitcore.strategies.newton import is_worth_compressing
from fitcore_backends.native import interior_point, proximal_newton
from fitcore_backends.native.objective import SMOOTH_LOSSES

_MOST_ROWS_TO_COPY = 50_000
"""Proximal Newton works on a scaled copy. Longer dense tables are better read in place."""
_FEW_CURVED_ROWS = 1000  # compressing them would cost more than it saves
_MANY_SPARSE_COLUMNS = 200  # with more, a dense Hessian costs more than the sparse table
_LEAST_RIDGED_COLUMNS, _LEAST_RIDGED_SHARE = 1500, 0.9  # for the method of multipliers
# KKT residuals: the aim of a single solve, what it may settle for, and the aim along a path.
_AIM, _EXACT, _PATH_AIM = 1e-13, 1e-9, 4e-9
# The method of multipliers solves each round only as finely as the last round's error deserves.
_MOST_ROUNDS, _ROUND_TOLERANCE = 100, 1e-10
_LOOSEST_AIM, _TIGHTEST_AIM = 1e-4, 1e-11


class Native(Backend):
    abilities = Abilities(quadratic=True, smooth=SMOOTH_LOSSES, threads=True)
    packages = ("fitcore", "numba")

    def takes(self, form: Form) -> bool:
        return super().takes(form) and (len(form.blocks) == 1 or not form.smooth_blocks)

    def is_good_at(self, form: Form) -> bool:
        n_curved = sum(block.n_rows for block in form.curved_blocks)
        if n_curved <= _FEW_CURVED_ROWS or not is_worth_compressing(form):
            return True
        if not self.has_quick_path(form):
            return False
        block = form.blocks[0]
        if type(block) is Block and not block.design.is_dense:
            return form.n_variables > _MANY_SPARSE_COLUMNS or n_curved <= _MOST_ROWS_TO_COPY
        return isinstance(block.loss, Smooth) and n_curved <= _MOST_ROWS_TO_COPY

    def has_quick_path(self, form: Form) -> bool:
        return len(form.blocks) == 1 and not form.blocks[0].loss.is_kinked and self.takes(form)

    def solve(self, form: Form, controls: Controls) -> Answer:
        if controls.options:
            raise InputError(f"The native backend has no options: {', '.join(controls.options)}.")
        if self.has_quick_path(form):
            path, errors = _follow(form, np.ones(1), controls, tolerance=_AIM)
            if errors[0] <= _EXACT:
                return Answer("exact", Point(path[0], (None,)))
            if isinstance(form.blocks[0].loss, Smooth):
                return Answer("unbounded")
        if _suits_multipliers(form):
            return _method_of_multipliers(form, controls)
        return interior_point.solve(form, controls)

    def solve_path(self, form: Form, multipliers: Array, controls: Controls) -> Array:
        return _follow(form, multipliers, controls, tolerance=_PATH_AIM)[0]


def _suits_multipliers(form: Form) -> bool:
    """Whether kinked rows are all there is, over many variables that a ridge keeps in check."""
    enough = max(_LEAST_RIDGED_COLUMNS, _LEAST_RIDGED_SHARE * form.n_variables)
    is_ridged = np.count_nonzero(form.penalty.l2) > enough
    return bool(is_ridged) and len(form.blocks) == 1 and form.blocks[0].loss.is_kinked


def _method_of_multipliers(form: Form, controls: Controls) -> Answer:
    """For kinked rows over too many variables to factorise.

    With slopes u from the last round, a kinked row becomes the soft row φ(r + softness·u), which
    proximal Newton can solve by conjugate gradients. Its slopes are the next u. They converge,
    whatever the softness, to slopes at which the rows that should sit at their kinks do.
    """
    (block,) = form.blocks
    assert isinstance(block.loss, Piecewise)
    # How far a unit of slope would move a row on its own. Rounds much softer than this gain little.
    reach = float(np.mean(squared_norms(block.design.matrix, 1)) / np.median(form.penalty.l2))
    softness = min(max(0.1 * reach, 1e-3), 10.0)
    x, slopes, error = controls.start, np.zeros(block.n_rows), 1.0
    for _ in range(_MOST_ROUNDS):
        if controls.seconds_left <= 0.0:
            raise OutOfTime(x)
        loss = replace(block.loss, softness=softness)
        soft = Block(block.design, block.offset - softness * slopes, loss, block.role)
        aim = min(max(_LOOSEST_AIM * error, _TIGHTEST_AIM), _LOOSEST_AIM)
        x = _follow(form.with_blocks([soft]), np.ones(1), replace(controls, start=x), aim)[0][0]
        previous, slopes = slopes, loss.slope(soft.residual(x))
        last_error, error = error, softness * largest(np.abs(slopes - previous))
        if error <= _ROUND_TOLERANCE and aim <= _TIGHTEST_AIM:
            return Answer("exact", Point(x, (slopes,)))
        if error > 0.1 * last_error:
            softness = max(0.3 * softness, 1e-5 * reach)
    return Answer("inaccurate", Point(x, (slopes,)))


def _follow(
    form: Form, multipliers: Array, controls: Controls, tolerance: float
) -> tuple[Array, Array]:
    stages = proximal_newton.follow_path(form, multipliers, controls, tolerance)
    for path, errors, x in stages:  # noqa: B007
        if controls.seconds_left <= 0.0 and errors[-1] == np.inf:
            raise OutOfTime(x)
    return path, errors
