"""The one place that says what a result is worth. No solver's verdict reaches it."""

from math import inf
from typing import Literal

Status = Literal["optimal", "within_gap", "time_limit", "unpolished"]


def status_of(
    objective: float, bound: float, violation: float, tolerance: float, allowed_gap: float
) -> Status:
    """The status of a point, given a `bound` that no feasible point can beat.

    `tolerance` is the excess over the bound that counts as none, in the objective's units.
    `allowed_gap` is the share of the objective that the user is content to leave unproved.
    """
    if violation > 0.0:
        return "unpolished"
    if objective - bound <= tolerance:
        return "optimal"
    return "within_gap" if relative_gap(objective, bound) <= allowed_gap else "time_limit"


def relative_gap(objective: float, bound: float) -> float:
    """How far an objective may be above the optimum, as a share of itself."""
    if objective <= bound:
        return 0.0
    return (objective - bound) / abs(objective) if objective else inf
