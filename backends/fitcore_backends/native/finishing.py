"""From an interior point that is within rounding of the optimum as a whole, to one that is exact.

The certificate judges each row and each entry of the gradient by its own terms, however small they
are beside their neighbours'. Meeting that here, with the factor at hand, spares it a repair.
"""

import numpy as np

from fitcore.form.arrays import ROUNDING, Array, Indices
from fitcore.form.form import Form
from fitcore.reductions.programs import RowTable
from fitcore_backends.native import newton_system
from fitcore_backends.native.jit import entry
from fitcore_backends.native.linear_algebra import Compressed
from fitcore_backends.native.newton_system import System

_AT_A_TAIL, _AT_ZERO, _AT_A_KINK = 2e-15, 1e-13, 1e-11
_OWN_ROUNDING = ROUNDING / 16
_MOST_ROUNDS = 3


def snap(table: RowTable, selected: Indices, x: Array, slopes: Array) -> bool:
    """Put slopes at their tails and variables at their kinks. False if a variable is at neither."""
    for tail in (table.lower, table.upper):
        np.copyto(slopes, tail, where=np.abs(slopes - tail) <= np.where(tail, _AT_A_TAIL, _AT_ZERO))
    slopes[np.abs(slopes) <= _AT_A_TAIL] = 0.0
    own = slice(slopes.size - selected.size, None)
    kinks = table.offset[own]
    is_held = np.abs(x[selected] - kinks) <= _AT_A_KINK * (1.0 + np.abs(kinks))
    x[selected[is_held]] = kinks[is_held]
    room = np.minimum(slopes[own] - table.lower[own], table.upper[own] - slopes[own])
    return bool((is_held | (room <= _AT_A_KINK)).all())


def settle(
    system: System, rows: Compressed, form: Form, table: RowTable, x: Array, u: Array
) -> None:
    """Newton steps on only the errors that exceed their own rounding, for free variables.

    The rounding of large terms would otherwise come back as an error in the small ones.
    """
    is_equality = (table.lower == -np.inf) & (table.upper == np.inf) & (table.softness == 0.0)
    for _ in range(_MOST_ROUNDS):
        step, change = _unbalanced(rows, form.linear, form.penalty.l2, table.offset, x, u)
        change *= is_equality
        if not (step.any() or change.any()):
            return
        _solve(system, step, change)
        x += step
        u += change * ((u > table.lower) & (u < table.upper))
        u[np.abs(u) <= _AT_A_TAIL] = 0.0


@entry
def _unbalanced(
    rows: Compressed, linear: Array, l2: Array, offset: Array, x: Array, u: Array
) -> tuple[Array, Array]:
    """The gradient and the residuals, with 0 for each that is only rounding."""
    gradient, terms, residual = np.empty(x.size), np.empty(x.size), np.empty(u.size)
    for j in range(x.size):
        gradient[j], terms[j] = linear[j] + l2[j] * x[j], abs(linear[j]) + abs(l2[j] * x[j])
    for i in range(u.size):
        total, size = -offset[i], 0.0
        for k in range(rows.starts[i], rows.starts[i + 1]):
            j, value = rows.places[k], rows.values[k]
            total, size = total + value * x[j], size + abs(value * x[j])
            gradient[j] += value * u[i]
            terms[j] += abs(value * u[i])
        residual[i] = total * (abs(total) > _OWN_ROUNDING * size)
    for j in range(x.size):
        gradient[j] *= abs(gradient[j]) > _OWN_ROUNDING * terms[j]
    return gradient, residual


@entry
def _solve(system: System, step: Array, change: Array) -> None:
    newton_system.solve(system, step, change, np.empty(change.size))
