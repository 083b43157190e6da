"""Growth in time and memory.

Fits of 20 dense columns. Memory is the rise in the process's peak resident size during the first
call, after a small fit has loaded the code. Time counts as linear if the time for a row grows by no
more than a quarter over ten times the rows.
"""

from functools import partial

import numpy as np

import fitcore as fc
from benchmarks.harness import Case, Chart, Python, Report, Suite, Table, Target, contestant
from benchmarks.harness.report import amount, failure_notes, outcome_cell
from benchmarks.objectives import Objective
from benchmarks.problems import heavy_tailed, shape

COLUMNS = 20
FITS = {
    "absolute": Objective(),
    "Huber": Objective("huber", delta=1.0),
    "hinge": Objective("hinge", l2=1e-3),
}


def case(rows: int, objective: Objective) -> Case:
    X, y = heavy_tailed(rows, COLUMNS)
    y = np.sign(y) if objective.loss == "hinge" else y

    def fit(count: int) -> fc.Model:
        return fc.fit(X[:count], y[:count], backend="auto", **objective.keywords)

    runner = Python(partial(fit, rows), lambda _: None, prepare=partial(fit, rows // 100))
    return Case(contestant("fitcore", runner))


def run(suite: Suite) -> Report:
    sizes = suite.pick((20_000, 200_000), (10**6, 3 * 10**6, 10**7))
    curves: dict[str, list[tuple[int, float]]] = {name: [] for name in FITS}
    table, shares = [], []
    for rows in sizes:
        for name, objective in FITS.items():
            for race in suite.run(
                {f"{shape(rows, COLUMNS)}, {name}": partial(case, rows, objective)}
            ):
                cells = [race.name, outcome_cell(race, race.ours), "", ""]
                if (peak := race.ours.peak_bytes) is not None:
                    curves[name].append((rows, race.ours.seconds))
                    shares.append(100.0 * peak / (8 * rows * COLUMNS))
                    cells[2:] = amount(peak / 1e6, " MB"), amount(shares[-1], "%")
                table.append(cells)
    heavy_tailed.cache_clear()

    notes = failure_notes(suite.races)
    fault = "a fit failed" if notes else ""
    ends = [(curve[0], curve[-1]) for curve in curves.values() if len(curve) > 1]
    slowing = max(((t1 / n1) / (t0 / n0) for (n0, t0), (n1, t1) in ends), default=None)
    span = f"{sizes[0]:,} to {sizes[-1]:,} rows"
    targets = [
        Target(f"Growth of the time for a row, {span}", slowing, at_most=1.25, fault=fault),
        Target(
            "Peak memory beyond the data, as a share of X",
            max(shares, default=None),
            at_most=50,
            unit="%",
            fault=fault,
        ),
    ]
    return Report(
        [Table(["Problem", "Time", "Memory beyond the data", "Share of X"], table, notes)],
        targets,
        [Chart("growth", f"Fits of {COLUMNS} columns", "Rows", "Seconds", curves)],
    )
