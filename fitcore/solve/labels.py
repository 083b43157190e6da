"""The user's names for the parts of a form, for wording errors."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from fitcore.form.arrays import Indices


class Origin(NamedTuple):
    """The user's constraint that a row or bound came from."""

    rule: str
    row: int | None
    """Which of its elements, if it runs over rows of data."""
    looser: tuple[tuple[float, str], ...] = ()
    """For a bound, the other limits on that side of the variable, each with its rule."""
    places: Callable[[Indices], Indices] | None = None
    """From such rows to their places in the user's table, if some of its rows were left out."""


class FormLabels(Protocol):
    """Each method gives None for what only defines an auxiliary variable."""

    def variable(self, column: int) -> str | None: ...

    def bound(self, column: int, upper: bool) -> Origin | None: ...

    def row(self, block_index: int, row: int) -> Origin | None: ...

    def reworded(self, moves: dict[str, float]) -> dict[str, float]:
        """A direction, by the names of its variables, in the fewest words."""
        return moves
