"""The units in which a certificate is measured, taken from a sample of the data."""

from collections.abc import Sequence

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    evenly_scattered,
    is_dense,
    largest,
    order_statistic,
    spread,
    stack_rows,
)
from fitcore.form.basis import (
    basis_of,
    data_blocks,
    free_variables,
    mixable_variables,
    row_norms,
    sizes_by_rules,
)
from fitcore.form.block import Block
from fitcore.form.form import Form
from fitcore.form.losses import Smooth


class Yardstick:
    """Directions in which a form's data has no units, and the size of its residuals."""

    def __init__(self, form: Form) -> None:
        self.is_data = data_blocks(form)
        self.free = free_variables(form)
        self._mixable = mixable_variables(self.free, form, self.is_data)
        data = [block for block, is_data in zip(form.blocks, self.is_data, strict=True) if is_data]
        n_free = int(np.count_nonzero(self.free))
        self.all_free, count = n_free == form.n_variables, 256 + 4 * n_free
        self._samples = [_sample(block, count) for block in data]
        self._terms = [_terms(sample) for sample in self._samples]
        self._has_kinks = any(block.loss.is_kinked for block in form.blocks)
        self._measure_columns(self._samples)
        if self._n_unseen and any(a is not b for a, b in zip(self._samples, data, strict=True)):
            self._find_rare_rows(data, count)

        self.magnitudes = abs(self.basis.transform)
        self.cancellation = self.basis.column_sizes @ self.magnitudes
        """How much each direction magnifies rounding: large for a small difference of columns."""
        self.sizes = (~self.basis.unseen).astype(float)
        """How far to go in each direction to move a typical residual by 1."""
        if self._n_unseen and len(data) < len(form.blocks):
            rules = [
                block.sample(2 * form.n_variables + count).design.to_matrix()
                for block, is_data in zip(form.blocks, self.is_data, strict=True)
                if not is_data
            ]
            self.sizes = sizes_by_rules(self.basis, stack_rows(rules))

    def residual_sizes(self, x: Array) -> tuple[float, float]:
        """The rounding error and the size of a typical residual. Outliers move neither."""
        if x.ndim > 1:
            x = x[np.argmax(np.abs(x) @ self.basis.column_sizes)]
        if not self._samples:
            is_sized = self.sizes > 0.0
            size = largest(np.abs(x[is_sized]) / self.sizes[is_sized])
            return ROUNDING * size, 1e-3 * size
        noise = typical = 0.0
        for sample, (terms, size) in zip(self._samples, self._terms, strict=True):
            rounding = ROUNDING * (terms.design.matvec(np.abs(x)) + terms.offset)
            # Rows of zeros say nothing of the rounding that the other rows leave in x.
            informative = rounding[spread(terms.offset, rounding.size) > 0.0]
            noise = max(noise, order_statistic(informative if informative.size else rounding))
            if noise > 1e-3 * size > 0.0:  # x is so large that rounding would excuse any answer
                return np.nan, np.nan
            if self._has_kinks:
                typical = max(typical, order_statistic(np.abs(sample.residual(x))))
        return noise, typical

    def reach(self, rows: Block) -> Array:
        """How far each row's residual moves when a typical residual of the data moves by 1."""
        return row_norms(rows.design.to_matrix() @ self.basis.transform, self.sizes)

    def _measure_columns(self, samples: list[Block]) -> None:
        matrices = [sample.design.to_matrix() for sample in samples]
        rows = stack_rows(matrices or [np.zeros((0, self.free.size))])
        self.basis = basis_of(rows, self._mixable)
        self._n_unseen = int(np.count_nonzero(self.basis.unseen))

    def _find_rare_rows(self, data: list[Block], count: int) -> None:
        """Extend the sample with rows that move in a direction that it cannot see."""
        samples, before = list(self._samples), self.free.size + 1
        while 0 < self._n_unseen < before:
            before = self._n_unseen
            mix = np.cos(np.arange(1.0, self.free.size + 1.0)) * self.basis.unseen
            direction = self.basis.transform @ mix
            noise = 1e3 * ROUNDING * float(self.basis.column_sizes @ np.abs(direction))
            found = [rows for block in data for rows in _moved(block, direction, noise, count)]
            if found:
                samples += found
                self._measure_columns(samples)


def _terms(sample: Block) -> tuple[Block, float]:
    """The magnitudes of some rows, and the size of the residuals that they are meant to fit."""
    rows = sample.sample(max(100_000 * sample.n_rows // (sample.design.matrix.size + 1), 32))
    size = isinstance(sample.loss, Smooth) or largest(np.abs(spread(sample.offset, 1)))
    return Block(rows.design.magnitudes(), np.abs(rows.offset), rows.loss), float(size)


def _moved(block: Block, direction: Array, noise: float, count: int) -> list[Block]:
    def some_moved_rows(piece: Block) -> list[Block]:
        rows = (np.abs(piece.design.matvec(direction)) > noise).nonzero()[0]
        return [piece.take(rows[evenly_scattered(count, rows.size)])] if rows.size else []

    def some_of(parts: Sequence[list[Block]]) -> list[Block]:
        found = [rows for part in parts for rows in part]
        return found[:: len(found) // 64 + 1]

    return block.fold(some_moved_rows, some_of)


def _sample(block: Block, count: int) -> Block:
    """Sparse rows are so cheap, and their columns so rare, that all in memory are used."""
    is_cheap = type(block) is Block and not is_dense(block.design.matrix)
    return block.sample(block.n_rows if is_cheap or block.n_rows < 2 * count else count)
