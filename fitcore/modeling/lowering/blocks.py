"""Gathers pieces into few blocks: one for each data table, and one for each kind of loss."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, Indices, Matrix, PerRow
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.losses import Piecewise, Smooth, concatenated
from fitcore.modeling.lowering.layout import Layout
from fitcore.modeling.lowering.pieces import Piece, stack
from fitcore.modeling.lowering.tables import Tables, table_size
from fitcore.modeling.terms import everywhere

# Every pass pays a fixed cost for each block, so beyond a few, small tables are merged by copying.
_FEW_TABLES = 8
_LARGE_TABLE = 50_000
_MOST_UNEVEN = 100.0


@dataclass(slots=True)
class Placement:
    """A block, and the pieces whose rows it holds."""

    block: Block
    pieces: Sequence[Piece]
    starts: Indices
    """The first row of each piece, and then the number of rows."""
    sign: float = 1.0
    """−1 if the block's residual is the negative of the piece's expression."""


def place(pieces: Sequence[Piece], layout: Layout, kept: Indices) -> list[Placement]:
    """Blocks for the pieces, over the `kept` columns of the layout."""
    position = np.zeros(layout.width, np.intp)
    position[kept] = np.arange(kept.size)
    tables = Tables(layout, position, kept.size)
    sizes = [
        max(map(table_size, p.terms), default=0) if p.expression.size > 1 else 0 for p in pieces
    ]
    smallest = 1 if np.count_nonzero(sizes) <= _FEW_TABLES else _LARGE_TABLE
    placements = []
    groups: dict[Hashable, list[Piece]] = {}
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


def _role(piece: Piece, design: Design, constant: PerRow) -> Role:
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


def _alone(piece: Piece, design: Design) -> Placement:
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
    if cells > 4 * values.size + 4096:
        return sparse.csr_array((values, (rows, columns)), shape)
    return (
        np.bincount(rows * shape[1] + columns, values, cells)
        .astype(float, copy=False)
        .reshape(shape)
    )
