"""One form, solved and certified at many strengths of its L1 penalty."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fitcore.certify.certificate import Certifier, Checked
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, largest
from fitcore.form.form import Form, Point
from fitcore.solve.diagnosis import may_run_away
from fitcore.solve.explained import solve_with
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.solve.settings import Settings
from fitcore.solve.single import on_first_able_backend
from fitcore.strategies.subsolver import NoOptimum, OutOfTime
from fitcore.strategies.working_sets import pressure_on_variables


def solve_path(
    form: Form,
    multipliers: Array,
    settings: Settings,
    labels: Labels,
    start: Array,
    progress: Callable[[int], None],
) -> list[Result]:
    """The optimum at each of some decreasing multiples of `form.l1`.

    `progress` is called with the number of points that are done.
    """

    def follow(run: Run) -> list[Result]:
        certifier = Certifier(form)
        results: list[Result] = []
        for batch in _checked_batches(run, form, multipliers[multipliers > 0.0], start, certifier):
            route, redundant = run.route(), certifier.redundant
            for checked in batch:
                here = replace(form, l1=form.l1 * multipliers[len(results)])
                # The unpenalised variables are the same all along, so the first point tells.
                is_doubtful = not results and may_run_away(here, checked.point.x, redundant)
                if checked.certificate.passed and not is_doubtful:
                    results.append(Result(here, checked, "optimal", run.name, route, redundant))
                else:
                    results.append(solve_with(run, here, labels, checked.point.x, certifier))
            progress(len(results))
        for multiplier in multipliers[len(results) :]:
            here = replace(form, l1=form.l1 * multiplier)
            results.append(solve_with(run, here, labels, results[-1].x if results else start))
            progress(len(results))
        return results

    try:
        return on_first_able_backend(form, settings, follow)
    except OutOfTime:
        raise SolveError(
            "The time limit passed before the path was finished. "
            "Allow more time, or ask for fewer penalties."
        ) from None


def lowest_emptying_penalty(
    form: Form, settings: Settings, start: Array | None
) -> tuple[float, Array]:
    """A multiple of `form.l1` at which every penalised variable is zero, and the optimum there.

    It is the least one, unless ties make the duals ambiguous. Rules are left out, since they may
    forbid the zeros.
    """
    losses = [block for block in form.blocks if not block.loss.is_constraint]
    # Minimax loss is itself a pair of constraints, the last two.
    unruled = replace(Form.over(form.n_variables, losses or form.blocks[-2:]), linear=form.linear)
    x, columns = np.zeros(form.n_variables), np.flatnonzero(form.l1 == 0.0)
    empty = replace(unruled, l2=form.l2).restricted_to(columns)

    def fit_the_rest(run: Run) -> Point:
        return run.solve(empty, None if start is None else start[columns])

    try:
        point = on_first_able_backend(form, replace(settings, reduce=True), fit_the_rest)
    except (NoOptimum, OutOfTime):  # the path itself will meet this, and explain it
        point = Point(x[columns], (None,) * len(empty.blocks))
    x[columns] = point.x
    is_penalised = form.l1 > 0.0
    pressures = pressure_on_variables(
        unruled, Point(x, point.duals), np.where(is_penalised, form.l1, 1.0)
    )
    # At the threshold itself rounding, or a tie under a kinked loss, could let a variable in.
    margin = 1.0 + (1e-4 if unruled.blocks[0].loss.is_kinked else 1e-9)
    return largest(pressures[is_penalised]) * margin or 1.0, x


def _checked_batches(
    run: Run, form: Form, multipliers: Array, start: Array, certifier: Certifier
) -> Iterator[list[Checked]]:
    """As much of the path as goes smoothly. Solved alone, the next point explains any trouble."""
    done = 0
    try:
        for points in run.solve_path(form, multipliers, start):
            l1 = np.outer(multipliers[done : done + len(points.x)], form.l1)
            done += len(l1)
            if any(block.loss.is_kinked for block in form.blocks):
                yield [certifier.check(points.row(i), row) for i, row in enumerate(l1)]
            else:
                yield certifier.check_stack(points, l1)
    except (NoOptimum, OutOfTime):
        return
