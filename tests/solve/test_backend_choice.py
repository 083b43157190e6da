import subprocess
import sys

import pytest

import fitcore as fc
from fitcore_backends.native import Native


def used(**keywords):
    return fc.fit([1, 2, 3], [1, 2, 4], **keywords)


def test_precedence(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    assert used().backend == "native"
    (tmp_path / "pyproject.toml").write_text('[tool.fitcore]\nbackend = "highs"')
    assert used().backend == "highs"
    (tmp_path / "fitcore.toml").write_text('backend = "scip"')
    assert used().backend == "scip"
    monkeypatch.setenv("FITCORE_BACKEND", "CBC")
    assert used().backend == "pulp"
    assert used(backend="cvxpy:scs").backend == "cvxpy:scs"


@pytest.mark.parametrize(("name", "hint"), [("higs", "'highs'"), ("highs:simplx", "'simplex'")])
def test_a_misspelt_name_gets_the_nearest(name, hint):
    with pytest.raises(fc.UnsupportedError, match=f"Did you mean {hint}"):
        used(backend=name)


def test_only_auto_moves_on(monkeypatch):
    def fail(*_):
        raise fc.SolveError("broken")

    monkeypatch.setattr(Native, "solve", fail)
    model = used()
    assert model.backend == "highs"
    assert "native gave no certified answer" in str(model.route)
    with pytest.raises(fc.SolveError, match="broken"):
        used(backend="native")


def test_solvers_are_imported_only_when_used():
    script = (
        "import sys, fitcore\n"
        "heavy = set('numba cvxpy pulp pyscipopt highspy matplotlib pandas polars'.split())\n"
        "assert not heavy & set(sys.modules)\n"
        "fitcore.fit([1, 2, 3], [1, 2, 4], backend='highs')\n"
        "print(*heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["highspy"]


def test_scip_prints_its_errors_only_if_asked(capfd):
    for verbose in (False, True):
        with pytest.raises(fc.InputError, match="limits/gap"):
            fc.fit([1, 2], [1, 3], backend="scip", options={"limits/gap": -1}, verbose=verbose)
        assert ("ERROR" in capfd.readouterr().err) == verbose
