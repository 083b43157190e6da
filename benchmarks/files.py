"""From a CSV file to a printed fit.

A median regression on 20 columns, with every digit of each double in the file. Each contestant is a
whole process, start-up included. The first peer is the usual script: `pandas.read_csv`, then
statsmodels' `QuantReg` at its defaults, which counts however near the optimum it stops. The others
are the floor: a script that reads the file with one library, checks nothing, and calls `fc.fit`.
"""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import (
    ANY_ACCURACY,
    Case,
    Python,
    Report,
    Suite,
    Target,
    contestant,
    race_table,
    speedup_target,
)
from benchmarks.objectives import Objective
from benchmarks.peers import ours
from benchmarks.problems import heavy_tailed, shape, write_csv

STATSMODELS = """
import sys, pandas, statsmodels.api as sm
table = pandas.read_csv(sys.argv[1])
print(sm.QuantReg(table.pop("y"), sm.add_constant(table)).fit().params.tolist())
"""
READ_AND_FIT = """
import sys, numpy, fitcore, {module}
rows = numpy.asarray({module}.read_csv(sys.argv[1]))
print(fitcore.fit(rows[:, :-1], rows[:, -1]).parameters.tolist())
"""
FLOORS = {
    "Polars, `fc.fit`": READ_AND_FIT.format(module="polars"),
    "Arrow, `fc.fit`": READ_AND_FIT.format(module="pyarrow.csv"),
}


def case(size: tuple[int, int], path: Path, scripts: dict[str, str]) -> Case:
    data = heavy_tailed(*size)
    if not path.exists():
        write_csv(data, path)
    fit = partial(ours.command, "fit", path, "--target", "y", "--json")
    peers = [
        contestant(name, Python(partial(ours.python, "-c", script, path), json.loads))
        for name, script in scripts.items()
    ]
    entry = contestant("fitcore", Python(fit, ours.printed_parameters))
    return Case(entry, peers, partial(Objective().at, data), 40.0, ANY_ACCURACY)


def run(suite: Suite) -> Report:
    size = suite.pick((10_000, 20), (10**6, 20))
    with TemporaryDirectory() as folder:
        against = partial(partial, case, size, Path(folder, "table.csv"))
        usual = suite.run({f"{shape(*size)}, usual script": against({"statsmodels": STATSMODELS})})
        floor = suite.run({f"{shape(*size)}, floor": against(FLOORS)})
    slowdown = floor[0].slowdown if floor else None
    targets = [
        speedup_target("CSV to printed fit, over pandas and statsmodels", usual, 5),
        Target("CSV to printed fit, time against reading plus fitting", slowdown, at_most=1.5),
    ]
    return Report([race_table([*usual, *floor])], targets)
