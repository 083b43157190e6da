"""What a strategy needs from the layer above it."""

from enum import IntEnum
from typing import Any, Protocol

from fitcore.form.arrays import Array
from fitcore.form.form import Form, Point
from fitcore.reductions.scaling import Scaled


class Stage(IntEnum):
    """The stages of a route, in order. A strategy may hand a form to a later one than the first."""

    CENTRING = 0
    COLUMNS = 1
    ROWS = 2
    CURVATURE = 3


class Subsolver(Protocol):
    bands: dict[int, Any] | None
    """Where row screening may leave what it learnt of a design, for a later solve over it."""
    is_restart: bool
    """Whether a start is so near the optimum that the rows which matter there will nearly do."""

    def solve(self, form: Form, start: Array | None, stage: Stage = Stage.CENTRING) -> Point:
        """The optimum, by whatever route suits `form`. Raises `NoOptimum` or `OutOfTime`."""

    def scaled(self, form: Form, start: Array | None) -> Scaled:
        """The form in the units in which a solver gets it."""

    def note(self, step: str) -> None:
        """Record a step of the route."""

    def check_clock(self, x: Array | None) -> None:
        """Raise `OutOfTime` with the best point so far if the deadline has passed."""


class NoOptimum(Exception):
    """A solver's claim, not yet checked, that a form is infeasible or unbounded."""

    def __init__(self, *, is_infeasible: bool) -> None:
        self.is_infeasible = is_infeasible
