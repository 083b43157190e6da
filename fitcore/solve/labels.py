"""The user's names for the parts of a form, for wording errors."""

from typing import NamedTuple, Protocol


class Origin(NamedTuple):
    """The user's constraint that a row or bound came from."""

    rule: str
    row: int | None
    """Which of its elements, if it runs over rows of data."""
    looser: tuple[tuple[float, str], ...] = ()
    """For a bound, the other limits on that side of the variable, each with its rule."""


class Labels(Protocol):
    """Each method gives None for what only defines an auxiliary variable."""

    def variable(self, column: int) -> str | None: ...

    def bound(self, column: int, upper: bool) -> Origin | None: ...

    def row(self, block_index: int, row: int) -> Origin | None: ...
