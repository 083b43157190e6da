"""Formulas such as `log(wage) ~ education + region + a:b`, with R's algebra of terms."""

import inspect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fitcore import syntax
from fitcore.data.features.expressions import Source, parse
from fitcore.data.features.factors import (
    MAX_BASIS,
    Factor,
    Polynomial,
    Powers,
    Spline,
    Standardized,
)
from fitcore.data.features.terms import FactorSpec, category, observed_levels
from fitcore.data.roles import TARGET
from fitcore.data.table import Table, listing
from fitcore.errors import InputError
from fitcore.syntax import QUOTED_NAME, STRING, GrammarError, Tree, spell

MAX_LENGTH = 50_000
MAX_TERMS = 100_000

_CR_DF = 3
_FACTORS = ("name", "quoted", "call")
_TILDE = re.compile(rf"{STRING}|{QUOTED_NAME}|~")
_TRUTH_VALUES = {"True": True, "TRUE": True, "T": True, "False": False, "FALSE": False, "F": False}
_JOIN = "Join terms with +, and put backticks around odd names."
_ARITHMETIC = "Put arithmetic inside I()."
_SQUARE = "To square a column, write x^2."
_RATIO = "Write a ratio as I(a / b), and b within a as a + a:b."

_TermSet: TypeAlias = dict[frozenset[FactorSpec], tuple[FactorSpec, ...]]
"""Terms in order, each spelt as it first appeared: b:a is the same term as a:b."""


@dataclass(frozen=True)
class Formula:
    """A formula's terms, lowest order first, and the sources of its target and offset."""

    terms: list[tuple[FactorSpec, ...]]
    roles: dict[str, Source]
    intercept: bool
    absorbed: tuple[Source, ...] = ()
    """The factors after a bar."""


def parse_formula(text: str, table: Table, others: Sequence[str]) -> Formula:
    """Read a formula over the table's columns, in which `.` is `others` without the target."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A formula may have {MAX_LENGTH:,} characters at most.")
    tildes = [token.start() for token in _TILDE.finditer(text) if token[0] == "~"]
    left, right = (text[: tildes[0]].strip(), text[tildes[0] + 1 :]) if tildes else ("", "")
    if len(tildes) != 1 or not right.strip():
        raise InputError(f"Cannot read the formula {text!r}. Write it as target ~ terms.")
    roles = {}
    if left:
        roles[TARGET] = Source.column(left) if left in table.columns else Source.of(parse(left))
    in_target = roles[TARGET].inputs if left else ()
    expansion = _Expansion(text, table, [name for name in others if name not in in_target])
    try:
        tree = syntax.parse(right, "terms")
    except GrammarError as error:
        raise expansion.mistake(f"{error} {_JOIN}") from None
    absorbed: tuple[Source, ...] = ()
    if tree.kind == "bar":
        tree, absorbed = tree.parts[0], expansion.absorbed(tree.parts[1])
        taken = {name for source in absorbed for name in source.inputs}
        expansion.dot = [name for name in expansion.dot if name not in taken]
    terms = sorted(expansion.terms(tree).values(), key=len)

    used = {spec for term in terms for spec in term}
    for spec, count in expansion.written.items():
        if count == 1 and spec not in used and (spec in expansion.offsets or not expansion.has_dot):
            raise InputError(
                f"{spec.name} would have no effect in {text!r}, where a minus sign removes a "
                "term. Write a difference as I(a - b)."
            )
    for spec, count in expansion.in_identity.items():  # R would take them for two columns
        if count < expansion.written[spec] or expansion.has_dot:
            raise expansion.mistake(f"I({spec.name}) is just {spec.name}, so leave the I() out.")
    if len(expansion.offsets) > 1:
        raise InputError("A formula takes one offset. Add them up inside it.")
    for offset in expansion.offsets:
        if any(len(term) > 1 and offset in term for term in terms):
            raise InputError("An offset cannot be part of an interaction.")
        roles["offset"] = offset.source
        terms.remove((offset,))
    return Formula(terms, roles, expansion.intercept, absorbed)


@dataclass
class _Expansion:
    """Turns a formula's right side into terms, and notes what it meets on the way."""

    text: str
    table: Table
    dot: Sequence[str]
    intercept: bool = True
    has_dot: bool = False
    written: Counter[FactorSpec] = field(default_factory=Counter)
    in_identity: Counter[FactorSpec] = field(default_factory=Counter)
    offsets: list[FactorSpec] = field(default_factory=list)
    cost: int = 0

    def mistake(self, remedy: str) -> InputError:
        return InputError(f"Cannot read the formula {self.text!r}. {remedy}")

    def terms(self, tree: Tree, adds: bool = True, constants: bool = True) -> _TermSet:
        """`adds` is false under a minus sign, and `constants` says if 0 or 1 may stand here."""
        match tree:
            case Tree("number", "0" | "1") if constants:
                self.intercept = (tree.text == "1") == adds
                return {}
            case Tree("sign", sign, [operand]):
                terms = self.terms(operand, adds == (sign == "+"), constants)
                if sign == "-" and terms:  # R ignores these, which is never what was meant
                    raise self.mistake(
                        f"{spell(tree)} would have no effect. Remove a term as in a*b - b, and "
                        "write a negative as I(-b)."
                    )
                return terms
            case Tree("sum"):
                return self._sum(tree, adds, constants)
            case Tree("group", _, [Tree("sum", _, [first, *rest]) as inner]):
                # (1 + a) and (0 + a) are idioms, but (a - 1) looks like arithmetic.
                if any(map(_is_constant, rest if first.kind == "number" else inner.parts)):
                    raise self.mistake(_ARITHMETIC)
                return self._sum(inner, adds, constants)
            case Tree("group", _, [inner]) if not _is_constant(inner):
                return self.terms(inner, adds, constants)
            case Tree("product" | "interaction"):
                return self._product(tree, adds, constants)
            case Tree("power", _, [Tree("group" | "dot") as base, exponent]):
                return self._power(self.terms(base, adds, constants), base, exponent)
            case Tree("power", _, [base, power]) if base.kind in _FACTORS and _is_numeral(power):
                return self._factor(tree)
            case Tree(kind) if kind in _FACTORS:
                return self._factor(tree)
            case Tree("dot"):
                self.has_dot = True
                self._charge(len(self.dot))
                return _term_set([FactorSpec.column(name, in_formula=True)] for name in self.dot)
            case Tree("number" | "group" | "power" | "comparison"):
                raise self.mistake(_ARITHMETIC)
        raise self.mistake(_JOIN)

    def absorbed(self, tree: Tree) -> tuple[Source, ...]:
        """Each is a column, whose values are its levels whatever their type."""
        is_sum = tree.kind == "sum" and set(tree.operators) == {"+"}
        sources = []
        for part in tree.parts if is_sum else [tree]:
            if part.kind == "call" and part.text == "C" and len(part.parts) == 1:
                part = part.parts[0]
            if part.kind not in ("name", "quoted"):
                raise self.mistake(
                    f"After | come columns joined by +, which {spell(part)} is not. To absorb "
                    "pairs of levels, make a column of them."
                )
            sources.append(source := Source.of(part))
            self.table.select(source.inputs)
        return tuple(dict.fromkeys(sources))

    def _factor(self, tree: Tree) -> _TermSet:
        match tree:
            case Tree("call", "offset", [inner]):
                source = Source.of(inner)
                self.offsets.append(spec := FactorSpec(f"offset({source.name})", source))
            case _:
                spec = _spec(tree)
        self.table.select(spec.source.inputs)
        self.written[spec] += 1
        if tree.text == "I" and tree.kind == "call" and spec.source.is_column:
            self.in_identity[spec] += 1
        return _term_set([[spec]])

    def _sum(self, tree: Tree, adds: bool, constants: bool) -> _TermSet:
        total = self.terms(tree.parts[0], adds, constants)
        for symbol, part in tree.links():
            for key, term in self.terms(part, adds == (symbol == "+"), constants).items():
                if symbol == "+":
                    total.setdefault(key, term)
                else:
                    total.pop(key, None)
        return total

    def _product(self, tree: Tree, adds: bool, constants: bool) -> _TermSet:
        crosses = tree.kind == "product"
        if symbols := set(tree.operators) - {"*"}:
            raise self.mistake(_RATIO if "/" in symbols or "%in%" in self.text else _ARITHMETIC)
        if any(map(_is_constant, tree.parts)):
            raise self.mistake(_ARITHMETIC)
        if not crosses and any(map(_opens_with_constant, tree.parts)):
            raise self.mistake(f"R reads a:(1 + b) as a:b. Write that, or a + a:b. {_ARITHMETIC}")
        operands = [self.terms(part, adds, constants and crosses) for part in tree.parts]
        for left, right in itertools.pairwise(operands):
            if left == right and _is_one_factor(left):
                raise self.mistake(_SQUARE)
        if not all(operands):
            raise self.mistake("One side of a product has no terms.")
        total = operands[0]
        for operand in operands[1:]:
            self._charge(len(total) * len(operand))
            main = [*total.values(), *operand.values()] if crosses else []
            total = _term_set([*main, *_interact(total, operand).values()])
        return total

    def _power(self, terms: _TermSet, base: Tree, exponent: Tree) -> _TermSet:
        if _is_one_factor(terms) and not any(part.kind == "dot" for part in base.walk()):
            raise self.mistake(f"{_SQUARE} {_ARITHMETIC}")
        order = exponent.number() if exponent.kind == "number" else None
        if not isinstance(order, int) or order < 1:
            raise self.mistake(f"A power of terms is a whole number from 1. {_ARITHMETIC}")
        self._charge(max(len(terms), 2) ** min(order, MAX_TERMS.bit_length()))
        total = terms
        for _ in range(order - 1):
            total = _interact(total, terms)
        return total

    def _charge(self, count: int) -> None:
        self.cost += count
        if self.cost > MAX_TERMS:
            raise InputError(f"The formula could make more than {MAX_TERMS:,} terms, the limit.")


def _term_set(terms: Iterable[Sequence[FactorSpec]]) -> _TermSet:
    found: _TermSet = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    return found


def _interact(left: _TermSet, right: _TermSet) -> _TermSet:
    return _term_set(first + second for first in left.values() for second in right.values())


def _is_one_factor(terms: _TermSet) -> bool:
    return len(terms) == 1 and len(*terms) == 1


def _is_constant(tree: Tree) -> bool:
    return tree.kind == "number" or (tree.kind == "sign" and _is_constant(tree.parts[0]))


def _opens_with_constant(tree: Tree) -> bool:
    return (tree := tree.ungrouped()).kind == "sum" and _is_constant(tree.parts[0])


def _is_numeral(exponent: Tree) -> bool:
    """Whether it is such as 2, -1 or (1/3). To R, x^2^3 is a power of terms."""
    return exponent.kind != "power" and not any(part.kind in _FACTORS for part in exponent.walk())


def _spec(tree: Tree) -> FactorSpec:
    """What one factor of a formula asks for."""
    match tree:
        case Tree("call", "I", [inner]) if inner.kind != "keyword":
            tree = inner
        case Tree("call", name, [first, *rest]) if name in _CALLS:
            if first.kind == "keyword":
                raise InputError(f"Cannot read {spell(tree)}: {name} takes a column first.")
            source, function = Source.of(first), _CALLS[name]
            arguments = [_literal(part) for part in rest if part.kind != "keyword"]
            options = {part.text: _literal(*part.parts) for part in rest if part.kind == "keyword"}
            signature = inspect.signature(function)
            try:
                signature.bind(source, None, *arguments, **options)
            except TypeError:
                takes = ", ".join(["a column", *list(signature.parameters)[2:]])
                raise InputError(f"Cannot read {spell(tree)}: {name} takes {takes}.") from None
            if len(arguments) + len(options) < len(rest):
                raise InputError(f"{spell(tree)} gives an argument twice.")
            return FactorSpec(
                spell(tree),
                source,
                lambda x, table: function(x, table, *arguments, **options),
                is_category=function is _category,
            )
    source = Source.of(tree)
    return FactorSpec(source.name, source, in_formula=True)


def _literal(tree: Tree) -> Any:
    match tree := tree.ungrouped():
        case Tree("string", text):
            return text
        case Tree("number"):
            return tree.number()
        case Tree("sign", "-", [magnitude]) if magnitude.ungrouped().kind == "number":
            return -_literal(magnitude)
        case Tree("name", name) if name in _TRUTH_VALUES:
            return _TRUTH_VALUES[name]
        case Tree("list" | "tuple", _, items) | Tree("call", "c", items):
            return [_literal(item) for item in items]
    raise InputError(
        "After its column, a call in a formula takes only numbers, lists, True, False and quoted "
        "text, as in C(region, reference='west') or bs(age, df=5)."
    )


def _whole(name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or not least <= value <= MAX_BASIS:
        raise InputError(f"{name} must be a whole number from {least} to {MAX_BASIS}, not {value}.")
    return value


def _category(x: Source, table: Table, reference: object = None) -> Factor:
    levels = observed_levels(x.evaluate(table).labels())
    if reference is not None and str(reference) not in map(str, levels):
        raise InputError(f"{x.name} has no level {reference!r}; it has {listing(levels)}.")
    if reference is not None:
        levels.sort(key=lambda level: str(level) != str(reference))
    return category(x, levels)


def _poly(x: Source, table: Table, degree: object = 1, raw: object = False) -> Factor:
    count = _whole("degree", degree, 1)
    if not isinstance(raw, bool):
        raise InputError("poly takes one column and one degree; raw is True or False.")
    if raw:
        return Powers(x, count)
    return Polynomial(x, (0.0,) * count, (1.0,) * (count + 1)).learn(table)


def _spline(x: Source, table: Table, df: object, knots: Any, degree: int | None) -> Factor:
    least = degree or 1
    if knots is None:
        count = _whole("df", least if df is None else df, least) - least + 2
        return Spline(x, tuple(range(count)), degree, fixed=False).learn(table)
    inner = knots if isinstance(knots, list) else [knots]
    if df is not None or not all(isinstance(knot, int | float) for knot in inner):
        raise InputError("A spline takes either df, or knots as a list of numbers.")
    values = x.numbers(table)
    spanning = map(float, (values.min(), *sorted(inner), values.max()))
    return Spline(x, tuple(spanning), degree, fixed=True)


def _bs(
    x: Source, table: Table, df: object = None, knots: object = None, degree: object = 3
) -> Factor:
    return _spline(x, table, df, knots, _whole("degree", degree, 1))


def _cr(x: Source, table: Table, df: object = None, knots: object = None) -> Factor:
    return _spline(x, table, _CR_DF if df is None and knots is None else df, knots, None)


_CALLS: Mapping[str, Callable[..., Factor]] = {
    "C": _category,
    "factor": _category,
    "as.factor": _category,
    "poly": _poly,
    "bs": _bs,
    "cr": _cr,
    "ns": lambda x, table, df=None, knots=None: _spline(x, table, df, knots, None),
    "center": lambda x, table: Standardized(x, 0.0, None).learn(table),
    "scale": lambda x, table: Standardized(x, 0.0, 1.0).learn(table),
}
