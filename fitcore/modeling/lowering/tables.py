"""The design of a piece that holds a data table, built around the table and not from a copy."""

from collections.abc import Hashable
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
from fitcore.form.design import Design
from fitcore.modeling.lowering.layout import Layout
from fitcore.modeling.lowering.pieces import Piece
from fitcore.modeling.terms import LinearTerm, everywhere


def is_close(left: Any, right: Any) -> bool:
    """Whether they differ by no more than the rounding of a product or two."""
    return everywhere(abs(left - right) <= 1e-15 * abs(left))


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


class Tables:
    """Makes designs over the form's variables. `position` gives each column's place among them."""

    def __init__(self, layout: Layout, position: Indices, n_variables: int) -> None:
        self._layout, self._position, self._n_variables = layout, position, n_variables
        self._joined: dict[Hashable, Matrix] = {}
        """So that the two sides of `abs(e) <= v` share one matrix."""
        self._row_factors: dict[Hashable, PerRow] = {}

    def design(self, piece: Piece) -> Design:
        """The design of a piece, which takes its scale from the largest table."""
        terms, size = piece.terms, piece.expression.size
        main = max((term for term in terms if term.is_table), key=table_size)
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
            matrices = [scale_rows(_matrix(term, size), rows) for term, rows, _ in parts.values()]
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


def table_size(term: LinearTerm) -> int:
    """The number of entries that the term's table stores; 0 if it has none."""
    return int(term.matrix.size) if term.matrix is not None and term.is_table else 0


def _matrix(term: LinearTerm, size: int) -> Matrix:
    if term.is_scalar:
        return spread(1.0, size)[:, None]
    return sparse.eye_array(size, format="csr") if term.matrix is None else term.matrix


def _side_by_side(matrices: list[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    joined = stack_rows([matrix.T for matrix in matrices]).T
    return joined if is_dense(joined) else joined.tocsr()
