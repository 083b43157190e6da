"""The loss of one row, as a function of its residual r."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from fitcore.form.arrays import Array, PerRow, Rows, concatenate, pick

# Past this, exp() overflows once it is weighted, squared or summed.
_LARGEST_EXPONENT = 300.0


@dataclass(slots=True)
class Piecewise:
    """φ(r) = the largest u·r − softness·u²/2 over lower ≤ u ≤ upper, where lower ≤ 0 ≤ upper.

    Three numbers a row give every piecewise linear or quadratic loss, and the constraints too:
    `lower` and `upper` are the slopes of the two tails, and an infinite slope with no softness
    forbids that side. Either all rows have softness or none has.
    """

    lower: PerRow
    upper: PerRow
    softness: PerRow = 0.0

    per_row: ClassVar[tuple[str, ...]] = ("lower", "upper", "softness")

    @property
    def kind(self) -> Hashable:
        """What losses have in common if their rows can share a block."""
        return Piecewise, self.is_kinked

    @property
    def is_kinked(self) -> bool:
        return not isinstance(self.softness, np.ndarray) and self.softness == 0.0

    @property
    def is_constraint(self) -> bool:
        """Whether some row forbids a side."""
        width = self.upper - self.lower
        return self.is_kinked and (width.max() if isinstance(width, np.ndarray) else width) == inf

    @property
    def is_square(self) -> bool:
        return not self.is_kinked and bool(np.all(np.minimum(self.upper, -self.lower) == inf))

    def value(self, residual: Array) -> Array:
        """φ(r). A constraint counts as 0, whether or not it holds."""
        slope = self.slope(residual)
        if not self.is_kinked:
            return slope * (residual - 0.5 * self.softness * slope)
        if self.is_constraint:
            slope[np.isinf(slope)] = 0.0
        return slope * residual

    def slope(self, residual: Array) -> Array:
        """φ′(r); at a kink, the slope on its left."""
        # `where` would be several times slower, since signs defeat branch prediction.
        slope = np.copysign(inf, residual - 1e-300) if self.is_kinked else residual / self.softness
        return slope.clip(self.lower, self.upper, out=slope)

    def derivatives(self, residual: Array) -> tuple[Array, Array]:
        """φ′(r) and φ″(r) of a loss with softness."""
        slope = self.slope(residual)
        return slope, ((slope > self.lower) & (slope < self.upper)) / self.softness

    def least(self) -> PerRow:
        """The least that each row can cost."""
        return 0.0

    def tangents_meet(self, left: Array, right: Array) -> Array:
        """Where the tangents at two points of a loss with softness cross."""
        return 0.5 * self.softness * (self.slope(left) + self.slope(right))

    def with_numbers(self, **per_row: PerRow) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self.per_row} | per_row)

    def weighted(self, weight: PerRow) -> Self:
        """The loss times a positive weight."""
        softness = 0.0 if self.is_kinked else self.softness / weight
        return type(self)(self.lower * weight, self.upper * weight, softness)

    def take(self, rows: Rows) -> Self:
        return type(self)(pick(self.lower, rows), pick(self.upper, rows), pick(self.softness, rows))


ABSOLUTE = Piecewise(-1.0, 1.0)
POSITIVE_PART = Piecewise(0.0, 1.0)
HALF_SQUARE = Piecewise(-inf, inf, 1.0)
SQUARED_POSITIVE_PART = Piecewise(0.0, inf, 0.5)
AT_MOST_ZERO = Piecewise(0.0, inf)
EQUAL_TO_ZERO = Piecewise(-inf, inf)


def pinball(quantile: float) -> Piecewise:
    """max(q·r, (q − 1)·r)."""
    return Piecewise(quantile - 1.0, quantile)


def huber(delta: float) -> Piecewise:
    """r²/2 up to δ, then δ·|r| − δ²/2."""
    return Piecewise(-delta, delta, 1.0)


@dataclass
class Smooth(ABC):
    """φ(r) = weight·(f(r) − tilt·r), for a strictly convex, twice differentiable f.

    A subclass gives f and its derivatives; every backend can then solve it. Any other attributes
    are parameters of f, which all its rows share.
    """

    weight: PerRow = 1.0
    tilt: PerRow = 0.0

    name: ClassVar[str]
    tails: ClassVar[tuple[float, float]] = (-inf, inf)
    """The limits of f′ on the far left and the far right."""
    per_row: ClassVar[tuple[str, ...]] = ("weight", "tilt")
    is_kinked: ClassVar[bool] = False
    is_constraint: ClassVar[bool] = False
    is_square: ClassVar[bool] = False

    @abstractmethod
    def function(self, r: Array) -> Array:
        """f(r)."""

    @abstractmethod
    def function_derivatives(self, r: Array) -> tuple[Array, Array]:
        """f′(r) and f″(r)."""

    def function_conjugate(self, u: PerRow) -> PerRow:
        """The largest u·r − f(r). Without it, a fit that runs out of time has a weaker bound."""
        return inf

    @property
    def kind(self) -> Hashable:
        """What losses have in common if their rows can share a block."""
        values = (v for name, v in sorted(self._attributes().items()) if name not in self.per_row)
        return type(self), *(v if isinstance(v, int | float | str) else id(v) for v in values)

    @property
    def lower(self) -> PerRow:
        return self._times_weight(self.tails[0] - self.tilt)

    @property
    def upper(self) -> PerRow:
        return self._times_weight(self.tails[1] - self.tilt)

    def value(self, residual: Array) -> Array:
        return self.weight * (self.function(residual) - self.tilt * residual)

    def slope(self, residual: Array) -> Array:
        return self.derivatives(residual)[0]

    def derivatives(self, residual: Array) -> tuple[Array, Array]:
        first, second = self.function_derivatives(residual)
        return self.weight * (first - self.tilt), self.weight * second

    def least(self) -> PerRow:
        """The least that each row can cost, or −∞ if that is not known."""
        return self._times_weight(-self.function_conjugate(self.tilt))

    def tangents_meet(self, left: Array, right: Array) -> Array:
        """Where the tangents at two points cross."""
        before, after = self.slope(left), self.slope(right)
        drop = self.value(left) + before * (right - left) - self.value(right)
        return right + drop / (after - before)

    def with_numbers(self, **per_row: PerRow) -> Self:
        changed = copy(self)
        for name, values in per_row.items():
            setattr(changed, name, values)
        return changed

    def weighted(self, weight: PerRow) -> Self:
        return self.with_numbers(weight=self.weight * weight)

    def take(self, rows: Rows) -> Self:
        return self.with_numbers(weight=pick(self.weight, rows), tilt=pick(self.tilt, rows))

    def __copy__(self) -> Self:
        """A subclass may have any constructor. The general copy would slow every pass."""
        other = object.__new__(type(self))
        for name, value in self._attributes().items():
            setattr(other, name, value)
        return other

    def _times_weight(self, values: PerRow) -> PerRow:
        """A row of weight 0, as in one term of Tweedie's loss, gives 0 even for infinity."""
        if isinstance(self.weight, np.ndarray):
            return self.weight * np.where(self.weight == 0.0, 0.0, values)
        return self.weight * values if self.weight else 0.0

    def _attributes(self) -> dict[str, Any]:
        """Those in its dictionary, and those in the slots of any of its classes."""
        state: Any = object.__getstate__(self)
        return (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}


class Logistic(Smooth):
    """f(r) = log(1 + exp r)."""

    name = "logistic"
    tails = (0.0, 1.0)

    def function(self, r: Array) -> Array:
        return np.asarray(np.maximum(r, 0.0) + np.log1p(np.exp(-np.abs(r))))

    @staticmethod  # so that numba can compile it too
    def function_derivatives(r: Array) -> tuple[Array, Array]:
        odds = np.exp(np.minimum(r, _LARGEST_EXPONENT))
        complement = 1.0 / (1.0 + odds)
        probability = odds * complement
        return probability, probability * complement

    def function_conjugate(self, u: PerRow) -> PerRow:
        return _x_log_x(u) + _x_log_x(1.0 - u)


class Exponential(Smooth):
    """f(r) = exp r. With the counts as `tilt`, this is the Poisson loss."""

    name = "exponential"
    tails = (0.0, inf)

    def function(self, r: Array) -> Array:
        return np.exp(np.minimum(r, _LARGEST_EXPONENT))

    @staticmethod
    def function_derivatives(r: Array) -> tuple[Array, Array]:
        value = np.exp(np.minimum(r, _LARGEST_EXPONENT))
        return value, value

    def function_conjugate(self, u: PerRow) -> PerRow:
        return _x_log_x(u) - u


def _x_log_x(x: PerRow) -> PerRow:
    product: Array = np.where(x < 0.0, inf, x * np.log(np.where(x > 0.0, x, 1.0)))
    return product if product.ndim else float(product)


Loss: TypeAlias = Piecewise | Smooth


def concatenated(losses: Sequence[Loss], sizes: Sequence[int]) -> Loss:
    """The loss of all their rows. They must be of one `kind`. What all rows share stays a float."""
    first, numbers = losses[0], dict[str, Any]()
    for name in first.per_row:
        values = [getattr(loss, name) for loss in losses]
        is_shared = all(isinstance(value, float) and value == values[0] for value in values)
        numbers[name] = values[0] if is_shared else concatenate(values, sizes)
    return first.with_numbers(**numbers)
