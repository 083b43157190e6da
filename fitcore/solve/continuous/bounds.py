"""Lower bounds on the objective, for a solve that did not finish."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.certificate import Certifier
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, Indices, evenly_scattered, spread
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.form.losses import Exponential, Logistic, Piecewise
from fitcore.solve.continuous.certified import certified
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum

_ROWS_KEPT = 20_000
_MOST_VARIABLES = 200
"""With more, the relaxed problem would not be solved in the little time that is left."""


def relaxed_bound(run: Run, form: Form, x: Array) -> float:
    """The optimum with most rows replaced by their tangents at the feasible x; −∞ if there is none.

    A convex loss lies above its tangents, so this is a bound, and a close one if x is good.
    """
    is_long = form.n_rows > 2 * _ROWS_KEPT and form.n_variables <= _MOST_VARIABLES
    if not (is_long and form.is_in_memory and run.settings.seconds_left > 0.0):
        return -np.inf
    blocks, gradient, value = [], np.zeros(x.size), 0.0
    for block in form.blocks:
        residual = block.residual(x)
        kept = _rows_to_keep(block, residual)
        blocks.append(block.take(kept))
        if not block.loss.is_constraint:
            slopes, values = block.loss.slope(residual), block.loss.value(residual)
            slopes[kept] = values[kept] = 0.0
            gradient, value = gradient + block.design.rmatvec(slopes), value + values.sum()
    constant = form.constant + value - float(gradient @ x)
    relaxed = replace(form, blocks=tuple(blocks), linear=form.linear + gradient, constant=constant)
    with suppress(NoOptimum, OutOfTime, SolveError):
        return certified(run, relaxed, x, Certifier(relaxed)).objective
    return -np.inf


def _rows_to_keep(block: Block, residual: Array) -> Indices:
    """Those nearest their kinks, where a tangent is soonest wrong; or else a sample."""
    if block.loss.is_kinked and block.n_rows > _ROWS_KEPT:
        return np.sort(np.abs(residual).argpartition(_ROWS_KEPT)[:_ROWS_KEPT])
    return evenly_scattered(_ROWS_KEPT, block.n_rows)


def evident_bound(form: Form) -> float:
    """The sum of the least that each row and each variable can cost: a bound without a solve."""
    pull = np.sign(form.linear) * np.maximum(np.abs(form.linear) - form.l1, 0.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        x = form.clip(np.where(pull == 0.0, 0.0, -pull / form.l2))
    if not np.isfinite(x).all():
        return -np.inf
    least = float(form.penalty(x, form.l1))
    curved = (block for block in form.blocks if not isinstance(block.loss, Piecewise))
    return least + sum(sum(block.scan(_least_loss)) for block in curved)


def _least_loss(piece: Block) -> float:
    from scipy.special import entr

    loss = piece.loss
    if not isinstance(loss, Exponential | Logistic):
        return -np.inf
    tilt = spread(loss.tilt, piece.n_rows)
    rest = tilt if isinstance(loss, Exponential) else entr(1.0 - tilt)
    return float((loss.weight * (entr(tilt) + rest)).sum())
