"""Gathers pieces into few blocks: one for each data table, and one for each kind of loss.

The design of a piece that holds a data table is built around the table, and not from a copy.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fitcore.form.arrays import (
    Array,
    Indices,
    Matrix,
    PerRow,
    is_dense,
    scale_rows,
    spread,
    stack_rows,
)
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.losses import Piecewise, Smooth, concatenated
from fitcore.modeling.lowering.pieces import AffinePiece, VariableLayout, stack
from fitcore.modeling.operands import everywhere
from fitcore.modeling.terms import LinearTerm

# Every pass pays a fixed cost for each block, so beyond a few, small tables are merged by copying.
_FEW_TABLES = 8
_LARGE_TABLE = 50_000
_MOST_UNEVEN = 100.0
_PRODUCT_ROUNDING = 1e-15
# A matrix is dense if it is small, or has few cells for each entry.
_FEW_CELLS = 4096
_MOST_CELLS_PER_ENTRY = 4


@dataclass(slots=True)
class Placement:
    """A block, and the pieces whose rows it holds."""

    block: Block
    pieces: Sequence[AffinePiece]
    starts: Indices
    """The first row of each piece, and then the number of rows."""
    sign: float = 1.0
    """−1 if the block's residual is the negative of the piece's expression."""


def place(pieces: Sequence[AffinePiece], layout: VariableLayout, kept: Indices) -> list[Placement]:
    """Blocks for the pieces, over the `kept` columns of the layout."""
    position = np.zeros(layout.width, np.intp)
    position[kept] = np.arange(kept.size)
    tables = _TableDesigns(layout, position, kept.size)
    sizes = [
        max(map(_table_size, p.terms), default=0) if p.expression.size > 1 else 0 for p in pieces
    ]
    smallest = 1 if np.count_nonzero(sizes) <= _FEW_TABLES else _LARGE_TABLE
    placements = []
    groups: dict[Hashable, list[AffinePiece]] = {}
    for piece, size in zip(pieces, sizes, strict=True):
        if size >= smallest:
            placements.append(_alone(piece, tables.design(piece)))
        else:
            kind = id(piece.loss) if piece.is_constraint else piece.loss.kind
            groups.setdefault(kind, []).append(piece)
    for group in groups.values():
        rows, columns, values, constant, starts = stack(group, layout)
        matrix = _matrix(rows, position[columns], values, (constant.size, kept.size))
        loss = concatenated([piece.loss for piece in group], np.diff(starts).tolist())
        design = Design(matrix)
        block = Block(design, -constant, loss, _role(group[0], design, constant))
        placements.append(Placement(block, group, starts))
    return placements


def _role(piece: AffinePiece, design: Design, constant: PerRow) -> Role:
    if piece.is_constraint:  # a scalar variable beside a table is the intercept of its rows
        return Role.ROW_RULE if design.intercept else Role.RULE
    has_target = isinstance(piece.loss, Smooth) or not everywhere(constant == 0.0)
    return Role.DATA if has_target else Role.PENALTY


def mark_losses_in_constraints(blocks: Sequence[Block], cost: Array) -> None:
    """With no loss, constraints whose rows all hold the objective up alike are the data.

    That is how minimax loss, or a loss with an error variable for each row, is written.
    """
    if all(block.loss.is_constraint for block in blocks) and cost.any():
        for block in blocks:
            support = np.abs(block.design.matvec(cost))
            if support.size > 1 and 0.0 < support.max() <= _MOST_UNEVEN * support.min():
                block.role = Role.DATA


def _alone(piece: AffinePiece, design: Design) -> Placement:
    loss, constant, starts = piece.loss, piece.expression.constant, np.array([0, design.n_rows])
    if not everywhere(np.isfinite(constant)):
        raise piece.overflow()
    role = _role(piece, design, constant)
    if isinstance(loss, Piecewise) and not piece.is_constraint and everywhere(design.scale == -1.0):
        # φ(y − X·x) is the mirrored loss of X·x − y, which spares every product a pass.
        mirrored = Piecewise(0.0 - loss.upper, 0.0 - loss.lower, loss.softness)
        block = Block(replace(design, scale=1.0), constant, mirrored, role)
        return Placement(block, [piece], starts, -1.0)
    return Placement(Block(design, 0.0 - constant, loss, role), [piece], starts)


def _matrix(rows: Indices, columns: Indices, values: Matrix, shape: tuple[int, int]) -> Matrix:
    cells = shape[0] * shape[1]
    if cells > _MOST_CELLS_PER_ENTRY * values.size + _FEW_CELLS:
        return sparse.csr_array((values, (rows, columns)), shape)
    return (
        np.bincount(rows * shape[1] + columns, values, cells)
        .astype(float, copy=False)
        .reshape(shape)
    )


def is_close(left: Any, right: Any) -> bool:
    """Whether they differ by no more than the rounding of a product or two."""
    return everywhere(abs(left - right) <= _PRODUCT_ROUNDING * abs(left))


def ratio(values: PerRow, base: PerRow) -> float | None:
    """k, if `values` is k times `base` up to rounding."""
    if not isinstance(base, np.ndarray) and not isinstance(values, np.ndarray):
        return values / base if base else None
    values, base = np.broadcast_arrays(values, base)
    largest = np.argmax(abs(base))
    if not base[largest]:
        return None
    factor = float(values[largest] / base[largest])
    return factor if is_close(values, factor * base) else None


class _TableDesigns:
    """Makes designs over the form's variables. `position` gives each column's place among them."""

    def __init__(self, layout: VariableLayout, position: Indices, n_variables: int) -> None:
        self._layout, self._position, self._n_variables = layout, position, n_variables
        self._joined: dict[Hashable, Matrix] = {}
        """So that the two sides of `abs(e) <= v` share one matrix."""
        self._row_factors: dict[Hashable, PerRow] = {}

    def design(self, piece: AffinePiece) -> Design:
        """The design of a piece, which takes its scale from the largest table."""
        terms, size = piece.terms, piece.expression.size
        main = max((term for term in terms if term.is_table), key=_table_size)
        relative = [ratio(term.scale, main.scale) for term in terms]
        scale = main.scale
        if None in relative:  # no one factor a row: the rows' factors go into the matrix
            scale, relative = 1.0, [ratio(term.scale, 1.0) for term in terms]
        shifts = [(t, k) for t, k in zip(terms, relative, strict=True) if t.is_scalar and k]
        intercept = bool(shifts)
        links = [self._link(term, 0, factor) for term, factor in shifts]

        parts: dict[Hashable, tuple[LinearTerm, PerRow, int]] = {}
        width = int(intercept)
        for term, factor in zip(terms, relative, strict=True):
            if term.is_scalar and factor:
                continue
            row_factors, factor = (1.0, factor) if factor else self._split_scale(term, size)
            key = (
                id(term.matrix),
                term.is_scalar,
                size,
                id(row_factors) if np.ndim(row_factors) else 0,
            )
            if key not in parts:
                parts[key] = term, row_factors, width
                width += 1 if term.is_scalar else np.size(term.elements)
            links.append(self._link(term, parts[key][2], factor))
        if (joint := tuple(parts)) not in self._joined:
            matrices = [
                scale_rows(_term_matrix(term, size), rows) for term, rows, _ in parts.values()
            ]
            self._joined[joint] = _side_by_side(matrices)

        rows, columns, values = (np.concatenate(part) for part in zip(*links, strict=True))
        if not (np.isfinite(values).all() and everywhere(np.isfinite(scale))):
            raise piece.overflow()
        mapping = None
        is_square = rows.size == width == self._n_variables
        if not (is_square and (rows == columns).all() and (values == 1.0).all()):
            mapping = sparse.csr_array((values, (rows, columns)), (width, self._n_variables))
        return Design(self._joined[joint], intercept, scale, mapping)

    def _split_scale(self, term: LinearTerm, size: int) -> tuple[PerRow, float]:
        """The term's scale as a multiple of row factors, those of an earlier term if possible."""
        earlier = self._row_factors.setdefault((id(term.matrix), size), term.scale)
        factor = ratio(term.scale, earlier)
        return (earlier, factor) if factor else (term.scale, 1.0)

    def _link(self, term: LinearTerm, first: int, factor: float) -> tuple[Indices, Indices, Array]:
        """The mapping's entries for a term whose part of the matrix starts at column `first`."""
        columns = np.atleast_1d(self._position[self._layout.columns(term)])
        if not term.is_scalar:
            return first + np.arange(columns.size), columns, np.full(columns.size, factor)
        weights = np.ones(1) if term.matrix is None else term.matrix
        return np.full(columns.size, first), columns, factor * weights


def _table_size(term: LinearTerm) -> int:
    """The number of entries that the term's table stores; 0 if it has none."""
    return int(term.matrix.size) if term.matrix is not None and term.is_table else 0


def _term_matrix(term: LinearTerm, size: int) -> Matrix:
    if term.is_scalar:
        return spread(1.0, size)[:, None]
    return sparse.eye_array(size, format="csr") if term.matrix is None else term.matrix


def _side_by_side(matrices: list[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    joined = stack_rows([matrix.T for matrix in matrices]).T
    return joined if is_dense(joined) else joined.tocsr()
