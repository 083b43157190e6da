"""The gap of a differentiable loss under an L1 penalty, for many points and with no factorisation.

Shrinking every slope by one factor brings the gradient within what the penalty can balance. Before
that, a few rows take up the gradient of the variables that have no penalty, such as the intercept.
"""

from typing import NamedTuple

import numpy as np

from fitcore.certify.repair import GRADIENT_ROUNDING
from fitcore.certify.variable_terms import VariableTerms
from fitcore.form.arrays import Array, evenly_scattered, to_dense
from fitcore.form.form import Form

_MOST_UNPENALISED = 40
_LEAST_EIGENVALUE = 1e-9


class Shrunk(NamedTuple):
    """For each point."""

    objective: Array
    gradient: Array
    gap: Array
    """In the objective's units."""
    energy: Array
    stationarity: Array
    terms: Array
    """What cancels in the objective."""


def can_shrink(form: Form) -> bool:
    return bool(
        len(form.blocks) == 1
        and form.is_in_memory
        and not (form.blocks[0].loss.is_kinked or form.linear.any() or form.has_integers)
        and np.count_nonzero(form.l1 + form.l2 == 0.0) <= min(_MOST_UNPENALISED, form.l1.size - 1)
    )


class Shrinker:
    """For a form that `can_shrink`, with any multiple of its L1 penalty."""

    def __init__(self, form: Form, column_sizes: Array) -> None:
        self._form, self._column_sizes = form, column_sizes
        (self._block,) = form.blocks
        self._bare = ((form.l1 + form.l2 == 0.0) & (form.lower < form.upper)).nonzero()[0]
        self._places = evenly_scattered(32 + 16 * self._bare.size, self._block.n_rows)
        self._sample = self._block.design.take_rows(self._places)
        self._bare_rows = to_dense(self._sample.take_columns(self._bare).to_matrix())

    def gaps(self, x: Array, l1: Array) -> Shrunk:
        """At each row of x, with a row of `l1` each."""
        form, block = self._form, self._block
        residual = block.residual(x)
        slopes, curvature = block.loss.derivatives(residual)
        pull = block.design.rmatvec(slopes)
        gradient = pull + form.l2 * x if np.count_nonzero(form.l2) else pull
        objective = form.penalty(x, l1) + block.loss.value(residual).sum(axis=1)
        force = np.abs(slopes).sum(axis=1)

        change, gap = self._balance(pull[:, self._bare], curvature[:, self._places])
        pull = pull + self._sample.rmatvec(change)
        pull[:, self._bare] = 0.0
        # On wide tables nearly all the variables are zero, and stay so if their gradients shrink.
        is_zero_throughout = ~((x != 0.0) | (np.abs(pull) >= l1)).any(axis=0)
        columns = (~is_zero_throughout).nonzero()[0]
        own, pull = VariableTerms.at(form, x, l1, columns), pull[:, columns]

        is_open = np.where(pull > 0.0, own.lower == -np.inf, own.upper == np.inf)
        is_open &= (own.l1 > 0.0) & (own.l2 == 0.0)
        pressure = np.divide(np.abs(pull), own.l1, out=np.zeros(pull.shape), where=is_open)
        factor = 1.0 / pressure.max(axis=1, initial=1.0)
        imbalance = own.balanced.excess(factor[:, None] * pull + own.l2 * own.x)
        imbalance[np.abs(imbalance) <= GRADIENT_ROUNDING * own.l1] = 0.0
        gap += own.gaps(imbalance).sum(axis=1) + _cost(1.0 - factor, residual, slopes, curvature)

        terms = force[:, None] * self._column_sizes[columns] + own.l1 + own.l2 * np.abs(own.x)
        error = np.abs(own.balanced.excess(gradient[:, columns])) / (terms + 1e-300)
        sizes = np.abs(own.x)
        energy = np.abs(np.vecdot(slopes, residual)) + np.vecdot(own.l1 + own.l2 * sizes, sizes)
        stationarity = error.max(axis=1, initial=0.0)
        return Shrunk(objective, gradient, gap, energy, stationarity, np.vecdot(terms, sizes))

    def _balance(self, pull: Array, curvature: Array) -> tuple[Array, Array]:
        """Changes to the sample's slopes that cancel `pull`, and what they add to the gap."""
        rows = self._bare_rows
        if not rows.size:
            return np.zeros(curvature.shape), np.zeros(len(pull))
        hessians = (rows.T * curvature[:, None, :]) @ rows
        units = 1.0 / np.sqrt(np.einsum("kii->ki", hessians) + 1e-300)
        values, vectors = np.linalg.eigh(hessians * units[:, None, :] * units[:, :, None])
        is_seen = values[:, 0] > _LEAST_EIGENVALUE
        along = np.einsum("ki,kij->kj", pull * units * is_seen[:, None], vectors)
        along /= np.maximum(values, _LEAST_EIGENVALUE)
        step = units * np.einsum("kij,kj->ki", vectors, along)
        return -curvature * (step @ rows.T), np.where(is_seen, 2.0 * np.vecdot(step, pull), np.inf)


def _cost(share: Array, residual: Array, slopes: Array, curvature: Array) -> Array:
    """What the rows add to the gap when their slopes shrink by a share."""
    is_flat = curvature < 1e-200
    if not is_flat.any():
        return np.asarray(2.0 * share**2 * np.vecdot(slopes, slopes / curvature))
    curved = np.vecdot(slopes, np.where(is_flat, 0.0, slopes / (curvature + is_flat)))
    return np.asarray(2.0 * share**2 * curved + share * np.vecdot(slopes, residual * is_flat))
