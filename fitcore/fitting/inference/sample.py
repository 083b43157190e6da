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
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.formulation import Formulation, mean_losses, objective_at
from fitcore.fitting.identification import null_directions
from fitcore.fitting.inference import MOST_PARAMETERS, Unavailable
from fitcore.fitting.inference.leverage import Leverage
from fitcore.fitting.options import Options
from fitcore.fitting.training import Training
from fitcore.form.arrays import (
    Array,
    Indices,
    Mask,
    Matrix,
    PerRow,
    is_dense,
    order_statistic,
    spread,
    total,
)
from fitcore.form.block import Block, Role
from fitcore.form.effects import Effects
from fitcore.form.form import Form
from fitcore.form.losses import ABSOLUTE
from fitcore.form.partitions import NeedsMemory
from fitcore.form.root import root_of
from fitcore.solve.settings import Settings


@dataclass(frozen=True)
class Sample:
    training: Training
    options: Options
    levels: list[Options]
    x: Array
    """The parameters, and then any effects: a row for each level."""
    settings: Settings
    """For refits, which the fit's time limit does not cover."""
    clusters: tuple[Indices, ...] = ()
    """Each row's cluster, for none, one or two ways to cluster."""

    @classmethod
    def of(cls, model: FittedModel) -> Self:
        call = model.request
        if call is None:
            raise Unavailable(
                "This model does not hold its training rows, as a saved or pickled one never "
                "does. Fit it again. Errors that are computed before saving (--se) are kept."
            )
        if isinstance(call.dataset, PartitionedDataset):
            raise Unavailable(str(NeedsMemory.to_serve("Inference")))
        training, x = Training.of(call.dataset, model.classes), model._columns
        sample = cls(training, model.options, model.levels, x, replace(call.settings, deadline=inf))
        # A model refers to the caller's arrays, since a copy or a checksum would slow every fit.
        excess = abs(sample._objective() - model.objective) - 1e-7 * abs(model.objective)
        if not (excess <= 0.0 or excess <= len(x) * sample.loss_noise):
            raise Unavailable("The data have been changed since the fit. Fit the model again.")
        return sample

    @property
    def names(self) -> tuple[str, ...]:
        return self.training.dataset.encoding.parameter_names

    @property
    def width(self) -> int:
        """The number of parameters, which leaves out absorbed effects."""
        return int(self.training.design.effect_columns.start)

    @property
    def estimates(self) -> Array:
        return self.x[:, : self.width]

    @property
    def effects(self) -> Effects | None:
        return self.training.design.effects

    @cached_property
    def n_fitted(self) -> int:
        """The number of parameters and independent effects."""
        return self.width + (self.effects.rank if self.effects else 0)

    @property
    def counts(self) -> PerRow:
        """How many observations each row stands for."""
        return self.training.counts

    @cached_property
    def weights(self) -> PerRow:
        """Of one observation in each row."""
        return self.training.dataset.columns.get("weights", 1.0)

    @cached_property
    def n_observations(self) -> int:
        return round(total(self.counts, self.training.design.n_rows))

    @property
    def n_spare(self) -> int:
        return self.n_observations - self.n_fitted

    @cached_property
    def n_clusters(self) -> list[int]:
        return [int(way.max()) + 1 for way in self.clusters]

    @property
    def freedom(self) -> float:
        """Of the usual intervals."""
        if self.clusters:
            return min(self.n_clusters) - 1
        return inf if self.options.family.is_likelihood else self.n_spare

    @cached_property
    def quantiles(self) -> Array:
        """The levels, or nothing for a loss of another kind."""
        return np.array([each.family.level for each in self.levels if each.family.level])

    @cached_property
    def has_kink(self) -> bool:
        return any(b.loss.is_kinked for b in self.training.loss_rows(self.levels[0].family))

    @cached_property
    def is_nested(self) -> Mask:
        """The columns that are 0 outside one cluster."""
        is_nested, presence = np.zeros(self.matrix.shape[1], bool), self.matrix != 0.0
        heights = presence.sum(axis=0)
        for way in self.clusters:
            if heights.min(initial=way.size) > np.bincount(way).max():
                continue
            membership = sparse.csr_array((np.ones(way.size, bool), (way, np.arange(way.size))))
            is_nested |= (membership @ presence != 0).sum(axis=0) == 1
        return is_nested

    @property
    def correction(self) -> float:
        """Stata's, for the scatter that the fit absorbs. As in fixest, nested columns use none."""
        if not self.clusters:
            return self.n_observations / self.n_spare
        n_counted = self.width - int(self.is_nested.sum()) + self.n_crossing
        return (self.n_observations - 1) / max(self.n_observations - n_counted, 1)

    @cached_property
    def n_crossing(self) -> int:
        """How many effects reach across clusters. One stands for the intercept."""
        if self.effects is None:
            return 0
        used = map(np.count_nonzero, self.effects.split(self.effects.counts))
        factors = zip(self.effects.codes, self.effects.sizes, used, strict=True)
        return 1 + sum(
            int(count) - 1
            for codes, size, count in factors
            if not any(_is_within(codes, size, way) for way in self.clusters)
        )

    def rows_under(self, curvature: PerRow) -> Matrix:
        """`matrix`, less its fit by any effects if each observation has this curvature."""
        if self.effects is None:
            return self.matrix
        return self.training.design.within(curvature * self.counts).columns

    def fitted_by(self, weights: PerRow, pulls: Array) -> Array:
        """A·(AᵀWA)⁻¹·Aᵀ·pulls, where A is the whole design."""
        if self.effects is None:
            root = root_of(self.matrix, weights=weights)
            return np.asarray(self.matrix @ root.solve_normal(pulls @ self.matrix))
        design = self.training.design
        return design.matvec(design.within(weights).solve_normal(design.rmatvec(pulls)))

    def leverages(
        self, rows: Matrix, inverse: Array, curvature: PerRow, weights: PerRow = 1.0
    ) -> tuple[Leverage, ...]:
        """Of each way to cluster, or else of the rows. `rows` are those under this curvature."""
        absorbed: PerRow = 0.0
        if self.effects is not None:  # with several factors, this sum is a little too large
            totals = self.effects.rmatvec(spread(curvature * self.counts, rows.shape[0]))
            absorbed = curvature * self.effects.matvec(1.0 / (totals + 1e-300))
        return tuple(
            Leverage.of(rows, inverse, curvature, self.counts, way, weights, absorbed)
            for way in self.clusters or (None,)
        )

    @cached_property
    def derivatives(self) -> tuple[Array, Array]:
        """The slope and curvature of each row's loss in its fitted score."""
        return self.derivatives_given(self.training.target)

    def derivatives_given(self, target: Array) -> tuple[Array, Array]:
        rows = self.training
        slopes, curvature = np.zeros((2, target.size))
        for block in self.options.family.blocks(rows.design, target, rows.offset, 1.0):
            first, second = block.loss.derivatives(block.residual(self.x[0]))
            slopes += first * block.design.scale
            curvature += second * block.design.scale**2
        return slopes, curvature

    def zero(self, index: int) -> Array:
        """For each row, the size below which a residual at this level counts as 0."""
        return self.noise + 1e-9 * order_statistic(np.abs(self.residuals[index]))

    def clean_residuals(self, index: int) -> Array:
        """Those of one level, exactly 0 for the rows on the fit."""
        residual = self.residuals[index]
        return np.asarray(residual * (np.abs(residual) > self.zero(index)))

    def identified(self) -> tuple[Self, Indices, Array]:
        """The sample without redundant columns, the columns that stay, and `null_directions`."""
        training, width = self.training, self.width
        if width > MOST_PARAMETERS:
            raise Unavailable(
                f"Errors are limited to {MOST_PARAMETERS:,} parameters, not {width:,}. For the "
                "slopes' errors beside a large category, absorb it: y ~ x | firm."
            )
        table = Form.over(training.design.width, training.loss_rows(self.levels[0].family))
        redundant = redundant_variables(table, as_stored=True)
        kept = np.delete(np.arange(width), redundant)
        if self.n_spare + redundant.size <= 0:
            raise Unavailable(
                f"{self.n_observations:,} rows are too few for errors of "
                f"{self.n_fitted:,} parameters."
            )
        null = null_directions(training, redundant)[0]
        if not redundant.size:
            return self, kept, null
        x, columns = self.x.copy(), np.delete(np.arange(self.x.shape[1]), redundant)
        x[:, :width] -= self.x[:, redundant] @ null.T
        fewer = replace(training, design=training.design.take_columns(columns))
        return replace(self, training=fewer, x=x[:, columns]), kept, null

    @cached_property
    def matrix(self) -> Matrix:
        """The design, with its column of ones but no effects."""
        matrix = replace(self.training.design, effects=None).to_matrix()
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


def _is_within(codes: Indices, size: int, clusters: Indices) -> bool:
    cluster_of = np.zeros(size, np.intp)
    cluster_of[codes] = clusters
    return bool((cluster_of[codes] == clusters).all())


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
