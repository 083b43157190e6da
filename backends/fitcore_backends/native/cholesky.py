"""A Cholesky factor that grows, shrinks, and survives a singular matrix. LAPACK's does none."""

import numpy as np

from fitcore.form.arrays import Array
from fitcore_backends.native.columns import dot
from fitcore_backends.native.jit import inner


@inner
def extend(factor: Array, first: int, size: int, damping: float) -> None:
    """Turn rows `first` to `size` of a lower triangle from the matrix's into the factor's.

    The diagonal grows by the share `damping`, which bounds a step along a direction that the
    matrix does not see. If rounding still leaves no pivot, a huge one keeps that variable still.
    """
    for top in range(first, size, 4):
        bottom = min(top + 4, size)
        if bottom == top + 4:
            _eliminate_four(factor, top)
        for a in range(top, bottom):
            row = factor[a]
            for b in range(top if bottom == top + 4 else 0, a):
                row[b] = (row[b] - dot(row[:b], factor[b])) / factor[b, b]
            pivot = (1.0 + damping) * row[a] - dot(row[:a], row)
            row[a] = np.sqrt(pivot) if pivot > 0.1 * damping * row[a] else 1e60


@inner
def _eliminate_four(factor: Array, top: int) -> None:
    """The columns before `top` of four rows at once, which reads the finished rows once."""
    r0, r1, r2, r3 = factor[top], factor[top + 1], factor[top + 2], factor[top + 3]
    for b in range(top):
        done = factor[b]
        s0 = s1 = s2 = s3 = 0.0
        for i in range(b):
            s0, s1 = s0 + r0[i] * done[i], s1 + r1[i] * done[i]
            s2, s3 = s2 + r2[i] * done[i], s3 + r3[i] * done[i]
        inverse = 1.0 / done[b]
        r0[b], r1[b] = (r0[b] - s0) * inverse, (r1[b] - s1) * inverse
        r2[b], r3[b] = (r2[b] - s2) * inverse, (r3[b] - s3) * inverse


@inner
def solve_in_place(factor: Array, vector: Array) -> None:
    """vector ← (L·Lᵀ)⁻¹·vector, with the leading rows of the factor."""
    for a in range(vector.size):
        vector[a] = (vector[a] - dot(vector[:a], factor[a])) / factor[a, a]
    for a in range(vector.size - 1, -1, -1):
        row = factor[a]
        value = vector[a] = vector[a] / row[a]
        for b in range(a):
            vector[b] -= value * row[b]


@inner
def delete(factor: Array, position: int, size: int) -> None:
    """Remove one variable, restoring the triangle with Givens rotations."""
    cosines, sines = np.empty(size), np.empty(size)
    for a in range(position, size - 1):
        old, new = factor[a + 1], factor[a]
        for b in range(position):
            new[b] = old[b]
        carried = old[position]
        for b in range(position, a):
            new[b] = cosines[b] * carried + sines[b] * old[b + 1]
            carried = cosines[b] * old[b + 1] - sines[b] * carried
        new[a] = np.sqrt(carried * carried + old[a + 1] * old[a + 1])
        cosines[a], sines[a] = carried / new[a], old[a + 1] / new[a]
