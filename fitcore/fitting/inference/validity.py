"""The fits for which the usual theory does not hold."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from fitcore.certify.redundancy import redundant_variables
from fitcore.data.table import listing
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.scores import mean_losses
from fitcore.form.arrays import Indices, order_statistic
from fitcore.form.form import Form

if TYPE_CHECKING:
    from fitcore.fitting.model import Model

_MOST_COLUMNS = 5000


def irregularity(model: "Model", sample: Sample) -> str | None:
    """Why the estimates are not normal about the truth, if they are not."""
    options = model.options
    if np.any(options.l1) or np.any(options.l2):
        return "The fit has a penalty, which pulls the coefficients towards 0."
    if options.max_features is not None and options.max_features < len(model.encoding.terms):
        return "max_features chose the features by looking at the same rows."
    if binding := [rule.text for rule in model.rules if rule.binds]:
        return f"A rule binds, which holds the coefficients back: {listing(binding)}."
    if options.noncrossing:
        order = np.argsort([level.parameter for level in sample.levels])
        if (np.diff(sample.residuals[order], axis=0) >= -sample.noise).any():
            return "The rule that quantiles do not cross binds, which holds the coefficients back."
    if options.loss == "minimax":
        return "A minimax fit rests on a few extreme rows alone."
    return None


def lonely_columns(sample: Sample, clusters: Indices | None) -> tuple[str, ...]:
    """A note on any columns that absorb the residual of their only row or cluster."""
    presence = sample.matrix != 0.0
    if clusters is not None:
        membership = sparse.csr_array(
            (np.ones(clusters.size), (clusters, np.arange(clusters.size)))
        )
        presence = membership @ presence != 0.0
    names = [sample.names[k] for k in np.flatnonzero(presence.sum(axis=0) == 1)]
    if not names:
        return ()
    unit = "row" if clusters is None else "cluster"
    return (
        f"The errors of {listing(names)} are too small: each is 0 outside one {unit}, so its "
        f"scatter between {unit}s cannot be seen.",
    )


def check_scatter(sample: Sample) -> None:
    """Refuse a fit that leaves no error to measure."""
    rows, loss = sample.training, sample.options.loss
    if loss == "poisson":
        means = np.exp(rows.target - sample.residuals)
        is_perfect = np.allclose(means, rows.target, rtol=1e-8, atol=0.0)
    elif loss in ("hinge", "squared_hinge", "epsilon_insensitive"):
        is_perfect = bool(mean_losses(rows, sample.options, sample.x[0]) <= sample.loss_noise)
    else:
        spread = order_statistic(np.abs(rows.target - order_statistic(rows.target)))
        is_perfect = bool((np.abs(sample.residuals) <= sample.noise + 1e-11 * spread).all())
    if is_perfect:
        raise Unavailable("The fit is perfect, so there is no scatter to estimate errors from.")


def check_rank(sample: Sample) -> None:
    """Refuse coefficients that the rows do not determine."""
    n_rows, width = sample.training.design.n_rows, sample.training.design.width
    if n_rows <= width:
        raise Unavailable(f"{n_rows:,} rows are too few for errors of {width:,} parameters.")
    if width > _MOST_COLUMNS:
        raise Unavailable(f"Errors are limited to {_MOST_COLUMNS:,} parameters, not {width:,}.")
    table = Form.over(width, sample.training.loss_rows(sample.levels[0]))
    redundant = redundant_variables(table, as_stored=True)
    if redundant.size:
        raise Unavailable(
            "The coefficients are not unique, since these columns are redundant: "
            f"{listing([sample.names[k] for k in redundant])}. Drop them and fit again."
        )
