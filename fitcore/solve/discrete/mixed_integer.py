"""A backend's own branch and bound, with each of its answers refitted and held to its bound.

A solver takes 0.000001 for 0, so a large coefficient beside an integer lets its answer leak. The
refit then falls short of the solver's bound, and the search cuts that answer off or branches away
from it. Where tangents stand in for a curve, the refit adds more of them: outer approximation.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fitcore.certify.certificate import TOLERANCE
from fitcore.errors import SolveError, WrongAnswerError
from fitcore.form.arrays import ROUNDING, Array, Matrix, largest
from fitcore.form.clock import OutOfTime
from fitcore.form.program import Program
from fitcore.reductions.tangents import CurvedProgram
from fitcore.solve.backend import ProgramAnswer, ProgramBackend
from fitcore.solve.discrete.branch_and_bound import Branch
from fitcore.solve.discrete.digits import WIDEST, granularity
from fitcore.solve.discrete.incumbent import Incumbent
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum

COARSE = 1e-2
"""A search is made again if its answer calls for a unit this much smaller."""
_SOLVER_TOLERANCE = 1e-6
"""The difference in the objective, as they see it, that solvers may take for none."""
_LARGEST_COST = 1e9
_LARGEST_CONSTANT = 1e15
_SHARE_OF_GRANULARITY = 1e-3
_FAR = 1e5
"""A value this far from the origin takes digits that the solver needs for the rest."""
_FAINT = 1e-3
"""A step of an integer that moves no row by more is, once squared, below a solver's tolerance."""
_MUCH_FINER = 30.0
_MOST_RESTARTS = 3
_MOST_LEAKS = 200
_CLOSE = 4.0
"""An answer is proved if it is within this many times the resolution of the solver's bound."""
_EXPLAINED = 1000.0
"""How many times the resolution a solver's tolerances on rows, and not a leak, may explain."""
_MOST_NEAR_TIES = 3
_EXACTLY_WHOLE = 1e-12
_TANGENTS_AT_A_REFIT = (-0.1, 0.0, 0.1)


def searches_integers(solver: Solver) -> bool:
    return solver.backend.abilities.integer and isinstance(solver.backend, ProgramBackend)


@dataclass(slots=True)
class ScaledSearch:
    """A program whose objective, times `unit` and plus `shift`, is the incumbent's."""

    curved: CurvedProgram
    unit: float
    shift: float
    floor: float
    """What the incumbent's objective cannot be below, known without a solve."""
    refit: Callable[[Array, Array], Array | None]
    """From the integer columns' values and a nearby point, offers the incumbent the optimum with
    those values. Returns it as a point of the scaled form, if tangents are to touch there."""
    exact_costs: bool = True
    """False if the costs only guide the search, so that their last digits do not matter."""


def search_program(solver: Solver, scaled: ScaledSearch, best: Incumbent) -> None:
    """Improve `best` until it is proved or a limit is reached."""
    solver.note("outer approximation" if scaled.curved.curves else "branch and bound")
    search = _BackendSearch(solver, scaled, best)
    with suppress(OutOfTime):
        while search.branches and search.step():
            pass
    best.conclude([branch.bound for branch in search.branches])


def has_wide_numbers(program: Program, *, costs: bool = True) -> bool:
    """Whether a nearly whole integer, or an overlooked step or cost, could decide a search."""
    if program.row_lower.size and not program.integer.all():
        beside, own = (
            abs(program.matrix[:, columns.nonzero()[0]])
            for columns in (~program.integer, program.integer)
        )
        least = _largest_entries(beside, 1)
        own = own[(least > 0.0).nonzero()[0]]  # the rows that have both kinds of column
        if own.nnz:
            is_strong = _largest_entries(own, 1) > _FAR * least[least > 0.0]
            effects = _largest_entries(own, 0)
            if is_strong.any() or effects[effects > 0.0].min(initial=1.0) < _FAINT:
                return True
    steepest = largest(np.abs(program.cost) + program.curvature)
    return costs and steepest > WIDEST * _finest_cost(program)


def _largest_entries(matrix: Matrix, axis: int) -> Array:
    return np.asarray(matrix.max(axis=axis).toarray()).ravel()


def _finest_cost(program: Program) -> float:
    """The least cost of a continuous column, or difference between those of the integers."""
    costs = np.abs(program.cost) + program.curvature
    is_real = costs > ROUNDING * largest(costs)
    continuous = costs.min(where=is_real & ~program.integer, initial=np.inf)
    return min(float(continuous), granularity(costs[is_real & program.integer]))


class _BackendSearch:
    def __init__(self, solver: Solver, scaled: ScaledSearch, best: Incumbent) -> None:
        self.solver, self.scaled, self.best, self.curved = solver, scaled, best, scaled.curved
        program = self.curved.program
        self.columns = program.integer.nonzero()[0]
        self.root = Branch(program.lower[self.columns], program.upper[self.columns], best.bound)
        self.branches = [replace(self.root)]
        self.origin = np.zeros(program.cost.size)
        """The solver sees each column less its entry here."""
        self.gap = best.gap / (2.0 if self.curved.curves else 1.0)  # tangents take their share
        self.finest_cost = _finest_cost(program) if scaled.exact_costs else np.inf
        self.steepest = largest(np.abs(program.cost) + program.curvature) or 1.0
        self.seen: set[bytes] = set()
        self.cut_off: set[bytes] = set()
        self.is_about_best = not (self.gap or solver.settings.options)
        """Whether the solver sees the objective less the best value known."""
        self.n_leaks = self.n_near_ties = self.n_repeats = self.n_restarts = 0

    def step(self) -> bool:
        """Run the solver on the last branch. False if a limit stopped it."""
        best, branch = self.best, self.branches[-1]
        if best.discards(branch.bound):
            self.branches.pop()
            return True
        before, factor = best.value, self._cost_scale()
        answer, claimed = self._solve(branch, factor)
        if answer.status == "unbounded" or (answer.status == "infeasible" and not self.n_leaks):
            raise NoOptimum(is_infeasible=answer.status == "infeasible")
        if answer.status == "infeasible":
            self.branches.pop()
            return True
        if answer.status == "time_limit":  # before the refit, for which there may be no time
            self._record_stop(branch, answer)
        if answer.values is None:
            return False
        whole = branch.nearest(answer.values[self.columns])
        exact = self.scaled.refit(whole, answer.values[: self.curved.form.n_variables])
        if best.value < before:
            self.curved.program = replace(self.curved.program, start=whole)
        if answer.status == "time_limit":
            return False
        if not self._restarts(answer.values, factor):
            self._judge(answer, claimed, before, exact)
        return True

    def _judge(
        self, answer: ProgramAnswer, claimed: float, before: float, exact: Array | None
    ) -> None:
        """Close the last branch if the solver's bound has been met. If not, see to the cause."""
        assert answer.values is not None
        best, branch, error = self.best, self.branches[-1], self._resolution()
        near, found = answer.values[: self.curved.form.n_variables], answer.values[self.columns]
        whole, bound = branch.nearest(found), self._proved_by(answer, claimed, before)
        if bound > best.value + _EXPLAINED * error and not self.n_leaks:
            raise WrongAnswerError(
                f"{self.solver.name} called a point optimal, but a better one is known."
            )
        branch.bound = max(branch.bound, bound - error)
        is_early = bound < claimed - _EXPLAINED * error
        shortfall = (best.value - (claimed if is_early else bound)) / error
        is_new = whole.tobytes() not in self.seen
        self.seen.add(whole.tobytes())
        is_whole = largest(np.abs(found - whole)) < _EXACTLY_WHOLE
        if best.discards(branch.bound, _CLOSE * error):
            self.branches.pop()
        elif is_early and self._has_users_gap(answer, shortfall, is_new):
            best.has_solvers_gap = True
            best.discard(self.branches.pop().bound)
        elif shortfall > 1.0 and self.curved.curves and is_new:
            self.curved.touch_at(near)
            self.curved.touch_at(near if exact is None else exact, _TANGENTS_AT_A_REFIT)
        elif is_early and shortfall <= _EXPLAINED:
            self.gap, self.is_about_best = 0.0, True
        elif is_whole and shortfall <= _EXPLAINED and self._is_tie(whole):
            best.discard(self.branches.pop().bound, best.value - branch.bound)
        else:
            self._exclude(found, whole, may_cut=is_whole or shortfall <= _EXPLAINED)

    def _resolution(self) -> float:
        """The least difference in the objective that the solver is asked to notice."""
        best, scaled = self.best, self.scaled
        # A typical row of a scaled form costs 1.
        wanted = min(
            TOLERANCE * (1 + self.curved.form.n_rows), _SHARE_OF_GRANULARITY * self.finest_cost
        )
        wanted = min(wanted, TOLERANCE * (best.value - scaled.floor) / scaled.unit)
        least = _SOLVER_TOLERANCE * self.steepest / _LARGEST_COST
        return max(wanted, least) * scaled.unit + best.rounding

    def _cost_scale(self) -> float:
        """The factor on the costs: to the user's units, unless the solver needs others.

        In the user's units whole costs are whole, and an absolute gap means what it says.
        """
        unit = self.scaled.unit
        needed = _SOLVER_TOLERANCE * unit / self._resolution()
        if self.curved.program.curvature.any() and not self.solver.settings.options:
            return max(needed, 1.0)
        return max(needed, min(unit, WIDEST / self.steepest), 1.0 / WIDEST)

    def _restarts(self, values: Array, factor: float) -> bool:
        """Whether the answer shows that the solver needs another origin, or finer units."""
        values = values[: self.origin.size]
        is_far = np.abs(values - self.origin) > _FAR
        is_far[np.array(self.curved.program.exclusive, int).ravel()] = False
        is_coarse = self._cost_scale() > _MUCH_FINER * factor
        if self.n_restarts == _MOST_RESTARTS or not (is_far.any() or is_coarse):
            return False
        self.solver.note("refinement")
        self.n_restarts += 1
        self.origin = np.where(is_far, np.round(values), self.origin)
        return True

    def _solve(self, branch: Branch, factor: float) -> tuple[ProgramAnswer, float]:
        """The solver's answer and its objective. That and the bound are in the user's units."""
        solver, best, program = self.solver, self.best, self.curved.beneath()
        lower, upper, start = program.lower.copy(), program.upper.copy(), program.start
        lower[self.columns], upper[self.columns] = branch.lower, branch.upper
        if start is not None and (branch.nearest(start) != start).any():
            start = None
        origin = np.pad(self.origin, (0, lower.size - self.origin.size))
        program = replace(program, lower=lower, upper=upper, start=start).about(origin)
        at_origin = self.scaled.shift + self.scaled.unit * program.constant
        unit = self.scaled.unit / factor
        # A relative gap is a share of the objective as the solver sees it. One that was asked for
        # needs the user's own zero. Any other vanishes if the best point known is at zero.
        zero = at_origin if best.x is None else best.value
        if not self.is_about_best:
            zero = -best.constant
        if abs(at_origin - zero) > _LARGEST_CONSTANT * unit:
            zero = at_origin
        program = replace(
            program,
            cost=factor * program.cost,
            curvature=factor * program.curvature,
            constant=0.0,
            gap=self.gap,
        )
        if zero != at_origin:  # as a column, since not every solver takes a constant
            program = program.with_columns(np.array([(at_origin - zero) / unit]), 1.0, 1.0)

        answer = solver.solve_program(program)
        values, bound = answer.values, zero + unit * answer.bound
        values = np.zeros(0) if values is None or answer.status == "inaccurate" else values
        if values.shape == program.cost.shape and np.isfinite(values).all():
            moved = replace(answer, values=values[: origin.size] + origin, bound=bound)
            return moved, zero + unit * program.objective(values)
        if answer.status not in ("infeasible", "unbounded", "time_limit"):
            raise SolveError(f"{solver.name} ended its search without a proved answer.")
        return replace(answer, values=None, bound=bound), np.inf

    def _proved_by(self, answer: ProgramAnswer, claimed: float, before: float) -> float:
        """The solver's bound. If it gave none, "optimal" may hide a relative gap of its own.

        That gap is nothing when the objective that the solver saw ended at zero, or above it.
        """
        if answer.bound > -np.inf or answer.status == "within_gap":
            return answer.bound
        if self.is_about_best and claimed >= before - _EXPLAINED * self._resolution():
            return min(claimed, before)
        return -np.inf

    def _has_users_gap(self, answer: ProgramAnswer, shortfall: float, is_new: bool) -> bool:
        """Whether a sound answer stopped short on purpose, or will do so however it is asked."""
        if self.best.x is None or shortfall > _EXPLAINED:
            return False
        is_told = answer.bound > -np.inf or answer.status == "within_gap"
        self.n_repeats += not is_new
        return bool(is_told and self.solver.settings.options) or self.n_repeats > _MOST_NEAR_TIES

    def _is_tie(self, whole: Array) -> bool:
        """Whether to put a small shortfall down to the solver's tolerances, and look no further."""
        self.n_near_ties += 1
        return self.n_near_ties > _MOST_NEAR_TIES or not self._is_corner(whole)

    def _is_corner(self, whole: Array) -> bool:
        return bool(((whole == self.root.lower) | (whole == self.root.upper)).all())

    def _exclude(self, found: Array, whole: Array, *, may_cut: bool) -> None:
        """Go on without an answer that has been refitted, and was not what the solver thought."""
        self.n_leaks += 1
        if self.n_leaks > _MOST_LEAKS:
            raise SolveError(
                f"{self.solver.name}'s answers keep failing once their integers are rounded. "
                "A coefficient beside an integer variable may be too large."
            )
        if not (may_cut and self._is_corner(whole)) or whole.tobytes() in self.cut_off:
            self.solver.note("branching on a leak")
            self.branches += self.branches.pop().split(found)
            return
        # Every other point of the box is at least one step away from a corner.
        self.solver.note("cutting off an answer")
        self.cut_off.add(whole.tobytes())
        program = self.curved.program
        row = np.zeros(program.cost.size)
        row[self.columns] = np.where(whole == self.root.lower, 1.0, -1.0)
        program = program.with_rows(row[None], float(row[self.columns] @ whole) + 1.0, np.inf)
        self.curved.program = replace(program, start=None)

    def _record_stop(self, branch: Branch, answer: ProgramAnswer) -> None:
        bound = answer.bound - _EXPLAINED * self._resolution()
        if bound <= self.best.value:
            branch.bound = max(branch.bound, bound)
        settings = self.solver.settings
        if answer.limit or (settings.options and settings.seconds_left == np.inf):
            self.best.stopped_by = f"{self.solver.name} reached its {answer.limit or 'own limit'}"
