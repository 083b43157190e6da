"""The least change to some values that brings linear functions of them within limits.

It serves twice: to move duals until the gradient vanishes, and to move a point until its active
rows hold. Every value and every function has its own unit, so none of this depends on the user's.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from fitcore.form.arrays import (
    Array,
    Mask,
    Matrix,
    absolute,
    is_dense,
    largest,
    scale_columns,
    scale_rows,
    squared_norms,
    take_columns,
    to_dense,
)
from fitcore.form.clock import OutOfTime, require_time
from fitcore.form.root import require_time_for_qr
from fitcore.form.sparse_systems import definite_solver, gram_of, is_banded, quasi_definite_solver

_MOST_ROUNDS = 40
_MOST_RELEASES = 4
_STALLED = 0.03
"""A round that leaves more than this share of the miss calls for a more careful solver."""
_LONGEST_STEP = 1e5
"""A step of more than this many sizes is no repair."""
_DAMPINGS = (1e-6, 1e-10, 1e-14)
"""Singular values below these are left alone. The first allows a Cholesky factor."""
_MOST_DENSE_COLUMNS = 400
_MOST_CELLS_FOR_QR = 2_000_000
_OPERATIONS_PER_SPARSE_ENTRY = 3e4
"""What BLAS could do while a sparse factorisation deals with one entry, if little fills in."""
_LONGEST_LINE_TO_PIVOT = 5000
_BAND_DAMPING = 1e-14
_ITERATIVE_STEPS, _ITERATIVE_TOLERANCE, _ITERATIVE_DAMPING = 60, 1e-6, 1e-12

_Solver = Callable[[Array], tuple[Array, Array]]
"""From a target t, to the shortest change η with ηᵀ·B near t, and the s with η = B·s."""


class Limits(NamedTuple):
    lower: Array
    upper: Array

    def excess(self, values: Array) -> Array:
        """How far each value is above its upper limit or, if negative, below its lower."""
        return values - np.minimum(np.maximum(values, self.lower), self.upper)


class Projection(NamedTuple):
    change: Array
    multipliers: Array
    """Of the limits: `change` is about `sizes² · (matrix @ multipliers)`."""
    excess: Array
    """What is left beyond rounding."""


def project(
    matrix: Matrix, sizes: Array, room: Limits, wanted: Limits, terms: Array, rounding: float
) -> Projection:
    """The change within `room`, least in units of `sizes`, with change @ matrix within `wanted`.

    Each function may miss by the share `rounding` of its `terms` and of those that the change adds.
    This is an active-set method that gives up early, so it may fail where a change exists.
    """
    change, multipliers = np.zeros(sizes.size), np.zeros(terms.size)
    is_stopped, n_releases = np.zeros(sizes.size, bool), 0
    magnitudes, is_equation = absolute(matrix), wanted.lower == wanted.upper
    solve, level, last_miss, allowance = None, 0, np.inf, rounding * terms
    best, least_miss, prices = None, np.inf, np.zeros(terms.size)
    for _ in range(_MOST_ROUNDS):
        excess = wanted.excess(change @ matrix)
        is_missed = np.abs(excess) > allowance
        miss = float(np.sum(np.abs(excess[is_missed]) / (allowance[is_missed] + 1e-300)))
        if best is None or miss < least_miss:
            best, least_miss = Projection(change, multipliers.copy(), excess * is_missed), miss
        if not miss:
            break
        # Meeting the equations often cures the other misses, so those are taken up only after.
        own_miss = float(np.sum(np.abs(excess / (allowance + 1e-300))[is_missed & is_equation]))
        has_stalled = solve is not None and own_miss > _STALLED * last_miss
        if (is_missed & ~is_equation).any() and (has_stalled or not own_miss):
            is_equation, solve, own_miss = is_equation | is_missed, None, miss
        elif has_stalled:
            pull = matrix @ prices
            is_drawn_in = is_stopped & np.where(change <= room.lower, pull > 0.0, pull < 0.0)
            if is_drawn_in.any() and n_releases < _MOST_RELEASES:
                is_stopped, n_releases = is_stopped & ~is_drawn_in, n_releases + 1
            else:
                level += 1
            solve = None
        with suppress(OutOfTime):
            solve = solve or _least_change(matrix, sizes * ~is_stopped, is_equation, level)
        if solve is None:
            break
        step, prices[is_equation] = solve(-excess[is_equation])
        if not (np.abs(step) <= _LONGEST_STEP * sizes).all():
            break
        multipliers += prices
        unclipped, last_miss = change + step, own_miss
        change = np.minimum(np.maximum(unclipped, room.lower), room.upper)
        if (change != unclipped).any():
            is_stopped, solve = is_stopped | (change != unclipped), None
        allowance = np.maximum(allowance, rounding * (terms + np.abs(change) @ magnitudes))
    assert best is not None
    return best


def natural_sizes(matrix: Matrix, terms: Array) -> Array:
    """For each row, the multiple of it that is as large as the `terms` of some column."""
    shares = np.sqrt(squared_norms(scale_columns(matrix, _inverse(terms)), 1))
    return _inverse(shares)


def _inverse(values: Array) -> Array:
    # Squares of these are taken, which must not overflow.
    return np.divide(1.0, values, out=np.zeros(values.size), where=values > 1e-140)


def _least_change(matrix: Matrix, sizes: Array, columns: Mask, level: int) -> _Solver | None:
    """The `level`-th of some ever more careful solvers, or None if there are no more."""
    rows = sizes.nonzero()[0]
    scaled = scale_rows(take_columns(matrix, columns.nonzero()[0])[rows], sizes[rows])
    units = _inverse(np.sqrt(squared_norms(scaled, 0)))
    if level > len(_DAMPINGS) or not units.any():
        return None
    if (inner := _solver(scale_columns(scaled, units), level)) is None:
        return None

    def solve(target: Array) -> tuple[Array, Array]:
        change, (shortest, prices) = np.zeros(sizes.size), inner(target * units)
        change[rows] = shortest * sizes[rows]
        return change, prices * units

    return solve


def _solver(matrix: Matrix, level: int) -> _Solver | None:
    n_rows, n_columns = matrix.shape
    is_large = not is_dense(matrix) and n_columns > _MOST_DENSE_COLUMNS
    if is_large:  # a factor might fill in, and often a few products will do
        if not level:
            return _by_band(matrix) if is_banded(matrix) else _by_iteration(matrix)
        level -= 1
    if level >= len(_DAMPINGS):
        return None
    if not level and not is_large:
        return _by_cholesky(matrix, _DAMPINGS[0])
    if is_dense(matrix) or (not is_large and n_rows * n_columns <= _MOST_CELLS_FOR_QR):
        return _by_qr(to_dense(matrix), _DAMPINGS[level])
    return _by_augmented_system(
        matrix, _DAMPINGS[level], may_pivot=level > 0 and _can_pivot(matrix)
    )


def _can_pivot(matrix: Matrix) -> bool:
    """Once a full row or column has been a pivot, the factor is dense."""
    lines = np.diff(matrix.indptr), np.bincount(matrix.indices)
    return max(map(largest, lines)) <= _LONGEST_LINE_TO_PIVOT


def _by_cholesky(matrix: Matrix, damping: float) -> _Solver | None:
    require_time(matrix.size * matrix.shape[1] + matrix.shape[1] ** 3)
    gram = to_dense(matrix.T @ matrix)
    gram.flat[:: len(gram) + 1] += damping**2
    factor, failed = lapack.dpotrf(gram)
    if failed:
        return _by_qr(to_dense(matrix), damping)

    def solve(target: Array) -> tuple[Array, Array]:
        prices = lapack.dpotrs(factor, target)[0]
        return matrix @ prices, prices

    return solve


def _by_qr(matrix: Array, damping: float) -> _Solver:
    stacked = np.vstack((matrix, damping * np.eye(matrix.shape[1])))
    require_time_for_qr(stacked)
    q, r = np.linalg.qr(stacked)

    def solve(target: Array) -> tuple[Array, Array]:
        half = solve_triangular(r, target, trans="T", check_finite=False)
        return q[: len(matrix)] @ half, solve_triangular(r, half, check_finite=False)

    return solve


def _by_band(matrix: Matrix) -> _Solver:
    if (found := definite_solver(gram_of(matrix), _BAND_DAMPING)) is None:
        return _by_iteration(matrix)

    def solve(target: Array) -> tuple[Array, Array]:
        prices = found[0](target)
        return matrix @ prices, prices

    return solve


def _by_iteration(matrix: Matrix) -> _Solver:
    from scipy.sparse.linalg import LinearOperator, cg

    transposed, size = matrix.T, matrix.shape[1]
    gram = LinearOperator(
        (size, size), lambda s: transposed @ (matrix @ s) + _ITERATIVE_DAMPING * s
    )

    def solve(target: Array) -> tuple[Array, Array]:
        prices = cg(gram, target, rtol=_ITERATIVE_TOLERANCE, maxiter=_ITERATIVE_STEPS)[0]
        return matrix @ prices, prices

    return solve


def _by_augmented_system(matrix: Matrix, damping: float, *, may_pivot: bool) -> _Solver | None:
    """Unlike BᵀB, this system neither squares the condition number nor fills in for a full row."""
    require_time(_OPERATIONS_PER_SPARSE_ENTRY * matrix.size)
    corner = damping * sparse.eye_array(matrix.shape[0])
    if (whole := quasi_definite_solver(corner, matrix, damping, may_pivot=may_pivot)) is None:
        return None

    def solve(target: Array) -> tuple[Array, Array]:
        found = whole(np.concatenate((np.zeros(matrix.shape[0]), target)))
        return found[: matrix.shape[0]], -found[matrix.shape[0] :] / damping

    return solve
