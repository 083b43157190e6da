"""One form, solved and certified at many strengths of its L1 penalty."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from fitcore.errors import SolveError
from fitcore.form.arrays import Array, largest
from fitcore.form.basis import data_blocks
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.solve.continuous.explained import solve_with
from fitcore.solve.diagnosis.runaway import may_run_away
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.solve.settings import Settings
from fitcore.solve.single import on_first_able_backend
from fitcore.solve.sweep import sweep
from fitcore.strategies.subsolver import NoOptimum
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
        blocks = losses or list(compress(form.blocks, data_blocks(form)))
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
