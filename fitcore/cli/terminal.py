"""Results go to standard output; notes, warnings and errors go to standard error."""

import codecs
import io
import json
import math
import sys
from collections.abc import Mapping

import numpy as np

_PLAIN = {"−": "-", "–": "-", "—": "-", "×": "x", "·": "*", "…": "...", "≤": "<=", "≥": ">="}
_PLAIN |= {"²": "^2", "±": "+/-", "δ": "delta", "ε": "epsilon", "λ": "lambda", "─": "-"}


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
    print(f"fitcore: {message}", file=sys.stderr)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """A `warnings.showwarning` that prints one line, with no place in the source."""
    tell("warning: " + " ".join(str(message).split()))


def print_json(value: object) -> None:
    """Print strict JSON: arrays become lists, and infinity and NaN become null."""
    print(json.dumps(_strict(value), indent=2, allow_nan=False, default=str))


def _strict(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
