"""The canonical problem, and a candidate answer to it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from fitcore.form.arrays import Array, Indices, Mask
from fitcore.form.block import Block, Role
from fitcore.form.losses import Smooth
from fitcore.form.penalty import Penalty


@dataclass(slots=True)
class Point:
    """Values for a form's variables, and the duals offered as proof that they are optimal."""

    x: Array
    duals: tuple[Array | None, ...]
    """For each kinked block, the slope u of each row's loss. Other rows' slopes follow from x."""

    def row(self, index: int) -> "Point":
        """One point of a stack."""
        return Point(self.x[index], tuple(u if u is None else u[index] for u in self.duals))


@dataclass(slots=True)
class Form:
    """Minimise constant + Σ blocks + linear·x + penalty(x) over lower ≤ x ≤ upper.

    What concerns one variable alone is kept with the variable and not as a row, which is what
    lets zeros and bounds come out exact. Forms share their arrays, so none is ever written to.
    """

    blocks: tuple[Block, ...]
    lower: Array
    upper: Array
    linear: Array
    penalty: Penalty
    integer: Mask
    constant: float = 0.0

    @classmethod
    def over(cls, n_variables: int, blocks: Iterable[Block] = ()) -> Self:
        """The sum of the blocks, over free variables with no penalty."""
        zeros, upper = np.zeros(n_variables), np.full(n_variables, np.inf)
        integer = np.zeros(n_variables, bool)
        return cls(tuple(blocks), -upper, upper, zeros, Penalty.none(n_variables), integer)

    @property
    def n_variables(self) -> int:
        return self.lower.size

    @property
    def n_rows(self) -> int:
        return sum(block.n_rows for block in self.blocks)

    @property
    def n_entries(self) -> int:
        return sum(block.design.n_entries for block in self.blocks)

    @property
    def data(self) -> list[Block]:
        """The blocks that are there to be fitted."""
        return [block for block in self.blocks if block.role is Role.DATA]

    @property
    def constraints(self) -> list[Block]:
        """The blocks that forbid some values, whatever their role."""
        return [block for block in self.blocks if block.loss.is_constraint]

    @property
    def losses(self) -> list[Block]:
        """The others."""
        return [block for block in self.blocks if not block.loss.is_constraint]

    @property
    def kinked_blocks(self) -> list[Block]:
        """The piecewise linear blocks, constraints among them. Only these have duals."""
        return [block for block in self.blocks if block.loss.is_kinked]

    @property
    def curved_blocks(self) -> list[Block]:
        """The differentiable blocks: those with softness, and the smooth."""
        return [block for block in self.blocks if not block.loss.is_kinked]

    @property
    def smooth_blocks(self) -> list[Block]:
        return [block for block in self.blocks if isinstance(block.loss, Smooth)]

    @property
    def has_integers(self) -> bool:
        return bool(np.count_nonzero(self.integer))

    @property
    def is_in_memory(self) -> bool:
        return all(block.is_in_memory for block in self.blocks)

    @property
    def is_linear(self) -> bool:
        return not (self.curved_blocks or np.count_nonzero(self.penalty.l2))

    @property
    def kinked_variables(self) -> Mask:
        """The variables that have a bound, an L1 penalty or whole values."""
        is_bounded = (self.lower > -np.inf) | (self.upper < np.inf)
        return is_bounded | self.penalty.is_kinked | self.integer

    @property
    def free_variables(self) -> Mask:
        """The variables with no bound or penalty."""
        return ~(self.kinked_variables | self.penalty.is_curved)

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        per_variable = self.lower, self.upper, self.linear, self.penalty, self.integer
        return type(self)(tuple(blocks), *per_variable, self.constant)

    def with_penalty(self, penalty: Penalty) -> Self:
        per_variable = self.lower, self.upper, self.linear, penalty, self.integer
        return type(self)(self.blocks, *per_variable, self.constant)

    def held_at_zero(self, columns: Indices) -> Self:
        if not columns.size:
            return self
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[columns] = upper[columns] = 0.0
        return replace(self, lower=lower, upper=upper)

    def collected(self) -> Self:
        """The form with all its rows in memory, as a solver needs them."""
        return self if self.is_in_memory else self.with_blocks(b.collected() for b in self.blocks)

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def own_terms(self, x: Array) -> Array:
        """The objective without its blocks, at x or at each row of x."""
        return np.asarray(x @ self.linear + self.penalty.value(x) + self.constant)

    def objective(self, x: Array) -> float:
        """The objective at x, whether or not x is feasible."""

        def loss(piece: Block) -> float:
            return float(piece.loss.value(piece.residual(x)).sum())

        return float(self.own_terms(x)) + sum(sum(block.scan(loss)) for block in self.blocks)

    def gradient(self, point: Point) -> Array:
        """Of all but the penalty's kinks and the bounds. A constraint with no duals adds none."""
        gradient = self.linear + self.penalty.smooth_gradient(point.x)
        for block, dual in zip(self.blocks, point.duals, strict=True):
            if dual is not None:
                gradient += block.design.rmatvec(dual)
            elif not block.loss.is_constraint:
                gradient += sum(block.scan(partial(_gradient, point.x)))
        return gradient

    def point(self, x: Array) -> Point:
        """x, with no duals."""
        return Point(x, (None,) * len(self.blocks))

    def restricted_to(self, columns: Indices) -> Self:
        """The form over some variables, given in increasing order, with the rest held at zero."""
        blocks = tuple(b.with_design(b.design.take_columns(columns)) for b in self.blocks)
        lower, upper, linear = self.lower[columns], self.upper[columns], self.linear[columns]
        penalty, integer = self.penalty.restricted_to(columns), self.integer[columns]
        return type(self)(blocks, lower, upper, linear, penalty, integer, self.constant)

    def beside(self, others: Iterable[Self], blocks: Iterable[Block]) -> Self:
        """These blocks, over the form's variables and then those of some others."""
        parts = [self, *others]
        return type(self)(
            tuple(blocks),
            np.hstack([part.lower for part in parts]),
            np.hstack([part.upper for part in parts]),
            np.hstack([part.linear for part in parts]),
            self.penalty.beside(*(part.penalty for part in parts[1:])),
            np.hstack([part.integer for part in parts]),
            sum(part.constant for part in parts),
        )


def _gradient(x: Array, rows: Block) -> Array:
    return rows.design.rmatvec(rows.loss.slope(rows.residual(x)))
