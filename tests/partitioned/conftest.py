import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on this machine. Tests that do not ask for `on_cluster` use threads."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def on_cluster(cluster):
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def small_sample(monkeypatch):
    """Make the first pass keep as small a share of a test's rows as it does of a large table's."""
    monkeypatch.setattr("fitcore.data.partitioned.preparation._MOST_SAMPLE_ROWS", 2500)
    monkeypatch.setattr("fitcore.data.partitioned.preparation._ROWS_TO_FIND_THE_ENCODING", 100)
    monkeypatch.setattr("fitcore.data.partitioned.preparation._ROWS_PER_PART", 4000)
    monkeypatch.setattr("fitcore.form.partitions.MOST_NUMBERS_COLLECTED", 60_000)


@pytest.fixture
def sales():
    """30,000 rows, with a target of each kind."""
    rng, n = np.random.default_rng(7), 30_000
    frame = pd.DataFrame(rng.normal(size=(n, 3)) * [1.0, 10.0, 0.1], columns=["a", "b", "c"])
    frame["shop"] = rng.choice(["north", "south", "west"], n)
    signal = frame.a - 0.1 * frame.b + 2.0 * frame.c + (frame.shop == "west")
    frame["y"] = signal + rng.standard_t(3, n)
    frame["sold"] = np.where(signal + rng.logistic(size=n) > 0.0, "yes", "no")
    frame["visits"] = rng.poisson(np.exp(0.3 * signal))
    frame["w"] = rng.integers(0, 4, n)
    frame["shift"] = rng.normal(size=n) / 10.0
    return frame
