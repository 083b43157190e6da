"""Directions in which the objective falls for ever, as it does when classes are separated.

Far out along d, each loss is its tails, so the objective has the slope

    far(d) = linear·d + l1·|d| + Σ max(lower·a·d, upper·a·d).

There is no optimum if far(d) < 0, or if far(d) = 0 and a smooth row moves, since such a row only
approaches its tail. Let c = linear + Σ u·a over the smooth rows, for any slopes u strictly between
their tails. Then c·d < 0 in both cases, so one linear program looks for d: minimise far(d) subject
to c·d = −1. Its answer is checked against every row.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import gt

import numpy as np

from fitcore.certify.certifier import Certifier
from fitcore.certify.redundancy import absorbed_variables
from fitcore.errors import SolveError, UnboundedError
from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    largest,
    spread,
    squared_norms,
    stack_rows,
)
from fitcore.form.block import Block, Role
from fitcore.form.clock import OutOfTime
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import EQUAL_TO_ZERO, Piecewise, Smooth
from fitcore.form.root import root_of
from fitcore.solve.diagnosis.conflict import deletion_filter
from fitcore.solve.labels import FormLabels
from fitcore.solve.remedies import best_attempt
from fitcore.solve.routing import Solver
from fitcore.solve.workspace import Failure, Workspace
from fitcore.strategies.rows import RowSubset
from fitcore.strategies.subsolver import NoOptimum

# A runaway row passes the certificate only with a slope near 1e-8·√rows of the typical one.
_SATURATED = 1e-4
_MOST_COLUMNS_TO_CHECK_FOR_RANK = 2000
_MOST_VARIABLES_TO_FILTER = 12
_MOST_NAMES_SHOWN = 10
_LEAST_TYPICAL_SLOPE = 1e-2
_ROWS_SAMPLED, _ROWS_SAMPLED_PER_COLUMN = 512, 8
_FIRST_ROWS, _FIRST_ROWS_PER_VARIABLE = 200, 4
_NOISE = 16.0 * ROUNDING
_HIDDEN_MOVE = 8.0 * _NOISE
_NEGLIGIBLE_MOVE = 1e-11
"""As a share of the largest move."""
_MAIN_COLUMN_SHARE = 1e-6
_NEGLIGIBLE_BESIDE_MAIN = 1e-3


def may_run_away(form: Form, x: Array, redundant: Indices) -> bool:
    """Whether x, though stationary, may be a far point on the way to an optimum at infinity.

    It is not if the smooth rows that still curve at x hold every unpenalised variable in place.
    """
    smooth = form.smooth_blocks
    if not smooth:
        return False
    is_open = form.penalty.is_absent & (form.upper - form.lower == np.inf)
    is_open[redundant] = False
    columns = is_open.nonzero()[0]
    if not columns.size:
        return False
    if len(smooth) == 1 and smooth[0].design.effects and smooth[0].design.is_leading:
        return not _effects_are_held(smooth[0], x, is_open)
    samples = [
        block.sample(_ROWS_SAMPLED + _ROWS_SAMPLED_PER_COLUMN * columns.size) for block in smooth
    ]
    floors, flattest = zip(*(_saturation(rows, x) for rows in samples), strict=True)
    is_whole = all(rows is block for rows, block in zip(samples, smooth, strict=True))
    if is_whole and all(map(gt, flattest, floors)):
        return False

    def n_saturated(floor: float, piece: Block) -> int:
        return int(np.count_nonzero(piece.loss.derivatives(piece.residual(x))[1] <= floor))

    def root_of_curving_rows(floor: float, piece: Block) -> Matrix:
        rows = (piece.loss.derivatives(piece.residual(x))[1] > floor).nonzero()[0]
        return piece.design.take_columns(columns).take_rows(rows).root().rows

    def are_held_by(blocks: list[Block]) -> bool:
        if columns.size > _MOST_COLUMNS_TO_CHECK_FOR_RANK:
            return False
        pairs = zip(blocks, floors, strict=True)
        roots = [r for b, floor in pairs for r in b.scan(partial(root_of_curving_rows, floor))]
        rank = len(roots[0]) if len(roots) == 1 else root_of(np.vstack(roots)).pivots.size
        return bool(rank == columns.size)

    if are_held_by(samples):
        return False
    pairs = zip(smooth, floors, strict=True)
    if not any(any(block.scan(partial(n_saturated, floor))) for block, floor in pairs):
        return False
    return is_whole or not are_held_by(smooth)


def _effects_are_held(block: Block, x: Array, is_open: Mask) -> bool:
    """Whether the rows that still curve decide as much as all the rows do."""
    floor, flattest = _saturation(block, x)
    if flattest > floor:
        return True
    rows = (block.loss.derivatives(block.residual(x))[1] > floor).nonzero()[0]
    whole, curving = block.design.effects, block.design.take_rows(rows)
    assert whole is not None and curving.effects is not None
    is_as_wide = len(whole.codes) <= 2 and curving.effects.rank == whole.rank
    return is_as_wide and not absorbed_variables(curving, is_open).size


def _saturation(rows: Block, x: Array) -> tuple[float, float]:
    """The curvature below which a row counts as on its tail, and the least that any row has."""
    assert isinstance(rows.loss, Smooth)
    slope, curvature = rows.loss.derivatives(rows.residual(x))
    typical = (
        np.abs(slope) + curvature + _LEAST_TYPICAL_SLOPE * rows.loss.weight
    ).sum() / rows.n_rows
    return _SATURATED * float(typical), float(curvature.min())


def require_bounded(solver: Solver, form: Form, labels: FormLabels) -> None:
    """Raise `UnboundedError` if a feasible form has a direction in which it falls for ever."""
    search = _DirectionSearch(solver, form)
    direction = search.direction(np.flatnonzero(~form.penalty.is_curved).tolist())
    if direction is None:
        return

    def suffices(columns: list[int]) -> bool:
        nonlocal direction
        found = search.direction(columns)
        direction = direction if found is None else found
        return found is not None

    def suspects() -> list[int]:
        """The variables that move, those that move the rows least coming first."""
        assert direction is not None
        order = np.argsort(np.abs(direction) * search.column_sizes)
        return [column for column in order.tolist() if direction[column]]

    with suppress(OutOfTime, SolveError):
        count = 1
        while count < len(suspects()) and not suffices(suspects()[-count:]):
            count *= 2
    if len(suspects()) <= _MOST_VARIABLES_TO_FILTER:
        deletion_filter(suspects(), suffices)
    names = {labels.variable(column): direction[column] for column in sorted(suspects())}
    moves = {name: step for name, step in names.items() if name is not None}
    raise _error(form, labels.reworded(moves), is_asymptote=search.far_slope(direction) == 0.0)


class _DirectionSearch:
    def __init__(self, solver: Solver, form: Form) -> None:
        self.solver, self.form = solver, form
        self.smooth = form.smooth_blocks
        # If no term of far(d) can be negative, all must be 0, and the rows' weights play no part.
        self.is_unweighted = not form.linear.any() and all(
            all(block.scan(_has_tails_either_side)) for block in self.smooth
        )
        pull = _unweighted_pull if self.is_unweighted else _pull_at_zero
        self.pull = form.linear + sum(sum(block.scan(pull)) for block in self.smooth)
        # With no linear term, rows only add to far(d), so each can wait until it is violated.
        first = _FIRST_ROWS + _FIRST_ROWS_PER_VARIABLE * form.n_variables
        count = np.inf if form.linear.any() else first
        self.held = [RowSubset(block, int(min(count, block.n_rows))) for block in form.blocks]
        squares = (squared_norms(b.design.to_matrix(), 0) for b in self._held_rows())
        sizes = np.sqrt(sum(squares, np.zeros(form.n_variables)))
        self.has_rows = sizes > 0.0
        self.column_sizes = np.where(self.has_rows, sizes, 1.0)

    def direction(self, columns: list[int]) -> Array | None:
        """A direction that moves only these variables, or None if there is none."""
        chosen, direction = np.array(sorted(columns), np.intp), np.zeros(self.form.n_variables)
        if not self.pull[chosen].any():
            return None
        while True:
            program = self._program().restricted_to(chosen)
            work = Workspace(self.solver, program, None, Certifier(program, keep_all=True))
            try:
                checked = best_attempt(work, _trust_no_optimum)
            except NoOptimum:
                return None
            direction[chosen] = checked.point.x
            reach = np.abs(direction) * self.column_sizes
            moves = (np.linalg.norm(rows.design.matvec(direction)) for rows in self._held_rows())
            direction[reach <= _NEGLIGIBLE_MOVE * float(max(moves, default=0.0))] = 0.0
            slope = self.far_slope(direction)
            if slope < 0.0 or (slope == 0.0 and self._moves_smooth_rows(direction)):
                return direction
            if not self._add_violated_rows(direction):
                return None

    def far_slope(self, direction: Array) -> float:
        """far(d), or 0 if that is all rounding."""
        form = self.form
        if not (_cone(form).clip(direction) == direction).all():
            return np.inf
        # Among far larger moves that cancel, rounding hides what a small one costs in the rows.
        gains, reach = (
            form.linear * direction,
            np.abs(direction) * self.column_sizes * self.has_rows,
        )
        gains[(gains < 0.0) & self.has_rows & (reach <= _HIDDEN_MOVE * reach.sum())] = 0.0
        terms = [gains, form.penalty.l1 * np.abs(direction)]
        totals = np.array([(term.sum(), np.abs(term).sum()) for term in terms]).sum(axis=0)
        for block in form.blocks:
            totals += sum(block.scan(partial(_total_and_size, direction)))
        slope, size = totals.tolist()
        return float(slope) if abs(slope) > _NOISE * size or slope == np.inf else 0.0

    def _moves_smooth_rows(self, direction: Array) -> bool:
        return any(any(b.scan(lambda piece: _moves(direction, piece).any())) for b in self.smooth)

    def _held_rows(self) -> list[Block]:
        return [subset.rows for subset in self.held if subset.places.size]

    def _program(self) -> Form:
        # With no smooth rows linear·d is fixed, and would only leave rounding to be minimised.
        blocks, linear = [], self.form.linear * bool(self.smooth)
        for rows in self._held_rows():
            lower, upper = (spread(s, rows.n_rows) for s in (rows.loss.lower, rows.loss.upper))
            if self.is_unweighted and not rows.loss.is_constraint:
                lower, upper = np.sign(lower), np.sign(upper)
            shift = np.clip(0.0, lower, upper)  # a piecewise loss must have tails either side of 0
            linear = linear + rows.design.rmatvec(shift)
            tails = Piecewise(lower - shift, upper - shift)
            role = rows.role.as_rule if tails.is_constraint else rows.role
            block, has_kink = Block(rows.design, 0.0, tails, role), lower < upper
            # A row of weight 0 leaves its dual no interior.
            if has_kink.any():
                blocks.append(block if has_kink.all() else block.take(has_kink.nonzero()[0]))
        blocks.append(Block(Design(stack_rows([self.pull[None]])), -1.0, EQUAL_TO_ZERO, Role.RULE))
        kinks = replace(self.form.penalty, l2=np.zeros(linear.size))
        return replace(_cone(self.form), blocks=tuple(blocks), linear=linear, penalty=kinks)

    def _add_violated_rows(self, direction: Array) -> bool:
        """Hold more rows, unless those that are held already rule the direction out."""

        def violation(piece: Block) -> Array:
            sizes = np.abs(piece.design.matvec(direction))
            return np.where(_far_slopes(direction, piece) > 0.0, sizes, -np.inf)

        if any(_far_slopes(direction, rows).sum() > 0.0 for rows in self._held_rows()):
            return False
        return sum(subset.double(violation) for subset in self.held) > 0


def _trust_no_optimum(failure: Failure | None) -> None:
    """Finding no direction raises no error, so it needs no proof."""
    if isinstance(failure, NoOptimum):
        raise failure


def _cone(form: Form) -> Form:
    """The directions that the bounds allow."""
    lower, upper = (np.where(np.isinf(bound), bound, 0.0) for bound in (form.lower, form.upper))
    return replace(Form.over(form.n_variables), lower=lower, upper=upper)


def _pull_at_zero(piece: Block) -> Array:
    return piece.design.rmatvec(piece.loss.slope(np.zeros(piece.n_rows)))


def _has_tails_either_side(piece: Block) -> bool:
    return bool(np.all((piece.loss.lower <= 0.0) & (piece.loss.upper >= 0.0)))


def _unweighted_pull(piece: Block) -> Array:
    middles = (np.sign(piece.loss.lower) + np.sign(piece.loss.upper)) / 2.0
    return piece.design.rmatvec(spread(middles, piece.n_rows))


def _moves(direction: Array, piece: Block) -> Array:
    """a·d for each row, or 0 where that is rounding."""
    moves, magnitudes = piece.design.matvec(direction), piece.design.magnitudes()
    sizes = np.abs(direction)
    noise = _NOISE * magnitudes.matvec(sizes)
    # Beside one huge cell, what its column does to the other rows is small but real.
    reach = sizes * magnitudes.rmatvec(np.ones(piece.n_rows))
    main = magnitudes.matvec(sizes * (reach >= _MAIN_COLUMN_SHARE * largest(reach)))
    beside_main = np.where(main > 0.0, _NEGLIGIBLE_BESIDE_MAIN * main, np.inf)
    floor = np.minimum(_NEGLIGIBLE_MOVE * largest(np.abs(moves)), beside_main)
    return np.where(np.abs(moves) > noise + floor, moves, 0.0)


def _far_slopes(direction: Array, piece: Block) -> Array:
    moves, loss = _moves(direction, piece), piece.loss
    return np.where(moves > 0.0, loss.upper, np.where(moves < 0.0, loss.lower, 0.0)) * moves


def _total_and_size(direction: Array, piece: Block) -> Array:
    slopes = _far_slopes(direction, piece)
    return np.array((slopes.sum(), np.abs(slopes).sum()))


def _error(form: Form, moves: dict[str, float], *, is_asymptote: bool) -> UnboundedError:
    if len(moves) > 1:  # it only follows the others
        moves.pop("intercept", None)
    names = list(moves)
    rest = f" and {len(names) - _MOST_NAMES_SHOWN:,} more" * (len(names) > _MOST_NAMES_SHOWN)
    if not is_asymptote:
        steps = [f"{name} {'rises' if moves[name] > 0.0 else 'falls'}" for name in names]
        return UnboundedError(
            "There is no finite optimum: the objective falls without limit as "
            f"{', '.join(steps[:_MOST_NAMES_SHOWN])}{rest}. Add a bound or a constraint.",
            names,
        )
    losses = {block.loss.name for block in form.blocks if isinstance(block.loss, Smooth)}
    subject = ", ".join(names[:_MOST_NAMES_SHOWN]) + rest
    if names == ["intercept"]:
        return UnboundedError(
            "There is no finite optimum: the intercept runs away, as it does when every count is "
            "0 or every row is of one class.",
            names,
        )
    cause = {
        "logistic": f" The classes are separated, on all rows or some, by {subject}.",
        "exponential": f" Rows whose counts are all 0 are set apart by {subject}.",
    }.get(losses.pop(), "")
    return UnboundedError(
        f"There is no finite optimum: the loss keeps falling as {subject} "
        f"{'runs' if len(names) == 1 else 'run'} to infinity.{cause} "
        f"Add a penalty, such as l2=0.01, or leave {'it' if len(names) == 1 else 'one'} out.",
        names,
    )
