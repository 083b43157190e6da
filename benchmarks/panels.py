"""Panels with absorbed effects, and quantiles that do not cross.

A panel has five regressors that move with the firm's effect, ten rows a firm on average, and ten
years. In an unbalanced one each row draws its firm and year at random. The median fit is against
quantreg's `sfn` on a ready-made sparse matrix. Least squares and Poisson are from a frame and a
formula on both sides, with errors clustered by firm, against fixest at its defaults. Their last
column is the largest difference in a slope, in standard errors, and in an error, as a share of it.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

import fitcore as fc
from benchmarks.harness import (
    Case,
    Failed,
    Python,
    R,
    Race,
    Report,
    Suite,
    Table,
    Target,
    contestant,
    race_table,
    speedup_target,
)
from benchmarks.problems import shape
from fitcore.form.arrays import Array

YEARS, SLOPES = 10, {"a": 0.3, "b": -0.2, "c": 0.1, "d": 0.0, "e": 0.2}
LEVELS = [level / 20 for level in range(1, 20)]
# SparseM's layout, with the first year left out.
SPARSE_DESIGN = (
    "rows <- t(cbind(a, b, c, d, e, 1, year > 0)); "
    "places <- rbind(1, 2, 3, 4, 5, 6 + firm, 6 + max(firm) + year); "
    "kept <- rbind(matrix(TRUE, 6, length(y)), {two} & year > 0); "
    'A <- new("matrix.csr", ra = rows[kept], ja = as.integer(places[kept]), '
    "ia = as.integer(cumsum(c(1, colSums(kept)))), "
    "dimension = as.integer(c(length(y), max(places[kept])))); "
    "room <- list(tmpmax = 40 * ncol(A), nnzlmax = 40 * ncol(A), warn.mesg = FALSE)"
)


class Panel(NamedTuple):
    firms: int
    has_years: bool
    is_balanced: bool

    def __str__(self) -> str:
        balance = "balanced" if self.is_balanced else "unbalanced"
        return f"{self.firms:,} firms{' and years' * self.has_years}, {balance}"

    def formula(self, target: str) -> str:
        return f"{target} ~ {' + '.join(SLOPES)} | firm{' + year' * self.has_years}"

    def table(self) -> pd.DataFrame:
        random, n_rows = np.random.default_rng(0), YEARS * self.firms
        firm, year = np.divmod(np.arange(n_rows), YEARS)
        if not self.is_balanced:
            firm = np.unique(random.integers(self.firms, size=n_rows), return_inverse=True)[1]
            year = random.integers(YEARS, size=n_rows)
        effect = random.normal(0.0, 0.4, self.firms)[firm]
        X = random.normal(size=(n_rows, len(SLOPES))) + effect[:, None]
        score = X @ list(SLOPES.values()) + effect + 0.05 * year * self.has_years
        targets = {
            "y": score + random.standard_t(4, n_rows),
            "count": random.poisson(np.exp(score)),
        }
        return pd.DataFrame(X, columns=list(SLOPES)).assign(firm=firm, year=year, **targets)


def _columns(table: pd.DataFrame) -> dict[str, Array]:
    return {name: table[name].to_numpy() for name in table}


def median_case(panel: Panel) -> Case:
    table = panel.table()
    fit = partial(fc.fit, table, panel.formula("y"), backend="auto")
    ours = contestant("fitcore", Python(fit, lambda model: model.predict(table)))
    call, prepare = (
        "rq.fit.sfn(A, y, control = room)",
        SPARSE_DESIGN.format(two=int(panel.has_years)),
    )
    sfn = R(call, "as.vector(A %*% fit$coefficients)", "quantreg", _columns(table), prepare)
    limit = max(20.0, panel.firms / 2500)
    return Case(ours, [contestant("sfn", sfn)], lambda fitted: abs(table.y - fitted).mean(), limit)


def likelihood_case(panel: Panel, loss: str, threads: int, answers: list[Array]) -> Case:
    """Each side's slopes and errors are appended to `answers`."""
    table = panel.table()
    function, target = {"squared": ("feols", "y"), "poisson": ("fepois", "count")}[loss]

    def fit() -> Array:
        model = fc.fit(table, panel.formula(target), loss=loss, groups="firm", backend="auto")
        return np.append(model.coef, model.standard_errors())

    def keep(answer: Array) -> list[float]:
        answers.append(answer)
        return []

    call = f"coeftable({function}({panel.formula(target)}, frame, cluster = ~firm))"
    prepare = (
        f"setFixest_nthreads({threads}); setFixest_notes(FALSE); frame <- data.frame("
        "a, b, c, d, e, y, count, firm = as.integer(firm), year = as.integer(year))"
    )
    peer = R(call, "as.vector(fit[, 1:2])", "fixest", _columns(table), prepare)
    return Case(contestant("fitcore", Python(fit)), [contestant("fixest", peer)], keep, 60.0)


def differences(ours: Array, theirs: Array) -> tuple[float, float]:
    (slopes, errors), (their_slopes, their_errors) = ours.reshape(2, -1), theirs.reshape(2, -1)
    return abs((slopes - their_slopes) / errors).max(), abs(their_errors / errors - 1.0).max()


def noncrossing_case(size: tuple[int, int], is_skewed: bool) -> Case:
    """The peer is the separate fits. Skewed and rare columns make most neighbours cross."""
    random = np.random.default_rng(0)
    X, third = random.normal(size=size), size[1] // 3
    if is_skewed:
        X[:, :third], X[:, -third:] = np.exp(X[:, :third]), X[:, -third:] > 2.05
    y = X @ random.normal(size=size[1]) + (1 + 0.3 * abs(X[:, 0])) * random.standard_t(4, size[0])
    fit = partial(fc.fit, X, y, loss="quantile", quantile=LEVELS, backend="auto")

    def in_order(model: fc.Model) -> None:
        if np.diff(model.intercept + X @ model.coef.T).min() < -1e-9:
            raise Failed("the levels cross")

    apart = contestant("Separate fits", Python(fit, lambda _: None))
    return Case(contestant("fitcore", Python(partial(fit, noncrossing=True), in_order)), [apart])


def run(suite: Suite) -> Report:
    sizes = suite.pick([5_000], [5_000, 50_000])
    panels = [Panel(n, *kind) for n in sizes for kind in product((False, True), (True, False))]
    panels += suite.pick([], [Panel(500_000, has_years=True, is_balanced=False)])
    medians = suite.run({f"Median, {panel}": partial(median_case, panel) for panel in panels})

    likelihoods, apart = list[Race](), dict[str, tuple[float, float]]()
    for (loss, title), panel in product(
        {"squared": "Least squares", "poisson": "Poisson"}.items(), panels
    ):
        name, answers = f"{title}, {panel}", list[Array]()
        likelihoods += suite.run(
            {name: partial(likelihood_case, panel, loss, suite.threads, answers)}
        )
        if len(answers) == 2:
            apart[name] = differences(*answers)
    table = race_table(likelihoods)
    cells = {name: "{:.0e}, {:.0e}".format(*pair) for name, pair in apart.items()}
    rows = [[*row, cells.get(row[0], "")] for row in table.rows]

    size = suite.pick((3_000, 9), (15_000, 30))
    joint = suite.run(
        {
            f"19 levels, {shape(*size)}, {kind} columns": partial(
                noncrossing_case, size, kind == "skewed"
            )
            for kind in ("normal", "skewed")
        }
    )
    slowdowns = [race.slowdown or np.inf for race in joint]
    targets = [
        speedup_target("Median panels over `sfn`, geometric mean", medians, 10, "mean"),
        speedup_target("Median panels over `sfn`, worst case", medians, 10),
        speedup_target(
            "Panels with clustered errors over fixest, geometric mean", likelihoods, 2, "mean"
        ),
        Target(
            "Non-crossing levels, time against separate fits, worst case",
            max(slowdowns, default=None),
            at_most=10,
        ),
    ]
    with_differences = Table([*table.header, "Differences"], rows, table.notes)
    return Report([race_table(medians), with_differences, race_table(joint)], targets)
