"""The precision in which a column was stored, read from its values.

A table's types do not tell: by the time it is a matrix, float32 and text have become doubles.
"""

import numpy as np

from fitcore.form.arrays import Array

_COARSEST = 1e-4
"""Steps above this share of a column's spread are what was measured, not how it was stored."""
_MOST_DIGITS = 14
_SINGLE_DIGITS = range(7, 10)
"""How many digits float32 values have when they are written in full as text."""
_LARGEST_SINGLE_INTEGER = 2.0**24
_FINEST_PLAIN_FRACTION = 2.0**-8
_MOST_BITS_LOST = 18
"""To cancellation, as in the differences of an evenly spaced sequence."""


def storage_steps(values: Array) -> Array:
    """For each value, the step to the next that could have been stored; 0 if it is exact."""
    sizes = np.abs(values)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        single = sizes.astype(np.float32)
        single_steps: Array = np.nan_to_num(np.spacing(single)).astype(float) * (sizes > 0.0)
    is_single = (single == sizes).all()
    coarsest = _COARSEST * values.std()
    if (sizes == np.round(sizes)).all():
        is_single &= sizes.max() > _LARGEST_SINGLE_INTEGER
        return single_steps * bool(is_single and np.median(single_steps) <= coarsest)
    if is_single:
        # Halves, quarters and eighths fit in float32 without ever having been rounded to it.
        is_plain = (sizes % _FINEST_PLAIN_FRACTION == 0.0).all()
        return single_steps * bool(not is_plain or np.median(single_steps) <= coarsest)

    exponents = _exponents(sizes)
    steps = arithmetic_steps(values)
    if digits := _digits(sizes, np.full(sizes.size, exponents.max())):
        decimal = 10.0 ** (exponents.max() + 1 - digits)
        steps = np.maximum(steps, decimal * (decimal <= coarsest))
    if digits := _digits(sizes, exponents):
        decimals = 10.0 ** (exponents + 1 - digits) * (sizes > 0.0)
        steps = np.maximum(steps, decimals * (np.median(decimals) <= coarsest))
        if digits in _SINGLE_DIGITS and _is_shortest_single(sizes):
            steps = np.maximum(steps, single_steps)
    return steps


def _exponents(sizes: Array) -> Array:
    return np.floor(np.log10(np.where(sizes > 0.0, sizes, sizes.max() or 1.0)))


def _digits(sizes: Array, exponents: Array) -> int | None:
    """The fewest digits, counted from these exponents, that give every value."""
    with np.errstate(over="ignore", invalid="ignore"):
        for digits in range(1, _MOST_DIGITS + 1):
            shifted = sizes * 10.0 ** (digits - 1 - exponents)
            if (np.abs(shifted - np.round(shifted)) <= 4e-16 * shifted).all():
                return digits
    return None


def _is_shortest_single(sizes: Array) -> bool:
    """Whether the values are what float32 numbers print as."""
    return all(float(str(np.float32(size))) == size for size in sizes[:100].tolist())


def arithmetic_steps(values: Array) -> Array:
    """Twice each value's lowest bit that is set: a difference inherits its operands' steps."""
    sizes = np.abs(values)
    if _digits(sizes, _exponents(sizes)):  # a decimal such as 0.5 ends in zeros, yet lost no bits
        return np.asarray(2.0 * np.spacing(sizes))
    bits = sizes.view(np.int64) | (1 << _MOST_BITS_LOST)
    return np.asarray(2.0 * np.spacing(sizes) * (bits & -bits))
