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
from fitcore.form.threads import in_parallel, spare_threads
from fitcore.reductions.basis import data_blocks
from fitcore.solve.continuous import solve_with
from fitcore.solve.diagnosis.runaway import may_run_away
from fitcore.solve.driver import on_first_able_backend
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result, Route
from fitcore.solve.run import Run, has_long_curved_rows
from fitcore.solve.settings import Settings
from fitcore.strategies.newton import compress
from fitcore.strategies.subsolver import NoOptimum
from fitcore.strategies.working_sets import pressure, price

_LEAST_NUMBERS_FOR_LANES = 300_000
_LEAST_NUMBERS_TO_COMPRESS = 15_000
_COARSE_STEP = 16


def solve_path(
    form: Form,
    multipliers: Array,
    settings: Settings,
    labels: Labels,
    start: Array,
    progress: Callable[[int], None],
    *,
    in_lanes: bool,
) -> list[Result]:
    """The optimum at each of some decreasing multiples of `form.l1`.

    `progress` is called with the number of points that are done. `in_lanes` lets a long path use a
    second core.
    """

    def follow(run: Run) -> list[Result]:
        found = sweep(run, form, multipliers[multipliers > 0.0], start, progress, in_lanes)
        results: list[Result] = []
        for index, l1 in enumerate(np.outer(multipliers, form.l1)):
            here = form.with_l1(l1)
            checked = found.points[index] if index < len(found.points) else None
            # The unpenalised variables are the same all along, so the first point tells.
            is_proved = (
                checked is not None
                and checked.certificate.passed
                and (index > 0 or not may_run_away(here, checked.point.x, found.redundant))
            )
            if checked is not None and is_proved:
                results.append(Result(here, checked, run.name, found.route, found.redundant))
                continue
            near = checked.point.x if checked else results[-1].x if results else start
            results.append(solve_with(run, here, labels, near))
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
        losses = [block for block in form.blocks if not block.loss.is_constraint]
        # Minimax loss is itself constraints: those that hold the objective up.
        blocks = losses or [b for b, d in zip(form.blocks, data_blocks(form), strict=True) if d]
        bare = Form.over(form.n_variables, blocks)
        self._form = replace(bare, linear=form.linear, l1=form.l1, l2=form.l2)
        x = np.zeros(form.n_variables) if known is None else known
        self.point = Point(x, (None,) * len(blocks))
        if known is not None:
            return
        columns = np.flatnonzero(form.l1 == 0.0)
        rest = self._form.restricted_to(columns)

        def fit_the_rest(run: Run) -> Point:
            return run.solve(rest, None if start is None else start[columns])

        with suppress(NoOptimum, OutOfTime):  # the path itself will meet these, and explain them
            found = on_first_able_backend(form, replace(settings, reduce=True), fit_the_rest)
            x[columns], self.point.duals = found.x, found.duals

    def lowest_penalty(self) -> float:
        """A multiple of the L1 penalty that gives this fit: the least, unless duals are tied."""
        pressures = pressure(self._form, price(self._form, self.point).gradient)
        # At the threshold itself rounding, or a tie under a kinked loss, could let a variable in.
        is_kinked = any(block.loss.is_kinked for block in self._form.blocks)
        return largest(pressures) * (1.0 + (1e-4 if is_kinked else 1e-9)) or 1.0


class Sweep(NamedTuple):
    points: list[Checked]
    """As much of the path as went smoothly. Solved alone, the next point explains any trouble."""
    route: Route
    redundant: Indices


def sweep(
    run: Run,
    form: Form,
    multipliers: Array,
    start: Array,
    progress: Callable[[int], None],
    in_lanes: bool,
) -> Sweep:
    """The optima at decreasing, positive multiples of the L1 penalty, certified or not."""
    certifier = Certifier(form, as_stored=run.settings.as_stored)
    form = certifier.form
    is_small = run.backend.has_quick_path(form) and _size(form) < _LEAST_NUMBERS_TO_COMPRESS
    is_compressible = has_long_curved_rows(form) and form.blocks[-1].loss.is_square
    if run.settings.reduce and is_compressible and not is_small:
        run.note("least-squares compression")
        short = form.with_blocks((*form.blocks[:-1], compress(form.blocks[-1:], start)))
        found = sweep(run, short, multipliers, start, progress, in_lanes)
        points = _carried_back(found.points, certifier, form, multipliers)
        return Sweep(points, found.route, certifier.redundant)

    n_done = 0

    def follow(run: Run, levels: Array, n_coarse: int = 0) -> list[Checked]:
        nonlocal n_done
        points: list[Checked] = []
        with suppress(NoOptimum, OutOfTime):
            for batch in run.solve_path(form, levels, start, partial(_check, certifier, form)):
                n_done += min(max(len(points) + len(batch) - n_coarse, 0), len(batch))
                points += batch
                progress(n_done)
        return points[n_coarse:]

    is_long = multipliers.size > 2 * _COARSE_STEP and run.backend.has_quick_path(form)
    if not (in_lanes and is_long and spare_threads() and _size(form) > _LEAST_NUMBERS_FOR_LANES):
        return Sweep(follow(run, multipliers), run.route(), certifier.redundant)

    # A second lane strides to the later points. Those cost more, far more on wide data.
    split = int(multipliers.size * (0.62 if form.n_rows > form.n_variables else 0.86))
    coarse = multipliers[_COARSE_STEP : split - _COARSE_STEP // 2 : _COARSE_STEP]
    other = Run(run.name, run.settings)
    run.cancelled = other.cancelled = cancelled = Event()
    lanes = (
        partial(follow, run, multipliers[:split]),
        partial(follow, other, np.concatenate((coarse, multipliers[split:])), coarse.size),
    )
    early, late = in_parallel(lambda lane: lane(), lanes, on_failure=cancelled.set)
    route = Route.joined([run.route(), other.route()])
    return Sweep(early + late if len(early) == split else early, route, certifier.redundant)


def _size(form: Form) -> int:
    return sum(block.design.matrix.size for block in form.blocks)


def _check(certifier: Certifier, form: Form, points: Point, multipliers: Array) -> list[Checked]:
    return certifier.check_stack(points, np.outer(multipliers, form.l1))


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
    last = certifier.check(points[-1].point, form.l1 * multipliers[len(points) - 1])
    if not last.certificate.passed:
        pairs = zip(points, multipliers, strict=False)
        return [certifier.check(one.point, form.l1 * multiplier) for one, multiplier in pairs]
    constant = last.objective - points[-1].objective
    for point in points:
        point.objective += constant
        point.bound += constant
        point.tolerance += last.tolerance
    return list(points)
