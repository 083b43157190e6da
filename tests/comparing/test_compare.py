import csv
import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose

import fitcore as fc
from fitcore.cli import main
from fitcore.form.losses import Piecewise
from fitcore.solve.backend import Answer
from fitcore.solve.registry import backend_class

Highs = backend_class("highs")
QUICK = {"repeats": 1, "bare": False}
ODD_NAME = "<b>x</b>"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses signals")


class Faulty(Highs):
    def solve(self, form, controls):
        answer = super().solve(form, controls)
        answer.point.x = answer.point.x + 0.5
        return answer


class Denying(Highs):
    def solve(self, form, controls):
        return Answer("infeasible")


class Crashing(Highs):
    def solve(self, form, controls):
        os.write(1, b"=out of <i>licences</i>\n")
        os._exit(7)


class Raising(Highs):
    def solve(self, form, controls):
        raise ZeroDivisionError("no pivot")


class Hanging(Highs):
    """Like CBC, it leaves the work to a program of its own."""

    def solve(self, form, controls):
        program = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(120)"])
        Path(os.environ["PID_FILE"]).write_text(f"{os.getpid()} {program.pid}")
        program.wait()


class Chatty(Highs):
    def solve(self, form, controls):
        print("iteration 1\n" * 10_000, flush=True)
        return super().solve(form, controls)


@pytest.fixture(scope="module")
def pid_file(tmp_path_factory):
    """Registers the plug-ins above, and gives the file where the hanging one signs in."""
    path = tmp_path_factory.mktemp("hanging") / "pids"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PID_FILE", str(path))
        patch.setattr("fitcore.solve.registry._registered", {})
        for plugin in (Faulty, Denying, Crashing, Raising, Hanging, Chatty):
            fc.register_backend(plugin.__name__, plugin)
        yield path


@pytest.fixture(scope="module")
def troubled(pid_file):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(41, 3)), columns=[ODD_NAME, "=1+1|*a*", "y"])
    names = "chatty,faulty,denying,crashing,raising,hanging,gurobi,highs:simplex"
    return fc.compare(table, "y", backends=names, time_limit=2, repeats=2, train_rows=31)


def all_have_ended(pids):
    for _ in range(100):
        listing = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True)
        if all(state.startswith(b"Z") for state in listing.stdout.split()):
            return True
        time.sleep(0.05)
    return False


def test_each_failure_is_reported_as_what_it_is(troubled):
    assert {entry.backend: entry.status for entry in troubled.results} == {
        "chatty": "optimal",
        "faulty": "wrong",
        "denying": "wrong",
        "crashing": "crashed",
        "raising": "crashed",
        "hanging": "timed_out",
        "gurobi": "unsupported",
        "highs:simplex": "optimal",
    }
    assert (troubled.agree, troubled.exit_status) == (False, 1)
    assert "exit status 7" in troubled["crashing"].message
    assert "licences" in troubled["crashing"].message
    assert "ZeroDivisionError: no pivot" in troubled["raising"].message
    assert "faulty and denying are wrong" in str(troubled)
    assert f'backend = "{troubled.fastest}"' in str(troubled)
    assert troubled["faulty"].unpolished.objective > 1.01 * troubled["chatty"].objective


@posix_only
def test_a_hanging_solver_is_killed_with_its_program(troubled, pid_file):
    assert all_have_ended(pid_file.read_text().split())


@posix_only
def test_an_interrupt_leaves_no_process_behind(pid_file, monkeypatch, tmp_path):
    signed = tmp_path / "pids"
    monkeypatch.setenv("PID_FILE", str(signed))
    is_over = threading.Event()

    def interrupt():
        while not is_over.wait(0.05):
            if signed.exists() and signed.read_text():
                return signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return None

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fc.compare(np.eye(3), [1.0, 2, 3], backends="hanging")
    finally:
        is_over.set()
        signal.signal(signal.SIGINT, previous)
    assert all_have_ended(signed.read_text().split())


def test_an_entry_holds_what_was_measured(troubled):
    entry = troubled["highs:simplex"]
    assert troubled.verdict.is_unique
    assert entry.certificate.passed
    assert entry.difference < 1e-9
    assert entry.objective == pytest.approx(entry.model.objective)
    assert (entry.train.rows, entry.test.rows, len(entry.timings)) == (31, 10, 2)
    assert (entry.unpolished.status, entry.bare.status) == ("unpolished", "optimal")
    assert entry.bare.objective == pytest.approx(entry.objective)
    assert entry.peak_bytes is None or 1e7 < entry.peak_bytes < 1e9


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_stands_alone_and_keeps_text_as_text(troubled, tmp_path):
    troubled.write(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    page = Page(text)
    assert page.texts.count(ODD_NAME) == 2  # in the table and in the chart
    assert any("<i>licences</i>" in text for text in page.texts)
    assert "svg" in page.tags
    assert not page.tags & {"b", "script", "link", "img"}
    assert troubled._repr_html_() in text


def test_the_page_takes_any_name_and_leaves_matplotlib_as_it_was(troubled):
    names = ("$\\frac$", "日本語", "</svg>\x1b")
    with matplotlib.rc_context({"text.usetex": True}):
        before = dict(dict.items(matplotlib.rcParams))
        with warnings.catch_warnings(action="error"):
            text = replace(troubled, names=names)._repr_html_()
        assert dict(dict.items(matplotlib.rcParams)) == before
    assert [Page(text).texts.count(name) for name in (*names[:2], r"</svg>\x1b")] == [2, 2, 2]
    assert text.count("<style") == 1  # a chart's own would apply to a whole notebook


def test_markdown_keeps_text_as_text(troubled, tmp_path):
    troubled.write(tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text("utf-8")
    page = Page(MarkdownIt().enable("table").render(text))
    assert {ODD_NAME, "=1+1|*a*"} <= set(page.texts)
    assert "table" in page.tags


def test_json_and_csv_hold_the_same_numbers(troubled, tmp_path):
    troubled.write(tmp_path / "report.json")
    troubled.write(tmp_path / "report.csv")
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text("utf-8").splitlines()))
    assert [row["status"] for row in rows] == [result["status"] for result in results]
    assert float(rows[0][f"value[{ODD_NAME}]"]) == results[0]["coefficients"][ODD_NAME]
    assert float(rows[0]["seconds"]) == results[0]["seconds"] == troubled.results[0].seconds
    assert not any(cell.startswith("=") for row in rows for cell in (*row, *row.values()))


def test_a_report_needs_a_known_ending(troubled, tmp_path):
    with pytest.raises(fc.InputError, match=r"\.html, \.json"):
        troubled.write(tmp_path / "report.pdf")


def test_five_backends_agree_on_the_cancer_data(proben1, capsys):
    flags = ["--json", "--repeats", "1", "--no-bare", "--backends", "pulp,scip,highs,cvxpy,native"]
    assert main(["compare", str(proben1 / "cancer1.dt"), *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["agree"], report["kind"], report["unique"]) == (True, "same", True)
    values = [[r["intercept"], *r["coefficients"].values()] for r in report["results"]]
    assert np.ptp(values, axis=0).max() < 1e-9
    assert len({result["test"]["correct"] for result in report["results"]}) == 1


def test_tied_medians_agree_and_are_called_not_unique():
    X, y = np.repeat([0.0, 1.0], 4)[:, None], [1.0, 2, 3, 10, 5, 6, 8, 9]
    comparison = fc.compare(X, y, backends=["highs", "highs:simplex"], **QUICK)
    assert (comparison.agree, comparison.verdict.is_unique) == (True, False)
    assert "not unique" in str(comparison)


def test_a_problem_is_compared_in_its_own_variables():
    centre, error = fc.Variable(name="centre"), fc.Variable(3, name="error")
    problem = fc.Problem(error.sum(), [abs(centre - np.array([1.0, 2, 7])) <= error])
    comparison = fc.compare(problem, backends=["highs", "pulp"], repeats=1)
    assert comparison.verdict.kind == "same"
    assert comparison.names == ("centre", "error[0]", "error[1]", "error[2]")
    assert_allclose(comparison["pulp"].bare.values, [2, 1, 0, 5], atol=1e-12)


def test_local_functions_and_losses_reach_the_worker(monkeypatch):
    monkeypatch.setitem(fc.fitting.families.FAMILIES, "lopsided", None)
    fc.register_loss("lopsided", Piecewise(-1.0, 3.0))
    limit = 2.0
    keywords = {"loss": "lopsided", "intercept": False, "constraints": lambda c: [c <= limit]}
    (entry,) = fc.compare(np.eye(2), [1.0, 5], backends="highs", **keywords, **QUICK).results
    assert_allclose(entry.values, [1, 2])
    assert entry.objective == pytest.approx(4.5)


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import fitcore as fc\n"
        "from fitcore_backends.highs import Highs\n"
        "class Mine(Highs): pass\n"
        "fc.register_backend('mine', Mine)\n"
        "print(fc.compare([[0], [1]], [1, 3], backends=['mine'], repeats=1).results[0].status)\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "optimal\n"


def test_a_verbose_solver_keeps_off_standard_output(pid_file, capfd):
    fc.compare(np.eye(2), [1.0, 2], backends="chatty", verbose=True, **QUICK)
    printed = capfd.readouterr()
    assert not printed.out and "iteration 1" in printed.err


def test_the_command_says_that_rules_contradict(tmp_path, capsys):
    (tmp_path / "data.csv").write_text("x,y\n0,1\n1,3\n2,4\n")
    flags = ["--target", "y", "--constraint", "x >= 1", "--constraint", "x <= 0"]
    flags += ["--backends", "highs", "--report", str(tmp_path / "report.html")]
    assert main(["compare", str(tmp_path / "data.csv"), *flags]) == 3
    assert "the problem is infeasible" in capsys.readouterr().out
    assert "infeasible" in Page((tmp_path / "report.html").read_text("utf-8")).texts


def test_no_usable_backend_is_not_agreement():
    comparison = fc.compare(np.eye(2), [1.0, 2], backends=["hihgs"])
    assert (comparison.agree, comparison.exit_status, comparison.fastest) == (False, 2, None)
    assert "Did you mean 'highs'?" in str(comparison)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"backend": "highs"}, "backends="),
        ({"backends": []}, "must list names"),
        ({"repeats": 0}, "repeats"),
        ({"time_limit": -1}, "time_limit"),
        ({"options": {"presolve": "off"}}, "one solver"),
        ({"quantile": 0.9}, "quantile applies"),
        ({"constraints": "x9 >= 0"}, "x9"),
        ({"constraints": lambda coef, lock=threading.Lock(): [coef >= 0]}, "own process"),  # noqa: B008
    ],
)
def test_bad_calls_are_refused_before_any_process_starts(keywords, cause, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(fc.InputError, match=cause):
        fc.compare(np.eye(2), [1.0, 2], **keywords)
