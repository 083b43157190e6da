"""A move onto the rules that needs no factorisation, for when there is no time for one."""

from contextlib import suppress

import numpy as np

from fitcore.form.arrays import Array, Mask
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.solve.run import Run

_MOST_ROUNDS = 50
_MOST_PRODUCTS = 100


def projected(run: Run, form: Form, x: Array) -> Array:
    """x after shortest steps onto the rows that it breaks. It may still not be feasible."""
    rules = [block for block in form.blocks if block.loss.is_constraint]
    if not (rules and form.is_in_memory):
        return x
    # A row that was once broken stays at its limit, or steps would zigzag between rows.
    held = [np.zeros(block.n_rows, bool) for block in rules]
    with suppress(OutOfTime):
        for _ in range(_MOST_ROUNDS):
            broken = [_broken_rows(block, x) for block in rules]
            if not any(rows.any() for rows in broken):
                break
            held = [old | new for old, new in zip(held, broken, strict=True)]
            rows = [block.take(mask.nonzero()[0]) for block, mask in zip(rules, held, strict=True)]
            x = form.clip(x + _shortest_step(run, form, rows, x))
    return x


def _broken_rows(block: Block, x: Array) -> Mask:
    residual = block.residual(x)
    is_forbidden = np.isinf(block.loss.slope(residual))
    return np.asarray(is_forbidden & (np.abs(residual) > 0.1 * block.rounding(x)))


def _shortest_step(run: Run, form: Form, rows: list[Block], x: Array) -> Array:
    """The step that zeroes the rows' residuals, without the variables that a bound holds back."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    residual = np.concatenate([block.residual(x) for block in rows])
    ends = np.cumsum([block.n_rows for block in rows])[:-1]

    def gradient(slopes: Array) -> Array:
        parts = zip(rows, np.split(slopes, ends), strict=True)
        return sum((block.design.rmatvec(part) for block, part in parts), np.zeros(x.size))

    def product(step: Array) -> Array:
        run.check_clock(None)
        return np.concatenate([block.design.matvec(step * is_free) for block in rows])

    push = -gradient(residual)
    is_free = ((x > form.lower) | (push > 0.0)) & ((x < form.upper) | (push < 0.0))
    shape = residual.size, x.size
    matrix = LinearOperator(shape, product, lambda slopes: gradient(slopes) * is_free, dtype=float)
    return np.asarray(lsqr(matrix, -residual, atol=1e-14, btol=1e-14, iter_lim=_MOST_PRODUCTS)[0])
