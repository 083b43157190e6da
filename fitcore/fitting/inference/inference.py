"""Standard errors, and the tests and intervals that follow from them."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from fitcore.errors import InputError
from fitcore.fitting.inference.sample import Unavailable
from fitcore.form.arrays import Array


@dataclass(frozen=True, eq=False)
class Inference:
    """How sure a model's parameters are. Arrays have the shape of `model.parameters`."""

    method: str
    description: str
    estimates: Array
    errors: Array
    degrees_of_freedom: float
    """Of Student's t, which the tests and intervals use. Infinity is the normal distribution."""
    caveat: str | None = None
    """Why the errors show only how the fit varies, and support no test or interval."""
    notes: tuple[str, ...] = ()
    """What a reader must be told, such as that replicates failed."""
    failed: int = 0
    """How many bootstrap replicates could not give every parameter."""

    @property
    def statistics(self) -> Array:
        """Each estimate over its standard error."""
        if self.caveat is not None:
            raise Unavailable(f"Tests and confidence intervals are not valid here. {self.caveat}")
        return self.estimates / self.errors

    @property
    def p_values(self) -> Array:
        """Two-sided, for the hypothesis that a parameter is 0."""
        from scipy.special import stdtr

        return np.asarray(2.0 * stdtr(self.degrees_of_freedom, -np.abs(self.statistics)))

    def intervals(self, level: float = 0.95) -> Array:
        """(lower, upper) for each parameter, along a new last axis."""
        from scipy.special import stdtrit

        check_level(level)
        reach = stdtrit(self.degrees_of_freedom, 0.5 + 0.5 * level) * np.array([-1.0, 1.0])
        return np.asarray((self.statistics[..., None] + reach) * self.errors[..., None])


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0.0 < float(level) < 1.0):
        raise InputError(f"level must be strictly between 0 and 1, such as 0.95, not {level!r}.")
