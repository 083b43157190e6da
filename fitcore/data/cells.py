"""What the text of a cell means: a number, a date, a truth value or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time

MISSING_IN_MEMORY = ("", "?", ".")
MISSING = (*MISSING_IN_MEMORY, "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
MISSING_AMONG_NUMBERS = frozenset({*map(str.lower, MISSING), "none", ":", ".."})
TRUTH_VALUES = {"false": False, "true": True}
SECONDS_A_DAY = 86_400
EXACT_INTEGERS = 2**53
"""Doubles tell apart the whole numbers below this."""

NUMBER_LIKE = re.compile(r"[-+−($€£¥\s]*\d[\d\s.,'’]*[%$€£¥)\s]*|[\d.,]+[.,]\d+-")
DATE_LIKE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d\d(\d\d)?"
    r"|[A-Za-z]{3,9} \d\d?, \d{4})([T ]\d.*)?"
)
EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
"""1,234 and 1.234: the mark may be a decimal mark or group the thousands."""

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s]\d{3})+(,\d*)?"),
}
_DATE_FORMATS = [
    day + clock
    for day in (
        *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d"),
        *("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    )
    for clock in ("", " %H:%M", " %H:%M:%S")
]


def clean(text: str) -> str:
    """`text` without its padding, and with accents in one form."""
    return unicodedata.normalize("NFC", text.strip().strip("\0"))


def days(moment: date) -> float:
    """Days since the start of 1970. A moment without a time zone is taken to be in UTC."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_A_DAY


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers, dates and missing cells. None stands for "not known"."""

    decimal: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = MISSING

    def number(self, text: str) -> float | None:
        """The number that `text` spells, NaN if it says that there is none, or else None."""
        if text.lower() in MISSING_AMONG_NUMBERS:
            return math.nan
        text = text.replace("−", "-")
        if self.decimal and _GROUPED[self.decimal].fullmatch(text):
            text = re.sub(rf"[^-\d{self.decimal}]", "", text)
        if "_" in text or (self.decimal == "," and "." in text):
            return None
        try:
            return float(text.replace(",", ".") if self.decimal == "," else text)
        except ValueError:
            return None

    def has_number(self, text: str) -> bool:
        """Whether `text` spells a number in digits."""
        return text.rstrip(".")[-1:].isdigit() and self.number(text) is not None

    @property
    def missing_numbers(self) -> list[float]:
        """The numbers, such as -999, that stand for a missing cell however they are spelt."""
        return [self.number(text) or 0.0 for text in self.missing if self.has_number(text)]

    def dates(self, texts: Sequence[str]) -> list[float] | None:
        """Each text as a day number, if all are dates and there is one way to read them."""
        if self.date_format:
            return _read_dates(texts, self.date_format)
        if not all(map(DATE_LIKE.fullmatch, texts)):
            return None
        readings = [found for form in (None, *_DATE_FORMATS) if (found := _read_dates(texts, form))]
        return readings[0] if len(set(map(tuple, readings))) == 1 else None


def _read_dates(texts: Sequence[str], form: str | None) -> list[float] | None:
    try:
        return [
            days(datetime.strptime(text, form) if form else datetime.fromisoformat(text))
            for text in texts
        ]
    except (ValueError, re.error):
        return None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of most of the cells that show it beyond doubt."""
    point, comma = Notation("."), Notation(",")
    lead = sum(
        (point.number(cell) is not None) - (comma.number(cell) is not None) for cell in cells
    )
    return "." if lead > 0 else "," if lead < 0 else None
