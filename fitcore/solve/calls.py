"""Calling a backend: scale the form, solve, polish, undo, and keep a record of it."""

from threading import Event
from time import perf_counter

import numpy as np

from fitcore.certify.polish import polish
from fitcore.certify.solver_error import solver_error
from fitcore.errors import WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.form import Form, Point
from fitcore.form.program import Program
from fitcore.reductions.scaling import rescale
from fitcore.solve.backend import Answer, Controls, ProgramAnswer, ProgramBackend, Status
from fitcore.solve.registry import load_backend
from fitcore.solve.result import Route
from fitcore.solve.settings import Settings
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

# How far polishing may improve a scaled answer. Beyond that the solver was wrong, not imprecise.
_ALLOWED_ERROR = {"optimal": 1e-5, "inaccurate": 1e-3}


class SolverCalls:
    """All the calls that one problem makes to one backend."""

    def __init__(self, backend_name: str, settings: Settings) -> None:
        self.name, self.settings = backend_name, settings
        self.backend = load_backend(backend_name)
        self.zoom = 1.0
        """A factor on the unit of residuals, which a second attempt changes."""
        self.cancelled: Event | None = None
        """For calls made on a helper thread: set when the thread that waits is interrupted."""
        self.certify_seconds = 0.0
        self._steps: dict[str, None] = {}
        self._largest, self._solves, self._solver_seconds = (0, 0), 0, 0.0

    def call(self, form: Form, start: Array | None, *, is_retry: bool = False) -> Point:
        """The solver's polished answer to a form that it takes."""
        scaled = rescale(form, start, self.zoom * (1e4 if is_retry else 1.0))
        controls, began = self._controls(scaled.start), perf_counter()
        if scaled.form.n_variables:
            answer = self.backend.solve(scaled.form, controls)
        else:
            answer = Answer("optimal", Point(scaled.start, (None,) * len(scaled.form.blocks)))
        self._record((scaled.form.n_rows, scaled.form.n_variables), began)
        point = answer.point
        if answer.status == "time_limit":
            raise OutOfTime(None if point is None else scaled.restore_x(point.x))
        if answer.status in ("infeasible", "unbounded"):
            raise NoOptimum(is_infeasible=answer.status == "infeasible")
        if point is None or point.x.shape != scaled.start.shape or not np.isfinite(point.x).all():
            raise WrongAnswerError(f"{self.name} reported a solution, but gave no usable values.")
        if not scaled.is_in_range(point.x) and not is_retry:
            return self.call(form, start, is_retry=True)
        if self.settings.polish and answer.status != "exact":
            began = perf_counter()
            point = self._polished(scaled.form, point, answer.status)
            self.certify_seconds += perf_counter() - began
        return scaled.restore(point)

    def call_for_path(self, form: Form, multipliers: Array, start: Array) -> Point:
        """A stack of optima from a backend that has a quick path."""
        least = multipliers[-1]
        scaled = rescale(form.with_l1(form.l1 * least), start)
        controls, began = self._controls(scaled.start), perf_counter()
        path = np.zeros((multipliers.size, 0))
        if scaled.form.n_variables:
            path = self.backend.solve_path(scaled.form, multipliers / least, controls)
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
