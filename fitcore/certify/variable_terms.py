"""What each variable's own penalties and bounds can balance at a point, and at what cost."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fitcore.certify.projection import Limits
from fitcore.form.arrays import Array, Indices
from fitcore.form.form import Form


@dataclass(slots=True)
class VariableTerms:
    """The terms of some variables at x, or at each row of x with a row of `l1` each."""

    x: Array
    l1: Array
    l2: Array
    lower: Array
    upper: Array
    balanced: Limits
    """The gradients, of all but the L1 terms and bounds, at which x would be stationary."""

    @classmethod
    def at(cls, form: Form, x: Array, l1: Array, columns: Indices | slice = slice(None)) -> Self:
        """Integer variables count as fixed."""
        x, l1, lower, upper = x[..., columns], l1[..., columns], form.lower, form.upper
        if form.has_integers:
            lower, upper = (np.where(form.integer, x, bound) for bound in (lower, upper))
        lower, upper = lower[columns], upper[columns]
        least, most = np.where(x < 0.0, l1, -l1), np.where(x > 0.0, -l1, l1)
        least[x >= upper], most[x <= lower] = -np.inf, np.inf
        return cls(x, l1, form.l2[columns], lower, upper, Limits(least, most))

    def gaps(self, imbalance: Array) -> Array:
        """The most that each variable could gain against the unbalanced part of its gradient.

        That is infinite unless a bound, a kink or a ridge stops it.
        """
        size = np.abs(imbalance)
        reach = np.abs(self.stops(imbalance) - self.x)
        ridge = np.divide(size, 2.0 * self.l2, out=np.full(size.shape, np.inf), where=self.l2 > 0.0)
        reach = np.minimum(reach, ridge)
        return np.asarray(np.multiply(size, reach, out=np.zeros(size.shape), where=size > 0.0))

    def stops(self, imbalance: Array) -> Array:
        """The bound or kink at which each variable would come to rest, or an infinity."""
        bound = np.where(imbalance > 0.0, self.lower, self.upper)
        is_stopped_at_zero = (imbalance * self.x > 0.0) & (np.abs(imbalance) <= 2.0 * self.l1)
        return np.where(is_stopped_at_zero & (np.sign(bound) == -np.sign(self.x)), 0.0, bound)

    def affordable(self, gap: float) -> Limits:
        """The imbalance, either way, at which a bound or kink keeps each one's gap below this."""
        sides = []
        for sign in (-1.0, 1.0):
            reach, to_zero = (
                np.abs((self.lower if sign > 0.0 else self.upper) - self.x),
                sign * self.x,
            )
            with np.errstate(divide="ignore", over="ignore"):
                by_kink = np.where(to_zero > 0.0, np.minimum(gap / to_zero, 2.0 * self.l1), 0.0)
                sides.append(sign * np.maximum(np.where(reach > 0.0, gap / reach, 0.0), by_kink))
        return Limits(*sides)

    def smooth_range(self) -> Limits:
        """How far each variable can move before it meets a kink or a bound; nowhere if at one."""
        x, is_held = self.x, self.balanced.lower < self.balanced.upper
        lowest = np.where((self.l1 > 0.0) & (x > 0.0), np.maximum(self.lower, 0.0), self.lower)
        highest = np.where((self.l1 > 0.0) & (x < 0.0), np.minimum(self.upper, 0.0), self.upper)
        return Limits(np.where(is_held, x, lowest), np.where(is_held, x, highest))
