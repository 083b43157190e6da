"""Long blocks of constraints, such as minimax loss has: solve with a few, add those that break."""

from functools import partial
from itertools import count

import numpy as np

from fitcore.form.arrays import Array, evenly_scattered, order_statistic
from fitcore.form.block import Block
from fitcore.form.form import Form, Point
from fitcore.strategies.rows import RowSubset, Selection
from fitcore.strategies.subsolver import NoOptimum, Subsolver


def _rows_per_round(block: Block) -> int:
    return 4 * block.design.width + 20


def is_long_constraint(block: Block) -> bool:
    is_long = block.n_rows > max(8 * _rows_per_round(block), 600)
    return is_long and block.loss.is_constraint and not isinstance(block, Selection)


def generate_constraints(form: Form, start: Array | None, solver: Subsolver) -> Point:
    solver.note("constraint generation")
    subsets = {
        index: RowSubset(block, _rows_per_round(block))
        for index, block in enumerate(form.blocks)
        if is_long_constraint(block)
    }
    for round_number in count(1):
        blocks = [subsets[i].rows if i in subsets else block for i, block in enumerate(form.blocks)]
        try:
            point = solver.solve(form.with_blocks(blocks), start)
        except NoOptimum as claim:
            if claim.is_infeasible or all(subset.is_whole for subset in subsets.values()):
                raise
            for subset in subsets.values():  # some row that was left out may bound it
                subset.add(evenly_scattered(4 * subset.places.size, subset.block.n_rows))
            continue
        if not _add_tightest(list(subsets.values()), start := point.x, round_number):
            break
        solver.check_clock(None)
    duals = list(point.duals)
    for index, subset in subsets.items():
        duals[index] = subset.scattered(0.0 if (dual := duals[index]) is None else dual)
    return Point(point.x, tuple(duals))


def _add_tightest(subsets: list[RowSubset], x: Array, round_number: int) -> bool:
    """If x breaks a row, add those that are most broken or nearest to it."""
    found = {
        subset: subset.worst(partial(_excess, x), round_number * _rows_per_round(subset.block))
        for subset in subsets
    }
    if not any((e > order_statistic(s.rows.rounding(x))).any() for s, (_, e) in found.items()):
        return False
    for subset, (tightest, _) in found.items():
        subset.add(tightest)
    return True


def _excess(x: Array, piece: Block) -> Array:
    residual, loss = piece.residual(x), piece.loss
    above = np.where(loss.upper == np.inf, residual, -np.inf)
    return np.maximum(above, np.where(loss.lower == -np.inf, -residual, -np.inf))
