"""A line of progress on standard error, for work that turns out to be long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_QUIET_SECONDS = 1.0


@contextmanager
def progress_meter(label: str, total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the count that is done.

    By default it speaks only to a terminal or a notebook, and only after a second.
    """
    began, line = monotonic(), ""
    quiet_seconds = 0.0 if show else _QUIET_SECONDS
    if show is None:
        show = bool(sys.stderr) and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def report(done: int) -> None:
        nonlocal line
        seconds = monotonic() - began
        if show and seconds >= quiet_seconds:
            line = f"{label}: {done} of {total}, {seconds:.0f} s"
            print("\r" + line, end="", file=sys.stderr, flush=True)

    try:
        yield report
    finally:
        if line:
            print("\r" + " " * len(line), end="\r", file=sys.stderr, flush=True)
