"""A model back together with its rows, and the fits for which the usual theory does not hold."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.certify.redundancy import redundant_variables
from fitcore.data.preparation import PartitionedDataset
from fitcore.data.table import listing
from fitcore.errors import InputError
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.formulation import Formulation, mean_losses, objective_at
from fitcore.fitting.options import Options
from fitcore.fitting.training import Training
from fitcore.form.arrays import Array, Indices, Matrix, is_dense, order_statistic
from fitcore.form.block import Block, Role
from fitcore.form.form import Form
from fitcore.form.losses import ABSOLUTE
from fitcore.form.partitions import NeedsMemory
from fitcore.solve.settings import Settings

MOST_PARAMETERS = 5000


class Unavailable(InputError):
    """What was asked for is not valid for this fit. A summary shows the reason and goes on."""


@dataclass(frozen=True)
class Sample:
    training: Training
    options: Options
    levels: list[Options]
    x: Array
    """The parameters: shape (levels, width)."""
    settings: Settings
    """For refits, which the fit's time limit does not cover."""

    @classmethod
    def of(cls, model: FittedModel) -> Self:
        call = model.request
        if call is None:
            raise Unavailable(
                "This model does not hold its training rows, as a saved or pickled one never "
                "does. Fit it again."
            )
        if isinstance(call.dataset, PartitionedDataset):
            raise Unavailable(str(NeedsMemory.to_serve("Inference")))
        training, x = Training.of(call.dataset, model.classes), np.atleast_2d(model.parameters)
        sample = cls(training, model.options, model.levels, x, replace(call.settings, deadline=inf))
        # A model refers to the caller's arrays, since a copy or a checksum would slow every fit.
        excess = abs(sample._objective() - model.objective) - 1e-7 * abs(model.objective)
        if not (excess <= 0.0 or excess <= len(x) * sample.loss_noise):
            raise Unavailable("The data have been changed since the fit. Fit the model again.")
        return sample

    @property
    def names(self) -> tuple[str, ...]:
        return self.training.dataset.encoding.parameter_names

    @cached_property
    def matrix(self) -> Matrix:
        """The design, with its column of ones."""
        matrix = self.training.design.to_matrix()
        return np.asfortranarray(matrix) if is_dense(matrix) else matrix  # for quick products

    @cached_property
    def residuals(self) -> Array:
        """Target − linear score: shape (levels, rows)."""
        return -self._errors.residual(self.x)

    @cached_property
    def noise(self) -> Array:
        """For each row, the size below which a residual is only rounding."""
        largest = np.abs(self.x).max(axis=0)
        rounding = self._errors.per_row(lambda piece: piece.rounding(largest))
        return 10.0 * (rounding + order_statistic(rounding))

    @cached_property
    def loss_noise(self) -> float:
        """How far rounding may move the mean loss."""
        block, noise = self.training.loss_rows(self.levels[0].family)[0], self.noise
        if self.options.family.takes_largest:
            return float(noise.max())
        residual = block.residual(self.x[0])
        slopes = [np.abs(block.loss.slope(residual + shift)) for shift in (noise, -noise)]
        return float(np.maximum(*slopes) @ noise)

    @property
    def _errors(self) -> Block:
        rows = self.training
        return Block(rows.design, rows.target - rows.offset, ABSOLUTE, Role.DATA)

    def _objective(self) -> float:
        levels = (Formulation(self.training, replace(o, constraints=())) for o in self.levels)
        return sum(map(objective_at, levels, self.x))


def irregularity(model: FittedModel, sample: Sample) -> str | None:
    """Why the estimates are not normal about the truth, if they are not."""
    options = model.options
    if np.any(options.l1) or np.any(options.l2):
        return "The fit has a penalty, which pulls the coefficients towards 0."
    if options.max_features is not None and options.max_features < len(model.encoding.terms):
        return "max_features chose the features by looking at the same rows."
    if binding := [rule.text for rule in model.rules if rule.binds]:
        return f"A rule binds, which holds the coefficients back: {listing(binding)}."
    if options.noncrossing:
        order = np.argsort(options.quantile)
        if (np.diff(sample.residuals[order], axis=0) >= -sample.noise).any():
            return "The rule that quantiles do not cross binds, which holds the coefficients back."
    if options.family.takes_largest:
        return "A minimax fit rests on a few extreme rows alone."
    return None


def lonely_columns(sample: Sample, clusters: Indices | None) -> Indices:
    """The columns that absorb the residual of their only row or cluster."""
    presence = sample.matrix != 0.0
    if clusters is not None:
        membership = sparse.csr_array(
            (np.ones(clusters.size), (clusters, np.arange(clusters.size)))
        )
        presence = membership @ presence != 0.0
    return np.flatnonzero(presence.sum(axis=0) == 1)


def lonely_note(names: list[str], clusters: Indices | None) -> tuple[str, ...]:
    if not names:
        return ()
    unit = "row" if clusters is None else "cluster"
    return (
        f"The errors of {listing(names)} are too small: each is 0 outside one {unit}, so its "
        f"scatter between {unit}s cannot be seen.",
    )


def check_scatter(sample: Sample) -> None:
    """Refuse a fit that leaves no error to measure."""
    rows, family = sample.training, sample.options.family
    if family.link != "identity" and rows.classes is None:
        means = family.mean(rows.target - sample.residuals)
        is_perfect = np.allclose(means, rows.target, rtol=1e-8, atol=0.0)
    elif family.has_margin:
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
    if width > MOST_PARAMETERS:
        raise Unavailable(f"Errors are limited to {MOST_PARAMETERS:,} parameters, not {width:,}.")
    table = Form.over(width, sample.training.loss_rows(sample.levels[0].family))
    redundant = redundant_variables(table, as_stored=True)
    if redundant.size:
        raise Unavailable(
            "The coefficients are not unique, since these columns are redundant: "
            f"{listing([sample.names[k] for k in redundant])}. Drop them and fit again."
        )
