"""Every interface, at a usual size and ten times it.

The size is the number of rows, in 20 columns, unless the name gives another. There is no peer: this
section is for finding work that grows faster than its job. Ten times the size should take about ten
times as long, and up to 15 is allowed for sorting and for leaving the processor's cache.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

import fitcore as fc
from benchmarks.harness import Case, Report, Suite, Table, Target
from benchmarks.harness.report import amount, failure_notes, outcome_cell
from benchmarks.overhead import describe
from benchmarks.peers import ours
from benchmarks.problems import Data, columns_of, heavy_tailed, write_csv
from fitcore.estimators import Classifier, Regressor

Use = Callable[[int], Callable[[], object]]
"""From a size to the call to time. Making the input is off the clock."""

COLUMNS = 20
MOST_GROWTH = 15
LOSSES: dict[str, dict[str, Any]] = {
    "three quantiles": {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]},
    "minimax": {"loss": "minimax"},
    "squared": {"loss": "squared"},
    "Huber": {"loss": "huber"},
    "epsilon-insensitive": {"loss": "epsilon_insensitive", "epsilon": 0.5},
    "absolute with L1": {"l1": 0.05},
    "sign rules": {"constraints": ["coef >= 0"]},
    **{f"`{name}`": {"backend": name} for name in ("highs", "scip", "pulp", "cvxpy")},
}


def values(rows: int) -> Data:
    return heavy_tailed(rows, COLUMNS)


def classes(rows: int) -> Data:
    return Data(values(rows).X, np.sign(values(rows).y))


def counts(rows: int) -> Data:
    X = values(rows).X
    return Data(X, np.random.default_rng(1).poisson(np.exp(X.mean(axis=1))).astype(float))


def stored(convert: Callable[[Any], Any]) -> Callable[[int], Data]:
    return lambda rows: Data(convert(values(rows).X), values(rows).y)


def thinned(X: Any) -> Any:
    return sparse.csr_array(X * (abs(X) > 1.6))


def frame(library: Any, target: str, rows: int) -> tuple[Any, str]:
    regions = np.array(["north", "south", "east", "west"])[np.arange(rows) % 4]
    return library.DataFrame(columns_of(values(rows)) | {"region": regions}), target


def calling(function: Any, make: Callable[[int], Any] = values, **keywords: Any) -> Use:
    return lambda size: partial(function, *make(size), **keywords)


def expressions(style: str, *data: Any) -> object:
    return fc.Problem(*describe(fc, Data(*data), style)).solve()


def summed_in_a_loop(X: Any, y: Any) -> object:
    coef = fc.Variable(X.shape[1])
    return fc.Problem(sum(abs(b - a @ coef) for a, b in zip(X, y, strict=True))).solve()


def text_rules(count: int) -> Callable[[], object]:
    random = np.random.default_rng(0)
    pairs = [random.permutation(COLUMNS)[:2] + 1 for _ in range(count)]
    rules = [f"x{i} - {random.random():.6f} * x{j} <= 1" for i, j in pairs]
    return partial(fc.fit, *values(1_000), constraints=rules)


def fitted(method: str, *arguments: Any) -> Use:
    """A fit, and then one of the model's methods."""
    return calling(lambda *data: getattr(fc.fit(*data), method)(*arguments))


def command(folder: Path, name: str, *flags: str) -> Use:
    def use(rows: int) -> Callable[[], object]:
        write_csv(values(rows), folder / "table.csv")
        return partial(ours.command, name, folder / "table.csv", "--target", "y", *flags)

    return use


def uses(rows: int, folder: Path) -> dict[str, tuple[int, Use]]:
    inputs: dict[str, Callable[[int], Any]] = {
        "C order": values,
        "Fortran order": stored(np.asfortranarray),
        "float32": stored(np.float32),
        "sparse": stored(thinned),
        "pandas": partial(frame, pd, "y"),
        "Polars": partial(frame, pl, "y"),
    }
    by_rows = {f"`fit`, {name}": calling(fc.fit, make) for name, make in inputs.items()}
    by_rows["`fit`, formula"] = calling(fc.fit, partial(frame, pd, "y ~ x1 * x2 + region * x3"))
    by_rows |= {f"`fit`, {name}": calling(fc.fit, **LOSSES[name]) for name in LOSSES}
    for loss in ("hinge", "squared_hinge", "logistic"):
        by_rows[f"`fit`, {loss}"] = calling(fc.fit, classes, loss=loss, l2=1e-3)
    by_rows["`fit`, Poisson"] = calling(fc.fit, counts, loss="poisson")
    by_rows["`fit`, summary"] = fitted("summary")
    by_rows["`fit`, standard errors"] = fitted("standard_errors", "nid")
    for name, make in inputs.items():
        by_rows[f"`path`, lasso, {name}"] = calling(fc.path, make, loss="squared")
    by_rows |= {
        "`path`, logistic": calling(fc.path, classes, loss="logistic"),
        "`path`, absolute, 10 penalties": calling(fc.path, points=10),
        "`Regressor`": calling(Regressor().fit),
        "`Classifier`": calling(Classifier().fit, classes),
        "Expressions, textbook": calling(partial(expressions, "Textbook")),
        "Expressions, lasso with rules": calling(partial(expressions, "Lasso")),
        "`fitcore fit`": command(folder, "fit"),
        "`fitcore path`": command(folder, "path", "--loss", "squared"),
    }
    return {name: (rows, use) for name, use in by_rows.items()} | {
        "Expressions, a constraint a row": (
            rows // 10,
            calling(partial(expressions, "Row by row")),
        ),
        "Expressions, summed in a loop": (rows // 10, calling(summed_in_a_loop)),
        "`fit`, number of text rules": (rows // 10, text_rules),
    }


def case(use: Use, size: int) -> Case:
    return Case(ours.timed(use(size)))


def run(suite: Suite) -> Report:
    table, growths = [], []
    with TemporaryDirectory() as folder:
        for name, (size, use) in uses(suite.pick(500, 10_000), Path(folder)).items():
            if not suite.wants(name):
                continue
            pair = suite.run({f"{name}, {n:,}": partial(case, use, n) for n in (size, 10 * size)})
            verdict = "–"
            if all(race.is_sound for race in pair):
                growths.append(pair[1].ours.seconds / pair[0].ours.seconds)
                verdict = amount(growths[-1]) + ", **steep**" * (growths[-1] > MOST_GROWTH)
            times = [outcome_cell(race, race.ours) for race in pair]
            table.append([name, f"{size:,}", *times, verdict])
    unfinished = len(table) - len(growths)
    target = Target(
        "Growth in time at ten times the size, worst case",
        max(growths, default=None),
        at_most=MOST_GROWTH,
        fault=f"{unfinished} of {len(table)} did not finish" if unfinished else "",
    )
    header = ["Use", "Size", "Time", "At ten times the size", "Growth"]
    return Report([Table(header, table, failure_notes(suite.races))], [target])
