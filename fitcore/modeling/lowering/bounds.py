"""Constraints on one variable at a time, which become its bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fitcore.form.arrays import ROUNDING, Array, Indices, concatenate
from fitcore.form.losses import EQUAL_TO_ZERO
from fitcore.modeling.lowering.pieces import AffinePiece, VariableLayout, stack
from fitcore.modeling.operands import everywhere
from fitcore.modeling.terms import LinearTerm

# 0.1·x ≤ 0.3 gives the bound 2.9999999999999996, which must not be rounded down to 2.
_WHOLE_WITHIN = 1e-9
_LEAST_SHARE_TO_SPLIT = 0.1
"""Taking the bounds out of a matrix copies the rest of it, which a stray row is not worth."""


def is_bound(piece: AffinePiece) -> bool:
    """Whether each row of a constraint limits one variable, or holds whatever the variables are."""
    return everywhere(_bound_rows(piece))


def split_off_bounds(piece: AffinePiece) -> list[AffinePiece]:
    """A constraint such as [A; −I] @ x <= b as its bounds and its other rows."""
    if piece.expression.size == 1:
        return [piece]
    are_bounds = _bound_rows(piece)
    if not _LEAST_SHARE_TO_SPLIT <= np.mean(are_bounds) < 1.0:
        return [piece]
    parts = np.flatnonzero(are_bounds), np.flatnonzero(~are_bounds)
    return [AffinePiece(piece.expression[rows], piece.loss, piece.owner, rows) for rows in parts]


def _bound_rows(piece: AffinePiece) -> Any:
    """`is_bound` of each row, or one answer for them all."""
    if not piece.is_constraint or not piece.expression.is_affine:
        return False
    terms, constant = piece.terms, piece.expression.constant
    count: Any = 0
    is_one_row = piece.expression.size == 1
    for term in terms:
        count = count + _variables_a_row(term) * (term.scale != 0.0)
        if is_one_row and count > 1:
            return False
    # More than two limits a variable are rows of data, which a conflict must list by number.
    if any(term.is_table for term in terms) and (
        np.count_nonzero(count == 1) > 2 * sum(np.size(term.elements) for term in terms)
    ):
        return False
    holds = constant == 0.0 if piece.loss is EQUAL_TO_ZERO else constant <= 0.0
    return (count == 1) | ((count == 0) & holds)


def _variables_a_row(term: LinearTerm) -> Any:
    if term.matrix is None:
        return 1
    return (term.matrix != 0.0).sum(axis=1) if term.is_table else int(np.count_nonzero(term.matrix))


class Bounds:
    """The tightest bounds on each column, and the rows of `pieces` that set them."""

    def __init__(self, pieces: Sequence[AffinePiece], layout: VariableLayout) -> None:
        variables = list(layout.starts)
        sizes = [variable.size for variable in variables]
        self.pieces = pieces
        self.lower = concatenate([variable.lower for variable in variables], sizes)
        self.upper = concatenate([variable.upper for variable in variables], sizes)
        self.integer = np.array([v.integer for v in variables], bool).repeat(sizes)
        self.own = self.lower.copy(), self.upper.copy()
        """The bounds that the variables were declared with."""
        self._sides: list[tuple[Indices, Array]] = []
        self._setters = np.full((2, layout.width), -1)
        """For lower and upper bounds, the entry that set each; −1 for the variable's own."""
        if pieces:
            self._entries = stack(pieces, layout)
            self._tighten()
        if self.integer.any():
            self.lower[self.integer] = np.ceil(self.lower[self.integer] - _WHOLE_WITHIN) + 0.0
            self.upper[self.integer] = np.floor(self.upper[self.integer] + _WHOLE_WITHIN)

    def _tighten(self) -> None:
        rows, columns, factors, constant, starts = self._entries
        equalities = [piece.loss is EQUAL_TO_ZERO for piece in self.pieces]
        both = np.repeat(equalities, np.diff(starts))[rows] & (factors != 0.0)
        limits = -constant[rows] / np.where(factors == 0.0, 1.0, factors) + 0.0
        if not (finite := np.isfinite(limits)).all():
            raise self.pieces[self._entries.locate(rows[np.argmin(finite)])[0]].overflow()
        # Whole numbers hold no rounding to allow for: 10¹⁰·x ≤ 10¹⁰ − 1 rules out 1.
        is_exact = self.integer[columns] & (factors % 1.0 == 0.0) & (constant[rows] % 1.0 == 0.0)
        sides = (
            (self.lower, np.maximum, np.ceil, factors < 0.0),
            (self.upper, np.minimum, np.floor, factors > 0.0),
        )
        for setters, (bounds, tighter, inward, applies) in zip(self._setters, sides, strict=True):
            entries = np.flatnonzero(applies | both)
            side = np.where(is_exact, inward(limits), limits)[entries]
            tighter.at(bounds, columns[entries], side)
            self._sides.append((entries, side))
            tightest = entries[side == bounds[columns[entries]]]
            setters[columns[tightest]] = tightest
        # 3·x ≥ 0.3 and x ≤ 0.1 may cross by a rounding of the division, and by no more.
        barely = (self.lower > self.upper) & np.isclose(self.lower, self.upper, ROUNDING, 0.0)
        self.lower[barely] = self.upper[barely]

    def setter(self, column: int, upper: bool) -> tuple[AffinePiece, int] | None:
        """The piece and its row that set a bound; None if it is the variable's own."""
        entry = self._setters[int(upper), column]
        if entry < 0:
            return None
        position, row = self._entries.locate(self._entries.rows[entry])
        return self.pieces[position], int(row)

    def looser_limits(self, column: int, upper: bool) -> list[tuple[float, AffinePiece]]:
        """The limits that other pieces than `setter` put on the same side of a column."""
        if not self.pieces:
            return []
        (entries, limits), table = self._sides[upper], self._entries
        is_other = (table.columns[entries] == column) & (
            entries != self._setters[int(upper), column]
        )
        return [
            (float(limit), self.pieces[table.locate(table.rows[entry])[0]])
            for entry, limit in zip(entries[is_other], limits[is_other], strict=True)
        ]

    def slopes(self, bound_duals: Array) -> dict[AffinePiece, Array]:
        """Each piece's multipliers, from d objective / d the binding bound of each column."""
        if not self.pieces:
            return {}
        rows, _, factors, constant, starts = self._entries
        setters = np.where(bound_duals > 0.0, *self._setters)
        columns = np.flatnonzero((setters >= 0) & (bound_duals != 0.0))
        slopes = np.zeros(constant.size)
        slopes[rows[setters[columns]]] = -bound_duals[columns] / factors[setters[columns]]
        return {piece: slopes[starts[i] : starts[i + 1]] for i, piece in enumerate(self.pieces)}
