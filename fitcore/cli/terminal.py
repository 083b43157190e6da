"""Results go to standard output; notes, warnings and errors go to standard error."""

import codecs
import io
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from fitcore.escaping import printable
from fitcore.files import json_values

_PATIENCE_SECONDS = 2.0
_PLAIN = {"−": "-", "–": "-", "—": "-", "×": "x", "·": "*", "…": "...", "≤": "<=", "≥": ">="}
_PLAIN |= {"¹": "1", "²": "^2", "±": "+/-"}
_PLAIN |= {"δ": "delta", "ε": "epsilon", "λ": "lambda", "─": "-"}


def prepare_streams() -> None:
    """Make a terminal that lacks a character show a stand-in for it, rather than fail."""
    codecs.register_error("fitcore.plain", _in_plain_letters)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="fitcore.plain")


def _in_plain_letters(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_PLAIN.get(letter) or ascii(letter)[1:-1] for letter in lacking), error.end


def tell(message: str) -> None:
    """Print a line on standard error."""
    print(f"fitcore: {printable(message)}", file=sys.stderr)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """A `warnings.showwarning` that prints one line, with no place in the source."""
    tell("warning: " + " ".join(str(message).split()))


def print_json(value: object) -> None:
    """Print strict JSON: arrays become lists, and infinity and NaN become null."""
    print(json.dumps(json_values(value, lambda _: None), indent=2, allow_nan=False, default=str))


@contextmanager
def announced_if_slow(activity: str) -> Iterator[None]:
    """Tell someone who is waiting at a terminal what they are waiting for."""
    timer = threading.Timer(_PATIENCE_SECONDS, tell, [f"{activity}… (Ctrl-C stops it)"])
    if sys.stderr.isatty():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def solver_logs_on_stderr() -> Iterator[None]:
    """Keep standard output for the result. Solvers write to its descriptor, from C or a child."""
    sys.stdout.flush()
    original = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
