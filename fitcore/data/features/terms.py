"""From the terms that a user asks for to products of factors with no redundant indicators."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import Category, Factor
from fitcore.data.features.levels import category, infer_factor
from fitcore.data.features.products import Product
from fitcore.data.features.size import refuse_oversized
from fitcore.data.table import Table
from fitcore.errors import InputError, warn

MAX_ORDER = 8
"""The most factors in one interaction."""


@dataclass(frozen=True)
class Request:
    """A factor as the user wrote it, and how to make it once the training rows are known."""

    name: str
    source: Source = field(compare=False)
    make: Callable[[Source, Table], Factor] = field(default=infer_factor, compare=False)
    is_category: bool = field(default=False, compare=False)
    """Whether the user made it a category, whatever its cells hold."""

    @classmethod
    def column(cls, name: str) -> "Request":
        """The request for a column as it is."""
        return cls(name, Source.column(name))


def make_products(
    terms: Sequence[Sequence[Request]],
    table: Table,
    intercept: bool,
    levels: Mapping[str, Sequence[object]],
) -> tuple[Product, ...]:
    """The products of the terms, learnt from `table`, but for the columns with given `levels`."""
    factors = {
        request: category(request.source, levels[request.name])
        if request.name in levels
        else request.make(request.source, table)
        for request in dict.fromkeys(itertools.chain(*terms))
    }
    for request, factor in factors.items():
        if isinstance(factor, Category) and len(factor.levels) == 1:
            warn(f"{request.name} is {factor.levels[0]!r} in every row, so it explains nothing.")
    spanned: set[frozenset[Request]] = {frozenset()} if intercept else set()
    products = []
    for term in terms:
        name = ":".join(request.name for request in term)
        if len(term) > MAX_ORDER:
            raise InputError(f"{name} has {len(term)} factors; the limit is {MAX_ORDER}.")
        for coding in _codings(term, factors, spanned):
            products.append(Product(name, tuple(_coded(term, factors, coding))))
    refuse_oversized(sum(product.width for product in products), 0, "The encoding")
    return tuple(products)


def _codings(
    term: Sequence[Request], factors: Mapping[Request, Factor], spanned: set[frozenset[Request]]
) -> list[dict[Request, bool]]:
    """The parts of a term that are not yet `spanned`: each says which categories drop a level.

    All levels of a span the same as 1 + a⁻, where a⁻ drops the first; so a:b spans 1 + a⁻ + b⁻ +
    a⁻:b⁻. Keep the parts that no earlier term spans, and join them again where possible. This is
    the method of patsy and formulaic, and gives R's columns wherever those are not redundant.
    """
    categories = [request for request in term if isinstance(factors[request], Category)]
    numeric = frozenset(term).difference(categories)
    codings: list[dict[Request, bool]] = []
    for size in range(len(categories) + 1):
        for subset in itertools.combinations(categories, size):
            if (part := numeric.union(subset)) not in spanned:
                spanned.add(part)
                codings.append(_joined(dict.fromkeys(subset, True), codings))
    return codings


def _joined(coding: dict[Request, bool], earlier: list[dict[Request, bool]]) -> dict[Request, bool]:
    """Absorb earlier parts into `coding`, by the rule t + t:a⁻ = t:a."""
    for request, drop_first in coding.items():
        rest = {other: drops for other, drops in coding.items() if other != request}
        if drop_first and rest in earlier:
            earlier.remove(rest)
            return _joined({**coding, request: False}, earlier)
    return coding


def _coded(
    term: Iterable[Request], factors: Mapping[Request, Factor], coding: Mapping[Request, bool]
) -> Iterator[Factor]:
    for request in term:
        factor = factors[request]
        if not isinstance(factor, Category):
            yield factor
        elif request in coding:
            yield replace(factor, drop_first=coding[request])
