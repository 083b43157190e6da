"""What the text of a rule means. `fitcore.syntax` parses it, and it is never executed."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fitcore.errors import InputError, did_you_mean
from fitcore.modeling.expression import Constraint, Expression
from fitcore.syntax import NAME, NUMBER, GrammarError, Tree, parse

_Value: TypeAlias = Expression | float

_FEATURE = rf"{NAME}(?::{NAME})*"
_PLAIN = re.compile(rf"-?{NUMBER}|{_FEATURE}")
_BETWEEN_SPACES = re.compile(r"`[^`]*`|([^\s<>=≤≥()`]+)")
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
    **dict.fromkeys("'\"", "Put an odd column name between backticks, not quotation marks."),
    **dict.fromkeys(
        (",", ";", "&", "and"), "Give each rule separately, and decimals with a point."
    ),
}
_REFUSALS = {
    "power": "A power is not linear.",
    "string": _ADVICE["'"],
    "interaction": "Put the whole name of an odd interaction between backticks.",
    "tuple": _ADVICE[","],
    "comparison": "A comparison cannot stand inside parentheses.",
}
_SHOWN = 200
"""How many characters of a rule or a name a message repeats."""


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """What the names in a rule stand for."""

    coef: Expression
    columns: Mapping[str, int]
    element: Callable[[int], Expression]
    """Gives one coefficient, by its position."""
    intercept: Expression | None
    over_rows: Callable[[str], Expression]
    """Gives `residual` or `prediction`."""


def parse_rule(text: str, vocabulary: Vocabulary) -> list[Constraint]:
    """One constraint for each comparison in the text, all named by it."""
    text = text.strip()
    try:
        _refuse_unquoted_columns(text, vocabulary.columns)
        with np.errstate(all="ignore"):  # overflow is reported when the rule is compiled
            constraints = _constraints(parse(text, "rule"), vocabulary)
    except InputError as error:
        reason = _ADVICE.get(error.found, error) if isinstance(error, GrammarError) else error
        shown = text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."
        hint = _backtick_hint(text, vocabulary.columns)
        raise InputError(f"In the rule {shown!r}: {reason}{hint}") from None
    return [constraint.named(text) for constraint in constraints]


def _backtick_hint(text: str, columns: Mapping[str, int]) -> str:
    odd = [
        name
        for name in columns
        if name in text and f"`{name}`" not in text and not re.fullmatch(_FEATURE, name)
    ]
    return f" For the column {max(odd, key=len)!r}, write `{max(odd, key=len)}`." if odd else ""


def _refuse_unquoted_columns(text: str, columns: Mapping[str, int]) -> None:
    for word in _BETWEEN_SPACES.findall(text):
        if word and word in columns and not _PLAIN.fullmatch(word):
            raise InputError(f"{word} is a column's name, but would be read as a formula.")


def _constraints(rule: Tree, vocabulary: Vocabulary) -> list[Constraint]:
    constraints = []
    left = _value(rule.parts[0], vocabulary)
    for relation, side in rule.links():
        if relation not in _COMPARISONS:
            raise InputError(_ADVICE[relation])
        right = _value(side, vocabulary)
        if isinstance(left, float) and isinstance(right, float):
            raise InputError("It compares two numbers, and no coefficient.")
        _require_same_kind(left, right)
        constraints.append(_COMPARISONS[relation](left, right))
        left = right
    if not constraints:
        raise InputError("Expected <=, >= or ==, but found the end.")
    return constraints


def _value(tree: Tree, vocabulary: Vocabulary) -> _Value:
    kind, text, parts = tree.kind, tree.text, tree.parts
    match kind:
        case "name" if text in _KEYWORDS:
            return _keyword(text, vocabulary)
        case "name" | "quoted":
            return _column(text, vocabulary)
        case "number" if "_" in text:  # 2020_01 is more likely a column
            raise InputError(f"Write the number {text:.30} without underscores.")
        case "number":
            return float(tree.number())
        case "sum" | "product":
            total = _value(parts[0], vocabulary)
            for operator, part in tree.links():
                total = _combined(total, operator, _value(part, vocabulary))
            return total
        case "group" | "sign":
            value = _value(parts[0], vocabulary)
            return -value if text == "-" else value
        case "interaction" if all(part.kind == "name" for part in parts):
            return _column(":".join(part.text for part in parts), vocabulary)
        case "call":
            return _call(text, parts, vocabulary)
    raise InputError(_REFUSALS.get(kind, "Expected a name or a number."))


def _combined(left: _Value, operator: str, right: _Value) -> _Value:
    if operator in "+-":
        _require_same_kind(left, right)
        return left + right if operator == "+" else left - right
    if operator == "%":
        raise InputError("A remainder is not linear.")
    if isinstance(left, Expression) and isinstance(right, Expression):
        raise InputError("A product or ratio of coefficients is not linear.")
    if operator == "/" and isinstance(right, float) and not right:
        raise InputError("It divides by zero.")
    return left * right if operator == "*" else left / right


def _call(name: str, arguments: Sequence[Tree], vocabulary: Vocabulary) -> _Value:
    if name not in _FUNCTIONS:
        raise InputError(f"{name:.60}() is not one of the functions {', '.join(_FUNCTIONS)}.")
    if len(arguments) != 1 or arguments[0].kind == "keyword":
        raise InputError(f"{name}() takes one unnamed argument. Write decimals with a point.")
    argument = _value(arguments[0], vocabulary)
    if isinstance(argument, Expression):
        return _FUNCTIONS[name](argument)
    return abs(argument) if name == "abs" else argument


def _keyword(name: str, vocabulary: Vocabulary) -> Expression:
    if name == "intercept" and vocabulary.intercept is None:
        if name not in vocabulary.columns:
            raise InputError("This fit has no intercept.")
        return _column(name, vocabulary)
    if name in vocabulary.columns:
        raise InputError(
            f"{name} has a meaning in rules and is also a column. "
            f"Write `{name}` for the column, or rename it."
        )
    if name == "intercept" and vocabulary.intercept is not None:
        return vocabulary.intercept
    return vocabulary.coef if name == "coef" else vocabulary.over_rows(name)


def _column(name: str, vocabulary: Vocabulary) -> Expression:
    columns = vocabulary.columns
    if name in columns:
        return vocabulary.element(columns[name])
    levels = [column for column in columns if column.startswith(f"{name}[")]
    hint = did_you_mean(name[:_SHOWN], [*columns, *_KEYWORDS])
    if levels:
        hint = f" It has a coefficient for each level, such as {levels[0]}."
    raise InputError(f"There is no column {name[:_SHOWN]!r}.{hint}")


def _require_same_kind(left: _Value, right: _Value) -> None:
    """Refuse to pair coefficients with rows, even where there are as many of each."""
    vectors = [side for side in (left, right) if isinstance(side, Expression) and side.size > 1]
    if len(vectors) == 2 and _runs_over_columns(vectors[0]) != _runs_over_columns(vectors[1]):
        raise InputError("coef has a value for each column, and cannot be paired with rows.")


def _runs_over_columns(vector: Expression) -> bool:
    return any(term.matrix is None and not term.is_scalar for term in vector.linear_terms) or any(
        not term.is_scalar and _runs_over_columns(term.argument) for term in vector.convex_terms
    )
