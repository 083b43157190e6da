"""Whether what is left of a column that nearly repeats others is rounding, or data.

The precision in which it was stored is read from its values, since by the time a table is a matrix,
float32 and text have become doubles. Values alone cannot tell an ask that is a cent above a bid
from a rounded copy of it. But rounding is independent of the target, and a spread need not be.
"""

from collections.abc import Sequence

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Matrix,
    spread,
    stack_rows,
    take_columns,
    to_dense,
)
from fitcore.form.block import Block
from fitcore.form.losses import Smooth
from fitcore.form.root import root_of

_COARSEST = 1e-4
"""Steps above this share of a column's spread are what was measured, not how it was stored."""
_MOST_DIGITS = 14
_SINGLE_DIGITS = range(7, 10)
"""How many digits float32 values have when they are written in full as text."""
_LARGEST_SINGLE_INTEGER = 2.0**24
_FINEST_PLAIN_FRACTION = 2.0**-8
_MOST_BITS_LOST = 18
"""To cancellation, as in the differences of an evenly spaced sequence."""
_BEYOND_CHANCE = 33.0
"""A χ² with one degree of freedom exceeds this once in 1e8 draws."""
_NOTABLE = 4.0
_HUBER_STEPS = 12
_HUBER_LIMIT = 3.0  # in median absolute residuals
_DECIMAL_ROUNDING = 4e-16  # what parsing a decimal and shifting its point may leave
_MOST_LEVERAGE = 0.99  # the jackknife says nothing of a column that one cluster holds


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
            if (np.abs(shifted - np.round(shifted)) <= _DECIMAL_ROUNDING * shifted).all():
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


def relevant_columns(samples: Sequence[Block], basis: Indices, noises: dict[int, float]) -> Indices:
    """The suspects whose part outside the `basis` explains the target far beyond chance.

    `noises` gives, for each suspect variable, the most that rounding would leave of it.
    """
    suspects = np.array(sorted(noises), np.intp)
    span = _ColumnSpace(_columns(samples, basis))
    residuals = _residuals(span, np.concatenate([_target(sample) for sample in samples]))
    columns = to_dense(_columns(samples, suspects))
    evidence, seen = np.zeros((len(residuals), suspects.size)), np.zeros(columns.T.shape)
    for index, column in enumerate(columns.T):
        leftover = span.residual(column)
        leftover -= seen[:index] @ leftover @ seen[:index]
        if np.abs(leftover).max() <= 0.01 * noises[suspects[index]]:
            continue  # other columns already say it
        seen[index] = leftover / np.linalg.norm(leftover)
        clusters = _clusters(column, leftover)
        for residual, row in zip(residuals, evidence, strict=True):
            row[index] = _chi_square(seen[index], residual, clusters, span.rank)
    is_relevant = np.zeros(suspects.size, bool)
    for row in evidence:
        is_clear = row > _BEYOND_CHANCE
        # Many columns may each explain a little. The limit is Laurent and Massart's, for a χ².
        count = np.count_nonzero(row[~is_clear])
        limit = count + np.sqrt(2.0 * count * _BEYOND_CHANCE) + _BEYOND_CHANCE
        is_relevant |= row > _NOTABLE if row[~is_clear].sum() > limit else is_clear
    return suspects[is_relevant]


class _ColumnSpace:
    def __init__(self, rows: Matrix) -> None:
        self._rows, self._root = rows, root_of(rows)
        self.rank = self._root.pivots.size

    def residual(self, values: Array) -> Array:
        """What least squares leaves. The seminormal equations need refining to be accurate."""
        for _ in range(3):
            values = values - self.fitted(values)
        return values

    def fitted(self, values: Array) -> Array:
        x = self._root.solve_normal(values @ self._rows)
        return np.asarray(self._rows @ x)


def _columns(samples: Sequence[Block], columns: Indices) -> Matrix:
    return stack_rows([take_columns(sample.design.to_matrix(), columns) for sample in samples])


def _target(block: Block) -> Array:
    """What least squares would fit in place of the loss. Class labels are in the rows' signs."""
    target = spread(block.offset, block.n_rows)
    if isinstance(block.loss, Smooth):
        slope, curvature = block.loss.function_derivatives(np.zeros(1))
        return target + (block.loss.tilt - slope) / curvature
    return target


def _residuals(span: _ColumnSpace, target: Array) -> list[Array]:
    """Those of least squares, and the clipped ones of a Huber fit, which outliers do not drown."""
    plain = robust = span.residual(target)
    if np.linalg.norm(plain) <= ROUNDING * np.linalg.norm(target):
        return []
    for _ in range(_HUBER_STEPS):
        limit = _HUBER_LIMIT * np.median(np.abs(robust))
        clipped = robust.clip(-limit, limit)
        robust = robust - span.fitted(clipped)
    return [plain, span.residual(clipped)]


def _clusters(column: Array, leftover: Array) -> Indices:
    """Rows with one value share its rounding, which may match a curve in the target by chance.

    A column that is nearly constant follows no other, so each of its rows counts.
    """
    sizes = np.abs(column)
    if leftover.std() > 0.5 * sizes.std():
        return np.arange(column.size)
    return np.unique(sizes, return_inverse=True)[1]


def _chi_square(unit: Array, residual: Array, clusters: Indices, rank: int) -> float:
    """The evidence that a unit vector explains a residual, from a t with a jackknife variance."""
    effect = float(unit @ residual)
    rest = residual - effect * unit
    leverages, scores = np.bincount(clusters, unit**2), np.bincount(clusters, unit * rest)
    freedom = min(unit.size - rank - 1, leverages.size - 2)
    if freedom < 1 or leverages.max() > _MOST_LEVERAGE:
        return 0.0
    variance = max(np.sum((scores / (1.0 - leverages)) ** 2), rest @ rest / (unit.size - rank - 1))
    return float(freedom * np.log1p(effect**2 / (freedom * variance + 1e-300)))
