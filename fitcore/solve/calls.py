"""Calling a backend: scale the form, solve, polish, undo, and keep a record of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from time import perf_counter

import numpy as np

from fitcore.certify.polish import polish, solver_error, with_duals
from fitcore.errors import WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.form.program import Program
from fitcore.reductions.scaling import Scaled, rescale, unscaled
from fitcore.solve.backend import Answer, Controls, ProgramAnswer, ProgramBackend, Status
from fitcore.solve.registry import load_backend
from fitcore.solve.result import Route
from fitcore.solve.settings import Settings
from fitcore.strategies.subsolver import NoOptimum

# How far polishing may improve a scaled answer. Beyond that the solver was wrong, not imprecise.
_ALLOWED_ERROR = {"optimal": 1e-5, "inaccurate": 1e-3}
_WIDER_UNITS = 1e4
"""For a second try, if the answer is so far off that it may have met a kink that was moved in."""


class SolverCalls:
    """All the calls that one problem makes to one backend."""

    def __init__(self, backend_name: str, settings: Settings) -> None:
        self.name, self.settings = backend_name, settings
        self.backend = load_backend(backend_name)
        self._rescales = True
        self.cancelled: Event | None = None
        """For calls made on a helper thread: set when the thread that waits is interrupted."""
        self.certify_seconds = 0.0
        self._steps: dict[str, None] = {}
        self._largest, self._solves, self._solver_seconds = (0, 0), 0, 0.0

    def call(self, form: Form, start: Array | None, *, is_retry: bool = False) -> Point:
        """The solver's polished answer to a form that it takes."""
        scaled = rescale(form, start, _WIDER_UNITS) if is_retry else self.scaled(form, start)
        controls, began = self._controls(scaled.start), perf_counter()
        answer = self._answer(scaled.form, controls)
        self._record((scaled.form.n_rows, scaled.form.n_variables), began)
        point = self._point_of(answer, scaled)
        if not scaled.is_in_range(point.x) and not is_retry:
            return self.call(form, start, is_retry=True)
        if self.settings.polish and answer.status != "exact":
            began = perf_counter()
            try:
                point = self._polished(scaled.form, point, answer.status)
            except OutOfTime:
                raise OutOfTime(scaled.restore_x(point.x)) from None
            self.certify_seconds += perf_counter() - began
        return scaled.restore(point)

    def call_as_written(self, form: Form) -> Point:
        """The solver's own answer to a form that it takes, in the user's units."""
        plain = unscaled(form, None)
        controls, began = replace(self._controls(plain.start), as_written=True), perf_counter()
        answer = self._answer(plain.form, controls)
        self._record((form.n_rows, form.n_variables), began)
        point = self._point_of(answer, plain)
        return plain.restore(with_duals(plain.form, point))

    def scaled(self, form: Form, start: Array | None) -> Scaled:
        return rescale(form, start) if self._rescales else unscaled(form, start)

    @contextmanager
    def unscaled(self) -> Iterator[None]:
        """For forms whose units have been chosen already."""
        before, self._rescales = self._rescales, False
        try:
            yield
        finally:
            self._rescales = before

    def call_for_path(
        self, form: Form, multipliers: Array, start: Array, *, is_working_set: bool
    ) -> Point:
        """A stack of optima from a backend that has a quick path."""
        least = multipliers[-1]
        scaled = rescale(form.with_l1(form.l1 * least), start)
        controls = replace(self._controls(scaled.start), is_working_set=is_working_set)
        began = perf_counter()
        path = np.zeros((multipliers.size, 0))
        if scaled.form.n_variables:
            try:
                path = self.backend.solve_path(scaled.form, multipliers / least, controls)
            except OutOfTime:
                raise OutOfTime(None) from None
        self._record((scaled.form.n_rows, scaled.form.n_variables), began)
        return Point(scaled.restore_x(path), (None,) * len(form.blocks))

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

    def _controls(self, start: Array) -> Controls:
        self.check_clock(None)
        given = self.settings
        how = given.verbose, given.options, not given.reduce
        return Controls(given.seconds_left, *how, start, self.cancelled)

    def _record(self, size: tuple[int, int], began: float) -> None:
        self._solver_seconds += perf_counter() - began
        self._solves += 1
        self._largest = max(self._largest, size)
        self.note("scaling")
        self.note(self.name)

    def _answer(self, form: Form, controls: Controls) -> Answer:
        if not form.n_variables:
            return _answer_without_variables(form)
        try:
            return self.backend.solve(form, controls)
        except OutOfTime as stop:
            return Answer("time_limit", None if stop.x is None else Point(stop.x, ()))

    def _point_of(self, answer: Answer, scaled: Scaled) -> Point:
        point = answer.point
        if answer.status == "time_limit":
            raise OutOfTime(None if point is None else scaled.restore_x(point.x))
        if answer.status in ("infeasible", "unbounded"):
            raise NoOptimum(is_infeasible=answer.status == "infeasible")
        if point is None or point.x.shape != scaled.start.shape or not np.isfinite(point.x).all():
            raise WrongAnswerError(f"{self.name} reported a solution, but gave no usable values.")
        return point

    def _polished(self, form: Form, point: Point, status: Status) -> Point:
        """Polish a solver's answer, but never let that hide a wrong one."""
        balanced = with_duals(form, point)
        exact = polish(form, balanced)
        if (error := solver_error(form, point, exact)) > _ALLOWED_ERROR[status]:
            if status == "inaccurate":
                return balanced
            raise WrongAnswerError(
                f"{self.name} reported an optimum that is wrong: its objective or constraints "
                f"are off by {error:.1e} of their size. Try another backend."
            )
        if exact is not None:
            self.note("polish")
        return exact or balanced


def _answer_without_variables(form: Form) -> Answer:
    x = np.zeros(0)
    for block in form.blocks:
        residual = block.residual(x)
        if block.loss.is_constraint and residual[np.isinf(block.loss.slope(residual))].any():
            return Answer("infeasible")
    return Answer("exact", Point(x, (None,) * len(form.blocks)))
