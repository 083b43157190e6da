"""Writing files: whole or not at all, and with users' text kept as text."""

import csv
import io
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from fitcore.errors import InputError
from fitcore.leftovers import removed_with_us

FilePath: TypeAlias = str | os.PathLike[str]

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


class _GuardedWriter(io.BufferedWriter):
    """A file that hides its descriptor, so that every write goes through Python's checks.

    Given the descriptor, Pillow writes a JPEG from C, and takes a short write for a whole one.
    """

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    check_writable(path)
    try:
        if _is_stream(path):
            with _GuardedWriter(io.FileIO(path, "a")) as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".fitcore-{os.urandom(8).hex()}.tmp")
        with removed_with_us(draft):
            try:
                with io.FileIO(draft, "x") as raw, _GuardedWriter(raw) as file:
                    if target.exists():
                        shutil.copymode(target, draft)
                    yield file
                    file.flush()
                    os.fsync(raw.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def written(text: str, path: FilePath | None) -> str:
    """The text, after writing it to `path` if there is one."""
    if path is not None:
        with atomic_write(path) as file:
            file.write(text.encode(errors="backslashreplace"))
    return text


def check_writable(path: FilePath) -> None:
    """Raise the error that writing `path` would, so that it can come before long work."""
    if _is_stream(path):
        return
    if not (os.path.isabs(path) or working_folder()):
        raise InputError(f"Cannot write {path}: the working folder has been deleted.")
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.isdir(target) or os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"Cannot write {os.fspath(path) or repr('')}: it names a folder.")
    if not os.path.isdir(folder):
        raise InputError(f"Cannot write {path}: there is no folder {folder}.")
    if not all(os.access(part, os.W_OK) for part in (folder, target) if os.path.exists(part)):
        raise InputError(f"Cannot write {path}: permission denied.")


def working_folder() -> str | None:
    """The working folder; None if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return None


def _is_stream(path: FilePath) -> bool:
    """Whether it is a pipe or a device, which must be written to rather than replaced."""
    if os.fspath(path).startswith(("/dev/std", "/dev/fd/")):  # even if the shell sent it to a file
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV, with None as an empty cell and numbers in full.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _inert(text: str) -> str:
    # Before Python 3.13 a bare carriage return goes unquoted, and would start a new row.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def json_values(value: object, not_finite: Any) -> Any:
    """Arrays and tuples as lists, and each infinity or NaN as `not_finite` of it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else not_finite(value)
    if isinstance(value, list | tuple):
        return [json_values(item, not_finite) for item in value]
    if isinstance(value, Mapping):
        return {key: json_values(item, not_finite) for key, item in value.items()}
    return value
