"""What the user asked of a solve, apart from the problem."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from numbers import Real
from typing import Any, Self

from fitcore.errors import InputError
from fitcore.form.clock import now
from fitcore.solve.config import chosen_backend
from fitcore.solve.registry import AUTO, canonical_name


@dataclass(frozen=True, slots=True)
class Settings:
    backend: str
    deadline: float
    """On the clock of `clock.now`."""
    reduce: bool
    options: Mapping[str, object]
    verbose: bool
    gap: float = 0.0
    """A search may stop once its point is proved within this share of the optimum."""
    polish: bool = True
    """False returns the solver's own answer, certified or not, to show how accurate it is."""
    as_stored: bool = False
    """Whether columns that repeat others to the precision they were stored in are left out."""
    surveys: dict[int, Any] | None = None
    """Shared by solves over the same designs, so that each is surveyed once."""

    @classmethod
    def of(
        cls,
        backend: str | None = None,
        *,
        time_limit: float | None = None,
        gap: float | None = None,
        reduce: bool = True,
        options: Mapping[str, object] | None = None,
        verbose: bool = False,
    ) -> Self:
        """Check the user's arguments, look up the backend in force, and start the clock."""
        deadline = inf
        if time_limit is not None:
            if not (isinstance(time_limit, Real) and time_limit > 0):
                raise InputError(
                    f"time_limit must be a positive number of seconds: {time_limit!r}."
                )
            deadline = now() + time_limit
        gap = checked_gap(gap)
        if reduce not in (True, False):
            raise InputError(f"reduce must be True or False, not {reduce!r}.")
        name, source = chosen_backend(backend)
        name = canonical_name(name, "" if source == "argument" else f" (set in {source})")
        if options is not None and not isinstance(options, Mapping):
            raise InputError(f"options must map the solver's option names to values: {options!r}.")
        if options and name == AUTO:
            raise InputError("options belong to one solver, so name the backend that they are for.")
        return cls(name, deadline, reduce, options or {}, verbose, gap)

    def allowing(self, seconds: float) -> Self:
        """The same settings, with at least this long left."""
        return replace(self, deadline=max(self.deadline, now() + seconds))

    @property
    def seconds_left(self) -> float:
        return self.deadline - now()


def checked_gap(gap: object) -> float:
    if gap is None:
        return 0.0
    if isinstance(gap, bool) or not (isinstance(gap, Real) and 0.0 <= float(gap) <= 1.0):
        raise InputError(
            f"gap must be a share of the objective from 0 to 1, such as 0.01 for 1%, not {gap!r}."
        )
    return float(gap)
