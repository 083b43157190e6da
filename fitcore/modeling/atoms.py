"""What expressions are built from: variables, and the losses that apply to each element."""

from itertools import count
from typing import Any

import numpy as np

from fitcore.errors import InputError
from fitcore.form import losses
from fitcore.form.arrays import PerRow
from fitcore.form.losses import Loss, Piecewise, Smooth
from fitcore.modeling.expression import Expression, as_expression
from fitcore.modeling.interop import Shape, wrap_frame_operators
from fitcore.modeling.operands import Key, as_floats, as_numbers, broadcast, everywhere
from fitcore.modeling.terms import LinearTerm

_serial_numbers = count(1)


class Variable(Expression):
    """An unknown scalar, or a vector of `size` unknowns. It holds no value: a `Solution` does.

    `lower` and `upper` are a number or one for each element. `integer=True` allows only whole
    values, and `binary=True` only 0 and 1.
    """

    __slots__ = ("elements", "integer", "lower", "name", "upper")
    _is_internal = False

    def __init__(
        self,
        size: int | tuple[int, ...] | None = None,
        name: str | None = None,
        *,
        lower: Any = None,
        upper: Any = None,
        integer: bool = False,
        binary: bool = False,
    ) -> None:
        if not self._is_internal:
            wrap_frame_operators()
        shape = _as_shape(size)
        self.elements: Key = 0 if shape in ((), (1,)) else np.arange(shape[0])
        super().__init__(shape, (LinearTerm(self, self.elements, None, 1.0),), (), 0.0)
        self.name = f"var{next(_serial_numbers)}" if name is None else str(name)
        self.integer = bool(integer or binary)
        self.lower = self._bound(lower, "lower", -np.inf)
        self.upper = self._bound(upper, "upper", np.inf)
        if binary:
            self.lower, self.upper = np.maximum(self.lower, 0.0), np.minimum(self.upper, 1.0)
        if not everywhere(ordered := self.lower <= self.upper):
            where = self.element_name(int(np.argmin(ordered)))
            raise InputError(f"The lower bound of {where} is above its upper bound.")

    def element_name(self, index: int) -> str:
        """What messages and files call one element."""
        return f"{self.name}[{index}]" if self.shape else self.name

    def _bound(self, value: Any, side: str, absent: float) -> PerRow:
        if value is None:
            return absent
        bound = as_floats(value, f"{side} bound of {self.name}")
        if bound.shape not in ((), (1,), self.shape):
            raise InputError(
                f"The {side} bound of {self.name} has shape {bound.shape}. "
                f"Give one number, or one for each of its {self.size} elements."
            )
        if (bad := np.isnan(bound) | (bound == -absent)).any():
            first = int(np.argmax(bad))
            raise InputError(
                f"The {side} bound of {self.element_name(first)} is {bound.flat[first]}. "
                f"Use {absent} for no bound."
            )
        return bound.item() if bound.size == 1 else bound.copy()


class InternalVariable(Variable):
    """A variable that fitcore makes, which must leave pandas and Polars as they are."""

    __slots__ = ()
    _is_internal = True


def _as_shape(size: Any) -> Shape:
    shape = () if size is None else size if isinstance(size, tuple) else (size,)
    if len(shape) > 1:
        raise InputError(
            f"Variables are scalars or vectors, so the shape {size} is not supported. "
            "Use a list of vectors, one for each row."
        )
    if any(not isinstance(length, int | np.integer) or length < 0 for length in shape):
        hint = f" To name a scalar, write Variable(name={size!r})." * isinstance(size, str)
        raise InputError(f"The size of a variable must be a whole number, not {size!r}.{hint}")
    return tuple(map(int, shape))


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
