import os
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def folder_or_skip(variable, default):
    folder = Path(os.environ.get(variable, default))
    if not folder.is_dir():
        pytest.skip(f"set {variable} to the folder that holds these files")
    return folder


@pytest.fixture
def proben1():
    """The folder of PROBEN1 files, which are not distributed with fitcore."""
    return folder_or_skip("FITCORE_PROBEN1", SHARED_DATA / "proben1")


@pytest.fixture
def tables():
    """The folder of CPS1988.csv, Hitters.csv and NMES1988.csv."""
    return folder_or_skip("FITCORE_TABLES", SHARED_DATA / "tables")


@pytest.fixture
def programs():
    """The folder of public programs, as `.npz` files that `benchmarks.program_files` reads."""
    return folder_or_skip("FITCORE_PROGRAMS", SHARED_DATA / "programs")


@pytest.fixture(params=["native", "highs", "scip", "pulp", "cvxpy"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def no_configured_backend(monkeypatch):
    monkeypatch.delenv("FITCORE_BACKEND", raising=False)
