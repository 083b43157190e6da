"""Gathers pieces into few blocks: one for each data table, and one for each kind of loss."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Indices, Matrix, PerRow
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.losses import Loss, Piecewise
from fitcore.modeling.lowering.layout import Layout
from fitcore.modeling.lowering.pieces import Piece, concatenate, stack
from fitcore.modeling.lowering.tables import Tables, table_size
from fitcore.modeling.terms import everywhere

# Every pass pays a fixed cost for each block, so beyond a few, small tables are merged by copying.
_FEW_TABLES = 8
_LARGE_TABLE = 50_000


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
            kind: Any = (
                id(piece.loss) if piece.is_constraint else (type(piece.loss), piece.loss.is_kinked)
            )
            groups.setdefault(kind, []).append(piece)
    for group in groups.values():
        rows, columns, values, constant, starts = stack(group, layout)
        matrix = _matrix(rows, position[columns], values, (constant.size, kept.size))
        placements.append(
            Placement(Block(Design(matrix), -constant, _joint_loss(group)), group, starts)
        )
    return placements


def _alone(piece: Piece, design: Design) -> Placement:
    loss, constant, starts = piece.loss, piece.expression.constant, np.array([0, design.n_rows])
    if not everywhere(np.isfinite(constant)):
        raise piece.overflow()
    if isinstance(loss, Piecewise) and not piece.is_constraint and everywhere(design.scale == -1.0):
        # φ(y − X·x) is the mirrored loss of X·x − y, which spares every product a pass.
        mirrored = Piecewise(0.0 - loss.upper, 0.0 - loss.lower, loss.softness)
        return Placement(
            Block(replace(design, scale=1.0), constant, mirrored), [piece], starts, -1.0
        )
    return Placement(Block(design, 0.0 - constant, loss), [piece], starts)


def _matrix(rows: Indices, columns: Indices, values: Matrix, shape: tuple[int, int]) -> Matrix:
    cells = shape[0] * shape[1]
    if cells > 4 * values.size + 4096:
        return sparse.csr_array((values, (rows, columns)), shape)
    return (
        np.bincount(rows * shape[1] + columns, values, cells)
        .astype(float, copy=False)
        .reshape(shape)
    )


def _joint_loss(pieces: Sequence[Piece]) -> Loss:
    first = pieces[0].loss
    if len(pieces) == 1 or pieces[0].is_constraint:
        return first
    sizes = [piece.expression.size for piece in pieces]

    def column(name: str) -> PerRow:
        values = concatenate([getattr(piece.loss, name) for piece in pieces], sizes)
        return values.item(0) if everywhere(values == values[0]) else values

    if isinstance(first, Piecewise):
        return Piecewise(column("lower"), column("upper"), column("softness"))
    return replace(first, weight=column("weight"), tilt=column("tilt"))
