"""How much of the loss the features remove: R² and its kin."""

from dataclasses import replace

import numpy as np

from fitcore.errors import FitcoreError
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.options import Options
from fitcore.fitting.scores import mean_losses
from fitcore.form.design import Design
from fitcore.form.threads import own_threads
from fitcore.solve import solve

MEASURES = {
    "squared": "R²",
    "absolute": "Koenker–Machado R¹",
    "quantile": "Koenker–Machado R¹",
    "logistic": "deviance explained",
    "poisson": "deviance explained",
}


@own_threads()
def share_explained(sample: Sample) -> list[float] | None:
    """At each level, 1 − loss / the loss without features; None if there was nothing to explain."""
    rows, floor = sample.training, 0.0
    if sample.options.loss == "poisson":
        counts = rows.target
        floor = float(np.sum(rows.shares * counts * (1.0 - np.log(np.where(counts, counts, 1.0)))))
    shares = []
    for level, x in zip(sample.levels, sample.x, strict=True):
        try:
            baseline = _loss_without_features(sample, level) - floor
        except FitcoreError:
            return None
        if baseline <= sample.loss_noise + 1e-12 * abs(floor):
            return None
        shares.append(1.0 - (float(mean_losses(rows, level, x)) - floor) / baseline)
    return shares


def _loss_without_features(sample: Sample, level: Options) -> float:
    design = sample.training.design
    rows = replace(sample.training, design=Design(np.empty((design.n_rows, 0)), design.intercept))
    if not design.intercept:
        return float(mean_losses(rows, level, np.zeros(0)))
    bare = Formulation(rows, Options(level.loss, level.quantile, level.delta, level.epsilon))
    settings = replace(sample.settings, reduce=True, verbose=False)
    return solve(bare.form, settings, bare, bare.start).objective
