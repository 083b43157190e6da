"""The kinds of value that a flag takes, as typed and as written in a configuration file."""

import argparse
import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kind:
    """`parse` reads what is typed. A file's value, or each item of its list, has one of `types`."""

    wanted: str
    parse: Callable[[str], Any]
    types: tuple[type, ...]
    action: str | type[argparse.Action] = "store"
    is_list: bool = False
    is_optional: bool = False
    """Whether the flag may stand alone, which means True."""

    def __call__(self, text: str) -> Any:
        try:
            return self.parse(text)
        except (ValueError, csv.Error):
            raise argparse.ArgumentTypeError(f"expected {self.wanted}, not {text!r}") from None

    def admits(self, value: object) -> bool:
        items = value if self.is_list and isinstance(value, list) else [value]
        return all(type(item) in self.types for item in items)


def _numbers(text: str) -> float | list[float]:
    values = [float(part) for part in text.split(",")]
    return values if len(values) > 1 else values[0]


def _names(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True)) or [""]


def _option(text: str) -> tuple[str, object]:
    name, value = (part.strip() for part in text.split("=", 1))
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value


TEXT = Kind("text", str, (str,))
TEXT_OR_SWITCH = Kind("text, true or false", str, (str, bool), is_optional=True)
LABEL = Kind("text or a number", str, (str, int, float, bool))
DELIMITER = Kind("text", lambda text: {"tab": "\t", r"\t": "\t"}.get(text, text), (str,))
COUNT = Kind("a whole number", int, (int,))
NUMBER = Kind("a number", float, (int, float))
NUMBERS = Kind("a number or a list such as 0.1,0.5", _numbers, (int, float), is_list=True)
NAMES = Kind("a list of names", _names, (str,), "extend", is_list=True)
TEXTS = Kind("text or a list of texts", str, (str,), "append", is_list=True)
OPTIONS = Kind("NAME=VALUE pairs", _option, (dict,), "append")
SWITCH = Kind("true or false", bool, (bool,), argparse.BooleanOptionalAction)
