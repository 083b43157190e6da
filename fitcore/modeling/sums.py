"""Sums of terms that grow in constant time, so that Python's `sum` of n expressions takes O(n)."""

from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Any, Generic, TypeAlias, TypeVar

from fitcore.modeling.terms import ConvexTerm, LinearTerm

Term = TypeVar("Term", LinearTerm, ConvexTerm)

_FEW_TERMS = 8


class Pile(Generic[Term]):
    """A long sum: some terms on top of another sum. It is flattened the first time it is read."""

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
        while isinstance(below, Pile):
            top, below = below._layers
            layers.append(top)
        terms = _merged(chain(below, *reversed(layers)))
        self._layers, self._count = (terms, ()), len(terms)
        return terms

    def __reduce__(self) -> tuple[Any, ...]:
        return Pile, (self.read(), ())  # pickling the layers would recurse once for each


Sum: TypeAlias = tuple[Term, ...] | Pile[Term]
"""A short sum is a plain tuple, since a problem written row by row has very many of them."""


def add(left: Sum[Term], right: Sum[Term]) -> Sum[Term]:
    """The terms of both, those of the longer first."""
    larger, smaller = (left, right) if len(left) >= len(right) else (right, left)
    if not smaller:
        return larger
    top = smaller if isinstance(smaller, tuple) else smaller.read()
    if isinstance(larger, tuple) and len(larger) <= _FEW_TERMS:
        return _merged(larger + top)
    return Pile(top, larger)


def _merged(terms: Iterable[Term]) -> tuple[Term, ...]:
    merged: dict[Hashable, Term] = {}
    for term in terms:
        like = merged.get(key := term.key)
        merged[key] = term if like is None else like.with_scale(like.scale + term.scale)
    return tuple(merged.values())
