"""Running a job in a process of its own, which nothing outlives."""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from types import FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from fitcore.comparing.entry import Entry
from fitcore.comparing.worker import Began, Finding, Job, Stage
from fitcore.leftovers import killed_with_us, temporary_folder
from fitcore.solve.stopping import import_paths

_COMMAND = (sys.executable, "-P", "-c", "from fitcore.comparing.worker import main; main()")
_LONGEST_WAIT = threading.TIMEOUT_MAX / 2


def run_apart(job: Job, task: bytes) -> dict[Stage, Any]:
    """What each stage found. One that crashed or ran out of time has an `Entry` that says so."""
    findings: dict[Stage, Any] = {}
    last: Began | Finding = Began("start")
    name = job.settings.backend
    with TemporaryFile() as log, _started(job, task, log) as (process, messages):
        with suppress(Empty, subprocess.TimeoutExpired):
            while message := messages.get(timeout=min(job.limits[last.stage], _LONGEST_WAIT)):
                last = message
                if isinstance(last, Finding):
                    findings[last.stage] = last.value
            process.wait(timeout=5.0)
        if (exit_status := process.poll()) is None:
            doing = "did not start within" if last.stage == "start" else "was stopped after"
            reason = f"It {doing} {job.limits[last.stage]:g} s."
            findings[last.stage] = Entry(name, "timed_out", reason)
        elif exit_status or isinstance(last, Began):
            findings[last.stage] = Entry(name, "crashed", _obituary(exit_status, log))
    return findings


@contextmanager
def _started(
    job: Job, task: bytes, log: IO[bytes]
) -> Iterator[tuple["subprocess.Popen[bytes]", "SimpleQueue[Began | Finding | None]"]]:
    """A worker and its messages. Afterwards it, its children and their temporary files are gone."""
    with temporary_folder() as folder, TemporaryFile() as orders, killed_with_us() as watch:
        orders.writelines((pickled(job), task))
        orders.seek(0)
        environment = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder)
        environment["PYTHONPATH"] = os.pathsep.join(import_paths())
        process = subprocess.Popen(
            _COMMAND,
            stdin=orders,
            stdout=subprocess.PIPE,
            stderr=None if job.settings.verbose else log,
            env=environment,
            start_new_session=True,
        )
        try:
            watch(process.pid)
            messages: SimpleQueue[Began | Finding | None] = SimpleQueue()
            threading.Thread(target=_relay, args=(process.stdout, messages), daemon=True).start()
            yield process, messages
        finally:
            _kill_with_children(process)


def _relay(channel: IO[bytes], messages: "SimpleQueue[Began | Finding | None]") -> None:
    """Pass on the messages, and then None."""
    try:
        with channel, suppress(EOFError, pickle.UnpicklingError):
            while True:
                if message := pickle.load(channel):
                    messages.put(message)
    finally:
        messages.put(None)


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        if process.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _obituary(exit_status: int, log: IO[bytes]) -> str:
    cause = f"exit status {exit_status}"
    if exit_status < 0:
        cause = f"signal {-exit_status} ({signal.strsignal(-exit_status)})"
    log.seek(max(log.seek(0, os.SEEK_END) - 300, 0))
    last_lines = log.read().decode(errors="replace").strip().splitlines()[-1:]
    return " Its last output: ".join([f"Its process ended with {cause}.", *last_lines])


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
