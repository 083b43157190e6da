"""Runs a section and keeps its results as JSON, with the machine that they came from."""

import inspect
import json
import os
import platform
import re
import sys
import traceback
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_info

import fitcore as fc
from benchmarks.harness.race import Outcome, Suite, without_paths
from benchmarks.harness.report import Report, Target
from benchmarks.harness.runners import R_SESSION, Missing

Record = dict[str, Any]

PROJECT = Path(__file__).parents[2]
OUTPUT = PROJECT / "benchmarks" / "output"
PACKAGES = (
    *("fitcore", "numpy", "scipy", "numba", "highspy", "pyscipopt", "pulp", "cvxpy", "clarabel"),
    *("scs", "osqp", "scikit-learn", "rehline", "statsmodels", "pandas", "polars", "pyarrow"),
    "dask",
)
R_VERSIONS = (
    'v <- installed.packages()[, "Version"];'
    'v <- v[names(v) %in% c("quantreg", "glmnet", "conquer", "leaps")];'
    'blas <- basename(dirname(extSoftVersion()["BLAS"]));'
    'paste0("R ", getRversion(), " (BLAS: ", blas, "), ", toString(paste(names(v), v)))'
)


def record(name: str, section: ModuleType, suite: Suite) -> Record:
    """Run a section and save its results. A partial or reused run is saved as a draft."""
    folder = OUTPUT / suite.pick("quick", "full")
    folder.mkdir(parents=True, exist_ok=True)
    peers_file = folder / f"{name}.peers.json"
    peers = json.loads(peers_file.read_text()) if peers_file.exists() else {}
    suite.earlier_peers = {case: [Outcome(**each) for each in peers[case]] for case in peers}

    print(name, file=sys.stderr, flush=True)
    started = perf_counter()
    load_kernels()
    try:
        report = section.run(suite)
    except Exception as error:  # one section's fault must not cost the others their results
        traceback.print_exc()
        fault = without_paths(f"{type(error).__name__}: {error}")
        report = Report([], [Target(f"The section `{name}` runs", None, 1, unit="", fault=fault)])
    title, _, method = (inspect.getdoc(section) or name).partition("\n\n")
    is_publishable = not (suite.only or suite.reuse_peers)
    result = {
        "title": title.rstrip("."),
        "method": method,
        "full": suite.full,
        "publishable": is_publishable,
        "date": datetime.now(UTC).date().isoformat(),
        "seconds": perf_counter() - started,
        "machine": machine(suite.threads),
        **asdict(report),
        "races": [asdict(race) for race in suite.races],
    }
    peers |= {race["name"]: race["peers"] for race in result["races"]}
    peers_file.write_text(json.dumps(peers))
    path = folder / (f"{name}.json" if is_publishable else f"{name}.draft.json")
    path.write_text(json.dumps(result, indent=1, ensure_ascii=False), "utf-8")
    return result


def latest(name: str) -> Record | None:
    """A section's last publishable run: at full size, or failing that at quick size."""
    paths = (OUTPUT / size / f"{name}.json" for size in ("full", "quick"))
    return next((json.loads(path.read_text("utf-8")) for path in paths if path.exists()), None)


@cache
def load_kernels() -> None:
    """Load the native backend here, so that each forked contestant need not."""
    X = np.random.default_rng(0).normal(size=(50, 3))
    with suppress(fc.FitcoreError):  # a failure will show in the tables
        fc.fit(X[:, 1:], X[:, 0], backend="native")
        fc.path(X[:, 1:], X[:, 0], loss="squared", points=3, backend="native")


@cache
def machine(threads: int) -> dict[str, str]:
    """The hardware and the versions, with nothing that identifies the machine."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    memory = psutil.virtual_memory().total / 2**30
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    blas = sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})
    if core_type := os.environ.get("OPENBLAS_CORETYPE"):
        blas.append(f"`OPENBLAS_CORETYPE={core_type}`")
    versions = {package.name.lower(): package.version for package in distributions()}
    packages = ", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions)
    try:
        r_versions = R_SESSION.ask(R_VERSIONS)
    except Missing as error:
        r_versions = str(error)
    return {
        "Processor": f"{model[1] if model else platform.machine()}, {os.cpu_count()} logical cores",
        "System": f"{platform.system()}, {memory:.0f} GiB of memory",
        "Threads": f"{threads} for every contestant, R included",
        "BLAS": ", ".join(blas),
        "Python": f"Python {platform.python_version()}, {packages}",
        "R": r_versions,
    }
