"""Which strategy suits a form, and which backend gets it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.errors import SolveError, UnsupportedError
from fitcore.form.arrays import Array
from fitcore.form.clock import on_timeout, until
from fitcore.form.form import Form, Point
from fitcore.form.threads import own_threads
from fitcore.reductions.substitutions import Centred, InRowSpace, centre, in_row_space
from fitcore.solve.auto import candidates
from fitcore.solve.calls import SolverCalls
from fitcore.solve.settings import Settings
from fitcore.strategies.absorbing import absorb_effects, absorbing_block
from fitcore.strategies.cutting_planes import cutting_planes
from fitcore.strategies.newton import has_long_curved_rows, newton
from fitcore.strategies.rows import generate_constraints, is_long_constraint
from fitcore.strategies.screening import is_long_loss, screen_rows
from fitcore.strategies.subsolver import Stage
from fitcore.strategies.working_sets import Priced, is_wide, working_sets

Outcome = TypeVar("Outcome")

_POINTS_PER_CALL = 100
_POINTS_PER_WORKING_SET = 10
_OVERTIME = 0.6
"""How long past the deadline may be spent on making a point fit to return."""


class Solver(SolverCalls):
    """One backend, with the strategies that let it solve any form. They call it back."""

    bands: dict[int, Any] | None = None
    is_restart = False

    def solve(self, form: Form, start: Array | None, stage: Stage = Stage.CENTRING) -> Point:
        """The optimum, by the first route from `stage` on that suits the form."""
        if stage <= Stage.CENTRING and (centred := centre(form)):
            return self._through(centred, "centring", start, Stage.COLUMNS)
        if not form.has_integers and (absorbing := absorbing_block(form)):
            return absorb_effects(form, absorbing, start, self)
        may_shrink = self.settings.reduce and form.n_variables > 0 and not form.has_integers
        if may_shrink and stage <= Stage.COLUMNS:
            if is_wide(form):
                return self._over_working_sets(form, start)
            if form.is_in_memory and (narrow := in_row_space(form)):
                return self._through(narrow, "row space", start, Stage.ROWS)
        if may_shrink and stage <= Stage.ROWS:
            if has_long_curved_rows(form) and not self._is_good_at(form):
                return newton(form, start, self)
            if any(map(is_long_constraint, form.blocks)):
                return generate_constraints(form, start, self)
            if any(map(is_long_loss, form.blocks)):
                return screen_rows(form, start, self)
        form = form.collected()
        is_suited = self._is_good_at if self.settings.reduce else self.backend.takes
        if form.is_linear or is_suited(form):
            return self.call(form, start)
        return (newton if form.smooth_blocks else cutting_planes)(form, start, self)

    def solve_path(
        self,
        form: Form,
        multipliers: Array,
        start: Array,
        check: Callable[[Point, Array], Sequence[Checked]],
    ) -> Iterator[Sequence[Checked]]:
        """The optima at decreasing multiples of the L1 penalty, checked a batch at a time."""
        is_quick = self.backend.has_quick_path(form) and not absorbing_block(form)
        is_thinned = self.settings.reduce and is_wide(form)
        quickly = partial(self.call_for_path, is_working_set=is_thinned)
        solve = quickly if is_quick else self._at_each_penalty
        if is_thinned:
            self.note("column working sets")
            batch = _POINTS_PER_WORKING_SET if is_quick else 1
            yield from working_sets(form, multipliers, start, solve, check, batch)
            return
        batch = _POINTS_PER_CALL if is_quick else 1
        for first in range(0, multipliers.size, batch):
            levels = multipliers[first : first + batch]
            points = solve(form, levels, start)
            start = points.x[-1]
            yield check(points, levels)

    def auxiliary(self, backend: str | None = None) -> "Solver":
        """For problems of fitcore's own: it keeps the deadline but not the user's other wishes."""
        plain = replace(self.settings, reduce=True, polish=True, options={}, verbose=False)
        return Solver(backend or self.name, plain)

    def in_overtime(self) -> "Solver":
        late = self.auxiliary()
        late.settings = replace(late.settings, deadline=self.settings.deadline + _OVERTIME)
        return late

    def _is_good_at(self, form: Form) -> bool:
        return form.is_in_memory and self.backend.takes(form) and self.backend.is_good_at(form)

    def _through(
        self, reduction: Centred | InRowSpace, step: str, start: Array | None, stage: Stage
    ) -> Point:
        self.note(step)
        near = None if start is None else reduction.move_x(start)
        with on_timeout(restore=reduction.restore_x):
            point = self.solve(reduction.form, near, stage)
        return Point(reduction.restore_x(point.x), point.duals)

    def _over_working_sets(self, form: Form, start: Array | None) -> Point:
        def examine(points: Point, _: Array) -> list[Priced]:
            return [Priced(point := points.row(0), form.gradient(point))]

        self.note("column working sets")
        ((found,),) = working_sets(form, np.ones(1), start, self._at_each_penalty, examine, batch=1)
        return found.point

    def _at_each_penalty(self, form: Form, multipliers: Array, start: Array) -> Point:
        """A stack of optima, over all the form's columns."""
        points = []
        for multiplier in multipliers:
            here = form.with_penalty(form.penalty.times(multiplier))
            points.append(self.solve(here, start, Stage.ROWS))
            start = points[-1].x
        duals = zip(*(point.duals for point in points), strict=True)
        stacks = (None if any(u is None for u in rows) else np.array(rows) for rows in duals)
        return Point(np.array([point.x for point in points]), tuple(stacks))


def on_first_able_backend(
    form: Form, settings: Settings, work: Callable[[Solver], Outcome]
) -> Outcome:
    """`work` on the named backend, or on each that `auto` suggests until one succeeds."""
    failures: dict[str, SolveError | UnsupportedError] = {}
    for name in candidates(settings.backend, form, reduce=settings.reduce):
        try:
            solver = Solver(name, settings)
            for failed in failures:
                solver.note(f"{failed} gave no certified answer")
            with own_threads(), until(settings.deadline):
                return work(solver)
        except (SolveError, UnsupportedError) as error:
            failures[name] = error
            if settings.seconds_left <= 0.0:
                break
    first, *others = failures.values()
    if not others:
        raise first
    raise SolveError(" ".join(["No backend succeeded.", *map(str, failures.values())])) from first
