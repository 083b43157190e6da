"""Standard errors from formulas: H⁻¹·M·H⁻¹, from square roots of H and M.

For a quantile, "iid", "nid" and "ker" are defined as in `summary.rq` of R's quantreg, with one
change: what counts as zero is judged against the data's own size, so units do not matter.
"""

from functools import partial
from math import ceil, pi
from statistics import NormalDist

import numpy as np

from fitcore.data import prepare
from fitcore.fitting.families import Absolute, Quantile
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.inference.covariance import Covariance, Sandwich, Spread
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.options import Options
from fitcore.fitting.training import Training
from fitcore.form.arrays import (
    Array,
    Indices,
    Matrix,
    PerRow,
    order_statistic,
    scale_rows,
    spread,
)
from fitcore.form.root import root_of
from fitcore.solve.driver import solve

_NORMAL = NormalDist()
# "ker" takes the half-width of Powell's window as its kernel's deviation, which smooths so much
# that errors come out too large. This gives the kernel the variance of the window itself.
_AS_A_WINDOW = 3.0**-0.5
_TIES = "Too many residuals are tied for the density at this quantile to be estimated."
_LEAST_CURVATURE = 1e-100


def by_formula(sample: Sample, method: str, clusters: Indices | None, n_nested: int) -> Spread:
    """`n_nested` columns are each 0 outside one cluster, and so use up none of its scatter."""
    rows, correlation = sample.matrix, None
    if sample.options.family.level is None:
        levels = [_smooth(sample, method)]
    else:
        levels = [_quantile(sample, index, method) for index in range(len(sample.levels))]
    if method in ("sandwich", "cluster"):  # Stata's correction
        n_rows, width = rows.shape
        count = n_rows if clusters is None else int(clusters.max()) + 1
        correction = count / (count - 1) * (n_rows - 1) / (n_rows - width + n_nested)
        levels = [level._replace(scale=correction**0.5) for level in levels]
    elif len(levels) > 1:
        quantiles = np.array([level_of(options) for options in sample.levels])
        odds = quantiles / (1.0 - quantiles)
        correlation = np.sqrt(np.minimum.outer(odds, odds) / np.maximum.outer(odds, odds))
    errors = [Covariance.of_sandwiches([level], rows, clusters).errors() for level in levels]
    if not sample.training.design.intercept:  # these may be the caller's, who may change them
        rows = rows.copy()
    joint = partial(Covariance.of_sandwiches, levels, rows, clusters, correlation)
    return Spread(np.array(errors), joint)


def _smooth(sample: Sample, method: str) -> Sandwich:
    rows, family = sample.training, sample.options.family
    n_rows, width = sample.matrix.shape
    slopes, curvature = _derivatives(sample, rows.target)
    weights = spread(1.0 if rows.weights is None else rows.weights, n_rows)

    if method == "model" and not family.is_likelihood:
        if family.link != "identity" and rows.classes is None:
            # In a quasi-likelihood, a row's variance is its curvature if its target is its mean.
            means = family.mean(rows.design.matvec(sample.x[0]) + rows.offset)
            expected = np.maximum(_derivatives(sample, means)[1], _LEAST_CURVATURE)
            slopes, curvature, weights = slopes / expected, curvature / expected, weights * expected
        # Huber's formula (H1 in statsmodels), which for squared loss is that of least squares.
        inside = curvature.mean()
        correction = 1.0 + width / n_rows * curvature.var() / inside**2 if inside else 1.0
        scale = correction * (weights @ slopes**2 / (n_rows - width)) ** 0.5
        return Sandwich(inverse_root(sample.matrix, weights * inside**2), None, scale)
    inverse = inverse_root(sample.matrix, weights * curvature)
    return Sandwich(inverse, None if method == "model" else weights * slopes)


def _derivatives(sample: Sample, target: Array) -> tuple[Array, Array]:
    """The slope and curvature of each row's loss in its fitted score, given these targets."""
    rows = sample.training
    slopes, curvature = np.zeros((2, target.size))
    for block in sample.options.family.blocks(rows.design, target, rows.offset, 1.0):
        first, second = block.loss.derivatives(block.residual(sample.x[0]))
        slopes += first * block.design.scale
        curvature += second * block.design.scale**2
    return slopes, curvature


def _quantile(sample: Sample, index: int, method: str) -> Sandwich:
    """The covariance at `sample.levels[index]`."""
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
        return Sandwich(inverse_root(rows, 1.0), None, deviation * sparsity)
    if method == "nid":
        step = _step(level, residual.size)
        lower, upper = (_refit(sample, level + s, sample.x[index]) for s in (-step, step))
        rise = rows @ (upper - lower)
        density = 2.0 * step / np.where(rise > noise, rise, np.inf)
    else:
        density = kernel_density(residual, level, 1.0 if method == "ker" else _AS_A_WINDOW)
    inverse = inverse_root(rows, density)
    if method in ("nid", "ker"):
        return Sandwich(inverse, spread(weights, residual.size).copy(), deviation)
    return Sandwich(inverse, weights * (level - (residual <= 0.0)))


def level_of(options: Options) -> float:
    return options.family.level or 0.5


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
    nearby = Formulation(sample.training, Options(Quantile(level)))
    return solve(nearby.form, sample.settings, nearby, start).x


def _sparsity(sample: Sample, residual: Array, level: float) -> float:
    """1 / density: the slope of a median line through the sorted residuals nearest to zero."""
    n_rows, width = sample.matrix.shape
    count = max(width + 1, ceil(n_rows * _bandwidth(level, n_rows))) + 1
    others = residual[residual != 0.0]
    if others.size < count:
        raise Unavailable(f"'iid' needs {count:,} rows off the fit, but there are {others.size:,}.")
    nearest = np.sort(others[np.argsort(np.abs(others), kind="stable")[:count]])
    line = Training.of(prepare(np.arange(count)[:, None] / (n_rows - width), nearest), None)
    median = Formulation(line, Options(Absolute()))
    slope = float(solve(median.form, sample.settings, median).x[1])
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


def inverse_root(rows: Matrix, curvature: PerRow) -> Array:
    """The T with T·Tᵀ = H⁻¹, where H = Σ curvature·row·rowᵀ."""
    root = root_of(scale_rows(rows, curvature**0.5))
    if root.pivots.size < rows.shape[1]:
        raise Unavailable(
            "Too few rows lie near the fit, or too many lie exactly on it, to measure the errors "
            "this way. Try 'bootstrap'."
        )
    return root.inverse()
