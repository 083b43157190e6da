"""Fit a model to a table, certify it, and print it.

The fit minimises the mean loss + l1 * sum(|coef|) + l2 / 2 * sum(coef^2), subject to
the rules. The data and the flags of the fit can also be set in fitcore.toml.
"""

import argparse
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np

from fitcore.cli import flags
from fitcore.cli.config_file import without_configured
from fitcore.cli.job import add_job_arguments, add_scheduler_argument, on_scheduler, read_job
from fitcore.cli.outputs import add_output_arguments, exit_status, model_json, requested_outputs
from fitcore.cli.terminal import announced_if_slow, print_json, solver_logs_on_stderr
from fitcore.errors import InputError
from fitcore.escaping import printable
from fitcore.files import csv_text, json_values, written
from fitcore.fitting.fit import fit
from fitcore.fitting.inference.hypotheses import WaldTest, texts_of
from fitcore.fitting.inference.inference import check_level
from fitcore.fitting.inference.methods import check_arguments
from fitcore.fitting.keywords import NAMES
from fitcore.fitting.model import Model
from fitcore.fitting.plotting import MODEL_KINDS, model_kind
from fitcore.fitting.summary import Summary
from fitcore.solve.auto import one_off

EXAMPLES = """\
  fitcore fit wages.csv --target wage --save model.json
  fitcore fit wages.csv --target "log(wage) ~ education + region" --se
  fitcore fit wages.csv --target wage --loss quantile --quantile 0.1,0.5,0.9 --plot q.png
  fitcore fit wages.csv --target wage --clusters firm,year --test region --table wages.tex
  fitcore fit wages.csv --target wage --constraint "education >= 0" --backend scip
  fitcore fit tumours.csv --target class --loss logistic --l1 0.01 --train-rows 350
  fitcore fit "trips/*.parquet" --target fare"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, {"standard errors and tests": (*flags.ERRORS, *flags.TESTS)})
    add_scheduler_argument(parser)
    add_output_arguments(
        parser,
        MODEL_KINDS,
        save="the model with any errors, as JSON for `fitcore predict` and `fitcore table`",
        table="the coefficient table, as .csv, .md, .tex or .txt",
    ).add_argument("--covariance", metavar="FILE", help="the estimates' covariance, as CSV")


def run(arguments: argparse.Namespace) -> int:
    outputs = requested_outputs(arguments, (".csv", ".md", ".tex", ".txt"))
    if arguments.covariance is not None and not arguments.covariance.lower().endswith(".csv"):
        raise InputError(f"--covariance writes .csv, so not {arguments.covariance}.")
    table, target, keywords = read_job(arguments, [*outputs, arguments.covariance])
    errors, asked = (
        {flag.name: keywords.pop(flag.name) for flag in group if flag.name in keywords}
        for group in (flags.ERRORS, flags.TESTS)
    )
    if "clusters" in errors:
        keywords.setdefault("groups", errors["clusters"])
    refits = errors.get("se") == "bootstrap" or "replicates" in errors
    if not refits:  # a file's seed is then for its folds, and must not start a bootstrap
        errors = without_configured(errors, ("seed", "n_jobs"), arguments)
    needs_errors = any(asked.values()) or arguments.covariance
    if needs_errors and not errors.get("se"):
        errors["se"] = True
    _check_before_fitting(arguments.plot_kind, keywords, errors)
    if asked.get("test_equal") and not isinstance(keywords.get("quantile"), list):
        raise InputError("--test-equal needs a list of quantiles, such as --quantile 0.1,0.5,0.9.")
    cluster = on_scheduler(arguments.scheduler)
    with nullcontext() if refits else one_off(), solver_logs_on_stderr(), cluster:
        with announced_if_slow("fitting"):
            model = fit(table, target, **keywords)
        try:
            needs_summary = errors or arguments.table or not arguments.json
            summary = model.summary(**errors) if needs_summary else None
        finally:  # after the errors, which it keeps, but also if they are interrupted
            if arguments.save:
                model.save(arguments.save)
        _write_files(arguments, model, summary, bool(errors))
    if not arguments.json:
        print(summary, flush=True)  # before a test that may be misspelt
    tests = _tests(summary, asked, arguments.covariance) if summary and needs_errors else []
    if arguments.json:
        found = {"tests": [asdict(test) | {"p_value": test.p_value} for test in tests]}
        print_json(model_json(model) | _errors_json(summary) | (found if tests else {}))
    elif tests:
        lines = [f"{'Tests' * (k == 0):<13}{printable(str(test))}" for k, test in enumerate(tests)]
        print("", *lines, sep="\n")
    return exit_status(model.status)


def _write_files(
    arguments: argparse.Namespace, model: Model, summary: Summary | None, has_errors: bool
) -> None:
    if summary and arguments.table:
        summary.write(arguments.table)
    if arguments.plot:
        model.plot(arguments.plot_kind, arguments.plot, summary=summary if has_errors else None)


def _tests(summary: Summary, asked: dict[str, Any], covariance: str | None) -> list[WaldTest]:
    """Also writes the covariance, if it was asked for."""
    if (inference := summary.inference) is None:
        raise InputError(f"There are no standard errors to work from. {summary.refusal}")
    if covariance:
        names = list(summary.terms)
        if summary.quantiles:
            names = [f"{name} (quantile {q:g})" for q in summary.quantiles for name in names]
        rows = zip(names, json_values(inference.covariance, lambda _: None), strict=True)
        written(csv_text([["term", *names], *([name, *row] for name, row in rows)]), covariance)
    tests = [inference.test(text) for text in texts_of(asked["test"])] if asked.get("test") else []
    if terms := asked.get("test_equal"):
        tests.append(inference.test_equal(None if terms is True else NAMES.parse(terms)))
    return tests


def _check_before_fitting(plot_kind: str | None, keywords: dict[str, Any], errors: Any) -> None:
    """Spare a long fit that a misspelt method or an unsuitable plot would waste."""
    has_levels = isinstance(keywords.get("quantile"), list)
    model_kind(plot_kind, has_pairs=keywords.get("pairs", False), has_levels=has_levels)
    check_level(errors.get("level", 0.95))
    method, others = errors.get("se"), errors.keys() - {"se", "level"}
    companions: Any = {key: errors[key] for key in others}
    check_arguments(None if isinstance(method, bool) else method, companions)


def _errors_json(summary: Summary | None) -> dict[str, Any]:
    """The columns beside the estimates, each a list in the order of `terms`."""
    if summary is None or summary.inference is None:
        return {"errors": {"unavailable": summary.refusal}} if summary and summary.refusal else {}
    columns = {
        name: np.transpose(values) if summary.quantiles else values[0]
        for name, values in summary.numbers.items()
    }
    method, notes = summary.inference.method, summary.inference.notes
    about = {"method": method, "level": summary.level, "notes": notes, "terms": summary.terms}
    return {"errors": about | columns}
