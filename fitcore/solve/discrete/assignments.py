"""What values of the integer variables are worth, judged in the user's own numbers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.certify.certifier import Certifier
from fitcore.form.arrays import ROUNDING, Array, Mask
from fitcore.form.block import Block, join
from fitcore.form.clock import OutOfTime
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.solve.discrete.incumbent import Incumbent, optimum_if_feasible
from fitcore.solve.routing import Solver

_LEAST_MISS_IN_WHOLE_NUMBERS = 0.5
_DWARFS = 1e5


@dataclass(frozen=True, slots=True)
class IntegerForm:
    """A form, with the rules that name only integers set apart: no solver need judge those."""

    form: Form
    rest: Form
    rules: Block | None
    is_wary: bool = False
    """Whether every wide rule goes to the solver in digits, whatever that costs."""

    @classmethod
    def of(cls, form: Form) -> Self:
        rest: list[Block] = []
        rules: list[Block] = []
        for block in form.blocks:
            if not block.loss.is_constraint:
                rest.append(block)
                continue
            is_mixed = block.design.magnitudes().matvec((~form.integer).astype(float)) > 0.0
            for slope in (block.loss.lower, block.loss.upper):  # a row may have a cost as well
                is_mixed |= np.isfinite(slope) & (slope != 0.0)
            for rows, parts in ((is_mixed, rest), (~is_mixed, rules)):
                if rows.any():
                    parts.append(block if rows.all() else block.take(rows.nonzero()[0]))
        return cls(form, form.with_blocks(rest), join(rules) if rules else None)

    def allows(self, x: Array) -> Mask:
        """Whether x, or each row of x, keeps the rules on integers, to any rounding."""
        if (rules := self.rules) is None:
            return np.ones(x.shape[:-1], bool)
        entries = sparse.coo_array(rules.design.matrix)
        has_fractions = np.bincount(entries.row, entries.data % 1.0, rules.n_rows) > 0.0
        residual, rounding = rules.residual(x), rules.rounding(x)
        is_exact = ~has_fractions & (rounding < ROUNDING * 2.0**53)
        rounding = np.where(is_exact, np.minimum(rounding, _LEAST_MISS_IN_WHOLE_NUMBERS), rounding)
        is_broken = np.isinf(rules.loss.slope(residual)) & (np.abs(residual) > rounding)
        return np.asarray(~is_broken.any(axis=-1))

    def offer(
        self, solver: Solver, whole: Array, near: Array | None, best: Incumbent
    ) -> Array | None:
        """Offer `best` the optimum with these values of the integers, and return it, if any."""
        settled = held(self.rest, whole, whole)
        x = settled.clip(np.zeros(settled.n_variables) if near is None else near)
        if not self.allows(x):
            return None
        if not self.form.integer.all():
            try:
                fit = optimum_if_feasible(solver, settled, None if near is None else x)
            except OutOfTime:  # the solver's own values may be all that a long search has to show
                x = (certifier := Certifier(settled)).nearest_feasible(x)
                if not certifier.check_x(x).certificate.violation:
                    best.offer(x, self.rest.objective(x), self.rest)
                raise
            if fit is None:
                return None
            x = fit.point.x
        best.offer(x, self.rest.objective(x), self.rest)
        return x

    def offer_all(self, lower: Array, upper: Array, best: Incumbent) -> None:
        """Offer `best` the best point of a small box, in a form that has only integers."""
        sizes, x = (upper - lower + 1.0).astype(int), lower[None]
        for column in (sizes > 1).nonzero()[0]:
            steps = np.tile(np.arange(sizes[column]), len(x))
            x = x.repeat(sizes[column], axis=0)
            x[:, column] += steps
        if len(x := x[self.allows(x)]):
            losses = (block.loss.value(block.residual(x)).sum(axis=1) for block in self.rest.blocks)
            point = x[np.argmin(self.rest.own_terms(x) + sum(losses))]
            best.offer(point, self.rest.objective(point), self.rest)


def held(form: Form, least: Array, most: Array) -> Form:
    """The form with its integer variables made continuous, and held within these values."""
    lower, upper = form.lower.copy(), form.upper.copy()
    lower[form.integer], upper[form.integer] = least, most
    is_fixed = form.integer & (lower == upper)
    blocks = tuple(_with_big_terms_folded(block, is_fixed, lower) for block in form.blocks)
    return replace(
        form, blocks=blocks, lower=lower, upper=upper, integer=np.zeros_like(form.integer)
    )


def _with_big_terms_folded(block: Block, is_fixed: Mask, values: Array) -> Block:
    """Move into the offset the fixed terms of each rule in which they dwarf the other entries.

    Left in the row, a big-M would set its scale, and the rounding that it is allowed.
    """
    if not (block.loss.is_constraint and block.is_in_memory and is_fixed.any()):
        return block
    fixed, free = block.design.magnitudes().matvec(np.array((is_fixed, ~is_fixed), float))
    if not (is_dwarfed := (free > 0.0) & (fixed > _DWARFS * free)).any():
        return block
    matrix = sparse.csr_array(block.design.to_matrix())
    big = sparse.diags_array(1.0 * is_dwarfed) @ matrix @ sparse.diags_array(1.0 * is_fixed)
    offset = block.offset - big @ np.where(is_fixed, values, 0.0)
    return Block(Design(sparse.csr_array(matrix - big)), offset, block.loss, block.role)
