"""Newton's method around any backend, for differentiable losses.

Each step replaces the differentiable blocks, however many rows they have, by a least-squares block
of one row a variable that has their gradient and curvature. The backend solves that together with
the penalties and rules. Squared loss is its own model, so it takes one step.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fitcore.form.arrays import Array, Matrix
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import HALF_SQUARE, Piecewise
from fitcore.form.root import Root, root_of
from fitcore.strategies.subsolver import NoOptimum, OutOfTime, Subsolver

_MOST_STEPS = 200
_MOST_STEPS_IF_SMOOTH = 50
"""Newton's method is quick on a smooth loss unless the optimum is at infinity."""


def least_squares_model(root: Root, gradient: Array, x: Array) -> Block:
    """The rows whose half sum of squares has the curvature RᵀR and this gradient at x."""
    return Block(Design(root.rows), root.rows @ x - root.solve_transposed(gradient), HALF_SQUARE)


def compress(blocks: Sequence[Block], x: Array) -> Block:
    """Squared blocks as one row a variable, equal to them up to a constant."""
    slopes = _evaluate(blocks, x, caution=0.0)
    assert slopes.root is not None
    return least_squares_model(slopes.root, slopes.gradient, x)


def newton(form: Form, start: Array | None, solver: Subsolver) -> Point:
    curved = [block for block in form.blocks if not block.loss.is_kinked]
    kinked = [block for block in form.blocks if block.loss.is_kinked]
    is_square = all(block.loss.is_square for block in curved)
    is_smooth = not any(isinstance(block.loss, Piecewise) for block in curved)
    solver.note("least-squares compression" if is_square else "Newton steps")

    x = np.zeros(form.n_variables) if start is None else start
    caution, error, root = 1.0, np.inf, None
    here = _evaluate(curved, x, caution)
    for _ in range(_MOST_STEPS_IF_SMOOTH if is_smooth else _MOST_STEPS):
        root = here.root or root
        assert root is not None
        model = form.with_blocks((*kinked, least_squares_model(root, here.gradient, x)))
        try:
            target = solver.solve(model, x) if kinked else solver.solve_as_is(model, x)
        except OutOfTime as stop:
            raise OutOfTime(x) from stop
        step = target.x - x
        move = root.rows @ step
        # Near the optimum the curvature hardly changes, and a gradient is far cheaper.
        is_settled = is_square or (error < 1e-3 and caution < 1e-3)
        caution *= 0.1
        length, there = _line_search(
            curved, x, step, float(move @ move), here, None if is_settled else caution
        )
        x = target.x if length == 1.0 else x + length * step

        previous = error
        error = _model_error(root, move, here, there, x) if length == 1.0 else np.inf
        if error <= 1e-12 or 0.5 * previous < error <= 1e-9 or (is_square and previous < np.inf):
            break
        caution = caution if length == 1.0 else min(100.0 * caution, 1.0)
        solver.check_clock(x)
        is_slow = there.root is None and error > 0.1 * previous
        here = _evaluate(curved, x, caution) if is_slow else there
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


_Sums = tuple[Array, float, float, Matrix | None]


def _evaluate(blocks: Sequence[Block], x: Array, caution: float | None) -> _Slopes:
    """One pass for the gradient and, unless `caution` is None, the root of the curvature.

    A row on a linear tail has no curvature. It gets `caution` times that of the parabola that
    touches its loss from above, which keeps early steps from overshooting.
    """

    def summarise(piece: Block) -> _Sums:
        residual, loss = piece.residual(x), piece.loss
        slope, curvature = loss.derivatives(residual)
        rows = None
        if caution is not None:
            if isinstance(loss, Piecewise) and not loss.is_square:
                secant = slope / np.where(residual == 0.0, 1.0, residual)
                least = np.where(slope == 0.0, 1e-3 / loss.softness, secant)
                curvature = np.maximum(curvature, max(caution, 1e-9) * least)
            rows = root_of(piece.design.to_matrix(), weights=curvature).rows
        return piece.design.rmatvec(slope), float(slope @ slope), float(curvature.sum()), rows

    def merge(parts: Sequence[_Sums]) -> _Sums:
        gradients, squares, curvatures, roots = zip(*parts, strict=True)
        rows = None if caution is None else root_of(*roots).rows
        return sum(gradients), sum(squares), sum(curvatures), rows

    parts = [block.fold(summarise, merge) for block in blocks]
    gradients, squares, curvatures, roots = zip(*parts, strict=True)
    mean_curvature = sum(curvatures) / sum(block.n_rows for block in blocks)
    noise = (sum(squares) / mean_curvature) ** 0.5 if mean_curvature else 0.0
    return _Slopes(sum(gradients), noise, None if caution is None else root_of(*roots))


def _line_search(
    blocks: Sequence[Block],
    x: Array,
    step: Array,
    descent: float,
    here: _Slopes,
    caution: float | None,
) -> tuple[float, _Slopes]:
    """Shorten the step until the slope along it has not risen far past zero.

    It starts at −descent or below. Slopes, unlike values, keep their digits near the optimum and
    beside a huge outlier.
    """
    length = 1.0
    while True:
        there = _evaluate(blocks, x + length * step, caution)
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
