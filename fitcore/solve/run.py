"""One backend at work on one problem: which strategy suits a form, and the call to the solver."""

from collections.abc import Callable, Iterator, Sequence
from threading import Event
from time import perf_counter

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.certify.polish import polish
from fitcore.certify.solver_error import solver_error
from fitcore.errors import WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.form import Form, Point
from fitcore.form.losses import Smooth
from fitcore.form.program import Program
from fitcore.reductions.centring import centre
from fitcore.reductions.row_space import in_row_space
from fitcore.reductions.scaling import rescale
from fitcore.solve.backend import Answer, Controls, ProgramAnswer, ProgramBackend, Status
from fitcore.solve.registry import load_backend
from fitcore.solve.result import Route
from fitcore.solve.settings import Settings
from fitcore.strategies.constraint_generation import generate_constraints, is_long_constraint
from fitcore.strategies.cutting_planes import cutting_planes
from fitcore.strategies.newton import newton
from fitcore.strategies.screening import is_long_loss, screen_rows
from fitcore.strategies.subsolver import NoOptimum, OutOfTime
from fitcore.strategies.working_sets import Priced, is_wide, price, working_sets

# How far polishing may improve a scaled answer. Beyond that the solver was wrong, not imprecise.
_ALLOWED_ERROR = {"optimal": 1e-5, "inaccurate": 1e-3}
_POINTS_PER_CALL = 100
_POINTS_PER_WORKING_SET = 10


class Run:
    """The `Subsolver` that the strategies call back."""

    def __init__(self, backend_name: str, settings: Settings) -> None:
        self.cancelled: Event | None = None
        self.name, self.settings = backend_name, settings
        self.surveys = settings.surveys
        self.backend = load_backend(backend_name)
        self.certify_seconds, self.zoom = 0.0, 1.0
        self._steps: dict[str, None] = {}
        self._largest, self._solves, self._solver_seconds = (0, 0), 0, 0.0

    def solve(self, form: Form, start: Array | None) -> Point:
        if centred := centre(form):
            self.note("centring")
            try:
                point = self._solve(centred.form, None if start is None else centred.move_x(start))
            except OutOfTime as stop:
                raise OutOfTime(None if stop.x is None else centred.restore_x(stop.x)) from None
            return Point(centred.restore_x(point.x), point.duals)
        return self._solve(form, start)

    def _solve(self, form: Form, start: Array | None) -> Point:
        if self.settings.reduce and not form.has_integers and is_wide(form):
            return self._over_working_sets(form, start)
        if self.settings.reduce and form.is_in_memory and (narrow := in_row_space(form)):
            self.note("row space")
            try:
                point = self._solve_over_all_columns(narrow.form, None)
            except OutOfTime:
                raise OutOfTime(None) from None
            return Point(narrow.restore_x(point.x), point.duals)
        return self._solve_over_all_columns(form, start)

    def _solve_over_all_columns(self, form: Form, start: Array | None) -> Point:
        if self.settings.reduce and form.n_variables and not form.has_integers:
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
            return self._call_solver(form, start)
        if not self.settings.reduce and self.backend.takes(form):
            return self._call_solver(form, start)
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
        if self.settings.reduce and is_wide(form):
            self.note("column working sets")
            batch = _POINTS_PER_WORKING_SET if is_quick else 1
            yield from working_sets(form, multipliers, start, self._solve_stack, check, batch)
            return
        batch = _POINTS_PER_CALL if is_quick else 1
        for first in range(0, multipliers.size, batch):
            levels = multipliers[first : first + batch]
            points = self._solve_stack(form, levels, start)
            start = points.x[-1]
            yield check(points, levels)

    def solve_program(self, program: Program) -> ProgramAnswer:
        """The backend's own answer to a scaled program with integers."""
        assert isinstance(self.backend, ProgramBackend)
        controls, began = self._controls(np.zeros(program.cost.size)), perf_counter()
        try:
            return self.backend.solve_program(program, controls)
        finally:
            self._record(program.matrix.shape, began)

    def note(self, step: str) -> None:
        self._steps[step] = None

    def check_clock(self, x: Array | None) -> None:
        if self.settings.seconds_left <= 0.0 or (self.cancelled and self.cancelled.is_set()):
            raise OutOfTime(x)

    def route(self) -> Route:
        seconds = self._solver_seconds, self.certify_seconds
        return Route(tuple(self._steps), *self._largest, self._solves, *seconds)

    def _is_good_at(self, form: Form) -> bool:
        return form.is_in_memory and self.backend.takes(form) and self.backend.is_good_at(form)

    def _over_working_sets(self, form: Form, start: Array | None) -> Point:
        def examine(points: Point, _: Array) -> list[Priced]:
            return [price(form, points.row(0))]

        self.note("column working sets")
        ((found,),) = working_sets(form, np.ones(1), start, self._solve_stack, examine, batch=1)
        return found.point

    def _solve_stack(self, form: Form, multipliers: Array, start: Array) -> Point:
        if multipliers.size > 1 and self.backend.has_quick_path(form):
            least = multipliers[-1]
            scaled = rescale(form.with_l1(form.l1 * least), start)
            controls, began = self._controls(scaled.start), perf_counter()
            path = np.zeros((multipliers.size, 0))
            if scaled.form.n_variables:
                path = self.backend.solve_path(scaled.form, multipliers / least, controls)
            self._record((scaled.form.n_rows, scaled.form.n_variables), began)
            return Point(scaled.restore_x(path), (None,) * len(form.blocks))
        points = []
        for multiplier in multipliers:
            points.append(self._solve_over_all_columns(form.with_l1(form.l1 * multiplier), start))
            start = points[-1].x
        duals = zip(*(point.duals for point in points), strict=True)
        stacks = (None if any(u is None for u in rows) else np.array(rows) for rows in duals)
        return Point(np.array([point.x for point in points]), tuple(stacks))

    def _controls(self, start: Array) -> Controls:
        self.check_clock(None)
        given = self.settings
        return Controls(
            given.seconds_left,
            given.verbose,
            given.options,
            not given.reduce,
            start,
            self.cancelled,
        )

    def _record(self, size: tuple[int, int], began: float) -> None:
        self._solver_seconds += perf_counter() - began
        self._solves += 1
        self._largest = max(self._largest, size)
        self.note("scaling")
        self.note(self.name)

    def _call_solver(self, form: Form, start: Array | None, is_retry: bool = False) -> Point:
        scaled = rescale(form, start, self.zoom * (1e4 if is_retry else 1.0))
        controls, began = self._controls(scaled.start), perf_counter()
        if scaled.form.n_variables:
            answer = self.backend.solve(scaled.form, controls)
        else:
            answer = Answer("optimal", Point(scaled.start, (None,) * len(scaled.form.blocks)))
        self._record((scaled.form.n_rows, scaled.form.n_variables), began)
        if answer.status == "time_limit":
            raise OutOfTime(None if answer.point is None else scaled.restore_x(answer.point.x))
        if answer.status in ("infeasible", "unbounded"):
            raise NoOptimum(is_infeasible=answer.status == "infeasible")
        point = answer.point
        if point is None or point.x.shape != scaled.start.shape or not np.isfinite(point.x).all():
            raise WrongAnswerError(f"{self.name} reported a solution, but gave no usable values.")
        if not scaled.is_in_range(point.x) and not is_retry:
            return self._call_solver(form, start, is_retry=True)
        if self.settings.polish and answer.status != "exact":
            began = perf_counter()
            point = self._polished(scaled.form, point, answer.status)
            self.certify_seconds += perf_counter() - began
        return scaled.restore(point)

    def _polished(self, form: Form, point: Point, status: Status) -> Point:
        """Polish a solver's answer, but never let that hide a wrong one."""
        exact = polish(form, point)
        if (error := solver_error(form, point, exact)) > _ALLOWED_ERROR[status]:
            if status == "inaccurate":
                return point
            raise WrongAnswerError(
                f"{self.name} reported an optimum that is wrong: its objective or constraints "
                f"are off by {error:.1e} of their size. Try another backend."
            )
        if exact is not None:
            self.note("polish")
        return exact or point


def has_long_curved_rows(form: Form) -> bool:
    n_curved = sum(block.n_rows for block in form.blocks if not block.loss.is_kinked)
    return n_curved > 2 * form.n_variables + 10 and form.n_variables <= 2000
