"""A quantile's sandwich by the classical estimates of the density.

"iid", "nid" and "ker" are defined as in `summary.rq` of R's quantreg, with one change: what counts
as zero is judged against the data's own size, so units do not matter.
"""

from math import ceil, pi
from statistics import NormalDist

import numpy as np

from fitcore.data import prepare
from fitcore.fitting.families import Absolute, Quantile
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.inference import Unavailable
from fitcore.fitting.inference.covariance import Sandwich, pieces
from fitcore.fitting.inference.leverage import InverseRoot
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.options import Options
from fitcore.fitting.training import Training
from fitcore.form.arrays import (
    Array,
    PerRow,
    largest,
    pick,
    spread,
    squared_norms,
    total,
)
from fitcore.solve.driver import solve

_NORMAL = NormalDist()
# "ker" takes the half-width of Powell's window as its kernel's deviation, which smooths so much
# that errors come out too large. This gives the kernel the variance of the window itself.
_AS_A_WINDOW = 3.0**-0.5
_TIES = "Too many residuals are tied for the density at this quantile to be estimated."


def classical(sample: Sample, index: int, method: str, most_leverage: float = 1.0) -> Sandwich:
    """At `sample.levels[index]`. It is refused if one observation has over `most_leverage`."""
    level, weights, counts = float(sample.quantiles[index]), sample.weights, sample.counts
    # The loss is homogeneous, so a weighted row is the same as a scaled one.
    residual, deviation = sample.clean_residuals(index) * weights, (level * (1.0 - level)) ** 0.5
    density: PerRow = 1.0
    if method == "nid":
        step = step_between_levels(level, sample.n_observations)
        lower, upper = (_refit(sample, level + s, sample.x[index]) for s in (-step, step))
        rise = sample.training.design.matvec(upper - lower)
        density = 2.0 * step / weights / np.where(rise > sample.zero(index), rise, np.inf)
    elif method != "iid":
        density = kernel_density(residual, level, counts, 1.0 if method == "ker" else _AS_A_WINDOW)
    rows = sample.rows_under(curvature := density * weights**2)
    root = InverseRoot.of(rows, curvature * counts)
    if most_leverage < 1.0:
        each = (
            pick(curvature, k) * squared_norms(rows[k] @ root.matrix, 1)
            for k in pieces(*rows.shape)
        )
        if root.is_open.any() or max(map(largest, each)) > most_leverage:
            raise Unavailable("The neighbouring quantiles nearly meet at some row.")
    if method == "iid":
        return Sandwich(rows, root, None, deviation * _sparsity(sample, residual, level))
    if method in ("nid", "ker"):
        return Sandwich(rows, root, spread(weights, residual.size).copy(), deviation)
    return Sandwich(rows, root, weights * (level - (residual <= 0.0)))


def _bandwidth(level: float, n_rows: int) -> float:
    """Hall and Sheather's, in quantile levels."""
    z = _NORMAL.inv_cdf(level)
    shape = 1.5 * _NORMAL.pdf(z) ** 2 / (2.0 * z**2 + 1.0)
    return float((_NORMAL.inv_cdf(0.975) ** 2 * shape / n_rows) ** (1 / 3))


def step_between_levels(level: float, n_rows: int) -> float:
    """The bandwidth, halved until it fits on both sides of the level."""
    step = _bandwidth(level, n_rows)
    while step >= min(level, 1.0 - level):
        step /= 2.0
    return step


def _refit(sample: Sample, level: float, start: Array) -> Array:
    nearby = Formulation(sample.training, Options(Quantile(level)))
    return solve(nearby.form, sample.settings, nearby, start).x


def _sparsity(sample: Sample, residual: Array, level: float) -> float:
    """1 / density: the slope of a median line through the sorted residuals nearest to zero."""
    n_rows, width = sample.n_observations, sample.n_fitted
    count = max(width + 1, ceil(n_rows * _bandwidth(level, n_rows))) + 1
    order = np.argsort(np.abs(residual), kind="stable")
    order = order[residual[order] != 0.0]
    ends = np.append(0.0, spread(sample.counts, residual.size)[order].cumsum())
    if ends[-1] < count:
        raise Unavailable(f"'iid' needs {count:,} rows off the fit, but there are {ends[-1]:,.0f}.")
    nearest = np.sort(residual[order].repeat(np.diff(np.minimum(ends, count)).astype(np.intp)))
    line = Training.of(prepare(np.arange(count)[:, None] / (n_rows - width), nearest), None)
    median = Formulation(line, Options(Absolute()))
    slope = float(solve(median.form, sample.settings, median).x[1])
    if slope <= 1e-9 * np.abs(nearest).max():
        raise Unavailable(_TIES)
    return slope


def kernel_density(residual: Array, level: float, counts: PerRow, narrowing: float = 1.0) -> Array:
    """Powell's estimate, with a normal kernel."""
    n_rows = round(total(counts, residual.size))
    centred = residual - np.sum(counts * residual) / n_rows
    lower, upper = _quartiles(residual, counts)
    scale = min((np.sum(counts * centred**2) / (n_rows - 1)) ** 0.5, (upper - lower) / 1.34)
    if not scale:
        raise Unavailable(_TIES)
    step = step_between_levels(level, n_rows)
    width = narrowing * scale * (_NORMAL.inv_cdf(level + step) - _NORMAL.inv_cdf(level - step))
    return np.asarray(np.exp(-0.5 * (residual / width) ** 2) / (width * (2.0 * pi) ** 0.5))


def _quartiles(values: Array, counts: PerRow) -> Array:
    """NumPy's usual ones, as if each value were repeated."""
    if not isinstance(counts, np.ndarray):
        return np.quantile(values, [0.25, 0.75])
    order = values.argsort()
    lasts = counts[order].cumsum() - 1.0
    places = np.column_stack((lasts + 1.0 - counts[order], lasts)).ravel()
    return np.asarray(
        np.interp(lasts[-1] * np.array([0.25, 0.75]), places, values[order].repeat(2))
    )
