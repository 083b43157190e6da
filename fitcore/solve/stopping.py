"""Running a solver so that Ctrl-C and the deadline can stop it.

Python handles a signal only between bytecodes, so a long call into a solver is made on another
thread if the solver can be asked to stop, and otherwise in a process that can be killed.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import IO, Any, TypeVar

from fitcore.errors import FitcoreError, SolveError
from fitcore.files import working_folder
from fitcore.form.clock import OutOfTime, loading_seconds, set_loading_seconds
from fitcore.leftovers import killed_with_us, temporary_folder
from fitcore.solve.backend import Controls

Outcome = TypeVar("Outcome")

_OVERRUN = 0.25
"""How long past the deadline a solver has to hand over its best point."""
_PATIENCE = 0.9
"""How long a thread that was asked to stop is waited for."""
_POLL = 0.05


def in_thread(
    work: Callable[[], Outcome], stop: Callable[[], object], controls: Controls
) -> Outcome:
    """`work()`, which must release the GIL, and end soon after `stop()` is called."""
    done = threading.Event()
    outcomes: list[Outcome] = []
    errors: list[BaseException] = []

    def target() -> None:
        try:
            outcomes.append(work())
        except BaseException as error:
            errors.append(error)
        done.set()

    thread = threading.Thread(target=target, name="fitcore-solver", daemon=True)
    try:
        thread.start()
        while not done.wait(_POLL) and controls.seconds_left > -_OVERRUN:
            pass
    finally:
        limit = monotonic() + _PATIENCE
        while thread.is_alive() and monotonic() < limit:
            if not done.is_set():
                stop()
            thread.join(_POLL)
    if errors:
        raise errors[0]
    if not outcomes:
        raise OutOfTime(None)
    return outcomes[0]


def run_command(
    command: Sequence[str], folder: str, output: IO[Any] | None, controls: Controls
) -> int:
    """Run a program in `folder`, and return its exit status. Nothing that it starts outlives it."""
    environment = os.environ | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), ".")
    with (
        killed_with_us() as watch,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=environment,
        ) as process,
    ):
        try:
            watch(process.pid)
            while controls.seconds_left > -_OVERRUN:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL / 10)  # it sleeps, so a short solve would wait
            raise OutOfTime(None)
        finally:
            if process.poll() is None and hasattr(os, "killpg"):
                with suppress(ProcessLookupError, PermissionError):  # unless it leads a group
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()


def in_process(work: Callable[[], Outcome], controls: Controls) -> Outcome:
    """`work()` in a new interpreter. It and its outcome must pickle."""
    paths = import_paths()
    script = f"import sys; sys.path[:] = {paths!r}; from {__name__} import _serve; "
    script += f"_serve({loading_seconds()!r})"
    with temporary_folder() as folder:
        job, answer, log = (Path(folder, name) for name in ("job", "answer", "log"))
        job.write_bytes(pickle.dumps(work))
        with log.open("wb") as output:
            command = [sys.executable, "-c", script]
            status = run_command(command, folder, None if controls.verbose else output, controls)
        if status:
            reason = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise SolveError(f"The solver's process ended with status {status}. {reason}".strip())
        outcome: Outcome = pickle.loads(answer.read_bytes())
    if isinstance(outcome, FitcoreError):
        raise outcome
    return outcome


def import_paths() -> list[str]:
    """`sys.path`, for a process that works in another folder."""
    return [os.path.abspath(path) for path in sys.path if os.path.isabs(path) or working_folder()]


def _serve(seconds_off_the_clock: float) -> None:
    """The child's side of `in_process`."""
    set_loading_seconds(seconds_off_the_clock)
    if hasattr(os, "setsid"):
        os.setsid()  # so that the programs it starts can be killed with it
    try:
        outcome = pickle.loads(Path("job").read_bytes())()
    except FitcoreError as error:
        outcome = error
    Path("answer").write_bytes(pickle.dumps(outcome))
