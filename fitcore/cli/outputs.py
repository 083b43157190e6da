"""The files that `fit` and `path` write."""

import argparse
import os
from collections.abc import Sequence

from fitcore.errors import InputError
from fitcore.fitting.plotting import image_format


def add_output_arguments(
    parser: argparse.ArgumentParser, kinds: Sequence[str], *, save: str, table: str
) -> None:
    """Add `--save`, `--table` and `--plot`. The keywords are the help of the first two."""
    add = parser.add_argument_group("files to write").add_argument
    add("--save", metavar="FILE", help=save)
    add("--table", metavar="FILE", help=table)
    add("--plot", metavar="FILE", help="a plot, as .png, .svg, .pdf or .jpg")
    add("--plot-kind", choices=kinds, metavar="KIND", help=f"which plot: {', '.join(kinds)}")


def requested_outputs(arguments: argparse.Namespace, tables: Sequence[str]) -> list[str | None]:
    """The files, whose formats are checked now rather than after the fit."""
    if arguments.plot is not None:
        image_format(arguments.plot)
    elif arguments.plot_kind is not None:
        raise InputError("--plot-kind needs --plot FILE.")
    if arguments.table is not None and os.path.splitext(arguments.table)[1].lower() not in tables:
        raise InputError(f"--table writes {' or '.join(tables)}, so not {arguments.table}.")
    return [arguments.save, arguments.table, arguments.plot]
