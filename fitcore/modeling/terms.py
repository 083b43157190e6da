"""The summands of an expression: their values, their sums and their text.

A term's value is one number or one for each element of its expression, and is broadcast only when
it is used. In an expression of one element it is always one number.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from fitcore.escaping import printable
from fitcore.form.arrays import (
    Array,
    Matrix,
    PerRow,
    is_dense,
    scale_rows,
    spread,
    take_rows,
)
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.losses import ABSOLUTE, Loss, Smooth
from fitcore.modeling.operands import Key, at, everywhere

if TYPE_CHECKING:
    from fitcore.modeling.expression import Expression

_FEW_TERMS = 8
_MOST_SHOWN = 4


class Unknown(Protocol):
    """What a term knows of its `Variable`."""

    name: str
    size: int
    elements: Key
    lower: PerRow
    upper: PerRow
    integer: bool

    def element_name(self, index: int) -> str: ...

    def __hash__(self) -> int: ...


Values: TypeAlias = Mapping[Unknown, Array]


def weighted_sum(weights: Matrix | float, values: PerRow, size: int) -> PerRow:
    """`weights @ values` over `size` elements. A single weight applies to each of them."""
    if isinstance(weights, float):
        return weights * (float(values.sum()) if isinstance(values, np.ndarray) else values * size)
    product: Array = weights @ spread(values, size)
    return product if weights.ndim == 2 else float(product)


@dataclass(eq=False)
class LinearTerm:
    """scale · (matrix @ variable[elements]), or scale · variable[elements] with no matrix."""

    variable: Unknown
    elements: Key
    matrix: Matrix | None
    """A table with a row for each element of the expression, or one dense vector."""
    scale: PerRow

    @property
    def key(self) -> Hashable:
        """What like terms have in common."""
        if isinstance(self.elements, int):
            return self.variable, self.elements
        return self.variable, id(self.elements), id(self.matrix)

    @property
    def is_table(self) -> bool:
        return self.matrix is not None and self.matrix.ndim == 2

    @property
    def is_scalar(self) -> bool:
        """Whether it is one number, before `scale`."""
        return isinstance(self.elements, int) if self.matrix is None else self.matrix.ndim == 1

    def with_scale(self, scale: PerRow) -> "LinearTerm":
        return LinearTerm(self.variable, self.elements, self.matrix, scale)

    def take(self, key: Key) -> "LinearTerm":
        elements: Any = self.elements
        matrix, scale = self.matrix, at(self.scale, key)
        if self.is_scalar:
            return self.with_scale(scale)
        if matrix is None:
            elements = elements.item(key) if isinstance(key, int) else elements[key]
        elif not isinstance(key, int):
            matrix = take_rows(matrix, key)
        elif is_dense(matrix):
            matrix = matrix[key]
        else:
            rows = self._by_rows
            stored = slice(rows.indptr[key], rows.indptr[key + 1])
            elements, matrix = elements[rows.indices[stored]], rows.data[stored]
        return LinearTerm(self.variable, elements, matrix, scale)

    @cached_property
    def _by_rows(self) -> Matrix:
        matrix: Matrix = self.matrix
        return matrix.tocsr()

    def combined(self, weights: Matrix | float, size: int) -> "LinearTerm":
        """The term of `weights @ expression`."""
        if self.is_scalar:
            return self.with_scale(weighted_sum(weights, self.scale, size))
        scale = self.scale
        matrix: Matrix = np.full(size, weights) if isinstance(weights, float) else weights
        if isinstance(scale, np.ndarray):
            matrix = matrix * scale if matrix.ndim == 1 else scale_rows(matrix.T, scale).T
            scale = 1.0
        if self.matrix is not None:
            matrix = matrix @ self.matrix
        return LinearTerm(self.variable, self.elements, matrix, scale)

    def value(self, values: Values) -> Any:
        chosen = values[self.variable][self.elements]
        return self.scale * (chosen if self.matrix is None else self.matrix @ chosen)

    def uncertainty(self, errors: Values) -> Any:
        """How far the value can move when each variable moves by its error."""
        error = errors[self.variable][self.elements]
        if self.is_table:  # a piece at a time, so that the table is not copied whole
            rows = Block(Design(self.matrix), 0.0, ABSOLUTE, Role.DATA)
            error = rows.per_row(lambda piece: abs(piece.design.matrix) @ error)
        elif self.matrix is not None:
            error = abs(self.matrix) @ error
        return abs(self.scale * error)


@dataclass(eq=False, slots=True)
class ConvexTerm:
    """scale · loss(argument), by element or summed; with no loss, scale · max(argument)."""

    loss: Loss | None
    argument: "Expression"
    is_reduced: bool
    """Whether the elements are summed, or the largest is taken."""
    scale: PerRow

    @property
    def key(self) -> Hashable:
        """What like terms have in common."""
        return id(self.loss), id(self.argument), self.is_reduced

    @property
    def is_scalar(self) -> bool:
        """Whether it is one number, before `scale`."""
        return self.is_reduced or self.argument.size == 1

    @property
    def is_curved(self) -> bool:
        return self.loss is not None and not self.loss.is_kinked

    def with_scale(self, scale: PerRow) -> "ConvexTerm":
        return ConvexTerm(self.loss, self.argument, self.is_reduced, scale)

    def take(self, key: Key) -> "ConvexTerm":
        if self.loss is None or self.is_scalar:
            return self.with_scale(at(self.scale, key))
        loss = self.loss.take(key)  # type: ignore[arg-type]  # one row gives plain numbers
        return ConvexTerm(loss, self.argument[key], False, at(self.scale, key))

    def combined(self, weights: PerRow, size: int) -> "ConvexTerm":
        """The term of `weights @ expression`, without the rows of weight 0."""
        if self.loss is None or self.is_scalar:
            return self.with_scale(weighted_sum(weights, self.scale, size))
        weights = weights * self.scale
        if everywhere(weights > 0.0):
            return ConvexTerm(self.loss.weighted(weights), self.argument, True, 1.0)
        kept = np.flatnonzero(weights)
        if not kept.size:
            return replace(self, is_reduced=True, scale=0.0)
        key = kept.item() if kept.size == 1 else kept
        return self.with_scale(weights).take(key).combined(1.0, kept.size)

    def value(self, values: Values) -> Any:
        return self._of(self.argument.evaluate(values))

    def uncertainty(self, values: Values, errors: Values) -> Any:
        """How far the value can move when each variable moves by its error."""
        argument, error = self.argument.evaluate(values), self.argument.uncertainty(values, errors)
        if self.loss is None:
            return self._of(error)
        below, here, above = (self._losses(argument + side * error) for side in (-1.0, 0.0, 1.0))
        change = np.maximum(abs(above - here), abs(below - here))
        return self.scale * (change.sum() if self.is_scalar else change)

    def _of(self, argument: Any) -> Any:
        if self.loss is None:
            return self.scale * np.max(argument)
        if self.argument.size == 1 and self.loss.is_kinked:  # arrays are slow for one number
            return self.scale * max(self.loss.lower * argument, self.loss.upper * argument)
        losses = self._losses(argument)
        if self.is_reduced:
            return self.scale * losses.sum()
        return self.scale * (losses[0] if self.is_scalar else losses)

    def _losses(self, argument: PerRow) -> Array:
        assert self.loss is not None
        return self.loss.value(spread(argument, self.argument.size))


Term = TypeVar("Term", LinearTerm, ConvexTerm)


class LazySum(Generic[Term]):
    """Some terms on top of another sum, flattened the first time it is read.

    It grows in constant time, so that Python's `sum` of n expressions takes O(n).
    """

    __slots__ = ("_count", "_layers")

    def __init__(self, top: tuple[Term, ...], below: "Sum[Term]") -> None:
        self._layers: tuple[tuple[Term, ...], Sum[Term]] = top, below
        self._count: int = len(top) + len(below)

    def __len__(self) -> int:
        return self._count

    def read(self) -> tuple[Term, ...]:
        top, below = self._layers
        if not below:
            return top
        layers = [top]
        while isinstance(below, LazySum):
            top, below = below._layers
            layers.append(top)
        terms = _merged(chain(below, *reversed(layers)))
        self._layers, self._count = (terms, ()), len(terms)
        return terms

    def __reduce__(self) -> tuple[Any, ...]:
        return LazySum, (self.read(), ())  # pickling the layers would recurse once for each


Sum: TypeAlias = tuple[Term, ...] | LazySum[Term]
"""A short sum is a plain tuple, since a problem written row by row has very many of them."""


def add(left: Sum[Term], right: Sum[Term]) -> Sum[Term]:
    """The terms of both, those of the longer first."""
    larger, smaller = (left, right) if len(left) >= len(right) else (right, left)
    if not smaller:
        return larger
    top = smaller if isinstance(smaller, tuple) else smaller.read()
    if isinstance(larger, tuple) and len(larger) <= _FEW_TERMS:
        return _merged(larger + top)
    return LazySum(top, larger)


def _merged(terms: Iterable[Term]) -> tuple[Term, ...]:
    merged: dict[Hashable, Term] = {}
    for term in terms:
        like = merged.get(key := term.key)
        merged[key] = term if like is None else like.with_scale(like.scale + term.scale)
    return tuple(merged.values())


def describe(expression: "Expression") -> str:
    """Text such as `2*x[0] - abs(y).sum() + 1`, with long sums and arrays cut short."""
    parts = [
        _scaled_text(_convex_text(term), term.scale)
        for term in expression.convex_terms[:_MOST_SHOWN]
    ]
    parts += [
        _scaled_text(_linear_text(term), term.scale)
        for term in expression.linear_terms[:_MOST_SHOWN]
    ]
    if len(parts) < len(expression.linear_terms) + len(expression.convex_terms):
        parts.append("...")
    if not parts or not everywhere(expression.constant == 0.0):
        parts.append(_numbers_text(expression.constant))
    return printable(" + ".join(parts).replace("+ -", "- "))


def _numbers_text(values: PerRow) -> str:
    if not isinstance(values, np.ndarray):
        return f"{values + 0.0:.12g}"
    shown = [f"{value + 0.0:g}" for value in values[:_MOST_SHOWN]]
    return f"[{', '.join(shown)}{', ...' * (values.size > _MOST_SHOWN)}]"


def _scaled_text(text: str, scale: PerRow) -> str:
    factor = _numbers_text(scale)
    return {"1": text, "-1": f"-{text}"}.get(factor, f"{factor}*{text}")


def _linear_text(term: LinearTerm) -> str:
    variable = term.variable
    if isinstance(term.elements, int):
        return variable.element_name(term.elements)
    text = variable.name
    if term.elements is not variable.elements:
        text += _numbers_text(term.elements.astype(float))
    if term.matrix is None:
        return text
    if term.is_table:
        return "({}x{} matrix) @ {}".format(*term.matrix.shape, text)
    return (
        f"{text}.sum()"
        if everywhere(term.matrix == 1.0)
        else f"{_numbers_text(term.matrix)} @ {text}"
    )


def _convex_text(term: ConvexTerm) -> str:
    if term.loss is None:
        return f"max({term.argument})"
    return f"{_loss_name(term.loss)}({term.argument}){'.sum()' * term.is_reduced}"


def _loss_name(loss: Loss) -> str:
    if isinstance(loss, Smooth):
        return getattr(loss, "name", type(loss).__name__)
    if not loss.is_kinked:
        return "square" if everywhere(loss.upper == np.inf) else "huber"
    if everywhere(loss.lower == 0.0):
        return "pos"
    return "abs" if everywhere(loss.lower == -loss.upper) else "pinball"
