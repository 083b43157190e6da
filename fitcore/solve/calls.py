"""Calling a backend: scale the form, solve, polish, undo, and keep a record of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from time import perf_counter

import numpy as np

from fitcore.errors import WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime, on_timeout
from fitcore.form.form import Form, Point
from fitcore.form.program import Program
from fitcore.reductions.programs import Joined
from fitcore.reductions.scaling import Scaled, rescale, unscaled
from fitcore.solve.backend import Answer, Controls, ProgramAnswer, ProgramBackend, SolverStatus
from fitcore.solve.registry import load_backend
from fitcore.solve.result import Route
from fitcore.solve.settings import Settings
from fitcore.strategies.polish import balancing_slopes, polish, solver_error
from fitcore.strategies.subsolver import NoOptimum

# How far polishing may improve a scaled answer. Beyond that the solver was wrong, not imprecise.
_ALLOWED_ERROR = {"optimal": 1e-5, "inaccurate": 1e-3}
_WIDENING = 1e4
"""For a second try, if the answer is so far off that it may have met a kink that was moved in."""


class SolverCalls:
    """All the calls that one problem makes to one backend."""

    def __init__(self, backend_name: str, settings: Settings) -> None:
        self.name, self.settings = backend_name, settings
        self.backend = load_backend(backend_name)
        self._rescales = True
        self.cancelled: Event | None = None
        """For calls made on a helper thread: set when the thread that waits is interrupted."""
        self._steps: dict[str, None] = {}
        self._largest, self._solves = (0, 0), 0
        self._solver_seconds = self._certify_seconds = 0.0

    def call(self, form: Form, start: Array | None, *, is_retry: bool = False) -> Point:
        """The solver's polished answer to a form that it takes."""
        scaled = rescale(form, start, widening=_WIDENING) if is_retry else self.scaled(form, start)
        joined = Joined.of(scaled.form)
        with on_timeout(restore=scaled.restore_x):
            point, status = self._answer(joined.form, self._controls(scaled.start))
            x, slopes = point.x, joined.slopes(point)
            is_in_range = is_retry or scaled.is_in_range(x)
            if is_in_range and self.settings.polish and status != "exact":
                with self.certifying(), on_timeout(fall_back_on=x):
                    x, slopes = self._polished(joined, point, status)
        if not is_in_range:
            return self.call(form, start, is_retry=True)
        return scaled.restore(joined.restore(x, slopes))

    def call_as_written(self, form: Form) -> Point:
        """The solver's own answer to a form that it takes, in the user's units."""
        plain = unscaled(form, None)
        joined = Joined.of(plain.form)
        point, _ = self._answer(joined.form, replace(self._controls(plain.start), as_written=True))
        return plain.restore(joined.restore(point.x, balancing_slopes(joined, point)))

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
        scaled = rescale(form.with_penalty(form.penalty.times(least)), start)
        inner, path = Joined.of(scaled.form).form, np.zeros((multipliers.size, 0))
        controls = replace(self._controls(scaled.start), is_working_set=is_working_set)
        with self._recording(inner.n_rows, inner.n_variables), on_timeout():
            if inner.n_variables:
                path = self.backend.solve_path(inner, multipliers / least, controls)
        return form.point(scaled.restore_x(path))

    def solve_program(self, program: Program) -> ProgramAnswer:
        """The backend's own answer to a scaled program with integers."""
        assert isinstance(self.backend, ProgramBackend)
        controls = self._controls(np.zeros(program.cost.size))
        with self._recording(*program.matrix.shape):
            return self.backend.solve_program(program, controls)

    @contextmanager
    def certifying(self) -> Iterator[None]:
        """Count the time of a block as polishing and checking."""
        began = perf_counter()
        yield
        self._certify_seconds += perf_counter() - began

    def note(self, step: str) -> None:
        self._steps[step] = None

    def check_clock(self, x: Array | None) -> None:
        if self.settings.seconds_left <= 0.0 or (self.cancelled and self.cancelled.is_set()):
            raise OutOfTime(x)

    def route(self) -> Route:
        seconds = self._solver_seconds, self._certify_seconds
        return Route(tuple(self._steps), *self._largest, self._solves, *seconds)

    def _controls(self, start: Array) -> Controls:
        self.check_clock(None)
        given = self.settings
        how = given.verbose, given.options, not given.reduce
        return Controls(given.seconds_left, *how, start, self.cancelled)

    @contextmanager
    def _recording(self, n_rows: int, n_columns: int) -> Iterator[None]:
        began = perf_counter()
        try:
            yield
        finally:
            self._solver_seconds += perf_counter() - began
            self._solves += 1
            self._largest = max(self._largest, (n_rows, n_columns))
            self._steps["scaling"] = self._steps[self.name] = None

    def _answer(self, form: Form, controls: Controls) -> tuple[Point, SolverStatus]:
        with self._recording(form.n_rows, form.n_variables):
            is_empty = not form.n_variables
            answer = (
                _answer_without_variables(form) if is_empty else self.backend.solve(form, controls)
            )
        point = answer.point
        if answer.status == "time_limit":
            raise OutOfTime(None if point is None else point.x)
        if answer.status in ("infeasible", "unbounded"):
            raise NoOptimum(is_infeasible=answer.status == "infeasible")
        if point is None or point.x.shape != form.lower.shape or not np.isfinite(point.x).all():
            raise WrongAnswerError(f"{self.name} reported a solution, but gave no usable values.")
        return point, answer.status

    def _polished(self, joined: Joined, point: Point, status: SolverStatus) -> tuple[Array, Array]:
        """Polish a solver's answer, but never let that hide a wrong one."""
        slopes = balancing_slopes(joined, point)
        exact = polish(joined, point.x, slopes)
        error = solver_error(joined, point, exact[0] if exact else None)
        if error > _ALLOWED_ERROR[status] and status != "inaccurate":
            raise WrongAnswerError(
                f"{self.name} reported an optimum that is wrong: its objective or constraints "
                f"are off by {error:.1e} of their size. Try another backend."
            )
        if exact is None or error > _ALLOWED_ERROR[status]:
            return point.x, slopes
        self.note("polish")
        return exact


def _answer_without_variables(form: Form) -> Answer:
    x = np.zeros(0)
    for block in form.blocks:
        residual = block.residual(x)
        if block.loss.is_constraint and residual[np.isinf(block.loss.slope(residual))].any():
            return Answer("infeasible")
    return Answer("exact", form.point(x))
