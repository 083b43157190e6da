"""fitcore as a contestant: in the library, and as a command."""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import fitcore as fc
from benchmarks.harness import Contestant, Failed, Python, contestant
from benchmarks.objectives import Objective
from benchmarks.problems import Data
from fitcore.form.arrays import Array


def fit(data: Data, objective: Objective, backend: str = "auto") -> Contestant:
    keywords = objective.keywords
    runner = Python(
        lambda: fc.fit(*data, backend=backend, **keywords), lambda model: model.parameters
    )
    return contestant("fitcore", runner)


def path(data: Data, loss: str, l1: Array, **more: Any) -> Contestant:
    runner = Python(
        lambda: fc.path(*data, loss=loss, l1=l1, backend="auto", **more),
        lambda fits: np.column_stack((fits.intercept, fits.coef)),
    )
    return contestant("fitcore", runner)


def timed(call: Callable[[], object]) -> Contestant:
    """Any use of fitcore, of which only the time is wanted."""
    return contestant("fitcore", Python(call, lambda _: None))


def python(*arguments: object, **options: Any) -> str:
    """What a new Python process prints. `options` are those of `subprocess.run`."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if process.returncode:
        raise Failed(process.stderr.strip().rpartition("\n")[2])
    return str(process.stdout)


def command(*arguments: object, **options: Any) -> str:
    """What the command line prints."""
    return python("-m", "fitcore", *arguments, **options)


def printed_parameters(output: str) -> list[float]:
    """The answer in the output of `fitcore fit --json`."""
    model = json.loads(output)
    return [model["intercept"], *model["coefficients"].values()]
