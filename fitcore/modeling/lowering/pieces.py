"""Affine rows under one loss, into which every problem is first broken, and their columns."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, Matrix, concatenate, spread
from fitcore.form.losses import AT_MOST_ZERO, EQUAL_TO_ZERO, Loss
from fitcore.modeling.atoms import InternalVariable, Variable
from fitcore.modeling.expression import Constraint, Expression
from fitcore.modeling.operands import Key, everywhere
from fitcore.modeling.terms import ConvexTerm, LinearTerm, Unknown, Values


def terms_within(expressions: Iterable[Expression]) -> Iterator[LinearTerm]:
    """Every linear term, those inside losses too."""
    for expression in expressions:
        yield from expression.linear_terms
        if not expression.is_affine:
            yield from terms_within(term.argument for term in expression.convex_terms)


class VariableLayout:
    """The user's variables side by side, and after them the auxiliary ones."""

    def __init__(self, variables: Iterable[Unknown]) -> None:
        self.starts: dict[Unknown, int] = {}
        self.width = 0
        for variable in variables:
            self._append(variable)
        self.variables = tuple(self.starts)
        """The user's variables."""
        self._user_starts = list(self.starts.values())
        self._user_width = self.width

    def auxiliary(self, shape: tuple[int, ...]) -> Variable:
        """A new free variable."""
        variable = InternalVariable(shape, "auxiliary")
        self._append(variable)
        return variable

    def _append(self, variable: Unknown) -> None:
        self.starts[variable] = self.width
        self.width += variable.size

    def columns(self, term: LinearTerm) -> Key:
        return self.starts[term.variable] + term.elements

    def name(self, column: int) -> str | None:
        """The name of the element in a column; None if it is auxiliary."""
        if column >= self._user_width:
            return None
        position = bisect_right(self._user_starts, column) - 1
        return self.variables[position].element_name(column - self._user_starts[position])

    def split(self, x: Array) -> Values:
        """Each variable's part of x, as a view."""
        return {v: x[start : start + v.size] for v, start in self.starts.items()}


@dataclass(eq=False, slots=True)
class AffinePiece:
    """Σ loss(expression), where the loss may be one that states a constraint."""

    expression: Expression
    loss: Loss
    owner: Constraint | None = None
    """The user's constraint that it states; None in the objective or to define an auxiliary."""
    rows: Indices | None = None
    """Which elements of the owner it states, if not all."""
    terms: tuple[LinearTerm, ...] = field(init=False)
    """The linear terms that are not zero."""

    def __post_init__(self) -> None:
        self.terms = self.expression.linear_terms
        for term in self.terms:
            if everywhere(term.scale == 0.0):
                self.terms = tuple(t for t in self.terms if not everywhere(t.scale == 0.0))
                break

    @property
    def is_constraint(self) -> bool:
        return self.loss is AT_MOST_ZERO or self.loss is EQUAL_TO_ZERO

    def overflow(self) -> InputError:
        """The error for when its numbers have left the range of floating point."""
        place = "the problem" if self.owner is None else repr(str(self.owner))
        return InputError(f"The numbers in {place} are too large or too small to compute with.")


class Lineariser:
    """Breaks convex objectives and inequalities into affine pieces, with auxiliary variables."""

    def __init__(self, layout: VariableLayout) -> None:
        self.layout = layout
        self.pieces: list[AffinePiece] = []

    def minimise(self, objective: Expression) -> Expression:
        """Add the losses of a scalar expression, and return the affine rest."""
        rest = objective.affine_part
        for term in objective.convex_terms:
            if term.scale == 0.0:
                continue
            if term.loss is None:
                rest += self._ceiling(term)
            else:
                loss = term.loss if term.scale == 1.0 else term.loss.weighted(term.scale)
                self.pieces.append(piece := AffinePiece(term.argument, loss))
                if loss.is_constraint:  # its weight has become infinite
                    raise piece.overflow()
        return rest

    def require(self, excess: Expression, owner: Constraint | None) -> None:
        """Add pieces that hold just where `excess <= 0` does."""
        terms = excess.convex_terms
        if not terms:
            self.pieces.append(AffinePiece(excess, AT_MOST_ZERO, owner))
        elif sides := excess.sides():
            rest = excess.affine_part
            for side in sides:
                self.require(side + rest, owner)
        elif len(terms) == 1 and terms[0].loss is None and excess.size == 1:
            self.require(terms[0].argument.scaled(terms[0].scale) + excess.affine_part, owner)
        else:
            self.require(sum(map(self._ceiling, terms), excess.affine_part), owner)

    def _ceiling(self, term: ConvexTerm) -> Expression:
        """An affine stand-in for a term, which new rows keep at or above it."""
        argument = term.argument
        ceiling = self.layout.auxiliary(() if term.loss is None else argument.shape)
        self.require((argument if term.loss is None else argument.under(term.loss)) - ceiling, None)
        stand_in = ceiling.sum() if term.is_scalar else ceiling
        return stand_in.scaled(term.scale, np.shape(term.scale))


class Entries(NamedTuple):
    """Pieces one below another, as the entries of A and the constants of A·x + constant."""

    rows: Indices
    columns: Indices
    values: Array
    constant: Array
    starts: Indices
    """The first row of each piece, and then the number of rows."""

    def locate(self, row: int) -> tuple[int, int]:
        """The position of the piece that holds a row, and the row's place within it."""
        return locate(self.starts, row)


def locate(starts: Indices, row: int) -> tuple[int, int]:
    """The stretch that holds a row, given where each starts, and the row's place within it."""
    position = int(np.searchsorted(starts, row, side="right")) - 1
    return position, row - int(starts[position])


def stack(pieces: Sequence[AffinePiece], layout: VariableLayout) -> Entries:
    """The entries of all the pieces, in time proportional to their number."""
    singles: list[float] = []  # a row, a column and a value for each, with no tuple to collect
    parts: list[tuple[Indices, Indices, Array]] = []
    starts = [0]
    for is_one_row, run in groupby(pieces, lambda piece: piece.expression.size == 1):
        vectors: list[LinearTerm] = []
        their_rows: list[int] = []
        for piece in run:
            first, size = starts[-1], piece.expression.size
            for term in piece.terms:
                if not is_one_row:
                    parts.append(_entries(term, np.atleast_1d(layout.columns(term)), first, size))
                elif isinstance(term.elements, int):
                    singles += (
                        first,
                        layout.starts[term.variable] + term.elements,
                        float(term.scale),
                    )
                else:
                    vectors.append(term)
                    their_rows.append(first)
            starts.append(first + size)
        if vectors:
            parts.append(_one_row_entries(vectors, their_rows, layout))
    if singles or not parts:
        table = np.array(singles).reshape(-1, 3)
        parts.append((table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2]))
    rows, all_columns, values = (
        parts[0] if len(parts) == 1 else (np.concatenate(part) for part in zip(*parts, strict=True))
    )
    sizes = [piece.expression.size for piece in pieces]
    constant = concatenate([piece.expression.constant for piece in pieces], sizes)
    entries = Entries(rows, all_columns, values, constant, np.array(starts))
    if not (np.isfinite(values).all() and np.isfinite(constant).all()):
        bad = np.append(rows[~np.isfinite(values)], np.flatnonzero(~np.isfinite(constant)))
        raise pieces[entries.locate(bad[0])[0]].overflow()
    return entries


def _one_row_entries(
    terms: Sequence[LinearTerm], rows: Sequence[int], layout: VariableLayout
) -> tuple[Indices, Indices, Array]:
    """Of terms that are each a vector's product with a variable, in a few NumPy calls for all."""
    weights: list[Matrix] = [term.matrix for term in terms]
    lengths = np.array([len(vector) for vector in weights])
    offsets = np.repeat([layout.starts[term.variable] for term in terms], lengths)
    scales = np.array([term.scale for term in terms]).repeat(lengths)
    columns = np.concatenate([term.elements for term in terms]) + offsets
    return np.repeat(rows, lengths), columns, np.concatenate(weights) * scales


def _entries(
    term: LinearTerm, columns: Indices, first: int, size: int
) -> tuple[Indices, Indices, Array]:
    if term.matrix is None:
        columns = columns.repeat(size) if term.is_scalar else columns
        return np.arange(first, first + size), columns, spread(term.scale, size)
    if sparse.issparse(term.matrix):
        stored = term.matrix.tocoo()
        rows, within, values = stored.row.astype(np.intp), stored.col, stored.data
    else:
        matrix = np.broadcast_to(term.matrix, (size, columns.size))
        rows, within = matrix.nonzero()
        values = matrix[rows, within]
    return rows + first, columns[within], values * spread(term.scale, size)[rows]
