"""One form, solved and certified at many strengths of its L1 penalty."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fitcore.errors import SolveError
from fitcore.form.arrays import Array, largest
from fitcore.form.form import Form, Point
from fitcore.solve.continuous.explained import solve_with
from fitcore.solve.diagnosis.runaway import may_run_away
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.solve.settings import Settings
from fitcore.solve.single import on_first_able_backend
from fitcore.solve.sweep import sweep
from fitcore.strategies.subsolver import NoOptimum, OutOfTime
from fitcore.strategies.working_sets import pressure, price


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
        for index, multiplier in enumerate(multipliers.tolist()):
            here = form.with_l1(form.l1 * multiplier)
            checked = found.points[index] if index < len(found.points) else None
            # The unpenalised variables are the same all along, so the first point tells.
            is_proved = (
                checked is not None
                and checked.certificate.passed
                and (index > 0 or not may_run_away(here, checked.point.x, found.redundant))
            )
            if checked is not None and is_proved:
                results.append(
                    Result(here, checked, "optimal", run.name, found.route, found.redundant)
                )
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
    pressures = pressure(unruled.with_l1(form.l1), price(unruled, Point(x, point.duals)).gradient)
    # At the threshold itself rounding, or a tie under a kinked loss, could let a variable in.
    margin = 1.0 + (1e-4 if unruled.blocks[0].loss.is_kinked else 1e-9)
    return largest(pressures) * margin or 1.0, x
