"""Data larger than memory.

A median fit to 20 normal columns with Student's t noise, from Parquet files of 250,000 rows that
are written to a temporary folder and deleted afterwards. Each size runs in a fresh process with a
cluster of two single-threaded workers on this machine. The plain scan reads the same Dask frame
and sums each column; it is the quicker of two runs. Memory is the highest total resident size of
the client, the scheduler and the workers, sampled every 50 ms. The bytes that reach the client are
the pickled size of what the passes return. The files may be in the operating system's cache,
which favours the scan.
"""

import argparse
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from time import perf_counter, sleep
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import psutil
import pyarrow as pa
from distributed import Client
from pyarrow.parquet import write_table

import fitcore as fc
from benchmarks.harness import Report, Suite, Table, Target

N_COLUMNS, ROWS_PER_FILE = 20, 250_000
QUICK_SIZES, FULL_SIZES = (500_000, 1_000_000), (5_000_000, 15_000_000, 50_000_000)


class Measurement(NamedTuple):
    rows: int
    passes: int
    solver_rows: int
    seconds: float
    scan_seconds: float
    peak_bytes: int
    client_bytes: int

    @property
    def cells(self) -> list[str]:
        return [
            f"{self.rows:,} × {N_COLUMNS}",
            str(self.passes),
            f"{self.solver_rows:,}",
            f"{self.seconds:.3g} s",
            f"{self.scan_seconds:.3g} s",
            f"{self.seconds / self.scan_seconds:.1f}×",
            f"{self.peak_bytes / 1e9:.2f} GB",
            f"{self.client_bytes / 1e6:.0f} MB",
        ]


HEADER = ("Table", "Passes", "Rows solved", "Fit", "Scan", "Fit / scan", "Memory", "To the client")


def run(suite: Suite) -> Report:
    if not suite.wants("Parquet"):
        return Report([])
    found = measure_sizes(suite.pick(QUICK_SIZES, FULL_SIZES))
    least, most = found[0], found[-1]
    size = f"{most.rows:,} × {N_COLUMNS} in Parquet"
    growth = (most.seconds / most.rows) / (least.seconds / least.rows)
    targets = [
        Target(f"Passes over {size}", most.passes, at_most=8, unit=""),
        Target(f"Time against one scan of {size}", most.seconds / most.scan_seconds, at_most=10),
        Target(f"Memory of all processes on {size}", most.peak_bytes / 1e9, at_most=3, unit=" GB"),
        Target(f"Time a row at {most.rows:,} rows against {least.rows:,}", growth, at_most=1.25),
    ]
    return Report([Table(HEADER, [each.cells for each in found])], targets)


def measure_sizes(sizes: Sequence[int]) -> list[Measurement]:
    found = []
    with TemporaryDirectory(prefix="fitcore-") as folder:
        for n_rows in sorted(sizes):
            files = [write_file(Path(folder), k) for k in range(-(-n_rows // ROWS_PER_FILE))]
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                found.append(fresh.submit(measure, files).result())
    return found


def write_file(folder: Path, number: int) -> str:
    path = folder / f"{number}.parquet"
    if not path.exists():
        rng = np.random.default_rng(number)
        X = rng.normal(size=(N_COLUMNS, ROWS_PER_FILE))
        y = np.linspace(-1.0, 1.0, N_COLUMNS) @ X + rng.standard_t(3, ROWS_PER_FILE)
        columns = {"y": y} | {f"x{k}": column for k, column in enumerate(X, 1)}
        write_table(pa.table(columns), path, use_dictionary=False)
    return str(path)


def measure(files: list[str]) -> Measurement:
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **local) as client, peak_memory() as peak:
        results = []

        def recording(*arguments: Any, **keywords: Any) -> Any:
            result = client.get(*arguments, **keywords)
            results.append(len(pickle.dumps(result)))
            return result

        fc.fit(dd.read_parquet(files[:2]), "y")  # loads the libraries in every process
        frame = dd.read_parquet(files)
        scan_seconds = min(seconds_to_scan(frame) for _ in range(2))
        with dask.config.set(scheduler=recording):
            began = perf_counter()
            model = fc.fit(frame, "y")
            seconds = perf_counter() - began
    assert model.status == "optimal"
    assert len(results) == model.route.passes
    counts = len(files) * ROWS_PER_FILE, len(results), model.route.rows
    return Measurement(*counts, seconds, scan_seconds, max(peak), sum(results))


def seconds_to_scan(frame: Any) -> float:
    sleep(1.0)  # until the scheduler forgets the last scan, it would hand back that result
    began = perf_counter()
    frame.sum(skipna=False).compute()
    return perf_counter() - began


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """Samples of the resident bytes of this process and its children together."""
    samples, done, this = [], Event(), psutil.Process()
    processes = [this, *this.children(recursive=True)]

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(process.memory_info().rss for process in processes))

    watcher = Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="stop at a million rows")
    parser.add_argument("--rows", type=int, nargs="+", help="these sizes instead")
    arguments = parser.parse_args()
    for each in measure_sizes(arguments.rows or (QUICK_SIZES if arguments.quick else FULL_SIZES)):
        print(", ".join(f"{name}: {cell}" for name, cell in zip(HEADER, each.cells, strict=True)))


if __name__ == "__main__":
    main()
