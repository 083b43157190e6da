"""Whether what looks like rounding between columns is data, because it explains the target.

An ask that is a cent or two above a bid cannot be told from a rounded copy of it by the values
alone. But rounding is independent of the target, and a spread need not be.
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

_BEYOND_CHANCE = 33.0
"""A χ² with one degree of freedom exceeds this once in 1e8 draws."""
_NOTABLE = 4.0
_HUBER_STEPS = 12


def relevant_columns(samples: Sequence[Block], basis: Indices, noises: dict[int, float]) -> Indices:
    """The suspects whose part outside the `basis` explains the target far beyond chance.

    `noises` gives, for each suspect variable, the most that rounding would leave of it.
    """
    suspects = np.array(sorted(noises), np.intp)
    span = _Span(_columns(samples, basis))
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


class _Span:
    def __init__(self, rows: Matrix) -> None:
        self._rows, self._root = rows, root_of(rows)
        self.rank = self._root.pivots.size

    def residual(self, values: Array) -> Array:
        """What least squares leaves. The seminormal equations need refining to be accurate."""
        for _ in range(3):
            values = values - self.fitted(values)
        return values

    def fitted(self, values: Array) -> Array:
        x = self._root.solve(self._root.solve_transposed(values @ self._rows))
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


def _residuals(span: _Span, target: Array) -> list[Array]:
    """Those of least squares, and the clipped ones of a Huber fit, which outliers do not drown."""
    plain = robust = span.residual(target)
    if np.linalg.norm(plain) <= ROUNDING * np.linalg.norm(target):
        return []
    for _ in range(_HUBER_STEPS):
        limit = 3.0 * np.median(np.abs(robust))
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
    if freedom < 1 or leverages.max() > 0.99:
        return 0.0
    variance = max(np.sum((scores / (1.0 - leverages)) ** 2), rest @ rest / (unit.size - rank - 1))
    return float(freedom * np.log1p(effect**2 / (freedom * variance + 1e-300)))
