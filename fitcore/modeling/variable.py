"""The unknowns of a problem."""

from itertools import count
from typing import Any

import numpy as np

from fitcore.errors import InputError
from fitcore.form.arrays import PerRow
from fitcore.modeling.expression import Expression
from fitcore.modeling.frames import take_precedence_over_frames
from fitcore.modeling.operands import Shape, as_floats
from fitcore.modeling.terms import Key, LinearTerm, everywhere

_serial_numbers = count(1)


class Variable(Expression):
    """An unknown scalar, or a vector of `size` unknowns. It holds no value: a `Solution` does.

    `lower` and `upper` are a number or one for each element. `integer=True` allows only whole
    values, and `binary=True` only 0 and 1.
    """

    __slots__ = ("elements", "integer", "lower", "name", "upper")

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
        take_precedence_over_frames(Expression)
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
