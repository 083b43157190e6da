"""Quick, exact bootstrap replicates of a long quantile fit.

Row screening spends most of its time finding a point near the optimum. A replicate has one for
free: a Newton step from the full fit, whose curvature all replicates share. Rows far from that
point are folded into one, which can only lower the loss. So if they all keep their side, the
optimum of the few remaining rows is that of the whole replicate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fitcore.errors import SolveError
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.inference.quantile import QUANTILE_LOSSES, kernel_density, level_of
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.inference.sandwich import inverse_root
from fitcore.form.arrays import Array, is_dense, order_statistic, squared_norms
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import Piecewise
from fitcore.solve import Settings, solve

_FEWEST_ROWS_PER_COLUMN = 200
_WIDENINGS = (1.0, 2.5, 6.0)


@dataclass(frozen=True, slots=True)
class Shortcut:
    whole: Formulation
    matrix: Array
    target: Array
    x: Array
    slopes: Array
    """Of each row's loss at the full fit."""
    inverse: Array
    """The T with T·Tᵀ the inverse of the curvature."""
    reach: Array
    """How far each row's residual is expected to move after the Newton step."""
    settings: Settings

    @classmethod
    def of(cls, sample: Sample, index: int) -> Self | None:
        """The shortcut for `sample.levels[index]` of a fit with no rules or penalty, if any."""
        training, options = sample.training, sample.levels[index]
        n_rows, width = training.design.n_rows, training.design.width
        if not (
            options.loss in QUANTILE_LOSSES
            and n_rows >= _FEWEST_ROWS_PER_COLUMN * width
            and sample.settings.reduce
            and is_dense(training.design.matrix)
        ):
            return None
        level = level_of(options)
        matrix, residual = sample.matrix, sample.residuals[index]
        weights = 1.0 if training.weights is None else training.weights
        try:
            inverse = inverse_root(matrix, weights * kernel_density(residual, level))
        except Unavailable:
            return None
        doubt = np.sqrt(squared_norms(matrix @ inverse, 1)) + 1e-300
        share = min(1.5 * (width / n_rows) ** 0.5, 0.3)
        reach = doubt * order_statistic(np.abs(residual) / doubt, share)
        slopes = np.where(np.abs(residual) <= sample.noise, 0.0, (residual < 0.0) - level)
        whole, target = Formulation(training, options), training.target - training.offset
        return cls(whole, matrix, target, sample.x[index], slopes, inverse, reach, sample.settings)

    def refit(self, counts: Array) -> Array | None:
        """The optimum with each row repeated so often; None if it takes a solve of them all."""
        training, level = self.whole.training, level_of(self.whole.options)
        base = 1.0 if training.weights is None else training.weights
        weights, is_drawn = counts * base, counts > 0.0
        # Ties leave the full fit's own slopes out of balance, so only their change is used.
        change = ((weights - base) * self.slopes) @ self.matrix
        start = self.x - self.inverse @ (change @ self.inverse)
        error = self.matrix @ start - self.target
        is_above, distance = error > 0.0, np.abs(error)

        for widening in _WIDENINGS:
            is_near = distance <= widening * self.reach
            near = (is_near & is_drawn).nonzero()[0]
            folded = (is_above - level) * weights
            folded[near] = 0.0
            size = float(folded @ folded) ** 0.5 or 1.0
            rows = np.vstack((self.matrix[near], folded @ self.matrix / size))
            target = np.append(self.target[near], folded @ self.target / size)
            loss = Piecewise(
                np.append(-level * weights[near], 0.0),
                np.append((1.0 - level) * weights[near], size),
            )
            form = Form.over(start.size, [Block(Design(rows), target, loss)])
            try:
                result = solve(form, self.settings, self.whole, start)
            except SolveError:
                return None
            has_crossed = (self.matrix @ result.x > self.target) != is_above
            if not (result.redundant.size or (has_crossed & is_drawn & ~is_near).any()):
                return result.x
        return None
