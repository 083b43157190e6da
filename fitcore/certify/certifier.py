"""Checks the points of a form on the user's own data, and refines those that fall short."""

from contextlib import suppress
from functools import cached_property
from math import inf

import numpy as np

from fitcore.certify.certificate import TOLERANCE, Certificate, Checked
from fitcore.certify.measures import GRADIENT_ROUNDING
from fitcore.certify.redundancy import redundant_variables
from fitcore.certify.repair import repair_duals, repair_point
from fitcore.certify.stacks import StackChecker, suits_stacks
from fitcore.certify.state import EVALUATION, LEAST_BUDGET, MOST_TO_REPAIR, State
from fitcore.form.arrays import Array, Indices
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.penalty import Penalty

_REFINED_ROUNDING = GRADIENT_ROUNDING / 10_000
"""What a refinement aims for, which only extended precision can reach."""
_MOST_ROWS_AT_ONCE = 20_000
_MOST_OBJECTIVE_NOISE = 1e-9
_ONCE = np.ones(1)


class Certifier:
    """Checks points of one form, with its redundant variables held at 0.

    `as_stored` also counts columns as redundant that repeat others to the precision that their
    values were stored in. `keep_all` looks for none.
    """

    def __init__(self, form: Form, *, as_stored: bool = False, keep_all: bool = False) -> None:
        self.redundant: Indices = np.zeros(0, np.intp)
        """The free variables whose columns in the data are zero or repeat earlier ones."""
        with suppress(OutOfTime):  # then a solve has no time either, but a point can be checked
            if not keep_all:
                self.redundant = redundant_variables(form, as_stored=as_stored)
        self.form = form.held_at_zero(self.redundant)

    def check(
        self, point: Point, penalty: Penalty | None = None, *, with_floors: bool = True
    ) -> Checked:
        """Check a point of the form, perhaps with another penalty, as along a path.

        Without `with_floors`, each row and each entry of the gradient must hold by its own terms.
        """
        penalty = self.form.penalty if penalty is None else penalty
        # A stack's rows are read all at once, which on a long table would take much memory.
        if self.form.n_rows <= _MOST_ROWS_AT_ONCE and self._stacks:
            return self.check_stack(Point(point.x[None], point.duals), penalty.times(_ONCE))[0]
        return self._check(point, penalty, with_floors)

    def check_x(self, x: Array) -> Checked:
        """Check a point that has no duals."""
        return self.check(self.form.point(x))

    def check_stack(self, points: Point, penalty: Penalty) -> list[Checked]:
        """Check a stack of points, each with its own of a stack of penalties."""
        if not (self._stacks and (self.form.clip(points.x) == points.x).all()):
            return [self._check(points.row(k), penalty.row(k)) for k in range(len(points.x))]
        found = self._stacks.gaps(points.x, penalty)
        sizes, errors = np.abs(found.objective), found.stationarity
        budgets = TOLERANCE * np.minimum(found.scale, sizes) + LEAST_BUDGET
        noise, shares = EVALUATION * (found.terms + sizes), TOLERANCE * found.gap / budgets
        numbers = (
            found.objective,
            errors,
            shares,
            found.objective - found.gap - noise,
            budgets + 2.0 * noise,
        )
        checks = [
            Checked(Point(x, points.duals), value, Certificate(0.0, error, share), slope, *rest)
            for x, slope, (value, error, share, *rest) in zip(
                points.x, found.gradient, np.transpose(numbers).tolist(), strict=True
            )
        ]
        # An objective that rounding shows in is measured again too, with more digits.
        is_settled = (np.maximum(errors, shares) <= TOLERANCE) & (
            noise <= _MOST_OBJECTIVE_NOISE * sizes
        )
        if len(points.x) > 1:  # along a path, these lack a column and will be solved again
            is_settled |= errors > MOST_TO_REPAIR
        for index in (~is_settled).nonzero()[0].tolist():
            checks[index] = self._check(points.row(index), penalty.row(index), with_floors=False)
        return checks

    def check_by_gap_alone(self, point: Point) -> Checked:
        """Check a point whose slopes need a large repair: its objective may be right even so."""
        return State(self.form, point, in_full=True).judged(True, by_gap_alone=True)

    def refine(self, point: Point) -> Point:
        """A Newton step on the point's active set, in the user's own variables."""
        form = self.form
        state = State(form, point, in_full=True)
        if (x := state.snapped()) is not point.x:
            point = Point(x, point.duals)
            state = State(form, point, in_full=True)
        is_perfect = state.objective == 0.0 and not form.linear.any()
        if is_perfect or state.has_inflated_duals():
            duals = [
                np.zeros(block.n_rows)
                if dual is not None and (is_perfect or block.loss.is_constraint)
                else dual
                for block, dual in zip(form.blocks, point.duals, strict=True)
            ]
            point = Point(point.x, tuple(duals))
            state = State(form, point, in_full=True)
        rows = state.rows
        aim = _REFINED_ROUNDING if state.is_ill_conditioned else GRADIENT_ROUNDING
        repair = repair_duals(
            rows, state.own, state.gradient, state.terms, state.budget, rounding=aim
        )
        slopes, duals = iter(repair.slopes), []
        for block, pieces, dual in zip(form.blocks, state.measures, point.duals, strict=True):
            repaired = [(piece.adjustable.places, next(slopes)) for piece in pieces]
            if isinstance(dual, np.ndarray) and block.loss.is_kinked:
                dual = dual.copy()
                for places, values in repaired:
                    dual[places] = values
            duals.append(dual)
        is_curved = rows.curvature.any() or form.penalty.l2.any()
        step = repair.step if is_curved and repair.gap < inf else np.zeros(point.x.size)
        return Point(repair_point(rows, state.own, state.terms, step), tuple(duals))

    def nearest_feasible(self, x: Array) -> Array:
        """x moved onto the constraints that it breaks, if a short move will do."""
        point = self.form.point(x)
        with suppress(OutOfTime):
            state = State(self.form, point, in_full=True)
            return repair_point(state.rows, state.own, state.terms, np.zeros(x.size))
        return x

    @cached_property
    def _stacks(self) -> StackChecker | None:
        return StackChecker(self.form) if suits_stacks(self.form) else None

    def _check(self, point: Point, penalty: Penalty, with_floors: bool = True) -> Checked:
        form = self.form.with_penalty(penalty)
        quick = State(form, point, in_full=False)
        checked = quick.judged(with_floors)
        if checked.certificate.passed or checked.certificate.violation or not quick.may_gain():
            return checked
        with suppress(OutOfTime):
            return State(form, point, in_full=True).judged(with_floors)
        return checked
