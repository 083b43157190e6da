"""A quantile's sandwich, from the same fit with each residual blurred by normal noise.

A kernel at the fit itself sees too high a density: as many residuals as there are parameters are
exactly 0, and in a tail the kernel reaches into the bulk. The blurred fit (Fernandes, Guerre and
Horta, 2021) passes through no row and moves out with its kernel, so its curvature errs low if at
all. Its slopes vary less than the signs of the residuals do, and that difference is put back.
"""

from math import pi

import numpy as np
from scipy.special import ndtr

from fitcore.fitting.inference.covariance import Blur, Sandwich
from fitcore.fitting.inference.leverage import InverseRoot, Leverage, restoring
from fitcore.fitting.inference.sample import Sample
from fitcore.form.arrays import Array, spread

# The blur takes this share of a sign's variance: a multiple of the cube root of the variance of the
# fitted level, as in Hall and Sheather's rule. Both were set by simulation.
_BLUR, _MOST_BLUR = 0.4, 0.5
_ROWS_PER_DEGREE = 0.8
"""The density is a mean over some number of rows, and its noise costs degrees of freedom."""
_LEAST_ROWS_FOR_A_SCALE = 3.0
_LEAST_DENSITY = 1e-6
_WIDTH_ROUNDS, _MOST_STEPS, _MOST_HALVINGS = 8, 50, 40
_SETTLED_WIDTH, _SETTLED_STEP = 0.02, 1e-4


def smoothed(sample: Sample, index: int, design: Leverage) -> tuple[Sandwich, Array]:
    """The sandwich at `sample.levels[index]`, and the degrees of freedom that the density has.

    `design` is the leverage under least squares.
    """
    level, residual = sample.quantiles[index], sample.clean_residuals(index)
    totals = spread(sample.weights * sample.counts, residual.size)
    widths = _widths(sample, residual, level, design, totals / totals.sum())
    scores = _blurred_fit(sample, residual, level, widths, totals)
    curvature = sample.weights * _density(scores, level) / widths
    rows = sample.rows_under(curvature)
    root = InverseRoot.of(rows, curvature * sample.counts)
    leverages = sample.leverages(rows, root.matrix, curvature)
    chance = ndtr(scores)
    blur = Blur(sample.weights * restoring(leverages[0].of_rows), chance)
    sandwich = Sandwich(rows, root, sample.weights * (chance - level), 1.0, leverages, blur)
    return sandwich, leverages[0].n_rows / _ROWS_PER_DEGREE


def _widths(
    sample: Sample, residual: Array, level: float, design: Leverage, shares: Array
) -> Array:
    """The deviation of each row's blur: more where the errors are large or the rows few."""
    variance, weights = level * (1.0 - level), sample.weights
    # Unequal weights cost rows, by Kish's factor.
    leverage = design.of_rows / weights * float(np.sum(shares * weights))
    blur = np.minimum(_BLUR * np.cbrt(leverage / variance + 1e-12), _MOST_BLUR)
    shape = blur * _scales(sample, residual, leverage, shares)
    scaled, wanted = residual / shape, float(shares @ blur)
    shift, width = 0.0, 0.5 * wanted * _typical(scaled, shares)
    for _ in range(_WIDTH_ROUNDS):
        scores = (shift - scaled) / width
        excess = (shares @ ndtr(scores) - level) / (shares @ _density(scores, level))
        shift -= width * np.clip(excess, -1.0, 1.0)
        chance = ndtr((shift - scaled) / width)
        ratio = wanted * variance / (shares @ (chance * (1.0 - chance)) + 1e-300)
        width *= np.clip(ratio, 1 / 3, 3.0)
        if abs(ratio - 1.0) < _SETTLED_WIDTH:
            break
    return np.asarray(width * shape)


def _scales(sample: Sample, residual: Array, leverage: Array, shares: Array) -> Array:
    """Each row's scale, from a log-linear fit that is not trusted where few rows decide it."""
    logs = np.log(np.abs(residual) / _typical(residual, shares) + 0.6)
    totals = sample.weights * sample.counts
    fitted = np.clip(sample.fitted_by(totals, totals * logs), logs.min(), logs.max())
    trust = np.maximum(1.0 - _LEAST_ROWS_FOR_A_SCALE * leverage, 0.0)
    return np.asarray(np.exp(trust * (fitted - shares @ logs)))


def _typical(values: Array, shares: Array) -> float:
    """The geometric mean size of those that are not 0."""
    used = values != 0.0
    return float(np.exp(np.average(np.log(np.abs(values[used])), weights=shares[used])))


def _blurred_fit(
    sample: Sample, residual: Array, level: float, widths: Array, totals: Array
) -> Array:
    """(fit − target) / width at the optimum, by Newton's method. It needs no certificate."""
    scores = -residual / widths

    def slopes(scores: Array) -> Array:
        return np.asarray(totals * (ndtr(scores) - level))

    here = slopes(scores)
    for _ in range(_MOST_STEPS):
        move = -sample.fitted_by(totals * _density(scores, level) / widths, here)
        fall = -float(here @ move)
        if not fall > _SETTLED_STEP * (totals @ widths) / totals.size * level * (1.0 - level):
            break
        for _ in range(_MOST_HALVINGS):
            here = slopes(trial := scores + move / widths)
            if here @ move < 0.5 * fall:  # not far past the least point of the line
                break
            move, fall = 0.5 * move, 0.5 * fall
        scores = trial
    return scores


def _density(scores: Array, level: float) -> Array:
    floor = _LEAST_DENSITY * level * (1.0 - level)
    return np.asarray(np.exp(-0.5 * scores**2) / (2.0 * pi) ** 0.5 + floor)
