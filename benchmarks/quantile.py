"""Quantile regression against R.

The peers are quantreg's exact methods `br`, `fn` and `pfn`, called as `rq.fit.*` on a ready-made
matrix; `br`, a simplex method for small tables, is left out above 100,000 rows. Listed outside the
ratio are `pfnb`, quantreg's Fortran version of `pfn`, and conquer, which minimises a smoothed loss.
Generated tables have normal columns and t(2) noise. Both sides get the real tables (CPS1988,
28,155 × 9; diamonds, 53,940 × 20; flights, 327,346 × 21) with their categories already coded as
dummy columns.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.harness import Case, Report, Suite, race_table, speedup_target
from benchmarks.objectives import Objective
from benchmarks.peers import ours, r
from benchmarks.problems import Data, heavy_tailed, real, shape

QUANTILES = (0.5, 0.9, 0.02)
MOST_ROWS_FOR_BR = 100_000


def case(load: Callable[[], Data], quantile: float, backend: str = "auto") -> Case:
    data, objective = load(), Objective("quantile", quantile)
    methods = ["pfn", "fn"] + ["br"] * (data.y.size <= MOST_ROWS_FOR_BR)
    peers = [r.rq_fit(data, quantile, method) for method in methods]
    if backend == "auto":
        peers += [r.rq_fit(data, quantile, "pfnb", counts=False), r.conquer(data, quantile)]
    return Case(ours.fit(data, objective, backend), peers, partial(objective.at, data))


def run(suite: Suite) -> Report:
    sizes = suite.pick([(10**4, 20)], [(10**4, 20), (10**5, 20), (50_000, 200), (10**6, 20)])
    names = suite.pick(["CPS1988"], ["CPS1988", "diamonds", "flights"])
    tables: dict[str, Callable[[], Data]] = {name: partial(real, name) for name in names}
    tables = {shape(*size): partial(heavy_tailed, *size) for size in sizes} | tables
    races = suite.run(
        {f"{name}, q = {q}": partial(case, tables[name], q) for name in tables for q in QUANTILES}
    )
    largest = shape(*sizes[-1])
    highs = suite.run(
        {f"{largest}, q = 0.5, `highs`": partial(case, tables[largest], 0.5, "highs")}
    )
    smoothed = [race.against("conquer") for race in races]
    targets = [
        speedup_target("Quantile regression over quantreg, geometric mean", races, 10, "mean"),
        speedup_target("Quantile regression over quantreg, worst case", races, 3),
        speedup_target("Quantile regression over conquer, geometric mean", smoothed, 1, "mean"),
        speedup_target(f"`highs` over quantreg, {largest}", highs, 3),
    ]
    return Report([race_table([*races, *highs])], targets)
