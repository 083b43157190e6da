"""Integer variables: the backend chooses their values, and the rest is solved exactly."""

from dataclasses import replace
from functools import partial

import numpy as np

from fitcore.certify.certificate import TOLERANCE, Certifier, Checked
from fitcore.errors import SolveError, UnsupportedError
from fitcore.form.arrays import Array
from fitcore.form.form import Form
from fitcore.reductions.scaling import Scaled, rescale, unjoined
from fitcore.reductions.tangents import CurvedProgram
from fitcore.solve.continuous.bounds import evident_bound
from fitcore.solve.continuous.certified import certified
from fitcore.solve.continuous.explained import aside, explain, solve_with
from fitcore.solve.continuous.unfinished import (
    check_without_duals,
    in_overtime,
    nothing_found,
    warned,
)
from fitcore.solve.diagnosis.conflict import Choices
from fitcore.solve.discrete.incumbent import Incumbent, condensed, optimum_if_feasible
from fitcore.solve.discrete.mixed_integer import search_program, searches_integers
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result, Route
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

_COARSE = 1e-3


def solve_integers(run: Run, form: Form, labels: Labels) -> Result:
    if not searches_integers(run):
        raise UnsupportedError(
            f"{run.name} cannot solve a problem with integer variables. "
            "Try auto, scip, highs, pulp or cvxpy."
        )
    try:
        try:
            best = _search(run, form)
            if best.x is None:
                raise NoOptimum(is_infeasible=True) if best.is_proved else OutOfTime(None)
        except (NoOptimum, SolveError) as failure:
            # Once a bound is dropped from a conflict, CBC may branch for ever; HiGHS presolves it.
            whole = Choices(partial(_whole_point, aside(run, "highs")), "with whole values")
            explain(failure, run, form, labels, whole)
    except OutOfTime:
        raise nothing_found() from None
    return finished(run, form, _fixed(form, best.x[form.integer]), labels, best)


def finished(run: Run, form: Form, settled: Form, labels: Labels, best: Incumbent) -> Result:
    """The result of a search, solved again on `settled`: the form with the choices made."""
    assert best.x is not None
    late, certifier, is_proved = in_overtime(run), Certifier(settled), best.is_proved
    try:
        checked = solve_with(late, settled, labels, best.x, certifier).checked
    except OutOfTime:
        checked, is_proved = check_without_duals(certifier, settled, settled.clip(best.x)), False
        if checked.certificate.violation > TOLERANCE:
            raise nothing_found() from None
    bound = max(checked.objective - (best.value - best.bound), evident_bound(form))
    route = Route.joined([run.route(), late.route()])
    checked = checked.with_bound(checked.objective if is_proved else bound)
    return warned(Result(form, checked, run.name, route, certifier.redundant, run.settings.gap))


def _search(run: Run, form: Form) -> Incumbent:
    if (form.lower > form.upper).any():
        raise NoOptimum(is_infeasible=True)
    form = condensed(form)
    scaled = rescale(form, None)
    best = _search_scaled(run, scaled, Incumbent())
    if best.x is None or not best.is_proved or all(b.loss.is_constraint for b in form.blocks):
        return best
    # A solver's tolerances are shares of the unit, which the residuals at the optimum should set.
    finer = rescale(form, best.x)
    is_exact = best.value - evident_bound(form) <= 1e-14 * scaled.objective_unit
    if is_exact or finer.objective_unit > _COARSE * scaled.objective_unit:
        return best
    run.note("refinement")
    return _search_scaled(run, finer, Incumbent(finer.start, finer.form.objective(finer.start)))


def _search_scaled(run: Run, scaled: Scaled, best: Incumbent) -> Incumbent:
    form, inner, late = scaled.original, unjoined(scaled.form), in_overtime(run)
    keep_quadratic = run.backend.abilities.integer_quadratic
    curved = CurvedProgram.of(inner, scaled.start, keep_quadratic=keep_quadratic)
    if not inner.is_linear:
        # The tangents at the relaxed optimum keep the linear program bounded.
        relaxed = _fixed(inner, None)
        checked = certified(late, relaxed, scaled.start, Certifier(relaxed))
        curved.touch_at(checked.point.x, (-0.3, -0.1, 0.0, 0.1, 0.3))
        best.bound = checked.objective

    def refit(whole: Array, near: Array) -> Checked | None:
        return optimum_if_feasible(late, _fixed(inner, whole), near)

    search_program(run, curved, refit, best)
    if best.x is None:
        return best
    x, unit = scaled.restore_x(best.x), scaled.objective_unit
    x[form.integer] = np.round(best.x[inner.integer])
    value = form.objective(x)
    return Incumbent(x, value, value - (best.value - best.bound) * unit, best.is_proved)


def _whole_point(run: Run, rules: Form) -> Array | None:
    try:
        best = _search(run, rules)
    except NoOptimum:
        return None
    if best.x is None and not best.is_proved:
        raise OutOfTime(None)
    return best.x


def _fixed(form: Form, values: Array | None) -> Form:
    """The form with its integer variables held at these values, or else relaxed."""
    lower, upper = form.lower.copy(), form.upper.copy()
    if values is not None:
        lower[form.integer] = upper[form.integer] = values
    return replace(form, lower=lower, upper=upper, integer=np.zeros_like(form.integer))
