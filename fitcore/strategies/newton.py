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


def has_long_curved_rows(form: Form) -> bool:
    n_curved = sum(block.n_rows for block in form.blocks if not block.loss.is_kinked)
    return n_curved > 2 * form.n_variables + 10 and form.n_variables <= 2000


def least_squares_model(root: Root, gradient: Array, x: Array) -> Block:
    """The rows whose half sum of squares has the curvature RᵀR and this gradient at x."""
    offset = root.rows @ x - root.solve_transposed(gradient)
    return Block(Design(root.rows), offset, HALF_SQUARE, Role.DATA)


def compress(blocks: Sequence[Block], x: Array) -> Block:
    """Squared blocks as one row a variable, equal to them up to a constant."""
    slopes = _evaluate(blocks, x, _Effort(caution=0.0))
    assert slopes.root is not None
    return least_squares_model(slopes.root, slopes.gradient, x)


def newton(form: Form, start: Array | None, solver: Subsolver) -> Point:
    curved = [block for block in form.blocks if not block.loss.is_kinked]
    kinked = [block for block in form.blocks if block.loss.is_kinked]
    is_square = all(block.loss.is_square for block in curved)
    is_smooth = not any(isinstance(block.loss, Piecewise) for block in curved)
    solver.note("least-squares compression" if is_square else "Newton steps")

    x = np.zeros(form.n_variables) if start is None else start
    # Far from the optimum, the curvature of a sample of the rows is as good as that of all.
    stride = min(block.n_rows // (150 * block.design.width + 500) for block in curved)
    effort = _Effort(caution=1.0, stride=1 if is_square or stride < 3 else stride)
    here = _evaluate(curved, x, effort)
    if (
        effort.stride > 1 and here.root and here.root.pivots.size < x.size
    ):  # it missed a rare column
        here = _evaluate(curved, x, effort := _Effort(caution=1.0))
    # The certificate's measure is smaller than `error` by the root of the number of rows.
    tolerance = min(2e-12 * sum(block.n_rows for block in curved) ** 0.5, 1e-9)
    error, root, has_every_row = np.inf, None, False
    for step_number in range(_MOST_STEPS_IF_SMOOTH if is_smooth else _MOST_STEPS):
        if here.root is not None:
            root, has_every_row = here.root, effort.stride == 1
        assert root is not None
        model = form.with_blocks((*kinked, least_squares_model(root, here.gradient, x)))
        with on_timeout(fall_back_on=x):
            target = solver.solve(model, x, Stage.CENTRING if kinked else Stage.CURVATURE)
        step = target.x - x
        move = root.rows @ step
        # A step that is small beside the noise hardly changes the curvature, and a gradient alone
        # is far cheaper.
        is_near = float(np.linalg.norm(move)) < 0.03 * here.noise
        is_settled = is_square or (
            is_near and has_every_row and (is_smooth or effort.caution < 0.02)
        )
        stride = 1 if is_near or step_number >= 5 else effort.stride
        effort = _Effort(effort.caution * (0.01 if is_near else 0.1), stride)
        length, there = _line_search(
            curved, x, step, float(move @ move), here, None if is_settled else effort
        )
        x = target.x if length == 1.0 else x + length * step

        previous = error
        error = _model_error(root, move, here, there, x) if length == 1.0 else np.inf
        has_stalled = 0.5 * previous < error <= 1e-9 or (is_square and previous < np.inf)
        if has_every_row and (error <= tolerance or has_stalled):
            break
        if length < 1.0:
            effort = _Effort(min(100.0 * effort.caution, 1.0), effort.stride)
        solver.check_clock(x)
        is_slow = there.root is None and not error < 0.1 * previous
        here = _evaluate(curved, x, effort) if is_slow else there
    else:
        if is_smooth:
            raise NoOptimum(is_infeasible=False)
    duals = iter(target.duals)
    return Point(x, tuple(next(duals) if block.loss.is_kinked else None for block in form.blocks))


@dataclass(slots=True)
class _Slopes:
    gradient: Array
    noise: float
    """The size that R⁻ᵀ·gradient would have if the rows' slopes were independent noise."""
    root: Root | None


class _Effort(NamedTuple):
    caution: float
    stride: int = 1
    """Take the curvature from one row in so many."""


def _cautious_curvature(loss: Piecewise, residual: Array, exact: Array, caution: float) -> PerRow:
    """A row on a linear tail has no curvature, so early steps would overshoot.

    It gets `caution` times that of the parabola that touches its loss from above.
    """
    if loss.is_square:
        return 1.0 / loss.softness
    secant = np.abs(loss.slope(residual)) / (np.abs(residual) + 1e-300)
    least: Array = secant + 1e-3 * (secant == 0.0) / loss.softness
    return np.maximum(exact, max(caution, 1e-9) * least)


_Sums = tuple[Array, float, float, Matrix | None]


def _evaluate(blocks: Sequence[Block], x: Array, effort: _Effort | None) -> _Slopes:
    """One pass for the gradient and, with an `effort`, the root of the curvature."""

    def summarise(piece: Block) -> _Sums:
        residual = piece.residual(x)
        slope, curvature = piece.loss.derivatives(residual)
        rows = None
        if effort is not None:
            some = slice(None, None, effort.stride)
            loss = piece.loss.take(some)
            weights: PerRow = curvature[some]
            if isinstance(loss, Piecewise):
                weights = _cautious_curvature(loss, residual[some], curvature[some], effort.caution)
            rows = piece.design.take_rows(some).root(weights * effort.stride).rows
        return piece.design.rmatvec(slope), float(slope.dot(slope)), float(curvature.sum()), rows

    def merge(parts: Sequence[_Sums]) -> _Sums:
        gradients, squares, curvatures, roots = zip(*parts, strict=True)
        rows = None if effort is None else root_of(*roots).rows
        return np.sum(gradients, axis=0), sum(squares), sum(curvatures), rows

    parts = [block.fold(summarise, merge) for block in blocks]
    gradients, squares, curvatures, roots = zip(*parts, strict=True)
    mean_curvature = sum(curvatures) / sum(block.n_rows for block in blocks)
    noise = (sum(squares) / mean_curvature) ** 0.5 if mean_curvature else 0.0
    return _Slopes(np.sum(gradients, axis=0), noise, None if effort is None else root_of(*roots))


def _line_search(
    blocks: Sequence[Block],
    x: Array,
    step: Array,
    descent: float,
    here: _Slopes,
    effort: _Effort | None,
) -> tuple[float, _Slopes]:
    """Shorten the step until the slope along it has not risen far past zero.

    It starts at −descent or below. Slopes, unlike values, keep their digits near the optimum and
    beside a huge outlier.
    """
    length = 1.0
    while True:
        there = _evaluate(blocks, x + length * step, effort)
        rise = float((there.gradient - here.gradient) @ step)
        if rise <= 1.5 * descent + (1e-9 * here.noise) ** 2 or not length > 1e-12:
            return length, there
        if all(block.loss.is_square for block in blocks):
            return length, there
        length *= min(max(descent / rise, 0.1), 0.6)


def _model_error(root: Root, move: Array, here: _Slopes, there: _Slopes, x: Array) -> float:
    """How far the new gradient is from the one that the model foresaw: the stationarity left."""
    surprise = root.solve_transposed(there.gradient - here.gradient) - move
    rounding = 1e-3 * float(root.norms @ np.abs(x))
    return float(np.linalg.norm(surprise)) / (there.noise + rounding + 1e-300)
