"""The vectors that go with the rows of a design: the target, weights, offset and clusters."""

from collections.abc import Mapping
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from fitcore.data.columns import Column, Labels, Numbers, Place, Vector
from fitcore.errors import InputError
from fitcore.form.arrays import Array

TARGET = "y"
FREQUENCY = "frequency_weights"
USED = "used"
"""0 for the rows of a group that the fit must leave out, and 1 for the others."""
WEIGHTS = ("weights", FREQUENCY, USED)
GROUPS = ("groups", "second_groups")
"""Rows can be clustered in two ways at once."""
_MOST_OBSERVATIONS = 1e15


def role_values(role: str, name: str, column: Column, place: Place) -> Vector:
    """The column as the role needs it. `name` is for messages."""
    if role == FREQUENCY:
        return _counts(column.numbers(name, place), place)
    if role in ("weights", "offset") or (role == TARGET and isinstance(column, Numbers)):
        return column.numbers(name, place)
    if role == TARGET and isinstance(column, Labels):
        if column.levels and set(map(type, column.levels)) <= {int, float}:
            return column.numbers(name, place)
        if len(column.levels) > 2 and column.is_numeric(name, place):
            return column.numbers(name, place)
    if (
        isinstance(column, Numbers)
        and column.spelling is None
        and column.values().dtype.kind == "i"
    ):
        return column.values().astype(np.int64)
    return column.labels().values()


def _counts(values: Array, place: Place) -> Array:
    is_count = (values >= 0.0) & (values < _MOST_OBSERVATIONS) & (values == np.round(values))
    if not is_count.all():
        row = int(is_count.argmin())
        raise InputError(
            f"{FREQUENCY} count observations, so each is a whole number from 0 to "
            f"{_MOST_OBSERVATIONS:g}, not {values[row]:g} at {place(row)}. For survey or "
            "precision weights, use weights."
        )
    return values


def total_weights(vectors: Mapping[str, Vector]) -> Array | None:
    """What each row counts for in the loss; None if all count once."""
    given = [vectors[role] for role in WEIGHTS if role in vectors]
    return reduce(mul, given) if given else None


def ways_of(given: Any, keyword: str) -> list[Any]:
    """One or two ways to cluster, from a name or a vector, a list of those, or two columns."""
    if isinstance(given, list | tuple) and 0 < len(given) <= 3:
        is_names = all(isinstance(each, str) for each in given)
        is_vectors = all(hasattr(each, "__len__") and not isinstance(each, str) for each in given)
        ways = list(given) if is_names or is_vectors else [given]
    elif len(getattr(given, "shape", ())) == 2 and given.shape[1] > 1:
        has_names = hasattr(given, "columns")
        ways = [given[name] for name in given.columns] if has_names else list(given.T)
    else:
        ways = [given]
    if len(ways) > len(GROUPS):
        raise InputError(f"{keyword} takes one or two columns, not {len(ways)}.")
    return ways
