"""L1 paths against glmnet.

Both sides fit the same 100 penalties, unstandardised, on glmnet's default grid: from the all-zero
fit down to 1/10,000 of that penalty, or 1/100 for wide data. glmnet's early stopping is off, and a
path that it leaves unfinished is a failure. It counts at its default tolerance however far that
leaves it from the optimum; the excess shown is the worst along the path. `thresh = 1e-10` is listed
for comparison. The 200 × 55 table is the published pairwise example with its own penalties, and
Caravan (5,822 × 85) is standardised for both sides beforehand.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.harness import (
    ANY_ACCURACY,
    Case,
    Contestant,
    Report,
    Suite,
    contestant,
    race_table,
    speedup_target,
)
from benchmarks.objectives import Objective, along
from benchmarks.peers import modelling, ours, r
from benchmarks.problems import Data, few_signals, pairwise, real, shape
from fitcore.form.arrays import Array

PAIRWISE_PENALTIES = np.logspace(0, -4, 100)


def default_grid(data: Data, loss: str) -> Array:
    X, y = data
    highest = abs((y - y.mean()) @ X).max() / y.size / (2.0 if loss == "logistic" else 1.0)
    return np.geomspace(highest, highest * (1e-4 if y.size > X.shape[1] else 1e-2), 100)


def path_case(data: Data, loss: str, l1: Array, peers: list[Contestant], **more: object) -> Case:
    objectives = partial(along, [Objective(loss, l1=value) for value in l1], data)
    return Case(ours.path(data, loss, l1, **more), peers, objectives, 40.0, ANY_ACCURACY)


def case(load: Callable[..., Data], loss: str, l1: Array | None = None) -> Case:
    data = load(labels=loss == "logistic")
    l1 = default_grid(data, loss) if l1 is None else l1
    peers = [
        contestant("glmnet", r.glmnet(data, loss, l1)),
        contestant("glmnet, 1e-10", r.glmnet(data, loss, l1, ", thresh = 1e-10"), counts=False),
    ]
    return path_case(data, loss, l1, peers)


def against_scs(l1: Array) -> Case:
    return path_case(pairwise(), "logistic", l1, [modelling.scs_loop(pairwise(), l1)])


def run(suite: Suite) -> Report:
    tall, wide = suite.pick((2_000, 50), (20_000, 200)), suite.pick((100, 1_000), (1_000, 10_000))
    thin = suite.pick((500, 1_000), (5_000, 20_000))
    tables: dict[str, Callable[..., Data]] = {
        shape(*tall): partial(few_signals, *tall),
        shape(*wide): partial(few_signals, *wide),
        f"{shape(*thin)}, 1% filled": partial(few_signals, *thin, density=0.01),
    }
    if suite.full:
        tables["Caravan"] = lambda labels: real("Caravan").standardised()
    cases = {}
    for title, loss in (("Logistic", "logistic"), ("Lasso", "squared")):
        cases[f"{title}, 200 × 55"] = partial(
            case, lambda labels: pairwise(), loss, PAIRWISE_PENALTIES
        )
        cases |= {f"{title}, {name}": partial(case, load, loss) for name, load in tables.items()}
    races = suite.run(cases)
    l1 = PAIRWISE_PENALTIES[:: suite.pick(10, 1)]
    example = suite.run({f"Pairwise example, {l1.size} penalties": partial(against_scs, l1)})
    targets = [
        speedup_target("L1 paths over glmnet, geometric mean", races, 2, "mean"),
        speedup_target("Pairwise example over a CVXPY/SCS loop", example, 200),
    ]
    return Report([race_table(races), race_table(example)], targets)
