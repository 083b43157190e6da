"""What a continuous fit does with its time limit. The clock here is simulated."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

import fitcore as fc
from benchmarks.program_files import problem_from
from fitcore.form import clock
from fitcore.solve import registry
from fitcore.strategies import cutting_planes
from fitcore_backends.highs import Highs
from fitcore_backends.native import proximal_newton

LEVELS = np.arange(1, 20) / 20


class Clock:
    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds


@pytest.fixture
def time(monkeypatch):
    """A clock that stands still until a test moves it."""
    monkeypatch.setattr(clock, "monotonic", simulated := Clock())
    monkeypatch.setattr(clock, "_loading_seconds", 0.0)
    return simulated


def table(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X, 10 + 3 * X[:, 0] + rng.normal(size=n_rows)


def pinball(y, fitted):
    residuals = y[:, None] - fitted
    return np.maximum(LEVELS * residuals, (LEVELS - 1) * residuals).mean(axis=0).sum()


def fit_levels(X, y, **keywords):
    return fc.fit(X, y, loss="quantile", quantile=LEVELS, **keywords)


def test_unfinished_quantiles_are_no_worse_than_the_intercepts_alone():
    X, y = table(3000, 8)
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fit_levels(X, y, noncrossing=True, time_limit=1e-9)
    fitted = model.predict(X)
    assert model.status == "time_limit" and (np.diff(fitted) >= -1e-12).all()
    assert pinball(y, fitted) <= pinball(y, np.quantile(y, LEVELS)) * (1 + 1e-12)


def test_separate_quantiles_are_repaired_when_the_joint_fit_runs_out_of_time(time, monkeypatch):
    X, y = table(400, 8)
    apart = fit_levels(X, y).predict(X)
    assert (np.diff(apart) < -1e-6).any()

    def late_solve(form, settings, *rest, **more):
        if form.n_variables > 9:
            time.seconds = settings.deadline + 0.01
        return solve(form, settings, *rest, **more)

    solve = fc.fitting.quantiles.solve
    monkeypatch.setattr(fc.fitting.quantiles, "solve", late_solve)
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fit_levels(X, y, noncrossing=True, time_limit=60)
    fitted = model.predict(X)
    assert (np.diff(fitted) >= -1e-12).all()
    assert pinball(y, fitted) < 1.02 * pinball(y, apart) and model.gap < 0.02


@pytest.mark.parametrize("loss", ["absolute", "squared", "huber"])
def test_a_factorisation_that_would_overrun_is_not_begun(time, monkeypatch, loss):
    monkeypatch.setattr(clock, "_operations_per_second", lambda: 1e6)
    X, y = table(900, 700)
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(X, y, loss=loss, delta=1.0 if loss == "huber" else None, time_limit=1)
    assert model.route.rows < 900 or model.route.columns < 700
    assert np.abs(y - model.predict(X)).mean() < 0.5 * np.abs(y - np.median(y)).mean()


def test_loading_a_backend_does_not_use_up_the_limit(time, monkeypatch):
    def load():
        time.seconds += 100.0
        return Highs

    monkeypatch.setitem(registry._entry_points(), "late", SimpleNamespace(load=load))
    assert fc.fit(*table(50, 3), backend="late", time_limit=30).status == "optimal"
    assert time.seconds >= 100.0


def test_the_search_for_a_conflict_keeps_the_deadline(programs, time, monkeypatch):
    def ticking():
        time.seconds += 0.05
        return time.seconds

    problem, _ = problem_from(programs / "cplex1.npz")
    monkeypatch.setattr(clock, "monotonic", ticking)
    with pytest.raises(fc.InfeasibleError):
        problem.solve(time_limit=10)
    assert time.seconds < 11


def test_a_point_on_a_simplex_is_found_with_no_time_to_solve():
    X, y = table(300, 200)
    rules = ["coef >= 0", "sum(coef) == 1"]
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(X, y, loss="squared", constraints=rules, time_limit=1e-9)
    assert model.coef.min() >= 0.0 and model.coef.sum() == pytest.approx(1.0)
    assert model.objective <= 0.5 * np.var(y - X.mean(axis=1)) * (1 + 1e-9)


def test_tangents_that_would_overrun_are_not_built(time, monkeypatch):
    def envelope(block, *rest):
        time.seconds += block.n_rows / 100
        return build(block, *rest)

    build = cutting_planes._envelope
    monkeypatch.setattr(cutting_planes, "_envelope", envelope)
    monkeypatch.setattr(cutting_planes, "_ENTRIES_TO_TIME", 1000)
    X, y = table(200, 100)
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        fc.fit(X, y, loss="squared", constraints=["sum(coef) == 1"], backend="highs", time_limit=1)
    assert time.seconds < 1.0


def test_the_method_of_multipliers_stops_between_rounds(time, monkeypatch):
    def follow_path(*arguments):
        yield from follow(*arguments)
        time.seconds += 0.4

    follow = proximal_newton.follow_path
    monkeypatch.setattr(proximal_newton, "follow_path", follow_path)
    rng = np.random.default_rng(0)
    X = sparse.random_array((4000, 1600), density=0.005, rng=rng, format="csr")
    y = X @ rng.normal(size=1600) + rng.normal(size=4000) > 0
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(X, y, loss="hinge", l2=1e-4, backend="native", time_limit=1)
    assert time.seconds < 2.0 and model.objective < 0.9
