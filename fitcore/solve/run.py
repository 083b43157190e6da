"""One backend at work on one problem: which strategy suits a form."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.losses import Smooth
from fitcore.reductions.centring import centre
from fitcore.reductions.row_space import in_row_space
from fitcore.solve.calls import SolverCalls
from fitcore.solve.settings import Settings
from fitcore.strategies.constraint_generation import generate_constraints, is_long_constraint
from fitcore.strategies.cutting_planes import cutting_planes
from fitcore.strategies.newton import newton
from fitcore.strategies.screening import is_long_loss, screen_rows
from fitcore.strategies.working_sets import Priced, is_wide, price, working_sets

_POINTS_PER_CALL = 100
_POINTS_PER_WORKING_SET = 10


class Run(SolverCalls):
    """The `Subsolver` that the strategies call back.

    A form is centred, then has its columns thinned, then its rows, and then has whatever curvature
    the backend cannot take rewritten. Each stage hands smaller forms to the next, or to the first.
    """

    def __init__(self, backend_name: str, settings: Settings) -> None:
        super().__init__(backend_name, settings)
        self.surveys = settings.surveys

    def solve(self, form: Form, start: Array | None) -> Point:
        if not (centred := centre(form)):
            return self._thin_columns(form, start)
        self.note("centring")
        try:
            point = self._thin_columns(
                centred.form, None if start is None else centred.move_x(start)
            )
        except OutOfTime as stop:
            raise OutOfTime(None if stop.x is None else centred.restore_x(stop.x)) from None
        return Point(centred.restore_x(point.x), point.duals)

    def _thin_columns(self, form: Form, start: Array | None) -> Point:
        if not self.settings.reduce or form.has_integers:
            return self.solve_as_is(form, start)
        if is_wide(form):
            return self._over_working_sets(form, start)
        if form.is_in_memory and (narrow := in_row_space(form)):
            self.note("row space")
            try:
                point = self._thin_rows(narrow.form, None)
            except OutOfTime:
                raise OutOfTime(None) from None
            return Point(narrow.restore_x(point.x), point.duals)
        return self._thin_rows(form, start)

    def _thin_rows(self, form: Form, start: Array | None) -> Point:
        if self.settings.reduce and form.n_variables:
            if has_long_curved_rows(form) and not self._is_good_at(form):
                return newton(form, start, self)
            if any(is_long_constraint(block) for block in form.blocks):
                return generate_constraints(form, start, self)
            if any(is_long_loss(block) for block in form.blocks):
                return screen_rows(form, start, self)
        return self.solve_as_is(form, start)

    def solve_as_is(self, form: Form, start: Array | None) -> Point:
        form = form.collected()
        if form.is_linear or self._is_good_at(form):
            return self.call(form, start)
        if not self.settings.reduce and self.backend.takes(form):
            return self.call(form, start)
        if any(isinstance(block.loss, Smooth) for block in form.blocks):
            return newton(form, start, self)
        return cutting_planes(form, start, self)

    def solve_path(
        self,
        form: Form,
        multipliers: Array,
        start: Array,
        check: Callable[[Point, Array], Sequence[Checked]],
    ) -> Iterator[Sequence[Checked]]:
        """The optima at decreasing multiples of the L1 penalty, checked a batch at a time."""
        is_quick = self.backend.has_quick_path(form)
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

    def _is_good_at(self, form: Form) -> bool:
        return form.is_in_memory and self.backend.takes(form) and self.backend.is_good_at(form)

    def _over_working_sets(self, form: Form, start: Array | None) -> Point:
        def examine(points: Point, _: Array) -> list[Priced]:
            return [price(form, points.row(0))]

        self.note("column working sets")
        ((found,),) = working_sets(form, np.ones(1), start, self._at_each_penalty, examine, batch=1)
        return found.point

    def _at_each_penalty(self, form: Form, multipliers: Array, start: Array) -> Point:
        """A stack of optima, over all the form's columns."""
        points = []
        for multiplier in multipliers:
            points.append(self._thin_rows(form.with_l1(form.l1 * multiplier), start))
            start = points[-1].x
        duals = zip(*(point.duals for point in points), strict=True)
        stacks = (None if any(u is None for u in rows) else np.array(rows) for rows in duals)
        return Point(np.array([point.x for point in points]), tuple(stacks))


def has_long_curved_rows(form: Form) -> bool:
    n_curved = sum(block.n_rows for block in form.blocks if not block.loss.is_kinked)
    return n_curved > 2 * form.n_variables + 10 and form.n_variables <= 2000
