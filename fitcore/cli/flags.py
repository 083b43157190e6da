"""Flags. Each is a keyword of the library and a key of fitcore.toml."""

import argparse
import csv
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.inference.methods import METHODS
from fitcore.fitting.keywords import (
    COUNT,
    LABEL,
    NAMES,
    NUMBER,
    NUMBERS,
    PAIRS,
    PER_FEATURE,
    SWITCH,
    TEXT,
    TEXTS,
    Keyword,
    Kind,
)
from fitcore.fitting.options import KEYWORDS

DELIMITER = Kind("text", lambda text: {"tab": "\t", r"\t": "\t"}.get(text, text), str)
TEXT_OR_SWITCH = Kind("text, true or false", str, str | bool, "optional")
TARGET = Keyword(
    "target", TEXT, "COLUMN", 'a column, or a formula such as "log(wage) ~ age + region"'
)
READING = (
    Keyword("delimiter", DELIMITER, "CHAR", 'between cells: ";", tab, or " " for runs of spaces'),
    Keyword("decimal", TEXT, "CHAR", "the decimal mark: . or ,"),
    Keyword("encoding", TEXT, "NAME", "the text encoding, such as cp1250"),
    Keyword("header", SWITCH, "", "whether the first row holds the columns' names"),
    Keyword("skip_rows", COUNT, "N", "lines above the table"),
    Keyword("skip_footer", COUNT, "N", "lines below the table"),
    Keyword("comment", TEXT, "CHAR", 'what starts a comment line (default: #); "" for none'),
    Keyword("text_columns", NAMES, "A,B", "columns of codes, kept as they are spelt"),
    Keyword("date_format", TEXT, "FORMAT", "how dates are written, such as %d/%m/%Y"),
    Keyword(
        "missing_values", NAMES, "A,B", "the texts that mean a missing cell, in place of NA etc."
    ),
    Keyword("sheet", LABEL, "NAME", "a workbook's sheet, by name or counted from 1"),
    Keyword("n_features", COUNT, "N", "a LIBSVM file's number of features"),
    Keyword("zero_based", SWITCH, "", "whether a LIBSVM file counts its features from 0"),
)
READING_TITLE = "reading the file (needed only where it is ambiguous)"
ERRORS = (
    Keyword("se", TEXT_OR_SWITCH, "METHOD", f"add standard errors: {', '.join(METHODS)}"),
    Keyword("clusters", NAMES, "A[,B]", "cluster the errors by this column, or by two"),
    Keyword("level", NUMBER, "P", "of the confidence intervals (default: 0.95)"),
    Keyword("replicates", COUNT, "N", "of the bootstrap (default: 200)"),
    Keyword("seed", COUNT, "N", "of the bootstrap (default: 0)"),
    Keyword("n_jobs", COUNT, "N", "workers for the bootstrap"),
)
TESTS = (
    Keyword("test", TEXTS, "TEXT", 'test that a term is 0, or an equality such as "a == 2*b"'),
    Keyword(
        "test_equal",
        TEXT_OR_SWITCH,
        "A,B",
        "test that these terms, or all slopes, are the same at every quantile",
    ),
)
PENALTIES = (
    Keyword("l1", NUMBERS, "X[,X]", "the penalties, in any order"),
    Keyword("points", COUNT, "N", "how many penalties, if they are not listed (default: 100)"),
    Keyword(
        "l1_weights",
        PER_FEATURE,
        "X,X",
        "each feature's share of the penalty, or NAME=X; 0 leaves it free",
    ),
)
VALIDATION = (
    Keyword("cv", COUNT, "FOLDS", "cross-validate; classes are stratified and --groups kept whole"),
    Keyword("time_ordered", SWITCH, "", "predict rows only from those above them"),
    Keyword("measure", TEXT, "loss|error", "the mean loss (default), or the share of wrong labels"),
    Keyword(
        "choose", TEXT, "best|one-se", "the least error (default), or the simplest fit near it"
    ),
    Keyword("seed", COUNT, "N", "shuffles the rows into folds (default: 0)"),
    Keyword("n_jobs", COUNT, "N", "workers for the folds"),
)
COMPARISON = (
    Keyword(
        "backends", NAMES, "A,B", "each NAME or NAME:VARIANT (default: all that are installed)"
    ),
    Keyword("repeats", COUNT, "N", "timed calls after the first (default: 5, or fewer if slow)"),
    Keyword(
        "time_limit", NUMBER, "SECONDS", "kill a backend whose call takes longer (default: 60)"
    ),
    Keyword("bare", SWITCH, "", "also run without the reductions (default: for small problems)"),
)
CONFIG_KEYS = frozenset(
    ["data", TARGET.name]
    + [
        flag.name
        for flag in (*KEYWORDS, *READING, *ERRORS, *TESTS, *PENALTIES, *VALIDATION, *COMPARISON)
    ]
)


class FlagParser(argparse.ArgumentParser):
    """Raises `InputError`, suggests the nearest flag, and takes no abbreviations."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **keywords
        )

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        arguments, unknown = super().parse_known_args(args, namespace)
        if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
            known = [flag[2:] for flag in re.findall(r"--[\w-]+", self.format_help())]
            hint = did_you_mean(flags[0].lstrip("-"), known).replace(" '", " '--")
            raise InputError(f"There is no flag {flags[0]}.{hint} See {self.prog} --help.")
        if unknown:
            raise InputError(
                f"Unexpected argument {unknown[0]!r}. Separate a list with commas, and put quotes "
                "around a value that has spaces."
            )
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").rstrip(".")
        if message.endswith("expected one argument"):
            message += ". If it starts with a dash, write --flag=VALUE"
        raise InputError(f"{message}. See {self.prog} --help.")


class Version(argparse.Action):
    """`--version`, looked up only when it is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("fitcore", version("fitcore"))
        parser.exit()


def add_flags(parser: argparse.ArgumentParser, title: str, flags: Iterable[Keyword]) -> None:
    """Add a group of flags, and list them in `arguments.flags`. One that is not given is None."""
    group = parser.add_argument_group(title)
    for flag in flags:
        action = flag.kind.action
        how: dict[str, Any] = {"type": partial(_parsed, flag.kind), "metavar": flag.metavar}
        if action == "switch":
            how = {"action": argparse.BooleanOptionalAction}
        else:
            how |= {"nargs": "?", "const": True} if action == "optional" else {"action": action}
        text = flag.help.replace("%", "%%") + "; repeat for more" * (action == "append")
        spelling = flag.flag or "--" + flag.name.replace("_", "-")
        group.add_argument(spelling, dest=flag.name, help=text, **how)
        parser.set_defaults(flags=(*(parser.get_default("flags") or ()), flag))


def _parsed(kind: Kind, text: str) -> Any:
    try:
        return kind.parse(text)
    except (ValueError, csv.Error):
        raise argparse.ArgumentTypeError(f"expected {kind.wanted}, not {text!r}") from None


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of those flags that were typed, by name."""
    return {
        flag.name: dict(value) if flag.kind is PAIRS else value
        for flag in arguments.flags
        if (value := getattr(arguments, flag.name)) is not None
    }
