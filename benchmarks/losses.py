"""Hinge, Huber, minimax and constrained fits.

Each peer tries tolerances from loose to tight, and is timed at the first that comes within 1e-6.
liblinear and ReHLine penalise an intercept, so they get a constant column of 3, which makes the
difference negligible, and one case has no intercept. SciPy gets analytic gradients, dual linear
programs and a Gram matrix. scikit-learn's `HuberRegressor` also fits a scale, which is another
problem, so it is left out. Ridge penalties are 0.001, Huber's δ is 1 (0.1 on diamonds), and real
tables are standardised for both sides beforehand.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.harness import Case, Contestant, Report, Suite, race_table, speedup_target
from benchmarks.objectives import Objective
from benchmarks.peers import libraries, modelling, ours
from benchmarks.problems import Data, few_signals, heavy_tailed, portfolio, real, shape

RIDGE = 1e-3


def specialists(data: Data, objective: Objective) -> list[Contestant]:
    """The peers besides CVXPY that can take this problem."""
    match objective:
        case Objective(loss="hinge", rule="nonnegative"):
            return [libraries.rehline(data, objective)]
        case Objective(loss="hinge"):
            peers = [libraries.rehline, libraries.liblinear]
            peers += [libraries.libsvm] * objective.intercept
            return [peer(data, objective) for peer in peers]
        case Objective(loss="huber"):
            peers = [libraries.lbfgs] + [libraries.rehline] * (objective.l2 > 0.0)
            return [peer(data, objective) for peer in peers]
        case Objective(loss="squared"):
            return libraries.nnls(data)
    return libraries.linprog(data, objective)


def case(load: Callable[[], Data], objective: Objective) -> Case:
    data = load()
    peers = specialists(data, objective) + modelling.cvxpy_solvers(data, objective)
    return Case(ours.fit(data, objective), peers, partial(objective.at, data), limit=10.0)


def run(suite: Suite) -> Report:
    tall, broad = suite.pick((2_000, 20), (50_000, 20)), suite.pick((500, 50), (10_000, 100))
    classes = partial(few_signals, *tall, labels=True)
    values, returns = partial(heavy_tailed, *tall), partial(portfolio, *broad)
    hinge = partial(Objective, "hinge", l2=RIDGE)
    groups: dict[str, dict[str, tuple[Callable[[], Data], Objective]]] = {
        "Hinge": {
            shape(*tall): (classes, hinge()),
            f"{shape(*tall)}, no intercept": (classes, hinge(intercept=False)),
            shape(*broad): (partial(few_signals, *broad, labels=True), hinge()),
        },
        "Huber": {f"{shape(*tall)}, ridge": (values, Objective("huber", delta=1.0, l2=RIDGE))},
        "Minimax": {shape(*tall): (values, Objective("minimax"))},
        "Constrained": {
            f"hinge, coef ≥ 0, {shape(*tall)}": (
                classes,
                hinge(intercept=False, rule="nonnegative"),
            ),
            f"absolute, on the simplex, {shape(*broad)}": (
                returns,
                Objective(intercept=False, rule="simplex"),
            ),
            f"squared, coef ≥ 0, {shape(*broad)}": (
                returns,
                Objective("squared", intercept=False, rule="nonnegative"),
            ),
        },
    }
    if suite.full:
        groups["Huber"]["diamonds"] = (
            lambda: real("diamonds").standardised(),
            Objective("huber", delta=0.1),
        )
        groups["Minimax"]["CPS1988"] = (
            lambda: real("CPS1988").standardised(),
            Objective("minimax"),
        )

    tables, targets = [], []
    for title, problems in groups.items():
        races = suite.run({f"{title}, {name}": partial(case, *problems[name]) for name in problems})
        tables.append(race_table(races))
        targets.append(speedup_target(f"{title} fits over the fastest peer, worst case", races, 2))
    return Report(tables, targets)
