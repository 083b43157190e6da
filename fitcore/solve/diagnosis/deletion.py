"""The deletion filter, which pares a set down to members that are all needed."""

from collections.abc import Callable
from contextlib import suppress

from fitcore.errors import SolveError
from fitcore.form.clock import OutOfTime
from fitcore.strategies.subsolver import NoOptimum


def pared(members: list[int], suffices: Callable[[list[int]], bool]) -> tuple[list[int], bool]:
    """A subset that still suffices, and whether the search ended, leaving nothing to spare.

    Earlier members go first, several at a time while that works.
    """
    needed: list[int] = []
    count = max(len(members) // 2, 1)
    with suppress(OutOfTime, NoOptimum, SolveError):
        while members:
            if suffices(needed + members[count:]):
                members = members[count:]
                count = max(min(2 * count, len(members) // 2), 1)
            elif count == 1:
                needed, members = [*needed, members[0]], members[1:]
            else:
                count //= 2
    return needed + members, not members
