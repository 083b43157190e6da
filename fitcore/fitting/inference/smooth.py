"""Errors for losses that have a curvature."""

import numpy as np

from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.inference.sandwich import inverse_root, plain_errors, robust_errors
from fitcore.fitting.losses import LOSSES
from fitcore.form.arrays import Array, Indices, spread

LIKELIHOODS = ("logistic", "poisson")
"""The losses whose model fixes the variance, so that no scale is estimated."""


def smooth_errors(sample: Sample, method: str, clusters: Indices | None) -> Array:
    rows, options = sample.training, sample.options
    (block,) = LOSSES[options.loss].rows(rows.design, rows.target, rows.offset, options.parameter)
    slopes, curvature = block.loss.derivatives(block.residual(sample.x[0]))
    n_rows, width = sample.matrix.shape
    weights = spread(1.0 if rows.weights is None else rows.weights, n_rows)

    if method == "model" and options.loss not in LIKELIHOODS:
        # Huber's formula (H1 in statsmodels), which for squared loss is that of least squares.
        inside = curvature.mean()
        correction = 1.0 + width / n_rows * curvature.var() / inside**2 if inside else 1.0
        scale = correction * (weights @ slopes**2 / (n_rows - width)) ** 0.5
        return np.asarray(scale * plain_errors(inverse_root(sample.matrix, weights * inside**2)))
    inverse = inverse_root(sample.matrix, weights * curvature)
    if method == "model":
        return plain_errors(inverse)
    return robust_errors(inverse, sample.matrix, weights * slopes * block.design.scale, clusters)
