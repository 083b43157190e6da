"""Integer variables: the backend chooses their values, and the rest is solved exactly."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from fitcore.errors import SolveError, UnsupportedError, WrongAnswerError
from fitcore.form.arrays import ROUNDING, Array, largest
from fitcore.form.block import Block, Role
from fitcore.form.clock import OutOfTime, now
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import AT_MOST_ZERO
from fitcore.solve.auto import FOR_INTEGERS, HELPER
from fitcore.solve.continuous import explain
from fitcore.solve.diagnosis.conflict import Choices
from fitcore.solve.discrete.branch_and_bound import OWN_SEARCH, IntegerForm, search_relaxations
from fitcore.solve.discrete.digits import (
    WIDEST,
    common_step,
    is_wide,
    turns_on_last_digits,
)
from fitcore.solve.discrete.incumbent import Incumbent, finished, no_point
from fitcore.solve.discrete.mixed_integer import (
    searches_integers,
)
from fitcore.solve.discrete.penalties import SteepPenalties, least_cost, search_as_rules
from fitcore.solve.discrete.presolve import presolved, with_tight_big_m
from fitcore.solve.discrete.recheck import search_and_recheck
from fitcore.solve.discrete.subproblems import condensed, relaxation
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result
from fitcore.solve.routing import Solver
from fitcore.solve.unfinished import evident_bound
from fitcore.strategies.subsolver import NoOptimum

_MOST_ROWS_FOR_TANGENTS = 200
_ROWS_FOR_TANGENTS_PER_INTEGER = 20
_ROWS_FOR_TANGENTS_PER_NODE = 3
_SECONDS_WITHOUT_A_BOUND = 2.0
_ROUNDINGS_IN_A_PROOF = 8.0
_WIDEST_UNDER_TANGENTS = 1e4
_STEEP = 100.0
"""The ratio of costs at which a penalty is blamed for a loose proof."""
_LOOSEST_PROOF = 1e-4
"""The share of the objective's terms beyond which no tolerance excuses a gap."""


def solve_integers(solver: Solver, form: Form, labels: FormLabels) -> Result:
    if not searches_integers(solver):
        raise UnsupportedError(
            f"{solver.name} cannot solve a problem with integer variables. "
            f"Try one of: {', '.join(FOR_INTEGERS)}."
        )
    best = Incumbent(gap=solver.settings.gap)
    with suppress(OutOfTime):
        try:
            _search(solver, form, best)
            if best.x is None and best.is_finished:
                raise NoOptimum(is_infeasible=True)
        except (NoOptimum, SolveError) as failure:
            # Once a bound is dropped from a conflict, CBC may branch for ever; HiGHS presolves it.
            whole = Choices(
                partial(_whole_point, solver.auxiliary(HELPER), form), "with whole values"
            )
            explain(failure, solver, form, labels, whole)
    if best.x is None and not best.is_finished:
        _offer_zero(solver.in_overtime(), form, best)
    if best.x is None:
        raise no_point(best)
    values = best.x[form.integer]
    return finished(solver, form, relaxation(form, (values, values)), labels, best)


def _offer_zero(solver: Solver, form: Form, best: Incumbent) -> None:
    """If a search that was stopped has no point, try the integers that are nearest to zero."""
    with suppress(OutOfTime, NoOptimum, SolveError):
        bare, constant = presolved(form.collected())
        bare = replace(bare, constant=constant - best.constant)
        zero = bare.clip(np.zeros(form.n_variables))[form.integer]
        IntegerForm.of(bare).offer(solver, zero, None, best)


def _search(solver: Solver, form: Form, best: Incumbent) -> None:
    if (form.lower > form.upper).any():
        raise NoOptimum(is_infeasible=True)
    form, best.constant = presolved(condensed(form))
    if (form.lower > form.upper).any():
        raise NoOptimum(is_infeasible=True)
    best.bound = evident_bound(form)
    if solver.settings.reduce:
        form = with_tight_big_m(solver.auxiliary(HELPER), form, best)
    _search_beside_penalties(solver, form, best)


def _search_beside_penalties(solver: Solver, form: Form, best: Incumbent) -> None:
    """A solver's resolution is a share of the steepest cost, which may dwarf the objective."""
    ratio = WIDEST if form.is_linear else _WIDEST_UNDER_TANGENTS
    penalties = SteepPenalties.of(form, ratio) if solver.settings.reduce else None
    floor = best.bound
    try:
        _search_as_written(solver, IntegerForm.of(form), best)
    except SolveError:
        if penalties is None or best.x is None or not penalties.are_nearly_avoided(best.x):
            raise
        best.reopen(floor, is_finished=True)
    if best.x is None:
        return
    is_imprecise = (
        best.tolerance > _most_tolerance(form, best) + _ROUNDINGS_IN_A_PROOF * best.rounding
    )
    if is_imprecise and solver.settings.reduce:
        penalties = penalties or SteepPenalties.of(form, _STEEP)
    if penalties and penalties.are_nearly_avoided(best.x):
        is_imprecise = True
        solver.note("steep penalties as rules")
        search_as_rules(solver, penalties, best, floor, partial(_search, solver))
    if is_imprecise:
        best.most_tolerance = _most_tolerance(form, best)
        if best.is_finished:
            best.stopped_by = f"The costs span more digits than {solver.name} can tell apart"


def _most_tolerance(form: Form, best: Incumbent) -> float:
    assert best.x is not None
    terms = abs(best.value) + float(np.abs(form.linear) @ np.abs(best.x)) + least_cost(form)
    return _LOOSEST_PROOF * terms + ROUNDING * abs(best.constant)


def _search_as_written(solver: Solver, problem: IntegerForm, best: Incumbent) -> None:
    form = problem.form
    n_curved = sum(block.n_rows for block in form.curved_blocks)
    n_allowed = _ROWS_FOR_TANGENTS_PER_INTEGER * int(form.integer.sum()) + form.n_variables
    if n_curved > max(_MOST_ROWS_FOR_TANGENTS, n_allowed) and solver.settings.reduce:
        _search_long_curves(solver, problem, best, n_curved // _ROWS_FOR_TANGENTS_PER_NODE)
    elif not problem.is_sum_of_integers:
        search_and_recheck(solver, problem, best)
    elif (is_wide if problem.has_few_integers else turns_on_last_digits)(form.linear):
        _search_by_digits(solver, problem, best)
    else:
        best.step = common_step(form.linear)
        search_and_recheck(solver, problem, best)


def _search_long_curves(
    solver: Solver, problem: IntegerForm, best: Incumbent, most_nodes: int
) -> None:
    """Branch over fits. Rules may leave whole points so scarce that only a solver finds them."""
    form = problem.form
    solver.note(OWN_SEARCH)
    if not (rules := form.constraints):
        search_relaxations(solver, problem, best)
        return
    if best.x is None:
        bare = Form.over(form.n_variables, rules)
        bare = replace(bare, lower=form.lower, upper=form.upper, integer=form.integer)
        _search(solver.auxiliary(HELPER), bare, first := Incumbent())
        if first.x is not None:
            problem.offer(solver.in_overtime(), first.x[form.integer], first.x, best)
    has_equality = any(np.any((b.loss.lower == -np.inf) & (b.loss.upper == np.inf)) for b in rules)
    search_relaxations(solver, problem, best, most_nodes if has_equality else np.inf)
    if not best.is_finished and solver.settings.seconds_left > 0.0:
        best.reopen(best.bound)
        search_and_recheck(solver, problem, best)


def _search_by_digits(solver: Solver, problem: IntegerForm, best: Incumbent) -> None:
    """For costs too alike for a solver: demand a better point, as a rule, until there is none."""
    form, costs = problem.form, problem.form.linear
    rough = Incumbent(max(best.gap, 1.0 / WIDEST), best.constant * bool(best.gap), bound=best.bound)
    _search_roughly(solver, problem, rough)
    floor = best.bound
    best.adopt(rough, form)
    if best.x is None:
        return
    best.bound = max(floor, best.bound - float(np.abs(costs) @ (np.abs(best.x) + 1.0)) / WIDEST)
    step = common_step(costs)
    while best.is_finished and not best.has_solvers_gap and best.bound < best.cutoff:
        solver.note("asking for a better point")
        margin = step or _ROUNDINGS_IN_A_PROOF * ROUNDING * (
            np.abs(costs) @ np.abs(best.x) + largest(np.abs(costs))
        )
        better = Block(Design(costs[None]), best.value - margin, AT_MOST_ZERO, Role.RULE)
        found = Incumbent(1.0 / WIDEST)
        try:
            _search_roughly(solver, IntegerForm.of(form.with_blocks((*form.blocks, better))), found)
        except NoOptimum:
            found.conclude([])
        best.is_finished, best.stopped_by = found.is_finished, found.stopped_by
        if found.x is not None and found.value < best.value:
            best.offer(found.x, found.value, form)
        elif found.is_finished:
            best.tolerance = 0.0 if step and found.x is None else max(margin, best.rounding)
            best.bound = best.value - best.tolerance
            return


def _search_roughly(solver: Solver, problem: IntegerForm, best: Incumbent) -> None:
    """A good point, or the finding that there is none. A solver's slip over costs is no failure."""
    floor = best.bound
    try:
        search_and_recheck(solver, problem, best, exact_costs=False)
    except WrongAnswerError:
        if best.x is None:
            raise
        best.reopen(floor, is_finished=True)


def _whole_point(solver: Solver, form: Form, rules: Form) -> Array | None:
    """A point that meets some of the form's rules. Without its bounds, a search may never end."""
    is_loosened = (rules.upper - rules.lower == np.inf) & (form.upper - form.lower < np.inf)
    if (is_loosened & form.integer).any():
        solver, deadline = solver.auxiliary(), now() + _SECONDS_WITHOUT_A_BOUND
        solver.settings = replace(solver.settings, deadline=min(solver.settings.deadline, deadline))
    best = Incumbent()
    try:
        _search(solver, rules, best)
    except NoOptimum:
        return None
    return best.point_if_any()
