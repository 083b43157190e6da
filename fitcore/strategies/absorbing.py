"""Newton's method with the effects solved for in closed form, so that a backend sees only slopes.

At each step the table's columns lose their weighted fit by the effects. What is left of them gives
a least-squares block of one row a slope, which goes to the backend with the penalties and rules.
"""

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, PerRow
from fitcore.form.block import Block
from fitcore.form.clock import on_timeout
from fitcore.form.effects import Within
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise
from fitcore.strategies.newton import (
    MOST_RISE,
    damped_curvature,
    least_squares_model,
    shortened,
)
from fitcore.strategies.subsolver import NoOptimum, Subsolver

_MOST_STEPS, _MOST_STEPS_IF_SMOOTH = 200, 50
_NEAR, _TOLERANCE, _STALLED = 1e-4, 1e-11, 1e-8
"""Sizes of a step, against the rows' typical residual."""
_WELL_CONDITIONED = 1e-2
_SHORTEST_STEP = 1e-12


def absorbing_block(form: Form) -> Block | None:
    """The one block that holds effects, if it is differentiable and they are free."""
    blocks = [block for block in form.blocks if block.design.effects is not None]
    if len(blocks) != 1 or blocks[0].loss.is_kinked or not blocks[0].design.is_leading:
        return None
    own = blocks[0].design.effect_columns
    others = (block.design.used_variables() for block in form.blocks if block is not blocks[0])
    is_free = form.free_variables[own].all() and not form.linear[own].any()
    return blocks[0] if is_free and not any(used[own].any() for used in others) else None


def absorb_effects(form: Form, block: Block, start: Array | None, solver: Subsolver) -> Point:
    solver.note("absorbed effects")
    design, loss, own = block.design, block.loss, block.design.effect_columns
    others = np.delete(np.arange(form.n_variables), own)
    rest = form.with_blocks(b for b in form.blocks if b is not block).restricted_to(others)
    slopes_of = sparse.eye_array(own.start, others.size, format="csr")
    x = form.clip(np.zeros(form.n_variables) if start is None else start)
    residual, damping, size = block.residual(x), 1.0, np.inf
    for _ in range(_MOST_STEPS if isinstance(loss, Piecewise) else _MOST_STEPS_IF_SMOOTH):
        slope, exact = loss.derivatives(residual)
        if size > _NEAR or (isinstance(loss, Piecewise) and not loss.is_square):
            curvature: PerRow = exact
            if isinstance(loss, Piecewise):
                curvature = damped_curvature(loss, residual, exact, damping)
            within = design.within(curvature)
        pulls = slope * design.scale if design.is_scaled else slope
        model = least_squares_model(within.root, pulls @ within.columns, x[: own.start])
        model = model if others.size == own.start else model.through(slopes_of)
        with on_timeout(fall_back_on=x):
            target = solver.solve(rest.with_blocks((*rest.blocks, model)), x[others])

        step = np.zeros(x.size)
        step[others] = target.x - x[others]
        step[own] = -within.solve_effects(within.effects.rmatvec(pulls))
        step[own] -= step[: own.start] @ within.means
        if loss.is_square and _is_well_conditioned(within):
            x += step
            x[others] = target.x
            break
        move = design.matvec(step)
        length, descent = _line_search(block, residual, slope, move, curvature)
        x += length * step
        if length == 1.0:
            x[others] = target.x
        residual, damping = block.residual(x), min(damping * (0.1 if length == 1.0 else 100.0), 1.0)
        noise = float(slope @ slope) / (float(np.mean(curvature)) + 1e-300) + 1e-300
        before, size = size, (descent / noise) ** 0.5 if length == 1.0 else np.inf
        has_stalled = 0.5 * before < size and (size < _STALLED or loss.is_square)
        if size <= _TOLERANCE or has_stalled:
            break
        solver.check_clock(x)
    else:
        if not isinstance(loss, Piecewise):
            raise NoOptimum(is_infeasible=False)
    duals = iter(target.duals)
    return Point(x, tuple(None if each is block else next(duals) for each in form.blocks))


def _is_well_conditioned(within: Within) -> bool:
    """Then one step of least squares leaves only rounding."""
    root = within.root
    return bool(
        (np.abs(root.triangle.diagonal()) > _WELL_CONDITIONED * root.norms[root.pivots]).all()
    )


def _line_search(
    block: Block, residual: Array, slope: Array, move: Array, curvature: PerRow
) -> tuple[float, float]:
    """The step's length, and the fall in the slope along it that the model foresees."""
    length, descent = 1.0, float((curvature * move) @ move)
    rounding = _TOLERANCE**2 * float(np.abs(slope) @ (np.abs(residual) + 1.0))
    while length > _SHORTEST_STEP and not block.loss.is_square:
        rise = float((block.loss.slope(residual + length * move) - slope) @ move)
        if rise <= MOST_RISE * descent + rounding:
            break
        length = shortened(length, descent, rise)
    return length, descent
