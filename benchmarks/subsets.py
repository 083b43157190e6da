"""Best subsets.

Proving the best columns among correlated ones, 8 of which matter. The peer is a big-M model in
CVXPY on each open solver that takes it, with squared loss compressed by a QR factorisation. Its M
is twice the largest least-squares coefficient, which is tight but not proved valid, and it counts
within 1e-4, HiGHS's default gap. R's leaps, which does squared loss alone, is listed.
"""

from functools import partial

from benchmarks.harness import Case, Report, Suite, race_table, speedup_target
from benchmarks.objectives import Objective
from benchmarks.peers import modelling, ours, r
from benchmarks.problems import few_signals, shape


def case(size: tuple[int, int], loss: str, count: int) -> Case:
    data, objective = few_signals(*size, signals=8), Objective(loss, max_features=count)
    peers = [modelling.big_m(data, objective, "SCIP")]
    is_linear = loss == "absolute"
    peers.append(modelling.big_m(data, objective, "HIGHS") if is_linear else r.leaps(data, count))
    return Case(ours.fit(data, objective), peers, partial(objective.at, data), 30.0, 1e-4)


def run(suite: Suite) -> Report:
    size, count = suite.pick(((100, 12), 3), ((500, 30), 5))
    races = suite.run(
        {
            f"Best {count} of {shape(*size)}, {loss}": partial(case, size, loss, count)
            for loss in ("absolute", "squared")
        }
    )
    target = speedup_target("Best subset over a big-M CVXPY model, worst case", races, 2)
    return Report([race_table(races)], [target])
