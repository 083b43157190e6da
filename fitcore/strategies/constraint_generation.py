"""Long blocks of constraints, such as minimax loss has: solve with a few, add those that break."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from fitcore.form.arrays import Array, Indices, evenly_scattered, order_statistic
from fitcore.form.block import Block
from fitcore.form.form import Form, Point
from fitcore.strategies.rows import Selection, highest, with_values
from fitcore.strategies.subsolver import NoOptimum, Subsolver


def _rows_per_round(block: Block) -> int:
    return 4 * block.design.width + 20


def is_long_constraint(block: Block) -> bool:
    is_long = block.n_rows > max(8 * _rows_per_round(block), 600)
    return is_long and block.loss.is_constraint and not isinstance(block, Selection)


@dataclass(slots=True)
class _Generated:
    block: Block
    kept: Selection

    def keep(self, rows: Indices) -> None:
        self.kept = Selection.of(self.block, np.union1d(self.kept.rows, rows))

    def tightest(self, x: Array, limit: int) -> tuple[Indices, bool]:
        """The other rows that are most broken or nearest to it, and whether any is broken."""
        kept = self.kept.rows

        def excess(piece: Block) -> Array:
            residual, loss = piece.residual(x), piece.loss
            above = np.where(loss.upper == np.inf, residual, -np.inf)
            values = np.maximum(above, np.where(loss.lower == -np.inf, -residual, -np.inf))
            return with_values(values, piece, kept, -np.inf)

        rows, excesses = highest(self.block, excess, limit)
        return rows, bool((excesses > order_statistic(self.kept.rounding(x))).any())

    def all_duals(self, kept_duals: Array | None) -> Array:
        rows, values = self.kept.rows, 0.0 if kept_duals is None else kept_duals
        return self.block.per_row(
            lambda piece: with_values(np.zeros(piece.n_rows), piece, rows, values)
        )


def generate_constraints(form: Form, start: Array | None, solver: Subsolver) -> Point:
    solver.note("constraint generation")
    long = {
        index: _Generated(
            block, Selection.of(block, evenly_scattered(_rows_per_round(block), block.n_rows))
        )
        for index, block in enumerate(form.blocks)
        if is_long_constraint(block)
    }
    for round_number in count(1):
        blocks = [long[i].kept if i in long else block for i, block in enumerate(form.blocks)]
        try:
            point = solver.solve(form.with_blocks(blocks), start)
        except NoOptimum as claim:
            if claim.is_infeasible or all(g.kept.n_rows == g.block.n_rows for g in long.values()):
                raise
            for rows in long.values():  # some row that was left out may bound it
                rows.keep(evenly_scattered(4 * rows.kept.n_rows, rows.block.n_rows))
            continue
        start = point.x
        found = [g.tightest(start, round_number * _rows_per_round(g.block)) for g in long.values()]
        if not any(is_broken for _, is_broken in found):
            break
        for rows, (tight, _) in zip(long.values(), found, strict=True):
            rows.keep(tight)
        solver.check_clock(None)
    duals = (long[i].all_duals(dual) if i in long else dual for i, dual in enumerate(point.duals))
    return Point(point.x, tuple(duals))
