"""fitcore's own branch and bound over integers, in which each bound is a certified fit.

It has no cuts and is slow for each node, so it suits few integers: where the rows are too many for
tangents, and where the numbers are too wide for a solver's search to be believed. Every search
values its whole points as this one does, in the user's own numbers.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError
from fitcore.form.arrays import ROUNDING, Array, Mask, largest
from fitcore.form.block import Block, join
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.solve.discrete.incumbent import LARGEST_EXACT, Incumbent
from fitcore.solve.discrete.subproblems import optimum_if_feasible, relaxation
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum

OWN_SEARCH = "branch and bound over continuous fits"

_FEW_INTEGERS = 24
_LEAST_MISS_IN_WHOLE_NUMBERS = 0.5
_CLEARLY_FRACTIONAL = 1e-3
_TIE_BREAK = 1e-300
_MOST_NUMBERS_TO_LIST = 2_000_000
"""A box is quicker listed than divided if its points' values and residuals are this few."""
_NEARLY_WHOLE = 1e-6
_NODES_OF_A_DIVE_PER_INTEGER = 4


@dataclass(frozen=True, slots=True)
class IntegerForm:
    """A form, with the rules that name only integers set apart: no solver need judge those."""

    form: Form
    rest: Form
    rules: Block | None
    all_in_digits: bool = False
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

    @property
    def has_few_integers(self) -> bool:
        """Whether this search is quick enough to recheck a solver's."""
        return bool(self.form.integer.sum() <= _FEW_INTEGERS)

    @property
    def is_sum_of_integers(self) -> bool:
        """Whether the objective is linear, and in the integers alone."""
        form = self.form
        return not (form.losses or form.penalty or form.linear[~form.integer].any())

    def allows(self, x: Array) -> Mask:
        """Whether x, or each row of x, keeps the rules on integers, to any rounding."""
        if (rules := self.rules) is None:
            return np.ones(x.shape[:-1], bool)
        entries = sparse.coo_array(rules.design.matrix)
        has_fractions = np.bincount(entries.row, entries.data % 1.0, rules.n_rows) > 0.0
        residual, rounding = rules.residual(x), rules.rounding(x)
        is_exact = ~has_fractions & (rounding < ROUNDING * LARGEST_EXACT)
        rounding = np.where(is_exact, np.minimum(rounding, _LEAST_MISS_IN_WHOLE_NUMBERS), rounding)
        is_broken = np.isinf(rules.loss.slope(residual)) & (np.abs(residual) > rounding)
        return np.asarray(~is_broken.any(axis=-1))

    def offer(
        self, solver: Solver, whole: Array, near: Array | None, best: Incumbent
    ) -> Array | None:
        """Offer `best` the optimum with these values of the integers, and return it, if any."""
        settled = relaxation(self.rest, (whole, whole))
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


@dataclass(slots=True)
class Branch:
    lower: Array
    upper: Array
    """With `lower`, the range of each integer variable."""
    bound: float

    def nearest(self, values: Array) -> Array:
        """The whole point of the box that is nearest to these values."""
        return np.asarray(np.clip(np.round(values), self.lower, self.upper) + 0.0)

    def split(self, values: Array) -> Iterator["Branch"]:
        """Divide at the least whole of these values. The most promising part comes last."""
        whole, is_open = self.nearest(values), self.lower < self.upper
        if not is_open.any():
            return
        # Between exactly whole values, prefer one that is not at an end of its range.
        is_inside = (self.lower < whole) & (whole < self.upper)
        errors = np.where(is_open, np.abs(values - whole) + _TIE_BREAK * is_inside, -1.0)
        column = errors.argmax()
        value, side = whole[column], np.sign(values - whole)[column]
        parts = [(-np.inf, value - 1.0), (value + 1.0, np.inf), (value, value)]
        if errors[column] > _CLEARLY_FRACTIONAL and is_inside[column]:
            parts = [parts[1], (-np.inf, value)] if side > 0 else [parts[0], (value, np.inf)]
        for least, most in parts:
            lower, upper = self.lower.copy(), self.upper.copy()
            lower[column], upper[column] = max(lower[column], least), min(upper[column], most)
            if lower[column] <= upper[column]:
                yield Branch(lower, upper, self.bound)


def search_relaxations(
    solver: Solver, problem: IntegerForm, best: Incumbent, most_nodes: float = inf
) -> None:
    """Improve `best` until it is proved, or the time or the nodes run out."""
    form = problem.form
    root = Branch(form.lower[form.integer], form.upper[form.integer], best.bound)
    branches: list[tuple[Branch, Array | None]] = [(root, best.x)]
    n_nodes, longest_dive = 0, _NODES_OF_A_DIVE_PER_INTEGER * root.lower.size
    with suppress(OutOfTime):
        while branches and (n_nodes := n_nodes + 1) <= most_nodes:
            solver.check_clock(None)
            if n_nodes % longest_dive == 0:  # a dive along a rule may never meet a whole point
                branches.append(branches.pop(int(np.argmin([b.bound for b, _ in branches]))))
            branches[-1:] = _children(solver, problem, *branches[-1], best)
    best.conclude([branch.bound for branch, _ in branches])


def _children(
    solver: Solver, problem: IntegerForm, branch: Branch, near: Array | None, best: Incumbent
) -> list[tuple[Branch, Array | None]]:
    form = problem.form
    if best.discards(branch.bound):
        return []
    with np.errstate(over="ignore"):
        n_points = np.prod(branch.upper - branch.lower + 1.0)
    if form.integer.all() and n_points <= _MOST_NUMBERS_TO_LIST / (form.n_rows + form.n_variables):
        problem.offer_all(branch.lower, branch.upper, best)
        return []
    if n_points == 1.0:
        problem.offer(solver, branch.lower, near, best)
        return []
    try:
        fit = optimum_if_feasible(solver, relaxation(form, (branch.lower, branch.upper)), near)
    except (NoOptimum, SolveError):
        if n_points == inf:
            raise
        # Without a bound of its own, a finite box can still be divided.
        return [(part, near) for part in branch.split(0.5 * (branch.lower + branch.upper))]
    if fit is None or best.discards_fit(fit):
        return []
    branch.bound, x = max(branch.bound, fit.bound), fit.point.x
    values, whole = x[form.integer], branch.nearest(x[form.integer])
    if best.x is None or largest(np.abs(values - whole)) < _NEARLY_WHOLE:
        problem.offer(solver.in_overtime(), whole, x, best)
    return [] if best.discards_fit(fit) else [(part, x) for part in branch.split(values)]
