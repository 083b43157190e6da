import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fitcore as fc
from fitcore import read_table
from fitcore.cli import main
from tests.published import CANCER1

ENGEL = "fit engel.csv --target foodexp"


def test_the_published_tumour_classifier(cli, proben1, backend):
    command = f"fit {proben1}/cancer1.dt --backend {backend}"
    text = cli(command)
    assert "328/350 = 93.71%" in text.out and "336/349 = 96.28%" in text.out
    assert "1.40729 - 0.140141" in text.out and not text.err
    result = cli(command + " --json").json
    found = [result["intercept"], *result["coefficients"].values()]
    np.testing.assert_allclose(found, CANCER1, rtol=0, atol=1e-9)
    assert (result["status"], result["backend"]) == ("optimal", backend)
    assert (result["train"]["correct"], result["test"]["rows"]) == (328, 349)
    assert result["certificate"]["passed"]


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--loss huber --delta 2 --l1 0.1 --l2 1,2,3 --standardize",
         {"loss": "huber", "delta": 2, "l1": 0.1, "l2": [1, 2, 3], "standardize": True}),
        ("--features Air.Flow --features Water.Temp --pairs --no-intercept --train-rows 15",
         {"features": ["Air.Flow", "Water.Temp"], "pairs": True, "intercept": False,
          "train_rows": 15}),
        ("--weights Air.Flow --offset Water.Temp --no-reduce",
         {"weights": "Air.Flow", "offset": "Water.Temp", "reduce": False}),
        ("--drop Acid.Conc. --loss quantile --quantile 0.3,0.4 --noncrossing",
         {"drop": "Acid.Conc.", "loss": "quantile", "quantile": [0.3, 0.4], "noncrossing": True}),
        ("--constraint 'coef >= 0' --constraint 'sum(coef) <= 1'",
         {"constraints": ["coef >= 0", "sum(coef) <= 1"]}),
        ("--max-features 2 --keep Acid.Conc.", {"max_features": 2, "keep": ["Acid.Conc."]}),
    ],
)  # fmt: skip
def test_flags_mirror_keywords(cli, flags, keywords):
    result = cli(f"fit stackloss.csv --target stack.loss --backend highs --json {flags}").json
    model = fc.fit(read_table("stackloss.csv"), "stack.loss", backend="highs", **keywords)
    assert result["coefficients"] == dict(
        zip(model.feature_names, model.coef.T.tolist(), strict=True)
    )
    assert result["objective"] == model.objective


def test_standard_errors_match_quantreg(cli):
    errors = cli(f"{ENGEL} --se ker --json --table table.csv").json["errors"]
    np.testing.assert_allclose(errors["std_error"], [30.215315852779362, 0.0373170354527435], 1e-6)
    assert Path("table.csv").read_text().startswith("term,estimate,std_error")
    assert "4 clusters" in cli("fit wages.csv --target wage --loss squared --clusters region").out
    assert "5 replicates, seed 3" in cli(f"{ENGEL} --se bootstrap --replicates 5 --seed 3").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,y\n1,2\nNaN,3\n4,4\n", "1 in a; the first is at line 3 of bad.csv"),
        ("a,y\n1,2\n2,inf\n4,4\n", "y is infinite at line 3 of bad.csv"),
        ("a,y\n1,2\n2,3\n4,4,5\n5,6\n", "line 4 of bad.csv has 3"),
        ("a,y\n", "no rows"),
    ],
)
def test_bad_data_is_named(cli, content, message):
    Path("bad.csv").write_text(content)
    outcome = cli("fit bad.csv --target y", status=2)
    assert message in outcome.err and outcome.err.count("\n") == 1 and not outcome.out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{ENGEL} --loss quantile --quantile 1.5", 2, "quantile must be strictly between 0 and 1"),
        (f"{ENGEL} --quantile half", 2, "--quantile: expected a number"),
        (f"{ENGEL} --bakend scip", 2, "Did you mean '--backend'?"),
        (f"{ENGEL} --backend hihgs", 2, "Did you mean 'highs'?"),
        (f"{ENGEL} --backend highs --option presolve", 2, "NAME=VALUE"),
        (f"{ENGEL} --features a b", 2, "Separate a list with commas"),
        (f"{ENGEL} --se nidd --save model.json", 2, "Did you mean 'nid'?"),
        (f"{ENGEL} --plot a.png --plot-kind pairs --save model.json", 2, "needs a fit with pairs"),
        (f"{ENGEL} --plot a.docx --save model.json", 2, "A plot is written as .png"),
        (f"{ENGEL} --save ./engel.csv", 2, "this command reads it"),
        (f"{ENGEL} --save a.csv --table a.csv", 2, "two outputs"),
        ("fit absent.csv --save absent/model.json", 2, "there is no folder"),
        ("fit absent.csv", 2, "Cannot read absent.csv"),
        ("fit engel.csv", 2, "--target. The columns are income, foodexp"),
        ("fit", 2, "Name the data file"),
        ("fitt", 2, "Did you mean 'fit'?"),
        (f"{ENGEL} --constraint 'income >= 1' --constraint 'income <= 0'", 3, "income >= 1"),
    ],
)
def test_mistakes_get_one_message_and_write_nothing(cli, line, status, message):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    outcome = cli(line, status)
    assert outcome.err.startswith("fitcore: error: ") and message in outcome.err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_a_warning_is_one_line_on_standard_error(cli):
    Path("gaps.csv").write_text("a,y\n1,2\n,3\n4,4\n5,7\n")
    outcome = cli("fit gaps.csv --target y --missing drop --json")
    assert outcome.err == "fitcore: warning: Dropped 1 of 4 rows with missing cells: 1 in a.\n"
    assert outcome.json["train"]["rows"] == 3


def test_solvers_speak_only_when_asked_and_never_into_the_result(cli):
    command = f"{ENGEL} --backend highs --option presolve=on --option random_seed=3 --json"
    assert not cli(command).err
    outcome = cli(command + " --verbose")
    assert "HiGHS" in outcome.err and outcome.json["status"] == "optimal"


@pytest.mark.parametrize("command", ["", "fit", "predict", "path", "backends"])
def test_help_has_examples(cli, command):
    assert "examples:\n  fitcore " in cli(f"{command} --help").out


def test_version(cli):
    from importlib.metadata import version

    assert cli("--version").out == f"fitcore {version('fitcore')}\n"


def test_ctrl_c(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("fitcore.cli.fit.fit", interrupt)
    assert cli(ENGEL, status=130).err == "fitcore: interrupted\n"


def test_an_ascii_terminal(cli, monkeypatch):
    Path("names.csv").write_text("größe,y\n1,2\n2,5\n4,4\n5,7\n", encoding="utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert main(["fit", "names.csv", "--target", "y"]) == 0
    assert rb"*gr\xf6\xdfe" in terminal.buffer.getvalue()


def test_a_small_fit_imports_little_and_survives_a_closed_pipe(cli):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-X", "importtime", "-m", "fitcore", *ENGEL.split()]
    run = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert run.returncode == 141
    assert all(line.startswith("import time:") for line in run.stderr.splitlines())
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "highspy" in imported
    assert not imported & {"numba", "cvxpy", "pulp", "pandas", "matplotlib", "joblib", "formulaic"}


def test_a_limit_exits_with_4_and_a_gap_with_0(cli, tmp_path):
    search = "fit tumours.csv --target class --loss logistic --max-features 3 --json"
    assert cli(f"{search} --time-limit 1e-9 --save late.json", 4).json["status"] == "time_limit"
    assert (tmp_path / "late.json").exists()
    assert cli(f"{search} --gap 0.6").json["status"] == "within_gap"
    (tmp_path / "fitcore.toml").write_text("gap = 0.6\n")
    assert cli(search).json["status"] == "within_gap"


def test_a_failure_is_json_too(cli):
    rules = "--constraint 'income >= 1' --constraint 'income <= 0'"
    failure = cli(f"fit engel.csv --target foodexp {rules} --json", 3).json
    assert (failure["status"], failure["error"]) == ("infeasible", "InfeasibleError")
    assert sorted(failure["conflict"]) == ["income <= 0", "income >= 1"]
    failure = cli("fit engel.csv --tagret foodexp --json", 2).json
    assert (failure["status"], failure["exit_status"]) == ("error", 2)
    assert "--target" in failure["message"]


@pytest.mark.parametrize(
    ("columns", "flags", "backend"),
    [(20, "", "highs"), (20, "--no-reduce", "native"), (60, "", "native")],
)
def test_one_long_fit_starts_the_compiler_only_if_that_pays(cli, columns, flags, backend):
    table = np.random.default_rng(0).normal(size=(6000, columns))
    np.savetxt("long.csv", table, "%.4f", ",", header=",".join(f"c{k}" for k in range(columns)))
    assert cli(f"fit long.csv --target c0 --json {flags}").json["backend"] == backend
