"""The canonical problem, and a candidate answer to it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fitcore.form.arrays import Array, Indices, Mask
from fitcore.form.block import Block


@dataclass(slots=True)
class Form:
    """Minimise constant + Σ blocks + Σ (linear·x + l1·|x| + l2·x²/2) over lower ≤ x ≤ upper.

    What concerns one variable alone is kept with the variable and not as a row, which is what
    lets zeros and bounds come out exact. Forms share their arrays, so none is ever written to.
    """

    blocks: tuple[Block, ...]
    lower: Array
    upper: Array
    linear: Array
    l1: Array
    l2: Array
    integer: Mask
    constant: float = 0.0

    @classmethod
    def over(cls, n_variables: int, blocks: Iterable[Block] = ()) -> Self:
        """The sum of the blocks, over free variables with no penalty."""
        zeros, upper = np.zeros(n_variables), np.full(n_variables, np.inf)
        return cls(tuple(blocks), -upper, upper, zeros, zeros, zeros, np.zeros(n_variables, bool))

    @property
    def n_variables(self) -> int:
        return self.lower.size

    @property
    def n_rows(self) -> int:
        return sum(block.n_rows for block in self.blocks)

    @property
    def has_integers(self) -> bool:
        return bool(np.count_nonzero(self.integer))

    @property
    def is_in_memory(self) -> bool:
        return all(block.is_in_memory for block in self.blocks)

    @property
    def is_linear(self) -> bool:
        return all(block.loss.is_kinked for block in self.blocks) and not np.count_nonzero(self.l2)

    @property
    def kinked_variables(self) -> Mask:
        """The variables that have a bound, an L1 penalty or whole values."""
        return (self.lower > -np.inf) | (self.upper < np.inf) | (self.l1 > 0.0) | self.integer

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        per_variable = self.lower, self.upper, self.linear, self.l1, self.l2, self.integer
        return type(self)(tuple(blocks), *per_variable, self.constant)

    def with_l1(self, l1: Array) -> Self:
        per_variable = self.lower, self.upper, self.linear, l1, self.l2, self.integer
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

    def penalty(self, x: Array, l1: Array) -> Array:
        """The objective without its blocks and with this `l1`, at x or at each row of x."""
        terms = x @ self.linear + np.vecdot(l1, np.abs(x)) + 0.5 * np.vecdot(self.l2 * x, x)
        return np.asarray(terms + self.constant)

    def objective(self, x: Array) -> float:
        """The objective at x, whether or not x is feasible."""

        def loss(piece: Block) -> float:
            return float(piece.loss.value(piece.residual(x)).sum())

        return float(self.penalty(x, self.l1)) + sum(sum(block.scan(loss)) for block in self.blocks)

    def restricted_to(self, columns: Indices) -> Self:
        """The form over some variables, given in increasing order, with the rest held at zero."""
        blocks = tuple(
            Block(block.design.take_columns(columns), block.offset, block.loss)
            for block in self.blocks
        )
        per_variable = (self.lower, self.upper, self.linear, self.l1, self.l2)
        lower, upper, linear, l1, l2 = (values[columns] for values in per_variable)
        return type(self)(
            blocks, lower, upper, linear, l1, l2, self.integer[columns], self.constant
        )


@dataclass(slots=True)
class Point:
    """Values for a form's variables, and the duals offered as proof that they are optimal."""

    x: Array
    duals: tuple[Array | None, ...]
    """For each kinked block, the slope u of each row's loss. Other rows' slopes follow from x."""

    def row(self, index: int) -> "Point":
        """One point of a stack."""
        return Point(self.x[index], tuple(u if u is None else u[index] for u in self.duals))
