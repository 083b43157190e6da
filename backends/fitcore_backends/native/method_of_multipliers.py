"""The method of multipliers, for kinked rows over too many variables to factorise.

With slopes u from the last round, a kinked row becomes the soft row φ(r + softness·u), which
proximal Newton can solve by conjugate gradients. Its slopes are the next u. They converge, whatever
the softness, to slopes at which the rows that should sit at their kinks do.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fitcore.form.arrays import Array, largest, squared_norms
from fitcore.form.block import Block
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise
from fitcore.solve.backend import Answer

_MOST_ROUNDS = 100
_TOLERANCE = 1e-10


def solve(form: Form, start: Array, minimise: Callable[[Form, Array, float], Array]) -> Answer:
    """`minimise` solves a differentiable form from a start to a tolerance."""
    (block,) = form.blocks
    kinked, matrix = block.loss, block.design.matrix
    assert isinstance(kinked, Piecewise)
    # How far a unit of slope would move a row on its own. Rounds much softer than this gain little.
    give = float(np.mean(squared_norms(matrix, 1)) / np.median(form.penalty.l2))
    softness = min(max(0.1 * give, 1e-3), 10.0)
    x, slopes, error = start, np.zeros(block.n_rows), 1.0
    for _ in range(_MOST_ROUNDS):
        loss = replace(kinked, softness=softness)
        soft = Block(block.design, block.offset - softness * slopes, loss, block.role)
        tolerance = min(max(1e-4 * error, 1e-11), 1e-4)
        x = minimise(form.with_blocks([soft]), x, tolerance)
        previous, slopes = slopes, loss.slope(soft.residual(x))
        last_error, error = error, softness * largest(np.abs(slopes - previous))
        if error <= _TOLERANCE and tolerance <= 1e-11:
            return Answer("exact", Point(x, (slopes,)))
        if error > 0.1 * last_error:
            softness = max(0.3 * softness, 1e-5 * give)
    return Answer("inaccurate", Point(x, (slopes,)))
