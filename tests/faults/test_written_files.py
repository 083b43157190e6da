"""Files are whole or not there, and other solvers read a written problem as it was meant."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import cbcbox
import highspy
import numpy as np
import pyscipopt
import pytest

import fitcore as fc
from fitcore.cli import main

N_PROGRAMS = int(os.environ.get("FITCORE_WRITTEN_PROGRAMS", 20))
AWKWARD = [
    *"""OBJSENSE objsence OBJNAME MAX MIN maximize maxx NAME ROWS COLUMNS RHS RANGES BOUNDS BOUND
    ENDATA MARKER 'MARKER' QUADOBJ QMATRIX QSECTION QCMATRIX CSECTION SETS SOS S1 INDICATORS GENCONS
    DELAYEDROWS MODELCUTS USERCUTS LAZYCONS PWLOBJ PWLNAM PWLCON lazy user st s.t. subject such to
    that free FREE end gen general bin binary int semi semicontinuous inf infinity info nan e e1 E9x
    ee obj constant row0 aux1 N L UP FR 1 2x .5 -x a:b a<=b $x *x \\x é 日本 _ x abcdefgh abcdefghi
    """.split(),  # noqa: SIM905
    *("", "a b", "a\nb", "x" * 300),
]


def read_by_highs(path):
    reader = highspy.Highs()
    reader.silent()
    reader.setOptionValue("mip_rel_gap", 0.0)
    assert reader.readModel(str(path)) != highspy.HighsStatus.kError
    reader.run()
    is_optimal = reader.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return reader.getObjectiveValue() if is_optimal else None


def read_by_scip(path):
    reader = pyscipopt.Model()
    reader.hideOutput()
    reader.readProblem(str(path))
    reader.optimize()
    return reader.getObjVal() if reader.getStatus() == "optimal" else None


def read_by_cbc(path):
    answer = path.with_name("cbc.txt")
    answer.unlink(missing_ok=True)
    command = [cbcbox.cbc_bin_path(), path, "-solve", "-solution", answer]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert not re.search(r"###|Bad image|No match|[1-9]\d* errors", log), log
    verdict = answer.read_text().partition("\n")[0]
    return float(verdict.split()[-1]) if verdict.startswith("Optimal") else None


def read_by_glpk(path):
    if not shutil.which("glpsol"):
        pytest.skip("needs glpsol")
    answer, flag = path.with_name("glpk.txt"), {".lp": "--lp", ".mps": "--freemps"}[path.suffix]
    subprocess.run(["glpsol", flag, path, "--write", answer], capture_output=True, check=True)
    text = answer.read_text()
    return float(re.search(r"^s .* (\S+)$", text, re.M)[1]) if "OPTIMAL" in text else None


@pytest.fixture(params=[read_by_highs, read_by_scip, read_by_cbc, read_by_glpk])
def reader(request):
    return request.param


@pytest.fixture(params=[".lp", ".mps"])
def optimum(request, reader, tmp_path):
    """What another solver finds for a written problem; None if there is no optimum."""

    def solve(problem):
        problem.write(path := tmp_path / f"model{request.param}")
        return reader(path)

    return solve


def separable_program(seed):
    """A problem whose optimum is known, since each variable is held by rows of its own."""
    rng = np.random.default_rng(seed)
    best = objective = rng.choice([0.0, -7.25, 1 / 3])
    rules = []
    for name in rng.choice(AWKWARD, rng.integers(1, 6)):
        low, width = rng.integers(-9, 6) - 0.5, rng.integers(1, 7)
        kind = rng.choice(["real", "integer", "binary"])
        low, high = (-0.5, 1.5) if kind == "binary" else (low, low + width)
        has_lower, has_upper = rng.random(2) < 0.5
        x = fc.Variable(
            name=name,
            lower=low if has_lower else None,
            upper=high if has_upper else None,
            integer=kind == "integer",
            binary=kind == "binary",
        )
        one, cost = fc.Variable(name=name, lower=1, upper=1), rng.choice([0.0, rng.normal()])
        sides = [x >= low * one] * (not has_lower) + [x / 4 <= high / 4 * one] * (not has_upper)
        rules += [rule.named(rng.choice(AWKWARD)) for rule in sides]
        inset = 0.0 if kind == "real" else 0.5
        objective = objective + cost * x + 0.0 * one
        best += min(cost * (low + inset), cost * (high - inset))
    return fc.Problem(objective, rules), best


def test_random_programs(optimum):
    for seed in range(N_PROGRAMS):
        problem, best = separable_program(seed)
        assert optimum(problem) == pytest.approx(best, abs=1e-6), seed


def test_every_awkward_name_on_a_variable_and_on_a_row(optimum):
    xs = [fc.Variable(name=name, integer=True, upper=9) for name in AWKWARD]
    slack = fc.Variable(lower=0, upper=0.5)
    rules = [(x + slack >= -2).named(name) for x, name in zip(xs, AWKWARD, strict=True)]
    assert optimum(fc.Problem(sum(xs), rules)) == pytest.approx(-2 * len(xs))


def test_no_objective_no_rows_and_empty_rows(optimum):
    x = fc.Variable(2, "x", lower=-3, upper=-1)
    assert optimum(fc.Problem(0, [x.sum() <= -3])) == 0
    assert optimum(fc.Problem(5, [x.sum() <= -3])) == 5
    assert optimum(fc.Problem(x.sum() - 4)) == -10
    assert optimum(fc.Problem(x.sum(), [np.array([[0, 0], [1, 1]]) @ x >= [-1, -5]])) == -5
    assert optimum(fc.Problem(x.sum(), [0 * x[0] >= 1])) is None
    assert optimum(fc.Problem(x.sum(), [x[0] >= 0])) is None


def test_losses_over_long_rows(optimum):
    rng = np.random.default_rng(0)
    x, X, y = fc.Variable(30, "x"), rng.normal(size=(40, 30)), rng.normal(size=40)
    problem = fc.Problem(fc.pinball(y - X @ x, 0.3).sum() + abs(x).sum(), [abs(x).max() <= 0.1])
    assert optimum(problem) == pytest.approx(problem.solve("highs").objective)


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "name",
    [
        *("problem.lp", "problem.mps", "model.json", "summary.md", "plot.jpg", "plot.png"),
        *("plot.pdf", "plot.svg", "predictions.csv", "predictions.parquet"),
    ],
)
def test_a_file_that_is_a_little_too_large_leaves_the_old_one(name, tmp_path, capsys):
    rng = np.random.default_rng(0)
    X, y, x = rng.normal(size=(30, 2)), rng.normal(size=30), fc.Variable(2)
    model, saved, rows = fc.fit(X, y, backend="highs"), tmp_path / "fit.json", tmp_path / "rows.csv"
    model.save(saved)
    np.savetxt(rows, X, delimiter=",", header="x1,x2", comments="")

    def predict(path):
        if main(["predict", str(saved), str(rows), "--output", str(path)]):
            raise fc.InputError(capsys.readouterr().err)

    write = {
        "problem": fc.Problem(abs(y - X @ x).sum()).write,
        "model": model.save,
        "summary": model.summary().write,
        "plot": lambda path: model.plot(file=path),
        "predictions": predict,
    }[name.partition(".")[0]]
    write(path := tmp_path / name)
    limit = path.stat().st_size - 20
    path.write_text("old")
    with pytest.raises(fc.InputError, match="Cannot write"), files_of_at_most(limit):
        write(path)
    assert path.read_text() == "old"
    assert set(tmp_path.iterdir()) == {path, saved, rows}
