"""What one backend did."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from fitcore.certify.certificate import Certificate
from fitcore.fitting.model import Model
from fitcore.fitting.scores import Score
from fitcore.form.arrays import Array
from fitcore.solve.result import Route

Status = Literal[
    "optimal",
    "within_gap",
    "time_limit",
    "unpolished",
    "wrong",
    "infeasible",
    "unbounded",
    "failed",
    "crashed",
    "timed_out",
    "unsupported",
]

SOLVED = ("optimal", "within_gap")
"""The statuses of an answer that is proved as good as was asked."""


class Timing(NamedTuple):
    """The seconds of one call, in its three parts."""

    compile: float
    """Everything around the solver: building the problem, and the shared reductions."""
    solve: float
    certify: float

    @classmethod
    def of(cls, seconds: float, route: Route) -> "Timing":
        """A call's wall time, split as its route says."""
        solve, certify = route.solver_seconds, route.certify_seconds
        return cls(max(seconds - solve - certify, 0.0), solve, certify)


@dataclass(slots=True)
class Entry:
    """One backend's row in a comparison. Whatever it did not get as far as is None."""

    backend: str
    status: Status
    message: str = ""
    """Why it has no certified answer."""
    objective: float | None = None
    """Recomputed from `values`, outside the backend's process."""
    violation: float | None = None
    """The worst broken constraint, in its own units; recomputed likewise."""
    gap: float = 0.0
    """How far it says that its objective may be above the optimum, as a share of itself."""
    certificate: Certificate | None = None
    route: Route | None = None
    values: Array | None = field(default=None, repr=False)
    """One for each of `Comparison.names`."""
    differences: Array | None = field(default=None, repr=False)
    """Each value's distance from the reference's, as a share of its natural unit."""
    model: Model | None = field(default=None, repr=False)
    first_seconds: float | None = None
    """The first call in a new process, with the solver's import and any compilation."""
    timings: list[Timing] = field(default_factory=list, repr=False)
    """The repeats that followed it."""
    peak_bytes: int | None = None
    """The most memory that its process had held by then, Python and the data included."""
    unpolished: "Entry | None" = field(default=None, repr=False)
    """The solver's own answer."""
    bare: "Entry | None" = field(default=None, repr=False)
    """The run with `reduce=False`."""

    @property
    def seconds(self) -> float | None:
        """The median time of the repeats."""
        return median(map(sum, self.timings)) if self.timings else None

    @property
    def spread(self) -> tuple[float, float] | None:
        """The shortest and the longest repeat."""
        totals = [sum(timing) for timing in self.timings]
        return (min(totals), max(totals)) if totals else None

    @property
    def split(self) -> Timing | None:
        """The median of each part of the time."""
        return Timing(*map(median, zip(*self.timings, strict=True))) if self.timings else None

    @property
    def difference(self) -> float | None:
        """The largest of `differences`."""
        return None if self.differences is None else float(self.differences.max(initial=0.0))

    @property
    def train(self) -> Score | None:
        """The score on the training rows."""
        return None if self.model is None else self.model.train

    @property
    def test(self) -> Score | None:
        """The score on the rows that `train_rows` held out."""
        return None if self.model is None else self.model.test

    @property
    def runs(self) -> dict[str, "Entry"]:
        """This run and those that went with it, by name."""
        runs = {"fitcore": self, "unpolished": self.unpolished, "bare": self.bare}
        return {name: run for name, run in runs.items() if run is not None}
