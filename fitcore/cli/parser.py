"""argparse, with mistakes reported as fitcore reports them."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from fitcore.errors import InputError, did_you_mean


class Parser(argparse.ArgumentParser):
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
