import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import fitcore as fc
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.options import request
from fitcore.fitting.training import training_rows
from fitcore.form.clock import OutOfTime
from fitcore.solve.backend import Answer, Backend, Controls
from fitcore.solve.driver import solve
from fitcore.solve.registry import _registered
from fitcore.solve.routing import Solver
from fitcore.solve.stopping import in_process
from fitcore.solve.unfinished import relaxed_bound

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses signals or fork")


def noise(seed, n_rows=40, n_columns=3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_rows)


def objective(backend, seed):
    return fc.fit(*noise(seed), backend=backend).objective


def controls(seconds):
    return Controls(seconds, False, {}, False, np.zeros(0))


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "with a space"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def slow(monkeypatch):
    """A backend that is always out of time, with no point to show for it."""

    class Slow(Backend):
        def solve(self, form, controls):
            return Answer("time_limit")

    monkeypatch.setitem(_registered, "slow", Slow)
    return "slow"


@pytest.mark.parametrize("loss", ["absolute", "minimax", "huber", "logistic", "poisson"])
def test_an_unfinished_fit_is_feasible_and_its_gap_is_honest(loss):
    X, y = noise(0)
    y = {"logistic": y > 0, "poisson": np.round(3 * np.abs(y))}.get(loss, y)
    keywords = {"loss": loss, "constraints": "x1 + x2 >= 1"}
    best = fc.fit(X, y, **keywords)
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(X, y, time_limit=1e-9, **keywords)
    assert model.status == "time_limit"
    assert model.coef[:2].sum() >= 1 - 1e-9
    assert model.objective == pytest.approx(model.train.loss)
    assert model.objective - model.gap * abs(model.objective) <= best.objective <= model.objective


@pytest.mark.parametrize("loss", ["absolute", "minimax", "huber", "logistic"])
def test_a_good_point_on_a_long_table_gets_a_close_bound(loss):
    X, y = noise(0, 50_000)
    call = request(X, y > 0 if loss == "logistic" else y, {"loss": loss})
    level = Formulation(*training_rows(call.dataset, call.options))
    best = solve(level.form, call.settings, level)
    near = best.x + 1e-3 * np.array([1, -1, 1, -1, 20])[: best.x.size]
    bound = relaxed_bound(Solver("native", call.settings), level.form, near)
    assert 0.999 * best.objective <= bound <= best.objective * (1 + 1e-9)


def test_a_search_with_no_time_at_all_does_not_pass():
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(*noise(0, 50, 12), max_features=4, time_limit=1e-9)
    assert (model.status, model.certificate.passed) == ("time_limit", False)


def test_no_feasible_point_in_time_is_an_error(slow):
    rules = ["x1 + x2 >= 1", "x1 + x2 <= 0.5"]  # but it takes a solver to say so
    with pytest.raises(fc.SolveError, match="time limit"):
        fc.fit(*noise(0), constraints=rules, backend=slow, time_limit=9)


def test_a_list_of_quantiles_and_a_path_share_the_deadline():
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(*noise(0), loss="quantile", quantile=[0.2, 0.8], time_limit=1e-9)
    assert model.status == "time_limit"
    with pytest.raises(fc.SolveError, match="time limit"):
        fc.path(*noise(0), time_limit=1e-9)


def test_a_solver_that_ignores_its_limit_is_killed(temporary):
    with pytest.raises(OutOfTime):
        in_process(partial(time.sleep, 600), controls(0.1))
    assert not list(temporary.iterdir())


def test_a_process_hands_back_its_answer_or_its_error():
    assert in_process(partial(pow, 2, 5), controls(np.inf)) == 32
    with pytest.raises(fc.SolveError, match="ZeroDivisionError"):
        in_process(partial(divmod, 1, 0), controls(np.inf))


def test_a_process_that_ends_without_an_answer_has_crashed():
    with pytest.raises(fc.SolveError, match="ended with exit status 0"):
        in_process(partial(os._exit, 0), controls(np.inf))


def test_a_process_prints_only_if_verbose(capfd):
    for verbose in (False, True):
        in_process(partial(print, "a log"), Controls(np.inf, verbose, {}, False, np.zeros(0)))
        assert capfd.readouterr().out.strip() == "a log" * verbose


def test_a_process_needs_no_absolute_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", ".")
    assert in_process(partial(pow, 2, 5), controls(np.inf)) == 32


@posix_only
def test_ctrl_c_leaves_nothing_behind(backend, temporary, capfd, monkeypatch):
    X, y = noise(0, 60, 25)
    fc.fit(X[:, :2], y, backend=backend)
    started, start = [], subprocess.Popen.__init__

    def recorded(process, *arguments, **keywords):
        started.append(process)
        start(process, *arguments, **keywords)

    monkeypatch.setattr(subprocess.Popen, "__init__", recorded)
    A, n = np.random.default_rng(0).integers(0, 100, (6, 50)), fc.Variable(50, binary=True)
    endless = partial(fc.Problem(abs(A @ n - A.sum(axis=1) // 2).sum()).solve, backend)
    if backend == "native":
        endless = partial(fc.fit, *noise(0, 200, 60), max_features=10, backend=backend)
    alarm = threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT))
    alarm.start()
    with pytest.raises(KeyboardInterrupt):
        endless(time_limit=60)
    alarm.join()
    assert all(process.returncode is not None for process in started)
    assert not [thread for thread in threading.enumerate() if thread.name == "fitcore-solver"]
    assert not list(temporary.iterdir())
    assert capfd.readouterr() == ("", "")


def test_threads(backend):
    expected = [objective("highs", seed) for seed in range(6)]
    objective(backend, 0)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(partial(objective, backend), range(6))) == pytest.approx(expected)
    assert warnings.filters == filters


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", *["fork"] * (sys.platform == "linux")])
def test_processes(method):
    names = ["highs", "scip", "pulp", *["native", "cvxpy"] * (method == "fork")]
    expected = [objective(name, 0) for name in names]
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert list(pool.map(objective, names, [0] * len(names))) == pytest.approx(expected)
