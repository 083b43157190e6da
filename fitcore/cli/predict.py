"""Apply a saved model to a table, and write one row of CSV for each of its rows.

Columns are matched by name, so their order does not matter and others are ignored.
"""

import argparse
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from fitcore.cli import flags
from fitcore.cli.job import check_outputs
from fitcore.cli.terminal import print_json, tell
from fitcore.cli.values import NAMES
from fitcore.data import Dataset, read_table
from fitcore.data.expressions import Expression
from fitcore.errors import InputError, warn
from fitcore.files import atomic_write, csv_text
from fitcore.fitting.model import Model, probabilities
from fitcore.fitting.model_file import load

EXAMPLES = """\
  fitcore predict model.json new.csv
  fitcore predict model.json new.xlsx --keep-columns id --output predictions.csv
  cat new.csv | fitcore predict model.json - --missing drop"""
_NOT_WRITTEN = (".xlsx", ".xls", ".tsv", ".json", ".gz", ".zip")

Columns = dict[str, list[Any]]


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
        type=NAMES,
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
    add("--offset", metavar="COLUMN", help="the offset, if not the column that the fit used")
    flags.add_flags(parser, flags.READING_TITLE, flags.READING)


def run(arguments: argparse.Namespace) -> None:
    output = None if arguments.output == "-" else arguments.output
    check_outputs([output], [arguments.model, arguments.data])
    if output and output.lower().endswith(_NOT_WRITTEN):
        raise InputError(f"Predictions are written as .csv or .parquet, so not to {output}.")
    model = _with_offset(load(arguments.model), arguments.offset)
    table = read_table(arguments.data, verbatim=arguments.keep_columns, **flags.given(arguments))
    predicted = _predictions(model, model.encode(table, missing=arguments.missing))
    if clash := predicted.keys() & table.verbatim.keys():
        raise InputError(f"The column {min(clash)!r} cannot be kept: the output has its own.")
    if (target := model.encoding.roles.get("y")) and target.tree is not None:
        tell(f"note: The predictions are of {target.name}.")
    columns = {**table.verbatim, **predicted}
    if arguments.json:
        print_json(columns)
    elif output is None:
        sys.stdout.buffer.writelines(_csv(columns).splitlines(keepends=True))
    else:
        _write(columns, output)


def _with_offset(model: Model, column: str | None) -> Model:
    if column is None:
        if model.needs_offset and "offset" not in model.encoding.roles:
            raise InputError("The model was fitted with an offset. Name its column with --offset.")
        return model
    roles = {**model.encoding.roles, "offset": Expression.column(column)}
    return replace(model, encoding=replace(model.encoding, roles=roles), needs_offset=True)


def _predictions(model: Model, rows: Dataset) -> Columns:
    scores = model.linear_scores(rows)
    response, levels = model.response(scores), model.options.quantile
    if isinstance(levels, tuple):
        columns = {f"quantile_{q}": values for q, values in zip(levels, response.T, strict=True)}
    else:
        columns = {"prediction": response}
    if model.classes and model.options.loss == "logistic":
        for label, values in zip(model.classes, probabilities(scores).T, strict=True):
            columns[f"probability_{label}"] = values
    if dropped := rows.dropped:
        warn(f"{dropped} Their predictions are empty.")
        for name, values in columns.items():
            columns[name] = np.full(dropped.count + len(dropped.kept), None)
            columns[name][dropped.kept] = values
    return {name: values.tolist() for name, values in columns.items()}


def _csv(columns: Columns) -> bytes:
    return csv_text([columns, *zip(*columns.values(), strict=True)]).encode(errors="replace")


def _write(columns: Columns, path: str) -> None:
    with atomic_write(path) as file:
        if path.lower().endswith(".parquet"):
            from pyarrow import parquet, table

            parquet.write_table(table(columns), file)
        else:
            file.write(_csv(columns))
