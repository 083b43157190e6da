"""The flags that commands share. Each is a keyword of the library and a key of fitcore.toml."""

import argparse
from collections.abc import Iterable
from typing import Any, NamedTuple

from fitcore.cli.values import (
    COUNT,
    DELIMITER,
    LABEL,
    NAMES,
    NUMBER,
    NUMBERS,
    OPTIONS,
    SWITCH,
    TEXT,
    TEXTS,
    Kind,
)
from fitcore.fitting.losses import LOSSES


class Flag(NamedTuple):
    key: str
    kind: Kind
    metavar: str
    help: str
    spelling: str = ""
    """What is typed, if that is not the key with dashes."""


COLUMNS = (
    Flag("target", TEXT, "COLUMN", 'a column, or a formula such as "log(wage) ~ age + region"'),
    Flag("features", NAMES, "A,B", "the columns to use (default: all the others)"),
    Flag("drop", NAMES, "A,B", "columns to leave out"),
    Flag("weights", TEXT, "COLUMN", "the weight of each row"),
    Flag("offset", TEXT, "COLUMN", "added to each prediction"),
    Flag("groups", TEXT, "COLUMN", "rows that belong together, for standard errors and folds"),
    Flag("positive", LABEL, "LABEL", "the +1 class (default: the later in sorted order)"),
    Flag("missing", TEXT, "error|drop", "what to do about rows with missing cells"),
    Flag("pairs", SWITCH, "", "replace the features by all their pairwise products"),
    Flag("train_rows", COUNT, "N", "fit to the first N rows, and test on the rest"),
)
MODEL = (
    Flag("loss", TEXT, "NAME", f"one of {', '.join(LOSSES)} (default: absolute)"),
    Flag("quantile", NUMBERS, "Q[,Q]", "the level or levels of quantile loss (default: 0.5)"),
    Flag("noncrossing", SWITCH, "", "keep a list of quantiles from crossing"),
    Flag("delta", NUMBER, "X", "where Huber loss turns linear (default: from the residuals)"),
    Flag("epsilon", NUMBER, "X", "the error that epsilon-insensitive loss forgives"),
    Flag("l1", NUMBERS, "X[,X]", "the lasso penalty: one number, or one a feature"),
    Flag("l2", NUMBERS, "X[,X]", "the ridge penalty: one number, or one a feature"),
    Flag("max_features", COUNT, "K", "find the best fit that uses at most K features"),
    Flag("keep", NAMES, "A,B", "features that --max-features must include"),
    Flag("standardize", SWITCH, "", "penalise as if each column had a deviation of 1"),
    Flag("intercept", SWITCH, "", "fit an intercept (default: yes)"),
    Flag("constraints", TEXTS, "RULE", 'such as "price <= 0"; repeat for more', "--constraint"),
)
SOLVER = (
    Flag("backend", TEXT, "NAME", "NAME or NAME:VARIANT from `fitcore backends` (default: auto)"),
    Flag("time_limit", NUMBER, "SECONDS", "stop then, with the best feasible point"),
    Flag("gap", NUMBER, "SHARE", "stop a search once it is proved this close, such as 0.01"),
    Flag("reduce", SWITCH, "", "screen and compress the problem for the solver (default: yes)"),
    Flag("options", OPTIONS, "NAME=VALUE", "one of the solver's own; repeat for more", "--option"),
    Flag("verbose", SWITCH, "", "show the solver's log on standard error"),
)
READING = (
    Flag("delimiter", DELIMITER, "CHAR", 'between cells: ";", tab, or " " for runs of spaces'),
    Flag("decimal", TEXT, "CHAR", "the decimal mark: . or ,"),
    Flag("encoding", TEXT, "NAME", "the text encoding, such as cp1250"),
    Flag("header", SWITCH, "", "whether the first row holds the columns' names"),
    Flag("skip_rows", COUNT, "N", "lines above the table"),
    Flag("date_format", TEXT, "FORMAT", "how dates are written, such as %%d/%%m/%%Y"),
    Flag("missing_values", NAMES, "A,B", "the texts that mean a missing cell, in place of NA etc."),
    Flag("sheet", LABEL, "NAME", "a workbook's sheet, by name or counted from 1"),
)
READING_TITLE = "reading the file (needed only where it is ambiguous)"


def add_flags(parser: argparse.ArgumentParser, title: str, flags: Iterable[Flag]) -> None:
    """Add a group of flags, and list them in `arguments.flags`. One that is not given is None."""
    group = parser.add_argument_group(title)
    for flag in flags:
        value: dict[str, Any] = {"type": flag.kind, "metavar": flag.metavar} if flag.metavar else {}
        if flag.kind.is_optional:
            value |= {"nargs": "?", "const": True}
        spelling = flag.spelling or "--" + flag.key.replace("_", "-")
        group.add_argument(
            spelling, dest=flag.key, action=flag.kind.action, help=flag.help, **value
        )
        parser.set_defaults(flags=(*(parser.get_default("flags") or ()), flag))


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of those flags that were typed, by key."""
    values = {flag: getattr(arguments, flag.key) for flag in arguments.flags}
    return {
        flag.key: dict(value) if flag.kind is OPTIONS else value
        for flag, value in values.items()
        if value is not None
    }
