"""Start-up, small fits and compiling.

Start-up is timed as whole processes. The first run has an empty numba cache. The read-only run uses
a copy of the packages in which no cache can be written, with no usable home folder. The loop fits
medians to different tables, against R's `rq`; its inner `rq.fit.br` is listed. Compiling is
describing a problem and lowering it to arrays: `Problem.compile` here, and `get_problem_data` for
Clarabel in CVXPY.
"""

import compileall
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cvxpy as cp
import numpy as np

import fitcore as fc
from benchmarks.harness import (
    Case,
    Python,
    R,
    Race,
    Report,
    Suite,
    Target,
    contestant,
    race_table,
    speedup_target,
)
from benchmarks.harness.output import PROJECT
from benchmarks.objectives import Objective
from benchmarks.peers import ours
from benchmarks.problems import Data, heavy_tailed, proben1, shape


def against_import(call: Callable[[], object], modules: str) -> Case:
    peer = Python(partial(ours.python, "-c", f"import {modules}"))
    return Case(ours.timed(call), [contestant(f"`import {modules}`", peer)])


def usual_run() -> Case:
    return against_import(partial(ours.command, "fit", proben1("cancer1.dt")), "cvxpy")


def first_run(folder: Path) -> Case:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    call = partial(ours.command, "fit", proben1("cancer1.dt"), env=environment)
    return Case(ours.timed(call), once=True)


def read_only_run(folder: Path) -> Case:
    for package in (PROJECT / "fitcore", PROJECT / "backends" / "fitcore_backends"):
        shutil.copytree(
            package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__")
        )
    compileall.compile_dir(folder / "fitcore", quiet=1)
    # A file in a folder's place stops even root from writing there, which permissions would not.
    for source in [*(folder / "fitcore_backends").rglob("__init__.py")]:
        source.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    call = partial(ours.command, "fit", proben1("cancer1.dt"), env=os.environ | nowhere, cwd=folder)
    return Case(ours.timed(call), once=True)


def small_fits(count: int) -> Case:
    X, y = whole = heavy_tailed(300 * count, 6)
    tables = [
        Data(X[start : start + 300], y[start : start + 300]) for start in range(0, y.size, 300)
    ]
    split = (
        "tables <- lapply(split(seq_along(y), (seq_along(y) - 1) %/% 300),"
        "function(rows) list(X = X[rows, ], A = cbind(1, X[rows, ]), y = y[rows]))"
    )

    def loop(call: str) -> R:
        each = f"lapply(tables, function(table) {call}$coefficients)"
        return R(each, "unlist(fit)", "quantreg", whole._asdict(), split)

    def objectives(answer: Any) -> list[float]:
        return list(map(Objective().at, tables, np.reshape(answer, (count, -1))))

    fits = Python(lambda: [fc.fit(*table, backend="auto").parameters for table in tables])
    peers = [
        contestant("`rq`", loop("rq(y ~ X, data = table)")),
        contestant("`rq.fit.br`", loop("rq.fit.br(table$A, table$y)"), counts=False),
    ]
    return Case(contestant("fitcore", fits), peers, objectives)


def describe(library: Any, data: Data, style: str) -> tuple[Any, list[Any]]:
    """The objective and the constraints, in the same words for fitcore and CVXPY."""
    (X, y), absolute = data, cp.abs if library is cp else abs
    coef, offset, error = (library.Variable(size) for size in (X.shape[1], 1, y.size))
    if style == "Row by row":
        rows = enumerate(zip(X, y, strict=True))
        return error.sum(), [absolute(b - a @ coef - offset) <= error[i] for i, (a, b) in rows]
    residual = y - (X @ coef + offset)
    if style == "Textbook":
        return error.sum(), [absolute(residual) <= error]
    return absolute(residual).sum() + absolute(coef).sum(), [coef[:-1] <= coef[1:]]


def compiling(size: tuple[int, int], style: str) -> Case:
    data = heavy_tailed(*size)

    def with_cvxpy() -> None:
        objective, constraints = describe(cp, data, style)
        cp.Problem(cp.Minimize(objective), constraints).get_problem_data("CLARABEL")

    entry = ours.timed(lambda: fc.Problem(*describe(fc, data, style)).compile())
    return Case(entry, [contestant("CVXPY", Python(with_cvxpy))])


def start_up(suite: Suite) -> tuple[list[Race], list[Target]]:
    load = partial(ours.python, "-c", "import fitcore")
    bases = "numpy, scipy.linalg, scipy.sparse"
    imports = suite.run({"`import fitcore`": partial(against_import, load, bases)})
    usual = suite.run({"`fitcore fit cancer1.dt`": usual_run})
    with TemporaryDirectory() as folder:
        first = suite.run({"The first run": partial(first_run, Path(folder))})
        locked = suite.run({"A read-only install": partial(read_only_run, Path(folder))})

    def slowdown(races: list[Race]) -> float | None:
        return races[0].slowdown if races else None

    def beyond_usual(claim: str, races: list[Race]) -> Target:
        seconds = [race.ours.seconds for race in (*races, *usual) if race.is_sound]
        extra = max(seconds[0] - seconds[1], 0.0) if len(seconds) == 2 else None
        has_failed = any(race.ours.status in ("failed", "time limit") for race in races)
        return Target(claim, extra, at_most=5, unit=" s", fault="it failed" * has_failed)

    return [*imports, *usual, *first, *locked], [
        Target("`import fitcore`, time against NumPy and SciPy", slowdown(imports), at_most=1.3),
        Target(
            "`fitcore fit cancer1.dt`, time against `import cvxpy`", slowdown(usual), at_most=1.5
        ),
        beyond_usual("Extra time of the first run", first),
        beyond_usual("Extra time in a read-only install", locked),
    ]


def run(suite: Suite) -> Report:
    processes, targets = start_up(suite)
    count = suite.pick(20, 200)
    loop = suite.run({f"{count} fits of 300 × 6": partial(small_fits, count)})
    problems = [
        ((350, 10), "Textbook"),
        (suite.pick((2_000, 20), (100_000, 20)), "Lasso with ordered coefficients"),
        (suite.pick((50, 10), (1_000, 10)), "Row by row"),
    ]
    compiled = suite.run(
        {f"{style}, {shape(*size)}": partial(compiling, size, style) for size, style in problems}
    )
    targets += [
        speedup_target("A loop of 300 × 6 fits over R's `rq`", loop, 1),
        speedup_target("Describing and compiling over CVXPY, worst case", compiled, 5),
    ]
    return Report([race_table(races) for races in (processes, loop, compiled)], targets)
