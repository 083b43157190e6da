"""A model back together with the rows that it was fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Self

import numpy as np

from fitcore.data.dataset import PartitionedDataset
from fitcore.errors import InputError
from fitcore.fitting.formulation import Formulation, Training
from fitcore.fitting.options import Options
from fitcore.fitting.scores import objective_at
from fitcore.form.arrays import Array, Matrix, is_dense, order_statistic
from fitcore.form.block import Block
from fitcore.form.losses import ABSOLUTE
from fitcore.form.partitions import NeedsMemory
from fitcore.solve import Settings

if TYPE_CHECKING:
    from fitcore.fitting.model import Model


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
    def of(cls, model: "Model") -> Self:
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
        block, noise = self.training.loss_rows(self.levels[0])[0], self.noise
        if self.options.loss == "minimax":
            return float(noise.max())
        residual = block.residual(self.x[0])
        slopes = [np.abs(block.loss.slope(residual + shift)) for shift in (noise, -noise)]
        return float(np.maximum(*slopes) @ noise)

    @property
    def _errors(self) -> Block:
        rows = self.training
        return Block(rows.design, rows.target - rows.offset, ABSOLUTE)

    def _objective(self) -> float:
        levels = (Formulation(self.training, replace(o, constraints=())) for o in self.levels)
        return sum(map(objective_at, levels, self.x))
