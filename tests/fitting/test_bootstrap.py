import joblib
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import fitcore as fc


def noisy(n_rows):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(n_rows, 2))
    return X, X @ [2, -1] + X[:, 0] * rng.standard_t(3, n_rows), rng.uniform(0.5, 2, n_rows)


@pytest.mark.parametrize("n_rows", [80, 3000])
@pytest.mark.parametrize(
    "keywords",
    [{"loss": "quantile", "quantile": [0.9, 0.2]}, {"loss": "huber", "delta": 1.0}],
    ids=["quantiles", "huber"],
)
def test_equals_fits_to_the_drawn_rows(n_rows, keywords):
    X, y, weights = noisy(n_rows)
    draws = [np.random.default_rng([7, k]).integers(n_rows, size=n_rows) for k in range(12)]
    fits = [fc.fit(X[rows], y[rows], weights=weights[rows], **keywords) for rows in draws]
    model = fc.fit(X, y, weights=weights, **keywords)
    expected = np.std([fit.parameters for fit in fits], axis=0, ddof=1)
    assert_allclose(model.standard_errors("bootstrap", replicates=12, seed=7), expected, rtol=1e-6)


def test_workers_do_not_change_the_numbers_but_the_seed_does():
    model = fc.fit(*noisy(800)[:2])
    alone = model.standard_errors("bootstrap", replicates=25)
    assert_array_equal(model.standard_errors("bootstrap", replicates=25, n_jobs=2), alone)
    with joblib.parallel_config("threading", n_jobs=3):
        assert_array_equal(model.standard_errors("bootstrap", replicates=25), alone)
    assert (model.standard_errors("bootstrap", replicates=25, seed=1) != alone).all()


@pytest.mark.parametrize("n_rows", [60, 1200])
@pytest.mark.parametrize("rare", ["a", "z"], ids=["reference level", "other level"])
def test_a_level_that_was_not_drawn_is_not_a_zero(rare, n_rows):
    level = np.array([rare] * 2 + ["m", "n"] * (n_rows // 2 - 1))
    y = 1000.0 * (level == rare) + np.random.default_rng(0).normal(size=n_rows)
    model = fc.fit({"level": level}, y, loss="absolute" if rare == "z" else "squared")
    with pytest.warns(fc.FitcoreWarning, match=r"of 50 replicates failed .* level\["):
        inference = model.inference("bootstrap", replicates=50)
    assert 0 < inference.failed < 20 and inference.errors.max() < 3


def test_runs_on_a_dask_cluster():
    model = fc.fit(*noisy(80)[:2])
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, **local) as client:
        with joblib.parallel_config(backend="dask"):
            remote = model.standard_errors("bootstrap", replicates=25)
        assert client.cluster.workers[0].state.executed_count > 0
    assert_array_equal(remote, model.standard_errors("bootstrap", replicates=25))


def test_separated_replicates_are_counted():
    labels = np.arange(20) >= 10
    labels[[7, 8, 11, 12]] ^= True
    model = fc.fit(np.arange(20.0)[:, None], labels, loss="logistic")
    with pytest.warns(fc.FitcoreWarning, match="no finite optimum"):
        inference = model.inference("bootstrap", replicates=60)
    assert inference.failed > 0 and np.isfinite(inference.errors).all()
