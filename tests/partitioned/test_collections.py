"""Dask frames and arrays against the same rows in memory, with Dask's threads."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fitcore as fc

pytestmark = pytest.mark.usefixtures("small_sample")
TERMS = " ~ a + b + c + shop"


def assert_same(model, expected):
    assert model.status == "optimal"
    assert model.feature_names == expected.feature_names
    assert model.objective == pytest.approx(expected.objective, rel=1e-9)


def no_computing(*_, **__):
    raise AssertionError("The rows were read.")


@pytest.mark.parametrize(
    ("target", "keywords"),
    [
        ("y", {"loss": "quantile", "quantile": 0.95}),
        ("y", {"loss": "quantile", "quantile": [0.25, 0.75]}),
        ("y", {"loss": "quantile", "quantile": [0.5, 0.502], "noncrossing": True}),
        ("y", {"loss": "minimax", "constraints": "a >= 1"}),
        ("y", {"loss": "squared", "l1": 0.1, "l2": 0.1, "standardize": True}),
        ("y", {"loss": "huber"}),
        ("y", {"loss": "epsilon_insensitive", "epsilon": 0.5}),
        ("y", {"constraints": ["sum(coef) == 1", "abs(b) <= 0.01"], "intercept": False}),
        ("sold", {"loss": "hinge", "l2": 0.01}),
        ("sold", {"loss": "squared_hinge", "positive": "no"}),
        ("sold", {"loss": "logistic", "l1": 0.01}),
        ("visits", {"loss": "poisson"}),
    ],
    ids=str,
)
def test_every_loss_with_weights_and_an_offset(sales, target, keywords):
    keywords = {**keywords, "weights": "w", "offset": "shift"}
    model = fc.fit(dd.from_pandas(sales, 3), target + TERMS, **keywords)
    expected = fc.fit(sales, target + TERMS, **keywords)
    assert_same(model, expected)
    assert model.train.rows == expected.train.rows
    assert model.train.correct == pytest.approx(expected.train.correct, abs=10)


@pytest.mark.parametrize("weights", [None, "w"])
def test_frequency_weights(sales, weights):
    sales = sales.assign(n=sales.index % 3)
    keywords = {"loss": "squared", "weights": weights}
    model = fc.fit(dd.from_pandas(sales, 3), "y" + TERMS, frequency_weights="n", **keywords)
    expected = fc.fit(sales.loc[sales.index.repeat(sales.n)], "y" + TERMS, **keywords)
    assert_same(model, expected)
    assert model.train.rows == expected.train.rows and "which stand for" in str(model.summary())


def test_any_backend(sales, backend):
    model = fc.fit(dd.from_pandas(sales, 2), "y" + TERMS, backend=backend)
    assert model.backend == backend
    assert_same(model, fc.fit(sales, "y" + TERMS))


def test_default_delta_of_a_target_that_is_mostly_tied(sales):
    sales["y"] = sales.y.where(sales.a > 1.0, 0.0).round()
    deltas = [
        fc.fit(table, "y ~ 1", loss="huber").options.delta
        for table in (sales, dd.from_pandas(sales, 3))
    ]
    assert deltas[1] == pytest.approx(deltas[0], rel=1e-9)


def test_default_delta_when_the_sample_misplaces_the_median(monkeypatch):
    monkeypatch.setattr("fitcore.fitting.scales._MOST_VALUES_FETCHED_AHEAD", 0)
    y = np.random.default_rng(0).normal(size=250_000)
    X = np.ones((y.size, 1))
    lazy = da.from_array(X, (125_000, 1)), da.from_array(y, 125_000)
    near, far = (fc.fit(*data, loss="huber", intercept=False) for data in ((X, y), lazy))
    assert far.options.delta == pytest.approx(near.options.delta, rel=1e-9)


def test_arrays_however_they_are_chunked(sales):
    X, y, w = sales[["a", "b", "c"]].to_numpy(), sales.y.to_numpy(), sales.w.to_numpy()
    lazy = da.from_array(X, (7000, 2))
    model = fc.fit(lazy, da.from_array(y, 11_000), weights=w)
    assert_same(model, fc.fit(X, y, weights=w))
    np.testing.assert_allclose(model.predict(lazy).compute(), model.predict(X))
    assert_same(fc.fit(lazy, "x1", drop="x3"), fc.fit(X, "x1", drop="x3"))


def test_series_as_target_and_pairs(sales):
    lazy = dd.from_pandas(sales, 20)
    model = fc.fit(lazy[["a", "b"]], lazy.sold, loss="logistic", pairs=True)
    assert_same(model, fc.fit(sales[["a", "b"]], sales.sold, loss="logistic", pairs=True))


def test_short_table_goes_to_the_solver_whole(sales):
    for keywords in ({"reduce": False}, {"loss": "squared", "reduce": False}, {}):
        model = fc.fit(dd.from_pandas(sales[:60], 4), "y" + TERMS, **keywords)
        assert_same(model, fc.fit(sales[:60], "y" + TERMS, **keywords))


def test_categories_keep_their_order_and_rare_levels(sales):
    sales["shop"] = pd.Categorical(sales.shop, ["west", "unused", "south", "north"])
    sales.loc[29_000, "w"] = 9
    formula = "y ~ a*shop + C(w, reference=2)"
    model = fc.fit(dd.from_pandas(sales, 3), formula, loss="squared")
    assert_same(model, fc.fit(sales, formula, loss="squared"))
    assert "w[9]" in model.feature_names


def test_missing_cells_are_dropped_even_if_they_fill_a_partition(sales):
    sales.loc[:9999, "shop"] = None
    sales.loc[25_000:25_009, "a"] = np.nan
    with pytest.warns(fc.FitcoreWarning, match="10,010 of 30,000 rows.*10,000 in shop"):
        model = fc.fit(dd.from_pandas(sales, 3), "y" + TERMS, missing="drop")
    assert_same(model, fc.fit(sales.dropna(), "y" + TERMS))


def test_a_rare_class_is_found_and_a_third_refused(sales):
    sales["hit"] = 0.0
    sales.loc[[11, 12_345, 22_222], "hit"] = 1.0
    keywords = {"loss": "logistic", "l2": 0.1}
    assert fc.fit(dd.from_pandas(sales, 3), "hit ~ a", **keywords).classes == (0, 1)
    sales.loc[12_346, "hit"] = 0.5
    with pytest.raises(fc.InputError, match="two labels"):
        fc.fit(dd.from_pandas(sales, 3), "hit ~ a", **keywords)


def test_no_optimum_is_explained(sales):
    lazy = dd.from_pandas(sales.assign(up=sales.a > 0.0), 2)
    with pytest.raises(fc.InfeasibleError, match="a \\+ b >= 3"):
        fc.fit(lazy, "y" + TERMS, constraints=["a + b >= 3", "a <= 1", "b <= 1"])
    with pytest.raises(fc.UnboundedError, match="separated"):
        fc.fit(lazy, "up ~ a + b", loss="logistic")


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ a + b", {"reduce": False}, "30,000 of the table's 30,000 rows"),
        ("y ~ a", {"train_rows": 5}, "train_rows needs every row"),
        ("y ~ a + b", {"max_features": 1}, "max_features needs every row"),
        ("y ~ a", {"constraints": "abs(residual) <= 99"}, "rule on residual"),
        ("y ~ bs(a)", {}, r"bs\(a\) takes its knots"),
        ("y ~ a", {"weights": "b"}, "cannot be negative: .* of partition"),
        ("y ~ a", {"weights": np.ones(30_000)}, "weights must be a column's name"),
        ("y ~ a", {"loss": "poisson"}, "needs counts.* at row .* of partition"),
        ("y ~ aa", {}, "no column 'aa'"),
    ],
)
def test_refusals_name_the_cause(sales, formula, keywords, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(dd.from_pandas(sales, 3), formula, **keywords)


def test_what_needs_the_rows_is_refused_without_reading_them(sales):
    from fitcore.estimators import Regressor

    lazy = dd.from_pandas(sales[["a", "b", "y"]], 3)
    model = fc.fit(lazy, "y")
    calls = {
        "path": lambda: fc.path(lazy, "y"),
        "compare": lambda: fc.compare(lazy, "y"),
        "Inference": model.standard_errors,
        "coef_range": model.coef_range,
        "plot": model.plot,
        "score": lambda: model.score(lazy),
        "estimator": lambda: Regressor().fit(lazy[["a"]], lazy.y),
        "y is a Dask collection": lambda: fc.fit(sales[["a"]], lazy.y),
    }
    for name, call in calls.items():
        with dask.config.set(scheduler=no_computing), pytest.raises(fc.FitcoreError, match=name):
            call()
    assert "30,000 rows" in str(model.summary())
    assert pickle.loads(pickle.dumps(model)).train == model.train


def test_a_table_that_changes_between_passes_is_refused(sales):
    sizes = iter(range(20_000, 0, -1))
    lazy = dd.from_map(lambda _: sales[: next(sizes)], [0], meta=sales[:0])
    with pytest.raises(fc.InputError, match="the same each time"):
        fc.fit(lazy, "y ~ a")


@pytest.mark.parametrize(
    ("target", "keywords", "method"),
    [
        ("y", {"offset": "shift"}, "predict"),
        ("y", {"loss": "quantile", "quantile": [0.1, 0.9]}, "predict"),
        ("sold", {"loss": "logistic"}, "predict"),
        ("sold", {"loss": "logistic"}, "predict_proba"),
        ("sold", {"loss": "logistic"}, "decision_function"),
    ],
)
def test_predictions_stay_lazy(sales, target, keywords, method):
    predict = getattr(fc.fit(sales[:500], target + TERMS, **keywords), method)
    lazy = dd.from_pandas(sales.assign(number=sales.index), 3)
    with dask.config.set(scheduler=no_computing):
        predictions = predict(lazy[lazy.number >= 15_000])
    found = predictions.compute()
    assert found.index.equals(sales.index[15_000:])
    assert found.to_numpy() == pytest.approx(predict(sales[15_000:]))


def test_importing_fitcore_does_not_import_dask():
    code = "import sys, fitcore; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
