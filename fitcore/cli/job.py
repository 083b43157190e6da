"""From a command's flags and the configuration file to the arguments of `fit`."""

import argparse
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from fitcore.cli import flags
from fitcore.cli.config_file import configured, same_file
from fitcore.cli.terminal import announced_if_slow
from fitcore.data import TableFile
from fitcore.data.partitioned.folder import Folder, files_of, is_folder, read_folder
from fitcore.data.partitioned.sources import require_dask
from fitcore.data.reading.files import read_table
from fitcore.data.table import listing
from fitcore.errors import InputError
from fitcore.files import check_writable
from fitcore.fitting.keywords import PER_ROW, SOLVER, TABLE, Keyword
from fitcore.fitting.options import MODEL

Outcome = TypeVar("Outcome")

_PIECES_AT_ONCE = 8
_SECONDS_TO_CONNECT = 10


class Job(NamedTuple):
    """`fit(table, target, **keywords)` is the fit that the command describes."""

    table: TableFile | Folder
    target: str | None
    keywords: dict[str, Any]


def add_job_arguments(
    parser: argparse.ArgumentParser,
    own: Mapping[str, Sequence[Keyword]] | None = None,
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
        help="delimited text, xlsx, Parquet, Stata, LIBSVM or PROBEN1; - is standard input",
    )
    parser.add_argument(
        "--config", metavar="FILE", help="take settings from here, not the nearest fitcore.toml"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    shared = {"columns": (flags.TARGET, *TABLE, *PER_ROW), "model": MODEL, "solver": SOLVER}
    for title, group in shared.items():
        flags.add_flags(parser, title, [flag for flag in group if flag.name not in omit])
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
    reading = {
        flag.name: keywords.pop(flag.name) for flag in flags.READING if flag.name in keywords
    }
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


def add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    """No configuration file can set it: a scheduler can run code on this machine."""
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="read DATA on this Dask cluster, whose workers must see it at the same path",
    )


def is_streamed(data: str, arguments: argparse.Namespace) -> bool:
    """Whether the data is to be read a piece at a time."""
    return is_folder(data) or getattr(arguments, "scheduler", None) is not None


@contextmanager
def on_scheduler(address: str | None) -> Iterator[None]:
    """Send Dask's work to this cluster or, with None, to threads on this machine."""
    if address is None:
        yield
        return
    require_dask("distributed")
    from distributed import Client

    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        yield


def for_each_piece(
    folder: Folder, work: Callable[[TableFile], Outcome], verbatim: Sequence[str]
) -> Iterator[Outcome]:
    """The outcome for each piece that has rows, in order, with only a few in memory at once."""
    reader, task = folder.partition_reader(None), partial(_on_piece, work, verbatim)
    numbers = range(len(reader.names))
    for start in numbers[::_PIECES_AT_ONCE]:
        for outcomes in reader.run(dict.fromkeys(numbers[start : start + _PIECES_AT_ONCE], task)):
            yield from outcomes


def _on_piece(
    work: Callable[[TableFile], Outcome], verbatim: Sequence[str], read: Any
) -> list[Outcome]:
    file = read(verbatim=verbatim)
    return [work(file)] if file.table.rows else []
