"""The continuous fits that a search is made of."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Checked
from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, Indices, Mask
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.solve.diagnosis.conflict import feasible_point
from fitcore.solve.remedies import certified
from fitcore.solve.routing import Solver
from fitcore.solve.workspace import Workspace
from fitcore.strategies.newton import compress
from fitcore.strategies.subsolver import NoOptimum

_MOST_VARIABLES_TO_COMPRESS = 2000
_FEW_ROWS_SAVED = 10
_BIG_M_RATIO = 1e5
_MOST_PROBES = 9
_PROBE_GROWTH = 6.0
_LEAST_RISE = 0.25
"""The share of the way up to a level from which a tangent gives a useful limit."""
_LIMIT_MARGIN = 1e-6


class _Infeasible(Exception):
    """Ends the attempts to improve an answer, once it is known that there is none."""


def optimum_if_feasible(solver: Solver, form: Form, start: Array | None) -> Checked | None:
    """None only if infeasibility is confirmed. Other failures raise as in `certified`."""
    if form.n_variables and (form.losses or form.penalty or form.linear.any()):

        @cache
        def require_feasible() -> None:
            if feasible_point(solver, form) is None:
                raise _Infeasible

        with suppress(_Infeasible):
            try:
                return certified(Workspace(solver, form, start), lambda _: require_feasible())
            except (NoOptimum, SolveError):
                require_feasible()
                raise
        return None
    x = feasible_point(solver, form)
    return None if x is None else Certifier(form).check_x(x)


def condensed(form: Form) -> Form:
    """The same objective, in memory, with long squared losses cut to a row for each variable."""
    squares = [block for block in form.blocks if block.loss.is_square]
    n_saved = sum(block.n_rows for block in squares) - form.n_variables
    if n_saved <= _FEW_ROWS_SAVED or form.n_variables > _MOST_VARIABLES_TO_COMPRESS:
        return form.collected()
    x = np.zeros(form.n_variables)
    for _ in range(2):  # the second pass starts near the optimum, and so keeps more digits
        rows = compress(squares, x)
        x = x - rows.design.root().solve_normal(rows.design.rmatvec(rows.residual(x)))
    rest = [block for block in form.blocks if not block.loss.is_square]
    lost = Form.over(x.size, squares).objective(x) - Form.over(x.size, [rows]).objective(x)
    return replace(form, blocks=(*rest, rows), constant=form.constant + lost).collected()


def relaxation(form: Form, box: tuple[Array, Array] | None = None) -> Form:
    """The form with its integer variables made continuous, within a box or their own bounds."""
    lower, upper = form.lower.copy(), form.upper.copy()
    if box is not None:
        lower[form.integer], upper[form.integer] = box
    is_fixed = form.integer & (lower == upper)
    blocks = tuple(_with_big_terms_folded(block, is_fixed, lower) for block in form.blocks)
    return replace(
        form, blocks=blocks, lower=lower, upper=upper, integer=np.zeros_like(form.integer)
    )


def _with_big_terms_folded(block: Block, is_fixed: Mask, values: Array) -> Block:
    """Move into the offset the fixed terms of each rule in which they dwarf the other entries.

    Left in the row, a big-M would set its scale, and the rounding that it is allowed.
    """
    if not (block.loss.is_constraint and block.is_in_memory and is_fixed.any()):
        return block
    fixed, free = block.design.magnitudes().matvec(np.array((is_fixed, ~is_fixed), float))
    if not (is_dwarfed := (free > 0.0) & (fixed > _BIG_M_RATIO * free)).any():
        return block
    matrix = sparse.csr_array(block.design.to_matrix())
    big = sparse.diags_array(1.0 * is_dwarfed) @ matrix @ sparse.diags_array(1.0 * is_fixed)
    offset = block.offset - big @ np.where(is_fixed, values, 0.0)
    return Block(Design(sparse.csr_array(matrix - big)), offset, block.loss, block.role)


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
        if probe.objective - full.objective > _LEAST_RISE * (level - full.objective):
            slope = probe.gradient[column] + form.penalty.l1[column] * np.sign(value)
            if slope * step > 0.0:
                return float(value + (level - probe.objective) / slope + _LIMIT_MARGIN * step)
        step *= _PROBE_GROWTH
    return float(np.sign(step) * np.inf)
