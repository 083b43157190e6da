"""The quick way along a path: many points at a time, checked many at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from fitcore.certify.certificate import Certifier
from fitcore.certify.checked import Checked
from fitcore.form.arrays import Array, Indices
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.threads import in_parallel, spare_threads
from fitcore.solve.result import Route
from fitcore.solve.run import Run, has_long_curved_rows
from fitcore.strategies.newton import compress
from fitcore.strategies.subsolver import NoOptimum

_LEAST_NUMBERS_FOR_LANES = 300_000
_LEAST_NUMBERS_TO_COMPRESS = 15_000
_COARSE_STEP = 16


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
