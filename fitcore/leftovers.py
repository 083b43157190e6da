"""Child processes and temporary files that go when this process does, even if it is killed.

A `finally` clause does not run after SIGTERM, SIGHUP or SIGKILL. So each child and file has a
watchdog: a shell that waits on a pipe from this process, and clears up if the pipe closes. Windows
has neither those signals nor that shell, and relies on `finally` alone.
"""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import IO

# A service manager signals every process of a job, and the watchdog must outlast that.
_STAY = "trap '' HUP INT TERM"
_KILL = 'read -r pid || exit; read -r line; kill -s KILL -- "-$pid"; kill -s KILL "$pid"'
# A child that is being killed at the same moment may still add a file.
_REMOVE = 'read -r line; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'

_watchdogs: list["subprocess.Popen[bytes]"] = []


@contextmanager
def killed_with_us() -> Iterator[Callable[[int], None]]:
    """A function to give one child's id to. If this process dies, so do that child and its group.

    Enter the block before starting the child, which would run unwatched while a watchdog starts.
    """

    def watch(pid: int) -> None:
        if pipe is not None:
            with suppress(OSError):
                pipe.write(b"%d\n" % pid)

    with _watched(_KILL, "") as pipe:
        yield watch


@contextmanager
def workers_killed_with_us() -> Iterator[None]:
    """`killed_with_us` for the processes that joblib has started, which would idle for minutes."""
    from multiprocessing import active_children

    with ExitStack() as stack:
        for child in active_children():
            if child.pid and child.name.startswith("LokyProcess"):
                stack.enter_context(killed_with_us())(child.pid)
        yield


def removed_with_us(path: str | os.PathLike[str]) -> AbstractContextManager[object]:
    """If this process dies within the block, that file or folder is removed."""
    return _watched(_REMOVE, os.path.abspath(path))


@contextmanager
def temporary_folder() -> Iterator[str]:
    """A new folder that outlives neither the block nor this process."""
    folder = tempfile.TemporaryDirectory(prefix="fitcore-", ignore_cleanup_errors=True)
    with removed_with_us(folder.name), folder as name:
        yield os.path.abspath(name)


@contextmanager
def _watched(action: str, subject: str) -> Iterator[IO[bytes] | None]:
    pipe = None
    with ExitStack() as stack:
        if os.name == "posix":
            with suppress(OSError):  # with no shell, or no process to spare, the work still goes on
                pipe = stack.enter_context(_watchdog(action, subject))
                stack.enter_context(_clearing_up_first())
        yield pipe


@contextmanager
def _watchdog(action: str, subject: str) -> Iterator[IO[bytes] | None]:
    with subprocess.Popen(
        ["/bin/sh", "-c", f"{_STAY}; {action}", "watchdog", subject],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        start_new_session=True,  # out of reach of a signal to this process's group
    ) as watchdog:
        try:
            _watchdogs.append(watchdog)
            yield watchdog.stdin
        finally:
            if watchdog in _watchdogs:  # in a forked child it is the parent's
                _watchdogs.remove(watchdog)
                watchdog.kill()


@contextmanager
def _clearing_up_first() -> Iterator[None]:
    """Have a fatal signal wait for the watchdogs, so that all is gone by the time this process is.

    A handler that the program has set stays, and so does a signal that it ignores.
    """
    is_main = threading.current_thread() is threading.main_thread()
    fatal = _handled_by(signal.SIG_DFL) if is_main else []
    try:
        for number in fatal:
            signal.signal(number, _clear_up_and_die)
        yield
    finally:
        if fatal:
            _restore_signals()


def _handled_by(handler: object) -> list[signal.Signals]:
    return [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) is handler]


def _restore_signals() -> None:
    for number in _handled_by(_clear_up_and_die):
        signal.signal(number, signal.SIG_DFL)


def _clear_up_and_die(number: int, frame: object) -> None:
    try:
        for watchdog in _watchdogs[::-1]:  # a child before its folder
            watchdog.communicate()
    finally:
        _restore_signals()
        signal.raise_signal(number)
        os._exit(128 + number)  # the first process of a container survives the signal


def _forget_watchdogs() -> None:
    """A forked child must not hold its parent's pipes open."""
    for watchdog in _watchdogs:
        assert watchdog.stdin is not None
        watchdog.stdin.close()
        watchdog.poll()  # finds that it is no child of this process, and so does not warn of it
    _watchdogs.clear()
    _restore_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_watchdogs)
