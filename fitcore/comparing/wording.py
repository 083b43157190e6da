"""Numbers and lists as a reader wants them."""

from collections.abc import Sequence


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
