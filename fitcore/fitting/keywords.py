"""A keyword of `fit`, declared once.

Its flag, configuration key, estimator parameter, help and place in a model file all follow from the
declaration. Those that shape the problem are fields of `Options` or a `Family`. The rest are here.
"""

import csv
import json
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, field, fields, replace
from inspect import Parameter, Signature, signature
from math import isfinite
from numbers import Real
from typing import Any, Literal

import numpy as np

from fitcore.errors import InputError

Check = Callable[[str, Any], Any]
"""From a keyword's name and what the user gave, to the value in use; or an `InputError`."""


def _as_given(name: str, value: Any) -> Any:
    return value


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def number(wanted: str, is_allowed: Callable[[float], bool] = isfinite) -> Check:
    """The check of one number. `wanted` ends the sentence "It must be ..."."""

    def check(name: str, value: object) -> float:
        if isinstance(value, Real) and not isinstance(value, bool) and is_allowed(float(value)):
            return float(value)
        raise InputError(f"{name} must be {wanted}, not {value}.")

    return check


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of value, as it is typed after a flag and as it is written in a file."""

    wanted: str
    parse: Callable[[str], Any]
    in_files: Any
    """Its type in TOML and JSON."""
    action: Literal["store", "extend", "append", "switch", "optional"] = "store"
    """What its flag does. An "optional" one may stand alone, which means True."""


def _numbers(text: str) -> float | list[float]:
    values = [float(part) for part in text.split(",")]
    return values if len(values) > 1 else values[0]


def _numbers_or_named(text: str) -> float | list[float] | dict[str, float]:
    if "=" not in text:
        return _numbers(text)
    pairs = [part.rpartition("=") for part in _names(text)]
    named = {name.strip(): float(value) for name, _, value in pairs}
    if "" in named or len(named) < len(pairs):
        raise ValueError(text)
    return named


def _names(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True)) or [""]


def _option(text: str) -> tuple[str, object]:
    name, value = (part.strip() for part in text.split("=", 1))
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value


TEXT = Kind("text", str, str)
LABEL = Kind("text or a number", str, str | bool | int | float)
COUNT = Kind("a whole number", int, int)
NUMBER = Kind("a number", float, float)
NUMBERS = Kind("a number or a list such as 0.1,0.5", _numbers, float | list[float])
PER_FEATURE = Kind(
    "a number, a list such as 0.1,0.5, or names with one number each such as age=0.1,region=0.5",
    _numbers_or_named,
    float | list[float] | dict[str, float],
)
NAMES = Kind("a list of names", _names, str | list[str], "extend")
TEXTS = Kind("text or a list of texts", str, str | list[str], "append")
PAIRS = Kind("NAME=VALUE pairs", _option, dict[str, Any], "append")
SWITCH = Kind("true or false", bool, bool, "switch")


@dataclass(frozen=True, slots=True)
class Keyword:
    name: str
    kind: Kind
    metavar: str
    help: str
    default: Any = None
    check: Check = _as_given
    flag: str = ""
    """What is typed, if that is not the name with dashes."""

    def checked(self, value: Any) -> Any:
        return (_switch if self.kind is SWITCH else self.check)(self.name, value)


def keyword(default: Any, kind: Kind, metavar: str, help: str, **more: Any) -> Any:
    """A field of a dataclass that is also a keyword."""
    shown = None if default == () else default
    return field(
        default=default, metadata={Keyword: Keyword("", kind, metavar, help, shown, **more)}
    )


def keywords_of(holder: Any, *, all_fields: bool = False) -> list[Keyword]:
    """Those of a dataclass. With `all_fields`, a plain public field is a keyword for a number."""
    found = []
    for member in fields(holder):
        if Keyword in member.metadata:
            found.append(replace(member.metadata[Keyword], name=member.name))
        elif all_fields and not member.name.startswith("_"):
            default = None if member.default is MISSING else member.default
            found.append(Keyword(member.name, NUMBER, "X", "", default, number("a finite number")))
    return found


def with_keywords(function: Callable[..., Any], keywords: Iterable[Keyword]) -> Signature:
    """The function's signature, with these keywords spelt out in place of its `**`."""
    own = signature(function)
    named = [each for each in own.parameters.values() if each.kind is not Parameter.VAR_KEYWORD]
    added = (
        Parameter(each.name, Parameter.KEYWORD_ONLY, default=each.default)
        for each in keywords
        if each.name not in own.parameters
    )
    return own.replace(parameters=[*named, *added])


PER_ROW = (
    Keyword("weights", TEXT, "COLUMN", "the weight of each row"),
    Keyword("frequency_weights", TEXT, "COLUMN", "how many observations each row stands for"),
    Keyword("offset", TEXT, "COLUMN", "added to each prediction"),
    Keyword("groups", NAMES, "A[,B]", "rows that belong together, for standard errors and folds"),
)
"""Each is a vector or a column's name, or two for `groups`, and joins a dataset's `columns`."""
TABLE = (
    Keyword("features", NAMES, "A,B", "the columns to use (default: all the others)"),
    Keyword("drop", NAMES, "A,B", "columns to leave out"),
    Keyword("missing", TEXT, "error|drop|indicator", "what to do about missing cells", "error"),
    Keyword("pairs", SWITCH, "", "replace the features by all their pairwise products", False),
    Keyword("train_rows", COUNT, "N", "fit to the first so many rows, and test on the rest"),
    Keyword("intercept", SWITCH, "", "fit an intercept (default: yes)", True),
)
"""They go to `prepare`."""
SOLVER = (
    Keyword(
        "backend", TEXT, "NAME", "NAME or NAME:VARIANT from `fitcore backends` (default: auto)"
    ),
    Keyword("time_limit", NUMBER, "SECONDS", "stop after so many seconds, with the best point"),
    Keyword("gap", NUMBER, "SHARE", "stop a search once it is proved this close, such as 0.01"),
    Keyword("reduce", SWITCH, "", "screen and compress the problem first (default: yes)", True),
    Keyword("options", PAIRS, "NAME=VALUE", "the named solver's own options", flag="--option"),
    Keyword("verbose", SWITCH, "", "let the solver print its log", False),
)
"""They go to `Settings.of`."""
