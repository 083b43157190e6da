"""Coverage of the default intervals.

Each cell is the share of simulated tables, in per cent, on which the default 95% interval holds the
true slope: the lowest and the highest over the slopes. With 1,000 tables (300 at 10,000 rows), a
figure is itself uncertain by about 1.4 points (2.5). "Refused" marks a cell in which most intervals
were withheld with a reason. Those that were given are shown if they are one in five or more.
Rarer ones can be unrepresentative, so a headline also counts the wrong ones against all tables.

Unless its row says otherwise, a table has a normal, a uniform and a 0/1 feature, each with a slope
of 1, and independent normal errors. `benchmarks/designs.py` makes the tables.
"""

import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np
from joblib import Parallel, delayed

import fitcore as fc
from benchmarks.designs import DESIGNS, Design
from benchmarks.harness import Report, Suite, Table, Target

LEVELS = (0.01, 0.1, 0.5, 0.75, 0.95, 0.99)
SMOOTH = ("squared", "huber", "logistic", "poisson")
LOWEST, HIGHEST = 90.0, 98.0
_FEWEST_GIVEN = 0.2


@dataclass(frozen=True)
class Cell:
    coverage: list[float]
    """Of each slope that was given an interval often enough to tell."""
    given: float
    """The share of the intervals that were not refused."""
    missed: float
    """The share of all the tables, in per cent, that got a wrong interval for some one slope."""
    methods: Counter[str]

    @property
    def is_sound(self) -> bool:
        return all(LOWEST <= round(share) <= HIGHEST for share in self.coverage)

    def __str__(self) -> str:
        ends = (min(self.coverage), max(self.coverage)) if self.coverage else ()
        text = "–".join(dict.fromkeys(f"{end:.0f}" for end in ends))
        text = text if self.is_sound else f"**{text}**"
        return text if self.given >= 0.5 else "refused" + f"; else {text}" * bool(text)


def simulate(design: Design, rows: int, loss: str | float, count: int) -> Cell | None:
    """None if the design does not apply to this loss, or at this size."""
    if not design.applies(rows, loss):
        return None
    is_quantile = isinstance(loss, float)
    keywords = {"loss": "quantile", "quantile": loss} if is_quantile else {"loss": loss}
    covered, given, methods = 0, 0, Counter[str]()
    warnings.simplefilter("ignore", fc.FitcoreWarning)
    for seed in range(count):
        X, y, truth, more = design.draw(np.random.default_rng([rows, seed]), rows, loss)
        lower = upper = np.full(len(truth), np.nan)
        try:
            inference = fc.fit(X, y, **keywords, **more).inference()
            lower, upper = inference.intervals()[1 : len(truth) + 1].T
            methods[inference.method] += 1
        except (fc.InputError, fc.UnboundedError):
            pass
        covered, given = covered + ((lower <= truth) & (truth <= upper)), given + ~np.isnan(lower)
    pairs = zip(covered, given, strict=True)
    shares = [100.0 * hits / tries for hits, tries in pairs if tries >= _FEWEST_GIVEN * count]
    return Cell(
        shares, float(np.mean(given)) / count, 100.0 * np.max(given - covered) / count, methods
    )


def false_alarms(clusters: int, levels: int, loss: str | float, count: int) -> list[float]:
    """How often, in per cent, a 5% test rejects the truth: for a category, and across quantiles."""
    keywords = {"loss": loss}
    if isinstance(loss, float):
        keywords = {"loss": "quantile", "quantile": [loss / 2, loss, (1 + loss) / 2]}
    cluster, p_values = np.arange(480) % clusters, []
    for seed in range(count):
        x, own, shared = np.random.default_rng(seed).normal(size=(3, 480))
        table = {"x": x, "region": cluster % levels, "y": x + own + shared[cluster]}
        groups = cluster if clusters < 480 else None
        model = fc.fit(table, "y ~ x + C(region)", groups=groups, **keywords)
        if isinstance(loss, float):
            median = fc.fit(table, "y ~ x + C(region)", groups=groups)
            tests = median.inference().test("C(region)"), model.inference().test_equal("x")
        else:
            tests = (model.inference().test("C(region)"),)
        p_values.append([test.p_value for test in tests])
    return (100.0 * np.mean(np.less(p_values, 0.05), axis=0)).tolist()


def _tests(suite: Suite) -> Table:
    shapes = [(480, 4), (480, 20), (24, 8), (60, 4), (60, 20)]
    tasks = product(shapes, ("squared", 0.5))
    found = Parallel(suite.threads)(
        delayed(false_alarms)(*k, loss, suite.pick(50, 500)) for k, loss in tasks
    )
    rows = [
        ["none" if clusters == 480 else str(clusters), str(levels), *(f"{x:.0f}" for x in (*a, *b))]
        for (clusters, levels), a, b in zip(shapes, found[::2], found[1::2], strict=True)
    ]
    header = [
        "Clusters",
        "Levels",
        "Category, squared",
        "Category, median",
        "Equal across quartiles",
    ]
    return Table(
        header, rows, caption="How often a 5% test rejects a true hypothesis, on 480 rows:"
    )


def run(suite: Suite) -> Report:
    counts = suite.pick({100: 100, 1000: 100}, {100: 1000, 1000: 1000, 10_000: 300})
    designs = [design for design in DESIGNS if suite.only in design.name]
    places = list(product(designs, counts, (*LEVELS, *SMOOTH)))
    tasks = (delayed(simulate)(design, n, loss, counts[n]) for design, n, loss in places)
    cells = dict(zip(places, Parallel(suite.threads)(tasks), strict=True))

    def table(losses: tuple[str | float, ...], caption: str) -> Table:
        rows = [
            [design.name, f"{n:,}", *(str(cells[design, n, loss] or "") for loss in losses)]
            for design, n in product(designs, counts)
        ]
        header = ["Design", "Rows", *map(str, losses)]
        return Table(header, [row for row in rows if any(row[2:])], caption=caption)

    run_cells = [cell for cell in cells.values() if cell]
    methods = sum((cell.methods for cell in run_cells), Counter[str]())
    chosen = ", ".join(f'`"{k}"` {n / methods.total():.0%}' for k, n in methods.most_common())
    sound = 100.0 * np.mean([cell.is_sound for cell in run_cells])
    missed = max(cell.missed for cell in run_cells)
    return Report(
        [
            table(LEVELS, f"The default chose {chosen} of the time.\n\nQuantiles:"),
            table(SMOOTH, "Smooth losses:"),
            _tests(suite),
        ],
        [
            Target(
                "Cells in which 95% intervals cover 90 to 98%, or are refused", sound, 100, unit="%"
            ),
            Target("Most tables of a cell that get a wrong interval", missed, at_most=10, unit="%"),
        ],
    )
