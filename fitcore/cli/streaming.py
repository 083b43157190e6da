"""What `fit` and `predict` need for a folder of files: a cluster, and results a few at a time."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from fitcore.data import TableFile
from fitcore.data.partitioned.folder import Folder, is_folder
from fitcore.data.partitioned.sources import require_dask
from fitcore.errors import InputError

Outcome = TypeVar("Outcome")

_PIECES_AT_ONCE = 8
_SECONDS_TO_CONNECT = 10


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
