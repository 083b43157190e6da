"""Odd names, folders, machines and installations."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from packaging.requirements import Requirement
from scipy import sparse

import fitcore as fc
from fitcore.cli import main
from fitcore.data.features import products as size
from fitcore.form import threads
from fitcore.solve import registry
from fitcore.solve.backend import Backend
from fitcore.solve.settings import chosen_backend

ROOT = Path(__file__).parents[2]
rng = np.random.default_rng(0)
X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
NAME = "a\x1b[2J\x07\x9b\u202eb"
TABLE = {NAME: X[:, 0], "g": [f"{NAME}{k % 3}" for k in range(30)], f"y{NAME}": y}


def assert_plain(text):
    assert "\\x1b" in text
    assert text.replace("\n", "").isprintable()


def test_escapes_in_errors_and_warnings():
    with pytest.raises(fc.InputError) as raised:
        fc.fit({NAME: [1.0, np.nan, 2.0]}, y[:3])
    assert_plain(str(raised.value))
    with pytest.raises(fc.UnboundedError) as raised:
        fc.Problem(fc.Variable(name=NAME)).solve("highs")
    assert_plain(str(raised.value))
    with pytest.warns(fc.FitcoreWarning) as caught:
        fc.fit({"a": X[:, 0], NAME: ["same"] * 30}, y, backend="highs")
    assert_plain(str(caught[0].message))
    assert caught[0].filename == __file__
    x = fc.Variable(name=NAME)
    assert_plain(repr(x + 1))


@pytest.mark.filterwarnings("error:Glyph")
def test_escapes_in_summaries_and_plots(tmp_path):
    keywords = {"y": f"y{NAME}", "backend": "highs"}
    model = fc.fit(TABLE, **keywords)
    assert_plain(str(model.summary()))
    assert_plain(model.summary().to_markdown())
    for drawn in (
        model,
        fc.fit(TABLE, features=NAME, pairs=True, **keywords),
        fc.fit({"a": X[:, 0]}, TABLE["g"][:2] * 15, loss="hinge", backend="highs"),
        fc.path(TABLE, l1=[0.1, 0.001], **keywords),
    ):
        drawn.plot(file=tmp_path / "plot.svg")
        ElementTree.parse(tmp_path / "plot.svg")
        assert_plain((tmp_path / "plot.svg").read_text())


@pytest.mark.parametrize(
    "command",
    [
        ["fit", "--backend", "highs"],
        ["path", "--backend", "highs", "--points", "3", "--cv", "2"],
        ["compare", "--backends", "highs,pulp", "--repeats", "1", "--report", "page.html"],
    ],
    ids=lambda command: command[0],
)
def test_escapes_on_the_command_line(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [TABLE, *zip(*TABLE.values(), strict=True)]
    Path("t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows), "utf-8")
    assert main([command[0], "t.csv", "--target", f"y{NAME}", *command[1:]]) == 0
    assert_plain("".join(capsys.readouterr()))
    for page in tmp_path.glob("*.html"):
        assert_plain(page.read_text("utf-8"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The pyproject.toml in the folder above the working one, itself below a fitcore.toml."""
    (work := tmp_path / "project" / "work").mkdir(parents=True)
    (tmp_path / "fitcore.toml").write_text('backend = "scip"')
    monkeypatch.chdir(work)
    return work.parent / "pyproject.toml"


@pytest.mark.parametrize(
    "text",
    [
        b"[project",
        b"\xff\xfe\x00",
        b'[project]\ndependencies = [\n"fitcore",',
        b"# [tool.fitcore]\n[tool.fitcore-extras]\nx =",
        b"x = " + b"[" * 2000,
    ],
    ids=["syntax", "encoding", "a dependency", "another tool", "nesting"],
)
def test_a_broken_pyproject_that_is_not_ours_is_passed_over(project, text):
    project.write_bytes(text)
    assert chosen_backend().backend == "scip"


def test_a_pyproject_that_cannot_be_opened_is_passed_over(project):
    project.mkdir()
    assert chosen_backend().backend == "scip"


@pytest.mark.parametrize(
    "text",
    [
        b"[tool.fitcore]\nbackend = highs",
        b'[project\n[ tool . "fitcore" ]',
        b"[tool]\nfitcore.backend = highs",
        b"tool.fitcore.backend = highs",
        b"[tool.fitcore]\nbakend = 'highs'",
        "[tool.fitcore]\nbackend = 'highs'".encode("utf-16"),
    ],
)
def test_a_broken_pyproject_that_is_ours_is_reported(project, text):
    project.write_bytes(text)
    with pytest.raises(fc.InputError, match=r"pyproject\.toml"):
        chosen_backend()


IN_A_DELETED_FOLDER = """
import functools, math, os, shutil
os.rmdir(os.getcwd())
import numpy as np, fitcore as fc
from fitcore.solve.backend import Controls
from fitcore.solve.stopping import in_process
for backend in (None, "highs", "scip", "pulp", "cvxpy", shutil.which("glpsol") and "pulp:GLPK_CMD"):
    assert np.isclose(fc.fit([[0], [1], [2]], [1, 3, 5], backend=backend).coef[0], 2)
X, y = np.arange(20.0)[:, None], np.sin(np.arange(20))
assert len(fc.path(X, y, l1=[0.1, 0.01], cv=2, n_jobs=2, backend="highs")) == 2
assert in_process(functools.partial(pow, 2, 5), Controls(math.inf, False, {}, False, None)) == 32
"""


@pytest.mark.skipif(os.name != "posix", reason="deletes the working folder")
def test_a_deleted_working_folder(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    subprocess.run([sys.executable, "-c", IN_A_DELETED_FOLDER], cwd=folder, check=True)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 6),
        ({"VECLIB_MAXIMUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "4,2", "MKL_NUM_THREADS": "99"}, 4),
        ({"OMP_NUM_THREADS": "many", "OPENBLAS_NUM_THREADS": "0"}, 6),
    ],
)
def test_threads_with_no_visible_blas(monkeypatch, variables, expected):
    monkeypatch.setattr(threads, "_blas_libraries", list)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)), raising=False)
    monkeypatch.setattr(os, "environ", variables)
    with threads.own_threads():
        assert 1 + threads.spare_threads() == expected
    assert threads.spare_threads() == 0


@pytest.mark.parametrize(
    ("table", "keywords"),
    [
        (np.ones((900, 2000)), {"y": np.ones(900), "pairs": True}),
        (sparse.csr_array(np.ones((900, 1000))), {"y": np.ones(900), "pairs": True}),
        (
            dict.fromkeys("aby", np.arange(99_000.0)),
            {"y": "y ~ " + ":".join(f"poly(I(a + {k}), 4)" for k in range(7))},
        ),
    ],
    ids=["dense pairs", "sparse pairs", "an interaction"],
)
def test_features_that_cannot_fit_in_memory(monkeypatch, table, keywords):
    monkeypatch.setattr(size, "memory_limit", lambda: 8e9)
    with pytest.raises(fc.InputError, match=r"GB of memory, and there is 8\.0"):
        fc.fit(table, **keywords)


def test_running_out_of_memory_in_a_solve(monkeypatch):
    class Greedy(Backend):
        def solve(self, form, controls):
            np.empty(2**58)

    monkeypatch.setitem(registry._registered, "greedy", Greedy)
    problem = fc.Problem(abs(y - X @ fc.Variable(2)).sum())
    for call in (
        lambda **how: fc.fit(X, y, **how),
        lambda **how: fc.path(X, y, **how),
        problem.solve,
    ):
        with pytest.raises(fc.SolveError, match="not enough memory"):
            call(backend="greedy")


NO_NUMBA = "import sys; sys.modules['numba'] = None"
BROKEN_NUMBA = "import numba.core.registry as r; r.CPUDispatcher.compile = lambda *_: 1 / 0"
FITS = """
import numpy as np, pytest, fitcore as fc
X, y = np.split(np.random.default_rng(0).normal(size=(30, 4)), [3], axis=1)
y = y.ravel()
assert fc.fit(X, y).summary(se="bootstrap", replicates=20)
assert fc.fit(X, y, loss="squared", max_features=2).backend != "native"
assert fc.path(X, y, loss="squared", l1=[0.1, 0.01], cv=2)[0].backend != "native"
with pytest.raises(fc.UnsupportedError, match="native backend cannot be"):
    fc.fit(X, y, backend="native")
"""


@pytest.mark.parametrize("damage", [NO_NUMBA, BROKEN_NUMBA], ids=["import", "compilation"])
def test_auto_moves_on_when_numba_fails(damage):
    subprocess.run([sys.executable, "-c", damage + FITS], check=True)


def test_every_dependency_has_a_floor_that_the_pins_and_this_installation_meet():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = re.findall(r"^\w.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)

    def in_force(texts):
        every = map(Requirement, texts)
        return {r.name: r.specifier for r in every if r.marker is None or r.marker.evaluate()}

    pins = in_force(lines)
    for name, allowed in in_force(declared).items():
        assert any(part.operator == ">=" for part in allowed), name
        (pin,) = pins[name]
        assert pin.version in allowed and version(name) in allowed, name
    # This beta does not limit NumPy's version, so a resolver takes it when no release will do.
    assert not in_force(declared)["numba"].contains("0.63.0b1", prereleases=True)
