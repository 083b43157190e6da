"""The calls of a formula that make a whole factor: `C`, `poly`, `bs`, `cr`, `center`, `scale`.

Each takes the source and the training table, then the arguments that the user may write.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from fitcore.data.features.expressions import Source, spell
from fitcore.data.features.factors import (
    MAX_BASIS,
    Factor,
    Polynomial,
    Powers,
    Spline,
    Standardized,
)
from fitcore.data.features.levels import category, observed_levels
from fitcore.data.features.terms import Request
from fitcore.data.table import Table, listing
from fitcore.errors import InputError

_TRUTH_VALUES = {"True": True, "TRUE": True, "T": True, "False": False, "FALSE": False, "F": False}


def request_for(tree: ast.expr) -> Request:
    """What one factor of a formula asks for."""
    match tree:
        case ast.Call(ast.Name("I"), [inner], []):
            tree = inner
        case ast.Call(ast.Name("offset"), [inner], []):
            source = Source.of(inner)
            return Request(f"offset({source.name})", source)
        case ast.Call(ast.Name(name), [first, *rest], keywords) if name in _CALLS:
            source, function = Source.of(first), _CALLS[name]
            arguments = [_literal(argument) for argument in rest]
            options = {str(keyword.arg): _literal(keyword.value) for keyword in keywords}
            signature = inspect.signature(function)
            try:
                signature.bind(source, None, *arguments, **options)
            except TypeError:
                takes = ", ".join(["a column", *list(signature.parameters)[2:]])
                raise InputError(f"Cannot read {spell(tree)}: {name} takes {takes}.") from None
            return Request(
                spell(tree),
                source,
                lambda x, table: function(x, table, *arguments, **options),
                is_category=function is _category,
            )
    source = Source.of(tree)
    return Request(source.name, source)


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() as text):
            return text
        case ast.Constant(int() | float() as number) if number <= sys.float_info.max:
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as magnitude):
            return -_literal(magnitude)
        case ast.Name(name) if name in _TRUTH_VALUES:
            return _TRUTH_VALUES[name]
        case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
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
        return Spline(x, tuple(range(count)), degree).learn(table)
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
    return _spline(x, table, 3 if df is None and knots is None else df, knots, None)


_CALLS: Mapping[str, Callable[..., Factor]] = {
    "C": _category,
    "factor": _category,
    "as.factor": _category,
    "poly": _poly,
    "bs": _bs,
    "cr": _cr,
    "ns": _cr,
    "center": lambda x, table: Standardized(x, 0.0, None).learn(table),
    "scale": lambda x, table: Standardized(x, 0.0, 1.0).learn(table),
}
