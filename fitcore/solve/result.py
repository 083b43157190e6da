"""What a solve returns, and the one place that gives it a status. No solver's verdict counts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import inf
from typing import Any, Literal

import numpy as np

from fitcore.certify.certificate import Certificate, Checked
from fitcore.errors import warn
from fitcore.form.arrays import Array, Indices
from fitcore.form.form import Form

Status = Literal["optimal", "within_gap", "time_limit", "unpolished"]

_LEAST_PERCENTAGE = 1e-4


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


@dataclass(frozen=True, slots=True)
class Route:
    """How a result was reached."""

    steps: tuple[str, ...]
    rows: int
    columns: int
    """With `rows`, the size of the largest problem that the solver saw."""
    solves: int
    """How many times the solver ran."""
    solver_seconds: float
    certify_seconds: float
    """The time spent polishing and checking."""
    passes: int = 0
    """How many times a partitioned table was read; 0 for one in memory."""

    @classmethod
    def joined(cls, routes: Sequence["Route"]) -> "Route":
        """The route of several solves made one after another."""
        return cls(
            tuple(dict.fromkeys(step for route in routes for step in route.steps)),
            *max((route.rows, route.columns) for route in routes),
            sum(route.solves for route in routes),
            sum(route.solver_seconds for route in routes),
            sum(route.certify_seconds for route in routes),
        )

    def record(self) -> dict[str, Any]:
        """As plain values."""
        return asdict(self) | {"steps": list(self.steps)}

    def __str__(self) -> str:
        runs = "once" if self.solves == 1 else f"{self.solves} times"
        size = f"{self.rows:,} × {self.columns:,}"
        passes = f"; {self.passes} passes over the data" if self.passes else ""
        return f"{', '.join(self.steps)}; the solver ran {runs}, on at most {size}{passes}"


@dataclass(slots=True)
class Result:
    form: Form
    checked: Checked
    """Its `bound` must hold for all of `form`, whatever was held fixed to reach the point."""
    backend: str
    route: Route
    redundant: Indices
    """The free variables whose columns in the data are zero or repeat earlier ones."""
    allowed_gap: float = 0.0
    is_polished: bool = True
    """False for a solver's own answer, of which nothing is claimed."""
    stopped_by: str = ""
    """Which of the solver's own limits cut a search short, as a clause."""

    @property
    def status(self) -> Status:
        if not self.is_polished:
            return "unpolished"
        violation, tolerance = self.certificate.violation, self.checked.tolerance
        return status_of(self.objective, self.bound, violation, tolerance, self.allowed_gap)

    @property
    def bound(self) -> float:
        """What no feasible point can beat."""
        return self.checked.bound

    @property
    def gap(self) -> float:
        """How far the objective may be above the optimum, as a share of itself; 0 if optimal."""
        return self.joint_gap([self])

    @staticmethod
    def joint_gap(results: Sequence["Result"]) -> float:
        """The gap of the sum of their objectives."""
        unproved = (part for part in results if part.status in ("within_gap", "time_limit"))
        objective = sum(part.objective for part in results)
        return relative_gap(objective, objective - sum(p.objective - p.bound for p in unproved))

    @property
    def x(self) -> Array:
        return self.checked.point.x

    @property
    def objective(self) -> float:
        return self.checked.objective

    @property
    def certificate(self) -> Certificate:
        return self.checked.certificate

    def row_duals(self, block_index: int) -> Array:
        """The slope u of each row's loss. d objective / d offset is −u."""
        dual, block = self.checked.point.duals[block_index], self.form.blocks[block_index]
        if dual is not None:
            return np.asarray(dual)
        if block.loss.is_constraint:
            return np.zeros(block.n_rows)
        return block.loss.slope(block.residual(self.x))

    def bound_duals(self) -> Array:
        """d objective / d bound for each variable at a bound, and 0 for the others."""
        x, gradient = self.x, self.checked.gradient
        least, most = self.form.penalty.kink_slopes(x)
        pressed_down, pressed_up = (
            np.maximum(gradient + least, 0.0),
            np.minimum(gradient + most, 0.0),
        )
        is_lowest, is_highest = x <= self.form.lower, x >= self.form.upper
        return np.asarray(pressed_down * is_lowest + pressed_up * is_highest)


def warn_if_unfinished(results: Sequence[Result]) -> None:
    """One warning for the sum of their objectives."""
    if not (stopped := [result for result in results if result.status == "time_limit"]):
        return
    objective, bound = sum(r.objective for r in results), sum(r.bound for r in results)
    digits = next((n for n in range(6, 17) if f"{objective:.{n}g}" != f"{bound:.{n}g}"), 17)
    gap = Result.joint_gap(results)
    share = f"{gap:.2%}" if gap >= _LEAST_PERCENTAGE else f"{gap:.1e}"
    warn(
        f"{stopped[0].stopped_by or 'The time limit passed'}, so this is the best point found and "
        f"not a proved optimum. Its objective is {objective:.{digits}g}, and none is below "
        f"{bound:.{digits}g} (gap {share})."
    )
