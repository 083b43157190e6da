"""Child processes: starting one, hearing from it, and killing it with whatever it started."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from fitcore.files import working_folder
from fitcore.leftovers import killed_with_us, temporary_folder

STDOUT, STDERR = 1, 2
POLL_SECONDS = 0.005

Send = Callable[[object], None]
"""Passes a message from a worker to its parent. Any thread may call it."""

_SECONDS_TO_EXIT = 1.0
"""How long a worker that has finished is given to flush its output."""
_LOG_TAIL_BYTES = 1000


class WorkerCrashed(Exception):
    """A worker ended before its function returned. The text follows "The process"."""


@contextmanager
def child_process(
    command: Sequence[str], *, leads_group: bool = True, **keywords: Any
) -> Iterator["subprocess.Popen[Any]"]:
    """A `Popen` that outlives neither the block nor this process.

    If it leads a group, what it starts is killed with it. If not, it shares the signals that this
    process's group is sent.
    """
    with killed_with_us() as watch:
        process = subprocess.Popen(command, start_new_session=leads_group, **keywords)
        try:
            watch(process.pid)
            yield process
        finally:
            is_running = process.poll() is None
            if is_running or (leads_group and sys.platform != "win32"):
                kill_group(process.pid)
            process.kill()
            process.wait()


def kill_group(pid: int) -> None:
    """Kill the group that a process leads, if there is one; on Windows, its tree."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(pid, signal.SIGKILL)


def with_temporary_files_in(folder: str) -> dict[str, str]:
    """The environment for a child whose temporary files should go when `folder` does."""
    return os.environ | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), folder)


class Worker:
    """The parent's side of `worker_process`.

    Messages are numbered files. Unlike a pipe, they can be awaited on any system without a thread,
    and they leave the standard streams to the solver.
    """

    def __init__(self, process: "subprocess.Popen[bytes]", folder: Path) -> None:
        self._process, self._folder = process, folder

    def messages(self, seconds_for_next: Callable[[], float]) -> Iterator[Any]:
        """All that the worker sends. Raises `TimeoutError` or `WorkerCrashed` if it falls short."""
        for number in count():
            file = _message_file(self._folder, number)
            deadline = time.monotonic() + seconds_for_next()
            while not file.exists():
                if self._process.poll() is not None and not file.exists():
                    raise WorkerCrashed(self._crash_report())
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(POLL_SECONDS)
            if not (message := file.read_bytes()):
                break
            file.unlink()
            yield pickle.loads(message)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(min(_SECONDS_TO_EXIT, seconds_for_next()))

    def _crash_report(self) -> str:
        status = self._process.returncode
        cause = f"exit status {status}"
        if status < 0:
            cause = f"signal {-status} ({signal.strsignal(-status)})"
        with open(self._folder / "log", "rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
            last_lines = log.read().decode(errors="replace").strip().splitlines()[-1:]
        return " Its last output: ".join([f"ended with {cause}.", *last_lines])


@contextmanager
def worker_process(
    work: Callable[..., None], *arguments: bytes, shown_on: int | None, in_own_folder: bool
) -> Iterator[Worker]:
    """Call `work(send, *arguments)` in a new interpreter, whose temporary files go with it.

    Args:
        arguments: Each is pickled already.
        shown_on: `STDOUT` or `STDERR` to show what it prints, or None to keep that for a crash.
        in_own_folder: Whether it works in its temporary folder, rather than in this process's.
    """
    paths = [os.path.abspath(path) for path in sys.path if os.path.isabs(path) or working_folder()]
    with temporary_folder() as folder, open(Path(folder, "log"), "wb") as log:
        with open(Path(folder, "call"), "wb") as call:
            call.writelines((pickle.dumps(work), *arguments))
        script = f"import sys; sys.path[:] = {paths!r}; from {__name__} import _serve; "
        with child_process(
            [sys.executable, "-c", f"{script}_serve({folder!r}, {len(arguments)})"],
            stdin=subprocess.DEVNULL,
            stdout=shown_on or log,
            stderr=None if shown_on else log,
            cwd=folder if in_own_folder else None,
            env=with_temporary_files_in("." if in_own_folder else folder),
        ) as process:
            yield Worker(process, Path(folder))


def _serve(folder: str, n_arguments: int) -> None:
    """The child's side of `worker_process`. An empty message is its last."""
    import cloudpickle

    numbers, lock, draft = count(), threading.Lock(), Path(folder, "draft")

    def post(message: bytes) -> None:
        with lock:
            draft.write_bytes(message)
            draft.replace(_message_file(Path(folder), next(numbers)))

    with open(Path(folder, "call"), "rb") as call:
        work, *arguments = [pickle.load(call) for _ in range(1 + n_arguments)]
    work(lambda message: post(cloudpickle.dumps(message)), *arguments)
    post(b"")


def _message_file(folder: Path, number: int) -> Path:
    return folder / f"message-{number}"


def peak_bytes() -> int | None:
    """The most memory held by this process or by a program that it ran, whichever is larger."""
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
