"""Each parameter's range over all the optimal fits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fitcore.errors import InputError
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.quantiles import Joint
from fitcore.form.arrays import Array, Indices
from fitcore.form.partitions import require_in_memory
from fitcore.solve.driver import solve
from fitcore.solve.ranges import optimal_ranges
from fitcore.solve.result import Result


def coef_range(model: FittedModel) -> Array:
    """What `Model.coef_range` returns."""
    ranges = np.concatenate([optimal_ranges(*optimum) for optimum in optima(model)])
    ranges = ranges.reshape(*model.parameters.shape, 2)
    is_pinned = ranges[..., :1] == ranges[..., 1:]
    return np.where(is_pinned, model.parameters[..., None], ranges) + 0.0


def optima(model: FittedModel) -> Iterator[tuple[Result, Indices]]:
    """Each problem behind a model, solved again for its duals, and where its parameters are."""
    if model.request is not None:
        require_in_memory("coef_range", model.request.dataset.matrix)
    if model.options.max_features is not None:
        raise InputError(
            "A best-subset fit has no ranges: a mix of two optimal subsets has too many features. "
            "Fit the chosen features without max_features to get the ranges within that subset."
        )
    sample = Sample.of(model)
    levels = [Formulation(sample.training, options) for options in sample.levels]
    settings = replace(sample.settings, reduce=True, verbose=False)
    columns, size = np.arange(sample.width), levels[0].form.n_variables
    starts = np.zeros((len(levels), size))
    starts[:, : sample.x.shape[1]] = sample.x
    if model.options.noncrossing:
        joint = Joint(levels)
        places = np.add.outer(size * np.arange(len(levels)), columns).ravel()
        yield solve(joint.form, settings, joint, starts.ravel()), places
        return
    for level, start in zip(levels, starts, strict=True):
        yield solve(level.form, settings, level, start), columns
