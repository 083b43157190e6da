"""From the terms that a user asks for to products of factors, with no redundant indicators.

A term spans some *margins*: all levels of a span the same as 1 + a⁻, where a⁻ drops the first, so
a:b spans 1, a⁻, b⁻ and a⁻:b⁻. Two codings of a formula give the same fit if their margins agree.
"""

import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from fitcore.data.columns import Labels, Numbers
from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import AsIs, Category, Factor, Level, MissingIndicator
from fitcore.data.features.products import MAX_ORDER, Product, refuse_oversized, training_rows
from fitcore.data.table import Table, listing
from fitcore.errors import InputError, warn

MAX_LEVELS = 100_000
_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE = 10, 0.8
"""A column of text with this many levels, and this many levels a row, is an identifier."""
_SHORT_CODE = 2
_MARKED_NUMBER = re.compile(r"[-+]?[\d.,]+ ?[^\d\s.,]{1,4}")


def infer_factor(source: Source, table: Table) -> AsIs | Category:
    """The factor of a column that the user said nothing about."""
    if not source.is_column or isinstance(column := table[source.name], Numbers):
        return AsIs(source)
    if column.is_boolean or column.is_numeric(f"Column {source.name}", table.locate):
        return AsIs(source)
    count = np.count_nonzero(column.counts())
    if count >= max(_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE * table.rows):
        marked = (x for x in column.levels if _MARKED_NUMBER.fullmatch(str(x)))
        cure = "".join(f" If {x!r} is a number, remove its unit or flag." for x in [*marked][:1])
        raise InputError(
            f"Column {source.name} has {count:,} different values in {table.rows:,} rows, so it "
            f"looks like an identifier. Leave it out with drop (--drop {source.name}).{cure}"
        )
    factor = category(source, observed_levels(column))
    if not column.declared:
        _refuse_misspelt(source.name, column, table)
    return factor


def observed_levels(column: Labels) -> list[Any]:
    """The levels that occur: in the order that the user declared, or else sorted."""
    levels = list(itertools.compress(column.levels, column.counts().tolist()))
    if column.declared:
        return levels
    if set(map(type, levels)) in ({int}, {str}):
        return sorted(levels)
    return sorted(levels, key=lambda level: (0, level) if _is_number(level) else (1, str(level)))


def category(source: Source, levels: Sequence[object]) -> Category:
    """The factor with these levels, the first of which is the reference."""
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {source.name} has {len(levels):,} levels; the limit is {MAX_LEVELS:,}."
        )
    return Category(source, storable(levels), drop_first=True)


def _is_number(level: object) -> bool:
    return isinstance(level, int) or (isinstance(level, float) and math.isfinite(level))


def storable(levels: Sequence[Any]) -> tuple[Level, ...]:
    """The levels as a model file can hold them."""
    if set(map(type, levels)) <= {int, str}:
        return tuple(levels)
    values = (level.item() if isinstance(level, np.generic) else level for level in levels)
    return tuple(value if _is_number(value) else str(value) for value in values)


def _refuse_misspelt(name: str, column: Labels, table: Table) -> None:
    """Raise if two levels are one word typed in two ways. Short codes, like Aa and AA, pass."""
    counts = column.counts()
    commonest: dict[str, object] = {}
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        level = column.levels[code]
        word = unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".")
        if commonest.setdefault(word, level) != level and (len(word) > _SHORT_CODE or word == "no"):
            place = table.locate(int(np.argmax(column.codes == code)))
            raise InputError(
                f"Column {name} has {level!r} at {place} and {commonest[word]!r} elsewhere. Spell "
                "them alike; if they are different levels, put the column in C() in a formula."
            )


@dataclass(frozen=True)
class FactorSpec:
    """A factor as the user wrote it, and how to make it once the training rows are known."""

    name: str
    source: Source
    make: Callable[[Source, Table], Factor] = field(default=infer_factor, compare=False)
    is_category: bool = field(default=False, compare=False)
    """Whether the user made it a category, whatever its cells hold."""
    in_formula: bool = field(default=False, compare=False)
    """In a formula, as in R, true and false are the levels of a category."""

    @classmethod
    def column(cls, name: str, *, in_formula: bool = False) -> "FactorSpec":
        """A column as it is."""
        return cls(name, Source.column(name), in_formula=in_formula)


_Terms: TypeAlias = Sequence[Sequence[FactorSpec]]
_Margin: TypeAlias = frozenset[FactorSpec]
_Coding: TypeAlias = dict[FactorSpec, bool]
"""For each category of a product, whether it drops its first level."""


def make_products(terms: _Terms, table: Table, intercept: bool) -> tuple[Product, ...]:
    """The products of the terms, learnt from `table`.

    Any cell that the table still lacks gets a level or an indicator.
    """
    for term in terms:
        if len(term) > MAX_ORDER:
            raise InputError(f"{_name(term)} has {len(term)} factors; the limit is {MAX_ORDER}.")
    specs = dict.fromkeys(itertools.chain(*terms))
    factors = {spec: _learnt(spec, table) for spec in specs}
    booleans = _boolean_categories(terms, factors, table, intercept)
    categories = booleans | {spec for spec in specs if isinstance(factors[spec], Category)}
    indicators = _indicators({spec: factors[spec] for spec in specs if spec not in categories})
    factors |= {spec: MissingIndicator(spec.source) for spec in indicators.values()}

    spanned: set[_Margin] = {frozenset()} if intercept else set()
    products = []
    for term in terms:
        for variant in _with_indicators(term, indicators):
            for coding in _codings(variant, categories, spanned):
                kept = [spec for spec in variant if spec in coding or spec not in categories]
                coded = [_coded(factors[spec], coding.get(spec)) for spec in kept]
                products.append(Product(_name(term), tuple(coded)))
    refuse_oversized(sum(product.width for product in products), 0, "The encoding")
    return tuple(products)


def _name(term: Iterable[FactorSpec]) -> str:
    return ":".join(spec.name for spec in term)


def _learnt(spec: FactorSpec, table: Table) -> Factor:
    source = spec.source.with_gaps_of(table)
    factor = spec.make(source, training_rows(source, table))
    if isinstance(factor, Category) and len(factor.levels) == 1 and not source.gaps:
        warn(f"{spec.name} is {factor.levels[0]!r} in every row, so it explains nothing.")
    return factor


def _boolean_categories(
    terms: _Terms, factors: Mapping[FactorSpec, Factor], table: Table, intercept: bool
) -> set[FactorSpec]:
    """The true/false factors, if one column of 0 and 1 for each would not span what R does."""
    categories = {spec for spec, factor in factors.items() if isinstance(factor, Category)}
    booleans = {
        spec
        for spec, factor in factors.items()
        if spec.in_formula and isinstance(factor, AsIs) and factor.source.is_boolean(table)
    }
    if not booleans and all(len(term) == 1 for term in terms):
        return set()
    in_r = _margins_in_r(terms, categories | booleans, intercept)
    for promoted in (set(), booleans):
        coded = categories | promoted
        margins = {frozenset(m): m for term in terms for m in _margins(term, coded)}
        if margins.keys() | ({frozenset()} if intercept else set()) == in_r:
            return promoted
    absent = [_name(term) or "1" for margin, term in margins.items() if margin not in in_r]
    raise InputError(
        f"The formula's interactions need {listing(absent)} as a term too. Without that, R drops "
        "a first level that no other term stands for, so its fit depends on the order of the "
        "levels. Add it to the formula."
    )


def _margins(term: Sequence[FactorSpec], full: Set[FactorSpec]) -> Iterator[list[FactorSpec]]:
    """What a term spans if its categories in `full` keep every level, smallest first."""
    optional = [spec for spec in term if spec in full]
    for size in range(len(optional) + 1):
        for subset in itertools.combinations(optional, size):
            yield [spec for spec in term if spec in subset or spec not in full]


def _margins_in_r(terms: _Terms, categories: Set[FactorSpec], intercept: bool) -> set[_Margin]:
    """R drops a category's first level if the rest of the term lies within any earlier term."""
    margins: set[_Margin] = {frozenset()} if intercept else set()
    earlier: dict[FactorSpec, list[_Margin]] = defaultdict(list)
    needs_constant = not intercept

    def is_within_earlier(rest: _Margin) -> bool:
        fewest = min([earlier[spec] for spec in rest], key=len, default=[rest])
        return any(rest <= other for other in fewest)

    for term in terms:
        whole = frozenset(term)
        full = whole & categories
        if full and needs_constant:
            needs_constant = False
        else:
            full = frozenset(spec for spec in full if not is_within_earlier(whole - {spec}))
        margins.update(map(frozenset, _margins(term, full)))
        for spec in term:
            earlier[spec].append(whole)
    return margins


def _codings(
    term: Sequence[FactorSpec], categories: Set[FactorSpec], spanned: set[_Margin]
) -> list[_Coding]:
    """The margins of a term that are not yet `spanned`, joined again where possible.

    This is patsy's method, and gives R's columns wherever those are not redundant.
    """
    codings: list[_Coding] = []
    for margin in _margins(term, categories):
        if frozenset(margin) not in spanned:
            spanned.add(frozenset(margin))
            codings.append(_joined({spec: True for spec in margin if spec in categories}, codings))
    return codings


def _joined(coding: _Coding, earlier: list[_Coding]) -> _Coding:
    """Absorb earlier margins into `coding`, by the rule t + t:a⁻ = t:a."""
    for spec, drop_first in coding.items():
        rest = {other: drops for other, drops in coding.items() if other != spec}
        if drop_first and rest in earlier:
            earlier.remove(rest)
            return _joined({**coding, spec: False}, earlier)
    return coding


def _coded(factor: Factor, drop_first: bool | None) -> Factor:
    source = factor.source
    if isinstance(factor, Category):
        return Category(source, factor.levels, bool(drop_first))
    if drop_first is None or (drop_first and not source.gaps):  # a boolean is its own contrast
        return factor
    return Category(source, (False, True) if source.is_column else (0, 1), drop_first)


def _indicators(numeric: Mapping[FactorSpec, Factor]) -> dict[FactorSpec, FactorSpec]:
    """The indicator of each factor with gaps. `x` and `log(x)` share one."""
    shared: dict[frozenset[str], FactorSpec] = {}
    indicators = {}
    for spec, factor in numeric.items():
        if gaps := factor.source.gaps:
            source = Source(gaps[0], gaps, gaps=gaps) if len(gaps) == 1 else factor.source
            indicators[spec] = shared.setdefault(frozenset(gaps), FactorSpec(source.name, source))
    return indicators


def _with_indicators(
    term: Sequence[FactorSpec], indicators: Mapping[FactorSpec, FactorSpec]
) -> Iterator[list[FactorSpec]]:
    """The term, and then the term with indicators in place of some of its factors."""
    choices = [(spec, indicators[spec]) if spec in indicators else (spec,) for spec in term]
    for variant in itertools.product(*choices):
        values = [set(indicators[spec].source.gaps) for spec in variant if spec in indicators]
        # A value times the indicator of its own gaps is 0 in every row.
        if not any(
            spec.source.gaps and gaps >= {*spec.source.gaps} for spec in variant for gaps in values
        ):
            yield list(dict.fromkeys(variant))
