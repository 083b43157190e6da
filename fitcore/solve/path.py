"""One form, solved and certified at many strengths of its L1 penalty."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, Indices, largest
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.penalty import Penalty
from fitcore.form.threads import in_parallel, spare_threads
from fitcore.solve.continuous import solve_continuous, workspace_for
from fitcore.solve.diagnosis.runaway import may_run_away
from fitcore.solve.labels import FormLabels
from fitcore.solve.result import Result, Route
from fitcore.solve.routing import Solver, on_first_able_backend
from fitcore.solve.settings import Settings
from fitcore.strategies.newton import compress, has_long_curved_rows
from fitcore.strategies.subsolver import NoOptimum
from fitcore.strategies.working_sets import entry_penalties

_LEAST_NUMBERS_TO_SPLIT = 300_000
_LEAST_NUMBERS_TO_COMPRESS = 15_000
_COARSE_STEP = 16
_SPLIT_IF_TALL, _SPLIT_IF_WIDE = 0.62, 0.86


def solve_path(
    form: Form,
    multipliers: Array,
    settings: Settings,
    labels: FormLabels,
    start: Array,
    progress: Callable[[int], None],
    *,
    may_split: bool,
) -> list[Result]:
    """The optimum at each of some decreasing multiples of the L1 penalty.

    `progress` is called with the number of points that are done. `may_split` lets a long path use a
    second core.
    """

    def follow(solver: Solver) -> list[Result]:
        found = sweep(solver, form, multipliers[multipliers > 0.0], start, progress, may_split)
        results: list[Result] = []
        for index, l1 in enumerate(np.outer(multipliers, form.penalty.l1)):
            here = form.with_penalty(Penalty(l1, form.penalty.l2))
            checked = found.points[index] if index < len(found.points) else None
            # The unpenalised variables are the same all along, so the first point tells.
            is_proved = (
                checked is not None
                and checked.certificate.passed
                and (index > 0 or not may_run_away(here, checked.point.x, found.redundant))
            )
            if checked is not None and is_proved:
                results.append(Result(here, checked, solver.name, found.route, found.redundant))
                continue
            near = checked.point.x if checked else results[-1].x if results else start
            results.append(solve_continuous(workspace_for(solver, here, near), labels))
            progress(max(len(results), len(found.points)))
        return results

    try:
        return on_first_able_backend(form, settings, follow)
    except OutOfTime:
        raise SolveError(
            "The time limit passed before the path was finished. "
            "Allow more time, or ask for fewer penalties."
        ) from None


class EmptyFit:
    """The optimum with every penalised variable at zero, unless it is `known` already.

    Rules are left out, since they may forbid the zeros.
    """

    def __init__(
        self, form: Form, settings: Settings, start: Array | None, *, known: Array | None
    ) -> None:
        bare = Form.over(form.n_variables, form.data)
        self._form = replace(bare, linear=form.linear, penalty=form.penalty)
        x = np.zeros(form.n_variables) if known is None else known
        self.point = bare.point(x)
        if known is not None:
            return
        columns = np.flatnonzero(~form.penalty.is_kinked)
        rest = self._form.restricted_to(columns)

        def fit_the_rest(solver: Solver) -> Point:
            return solver.solve(rest, None if start is None else start[columns])

        with suppress(NoOptimum, OutOfTime):  # the path itself will meet these, and explain them
            found = on_first_able_backend(form, replace(settings, reduce=True), fit_the_rest)
            x[columns], self.point.duals = found.x, found.duals

    def lowest_penalty(self) -> float:
        """A multiple of the L1 penalty that gives this fit: the least, unless duals are tied."""
        penalties = entry_penalties(self._form, self._form.gradient(self.point))
        # At the threshold itself rounding, or a tie under a kinked loss, could let a variable in.
        is_kinked = any(block.loss.is_kinked for block in self._form.blocks)
        return largest(penalties) * (1.0 + (1e-4 if is_kinked else 1e-9)) or 1.0


class Sweep(NamedTuple):
    points: list[Checked]
    """As much of the path as went smoothly. Solved alone, the next point explains any trouble."""
    route: Route
    redundant: Indices


def sweep(
    solver: Solver,
    form: Form,
    multipliers: Array,
    start: Array,
    progress: Callable[[int], None],
    may_split: bool,
) -> Sweep:
    """The optima at decreasing, positive multiples of the L1 penalty, certified or not."""
    certifier = Certifier(form, as_stored=solver.settings.as_stored)
    form = certifier.form
    is_small = solver.backend.has_quick_path(form) and form.n_entries < _LEAST_NUMBERS_TO_COMPRESS
    is_compressible = has_long_curved_rows(form) and all(b.loss.is_square for b in form.losses)
    if solver.settings.reduce and is_compressible and not is_small:
        solver.note("least-squares compression")
        short = form.with_blocks((*form.constraints, compress(form.losses, start)))
        found = sweep(solver, short, multipliers, start, progress, may_split)
        points = _carried_back(found.points, certifier, form, multipliers)
        return Sweep(points, found.route, certifier.redundant)

    n_done = 0

    def follow(solver: Solver, levels: Array, n_coarse: int = 0) -> list[Checked]:
        nonlocal n_done
        points: list[Checked] = []
        with suppress(NoOptimum, OutOfTime):
            for batch in solver.solve_path(form, levels, start, partial(_check, certifier, form)):
                n_done += min(max(len(points) + len(batch) - n_coarse, 0), len(batch))
                points += batch
                progress(n_done)
        return points[n_coarse:]

    is_long = multipliers.size > 2 * _COARSE_STEP and solver.backend.has_quick_path(form)
    if not (may_split and is_long and spare_threads() and form.n_entries > _LEAST_NUMBERS_TO_SPLIT):
        return Sweep(follow(solver, multipliers), solver.route(), certifier.redundant)

    # A second thread strides to the later points. Those cost more, far more on wide data.
    split = int(
        multipliers.size * (_SPLIT_IF_TALL if form.n_rows > form.n_variables else _SPLIT_IF_WIDE)
    )
    coarse = multipliers[_COARSE_STEP : split - _COARSE_STEP // 2 : _COARSE_STEP]
    other = Solver(solver.name, solver.settings)
    solver.cancelled = other.cancelled = cancelled = Event()
    stretches = (
        partial(follow, solver, multipliers[:split]),
        partial(follow, other, np.concatenate((coarse, multipliers[split:])), coarse.size),
    )
    early, late = in_parallel(lambda stretch: stretch(), stretches, on_failure=cancelled.set)
    route = Route.joined([solver.route(), other.route()])
    return Sweep(early + late if len(early) == split else early, route, certifier.redundant)


def _check(certifier: Certifier, form: Form, points: Point, multipliers: Array) -> list[Checked]:
    return certifier.check_stack(points, form.penalty.times(multipliers))


def _carried_back(
    points: Sequence[Checked], certifier: Certifier, form: Form, multipliers: Array
) -> list[Checked]:
    """Points that were checked on compressed rows, as points of the form itself.

    Under squared loss the two have the same gradient everywhere, and objectives that differ by a
    constant. The last point is checked on the rows themselves, which gives that constant and would
    show any fault in the compression; then every point is checked there.
    """
    if not points:
        return []
    last = certifier.check(points[-1].point, form.penalty.times(multipliers[len(points) - 1]))
    if not last.certificate.passed:
        pairs = zip(points, multipliers, strict=False)
        return [
            certifier.check(one.point, form.penalty.times(multiplier)) for one, multiplier in pairs
        ]
    constant = last.objective - points[-1].objective
    for point in points:
        point.objective += constant
        point.bound += constant
        point.tolerance += last.tolerance
    return list(points)
