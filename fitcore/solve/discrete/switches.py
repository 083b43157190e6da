"""Best subset as a mixed-integer program, with a binary switch that turns each group off.

A switch holds its variables by SOS1 constraints if the solver has them, and by bounds that are
proved: no point outside them is as good as the best one known, even with every group in the fit.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Checked
from fitcore.errors import SolveError, UnsupportedError, WrongAnswerError
from fitcore.form.arrays import ROUNDING, Array, largest
from fitcore.form.program import Program
from fitcore.reductions.scaling import Scaled, rescale
from fitcore.reductions.tangents import CurvedProgram
from fitcore.solve.auto import AUTO, HELPER
from fitcore.solve.discrete.features import Features
from fitcore.solve.discrete.incumbent import Incumbent
from fitcore.solve.discrete.mixed_integer import (
    COARSE,
    ScaledSearch,
    has_wide_numbers,
    search_program,
)
from fitcore.solve.discrete.subproblems import level_set, optimum_if_feasible
from fitcore.solve.labels import FormLabels
from fitcore.solve.routing import Solver
from fitcore.solve.unfinished import evident_bound
from fitcore.strategies.subsolver import NoOptimum

_LEVEL_MARGIN = 1e-6
_LEAST_PROBE = 1e-3
_WIDEST_LIMIT = 1e3
"""In typical residuals. Beyond it, a switch that is nearly off lets a coefficient through."""
_LEAST_SIZE = 1e-4
"""Smaller coefficients, as under minimax beside an outlier, are lost in a solver's tolerance."""


def search_switches(
    solver: Solver, helper: Solver, features: Features, labels: FormLabels, best: Incumbent
) -> bool:
    """Improve `best`, which must hold a point. `helper` makes the continuous fits.

    False if the numbers are too wide for a solver's search, as when one column dominates.
    """
    floor, scaled = evident_bound(features.form), _scaled_about(features, best)
    while (search := _with_limits(solver, helper, features, scaled, labels, best)) is not None:
        if best.is_finished:
            return True
        try:
            search_program(solver, search, best)
        except (NoOptimum, WrongAnswerError):  # the start shows that there is an optimum
            solver.note(f"{solver.name}'s own search was wrong")
            return False
        # A solver's tolerances are shares of the unit, which a poor start makes too large.
        if best.is_final(floor):
            return True
        scaled = _scaled_about(features, best)
        if scaled.objective_unit > COARSE * search.unit:
            return True
        solver.note("refinement")
        best.reopen(floor)
    return False


def _scaled_about(features: Features, best: Incumbent) -> Scaled:
    return rescale(features.form, best.x, pinned=features.group_of >= 0)


def _with_limits(
    solver: Solver,
    helper: Solver,
    whole: Features,
    scaled: Scaled,
    labels: FormLabels,
    best: Incumbent,
) -> ScaledSearch | None:
    """The program with its switches, or None if its numbers are too wide."""
    form, inner = whole.form, scaled.form
    features = Features(inner, whole.group_of[scaled.kept], whole.limit)
    start, unit = scaled.start, scaled.objective_unit
    level = inner.objective(start)
    shift = best.value - level * unit

    def refit(is_off: Array, near: Array) -> Array | None:
        if (fit := features.fit_or_infimum(helper, is_off == 0.0, near)) is None:
            return None
        x = scaled.restore_x(fit.point.x)
        x[scaled.kept[~features.columns(features.used_by(fit.point.x))]] = 0.0
        best.offer(x, form.objective(x), form)
        return fit.point.x

    abilities = solver.backend.abilities
    curved = CurvedProgram.of(inner, start, keep_quadratic=abilities.integer_quadratic)
    search = ScaledSearch(curved, unit, shift, evident_bound(form), refit)
    # A dominant coefficient is either many units, or has made the unit dwarf the residuals.
    is_dwarfed = best.value - search.floor < COARSE * unit
    size = largest(np.abs(start[features.group_of >= 0]))
    if is_dwarfed or size > _WIDEST_LIMIT or 0.0 < size < _LEAST_SIZE:
        return None
    reach = np.array((inner.lower, inner.upper))
    with suppress(NoOptimum, SolveError):
        if full := optimum_if_feasible(helper, inner, start):
            best.bound = min(shift + full.bound * unit, best.value)
            slack = min(full.objective - full.bound, full.tolerance) + ROUNDING * inner.n_rows
            if best.discards(best.bound, slack * unit):
                best.conclude([])  # the other groups have nothing to add, as when a hinge is at 0
                return search
            curved.touch_at(full.point.x)
            reach = _level_set(solver.auxiliary(HELPER), features, full, level)
    is_loose = np.isinf(reach).any(axis=0) & (features.group_of >= 0)
    if is_loose.any() and not abilities.exclusive:
        raise UnsupportedError(
            f"{solver.name} needs a proved bound on each coefficient to choose features, and "
            f"{labels.variable(int(scaled.kept[is_loose.argmax()]))} has none: the columns are "
            f"dependent, or separate the classes. Try backend={AUTO!r}, or add l2."
        )
    switched = _with_switches(curved.program, features, reach, exclusive=abilities.exclusive)
    curved.program = replace(switched, start=np.where(features.used_by(start), 0.0, 1.0))
    limits = np.abs(reach[:, features.group_of >= 0])
    is_wide = largest(limits[np.isfinite(limits)]) > _WIDEST_LIMIT
    return None if is_wide or has_wide_numbers(curved.program) else search


def _level_set(solver: Solver, features: Features, full: Checked, known: float) -> Array:
    """Lower and upper limits on the optional variables, over all points as good as `known`."""
    form, level = features.form, known + _LEVEL_MARGIN * (1.0 + features.form.n_rows)
    # Scaled columns give the objective a curvature of about the number of rows.
    step = 2.0 * (max(level - full.objective, 0.0) / max(form.n_rows, 1)) ** 0.5 + _LEAST_PROBE
    return level_set(solver, form, full, (features.group_of >= 0).nonzero()[0], step, level)


def _with_switches(
    program: Program, features: Features, reach: Array, *, exclusive: bool
) -> Program:
    """Add the switches, and for each finite limit the row ±x ≤ ±limit·(1 − switch)."""
    first, count = program.cost.size, features.count
    program = program.with_columns(np.zeros(count), 0.0, 1.0, integer=True)
    width, optional = program.cost.size, (features.group_of >= 0).nonzero()[0]
    switches = first + features.group_of[optional]
    for sign, limits in zip((-1.0, 1.0), reach[:, optional], strict=True):
        held = np.isfinite(limits).nonzero()[0]
        entries = np.append(np.full(held.size, sign), sign * limits[held])
        places = np.tile(np.arange(held.size), 2), np.append(optional[held], switches[held])
        rows = sparse.coo_array((entries, places), (held.size, width))
        program = program.with_rows(rows, -np.inf, sign * limits[held])
    all_switches = 1.0 * (np.arange(width) >= first)[None]
    program = program.with_rows(all_switches, float(count - features.limit), np.inf)
    pairs = list(zip(optional.tolist(), switches.tolist(), strict=True))
    return replace(program, exclusive=pairs if exclusive else ())
