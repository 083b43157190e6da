"""Each backend against the textbook model.

Absolute loss with t(2) noise. The peer is the same library used directly, at its default settings:
an error variable and two rows for each record in PuLP, PySCIPOpt and highspy, and `norm1` in CVXPY.
Building the model is on the clock for both sides.
"""

from functools import partial

from benchmarks.harness import Case, Report, Suite, race_table, speedup_target
from benchmarks.objectives import Objective
from benchmarks.peers import modelling, ours
from benchmarks.problems import heavy_tailed, shape

TARGETS = {"pulp": 100, "scip": 100, "highs": 100, "cvxpy": 10}


def case(size: tuple[int, int], backend: str) -> Case:
    data, objective = heavy_tailed(*size), Objective()
    peers = [modelling.textbook(data, backend)]
    return Case(ours.fit(data, objective, backend), peers, partial(objective.at, data), limit=20.0)


def run(suite: Suite) -> Report:
    size = suite.pick((500, 20), (10_000, 20))
    races, targets = [], []
    for backend, target in TARGETS.items():
        race = suite.run({f"`{backend}`, {shape(*size)}": partial(case, size, backend)})
        targets.append(speedup_target(f"`{backend}` over its textbook model", race, target))
        races += race
    return Report([race_table(races)], targets)
