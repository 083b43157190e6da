"""Choosing the origin and the units in which a form's numbers are near 1."""

from dataclasses import dataclass

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Mask,
    Matrix,
    PerRow,
    is_dense,
    largest,
    order_statistic,
    scale_columns,
    scale_rows,
    spread,
    squared_norms,
    stack_rows,
    total,
    winsorised,
)
from fitcore.form.block import Block, Role, require_time_to_factorise
from fitcore.form.form import Form
from fitcore.form.losses import Piecewise, Smooth
from fitcore.form.root import root_of
from fitcore.form.sparse_systems import has_independent_columns
from fitcore.reductions.basis import (
    basis_of,
    mixable_variables,
    row_norms,
    sizes_by_rules,
)
from fitcore.reductions.origin import own_targets

_MOST_COLUMNS_TO_CHECK_FOR_RANK = 1000
_NOISE_BESIDE_BOUNDS = 1e-12
"""Right-hand sides below this share of the bounds are rounding errors that were meant to be 0."""
_AS_GOOD_AS_INFINITE = 1e15
_SLOPE_NOISE = 1e-10  # as a share of the terms that cancel in it
_CLIP, _DEVIATION_SHARE = 8.0, 0.7  # winsorising, for the rough fit
# The residuals' unit is at least these shares: of how far a penalty might pull a variable,
_SHARE_OF_REACH, _SHARE_OF_REACH_IF_KINKED = 1e-2, 1e-3
# of how far a linear term would move a variable that only squares hold back,
_SHARE_OF_PULL = 1e-3
# of the largest residual whose loss has no limit to its slope,
_SHARE_OF_STEEPEST = 0.1
# and of the targets, whose rounding is in every residual.
_SHARE_OF_TARGET, _SHARE_OF_TARGET_IF_WARM = 1e-7, 1e-12
_SHARE_OF_ROOM = 1e-3  # with a pull but no targets: of the way to a bound, where it may end
_MOST_UNEVEN = 30.0  # a penalty's largest row, against a typical one
_MOST_UNIT_PER_RANGE = 100.0  # for a variable between two bounds


@dataclass(slots=True)
class BlockInBasis:
    block: Block
    is_data: bool
    matrix: Matrix
    """Its matrix times the basis."""
    factor: PerRow = 1.0
    """What makes its residuals comparable with the data's."""


class Units:
    """x = origin + basis·(sizes·z), with residuals and the objective each over their own unit.

    A size of 0 drops a variable that changes nothing. `centre` is the point that the units suit. It
    is also the origin, except where that would move an L1 kink off zero, an integer off the
    integers, or a `pinned` variable's zero.
    """

    def __init__(
        self, form: Form, start: Array | None, widening: float, pinned: Mask | bool
    ) -> None:
        self.form, free = form, form.free_variables & np.logical_not(pinned)
        self.keeps_zero: Mask = form.penalty.is_kinked | form.integer | pinned
        self.all_free = bool(free.all())
        require_time_to_factorise(form.blocks, int(np.count_nonzero(free)))
        self._change_basis(free)
        self.sizes, resting = self._size_unseen_columns(free)
        if not self.all_free:
            self.sizes[(form.lower == form.upper) & ~form.integer] = 0.0
        for rows in self._rules:
            rows.factor = _inverse(row_norms(rows.matrix, self.sizes))
        if self._rules or resting is not None:
            self._drop_dependent_columns(free)

        has_smooth_rows = bool(form.smooth_blocks)
        centre = own_targets(form) if start is None else start
        if not self.all_free and ((feasible := form.clip(centre)) != centre).any():
            centre = self._moved(centre, feasible, feasible != centre)
        if start is None and not has_smooth_rows:
            centre = self._rough_fit(centre)
        if resting is not None:
            centre = self._moved(centre, resting, ~free & (self.sizes == 0.0))
        self.origin = self.centre = centre
        self.residuals = [_residual(block, centre) for block in form.blocks]
        """Each block's, at the origin."""

        reach = self._distances_to_zero()
        self.residual = 1.0  # a smooth loss has a scale of its own
        if not has_smooth_rows:
            self.residual = widening * self._residual_unit(largest(reach), start)
        self.sizes *= self.residual
        self.objective = self._objective_unit()
        if not self.all_free:
            self._shrink_restrained(reach)
            self._keep_kinks_at_zero()

    @property
    def steps(self) -> Array:
        """How far a unit of each z moves its own variable."""
        return np.abs(self.diagonal) * self.sizes

    def _change_basis(self, free: Mask) -> None:
        form = self.form
        self.blocks = [
            BlockInBasis(b, b.role.is_objective, b.design.to_matrix()) for b in form.blocks
        ]
        for rows in self.blocks:
            rows.is_data &= not _is_uneven_penalty(rows)
        self._data = [rows for rows in self.blocks if rows.is_data]
        self._rules = [rows for rows in self.blocks if not rows.is_data]
        table = stack_rows([rows.matrix for rows in self._data] or [np.zeros((0, free.size))])
        self._n_rows = max(table.shape[0], 1)
        self.basis = basis = basis_of(table, mixable_variables(free, form))
        self.diagonal: Array = basis.transform.diagonal()
        for rows in self.blocks:
            is_table = rows.is_data and len(self._data) == 1
            rows.matrix = basis.of(table if is_table else rows.matrix)

    def _size_unseen_columns(self, free: Mask) -> tuple[Array, Array | None]:
        """1 for a column that the data see, 0 for one that can go, else what suits the rules.

        Also where the variables that go are best left, which is where their own penalty is least.
        """
        form, basis = self.form, self.basis
        if not basis.unseen.any():
            return np.ones(free.size), None
        rules = [rows.block.design.to_matrix() for rows in self._rules]
        sizes = sizes_by_rules(basis, stack_rows([np.zeros((0, free.size)), *rules]))
        for rows in self.blocks:  # all that these columns hold is rounding
            is_real = ~basis.unseen if rows.is_data else sizes > 0.0
            rows.matrix = scale_columns(rows.matrix, is_real.astype(float))

        own_slope = self._slope() * _inverse(self.diagonal)
        pull = -form.penalty.prox(own_slope, 1.0) + 0.0
        with np.errstate(divide="ignore"):
            resting = form.clip(np.divide(pull, form.penalty.l2, out=0.0 * pull, where=pull != 0.0))
        sizes[(sizes == 0.0) & (np.isinf(resting) | form.integer)] = 1.0
        return sizes, np.where(np.isinf(resting), 0.0, resting)

    def _slope(self) -> Array:
        """The linear term in the new basis, without what is only rounding."""
        linear, transform = self.form.linear, self.basis.transform
        slope = linear @ transform
        return np.where(
            np.abs(slope) > _SLOPE_NOISE * (np.abs(linear) @ abs(transform)), slope, 0.0
        )

    def _drop_dependent_columns(self, free: Mask) -> None:
        """Drop the free variables that repeat others in the data, the rules and the objective."""
        candidates = np.flatnonzero(free & ~self.basis.whitened & (self.sizes > 0.0))
        is_table_dense = all(is_dense(rows.matrix) for rows in self._data)
        if not is_table_dense:  # the basis has dealt with those that only the data see
            candidates = candidates[self.basis.unseen[candidates]]
        if 1 < candidates.size <= _MOST_COLUMNS_TO_CHECK_FOR_RANK:
            parts = [scale_rows(rows.matrix[:, candidates], rows.factor) for rows in self.blocks]
            if has_independent_columns(*parts):
                return
            slope = self._slope()[None, candidates]
            size = largest(np.abs(slope) * self.sizes[candidates]) or 1.0
            self.sizes[np.delete(candidates, root_of(*parts, slope / size).pivots)] = 0.0

    def _moved(self, x: Array, target: Array, which: Mask) -> Array:
        """x with some bounded or penalised variables at `target`, and the free ones following."""
        steps = np.divide(target - x, self.diagonal, out=np.zeros(x.size), where=which)
        return np.where(which, target, x + self.basis.transform @ steps)

    def _rough_fit(self, x: Array) -> Array:
        """Least squares over the free variables, with outlying residuals pulled in."""
        step = np.zeros(x.size)
        for rows in self._data:
            step -= winsorised(rows.block.residual(x), _CLIP, _DEVIATION_SHARE)[0] @ rows.matrix
        return np.asarray(x + self.basis.transform @ (step * self.basis.whitened / self._n_rows))

    def _distances_to_zero(self) -> Array:
        """How far a penalty might pull each variable, however well the data fit where it is."""
        if self._data and self.all_free:
            return np.zeros(0)
        form, may_be_pulled = self.form, self.sizes > 0.0
        if self._data:
            may_be_pulled &= self.keeps_zero | form.penalty.is_curved
        return np.where(may_be_pulled, np.abs(self.centre) * _inverse(self.steps), 0.0)

    def _residual_unit(self, reach: float, start: Array | None) -> float:
        """A typical residual, but not so small that the optimum or rounding would dwarf it."""
        unit = reach * (_SHARE_OF_REACH if self.form.curved_blocks else _SHARE_OF_REACH_IF_KINKED)
        fallback = 0.0
        for rows, residual in zip(self.blocks, self.residuals, strict=True):
            loss, sizes = rows.block.loss, np.abs(residual)
            if loss.is_constraint or not loss.is_kinked:
                is_steep = np.abs(np.where(residual > 0.0, loss.upper, loss.lower)) == np.inf
                unit = max(unit, _SHARE_OF_STEEPEST * largest(sizes * rows.factor * is_steep))
            if rows.is_data and (sizes.size > 1 or len(self.blocks) == 1):
                offsets = order_statistic(np.abs(spread(rows.block.offset, 1)))
                typical = order_statistic(sizes)
                if typical <= ROUNDING * offsets:  # most rows are fitted exactly
                    typical = order_statistic(sizes[sizes > ROUNDING * offsets], 0.25)
                share = _SHARE_OF_TARGET if start is None else _SHARE_OF_TARGET_IF_WARM
                unit = max(unit, typical, share * offsets)
            if not unit:
                distances = sizes * rows.factor
                fallback = max(fallback, order_statistic(distances[distances > 0.0], 0.25))
        unit, pull = unit or fallback, _SHARE_OF_PULL * self._pull()
        has_target = any(np.any(rows.block.offset) for rows in self._data)
        if not has_target and unit < _NOISE_BESIDE_BOUNDS * (room := self._typical_room()):
            unit = _SHARE_OF_ROOM * room if pull else room
        return max(unit, pull) or 1.0

    def _pull(self) -> float:
        """How far the linear term would typically move a variable against squares alone."""
        form, steps = self.form, self.steps
        if not (form.linear.any() and form.constraints) or form.is_linear or form.has_integers:
            return 0.0
        curvature = form.penalty.l2 * steps**2
        for rows in self._data:
            if isinstance(loss := rows.block.loss, Piecewise) and loss.is_square:
                weighted = scale_rows(rows.matrix, loss.softness**-0.5)
                curvature = curvature + squared_norms(weighted, 0) * self.sizes**2
        slopes = np.abs(self._slope()) * self.sizes
        is_pulled = (curvature > 0.0) & (slopes > 0.0)
        return order_statistic(slopes[is_pulled] / curvature[is_pulled])

    def _typical_room(self) -> float:
        """How far variables can go before they meet a bound; 0 if none has one."""
        distances = np.abs(np.array((self.form.lower, self.form.upper)) - self.centre)
        steps = self.steps
        is_real = (distances > 0.0) & (distances < _AS_GOOD_AS_INFINITE) & (steps > 0.0)
        return order_statistic((distances * _inverse(steps))[is_real], 0.25)

    def _objective_unit(self) -> float:
        """The loss of a typical row at a typical residual or, with no loss, the steepest term."""
        whole = 0.0
        for rows in self._data:
            loss = rows.block.loss
            if isinstance(loss, Smooth):
                slope: PerRow = loss.weight * (1.0 + np.abs(loss.tilt))
            elif not loss.is_kinked:
                slope = np.minimum(self.residual / loss.softness, loss.upper - loss.lower)
            else:
                slope = 0.0 if loss.is_constraint else 0.5 * (loss.upper - loss.lower)
            whole += self.residual * total(slope, rows.block.n_rows)
        if whole:
            return whole / self._n_rows
        form, steps = self.form, self.steps
        pulls = np.abs(form.linear @ self.basis.transform) * self.sizes
        pulls += form.penalty.slope_sizes(steps) * steps
        return float(largest(pulls) / self._n_rows**0.5) or 1.0

    def _shrink_restrained(self, reach: Array) -> None:
        """Shrink the unit of a variable that its penalty or its bounds keep from moving far."""
        form, sizes, whole_loss = self.form, self.sizes, self.objective * self._n_rows
        penalty = form.penalty.in_units(self.steps, whole_loss)
        curvature = 1.0 + penalty.l1**2 + penalty.l2
        room = (form.upper - form.lower) / np.abs(self.diagonal)
        most = np.where(room > 0.0, _MOST_UNIT_PER_RANGE * room, np.inf)
        least = sizes * np.minimum(_SHARE_OF_REACH * reach / self.residual, 1.0)
        shrunk = np.maximum(np.minimum(sizes / np.sqrt(curvature), most), least)
        self.sizes = np.where(form.integer, 1.0 / self.diagonal, shrunk)

    def _keep_kinks_at_zero(self) -> None:
        form = self.form
        keeps_zero = self.keeps_zero & (self.sizes > 0.0)
        if self.centre[keeps_zero].any():
            self.origin = self._moved(self.centre, np.zeros(form.n_variables), keeps_zero)
            self.residuals = [_residual(block, self.origin) for block in form.blocks]


def _is_uneven_penalty(rows: BlockInBasis) -> bool:
    """As on slopes between irregular times, whose largest rows would set their columns' units."""
    block = rows.block
    if block.role is not Role.PENALTY or not block.loss.is_kinked or is_dense(rows.matrix):
        return False
    squares = squared_norms(rows.matrix, 1)
    return largest(squares) > _MOST_UNEVEN**2 * order_statistic(squares) > 0.0


def _residual(block: Block, x: Array) -> Array:
    """A constraint's rounding must not be taken for a violation, and so become the unit."""
    residual = block.residual(x)
    if block.loss.is_constraint:
        residual[np.abs(residual) <= block.rounding(x) / 4] = 0.0
    return residual


def _inverse(values: Array) -> Array:
    return 1.0 / np.where(values > 0.0, values, 1.0)
