"""From a command's flags and the configuration file to the arguments of `fit`."""

import argparse
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fitcore.cli import flags
from fitcore.cli.config_file import configured, same_file
from fitcore.cli.streaming import is_streamed
from fitcore.cli.terminal import announced_if_slow
from fitcore.data import TableFile
from fitcore.data.partitioned.folder import Folder, files_of, is_folder, read_folder
from fitcore.data.reading.files import read_table
from fitcore.data.table import listing
from fitcore.errors import InputError
from fitcore.files import check_writable


class Job(NamedTuple):
    """`fit(table, target, **keywords)` is the fit that the command describes."""

    table: TableFile | Folder
    target: str | None
    keywords: dict[str, Any]


def add_job_arguments(
    parser: argparse.ArgumentParser,
    own: Mapping[str, Sequence[flags.Flag]] | None = None,
    *,
    omit: Collection[str] = (),
) -> None:
    """Add DATA, `--config`, `--json` and the shared flags, but for the keys in `omit`.

    `own` holds the command's other flags by heading. They too can be set in the configuration
    file, and arrive in `Job.keywords`.
    """
    parser.usage = "%(prog)s [DATA] [flags]"
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help="delimited text, xlsx, Parquet or PROBEN1, gzipped or not; - is standard input",
    )
    parser.add_argument(
        "--config", metavar="FILE", help="take settings from here, not the nearest fitcore.toml"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    shared = {"columns": flags.COLUMNS, "model": flags.MODEL, "solver": flags.SOLVER}
    for title, group in shared.items():
        flags.add_flags(parser, title, [flag for flag in group if flag.key not in omit])
    for title, own_group in (own or {}).items():
        flags.add_flags(parser, title, own_group)
    flags.add_flags(parser, flags.READING_TITLE, flags.READING)


def read_job(
    arguments: argparse.Namespace,
    outputs: Iterable[str | None] = (),
    *,
    not_from_file: Collection[str] = (),
) -> Job:
    """Merge the flags with the configuration file, check the `outputs`, and read the table."""
    data, keywords, config_path = configured(arguments, not_from_file)
    check_outputs(outputs, [data, config_path])
    reading = {flag.key: keywords.pop(flag.key) for flag in flags.READING if flag.key in keywords}
    with announced_if_slow(f"reading {'standard input' if data == '-' else data}"):
        table = (read_folder if is_streamed(data, arguments) else read_table)(data, **reading)
    target = keywords.pop("target", None)
    if target is None and (isinstance(table, Folder) or table.target is None):
        raise InputError(
            f"Say what to predict with --target. The columns are {listing(table.names)}."
        )
    return Job(table, target, keywords)


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    read = (files_of(path) if is_folder(path) else [path] for path in inputs if path is not None)
    taken = {str(path): "this command reads it" for paths in read for path in paths}
    for output in outputs:
        if output is None:
            continue
        if output == "-":
            raise InputError("Give the output file a name: standard output is for the result.")
        check_writable(output)
        for path, reason in taken.items():
            if same_file(output, path) and output != os.devnull:
                raise InputError(f"Cannot write {output}: {reason}. Choose another name.")
        taken[output] = "it is given for two outputs"
