"""The state of a search, and the continuous fits that it is made of."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Checked
from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError
from fitcore.form.arrays import ROUNDING, Array, Mask, order_statistic
from fitcore.form.block import Block
from fitcore.form.form import Form
from fitcore.solve.diagnosis.conflict import feasible_point
from fitcore.solve.remedies import certified
from fitcore.solve.routing import Solver
from fitcore.solve.workspace import Workspace
from fitcore.strategies.newton import compress
from fitcore.strategies.subsolver import NoOptimum

_MOST_VARIABLES_TO_COMPRESS = 2000
_SHARE_OF_GAP_USED = 1.0 - 1e-6
"""The rest is for the last refit, which may move the objective by a rounding error."""
_NOISE_IN_A_STEP = 1e-6
_LAST_DIGITS = ROUNDING / 32


@dataclass(slots=True)
class Incumbent:
    """The best point so far, and what the search has proved."""

    gap: float = 0.0
    """The share of the objective that may be left unproved."""
    constant: float = 0.0
    """What the user's objective has beyond the one that is searched."""
    step: float = 0.0
    """What every feasible point's objective is a multiple of, if that is known."""
    x: Array | None = None
    value: float = np.inf
    rounding: float = 0.0
    """The error in `value` from evaluating it."""
    bound: float = -np.inf
    """No point is better than this."""
    tolerance: float = 0.0
    """How much of `value - bound` is the imprecision of the bounds, and not work left undone."""
    most_tolerance: float = np.inf
    """The gap beyond which neither imprecision nor rounding makes a point optimal."""
    is_finished: bool = False
    """Whether the search has ended. If it did so with no `x`, there is none."""
    has_solvers_gap: bool = False
    """Whether the solver's own gap option ended it."""
    stopped_by: str = ""
    """Which of the solver's own limits cut it short, as a clause."""
    _least_discarded: float = np.inf

    @property
    def cutoff(self) -> float:
        """What a bound must be below for its branch to be worth a search. Ties would never end."""
        if self.x is None:
            return np.inf
        return self.value - max(self.rounding, self.allowed_at(self.value))

    def allowed_at(self, value: float) -> float:
        """How much of this objective may be left unproved."""
        return _SHARE_OF_GAP_USED * self.gap * abs(value + self.constant)

    def offer(self, x: Array, value: float, form: Form) -> None:
        if value < self.value:
            self.x, self.value, self.rounding = x, value, rounding_of(form, x)

    def discards(self, bound: float, imprecision: float = 0.0) -> bool:
        """Whether a branch with this bound can be dropped. If so, the bound is recorded."""
        if self.step and np.isfinite(bound):
            bound = self.step * np.ceil((bound - self.rounding) / self.step - _NOISE_IN_A_STEP)
        if self.x is None or bound < min(self.cutoff, self.value - self.rounding - imprecision):
            return False
        self.discard(bound, imprecision if bound < self.value else 0.0)
        return True

    def discards_fit(self, fit: Checked) -> bool:
        """`discards`, for a branch whose relaxation has this certified optimum."""
        return self.discards(fit.bound, min(fit.objective - fit.bound, fit.tolerance))

    def discard(self, bound: float, imprecision: float = 0.0) -> None:
        self._least_discarded = min(self._least_discarded, bound)
        self.tolerance = max(self.tolerance, imprecision)

    def conclude(self, open_bounds: list[float]) -> None:
        """Record the bounds of the branches that are left."""
        self.is_finished = not open_bounds
        least = min([self._least_discarded, *open_bounds])
        self.bound = min(max(self.bound, least), self.value)

    def reopen(self, bound: float) -> None:
        """Keep the point, but forget all that was proved except this bound."""
        self.bound, self.tolerance, self._least_discarded = bound, 0.0, np.inf
        self.is_finished = self.has_solvers_gap = False

    def adopt(self, other: "Incumbent", form: Form) -> None:
        """Take the point and the proof from another search of the same form."""
        if other.x is not None:
            self.offer(other.x, other.value, form)
        self.bound, self.tolerance = other.bound, other.tolerance
        self.is_finished, self.stopped_by = other.is_finished, other.stopped_by
        self.has_solvers_gap = other.has_solvers_gap


def has_whole_rows(block: Block, form: Form) -> Mask:
    """Whether each row is a sum of whole multiples of integer variables."""
    entries = sparse.coo_array(block.design.to_matrix())
    is_odd = np.where(form.integer[entries.col], entries.data % 1.0, entries.data) != 0.0
    return np.asarray(np.bincount(entries.row, is_odd, block.n_rows) == 0.0)


def rounding_of(form: Form, x: Array) -> float:
    """The error that rounding may leave in the objective at x."""

    def noise(piece: Block) -> float:
        residual, rounding, loss = piece.residual(x), piece.rounding(x), piece.loss
        if loss.is_constraint:  # one that binds may hold up a variable that stands for a loss
            grip = piece.design.magnitudes().matvec(steps)
            holds = (grip > 0.0) & (np.abs(residual) <= rounding)
            return order_statistic(rounding[holds] / grip[holds])
        if form.has_integers and loss.is_kinked:
            is_exact = has_whole_rows(piece, form) & (piece.offset == np.round(piece.offset))
            rounding = np.where(is_exact & (rounding < ROUNDING * 2.0**53), 0.0, rounding)
        values = loss.value(residual)
        changes = [loss.value(residual + sign * rounding) - values for sign in (1, -1)]
        # An outlier must not set the error of every row.
        typical = order_statistic(np.maximum(*changes)) * piece.n_rows
        return typical + _LAST_DIGITS * float(np.abs(values).sum())

    # How far each variable that a rule can hold must move to cost 1.
    has_cost = (form.linear != 0.0) & ~form.integer & (form.clip(0.0 * x) != x)
    steps = np.divide(1.0, np.abs(form.linear), out=np.zeros(x.size), where=has_cost)
    terms = np.abs(x) @ (np.abs(form.linear) + form.penalty.slope_sizes(x)) + abs(form.constant)
    rows = sum(sum(block.scan(noise)) for block in form.blocks if block.n_rows)
    return float(rows + _LAST_DIGITS * terms)


class _Infeasible(Exception):
    """Ends the attempts to improve an answer, once it is known that there is none."""


def optimum_if_feasible(solver: Solver, form: Form, start: Array | None) -> Checked | None:
    """None only if infeasibility is confirmed. Other failures raise as in `certified`."""
    if form.n_variables and (form.losses or form.penalty or form.linear.any()):

        @cache
        def require_feasible() -> None:
            if feasible_point(solver, form) is None:
                raise _Infeasible

        with suppress(_Infeasible):
            try:
                return certified(Workspace(solver, form, start), lambda _: require_feasible())
            except (NoOptimum, SolveError):
                require_feasible()
                raise
        return None
    x = feasible_point(solver, form)
    return None if x is None else Certifier(form).check_x(x)


def condensed(form: Form) -> Form:
    """The same objective, in memory, with long squared losses cut to a row for each variable."""
    squares = [block for block in form.blocks if block.loss.is_square]
    n_rows = sum(block.n_rows for block in squares)
    if n_rows <= form.n_variables + 10 or form.n_variables > _MOST_VARIABLES_TO_COMPRESS:
        return form.collected()
    x = np.zeros(form.n_variables)
    for _ in range(2):  # the second pass starts near the optimum, and so keeps more digits
        rows = compress(squares, x)
        x = x + _step_to_optimum(rows, x)
    rest = [block for block in form.blocks if not block.loss.is_square]
    bare = Form.over(form.n_variables)
    lost = bare.with_blocks(squares).objective(x) - bare.with_blocks([rows]).objective(x)
    return replace(form, blocks=(*rest, rows), constant=form.constant + lost).collected()


def _step_to_optimum(rows: Block, x: Array) -> Array:
    """The rows of a compressed block are in echelon form already."""
    root = rows.design.root()
    return -root.solve_normal(rows.design.rmatvec(rows.residual(x)))
