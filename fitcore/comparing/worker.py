"""One backend's turn, in a process of its own: the parent's side, and then the worker's."""

import io
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import IO, Any, Literal, NamedTuple

import cloudpickle

from fitcore.comparing.entry import SOLVED, Entry, Status, Timing
from fitcore.comparing.subjects import Task
from fitcore.errors import (
    FitcoreError,
    FitcoreWarning,
    InfeasibleError,
    UnboundedError,
    UnsupportedError,
    WrongAnswerError,
)
from fitcore.form.clock import is_loading, now
from fitcore.processes import STDERR, Send, WorkerCrashed, peak_bytes, worker_process
from fitcore.solve.auto import AUTO
from fitcore.solve.registry import load_backend, register_backend
from fitcore.solve.settings import Settings

Stage = Literal["start", "fitcore", "unpolished", "bare", "uniqueness"]

_STATUSES: dict[type[Exception], Status] = {
    WrongAnswerError: "wrong",
    InfeasibleError: "infeasible",
    UnboundedError: "unbounded",
    UnsupportedError: "unsupported",
    FitcoreError: "failed",
}
_MOST_REPEATS, _SECONDS_FOR_REPEATS = 5, 0.5
_HEARTBEAT_SECONDS = 0.2
_SHARE_FOR_SEARCH = 0.8
"""The share of the time limit after which a search is asked to hand over its best point."""


@dataclass(frozen=True, slots=True)
class Trial:
    """What to do with one backend."""

    settings: Settings
    limits: Mapping[Stage, float]
    """The stages to run, and the seconds that one call in each may take."""
    repeats: int | None
    stops_itself: bool
    """Whether to ask the solver to stop in time, as is worth while for an integer search."""


class _Message(NamedTuple):
    stage: Stage
    finding: Entry | bool | None = None
    """What the stage has found so far. None says that a call begins, and restarts the clock."""


def run_trial(trial: Trial, plugin: bytes, task: bytes) -> dict[Stage, Any]:
    """What each stage found. One that crashed or ran out of time has an `Entry` that says so.

    Args:
        plugin: The backend's class if only this process knows it, or else None; pickled.
        task: What to solve, pickled.
    """
    findings: dict[Stage, Any] = {}
    stage: Stage = "start"
    name, shown_on = trial.settings.backend, STDERR if trial.settings.verbose else None
    arguments = pickled(trial), plugin, task
    with worker_process(_serve, *arguments, shown_on=shown_on, in_own_folder=False) as worker:

        def limit() -> float:
            return trial.limits[stage]

        try:
            for stage, finding in worker.messages(limit):
                if finding is not None:
                    findings[stage] = finding
        except TimeoutError:
            doing = "did not start within" if stage == "start" else "was stopped after"
            findings[stage] = Entry(name, "timed_out", f"It {doing} {limit():g} s.")
        except WorkerCrashed as crash:
            findings[stage] = Entry(name, "crashed", f"Its process {crash}")
    return findings


def _serve(send: Send, trial: Trial, plugin: Any, task: Task) -> None:
    warnings.simplefilter("ignore", FitcoreWarning)
    if plugin is not None:
        register_backend(trial.settings.backend.partition(":")[0], plugin)
    _Timer(send, trial, task).run()


@dataclass
class _Timer:
    """Makes a trial's calls, and reports on each."""

    send: Send
    trial: Trial
    task: Task
    stage: Stage = "start"

    def run(self) -> None:
        threading.Thread(target=self._hold_clock_while_compiling, daemon=True).start()
        settings, limits = self.trial.settings, self.trial.limits
        status = self._measure("fitcore", settings).status
        if status in (*SOLVED, "wrong"):
            self._measure("unpolished", replace(settings, polish=False))
        if status in SOLVED and "bare" in limits:
            self._measure("bare", replace(settings, reduce=False))
        if status == "optimal" and "uniqueness" in limits:
            self._begin("uniqueness")
            self.send(_Message("uniqueness", self.task.is_unique(settings)))

    def _measure(self, stage: Stage, settings: Settings) -> Entry:
        """One call, then the timed repeats. Each is reported at once, in case the next hangs."""
        began = time.perf_counter()
        entry, seconds = self._call(stage, settings)
        if stage == "fitcore":
            entry.first_seconds = time.perf_counter() - began
        elif entry.route is not None:
            entry.timings.append(Timing.of(seconds, entry.route))
        while True:
            entry.peak_bytes = peak_bytes()
            self.send(_Message(stage, entry))
            if entry.status not in SOLVED or self._has_enough(entry.timings):
                return entry
            again, seconds = self._call(stage, settings)
            if again.route is None:
                entry = again
            else:
                entry.timings.append(Timing.of(seconds, again.route))

    def _has_enough(self, timings: list[Timing]) -> bool:
        if self.trial.repeats is not None:
            return len(timings) >= self.trial.repeats
        return len(timings) >= _MOST_REPEATS or sum(map(sum, timings)) >= _SECONDS_FOR_REPEATS

    def _call(self, stage: Stage, settings: Settings) -> tuple[Entry, float]:
        try:
            if self.stage == "start" and settings.backend != AUTO:
                load_backend(settings.backend)  # importing a solver is not held to the time limit
            self._begin(stage)
            if self.trial.stops_itself:
                deadline = now() + _SHARE_FOR_SEARCH * self.trial.limits[stage]
                settings = replace(settings, deadline=deadline)
            began = time.perf_counter()
            return self.task.solve(settings), time.perf_counter() - began
        except FitcoreError as error:
            status = next(s for kind, s in _STATUSES.items() if isinstance(error, kind))
            return Entry(settings.backend, status, str(error)), 0.0
        except Exception as error:
            traceback.print_exc()
            message = f"It raised {type(error).__name__}: {error}"
            return Entry(settings.backend, "crashed", message), 0.0

    def _begin(self, stage: Stage) -> None:
        self.stage = stage
        self.send(_Message(stage))

    def _hold_clock_while_compiling(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            if is_loading() and self.stage != "start":
                self.send(_Message(self.stage))


def pickled(thing: object) -> bytes:
    """With the code of each function and class that a new process could not import."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(thing)
    finally:
        for module in pickler.copied:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle copies from `__main__` alone, but test runners load other modules by path."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.copied: list[ModuleType] = []
        self._seen = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, type | FunctionType) and thing.__module__ not in self._seen:
            self._seen.add(thing.__module__)
            module = sys.modules.get(thing.__module__)
            if module is not None and not _is_importable(module):
                cloudpickle.register_pickle_by_value(module)
                self.copied.append(module)
        return super().reducer_override(thing)


def _is_importable(module: ModuleType) -> bool:
    """Whether a fresh search for its top package would lead to its file."""
    file, package = getattr(module, "__file__", None), module.__name__.partition(".")[0]
    specs = (finder.find_spec(package, None) for finder in sys.meta_path)
    if (spec := next(filter(None, specs), None)) is None or file is None:
        return spec is not None
    places = spec.submodule_search_locations or [spec.origin or ""]
    return spec.origin == "frozen" or any(map(Path(file).is_relative_to, places))
