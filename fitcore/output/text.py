"""Text for a reader: tables, numbers, and a progress bar.

tabulate and tqdm take longer to import than a small fit takes, so each waits for its first use.
"""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import Any

from fitcore.escaping import escaped, latex_escaped, printable

Cells = Sequence[Sequence[str]]
"""A header, then the rows."""

_STARRED_NUMBER = re.compile(r"(-?)([0-9][0-9.]*(?:e[-+][0-9]+)?)(\*{0,3})")
_QUIET_SECONDS = 1.0
_BAR_STYLE = {
    "bar_format": "{desc}: {n} of {total} |{bar:20}| {remaining} left",
    "leave": False,
    "mininterval": 0.0,
    "miniters": 1,
    # Left to itself, tqdm draws nothing on a terminal that does not know its size.
    "ncols": 79,
    "nrows": 24,
}


def aligned(cells: Cells, *, left: int = 1) -> str:
    """A table for a terminal. The first `left` columns hold words, and the others numbers."""
    return _tabulated(cells, left, printable, tablefmt="plain")


def markdown(cells: Cells, *, left: int = 1, escape: Callable[[str], str] = escaped) -> str:
    """The same table as Markdown. Cells that are Markdown already need their own `escape`."""
    return _tabulated(cells, left, escape, tablefmt="pipe", headers="firstrow")


def latex(parts: Sequence[Cells], notes: Sequence[str]) -> str:
    """A `tabular` with a rule after each part, and the notes below it."""
    lines = [rf"\begin{{tabular}}{{l{'c' * (len(parts[0][0]) - 1)}}}", r"\hline"]
    for part in filter(None, parts):
        lines += [" & ".join(map(_latex_cell, row)) + r" \\" for row in part] + [r"\hline"]
    lines.append(r"\end{tabular}")
    lines += [rf"\par{{\footnotesize {latex_escaped(note)}\par}}" for note in notes]
    return "\n".join(lines) + "\n"


def _latex_cell(cell: str) -> str:
    if (number := _STARRED_NUMBER.fullmatch(cell)) is None:
        return latex_escaped(cell)
    sign, digits, stars = number.groups()
    return "$-$" * bool(sign) + digits + f"$^{{{stars}}}$" * bool(stars)


def _tabulated(cells: Cells, left: int, escape: Callable[[str], str], **style: Any) -> str:
    from tabulate import tabulate

    return tabulate(
        [[escape(cell) for cell in row] for row in cells],
        colglobalalign="right",
        colalign=["left"] * left,
        disable_numparse=True,
        preserve_whitespace=True,
        **style,
    )


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def joined(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def duration(seconds: float | None) -> str:
    """Three digits, in seconds or milliseconds."""
    if seconds is None:
        return ""
    value, unit = (seconds, "s") if seconds >= 0.9995 else (1e3 * seconds, "ms")
    return f"{value:.{(value < 99.95) + (value < 9.995)}f} {unit}"


def small(value: float | None) -> str:
    """An error, of which only the order matters."""
    return "" if value is None else f"{value:.1e}" if value else "0"


def number(value: float | None, digits: int = 10) -> str:
    """A result, to so many significant digits."""
    return "" if value is None else f"{value + 0.0:.{digits}g}"


@contextmanager
def progress_meter(label: str, total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the count that is done. The bar is erased afterwards.

    By default it shows only if standard error is a terminal or a notebook, and only after a second.
    """
    due = monotonic() + (0.0 if show else _QUIET_SECONDS)
    if show is None:
        show = bool(sys.stderr) and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    bar, lock = None, threading.Lock()  # a path reports from two threads

    def report(done: int) -> None:
        nonlocal bar
        if not (show and sys.stderr and monotonic() >= due):
            return
        with lock:
            if bar is None:
                bar = _bar_class()(desc=label, total=total, initial=done, **_BAR_STYLE)
            else:
                bar.update(done - bar.n)

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()


@cache
def _bar_class() -> Any:
    """tqdm without its monitor thread, and without a lock that would fix how processes start."""
    from tqdm import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
