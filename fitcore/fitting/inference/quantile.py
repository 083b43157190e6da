"""Errors of a quantile fit, which turn on the density of the target at that quantile.

"iid", "nid" and "ker" are defined as in `summary.rq` of R's quantreg, with one change: what counts
as zero is judged against the data's own size, so the errors follow a change of units.
"""

from dataclasses import replace
from math import ceil, pi
from statistics import NormalDist

import numpy as np

from fitcore.fitting.formulation import Formulation
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.inference.sandwich import (
    inverse_root,
    plain_errors,
    robust_errors,
    sandwich_errors,
)
from fitcore.fitting.options import Options, request
from fitcore.form.arrays import Array, Indices, order_statistic, scale_rows
from fitcore.solve import solve

QUANTILE_LOSSES = ("absolute", "quantile")
_NORMAL = NormalDist()
# "ker" takes the half-width of Powell's window as its kernel's deviation, which smooths so much
# that errors come out too large. This gives the kernel the variance of the window itself.
_AS_A_WINDOW = 3.0**-0.5
_TIES = "Too many residuals are tied for the density at this quantile to be estimated."


def quantile_errors(sample: Sample, index: int, method: str, clusters: Indices | None) -> Array:
    """The errors at `sample.levels[index]`."""
    training, level = sample.training, level_of(sample.levels[index])
    # The loss is homogeneous, so a weighted row is the same as a scaled one.
    weights = 1.0 if training.weights is None else training.weights
    rows = scale_rows(sample.matrix, weights)
    residual, noise = sample.residuals[index] * weights, sample.noise * weights
    noise = noise + 1e-9 * order_statistic(np.abs(residual))
    residual[np.abs(residual) <= noise] = 0.0
    deviation = (level * (1.0 - level)) ** 0.5

    if method == "iid":
        sparsity = _sparsity(sample, residual, level)
        return np.asarray(deviation * sparsity * plain_errors(inverse_root(rows, 1.0)))
    if method == "nid":
        step = _step(level, residual.size)
        lower, upper = (_refit(sample, level + s, sample.x[index]) for s in (-step, step))
        rise = rows @ (upper - lower)
        density = 2.0 * step / np.where(rise > noise, rise, np.inf)
    else:
        density = kernel_density(residual, level, 1.0 if method == "ker" else _AS_A_WINDOW)
    inverse = inverse_root(rows, density)
    if method in ("nid", "ker"):
        return np.asarray(deviation * sandwich_errors(inverse, rows))
    return robust_errors(inverse, rows, level - (residual <= 0.0), clusters)


def level_of(options: Options) -> float:
    return options.parameter if options.loss == "quantile" else 0.5


def _bandwidth(level: float, n_rows: int) -> float:
    """Hall and Sheather's, in quantile levels."""
    z = _NORMAL.inv_cdf(level)
    shape = 1.5 * _NORMAL.pdf(z) ** 2 / (2.0 * z**2 + 1.0)
    return float((_NORMAL.inv_cdf(0.975) ** 2 * shape / n_rows) ** (1 / 3))


def _step(level: float, n_rows: int) -> float:
    """The bandwidth, halved until it fits on both sides of the level."""
    step = _bandwidth(level, n_rows)
    while step >= min(level, 1.0 - level):
        step /= 2.0
    return step


def _refit(sample: Sample, level: float, start: Array) -> Array:
    nearby = Formulation(sample.training, Options("quantile", level))
    return solve(nearby.form, sample.settings, nearby, start).x


def _sparsity(sample: Sample, residual: Array, level: float) -> float:
    """1 / density: the slope of a median line through the sorted residuals nearest to zero."""
    from fitcore.fitting.fit import fit_request

    n_rows, width = sample.matrix.shape
    count = max(width + 1, ceil(n_rows * _bandwidth(level, n_rows))) + 1
    others = residual[residual != 0.0]
    if others.size < count:
        raise Unavailable(f"'iid' needs {count:,} rows off the fit, but there are {others.size:,}.")
    nearest = np.sort(others[np.argsort(np.abs(others), kind="stable")[:count]])
    call = request(np.arange(count)[:, None] / (n_rows - width), nearest, {})
    slope = float(fit_request(replace(call, settings=sample.settings)).coef[0])
    if slope <= 1e-9 * np.abs(nearest).max():
        raise Unavailable(_TIES)
    return slope


def kernel_density(residual: Array, level: float, narrowing: float = 1.0) -> Array:
    """Powell's estimate, with a normal kernel."""
    lower, upper = np.quantile(residual, [0.25, 0.75])
    scale = min(residual.std(ddof=1), (upper - lower) / 1.34)
    if not scale:
        raise Unavailable(_TIES)
    step = _step(level, residual.size)
    width = narrowing * scale * (_NORMAL.inv_cdf(level + step) - _NORMAL.inv_cdf(level - step))
    return np.asarray(np.exp(-0.5 * (residual / width) ** 2) / (width * (2.0 * pi) ** 0.5))
