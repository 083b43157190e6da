"""A backend's search over integers, in units that suit it, and rechecked where they cannot."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.errors import SolveError
from fitcore.form.arrays import Array, largest
from fitcore.form.clock import OutOfTime
from fitcore.reductions.scaling import Scaled, rescale
from fitcore.reductions.tangents import CurvedProgram
from fitcore.solve.auto import HELPER
from fitcore.solve.discrete.branch_and_bound import OWN_SEARCH, IntegerForm, search_relaxations
from fitcore.solve.discrete.digits import (
    WIDEST,
    has_wide_rows,
    in_digits,
)
from fitcore.solve.discrete.incumbent import Incumbent
from fitcore.solve.discrete.mixed_integer import (
    COARSE,
    ScaledSearch,
    has_wide_numbers,
    search_program,
)
from fitcore.solve.discrete.presolve import moved_to
from fitcore.solve.discrete.subproblems import optimum_if_feasible, relaxation
from fitcore.solve.remedies import certified
from fitcore.solve.routing import Solver
from fitcore.solve.workspace import Workspace
from fitcore.strategies.subsolver import NoOptimum

_MOST_RESCALINGS = 3
_MOST_NODES_TO_RECHECK = 3000
_FIRST_TANGENTS = (-0.3, -0.1, 0.0, 0.1, 0.3)


def search_and_recheck(
    solver: Solver, problem: IntegerForm, best: Incumbent, *, exact_costs: bool = True
) -> None:
    """The solver's search, and then fitcore's own if the numbers were too wide for it."""
    floor, searches = best.bound, list[ScaledSearch]()
    failure: NoOptimum | SolveError | None = None
    problem = replace(problem, all_in_digits=problem.all_in_digits or problem.has_few_integers)
    try:
        _search_rescaled(solver, problem, best, searches, exact_costs=exact_costs)
    except OutOfTime:
        best.is_finished = False
    except (NoOptimum, SolveError) as error:
        failure = error
    if failure and not problem.all_in_digits and problem.rules and has_wide_rows(problem.rules):
        best.reopen(floor)
        search_and_recheck(
            solver, replace(problem, all_in_digits=True), best, exact_costs=exact_costs
        )
        return
    has_ended = failure is not None or (best.is_finished and not best.has_solvers_gap)
    if has_ended and searches and _needs_recheck(problem, searches[-1], failure):
        solver.note(OWN_SEARCH)
        own, helper = replace(best), solver.auxiliary(HELPER)
        own.reopen(floor)
        search_relaxations(helper, problem, own, _MOST_NODES_TO_RECHECK)
        if not own.is_finished and own.value < best.bound:  # so the solver's bound is false
            search_relaxations(helper, problem, own)
        if own.is_finished or solver.settings.seconds_left <= 0.0:
            best.adopt(own, problem.rest)
            return
    if failure is not None:
        raise failure


def _needs_recheck(problem: IntegerForm, search: ScaledSearch, failure: Exception | None) -> bool:
    n_integers, program = problem.form.integer.sum(), search.curved.program
    if not problem.has_few_integers:
        return False
    has_carries = program.integer.sum() > n_integers
    limits = np.abs(np.append(program.row_lower, program.row_upper))
    has_outliers = largest(limits[limits < np.inf]) > WIDEST
    if (has_carries or has_outliers) and isinstance(failure, SolveError):
        return True
    return has_wide_numbers(program, costs=search.exact_costs)


def _search_rescaled(
    solver: Solver,
    problem: IntegerForm,
    best: Incumbent,
    searches: list[ScaledSearch],
    *,
    exact_costs: bool,
) -> None:
    """A solver's tolerances are shares of the unit, which the residuals at the optimum should set.

    `searches` gains each search that is made.
    """
    form, floor = problem.form, best.bound
    if problem.rules is not None and solver.settings.reduce:
        form = in_digits(problem.rest, problem.rules, all_in_digits=problem.all_in_digits)
    moved, origin = moved_to(form, form.clip(np.zeros(form.n_variables)) * form.integer)
    scaled = rescale(moved, None)
    for _ in range(_MOST_RESCALINGS):
        search = _scaled_search(solver, problem, scaled, origin, best)
        search.exact_costs = exact_costs
        searches.append(search)
        search_program(solver, search, best)
        if best.x is None or best.is_final(floor):
            return
        if form.integer.all() and problem.is_sum_of_integers:
            return
        has_rows_to_fit = any(block.role.is_objective for block in form.blocks)
        if not (has_rows_to_fit or has_wide_numbers(search.curved.program, costs=False)):
            return
        x = np.pad(best.x, (0, form.n_variables - best.x.size))
        moved, origin = moved_to(form, x)
        scaled = rescale(moved, x - origin)
        if scaled.objective_unit > COARSE * search.unit:
            return
        solver.note("refinement")
        best.reopen(floor)


def _scaled_search(
    solver: Solver, problem: IntegerForm, scaled: Scaled, origin: Array, best: Incumbent
) -> ScaledSearch:
    """`scaled` is the problem with its carries, over the step from `origin`."""
    own, inner, late = problem.form, scaled.form, solver.in_overtime()
    unit, floor = scaled.objective_unit, best.bound

    def restored(z: Array) -> Array:
        return (scaled.restore_x(z) + origin)[: own.n_variables]

    shift = own.objective(restored(scaled.start)) - unit * inner.objective(scaled.start)
    keep_quadratic = solver.backend.abilities.integer_quadratic
    curved = CurvedProgram.of(inner, scaled.start, keep_quadratic=keep_quadratic)
    if not inner.is_linear:
        # The tangents at the relaxed optimum keep the linear program bounded.
        relaxed = relaxation(inner)
        with suppress(SolveError):
            checked = certified(Workspace(late, relaxed, scaled.start))
            curved.touch_at(checked.point.x, _FIRST_TANGENTS)
            best.bound = max(floor, shift + unit * checked.bound)

    def refit(whole: Array, near: Array) -> Array | None:
        values = (whole + origin[scaled.original.integer])[: own.integer.sum()]
        if problem.offer(late, values, restored(near), best) is None or not curved.curves:
            return None
        if inner.integer.all():
            return whole
        with suppress(NoOptimum, SolveError):
            if fit := optimum_if_feasible(late, relaxation(inner, (whole, whole)), near):
                return fit.point.x
        return None

    return ScaledSearch(curved, unit, shift, floor, refit)
