"""Apply a saved model to a table, and write one row of CSV for each of its rows.

Columns are matched by name, so their order does not matter and others are ignored.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fitcore.cli import flags
from fitcore.cli.job import (
    add_scheduler_argument,
    check_outputs,
    for_each_piece,
    is_streamed,
    on_scheduler,
)
from fitcore.cli.terminal import print_json, tell
from fitcore.data import Dataset, Dropped, TableFile
from fitcore.data.features.expressions import Source
from fitcore.data.partitioned.folder import read_folder
from fitcore.data.reading.files import read_table, write_parquet
from fitcore.data.table import NoCompleteRow
from fitcore.errors import InputError, warn
from fitcore.files import atomic_write, csv_text
from fitcore.fitting.inference.inference import check_level
from fitcore.fitting.keywords import NAMES
from fitcore.fitting.model import Model, load
from fitcore.form.arrays import Array
from fitcore.form.partitions import NeedsMemory, absent

EXAMPLES = """\
  fitcore predict model.json new.csv
  fitcore predict model.json new.xlsx --keep-columns id --output predictions.csv
  fitcore predict model.json new.csv --interval 0.9
  cat new.csv | fitcore predict model.json - --missing drop"""
_NOT_WRITTEN = (".xlsx", ".xls", ".tsv", ".json", ".gz", ".zip")

Columns = dict[str, list[Any]]
Intervals = Callable[[Dataset], Array] | None


class _Batch(NamedTuple):
    """The output for a table, or for one piece of a folder."""

    columns: Columns
    n_rows: int
    dropped: Dropped | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL DATA [flags]"
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file from `fitcore fit --save`")
    add("data", metavar="DATA", help="the new rows, in any form that fit reads")
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--output", "-o", metavar="FILE", help="write CSV, or FILE.parquet")
    destination.add_argument("--json", action="store_true", help="print one object of columns")
    add(
        "--keep-columns",
        type=NAMES.parse,
        action="extend",
        default=[],
        metavar="A,B",
        help="copy these columns, such as an identifier, in front of the predictions",
    )
    add(
        "--missing",
        default="error",
        metavar="error|drop",
        help="drop leaves the prediction empty for a row with missing cells",
    )
    add(
        "--unseen",
        default="error",
        metavar="error|reference",
        help="reference treats a level that the fit never saw as the baseline",
    )
    add(
        "--interval",
        type=float,
        nargs="?",
        const=0.95,
        metavar="P",
        help="add a confidence interval for each fitted value (default: 0.95), from saved errors",
    )
    add("--offset", metavar="COLUMN", help="the offset, if not the column that the fit used")
    add_scheduler_argument(parser)
    flags.add_flags(parser, flags.READING_TITLE, flags.READING)


def run(arguments: argparse.Namespace) -> None:
    output = None if arguments.output == "-" else arguments.output
    check_outputs([output], [arguments.model, arguments.data])
    if output and output.lower().endswith(_NOT_WRITTEN):
        raise InputError(f"Predictions are written as .csv or .parquet, so not to {output}.")
    model = _with_offset(load(arguments.model), arguments.offset)
    intervals = None
    if arguments.interval is not None:
        check_level(arguments.interval)
        intervals = partial(
            model.fitted_intervals, inference=model.inference(), level=arguments.interval
        )
    example = _predictions(model, *_blank(model, 1, intervals))
    if clash := example.keys() & arguments.keep_columns:
        raise InputError(f"The column {min(clash)!r} cannot be kept: the output has its own.")
    if (target := model.encoding.roles.get("y")) and target.tree is not None:
        tell(f"note: The predictions are of {target.name}.")
    with on_scheduler(arguments.scheduler):
        batches = _noting_drops(_batches(model, intervals, arguments))
        if arguments.json:
            (columns,) = batches
            print_json(columns)
        elif output is None:
            _write_csv(batches, sys.stdout.buffer)
        else:
            with atomic_write(output) as file:
                if output.lower().endswith(".parquet"):
                    write_parquet(batches, example, file)
                else:
                    _write_csv(batches, file)


def _with_offset(model: Model, column: str | None) -> Model:
    if column is None:
        if model.needs_offset and "offset" not in model.encoding.roles:
            raise InputError("The model was fitted with an offset. Name its column with --offset.")
        return model
    roles = {**model.encoding.roles, "offset": Source.column(column)}
    return replace(model, encoding=replace(model.encoding, roles=roles), needs_offset=True)


def _batches(model: Model, intervals: Intervals, arguments: argparse.Namespace) -> Iterable[_Batch]:
    data, kept, reading = arguments.data, arguments.keep_columns, flags.given(arguments)
    predict = partial(_batch, model, intervals, arguments.missing, arguments.unseen)
    if not is_streamed(data, arguments):
        return [predict(read_table(data, verbatim=kept, **reading))]
    if arguments.json:
        raise NeedsMemory.to_serve("--json")
    return for_each_piece(read_folder(data, **reading), predict, kept)


def _batch(
    model: Model, intervals: Intervals, missing: str, unseen: str, file: TableFile
) -> _Batch:
    try:
        rows = model.encode(file, missing=missing, unseen=unseen, only_used=intervals is None)
        scores, dropped = model.linear_scores(rows), rows.dropped
        ends = intervals(rows) if intervals else None
    except NoCompleteRow as error:
        if missing != "drop":
            raise
        scores, ends = _blank(model, 0, intervals)
        dropped = Dropped(file.table.rows, error.counts, np.zeros(0, np.intp))
    columns = _predictions(model, scores, ends)
    if dropped:
        for name, values in columns.items():
            columns[name] = np.full(file.table.rows, None)
            columns[name][dropped.kept] = values
    predicted = {name: values.tolist() for name, values in columns.items()}
    return _Batch({**file.verbatim, **predicted}, file.table.rows, dropped)


def _blank(model: Model, n_rows: int, intervals: Intervals) -> tuple[Array, Array | None]:
    """Scores and intervals of the right shape."""
    shape = n_rows, *model.coef.shape[:-1]
    return np.zeros(shape), np.zeros((*shape, 2)) if intervals else None


def _predictions(model: Model, scores: Array, ends: Array | None) -> dict[str, Any]:
    response, levels = model.response(scores), model.options.quantile
    if isinstance(levels, tuple):
        columns = {f"quantile_{q}": values for q, values in zip(levels, response.T, strict=True)}
    else:
        columns = {"prediction": response}
    if model.classes and model.has_probabilities:
        for label, values in zip(model.classes, model.probabilities(scores).T, strict=True):
            columns[f"probability_{label}"] = values
    if ends is not None:
        prefixes = [f"{name}_" for name in columns] if ends.ndim > 2 else [""]
        cells = np.where(np.isnan(ends), None, ends) if np.isnan(ends).any() else ends  # type: ignore[call-overload]
        names = (prefix + end for prefix in prefixes for end in ("lower", "upper"))
        columns.update(zip(names, cells.reshape(len(ends), 2 * len(prefixes)).T, strict=True))
    return columns


def _noting_drops(batches: Iterable[_Batch]) -> Iterator[Columns]:
    n_rows = n_dropped = 0
    gaps: Counter[str] = Counter()
    for batch in batches:
        n_rows += batch.n_rows
        if batch.dropped:
            n_dropped += batch.dropped.count
            gaps.update(batch.dropped.columns)
        yield batch.columns
    if not n_rows:
        raise InputError("There are no rows to predict.")
    if n_dropped:
        warn(f"{Dropped(n_dropped, gaps, absent(n_rows - n_dropped))} Their predictions are empty.")


def _write_csv(batches: Iterable[Columns], file: BinaryIO) -> None:
    for number, columns in enumerate(batches):
        rows = chain([] if number else [columns], zip(*columns.values(), strict=True))
        file.writelines(csv_text(rows).encode(errors="replace").splitlines(keepends=True))
