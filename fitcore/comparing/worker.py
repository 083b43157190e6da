"""The process in which one backend runs: a pickled job comes in, and pickled messages go out."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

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
from fitcore.fitting.losses import LOSSES
from fitcore.solve import Settings
from fitcore.solve.registry import AUTO, load_backend, register_backend

Stage = Literal["start", "fitcore", "unpolished", "bare", "uniqueness"]

_STATUSES: dict[type[Exception], Status] = {
    WrongAnswerError: "wrong",
    InfeasibleError: "infeasible",
    UnboundedError: "unbounded",
    UnsupportedError: "unsupported",
    FitcoreError: "failed",
}
_MOST_REPEATS, _SECONDS_FOR_REPEATS = 5, 0.5
_PULSE_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class Job:
    """What to do with one backend."""

    settings: Settings
    plugin: bytes
    """Its class, pickled, if only the comparing process knows it; or else None, pickled."""
    limits: Mapping[Stage, float]
    """The stages to run, and the seconds that one call in each may take."""
    repeats: int | None
    stops_itself: bool
    """Whether to ask the solver to stop in time, as is worth while for an integer search."""


class Began(NamedTuple):
    """A call has begun, or the clock of one should start again."""

    stage: Stage


class Finding(NamedTuple):
    """What a stage has found so far."""

    stage: Stage
    value: Entry | bool


class _Channel:
    """The real standard output. Whatever a solver prints goes to standard error."""

    def __init__(self) -> None:
        self._file, self._lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
        os.dup2(2, 1)

    def send(self, message: Began | Finding | None) -> None:
        with self._lock:
            cloudpickle.dump(message, self._file)
            self._file.flush()


class _Worker:
    def __init__(self) -> None:
        self.channel = _Channel()
        self.stage: Stage = "start"
        threading.Thread(target=self._pulse, daemon=True).start()
        self.job: Job = pickle.load(sys.stdin.buffer)
        losses, task = pickle.load(sys.stdin.buffer)
        self.task: Task = task
        LOSSES.update(losses)

    def run(self) -> None:
        settings, limits = self.job.settings, self.job.limits
        if (plugin := pickle.loads(self.job.plugin)) is not None:
            register_backend(settings.backend.partition(":")[0], plugin)
        status = self._measure("fitcore", settings).status
        if status in (*SOLVED, "wrong"):
            self._measure("unpolished", replace(settings, polish=False))
        if status in SOLVED and "bare" in limits:
            self._measure("bare", replace(settings, reduce=False))
        if status == "optimal" and "uniqueness" in limits:
            self._begin("uniqueness")
            self.channel.send(Finding("uniqueness", self.task.is_unique(settings)))

    def _measure(self, stage: Stage, settings: Settings) -> Entry:
        """One call, then the timed repeats. Each is reported at once, in case the next hangs."""
        began = time.perf_counter()
        entry, seconds = self._call(stage, settings)
        if stage == "fitcore":
            entry.first_seconds = time.perf_counter() - began
        elif entry.route is not None:
            entry.timings.append(Timing.of(seconds, entry.route))
        while True:
            entry.peak_bytes = _peak_bytes()
            self.channel.send(Finding(stage, entry))
            if entry.status not in SOLVED or self._has_enough(entry.timings):
                return entry
            again, seconds = self._call(stage, settings)
            if again.route is None:
                entry = again
            else:
                entry.timings.append(Timing.of(seconds, again.route))

    def _has_enough(self, timings: list[Timing]) -> bool:
        if self.job.repeats is not None:
            return len(timings) >= self.job.repeats
        return len(timings) >= _MOST_REPEATS or sum(map(sum, timings)) >= _SECONDS_FOR_REPEATS

    def _call(self, stage: Stage, settings: Settings) -> tuple[Entry, float]:
        try:
            if self.stage == "start" and settings.backend != AUTO:
                load_backend(settings.backend)  # importing a solver is not held to the time limit
            self._begin(stage)
            if self.job.stops_itself:
                deadline = time.monotonic() + 0.8 * self.job.limits[stage]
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
        self.channel.send(Began(stage))

    def _pulse(self) -> None:
        """Stop the clock while numba compiles, and end if the comparing process has gone."""
        try:
            while True:
                time.sleep(_PULSE_SECONDS)
                self.channel.send(Began(self.stage) if _is_compiling() else None)
        except OSError:
            if sys.platform != "win32":
                os.killpg(os.getpid(), signal.SIGKILL)
            os._exit(1)


def _is_compiling() -> bool:
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return any(frame.f_globals.get("__name__", "").startswith("numba.core") for frame, _ in frames)


def _peak_bytes() -> int | None:
    """Of this process or of a solver's program that it ran, whichever is larger."""
    if sys.platform == "win32":
        return None
    from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

    children = getrusage(RUSAGE_CHILDREN).ru_maxrss
    if sys.platform != "linux":
        unit = 1 if sys.platform == "darwin" else 1024
        return unit * max(getrusage(RUSAGE_SELF).ru_maxrss, children)
    # On Linux, getrusage would report the peak of the process that started this one.
    with open("/proc/self/status") as status:
        own = next((int(line.split()[1]) for line in status if line.startswith("VmHWM")), 0)
    return 1024 * max(own, children)


def main() -> None:
    """Run the job on standard input."""
    warnings.simplefilter("ignore", FitcoreWarning)
    worker = _Worker()
    worker.run()
    sys.stdout.flush()
    os._exit(0)  # a solver's threads may not hold up the next backend
