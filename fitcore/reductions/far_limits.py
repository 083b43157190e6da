"""Taking huge numbers for infinite: a far bound for none, and a steep loss for a constraint.

Each is a guess, so its answer must be checked on the form itself.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from fitcore.form.arrays import spread
from fitcore.form.block import Block
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise

_FAR = 1e6


class Relaxed(NamedTuple):
    form: Form
    original: Form
    is_kept: list[bool]

    def restore(self, point: Point) -> Point:
        found, pairs = iter(point.duals), zip(self.original.blocks, self.is_kept, strict=True)
        duals = (next(found) if is_kept else np.zeros(block.n_rows) for block, is_kept in pairs)
        return Point(point.x, tuple(duals))


def without_far_limits(form: Form) -> Relaxed | None:
    """None if there are none."""
    is_kept = [not _is_far(block, form.n_variables) for block in form.blocks]
    lower = np.where(form.lower <= -_FAR, -np.inf, form.lower)
    upper = np.where(form.upper >= _FAR, np.inf, form.upper)
    if all(is_kept) and (lower == form.lower).all() and (upper == form.upper).all():
        return None
    blocks = tuple(compress(form.blocks, is_kept))
    return Relaxed(replace(form, blocks=blocks, lower=lower, upper=upper), form, is_kept)


def with_hard_rows(form: Form) -> Form | None:
    """The penalties alone, where no row has any loss. None unless every row is kinked."""
    if form.curved_blocks or not (form.is_in_memory and form.penalty) or form.linear.any():
        return None

    def hardened(block: Block) -> Block:
        lower = np.where(spread(block.loss.lower, block.n_rows) < 0.0, -np.inf, 0.0)
        upper = np.where(spread(block.loss.upper, block.n_rows) > 0.0, np.inf, 0.0)
        return Block(block.design, block.offset, Piecewise(lower, upper), block.role.as_rule)

    return form.with_blocks(map(hardened, form.blocks))


def _is_far(block: Block, n_variables: int) -> bool:
    if not (block.loss.is_constraint and block.is_in_memory):
        return False
    at_zero = block.residual(np.zeros(n_variables))
    return bool((np.abs(at_zero) >= _FAR).all() and not block.loss.slope(at_zero).any())
