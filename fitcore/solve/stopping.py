"""Running a solver so that Ctrl-C and the deadline can stop it.

Python handles a signal only between bytecodes, so a long call into a solver is made on another
thread if the solver can be asked to stop, and otherwise in a process that can be killed.
"""

import pickle
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import IO, Any, TypeVar

from fitcore.errors import FitcoreError, SolveError
from fitcore.form.clock import OutOfTime, loading_seconds, set_loading_seconds
from fitcore.processes import (
    POLL_SECONDS,
    STDOUT,
    Send,
    WorkerCrashed,
    child_process,
    with_temporary_files_in,
    worker_process,
)
from fitcore.solve.backend import Controls

Value = TypeVar("Value")

_OVERRUN = 0.25
"""How long past the deadline a solver has to hand over its best point."""
_PATIENCE = 0.9
"""How long a thread that was asked to stop is waited for."""
_THREAD_POLL = 0.05


def in_thread(work: Callable[[], Value], stop: Callable[[], object], controls: Controls) -> Value:
    """`work()`, which must release the GIL, and end soon after `stop()` is called."""
    done = threading.Event()
    outcomes: list[Value] = []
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
        while not done.wait(_THREAD_POLL) and controls.seconds_left > -_OVERRUN:
            pass
    finally:
        limit = monotonic() + _PATIENCE
        while thread.is_alive() and monotonic() < limit:
            if not done.is_set():
                stop()
            thread.join(_THREAD_POLL)
    if errors:
        raise errors[0]
    if not outcomes:
        raise OutOfTime(None)
    return outcomes[0]


def run_command(
    command: Sequence[str], folder: str, output: IO[Any] | None, controls: Controls
) -> int:
    """Run a program in `folder`, and return its exit status."""
    with child_process(
        command,
        leads_group=False,  # so that it is killed at once with a worker that runs it
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd=folder,
        env=with_temporary_files_in("."),
    ) as process:
        while controls.seconds_left > -_OVERRUN:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_SECONDS)
        raise OutOfTime(None)


def in_process(work: Callable[[], Value], controls: Controls) -> Value:
    """`work()` in a new interpreter. It and its outcome must pickle."""
    serve, shown_on = partial(_serve, loading_seconds()), STDOUT if controls.verbose else None
    outcome: Value
    with worker_process(serve, pickle.dumps(work), shown_on=shown_on, in_own_folder=True) as worker:
        try:
            (outcome,) = worker.messages(lambda: controls.seconds_left + _OVERRUN)
        except TimeoutError:
            raise OutOfTime(None) from None
        except WorkerCrashed as crash:
            raise SolveError(f"The solver's process {crash}") from None
    if isinstance(outcome, FitcoreError):
        raise outcome
    return outcome


def _serve(seconds_off_the_clock: float, send: Send, work: Callable[[], object]) -> None:
    set_loading_seconds(seconds_off_the_clock)
    try:
        send(work())
    except FitcoreError as error:
        send(error)
