"""Many quantiles, the bootstrap and cross-validation.

The quantiles are 0.05 to 0.95 on CPS1988, against quantreg's methods for a list of them and a loop
over `pfn`. The bootstrap is of the median fit on CPS1988, the fit included, against `boot.rq`'s
methods that resample or reweight rows; its answers are random, so only times are compared.
Cross-validation uses the same folds and 100 penalties on both sides, with glmnet set up as for
paths. fitcore runs at its defaults. R's functions use one process, so the same work spread over
all the cores is listed beside them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import fitcore as fc
from benchmarks.harness import Case, Python, Report, Suite, contestant, race_table, speedup_target
from benchmarks.objectives import Objective, along
from benchmarks.paths import default_grid, path_case
from benchmarks.peers import ours, r
from benchmarks.problems import Data, few_signals, real, shape

QUANTILES = [level / 20 for level in range(1, 20)]
FOLDS = 10


def wages(rows: int | None) -> Data:
    X, y = real("CPS1988")
    chosen = np.sort(np.random.default_rng(0).permutation(y.size)[:rows])
    return Data(X[chosen], y[chosen])


def many_quantiles(rows: int | None) -> Case:
    data, levels = wages(rows), "(1:19) / 20"
    peers = [
        r.quantreg(method, data, f"rq.fit.{method}(A, y, {levels})", "fit$coefficients")
        for method in ("pfnb", "ppro", "qfnb")
    ]
    loop = f"sapply({levels}, function(tau) rq.fit.pfn(A, y, tau)$coefficients)"
    peers.append(r.quantreg("pfn", data, loop, "fit"))
    fit = partial(fc.fit, *data, loss="quantile", quantile=QUANTILES, backend="auto")
    objectives = partial(along, [Objective("quantile", level) for level in QUANTILES], data)
    return Case(
        contestant("fitcore", Python(fit, lambda model: model.parameters)), peers, objectives
    )


def bootstrap(rows: int | None, replicates: int, threads: int) -> Case:
    data = wages(rows)

    def errors() -> object:
        model = fc.fit(*data, loss="quantile", backend="auto")
        return model.standard_errors("bootstrap", replicates=replicates)

    start = "rq.fit.pfn(A, y)$coefficients"
    calls = {
        "pxy": f'boot.rq(A, y, 0.5, {{0}}, "pxy", coef = {start})$B',
        "pwxy": f"boot.rq.pwxy(A, y, 0.5, {start}, R = {{0}})$B",
        "xy": 'boot.rq(A, y, 0.5, {0}, "xy")$B',
        "wxy": 'boot.rq(A, y, 0.5, {0}, "wxy")$B',
    }
    peers = [r.quantreg(name, data, calls[name].format(replicates), "fit") for name in calls]
    share = calls["pxy"].format(replicates // threads)
    spread = f"parallel::mclapply(1:{threads}, function(i) {share}, mc.cores = {threads})"
    peers.append(r.quantreg("pxy, parallel", data, spread, "unlist(fit)", counts=False))
    return Case(ours.timed(errors), peers)


def cross_validation(size: tuple[int, int], loss: str, threads: int) -> Case:
    data = few_signals(*size, labels=loss == "logistic")
    l1, fold_of = default_grid(data, loss), np.arange(data.y.size) % FOLDS
    splits = [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(FOLDS)]
    glmnet = partial(r.glmnet, data, loss, l1, folds=fold_of + 1)
    spread = glmnet(", parallel = TRUE")
    spread = replace(spread, prepare=f"{spread.prepare}; doMC::registerDoMC({threads})")
    peers = [contestant("cv.glmnet", glmnet()), contestant("Parallel", spread, counts=False)]
    return path_case(data, loss, l1, peers, cv=splits)


def run(suite: Suite) -> Report:
    rows, replicates = suite.pick((3_000, 20), (None, 200))
    table = "CPS1988" + (f", {rows:,} rows" if rows else "")
    quantiles = suite.run({f"19 quantiles, {table}": partial(many_quantiles, rows)})
    resample = partial(bootstrap, rows, replicates, suite.threads)
    resampled = suite.run({f"{replicates} replicates, {table}": resample})
    cases: dict[str, Callable[[], Case]] = {
        f"{FOLDS} folds, {loss}, {shape(*size)}": partial(
            cross_validation, size, loss, suite.threads
        )
        for size in suite.pick([(500, 20)], [(5_000, 100), (200, 2_000)])
        for loss in ("logistic", "squared")
    }
    validated = suite.run(cases)
    targets = [
        speedup_target("19 quantiles over quantreg", quantiles, 10),
        speedup_target("Bootstrap over `boot.rq`", resampled, 3),
        speedup_target("Cross-validation over `cv.glmnet`, geometric mean", validated, 2, "mean"),
    ]
    return Report([race_table(races) for races in (quantiles, resampled, validated)], targets)
