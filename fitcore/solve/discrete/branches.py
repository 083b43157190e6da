"""A box of integer values, and the ways to divide it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fitcore.form.arrays import Array

_CLEARLY_FRACTIONAL = 1e-3


@dataclass(slots=True)
class Branch:
    lower: Array
    upper: Array
    """With `lower`, the range of each integer variable."""
    bound: float

    def nearest(self, values: Array) -> Array:
        """The whole point of the box that is nearest to these values."""
        return np.asarray(np.clip(np.round(values), self.lower, self.upper) + 0.0)

    def split(self, values: Array) -> Iterator["Branch"]:
        """Divide at the least whole of these values. The most promising part comes last."""
        whole, is_open = self.nearest(values), self.lower < self.upper
        if not is_open.any():
            return
        # Between exactly whole values, prefer one that is not at an end of its range.
        is_inside = (self.lower < whole) & (whole < self.upper)
        errors = np.where(is_open, np.abs(values - whole) + 1e-300 * is_inside, -1.0)
        column = errors.argmax()
        value, side = whole[column], np.sign(values - whole)[column]
        parts = [(-np.inf, value - 1.0), (value + 1.0, np.inf), (value, value)]
        if errors[column] > _CLEARLY_FRACTIONAL and is_inside[column]:
            parts = [parts[1], (-np.inf, value)] if side > 0 else [parts[0], (value, np.inf)]
        for least, most in parts:
            lower, upper = self.lower.copy(), self.upper.copy()
            lower[column], upper[column] = max(lower[column], least), min(upper[column], most)
            if lower[column] <= upper[column]:
                yield Branch(lower, upper, self.bound)
