"""The five backends, and whether they agree.

Each problem goes through `fc.compare`, and then through `auto` and the outside peers that can take
it. The loss is absolute unless the name gives another. "Agreement" is the comparison's own verdict:
the same coefficients, or different ones that are equally optimal. A performance profile shows the
share of problems that a contestant solved, to 1e-6, within a factor of the fastest one's time.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from scipy import sparse

import fitcore as fc
from benchmarks import problems
from benchmarks.harness import Case, Chart, Outcome, Race, Report, Suite, Table, Target, race_table
from benchmarks.harness.race import OWN_ACCURACY, without_paths
from benchmarks.harness.report import failure_notes, outcome_cell
from benchmarks.objectives import Objective
from benchmarks.peers import libraries, modelling, ours, r
from benchmarks.problems import Data, shape
from fitcore.comparing.entry import Entry

Problem = tuple[Callable[[], Data], Objective]

BACKENDS = ("native", "highs", "scip", "pulp", "cvxpy")
PROBEN1 = ("cancer1", "building1", "card1", "diabetes1", "glass1", "hearta1")
LIMIT = 10.0
PLAIN = Objective()


def tall(rows: int) -> str:
    return f"Tall, {shape(rows, 20)}"


def catalogue(suite: Suite, heights: Sequence[int]) -> dict[str, Problem]:
    """The published examples first: cancer1 and the pairwise logistic fit at its best penalty."""
    chosen: dict[str, Problem] = {
        "Pairwise example, logistic": (problems.pairwise, Objective("logistic", l1=0.0115)),
    }
    for name in PROBEN1[: suite.pick(1, None)]:
        chosen[name] = (partial(problems.proben1_training, f"{name}.dt"), PLAIN)
    chosen |= {tall(rows): (partial(problems.heavy_tailed, rows, 20), PLAIN) for rows in heights}
    if not suite.full:
        return chosen
    return chosen | {
        "CPS1988": (partial(problems.real, "CPS1988"), PLAIN),
        "diamonds": (partial(problems.real, "diamonds"), PLAIN),
        "Wide, L1, 100 × 2,000": (partial(problems.few_signals, 100, 2_000), Objective(l1=0.15)),
        "Sparse, 5,000 × 100": (partial(problems.few_signals, 5_000, 100, density=0.05), PLAIN),
        "Badly scaled, 2,000 × 10": (partial(problems.badly_scaled, 2_000, 10), PLAIN),
        "Tied, 10,000 × 10": (partial(problems.tied, 10_000, 10), PLAIN),
        "On the simplex, 2,000 × 50": (
            partial(problems.portfolio, 2_000, 50),
            Objective(intercept=False, rule="simplex"),
        ),
        "Integer, best 3 of 200 × 15": (
            partial(problems.few_signals, 200, 15, signals=5),
            Objective(max_features=3),
        ),
    }


def case(load: Callable[[], Data], objective: Objective) -> Case:
    data = load()
    peers = []
    if objective == PLAIN:
        dense = Data(data.X.toarray(), data.y) if sparse.issparse(data.X) else data
        peers += [r.rq_fit(dense, 0.5, "pfn"), r.rq_fit(dense, 0.5, "br")]
        peers += [libraries.quantile_regressor(data), libraries.statsmodels(dense)]
    if objective.max_features:
        by_hand = modelling.big_m(data, objective, "HIGHS")
    else:
        by_hand = modelling.cvxpy_solvers(data, objective)[0]
    peers.append(replace(by_hand, name="CVXPY by hand"))
    return Case(ours.fit(data, objective), peers, partial(objective.at, data), LIMIT)


def outcome(entry: Entry, data: Data, objective: Objective) -> Outcome:
    name = f"`{entry.backend}`"
    if entry.status in ("timed_out", "time_limit"):
        return Outcome(name, "time limit", False, seconds=LIMIT)
    if entry.status != "optimal" or entry.model is None or entry.seconds is None:
        reason = without_paths(entry.message)
        return Outcome(
            name, "refused" if entry.status == "unsupported" else "failed", False, reason
        )
    return Outcome(
        name,
        "finished",
        False,
        seconds=entry.seconds,
        first_seconds=entry.first_seconds,
        times=[sum(timing) for timing in entry.timings],
        objective=[objective.at(data, entry.model.parameters)],
    )


def with_backends(race: Race, data: Data, objective: Objective) -> tuple[Race, str]:
    """The race with each backend added, and the comparison's verdict."""
    with warnings.catch_warnings(action="ignore", category=fc.FitcoreWarning):
        comparison = fc.compare(
            *data, backends=BACKENDS, bare=False, time_limit=LIMIT, **objective.keywords
        )
    backends = [outcome(entry, data, objective) for entry in comparison.results]
    return replace(race, peers=[*backends, *race.peers]), comparison.verdict.kind.replace("_", " ")


def solved_seconds(race: Race) -> dict[str, float]:
    everyone = [replace(race.ours, name="`auto`"), *race.peers]
    return {
        each.name.strip("`"): each.seconds
        for each in everyone
        if each.status == "finished" and race.excess(each) <= race.accuracy
    }


def charts(races: Sequence[Race], heights: Sequence[int]) -> list[Chart]:
    times = {race.name: solved_seconds(race) for race in races}
    names = ["auto", *BACKENDS, "CVXPY by hand"]
    curves = {
        name: [(n, times[tall(n)][name]) for n in heights if name in times.get(tall(n), ())]
        for name in [*names, "pfn", "scikit-learn"]
    }
    factors = {
        name: sorted(row[name] / min(row.values()) for row in times.values() if name in row)
        for name in names
    }
    end = 2.0 * max((factor for each in factors.values() for factor in each), default=1.0)
    shares = {
        name: [(x, min(k, len(each)) / len(races)) for k, x in enumerate([1.0, *each, end])]
        for name, each in factors.items()
    }
    return [
        Chart("scaling", "Absolute loss, 20 columns", "Rows", "Seconds", curves),
        Chart(
            "profile",
            "Performance profile",
            "Time as a multiple of the fastest",
            "Share of problems solved",
            shares,
            is_profile=True,
        ),
    ]


def run(suite: Suite) -> Report:
    heights = suite.pick((1_000,), (300, 3_000, 30_000, 300_000))
    chosen = catalogue(suite, heights)
    outside = suite.run({name: partial(case, *problem) for name, problem in chosen.items()})
    races, rows, agreements = [], [], []
    for alone in outside:
        if alone.ours.status == "missing":
            continue
        load, objective = chosen[alone.name]
        race, verdict = with_backends(alone, load(), objective)
        races.append(race)
        inside = [race.ours, *race.peers[: len(BACKENDS)]]
        rows.append([race.name, *(outcome_cell(race, each) for each in inside), verdict])
        is_exact = all(race.excess(each) <= OWN_ACCURACY for each in inside)
        agreements.append(is_exact and verdict in ("same", "equally optimal"))
    suite.races = [*races, *(race for race in outside if race.ours.status == "missing")]

    header = ["Problem", "`auto`", *(f"`{name}`" for name in BACKENDS), "Agreement"]
    notes = failure_notes([replace(race, peers=race.peers[: len(BACKENDS)]) for race in races])
    share = 100.0 * sum(agreements) / len(races) if races else None
    return Report(
        [Table(header, rows, notes), race_table(outside, "`auto` against the outside peers:")],
        [Target("Problems on which the backends that answer agree", share, 100, unit="%")],
        charts(races, heights) if races else [],
    )
