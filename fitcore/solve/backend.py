"""The contract between fitcore and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from threading import Event
from typing import ClassVar, Literal

from fitcore.errors import SolveError, UnsupportedError, did_you_mean
from fitcore.form.arrays import Array
from fitcore.form.clock import now
from fitcore.form.form import Form, Point
from fitcore.form.losses import Smooth
from fitcore.form.program import Program
from fitcore.reductions.programs import (
    dual_program,
    point_from_primal,
    point_from_slopes,
    primal_program,
)

SolverStatus = Literal[
    "exact", "optimal", "within_gap", "inaccurate", "infeasible", "unbounded", "time_limit"
]
"""What a solver says.

"exact" is an optimum that needs no polish. "unbounded" also stands for "unbounded or infeasible".
"within_gap" is a search that a gap option may have ended. "time_limit" stands for any limit.
"""


@dataclass(frozen=True, slots=True)
class Abilities:
    """What a solver takes besides linear programs. Shared code rewrites the rest for it."""

    quadratic: bool = False
    smooth: tuple[str, ...] = ()
    """The names of the smooth losses that it knows."""
    integer: bool = False
    duals: bool = True
    integer_quadratic: bool = False
    """Whether it takes a `Program` with both integers and curvature."""
    exclusive: bool = False
    """Whether it takes `Program.exclusive`, as solvers with SOS1 constraints can."""
    threads: bool = False
    """Whether it is safe in several threads at once, and lets the others run."""


@dataclass(frozen=True, slots=True)
class Controls:
    """How to run one solve."""

    seconds: float
    """The time that is left, which may be infinite."""
    verbose: bool
    options: Mapping[str, object]
    """The solver's own options, from the user. They override the adapter's."""
    as_written: bool
    """Whether the solver should run as it would alone, with its own presolve and method."""
    start: Array
    """A point near the optimum, for solvers that can use one."""
    cancelled: Event | None = None
    """Set when the thread that waits for this solve has been interrupted."""
    began: float = field(default_factory=now)
    is_working_set: bool = False
    """Whether the form has only some columns of a wider one, on which the answer is checked."""

    @property
    def seconds_left(self) -> float:
        """`seconds`, less what building the model has taken since."""
        if self.cancelled and self.cancelled.is_set():
            return 0.0
        return self.seconds - (now() - self.began)


@dataclass(slots=True)
class Answer:
    status: SolverStatus
    point: Point | None = None


class Backend(ABC):
    """A solver of forms.

    A form arrives scaled, and each block's `design.matrix` is the whole of its design. The kinked
    rows are one block and come first, the soft rows are the next, and the smooth blocks follow.
    A solver that fails raises `SolveError`.
    """

    abilities: Abilities = Abilities()
    packages: ClassVar[tuple[str, ...]] = ()
    """The distributions whose versions `fitcore backends` shows."""

    def __init__(self, variant: str | None = None) -> None:
        if variant is not None:
            known = {name.lower(): name for name in self.variants()}
            if variant.lower() not in known:
                choice = f"Choose from: {', '.join(known.values())}." if known else "It has none."
                hint = did_you_mean(variant, known.values())
                raise UnsupportedError(f"The backend has no variant {variant!r}.{hint} {choice}")
            variant = known[variant.lower()]
        self.variant = variant

    @classmethod
    def variants(cls) -> list[str]:
        """What may follow the colon in `name:variant` on this machine."""
        return []

    @abstractmethod
    def solve(self, form: Form, controls: Controls) -> Answer: ...

    def takes(self, form: Form) -> bool:
        """Whether it can solve this form without help."""
        if form.has_integers and not self.abilities.integer:
            return False
        smooth = {block.loss.name for block in form.blocks if isinstance(block.loss, Smooth)}
        return form.is_linear or (self.abilities.quadratic and smooth <= {*self.abilities.smooth})

    def is_good_at(self, form: Form) -> bool:
        """Whether a curved form that it takes is better left to it than to shared strategies."""
        return form.n_rows <= 1000

    def has_quick_path(self, form: Form) -> bool:
        """Whether `solve_path` takes this form, which must have no kinked rows."""
        return False

    def solve_path(self, form: Form, multipliers: Array, controls: Controls) -> Array:
        """Exact optima, one a row, at decreasing multiples of its L1 penalty."""
        raise NotImplementedError


@dataclass(slots=True)
class ProgramAnswer:
    status: SolverStatus
    values: Array | None = None
    row_duals: Array | None = None
    """d objective / d right-hand side."""
    bound: float = -inf
    """With integers, the solver's lower bound on the objective, if it gives one."""
    limit: str = ""
    """What stopped a search if it was not `Controls.seconds`, such as "node limit"."""


class ProgramBackend(Backend):
    """A backend for a solver of matrix programs."""

    @abstractmethod
    def solve_program(self, program: Program, controls: Controls) -> ProgramAnswer: ...

    def solve(self, form: Form, controls: Controls) -> Answer:
        is_plain_lp = form.is_linear and not form.has_integers and form.n_rows > 0
        if is_plain_lp and self.abilities.duals and not controls.as_written:
            return self._solve_dual(form, controls)
        answer = self.solve_program(_usable(primal_program(form)), controls)
        if answer.values is None:
            return Answer(answer.status)
        return Answer(answer.status, point_from_primal(form, answer.values, answer.row_duals))

    def _solve_dual(self, form: Form, controls: Controls) -> Answer:
        answer = self.solve_program(_usable(dual_program(form)), controls)
        swapped: dict[SolverStatus, SolverStatus] = {
            "infeasible": "unbounded",
            "unbounded": "infeasible",
        }
        if answer.status in swapped or answer.row_duals is None:
            return Answer(swapped.get(answer.status, answer.status))
        return Answer(answer.status, point_from_slopes(form, answer.row_duals, answer.values))


def _usable(program: Program) -> Program:
    """Given NaN, some solvers raise errors of their own, and others call nonsense optimal."""
    if program.has_overflowed:
        raise SolveError("The problem's numbers overflowed as fitcore prepared it for the solver.")
    return program
