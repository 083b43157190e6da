"""The losses, as functions that apply to each element of an expression."""

from typing import Any

import numpy as np

from fitcore.errors import InputError
from fitcore.form import losses
from fitcore.form.losses import Loss, Piecewise, Smooth
from fitcore.modeling.expression import Expression, as_expression
from fitcore.modeling.operands import as_floats, as_numbers, broadcast
from fitcore.modeling.terms import everywhere


def pinball(expression: Any, quantile: Any) -> Expression:
    """max(q·e, (q − 1)·e), for a level q in (0, 1): one number, or one for each element."""
    level, _ = as_numbers(quantile, "quantile")
    if not everywhere((level > 0.0) & (level < 1.0)):
        raise InputError(f"quantile must be strictly between 0 and 1, not {quantile}.")
    return _applied(Piecewise(level - 1.0, level), expression)


def square(expression: Any) -> Expression:
    """e², the same as `e ** 2`. The square of `pos(e)` is the squared hinge."""
    return as_expression(expression) ** 2


def huber(expression: Any, delta: Any) -> Expression:
    """e²/2 where |e| ≤ δ, and δ·|e| − δ²/2 beyond."""
    threshold, _ = as_numbers(delta, "delta")
    if not everywhere(threshold > 0.0):
        raise InputError(f"delta must be positive, not {delta}.")
    return _applied(Piecewise(-threshold, threshold, 1.0), expression)


def pos(expression: Any) -> Expression:
    """max(e, 0). `pos(1 - s * f)` is the hinge, and `pos(abs(e) - ε)` ignores errors up to ε."""
    argument: Expression = as_expression(expression)
    sides = argument.as_kink()
    if sides is None or not everywhere(argument.constant <= 0.0):
        return argument.under(losses.POSITIVE_PART)
    return pos(sides[0] + argument.constant) + pos(sides[1] + argument.constant)


def logistic(expression: Any) -> Expression:
    """log(1 + exp e)."""
    return as_expression(expression).under(losses.Logistic())


def exp(expression: Any) -> Expression:
    """exp e."""
    return as_expression(expression).under(losses.Exponential())


def apply_loss(loss: Loss, expression: Any) -> Expression:
    """Any loss from `fitcore.form.losses`, or an instance of your own subclass of `Smooth`."""
    if not isinstance(loss, Piecewise | Smooth):
        raise InputError(
            f"Expected an instance of Piecewise or of a Smooth subclass, not {loss!r}."
        )
    arrays = {name: as_floats(getattr(loss, name), f"{name} of the loss") for name in loss.per_row}
    loss = loss.with_numbers(**{name: a.item() if a.size == 1 else a for name, a in arrays.items()})
    if isinstance(loss, Smooth):
        if not everywhere((loss.weight > 0.0) & np.isfinite(loss.weight + loss.tilt)):
            raise InputError("A Smooth loss needs a positive weight and a finite tilt.")
    elif loss.is_constraint:
        raise InputError("This loss forbids some values. Write it with <=, >= or == instead.")
    elif not everywhere(
        (loss.lower <= 0.0) & (loss.upper >= 0.0) & (loss.is_kinked or loss.softness > 0.0)
    ):
        raise InputError("A Piecewise loss needs lower <= 0 <= upper, and no negative softness.")
    return _applied(loss, expression)


def _applied(loss: Loss, expression: Any) -> Expression:
    """The loss of an expression, broadcast against the loss's own parameters."""
    argument: Expression = as_expression(expression)
    shape = argument.shape
    for name in loss.per_row:
        if isinstance(parameter := getattr(loss, name), np.ndarray):
            shape = broadcast(shape, parameter.shape)
    return (argument if shape == argument.shape else argument.scaled(1.0, shape)).under(loss)
