"""A folder or glob of Parquet or text files, read a file or some of its rows at a time."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from fitcore.data.cells import MISSING, Notation
from fitcore.data.columns import Numbers
from fitcore.data.partitioned.sources import require_dask
from fitcore.data.planning import listed_names
from fitcore.data.reading.files import HEAD_BYTES, PARQUET, read_table
from fitcore.data.reading.formats import count_parquet_rows, read_parquet
from fitcore.data.reading.layout import NoRows, ReadOptions
from fitcore.data.table import Table, TableFile, listing
from fitcore.errors import InputError
from fitcore.form.partitions import Reader

MOST_TEXT_BYTES = 1 << 30
"""A text file is read whole, so this is the largest that a folder may hold."""

_CELLS_PER_PARTITION = 4_000_000


@dataclass(frozen=True)
class Fragment:
    """A text file, or some rows of a Parquet file."""

    name: str
    read: Callable[..., TableFile]
    """Takes `verbatim` as `read_table` does, and the `columns` that the table must have."""


@dataclass(frozen=True)
class Folder:
    """Files with the same columns, which `fit` takes for one table."""

    fragments: Sequence[Fragment]
    names: tuple[str, ...]
    """The names of the columns."""
    features: tuple[str, ...] | None = None
    """The columns to use unless others are named, if not all."""

    def partition_reader(self, columns: Sequence[str] | None) -> Reader:
        """A task for each fragment, which reads these columns at least."""
        inputs = [partial(fragment.read, columns=columns) for fragment in self.fragments]
        return Reader(inputs, [fragment.name for fragment in self.fragments])


def is_folder(source: str | Path) -> bool:
    """Whether a path is a folder, or a pattern and not the name of a file."""
    path = Path(source)
    return path.is_dir() or (not path.exists() and glob.escape(str(source)) != str(source))


def read_folder(source: str | Path, **reading: Any) -> Folder:
    """The files in a folder or that match a pattern, as a table that is never all in memory.

    Names that start with `.` or `_` are passed over. The keywords are those of `read_table`.
    """
    require_dask()
    files = [_File(str(path), path.resolve(), reading) for path in files_of(source)]
    first = next((file for file in files if file.outline.names), None)
    if first is None:
        raise InputError(f"There are no rows in {source}.")
    fragments = [fragment for file in files for fragment in file.fragments(first)]
    return Folder(fragments, first.outline.names, first.outline.features)


def files_of(source: str | Path) -> list[Path]:
    """The files that `read_folder` reads, in order."""
    root = Path(source)
    if root.is_file():
        return [root]
    found = root.rglob("*") if root.is_dir() else map(Path, glob.glob(str(source), recursive=True))
    paths = []
    for path in found:
        steps = path.relative_to(root).parts if root.is_dir() else (path.name,)
        if path.is_file() and not any(step.startswith((".", "_")) for step in steps):
            if key := next((step for step in steps[:-1] if "=" in step), None):
                raise InputError(
                    f"{source} keeps a column in the names of its folders, such as {key}. Read it "
                    "with dask.dataframe.read_parquet, or give a pattern to leave that column out."
                )
            paths.append(path)
    if not paths:
        raise InputError(f"There are no files in {source}.")
    return sorted(paths, key=_part_2_before_part_10)


def _part_2_before_part_10(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


@dataclass(frozen=True)
class _File:
    name: str
    path: Path
    reading: Mapping[str, Any]

    @cached_property
    def is_parquet(self) -> bool:
        try:
            with self.path.open("rb") as file:
                return re.match(PARQUET, file.read(HEAD_BYTES)) is not None
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}.") from None

    @cached_property
    def outline(self) -> TableFile:
        """The file's columns, with no rows."""
        if self.is_parquet:
            return read_parquet(self.path, ReadOptions(self.name), range(0))
        file = _read_text(self.path, self.name, self.reading)
        return replace(file, table=Table(0, dict.fromkeys(file.names, Numbers([]))))

    def fragments(self, first: "_File") -> Iterator[Fragment]:
        check = partial(_check_names, self.name, first.name, first.outline.names)
        if not self.is_parquet:
            yield Fragment(
                self.name, partial(_read_like, check, self.path, self.name, self.reading)
            )
            return
        check(self.outline.names)
        rows = range(count_parquet_rows(self.path, self.name))
        step = max(_CELLS_PER_PARTITION // max(len(self.outline.names), 1), 1)
        options = ReadOptions(
            self.name,
            Notation(missing=["", *listed_names(self.reading.get("missing_values", MISSING))]),
            text_columns=listed_names(self.reading.get("text_columns")),
        )
        for start in rows[::step]:
            yield Fragment(self.name, partial(_read_rows, self.path, options, rows[start:][:step]))


def _read_rows(
    path: Path,
    options: ReadOptions,
    rows: range,
    columns: Sequence[str] | None = None,
    verbatim: Sequence[str] = (),
) -> TableFile:
    columns = columns and [*columns, *options.text_columns]
    return read_parquet(path, replace(options, verbatim=verbatim), rows, columns)


def _check_names(name: str, other: str, expected: Sequence[str], found: Sequence[str]) -> None:
    if set(found) != set(expected):
        raise InputError(
            f"The files must have the same columns, but only one of {other} and {name} has "
            f"{listing(sorted(set(found).symmetric_difference(expected)))}."
        )


def _read_text(path: Path, name: str, reading: Mapping[str, Any]) -> TableFile:
    if path.is_file() and (size := path.stat().st_size) > MOST_TEXT_BYTES:
        raise InputError(
            f"{name} has {size:,} bytes, and the limit for a text file that is streamed is "
            f"{MOST_TEXT_BYTES:,}. Split it into files that each have the header, or use Parquet."
        )
    try:
        return read_table(path, **reading)
    except NoRows:
        return TableFile(Table(0))


def _read_like(
    check: Callable[[Sequence[str]], None],
    path: Path,
    name: str,
    reading: Mapping[str, Any],
    columns: Sequence[str] | None = None,
    verbatim: Sequence[str] = (),
) -> TableFile:
    file = _read_text(path, name, {**reading, "verbatim": verbatim})
    if file.table.rows:
        check(file.names)
    return file
