"""Quadratic rows for a solver that takes only linear programs.

Each soft row is replaced by the upper envelope of some of its tangents, written as a sum of hinges.
The tangents crowd geometrically about the best point so far, so one linear program resolves both a
long step and a short one. Its active set, once polished, gives the exact optimum.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fitcore.certify.polish import polish
from fitcore.form.arrays import Array, Indices, is_dense, largest, pick, spread
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime, has_deadline, require_time_left, require_time_to_repeat
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import HALF_SQUARE, Piecewise
from fitcore.reductions.programs import selector_block
from fitcore.reductions.scaling import unjoined
from fitcore.strategies.subsolver import NoOptimum, Subsolver

_MOST_ROUNDS = 40
_DISTANCES = 3.0 ** -np.arange(5)
_SPACING = np.concatenate((-_DISTANCES, [0.0], _DISTANCES[::-1]))
_ENTRIES_TO_TIME = 500_000
_PASSES_OVER_TANGENTS = 3.0
"""Tangents are of no use unless there is also time to scale and survey them."""


def cutting_planes(form: Form, start: Array | None, solver: Subsolver) -> Point:
    solver.note("cutting planes")
    _require_time_for_tangents(form.blocks, form.n_variables)
    scaled = solver.scaled(form, start)
    try:
        return scaled.restore(_refine(scaled.form, scaled.start, solver))
    except OutOfTime as stop:
        raise OutOfTime(None) from stop


def _require_time_for_tangents(blocks: Sequence[Block], n_variables: int) -> None:
    """Each row is copied a dozen times, and the copies are then read in long passes."""
    for block in blocks:
        shares = block.design.matrix.size / _ENTRIES_TO_TIME
        if shares > 2.0 and not block.loss.is_kinked:
            some = block.take(slice(int(block.n_rows / shares) + 1))
            step = partial(_envelope, some, np.zeros(n_variables), 1.0)
            require_time_to_repeat(step, _PASSES_OVER_TANGENTS * shares)


def _refine(form: Form, x: Array, solver: Subsolver) -> Point:
    kinked = [block for block in unjoined(form).blocks if block.loss.is_kinked]
    soft = [block for block in form.blocks if not block.loss.is_kinked]
    duals_of_soft_blocks = (None,) * len(soft)
    ridged = form.l2.nonzero()[0]
    if ridged.size:
        soft.append(selector_block(ridged, x.size, HALF_SQUARE.weighted(form.l2[ridged])))

    radius = 4.0
    for _ in range(_MOST_ROUNDS):
        _require_time_for_tangents(soft, x.size)
        envelopes = [_envelope(block, x, radius) for block in soft]
        hinges = [block for block in envelopes if block.n_rows]
        linear = replace(form, blocks=(*kinked, *hinges), l2=np.zeros(x.size))
        try:
            found = solver.solve(linear, x)
        except NoOptimum as claim:
            if claim.is_infeasible or radius > 1e9:
                raise
            radius *= 100.0  # the outermost tangents were too flat to hold it
            continue
        point = Point(found.x, _rejoined(form, found.duals[: len(kinked)]) + duals_of_soft_blocks)
        exact = polish(form, point)
        if exact is not None and _is_near(form, found.x, exact.x):
            return exact
        centre = found.x if exact is None else exact.x
        move = max(largest(np.abs(block.design.matvec(centre - x))) for block in soft)
        x, radius = centre, radius / 100.0 if exact is not None else max(move, radius / 20.0)
        if radius < 1e-6:  # the linear program can resolve no more
            break
    return point


def _rejoined(form: Form, duals: tuple[Array | None, ...]) -> tuple[Array | None, ...]:
    """The duals of the rules and of the losses, back in the order of their one block."""
    if len(duals) < 2:
        return duals
    if duals[0] is None or duals[1] is None:
        return (None,)
    loss = form.blocks[0].loss
    is_rule = np.isinf(loss.upper - loss.lower)
    joined = np.empty(form.blocks[0].n_rows)
    joined[is_rule], joined[~is_rule] = duals
    return (joined,)


def _is_near(form: Form, found: Array, exact: Array) -> bool:
    """Whether the solver's own point is close enough that polishing does not stand in for it."""
    return form.objective(found) - form.objective(exact) <= 1e-3 * (form.n_rows + found.size)


def _envelope(block: Block, x: Array, radius: float) -> Block:
    """The tangents near x, and the flat one, as hinges where each meets the next."""
    loss, n_rows = block.loss, block.n_rows
    assert isinstance(loss, Piecewise)
    lower, upper, softness = (
        spread(values, n_rows)[:, None] for values in (loss.lower, loss.upper, loss.softness)
    )
    nearby = (block.residual(x)[:, None] + radius * _SPACING) / softness
    tails = np.nan_to_num(np.hstack((lower, upper)), posinf=0.0, neginf=0.0)
    slopes = np.sort(np.hstack((np.clip(nearby, lower, upper), tails, 0.0 * softness)), axis=1)
    rows, cuts = np.nonzero(np.diff(slopes, axis=1) > 0.0)
    left, right = slopes[rows, cuts], slopes[rows, cuts + 1]
    meeting = softness[rows, 0] * 0.5 * (left + right)
    is_rising = left >= 0.0
    hinge = Piecewise(
        np.where(is_rising, 0.0, left - right), np.where(is_rising, right - left, 0.0)
    )
    return Block(_repeated(block.design, rows), pick(block.offset, rows) + meeting, hinge)


def _repeated(design: Design, rows: Indices) -> Design:
    """A large copy is made in pieces, since fresh memory can be far slower than was foreseen."""
    table = design.matrix
    if not (has_deadline() and is_dense(table)) or table.size <= _ENTRIES_TO_TIME:
        return design.take_rows(rows)
    copy, count = np.empty((rows.size, table.shape[1])), _ENTRIES_TO_TIME // table.shape[1] + 1
    for first in range(0, rows.size, count):
        require_time_left()
        copy[first : first + count] = table[rows[first : first + count]]
    return replace(design, matrix=copy, scale=pick(design.scale, rows))
