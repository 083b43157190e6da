"""What `fit` and `path` give back: files, an object for `--json`, and an exit status."""

import argparse
import os
from collections.abc import Sequence

from fitcore.errors import InputError
from fitcore.fitting.model import Model
from fitcore.fitting.plotting import image_format

UNPROVED = 4
"""The exit status when a limit left a feasible point short of its proof."""


def add_output_arguments(
    parser: argparse.ArgumentParser, kinds: Sequence[str], *, save: str, table: str
) -> argparse._ArgumentGroup:
    """Add `--save`, `--table` and `--plot`. The keywords are the help of the first two."""
    group = parser.add_argument_group("files to write")
    add = group.add_argument
    add("--save", metavar="FILE", help=save)
    add("--table", metavar="FILE", help=table)
    add("--plot", metavar="FILE", help="a plot, as .png, .svg, .pdf or .jpg")
    add("--plot-kind", choices=kinds, metavar="KIND", help=f"which plot: {', '.join(kinds)}")
    return group


def requested_outputs(arguments: argparse.Namespace, tables: Sequence[str]) -> list[str | None]:
    """The files, whose formats are checked now rather than after the fit."""
    if arguments.plot is not None:
        image_format(arguments.plot)
    elif arguments.plot_kind is not None:
        raise InputError("--plot-kind needs --plot FILE.")
    if arguments.table is not None and os.path.splitext(arguments.table)[1].lower() not in tables:
        raise InputError(f"--table writes {' or '.join(tables)}, so not {arguments.table}.")
    return [arguments.save, arguments.table, arguments.plot]


def exit_status(status: str) -> int:
    return UNPROVED if status == "time_limit" else 0


def model_json(model: Model) -> dict[str, object]:
    """With a list of quantiles, the intercept and each coefficient are lists in their order."""
    options, target = model.options, model.encoding.target_name
    return {"loss": options.loss, "quantile": options.quantile, "target": target, **model.record()}
