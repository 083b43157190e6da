"""Quadratic rows for a solver that takes only linear programs.

Each soft row is replaced by the upper envelope of some of its tangents, written as a sum of hinges.
The tangents crowd geometrically about the best point so far, so one linear program resolves both a
long step and a short one. Its active set, once polished, gives the exact optimum.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fitcore.form.arrays import Array, Indices, is_dense, largest, pick, selector, spread
from fitcore.form.block import Block, Role
from fitcore.form.clock import has_deadline, on_timeout, require_time_left, require_time_to_repeat
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import HALF_SQUARE, Piecewise
from fitcore.reductions.programs import Joined
from fitcore.reductions.tangents import Envelope
from fitcore.strategies.polish import polish
from fitcore.strategies.subsolver import NoOptimum, Subsolver

_MOST_ROUNDS = 40
_DISTANCES = 3.0 ** -np.arange(5)
_SPACING = np.concatenate((-_DISTANCES, [0.0], _DISTANCES[::-1]))
_ENTRIES_TO_TIME = 500_000
_PASSES_OVER_TANGENTS = 3.0
"""Tangents are of no use unless there is also time to scale and sample them."""
# How far from the best point the tangents reach. A linear program can resolve no less than 1e-6.
_FIRST_RADIUS, _LEAST_RADIUS, _LARGEST_RADIUS = 4.0, 1e-6, 1e9
_RADIUS_JUMP, _FASTEST_NARROWING = 100.0, 20.0
_MOST_GAIN_BY_POLISH = 1e-3  # for each row and variable


def cutting_planes(form: Form, start: Array | None, solver: Subsolver) -> Point:
    solver.note("cutting planes")
    _require_time_for_tangents(form.blocks, form.n_variables)
    scaled = solver.scaled(form, start)
    with on_timeout():
        return scaled.restore(_refine(scaled.form, scaled.start, solver))


def _require_time_for_tangents(blocks: Sequence[Block], n_variables: int) -> None:
    """Each row is copied a dozen times, and the copies are then read in long passes."""
    for block in blocks:
        shares = block.design.n_entries / _ENTRIES_TO_TIME
        if shares > 2.0 and not block.loss.is_kinked:
            some = block.take(slice(int(block.n_rows / shares) + 1))
            step = partial(_envelope, some, np.zeros(n_variables), 1.0)
            require_time_to_repeat(step, _PASSES_OVER_TANGENTS * shares)


def _refine(form: Form, x: Array, solver: Subsolver) -> Point:
    joined, penalty = Joined.of(form), form.penalty
    kinked, soft = form.kinked_blocks, form.curved_blocks
    if (ridged := penalty.l2.nonzero()[0]).size:
        ridge = HALF_SQUARE.weighted(penalty.l2[ridged])
        soft.append(Block(Design(selector(ridged, x.size)), 0.0, ridge, Role.PENALTY))
    flat = form.with_penalty(replace(penalty, l2=np.zeros(x.size)))

    radius = _FIRST_RADIUS
    for _ in range(_MOST_ROUNDS):
        _require_time_for_tangents(soft, x.size)
        envelopes = [_envelope(block, x, radius) for block in soft]
        hinges = [block for block in envelopes if block.n_rows]
        try:
            found = solver.solve(flat.with_blocks((*kinked, *hinges)), x)
        except NoOptimum as claim:
            if claim.is_infeasible or radius > _LARGEST_RADIUS:
                raise
            radius *= _RADIUS_JUMP  # the outermost tangents were too flat to hold it
            continue
        duals = [dual for dual in found.duals[: len(kinked)] if dual is not None]
        slopes = np.concatenate([np.zeros(0), *duals]) if len(duals) == len(kinked) else None
        exact = polish(joined, found.x, slopes)
        if exact is not None and _is_near(form, found.x, exact[0]):
            return joined.restore(*exact)
        centre = found.x if exact is None else exact[0]
        move = max(largest(np.abs(block.design.matvec(centre - x))) for block in soft)
        radius = max(move, radius / _FASTEST_NARROWING) if exact is None else radius / _RADIUS_JUMP
        x = centre
        if radius < _LEAST_RADIUS:
            break
    return joined.restore(found.x, slopes)


def _is_near(form: Form, found: Array, exact: Array) -> bool:
    """Whether the solver's own point is close enough that polishing does not stand in for it."""
    gain = form.objective(found) - form.objective(exact)
    return gain <= _MOST_GAIN_BY_POLISH * (form.n_rows + found.size)


def _envelope(block: Block, x: Array, radius: float) -> Block:
    """The tangents near x, and the flat one, as hinges where each meets the next."""
    loss = block.loss
    assert isinstance(loss, Piecewise)
    tails = (spread(slope * loss.softness, block.n_rows) for slope in (loss.lower, loss.upper, 0.0))
    nearby = block.residual(x) + radius * _SPACING[:, None]
    # A point far along a tail has its slope exactly, which one at the end of the parabola may not.
    points = np.vstack((nearby, *(np.where(np.isinf(end), 0.0, 2.0 * end) for end in tails)))
    rows, kinks, hinges = Envelope.of(loss, points).hinges()
    return Block(
        _repeated(block.design, rows), pick(block.offset, rows) + kinks, hinges, block.role
    )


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
