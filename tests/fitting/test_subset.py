from contextlib import suppress
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import fitcore as fc

HITTERS = {
    1: ("CRBI", 36179679.2550418),
    3: ("Hits CRBI PutOuts", 29249296.8558674),
    6: ("AtBat Hits Walks CRBI Division PutOuts", 26194903.9275952),
    8: ("AtBat Hits Walks CHmRun CRuns CWalks Division PutOuts", 25136929.9389601),
}
KINDS = {
    "absolute": {},
    "quantile": {"loss": "quantile", "quantile": 0.8, "l1": 0.02},
    "minimax": {"loss": "minimax"},
    "squared": {"loss": "squared"},
    "ridge": {"loss": "squared", "l2": 0.3, "standardize": True},
    "signed": {"loss": "squared", "constraints": "coef >= 0"},
    "ruled": {"constraints": ["sum(abs(coef)) <= 3", "abs(residual) <= 4"]},
    "huber": {"loss": "huber", "delta": 0.7},
    "logistic": {"loss": "logistic"},
    "poisson": {"loss": "poisson"},
}


def correlated(seed, n_rows=30, n_columns=5, loss=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1))
    y = 0.4 * X @ rng.normal(size=n_columns) + rng.normal(size=n_rows)
    y = {"logistic": y > 0, "poisson": np.round(np.abs(y))}.get(loss, y)
    return X * 10.0 ** rng.integers(-2, 3, n_columns), y


def exhaustive(X, y, size, **keywords):
    objectives = []
    for columns in combinations(range(X.shape[1]), size):
        with suppress(fc.InfeasibleError):
            objectives.append(fc.fit(X[:, list(columns)], y, **keywords).objective)
    return min(objectives)


def least_squares(X, y):
    design = np.column_stack((np.ones(len(y)), X))
    return np.mean((y - design @ np.linalg.lstsq(design, y, rcond=None)[0]) ** 2) / 2


@pytest.mark.parametrize(
    ("backend", "kind"),
    [
        *product(["native", "highs"], KINDS),
        *product(["scip", "pulp", "cvxpy"], ["ruled", "signed"]),
        ("pulp", "minimax"),
        ("scip", "huber"),
        ("scip", "logistic"),
    ],
)
def test_matches_exhaustive_search(backend, kind):
    X, y = correlated(list(KINDS).index(kind), loss=kind)
    keywords = KINDS[kind] | {"weights": 1.0 + np.arange(30) % 3}
    model = fc.fit(X, y, max_features=2, backend=backend, **keywords)
    assert model.objective == pytest.approx(exhaustive(X, y, 2, **keywords), rel=1e-8)
    assert (model.status, model.backend) == ("optimal", backend)
    assert np.count_nonzero(model.coef) == len(model.selected) <= 2
    assert model.gap < 1e-5


@pytest.mark.parametrize(("seed", "size"), [(30, 3), (45, 2), (75, 1)])
def test_no_cut_of_scip_removes_the_best_subset(seed, size):
    X, y = correlated(seed)
    keywords = KINDS["ruled"] | {"weights": 1.0 + np.arange(30) % 3}
    model = fc.fit(X, y, max_features=size, backend="scip", **keywords)
    assert model.objective == pytest.approx(exhaustive(X, y, size, **keywords), rel=1e-8)


@pytest.mark.parametrize("seed", range(24))
def test_least_squares_with_dependent_or_too_many_columns(seed):
    X, y = correlated(seed, n_rows=(40, 8)[seed % 2], n_columns=10)
    if seed % 3:
        X[:, 3], X[:, 5], X[:, 8] = X[:, 0], 7.0, X[:, 1] - X[:, 2]
    size = 1 + seed % 5
    best = min(least_squares(X[:, columns], y) for columns in combinations(range(10), size))
    model = fc.fit(X, y, loss="squared", max_features=size)
    assert model.objective == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("name", ["auto", "scip"])
def test_absolute_loss_with_more_columns_than_rows(name):
    X, y = correlated(1, n_rows=6, n_columns=8)
    model = fc.fit(X, y, max_features=2, backend=name)
    assert model.objective == pytest.approx(exhaustive(X, y, 2))


def test_a_backend_that_needs_bounds_refuses_to_guess_them():
    X, y = correlated(1)
    X[:, 1] = X[:, 0]
    with pytest.raises(fc.UnsupportedError, match=r"x1 has none.*auto"):
        fc.fit(X, y, max_features=2, backend="highs")


@pytest.mark.parametrize("size", HITTERS)
def test_hitters(tables, size):
    table = pd.read_csv(tables / "Hitters.csv").dropna()
    table = table.drop(columns="rownames", errors="ignore")
    model = fc.fit(table, "Salary", loss="squared", max_features=size)
    assert model.selected == tuple(HITTERS[size][0].split())
    assert 2 * len(table) * model.objective == pytest.approx(HITTERS[size][1], rel=1e-10)


@pytest.mark.parametrize("unit", [1.0, 1e7])
def test_no_guessed_bound_leaks_or_cuts(backend, unit):
    y = np.array([5.0, 3.0, 2.0]) * unit
    model = fc.fit(np.eye(3), y, intercept=False, max_features=1, backend=backend)
    assert model.coef == pytest.approx([5 * unit, 0, 0], abs=0)


def test_sparse_weights_that_sum_to_one(backend):
    rules = ["coef >= 0", "sum(coef) == 1"]
    keywords = {"loss": "squared", "intercept": False, "constraints": rules, "backend": backend}
    model = fc.fit(np.eye(3), [0.5, 0.3, 0.2], max_features=2, **keywords)
    assert model.coef == pytest.approx([0.6, 0.4, 0], abs=1e-12)


@pytest.mark.parametrize(
    ("name", "loss"), [("auto", "squared"), ("auto", "absolute"), ("highs", "absolute")]
)
def test_a_category_is_one_feature_and_features_can_be_kept(name, loss):
    X, noise = correlated(3, n_rows=40, n_columns=3)
    level = np.arange(40) % 4
    table = pd.DataFrame(X, columns=list("abc")).assign(region=np.array(list("nesw"))[level])
    table["y"] = noise + 20.0 * level
    keywords = {"loss": loss, "backend": name}
    model = fc.fit(table, "y", max_features=1, **keywords)
    assert (model.selected, np.count_nonzero(model.coef)) == (("region",), 3)
    model = fc.fit(table, "y", max_features=2, keep="c", **keywords)
    assert model.selected == ("c", "region")
    assert model.objective == pytest.approx(fc.fit(table, "y ~ c + region", loss=loss).objective)
    assert fc.fit(table, "y", max_features=1, keep=["b"], **keywords).selected == ("b",)
    assert fc.fit(table, "y", max_features=0, **keywords).selected == ()


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_perfect_fit_does_not_try_every_tie(loss):
    X, _ = correlated(0, n_rows=80, n_columns=40)
    model = fc.fit(X, X[:, 3] - 2 * X[:, 9], loss=loss, max_features=12, time_limit=30)
    assert (model.status, model.selected) == ("optimal", ("x4", "x10"))


@pytest.mark.parametrize("name", ["auto", "highs"])
def test_rules_that_need_more_features(name):
    rules = ["coef <= 0.4", "x1 >= -3", "sum(coef) == 1"]
    with pytest.raises(fc.InfeasibleError, match="with max_features=2") as caught:
        fc.fit(*correlated(0), constraints=rules, max_features=2, backend=name)
    assert sorted(caught.value.conflict) == ["coef <= 0.4", "max_features=2", "sum(coef) == 1"]


def test_separation_matters_only_in_the_best_subset():
    X, y = correlated(2, n_rows=14, n_columns=12, loss="logistic")
    model = fc.fit(X, y, loss="logistic", max_features=1)
    assert model.objective == pytest.approx(exhaustive(X, y, 1, loss="logistic"))
    with pytest.raises(fc.UnboundedError) as caught:
        fc.fit(X, X[:, 4] > 0, loss="logistic", max_features=1)
    assert caught.value.variables == ["x5"]


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_time_limit_gives_a_feasible_fit_and_its_gap(backend, loss):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 60)), rng.normal(size=200)
    fc.fit(X[:, :2], y, loss=loss, backend=backend)  # loading the solver is not on trial
    with pytest.warns(fc.FitcoreWarning, match="time limit"):
        model = fc.fit(X, y, loss=loss, max_features=10, time_limit=0.2, backend=backend)
    assert model.status == "time_limit"
    assert np.count_nonzero(model.coef) <= 10
    assert model.objective == pytest.approx(model.train.loss)
    assert 0.01 < model.gap <= 1.0
    assert not model.certificate.passed


def test_the_choice_survives_saving(tmp_path):
    model = fc.fit(*correlated(0), max_features=2, keep="x2")
    model.save(tmp_path / "model.json")
    loaded = fc.load(tmp_path / "model.json")
    assert (loaded.selected, loaded.gap, loaded.options) == (model.selected, 0.0, model.options)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_features": -1}, "whole number"),
        ({"max_features": 2.5}, "whole number"),
        ({"keep": "x1"}, "needs max_features"),
        ({"max_features": 1, "keep": ["x1", "x2"]}, "counts them too"),
        ({"max_features": 1, "keep": "X1"}, "Did you mean 'x1'"),
        ({"max_features": 1, "loss": "quantile", "quantile": [0.2, 0.8]}, "one quantile"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(*correlated(0), **keywords)


def test_a_path_refuses():
    with pytest.raises(fc.InputError, match="max_features"):
        fc.path(*correlated(0), max_features=2)


def test_a_subset_that_separates_the_classes_needs_no_bounds(backend):
    X = np.random.default_rng(0).normal(size=(40, 6))
    model = fc.fit(X, X[:, 0] > 2 * X[:, 3], loss="hinge", max_features=2, backend=backend)
    assert (model.selected, model.status) == (("x1", "x4"), "optimal")
    assert model.objective == pytest.approx(0, abs=1e-12)


def test_narrow_columns_far_from_zero_under_a_rule_on_every_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5))
    y = X @ rng.normal(size=5) + rng.normal(size=40)
    keywords = {"loss": "squared", "constraints": "abs(residual) <= 4", "max_features": 2}
    plain, shifted = (fc.fit(table, y, **keywords) for table in (X, 1e-4 * X + 1e4))
    assert shifted.selected == plain.selected
    assert shifted.objective == pytest.approx(plain.objective, rel=1e-6)
