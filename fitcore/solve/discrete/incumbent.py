"""The state of a search, and the continuous fits that it is made of."""

from dataclasses import dataclass, replace

import numpy as np

from fitcore.certify.certificate import Certifier, Checked
from fitcore.errors import SolveError
from fitcore.form.arrays import Array
from fitcore.form.block import Block
from fitcore.form.form import Form
from fitcore.form.root import root_of
from fitcore.solve.continuous.certified import certified
from fitcore.solve.continuous.unfinished import check_without_duals
from fitcore.solve.diagnosis.conflict import feasible_point
from fitcore.solve.run import Run
from fitcore.strategies.newton import compress
from fitcore.strategies.subsolver import NoOptimum

_MOST_VARIABLES_TO_COMPRESS = 2000


@dataclass(slots=True)
class Incumbent:
    """The best point so far, and what the search has proved."""

    x: Array | None = None
    value: float = np.inf
    bound: float = -np.inf
    """No point is better than this."""
    is_proved: bool = False
    """Whether the search has ended. If it did so with no `x`, there is none."""

    def offer(self, x: Array, value: float) -> bool:
        is_better = value < self.value
        if is_better:
            self.x, self.value = x, value
        return is_better

    def conclude(self, open_bounds: list[float]) -> None:
        """Record the bounds of the branches that are left."""
        self.is_proved = not open_bounds
        self.bound = min(max(self.bound, min(open_bounds, default=np.inf)), self.value)


def optimum_if_feasible(run: Run, form: Form, start: Array | None) -> Checked | None:
    """None only if infeasibility is confirmed. Other failures raise as in `certified`."""
    has_losses = not all(block.loss.is_constraint for block in form.blocks)
    if form.n_variables and (has_losses or (np.abs(form.linear) + form.l1 + form.l2).any()):
        try:
            return certified(run, form, start, Certifier(form))
        except (NoOptimum, SolveError):
            if feasible_point(run, form) is None:
                return None
            raise
    x = feasible_point(run, form)
    return None if x is None else check_without_duals(Certifier(form), form, x)


def condensed(form: Form) -> Form:
    """The same objective, in memory, with long squared losses cut to a row for each variable."""
    squares = [block for block in form.blocks if block.loss.is_square]
    n_rows = sum(block.n_rows for block in squares)
    if n_rows <= form.n_variables + 10 or form.n_variables > _MOST_VARIABLES_TO_COMPRESS:
        return form.collected()
    x = np.zeros(form.n_variables)
    for _ in range(2):  # the second pass starts near the optimum, and so keeps more digits
        rows = compress(squares, x)
        x = x + _step_to_optimum(rows, x)
    rest = [block for block in form.blocks if not block.loss.is_square]
    bare = Form.over(form.n_variables)
    lost = bare.with_blocks(squares).objective(x) - bare.with_blocks([rows]).objective(x)
    return replace(form, blocks=(*rest, rows), constant=form.constant + lost).collected()


def _step_to_optimum(rows: Block, x: Array) -> Array:
    """The rows of a compressed block are in echelon form already."""
    root = root_of(rows.design.matrix)
    return -root.solve(root.solve_transposed(rows.design.rmatvec(rows.residual(x))))
