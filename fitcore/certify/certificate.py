"""What a check says about a point."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fitcore.form.arrays import Array
from fitcore.form.form import Point

TOLERANCE = 1e-8


@dataclass(frozen=True, slots=True)
class Certificate:
    """How far a point is from optimal, in three numbers that have no units."""

    violation: float
    """The most that a constraint fails by more than rounding, against its terms."""
    stationarity: float
    """The largest entry of the gradient, against the terms that cancel in it."""
    gap: float
    """A bound on the objective's error, against the part of it that the variables can move."""

    @property
    def passed(self) -> bool:
        """Whether all three are at most 1e-8."""
        return (
            self.violation <= TOLERANCE and self.stationarity <= TOLERANCE and self.gap <= TOLERANCE
        )

    def record(self) -> dict[str, Any]:
        """As plain values."""
        return asdict(self) | {"passed": self.passed}

    def __str__(self) -> str:
        return (
            f"violation {self.violation:.1e}, stationarity {self.stationarity:.1e}, "
            f"gap {self.gap:.1e}"
        )


@dataclass(slots=True)
class Checked:
    """A point with what the data say about it."""

    point: Point
    objective: float
    certificate: Certificate
    gradient: Array
    """linear + l2·x + Aᵀu."""
    bound: float
    """What no feasible point can beat; −∞ if nothing is proved."""
    tolerance: float
    """The excess of `objective` over `bound` that counts as none."""
    is_ill_conditioned: bool = False
    """Whether so much cancels that a Newton step may add digits to x though it has passed."""
    has_cancellation: bool = False
    """Whether x is so large that rounding shows in the objective."""

    def with_bound(self, bound: float) -> "Checked":
        """The same point, judged by a bound that was proved in another way."""
        bound, certificate = min(bound, self.objective), self.certificate
        if self.objective - bound > self.tolerance:
            gap = (self.objective - bound) / abs(self.objective) if self.objective else np.inf
            certificate = replace(certificate, gap=max(gap, 2.0 * TOLERANCE))
        elif not (certificate.passed or certificate.violation):
            certificate = Certificate(0.0, 0.0, 0.0)  # other slopes than its own have proved it
        return replace(self, bound=bound, certificate=certificate)
