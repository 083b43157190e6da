"""Newton's method around any backend, for differentiable losses.

Each step replaces the differentiable blocks, however many rows they have, by a least-squares block
of one row a variable that has their gradient and curvature. The backend solves that together with
the penalties and rules. Squared loss is its own model, so it takes one step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitcore.form.arrays import Array, Matrix, PerRow
from fitcore.form.block import Block, Role
from fitcore.form.clock import on_timeout
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import HALF_SQUARE, Piecewise
from fitcore.form.root import Root, root_of
from fitcore.strategies.subsolver import NoOptimum, Stage, Subsolver

_MOST_STEPS = 200
_MOST_STEPS_IF_SMOOTH = 50
"""Newton's method is quick on a smooth loss unless the optimum is at infinity."""
_MOST_COLUMNS = 2000  # each step factorises a dense square matrix
_SAMPLE_PER_COLUMN, _LEAST_SAMPLE = 150, 500  # rows that give the curvature of early steps
_LEAST_STRIDE = 3  # a denser sample saves too little
_MOST_SAMPLED_STEPS = 5
_NEAR = 0.03  # a step below this share of the noise hardly changes the curvature
_SMALL_DAMPING, _LEAST_DAMPING = 0.02, 1e-9
_FLAT_CURVATURE = 1e-3  # for a row with no loss, as a share of its parabola's
_TOLERANCE, _TOLERANCE_PER_ROOT_ROW = 1e-9, 2e-12
_LEAST_BACKTRACK, _MOST_BACKTRACK, _SHORTEST_STEP = 0.1, 0.6, 1e-12
MOST_RISE = 1.5
"""Wolfe's condition: the slope along a step may rise by this multiple of what was foreseen."""


def has_long_curved_rows(form: Form) -> bool:
    return form.n_variables <= _MOST_COLUMNS and is_worth_compressing(form)


def is_worth_compressing(form: Form) -> bool:
    """Whether one row a variable would be less than half of the curved rows."""
    return sum(block.n_rows for block in form.curved_blocks) > 2 * form.n_variables + 10


def least_squares_model(root: Root, gradient: Array, x: Array) -> Block:
    """The rows whose half sum of squares has the curvature RᵀR and this gradient at x."""
    offset = root.rows @ x - root.solve_transposed(gradient)
    return Block(Design(root.rows), offset, HALF_SQUARE, Role.DATA)


def compress(blocks: Sequence[Block], x: Array) -> Block:
    """Squared blocks as one row a variable, equal to them up to a constant."""
    here = _evaluate(blocks, x, _HessianPlan(damping=0.0))
    assert here.root is not None
    return least_squares_model(here.root, here.gradient, x)


def newton(form: Form, start: Array | None, solver: Subsolver) -> Point:
    curved, kinked = form.curved_blocks, form.kinked_blocks
    is_square = all(block.loss.is_square for block in curved)
    is_smooth = not any(isinstance(block.loss, Piecewise) for block in curved)
    solver.note("least-squares compression" if is_square else "Newton steps")

    x = np.zeros(form.n_variables) if start is None else start
    # Far from the optimum, the curvature of a sample of the rows is as good as that of all.
    stride = min(b.n_rows // (_SAMPLE_PER_COLUMN * b.design.width + _LEAST_SAMPLE) for b in curved)
    plan = _HessianPlan(damping=1.0, stride=1 if is_square or stride < _LEAST_STRIDE else stride)
    here = _evaluate(curved, x, plan)
    if plan.stride > 1 and here.root and here.root.pivots.size < x.size:  # a rare column is missed
        here = _evaluate(curved, x, plan := _HessianPlan(damping=1.0))
    # The certificate's measure is smaller than `error` by the root of the number of rows.
    tolerance = min(_TOLERANCE_PER_ROOT_ROW * sum(b.n_rows for b in curved) ** 0.5, _TOLERANCE)
    error, root, has_every_row = np.inf, None, False
    for step_number in range(_MOST_STEPS_IF_SMOOTH if is_smooth else _MOST_STEPS):
        if here.root is not None:
            root, has_every_row = here.root, plan.stride == 1
        assert root is not None
        model = form.with_blocks((*kinked, least_squares_model(root, here.gradient, x)))
        with on_timeout(fall_back_on=x):
            target = solver.solve(model, x, Stage.CENTRING if kinked else Stage.CURVATURE)
        step = target.x - x
        move = root.rows @ step
        # Near the optimum the last curvature will do, and a gradient alone is far cheaper.
        is_near = float(np.linalg.norm(move)) < _NEAR * here.noise
        is_undamped = is_smooth or plan.damping < _SMALL_DAMPING
        is_settled = is_square or (is_near and has_every_row and is_undamped)
        stride = 1 if is_near or step_number >= _MOST_SAMPLED_STEPS else plan.stride
        plan = _HessianPlan(plan.damping * (0.01 if is_near else 0.1), stride)
        length, there = _line_search(
            curved, x, step, float(move @ move), here, None if is_settled else plan
        )
        x = target.x if length == 1.0 else x + length * step

        previous = error
        error = _model_error(root, move, here, there, x) if length == 1.0 else np.inf
        has_stalled = 0.5 * previous < error <= _TOLERANCE or (is_square and previous < np.inf)
        if has_every_row and (error <= tolerance or has_stalled):
            break
        if length < 1.0:
            plan = _HessianPlan(min(100.0 * plan.damping, 1.0), plan.stride)
        solver.check_clock(x)
        is_slow = there.root is None and not error < 0.1 * previous
        here = _evaluate(curved, x, plan) if is_slow else there
    else:
        if is_smooth:
            raise NoOptimum(is_infeasible=False)
    duals = iter(target.duals)
    return Point(x, tuple(next(duals) if block.loss.is_kinked else None for block in form.blocks))


@dataclass(slots=True)
class _Derivatives:
    gradient: Array
    noise: float
    """The size that R⁻ᵀ·gradient would have if the rows' slopes were independent noise."""
    root: Root | None


class _HessianPlan(NamedTuple):
    """How to take the curvature."""

    damping: float
    """As in Levenberg and Marquardt's method, it falls after a full step and otherwise rises."""
    stride: int = 1
    """Take the curvature from one row in so many."""


def damped_curvature(loss: Piecewise, residual: Array, exact: Array, damping: float) -> PerRow:
    """A row on a linear tail has no curvature, so early steps would overshoot.

    It gets `damping` times that of the parabola that touches its loss from above.
    """
    if loss.is_square:
        return 1.0 / loss.softness
    secant = np.abs(loss.slope(residual)) / (np.abs(residual) + 1e-300)
    least: Array = secant + _FLAT_CURVATURE * (secant == 0.0) / loss.softness
    return np.maximum(exact, max(damping, _LEAST_DAMPING) * least)


_Sums = tuple[Array, float, float, Matrix | None]


def _evaluate(blocks: Sequence[Block], x: Array, plan: _HessianPlan | None) -> _Derivatives:
    """One pass for the gradient and, with a `plan`, the root of the curvature."""

    def summarise(piece: Block) -> _Sums:
        residual = piece.residual(x)
        slope, curvature = piece.loss.derivatives(residual)
        rows = None
        if plan is not None:
            some = slice(None, None, plan.stride)
            loss = piece.loss.take(some)
            weights: PerRow = curvature[some]
            if isinstance(loss, Piecewise):
                weights = damped_curvature(loss, residual[some], curvature[some], plan.damping)
            rows = piece.design.take_rows(some).root(weights * plan.stride).rows
        return piece.design.rmatvec(slope), float(slope.dot(slope)), float(curvature.sum()), rows

    def merge(parts: Sequence[_Sums]) -> _Sums:
        gradients, squares, curvatures, roots = zip(*parts, strict=True)
        rows = None if plan is None else root_of(*roots).rows
        return np.sum(gradients, axis=0), sum(squares), sum(curvatures), rows

    parts = [block.fold(summarise, merge) for block in blocks]
    gradients, squares, curvatures, roots = zip(*parts, strict=True)
    mean_curvature = sum(curvatures) / sum(block.n_rows for block in blocks)
    noise = (sum(squares) / mean_curvature) ** 0.5 if mean_curvature else 0.0
    return _Derivatives(np.sum(gradients, axis=0), noise, None if plan is None else root_of(*roots))


def _line_search(
    blocks: Sequence[Block],
    x: Array,
    step: Array,
    descent: float,
    here: _Derivatives,
    plan: _HessianPlan | None,
) -> tuple[float, _Derivatives]:
    """Shorten the step until the slope along it has not risen far past zero.

    It starts at −descent or below. Slopes, unlike values, keep their digits near the optimum and
    beside a huge outlier.
    """
    length = 1.0
    while True:
        there = _evaluate(blocks, x + length * step, plan)
        rise = float((there.gradient - here.gradient) @ step)
        is_short = rise <= MOST_RISE * descent + (_TOLERANCE * here.noise) ** 2
        if is_short or not length > _SHORTEST_STEP or all(b.loss.is_square for b in blocks):
            return length, there
        length = shortened(length, descent, rise)


def shortened(length: float, descent: float, rise: float) -> float:
    """The next length to try: about where the slope along the step would be 0."""
    return length * min(max(descent / rise, _LEAST_BACKTRACK), _MOST_BACKTRACK)


def _model_error(
    root: Root, move: Array, here: _Derivatives, there: _Derivatives, x: Array
) -> float:
    """How far the new gradient is from the one that the model foresaw: the stationarity left."""
    mismatch = root.solve_transposed(there.gradient - here.gradient) - move
    rounding = 1e-3 * float(root.norms @ np.abs(x))
    return float(np.linalg.norm(mismatch)) / (there.noise + rounding + 1e-300)
