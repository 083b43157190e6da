"""How far each variable can move without leaving the optimum.

Any optimal duals describe all the optimal points, by complementary slackness. A row whose dual
lies strictly between its two slopes stays at its kink, or keeps its value if it is curved; a row
whose dual is one of its slopes keeps to that side. Variables obey their penalties and bounds
likewise. That is a polyhedron, so each end of a range is a linear program, and no tolerance on the
objective blurs it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from scipy import sparse

from fitcore.errors import InputError, UnboundedError
from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    order_statistic,
    spread,
    stack_rows,
)
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import AT_MOST_ZERO, Piecewise
from fitcore.form.root import root_of
from fitcore.solve.auto import AUTO, one_off
from fitcore.solve.driver import solve
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result
from fitcore.solve.settings import Settings

# A force is nothing below this share of the forces that it balances,
_NEGLIGIBLE = 1e-9
# and a sum is zero below this share of its terms.
_CANCELLED = 1e-11
_MOST_UNPINNED_VARIABLES = 5000


def optimal_ranges(result: Result, columns: Indices) -> Array:
    """The lowest and highest optimal value of each variable in `columns`: shape (columns, 2)."""
    steps = np.zeros((columns.size, 2))
    for position, end, step in _longest_steps(result, columns):
        steps[position, end] = step
    form, x = result.form, result.x[columns, None]
    ends = x + steps
    ends[np.abs(ends) <= _CANCELLED * np.abs(x)] = 0.0
    return np.clip(ends, form.lower[columns, None], form.upper[columns, None])


def is_unique(result: Result, columns: Indices) -> bool:
    """Whether none of these variables can move. It stops at the first that can."""
    return next(_longest_steps(result, columns), None) is None


def _longest_steps(result: Result, columns: Indices) -> Iterator[tuple[int, int, float]]:
    """(position in `columns`, 0 for down or 1 for up, step) for each step that is not zero."""
    if result.form.has_integers:
        raise InputError(
            "With integer variables, as in a best-subset fit, the optimal points form no range: "
            "the points between two of them need not be feasible."
        )
    face = _Face.of(result)
    if not face.moving.size or not _null_space(face.held).size:
        return
    # Directions that move no row at all are set aside, so that the linear programs have no lines.
    lines = _null_space(stack_rows([face.held, face.sided]))
    is_endless = np.count_nonzero(lines, axis=1) > 0
    independent = np.setdiff1d(np.arange(len(lines)), [np.flatnonzero(v)[-1] for v in lines.T])
    basis = _null_space(face.held[:, independent])
    directions = np.zeros((len(lines), basis.shape[1]))
    directions[independent] = basis
    limits = face.limits(directions)

    for position in np.flatnonzero(np.isin(columns, face.moving)).tolist():
        variable = face.moving.searchsorted(columns[position])
        for end, sign in enumerate((-1.0, 1.0)):
            reach = inf if is_endless[variable] else _reach(limits, sign * directions[variable])
            if reach > ROUNDING * abs(result.x[columns[position]]):
                yield position, end, sign * reach


@dataclass(slots=True)
class _Face:
    """The steps d in the `moving` variables that stay optimal: held·d = 0 and sided·d ≤ room."""

    moving: Indices
    held: Matrix
    sided: Matrix
    room: Array

    @classmethod
    def of(cls, result: Result) -> "_Face":
        form, x = result.form, result.x
        duals = [result.row_duals(index) for index in range(len(form.blocks))]
        forces = _forces(form, x, duals)
        down, up = _room_of_variables(result, _NEGLIGIBLE * forces)
        moving = np.flatnonzero(down + up > 0.0)
        if moving.size > _MOST_UNPINNED_VARIABLES:
            raise InputError(
                f"Ranges are limited to {_MOST_UNPINNED_VARIABLES:,} variables that no penalty or "
                f"bound pins, and this problem has {moving.size:,}."
            )
        identity = sparse.eye_array(moving.size, format="csr")
        held, sided, room = [identity[:0]], [-identity, identity], [down[moving], up[moving]]
        for block, dual in zip(form.blocks, duals, strict=True):
            is_held, signs, distances = _room_of_rows(block, dual, x, forces)
            design = block.design.take_columns(moving)
            held.append(design.take_rows(np.flatnonzero(is_held)).to_matrix())
            rows = np.flatnonzero(signs)
            sided.append(replace(design, scale=design.scale * signs).take_rows(rows).to_matrix())
            room.append(distances[rows])
        limited = np.flatnonzero(np.isfinite(np.concatenate(room)))
        return cls(
            moving, stack_rows(held), stack_rows(sided)[limited], np.concatenate(room)[limited]
        )

    def limits(self, directions: Array) -> Form:
        """The face as a form over multiples of the directions, with no objective."""
        rates = self.sided @ directions
        # Scaling would make a real limit of the rounding in a row that repeats a held one.
        rates[np.abs(rates) <= _CANCELLED * (abs(self.sided) @ np.abs(directions))] = 0.0
        # Rows of one category often move alike, and then only the nearest limit counts.
        rows = self.room.argsort()
        rows = rows[rates.any(axis=1)[rows]]
        rows = np.sort(rows[np.unique(rates[rows], axis=0, return_index=True)[1]])
        block = Block(Design(rates[rows]), self.room[rows], AT_MOST_ZERO, Role.RULE)
        return Form.over(directions.shape[1], [block])


def _forces(form: Form, x: Array, duals: Sequence[Array]) -> Array:
    """For each variable, the size of the terms that cancel in its gradient."""
    forces = np.abs(form.linear) + form.penalty.slope_sizes(x)
    for block, dual in zip(form.blocks, duals, strict=True):
        loss, sizes = block.loss, np.abs(dual)
        if not loss.is_kinked:
            curvature = loss.derivatives(block.residual(x))[1]
            sizes += curvature * block.rounding(x) / _NEGLIGIBLE
        elif not loss.is_constraint:
            sizes += 1e-3 * (loss.upper - loss.lower)
        forces = forces + block.design.magnitudes().rmatvec(sizes)
    return np.asarray(forces)


def _room_of_variables(result: Result, tolerance: Array) -> tuple[Array, Array]:
    """How far each variable's own terms let it fall, and rise."""
    form, x, gradient = result.form, result.x, result.checked.gradient
    l1, is_inside = form.penalty.l1, (x > form.lower) & (x < form.upper)
    is_level_left = (np.abs(gradient - l1) <= tolerance) | is_inside & ((x < 0) | (l1 == 0.0))
    is_level_right = (np.abs(gradient + l1) <= tolerance) | is_inside & ((x > 0) | (l1 == 0.0))
    lowest = np.select([is_level_left, is_level_right], [form.lower, form.clip(0.0 * x)], x)
    highest = np.select([is_level_right, is_level_left], [form.upper, form.clip(0.0 * x)], x)
    down, up = np.where(form.penalty.is_curved, 0.0, np.maximum([x - lowest, highest - x], 0.0))
    return down, up


def _room_of_rows(block: Block, dual: Array, x: Array, forces: Array) -> tuple[Mask, Array, Array]:
    """Which rows are held; for the others the way they may not move far (±1), and how far."""
    loss, n_rows = block.loss, block.n_rows
    if not isinstance(loss, Piecewise):
        return np.ones(n_rows, bool), np.zeros(n_rows), np.zeros(n_rows)
    residual, rounding = block.residual(x), block.rounding(x)
    lower, upper = spread(loss.lower, n_rows), spread(loss.upper, n_rows)
    influence = block.design.magnitudes().matvec(1.0 / np.where(forces > 0.0, forces, inf))
    tolerance = np.minimum(_NEGLIGIBLE / np.maximum(influence, 1e-300), 1e-7 * (upper - lower))
    if not loss.is_kinked:
        tolerance += np.minimum(rounding / loss.softness, 0.1 * (upper - lower))
    is_left, is_right = dual <= lower + tolerance, dual >= upper - tolerance
    signs = 1.0 * is_left - is_right
    bend = loss.softness * np.select([is_left, is_right], [lower, upper])
    room, noise = signs * (bend - residual), rounding + _CANCELLED * order_statistic(abs(residual))
    return ~(is_left | is_right), signs, np.where(room > noise, room, 0.0)


def _null_space(matrix: Matrix) -> Array:
    """One direction, as a column, for each column of the matrix that earlier ones explain."""
    return root_of(matrix).null_space(_CANCELLED)


def _reach(limits: Form, direction: Array) -> float:
    """The largest value of direction·z within the limits, which z = 0 obeys."""
    if not direction.any():
        return 0.0
    (block,) = limits.blocks
    if direction.size == 1:
        rates = block.design.matrix[:, 0] / direction[0]
        is_ahead = rates > 0.0
        return float(
            (spread(block.offset, rates.size)[is_ahead] / rates[is_ahead]).min(initial=inf)
        )
    try:
        with one_off():  # the programs are too small to be worth a compiler's start
            z = solve(replace(limits, linear=-direction), Settings.of(AUTO), _Nameless()).x
    except UnboundedError:
        return inf
    reach = float(direction @ z)
    return reach if reach > _CANCELLED * float(np.abs(direction) @ np.abs(z)) else 0.0


class _Nameless(FormLabels):
    """For a form that the user never sees."""

    def variable(self, column: int) -> None: ...

    def bound(self, column: int, upper: bool) -> None: ...

    def row(self, block_index: int, row: int) -> None: ...
