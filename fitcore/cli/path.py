"""Fit at many L1 penalties, certify each fit, and choose one by cross-validation.

Without --l1, the penalties fall from the least that makes every coefficient zero.
"""

import argparse
from typing import Any

import numpy as np

from fitcore.cli import flags
from fitcore.cli.config_file import without_configured
from fitcore.cli.job import add_job_arguments, read_job
from fitcore.cli.outputs import add_output_arguments, model_json, requested_outputs
from fitcore.cli.terminal import print_json, solver_logs_on_stderr
from fitcore.errors import InputError
from fitcore.files import atomic_write, csv_text
from fitcore.fitting.path import Path, path
from fitcore.fitting.plotting import PATH_KINDS
from fitcore.output.text import aligned

EXAMPLES = """\
  fitcore path wages.csv --target wage --loss squared --standardize --plot path.png
  fitcore path tumours.csv --target class --loss logistic --cv 10 --save model.json
  fitcore path tumours.csv --target class --loss hinge --l1 0.1,0.01 --train-rows 350"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups = {"penalties": flags.PENALTIES, "cross-validation": flags.VALIDATION}
    add_job_arguments(parser, groups, omit=("l1", "noncrossing", "max_features", "keep", "gap"))
    add_output_arguments(
        parser,
        PATH_KINDS,
        save="the model that --cv chooses, as JSON for `fitcore predict`",
        table="a row for each penalty, with its coefficients, as .csv",
    )


def run(arguments: argparse.Namespace) -> int:
    outputs = requested_outputs(arguments, (".csv",))
    # A file's l1 is the penalty of its single fit, not a list of penalties.
    table, target, keywords = read_job(arguments, outputs, not_from_file=["l1"])
    if "cv" not in keywords:
        if arguments.save or arguments.choose or arguments.plot_kind == "cv":
            raise InputError("Add --cv 10: it takes cross-validation to choose a penalty.")
        keywords = without_configured(keywords, ("seed", "n_jobs"), arguments)
    if (choice := keywords.pop("choose", "best")) not in ("best", "one-se"):
        raise InputError(f"choose must be 'best' or 'one-se', not {choice!r}.")
    with solver_logs_on_stderr():
        fits = path(table, target, **keywords)
    chosen = fits.cv and (fits.best if choice == "best" else fits.one_se)
    columns = _columns(fits)
    if chosen and arguments.save:
        chosen.save(arguments.save)
    if arguments.table:
        _write_table(fits, columns, arguments.table)
    if arguments.plot:
        fits.plot(arguments.plot_kind, arguments.plot)
    if arguments.json:
        print_json(_as_json(fits) | columns | {"chosen": chosen and model_json(chosen)})
    else:
        print(_as_text(fits, columns))
        if chosen and fits.cv:
            print(f"\nChosen by {fits.cv.description} ({choice}):\n\n{chosen.summary()}")
    return 0


def _columns(fits: Path) -> dict[str, Any]:
    columns = {
        "l1": fits.l1,
        "nonzero": np.count_nonzero(fits.coef, axis=1),
        "objective": fits.objective,
        "train_error": fits.train_error,
        "test_error": fits.test_error,
        "cv_error": fits.cv and fits.cv.mean,
        "cv_std_error": fits.cv and fits.cv.standard_error,
        "status": np.array([fits[index].status for index in range(len(fits))]),
    }
    return {name: values.tolist() for name, values in columns.items() if values is not None}


def _as_text(fits: Path, columns: dict[str, Any]) -> str:
    header = [name.replace("_", " ") for name in columns]
    if fits.cv and fits.cv.measure == "loss" and fits[0].classes:
        header[header.index("cv error")] = "cv loss"  # the other errors count wrong labels
    rows = [
        [f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in zip(*columns.values(), strict=True)
    ]
    lines = aligned([header, *rows]).splitlines()
    if fits.cv:
        lines[1 + fits.cv.best_index] += "  <- best"
        lines[1 + fits.cv.one_se_index] += "  <- one-se"
    return "\n".join(lines)


def _as_json(fits: Path) -> dict[str, Any]:
    cv = fits.cv
    return {
        "backend": fits[0].backend,
        "intercept": fits.intercept,
        "coefficients": dict(zip(fits.feature_names, fits.coef.T, strict=True)),
        "cv": cv and {"measure": cv.measure, "best": cv.best_l1, "one_se": cv.one_se_l1},
    }


def _write_table(fits: Path, columns: dict[str, Any], file: str) -> None:
    values = [*columns.values(), fits.intercept.tolist(), *fits.coef.T.tolist()]
    header = [*columns, "intercept", *fits.feature_names]
    with atomic_write(file) as stream:
        stream.write(csv_text([header, *zip(*values, strict=True)]).encode())
