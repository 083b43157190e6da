"""Standard errors from formulas: H⁻¹·M·H⁻¹, from square roots of H and M."""

from functools import cache, partial

import numpy as np

from fitcore.fitting.inference.adequacy import Adequacy
from fitcore.fitting.inference.covariance import Covariance, Observations, Sandwich, Spread
from fitcore.fitting.inference.leverage import InverseRoot
from fitcore.fitting.inference.smoothed import smoothed
from fitcore.fitting.inference.sparsity import classical
from fitcore.form.arrays import Array, spread

_LEAST_CURVATURE = 1e-100


def by_formula(adequacy: Adequacy, method: str, most_leverage: float = 1.0) -> Spread:
    """`most_leverage` is for `classical`."""
    sample, correlation, freedom = adequacy.sample, None, None
    indices = range(len(sample.levels))
    if method == "smoothed":
        levels, freedom = _smoothed(adequacy)
    elif sample.quantiles.size:
        levels = [classical(sample, index, method, most_leverage) for index in indices]
    else:
        levels = [_differentiable(adequacy, method)]
    if method == "adjusted":
        freedom = adequacy.freedom[None]
    elif method in ("sandwich", "cluster"):
        levels = [level._replace(scale=sample.correction**0.5) for level in levels]
    elif method != "smoothed" and len(levels) > 1:
        odds = sample.quantiles / (1.0 - sample.quantiles)
        correlation = np.sqrt(np.minimum.outer(odds, odds) / np.maximum.outer(odds, odds))

    if not sample.training.design.intercept and sample.effects is None:
        # These may be the caller's arrays, who may change them before the covariance is asked for.
        rows = sample.matrix.copy()
        levels = [level._replace(rows=rows) for level in levels]
    if sample.effects and sample.clusters and levels[0].leverages:  # which leave the effects out
        share = 1.0 - sample.n_crossing / sample.n_observations
        levels = [level._replace(scale=level.scale / share**0.5) for level in levels]
    unseen = adequacy.unseen(method) if len(sample.clusters) > 1 else np.zeros(0)
    observations = Observations(sample.counts * 1.0, sample.clusters, unseen)
    joint = cache(partial(Covariance.of_sandwiches, levels, observations, correlation))
    if len(levels) == 1 or len(sample.clusters) > 1:  # two ways are clipped over all levels at once
        errors = joint().errors().reshape(len(levels), -1)
    else:
        errors = np.array(
            [Covariance.of_sandwiches([level], observations).errors() for level in levels]
        )
    errors[np.array([level.root.is_open for level in levels])] = np.nan
    return Spread(errors, joint, freedom)


def _smoothed(adequacy: Adequacy) -> tuple[list[Sandwich], Array]:
    sample, levels, freedoms = adequacy.sample, [], []
    for index, level in enumerate(sample.quantiles):
        sandwich, freedom = smoothed(sample, index, adequacy.leverages[0])
        levels.append(sandwich._replace(scale=adequacy.tie_factors[index]))
        if sample.clusters:  # in a tail, the few clusters that reach it carry most of the scatter
            between = adequacy.freedom * (4.0 * level * (1.0 - level)) ** 0.25
            freedom = np.minimum(freedom, between)
        freedoms.append(np.clip(freedom, 1.0, adequacy.sample.freedom))
    return levels, np.array(freedoms)


def _differentiable(adequacy: Adequacy, method: str) -> Sandwich:
    sample = adequacy.sample
    rows, family, (slopes, curvature) = sample.training, sample.options.family, sample.derivatives
    if method != "model":
        leverages = adequacy.leverages if method == "adjusted" else ()
        return Sandwich(adequacy.rows, adequacy.root, sample.weights * slopes, 1.0, leverages)
    if family.is_likelihood:
        return Sandwich(adequacy.rows, adequacy.root, None)

    counts = spread(sample.counts, slopes.size)
    weights = sample.weights * counts
    if family.link != "identity" and rows.classes is None:
        # In a quasi-likelihood, a row's variance is its curvature if its target is its mean.
        means = family.mean(rows.target - sample.residuals[0])
        expected = np.maximum(sample.derivatives_given(means)[1], _LEAST_CURVATURE)
        slopes, curvature, weights = slopes / expected, curvature / expected, weights * expected
    # Huber's formula (H1 in statsmodels), which for squared loss is that of least squares.
    inside = np.average(curvature, weights=counts)
    scatter = np.average((curvature - inside) ** 2, weights=counts) / inside**2 if inside else 0.0
    correction = 1.0 + sample.n_fitted / sample.n_observations * scatter
    scale = correction * (weights @ slopes**2 / sample.n_spare) ** 0.5
    table = sample.rows_under(weights / counts)
    return Sandwich(table, InverseRoot.of(table, weights * inside**2), None, float(scale))
