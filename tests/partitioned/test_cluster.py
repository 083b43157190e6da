"""On a real cluster, a fit to partitions is the fit to the same rows in memory."""

import os
import signal
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream

import fitcore as fc

pytestmark = pytest.mark.usefixtures("on_cluster", "small_sample")
FORMULA = "y ~ a + b + c + shop"


def assert_same_fit(lazy, frame, formula=FORMULA, **keywords):
    model, expected = fc.fit(lazy, formula, **keywords), fc.fit(frame, formula, **keywords)
    assert model.status == "optimal"
    assert model.feature_names == expected.feature_names
    assert model.objective == pytest.approx(expected.objective, rel=1e-9)
    return model


def test_median_takes_few_passes_and_a_small_solve(sales):
    model = assert_same_fit(dd.from_pandas(sales, 5), sales)
    assert 3 <= model.route.passes <= 8
    assert model.route.rows < len(sales) / 10
    assert f"{model.route.passes} passes" in str(model.route)


@pytest.mark.parametrize("loss", ["quantile", "squared", "minimax"])
def test_rows_sorted_by_the_target(sales, loss):
    sales = sales.sort_values("y", ignore_index=True)
    assert_same_fit(dd.from_pandas(sales, 4), sales, loss=loss)


def test_level_in_one_partition_only(sales):
    sales.loc[[20_001, 20_002, 20_007], "shop"] = "airport"
    model = assert_same_fit(dd.from_pandas(sales, 4), sales)
    assert "shop[north]" in model.feature_names


def test_empty_partitions(sales):
    parts = [sales[:0], sales[:100], sales[:0], sales[100:], sales[:0]]
    lazy = dd.from_map(lambda part: part, parts, meta=sales[:0])
    assert_same_fit(lazy, sales, weights="w", l1=0.01, constraints="a <= 0.5")


def test_errors_on_a_worker_name_the_row(sales):
    sales.loc[15_003, "b"] = np.nan
    with pytest.raises(fc.InputError, match=r"1 in b; .* \(index 3\) of partition 2"):
        fc.fit(dd.from_pandas(sales, 4), FORMULA)


def test_bootstrap_fans_out_through_joblib(sales):
    model = fc.fit(sales[:300], FORMULA)
    expected = model.standard_errors("bootstrap", replicates=20, seed=1)
    with joblib.parallel_config("dask"), get_task_stream() as stream:
        errors = model.standard_errors("bootstrap", replicates=20, seed=1)
    assert stream.data
    np.testing.assert_allclose(errors, expected, rtol=1e-9)


def test_cross_validation_fans_out_through_joblib(sales):
    keywords = {"loss": "squared", "points": 5, "cv": 4}
    expected = fc.path(sales[:300], FORMULA, **keywords)
    with joblib.parallel_config("dask"), get_task_stream() as stream:
        path = fc.path(sales[:300], FORMULA, **keywords)
    assert stream.data
    np.testing.assert_allclose(path.cv.mean, expected.cv.mean, rtol=1e-9)


def test_worker_killed_midway(sales, tmp_path, on_cluster):
    reads, client_process = tmp_path / "reads", os.getpid()

    def die_on_the_third_read(part: pd.DataFrame) -> pd.DataFrame:
        if part.index[0] == 0 and os.getpid() != client_process:
            with Path(reads).open("a") as log:
                log.write("x")
            if reads.read_text() == "xxx":
                os.kill(os.getpid(), signal.SIGKILL)
        return part

    before = set(on_cluster.run(os.getpid).values())
    lazy = dd.from_pandas(sales, 4).map_partitions(die_on_the_third_read, meta=sales[:0])
    assert_same_fit(lazy, sales)
    assert len(before - set(on_cluster.run(os.getpid).values())) == 1
