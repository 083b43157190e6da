"""How well a model does on some rows."""

from dataclasses import dataclass

import numpy as np

from fitcore.fitting.formulation import Formulation, Training
from fitcore.fitting.options import Options
from fitcore.form.arrays import Array, Mask
from fitcore.form.block import Block


@dataclass(frozen=True, slots=True)
class Score:
    """A model's record on some rows."""

    rows: int
    loss: float
    """The weighted mean loss, without penalties; summed over a list of quantiles."""
    correct: int | None
    """For a classification, the number of rows with the right label."""


def mean_losses(rows: Training, options: Options, x: Array) -> Array:
    """The loss at one level, for each (intercept, coef) in a stack of them."""
    if options.loss == "minimax":
        (block,) = rows.loss_rows(options)
        largest = block.scan(lambda piece: np.abs(piece.residual(x)).max(axis=-1))
        return np.asarray(np.max(largest, axis=0))

    def loss(piece: Block) -> Array:
        return np.asarray(piece.loss.value(piece.residual(x)).sum(axis=-1))

    return np.asarray(sum(part for block in rows.loss_rows(options) for part in block.scan(loss)))


def objective_at(level: Formulation, x: Array) -> float:
    """Loss plus penalty at (intercept, coef), which needs no auxiliary variable and no rule."""
    form = level.form
    penalty = form.penalty(np.pad(x, (0, form.n_variables - x.size)), form.l1)
    return float(mean_losses(level.training, level.options, x) + penalty)


def is_correct(rows: Training, x: Array) -> Mask:
    """Whether each row of a classification is labelled rightly, for each x in a stack."""
    return np.asarray((rows.design.matvec(x) + rows.offset >= 0.0) == (rows.target > 0.0))


def count_correct(rows: Training, x: Array) -> int:
    """How many rows of a classification are labelled rightly."""
    return sum(rows.parts.scan(lambda part: int(is_correct(part, x).sum())))
