"""The parser of text rules. The text is never executed.

rule    = sum (("<=" | ">=" | "==" | "=") sum)+
sum     = product (("+" | "-") product)*
product = factor (("*" | "/") factor)*
factor  = ("+" | "-")* (number | name | function "(" sum ")" | "(" sum ")")
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fitcore.errors import InputError, did_you_mean
from fitcore.modeling.constraint import Constraint
from fitcore.modeling.expression import Expression

_Value: TypeAlias = Expression | float

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_WORD = r"[^\W\d][\w.]*(?:\[[^\[\]]*\])?"
_NAME = rf"{_WORD}(?::{_WORD})*"
_TOKEN = re.compile(
    rf"(?P<number>{_NUMBER})|(?P<name>{_NAME})|`(?P<quoted>(?:[^`]|``)*)`"
    r"|(?P<symbol>[<>=!]=|=[<>]|\*\*|\S)"
)
_PLAIN = re.compile(rf"-?{_NUMBER}|{_NAME}")
_SPELLINGS = {"≤": "<=", "≥": ">=", "=": "==", "−": "-", "×": "*"}
_COMPARISONS: dict[str, Callable[[Any, Any], Constraint]] = {
    "<=": lambda left, right: left <= right,
    ">=": lambda left, right: left >= right,
    "==": lambda left, right: left == right,
}
_FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "abs": abs,
    "sum": Expression.sum,
    "mean": Expression.mean,
    "max": Expression.max,
}
_KEYWORDS = ("coef", "intercept", "residual", "prediction")
_ADVICE = {
    "<": "A strict inequality has no optimum on its edge. Use <=.",
    ">": "A strict inequality has no optimum on its edge. Use >=.",
    "=<": "Write =< as <=.",
    "=>": "Write => as >=.",
    "!=": "!= is not a convex rule. Use <=, >= or ==.",
    "`": "A backtick is not closed.",
    **dict.fromkeys(("^", "**"), "A power is not linear."),
    **dict.fromkeys("'\"", "Put an odd column name between backticks, not quotation marks."),
    **dict.fromkeys(
        (",", ";", "&", "and"), "Give each rule separately, and decimals with a point."
    ),
}
_DEEPEST_NESTING = 40


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """What the names in a rule stand for."""

    coef: Expression
    columns: Mapping[str, int]
    intercept: Expression | None
    over_rows: Callable[[str], Expression]
    """Gives `residual` or `prediction`."""


class _Token(NamedTuple):
    kind: str
    text: str


def parse_rule(text: str, vocabulary: Vocabulary) -> list[Constraint]:
    """One constraint for each comparison in the text, all named by it."""
    text = text.strip()
    try:
        with np.errstate(all="ignore"):  # overflow is reported when the rule is compiled
            constraints = _Parser(text, vocabulary).rule()
    except InputError as error:
        shown = text if len(text) <= 200 else f"{text[:200]}..."
        hint = _backtick_hint(text, vocabulary.columns)
        raise InputError(f"In the rule {shown!r}: {error}{hint}") from None
    return [constraint.named(text) for constraint in constraints]


def _backtick_hint(text: str, columns: Mapping[str, int]) -> str:
    odd = [
        name
        for name in columns
        if name in text and f"`{name}`" not in text and not re.fullmatch(_NAME, name)
    ]
    return f" For the column {max(odd, key=len)!r}, write `{max(odd, key=len)}`." if odd else ""


def _tokens(text: str, columns: Mapping[str, int]) -> Iterator[_Token]:
    for word in re.findall(r"[^\s<>=≤≥()]+", re.sub(r"`[^`]*`", " ", text)):
        if word in columns and not _PLAIN.fullmatch(word):
            raise InputError(f"{word} is a column's name, but would be read as a formula.")
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        word = match[kind]
        yield _Token(kind, _SPELLINGS.get(word, word) if kind == "symbol" else word)


class _Parser:
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._ahead = [*_tokens(text, vocabulary.columns), _Token("end", "")][::-1]

    def rule(self) -> list[Constraint]:
        constraints = []
        left = self._sum(0)
        while relation := self._accept(*_COMPARISONS):
            right = self._sum(0)
            if isinstance(left, float) and isinstance(right, float):
                raise InputError("It compares two numbers, and no coefficient.")
            self._require_same_kind(left, right)
            constraints.append(_COMPARISONS[relation](left, right))
            left = right
        if self._ahead[-1].kind != "end" or not constraints:
            raise self._unexpected("an operator" if constraints else "<=, >= or ==")
        return constraints

    def _sum(self, depth: int) -> _Value:
        if depth > _DEEPEST_NESTING:
            raise InputError(f"Parentheses are nested more than {_DEEPEST_NESTING} deep.")
        total = self._product(depth)
        while operator := self._accept("+", "-"):
            term = self._product(depth)
            self._require_same_kind(total, term)
            total = total + term if operator == "+" else total - term
        return total

    def _product(self, depth: int) -> _Value:
        product = self._factor(depth)
        while operator := self._accept("*", "/"):
            factor = self._factor(depth)
            if isinstance(factor, Expression) and isinstance(product, Expression):
                raise InputError("A product or ratio of coefficients is not linear.")
            if operator == "/" and isinstance(factor, float) and not factor:
                raise InputError("It divides by zero.")
            product = product * factor if operator == "*" else product / factor
        return product

    def _factor(self, depth: int) -> _Value:
        is_negative = False
        while sign := self._accept("+", "-"):
            is_negative ^= sign == "-"
        value = self._atom(depth)
        return -value if is_negative else value

    def _atom(self, depth: int) -> _Value:
        if self._accept("("):
            return self._closed(depth)
        if self._ahead[-1].kind in ("symbol", "end"):
            raise self._unexpected("a name or a number")
        kind, text = self._ahead.pop()
        if kind == "number":
            if not isfinite(number := float(text)):
                raise InputError(f"The number {text:.30} is too large.")
            return number
        if kind == "quoted":
            return self._column(text.replace("``", "`"))
        if self._accept("("):
            return self._call(text, depth)
        return self._keyword(text) if text in _KEYWORDS else self._column(text)

    def _closed(self, depth: int) -> _Value:
        value = self._sum(depth + 1)
        if not self._accept(")"):
            raise self._unexpected("a closing parenthesis")
        return value

    def _call(self, name: str, depth: int) -> _Value:
        if name not in _FUNCTIONS:
            raise InputError(f"{name:.60}() is not one of the functions {', '.join(_FUNCTIONS)}.")
        argument = self._closed(depth)
        if isinstance(argument, Expression):
            return _FUNCTIONS[name](argument)
        return abs(argument) if name == "abs" else argument

    def _keyword(self, name: str) -> Expression:
        vocabulary = self._vocabulary
        if name == "intercept" and vocabulary.intercept is None:
            if name not in vocabulary.columns:
                raise InputError("This fit has no intercept.")
            return self._column(name)
        if name in vocabulary.columns:
            raise InputError(
                f"{name} has a meaning in rules and is also a column. "
                f"Write `{name}` for the column, or rename it."
            )
        if name == "intercept" and vocabulary.intercept is not None:
            return vocabulary.intercept
        return vocabulary.coef if name == "coef" else vocabulary.over_rows(name)

    def _column(self, name: str) -> Expression:
        columns = self._vocabulary.columns
        if name in columns:
            return self._vocabulary.coef[columns[name]]
        levels = [column for column in columns if column.startswith(f"{name}[")]
        hint = did_you_mean(name[:200], [*columns, *_KEYWORDS])
        if levels:
            hint = f" It has a coefficient for each level, such as {levels[0]}."
        raise InputError(f"There is no column {name[:200]!r}.{hint}")

    def _accept(self, *symbols: str) -> str | None:
        kind, text = self._ahead[-1]
        return self._ahead.pop().text if kind == "symbol" and text in symbols else None

    def _unexpected(self, wanted: str) -> InputError:
        kind, text = self._ahead[-1]
        found = "the end" if kind == "end" else repr(text[:60])
        return InputError(_ADVICE.get(text, f"Expected {wanted}, but found {found}."))

    @staticmethod
    def _require_same_kind(left: _Value, right: _Value) -> None:
        """Refuse to pair coefficients with rows, even where there are as many of each."""
        vectors = [side for side in (left, right) if isinstance(side, Expression) and side.size > 1]
        if len(vectors) == 2 and _runs_over_columns(vectors[0]) != _runs_over_columns(vectors[1]):
            raise InputError("coef has a value for each column, and cannot be paired with rows.")


def _runs_over_columns(vector: Expression) -> bool:
    return any(term.matrix is None and not term.is_scalar for term in vector.linear_terms) or any(
        not term.is_scalar and _runs_over_columns(term.argument) for term in vector.convex_terms
    )
