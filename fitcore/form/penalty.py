"""The penalties of a form's variables."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fitcore.form.arrays import Array, Indices, Mask, PerRow


@dataclass(slots=True)
class Penalty:
    """Σ l1·|x| + l2·x²/2. For a stack of points, as along a path, `l1` may have a row for each."""

    l1: Array
    l2: Array

    @classmethod
    def none(cls, n_variables: int) -> Self:
        zeros = np.zeros(n_variables)
        return cls(zeros, zeros)

    def __bool__(self) -> bool:
        return bool(self.l1.any() or self.l2.any())

    @property
    def is_kinked(self) -> Mask:
        """The variables that it can hold at exactly 0."""
        return self.l1 > 0.0

    @property
    def is_curved(self) -> Mask:
        return self.l2 > 0.0

    @property
    def is_absent(self) -> Mask:
        return np.asarray(self.l1 + self.l2 == 0.0)

    def value(self, x: Array) -> Array:
        """At x, or at each row of x."""
        return np.asarray(np.vecdot(self.l1, np.abs(x)) + 0.5 * np.vecdot(self.l2 * x, x))

    def smooth_gradient(self, x: Array) -> Array:
        """The gradient of all but its kinks."""
        return self.l2 * x

    def kink_slopes(self, x: Array) -> tuple[Array, Array]:
        """The least and the greatest slope of its kinks at x, which differ only at 0."""
        return np.where(x > 0.0, self.l1, -self.l1), np.where(x < 0.0, -self.l1, self.l1)

    def slope_sizes(self, x: Array) -> Array:
        """How large each variable's slope may be at x."""
        return self.l1 + self.l2 * np.abs(x)

    def prox(self, x: Array, step: float) -> Array:
        """x after a step of this length down the kinks' slopes, which stops at 0."""
        reach = step * self.l1
        return x - np.minimum(np.maximum(x, -reach), reach)

    def dual_norms(self, pull: Array) -> Array:
        """The multiple of its kink that holds each variable at 0 against a pull; 0 with none."""
        return pull / np.where(self.l1 > 0.0, self.l1, np.inf)

    def times(self, multipliers: PerRow) -> Self:
        """With its kinks multiplied: by one number, or by one for each point of a stack."""
        return type(self)(np.multiply.outer(multipliers, self.l1), self.l2)

    def row(self, index: int) -> Self:
        """That of one point of a stack."""
        return type(self)(self.l1[index], self.l2)

    def in_units(self, steps: Array, unit: float = 1.0) -> Self:
        """Over z where x = steps·z, and in multiples of `unit`."""
        return type(self)(self.l1 * steps / unit, self.l2 * steps**2 / unit)

    def restricted_to(self, columns: Indices | slice) -> Self:
        return type(self)(self.l1[..., columns], self.l2[columns])

    def beside(self, *others: Self) -> Self:
        """Over its own variables and then theirs."""
        parts = self, *others
        return type(self)(np.hstack([p.l1 for p in parts]), np.hstack([p.l2 for p in parts]))
