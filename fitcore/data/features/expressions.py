"""Arithmetic on columns, such as `log(wage / hours)`.

Python's parser reads the text and `_value` walks the tree. Nothing is compiled or executed, and
only the operators and functions listed here exist.
"""

import ast
import copy
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitcore.data.columns import Column, Numbers
from fitcore.data.table import Table
from fitcore.errors import InputError, did_you_mean
from fitcore.form.arrays import Array

MAX_LENGTH = 1000
MAX_DEPTH = 50

FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "I": np.positive,
    "abs": np.abs,
    **{f.__name__: f for f in (np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt)},
    **{f.__name__: f for f in (np.sin, np.cos, np.tan, np.tanh, np.floor, np.ceil, np.sign)},
}
TWO_ARGUMENTS: Mapping[str, Callable[..., Any]] = {"maximum": np.maximum, "minimum": np.minimum}
_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
STRING = r"""(?:"[^"]*"|'[^']*')"""
QUOTED_NAME = r"`(?:[^`]|``)+`"
BARE_NAME = r"[^\W\d][\w.]*"
"""As in R, a name may hold dots."""
_TOKEN = re.compile(rf"({STRING})|({QUOTED_NAME})|(?<![\w.])({BARE_NAME})|\^")


def quote(name: str) -> str:
    """A column's name as an expression spells it."""
    return name if re.fullmatch(BARE_NAME, name) else "`" + name.replace("`", "``") + "`"


def parse(text: str) -> ast.expr:
    """The tree of `text`, in which `^` is a power and names may be any text in backticks."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A term of a formula may have {MAX_LENGTH:,} characters at most.")
    names: dict[str, str] = {}

    def disguise(token: re.Match[str]) -> str:
        string, quoted, bare = token.groups()
        if string or not (quoted or bare):
            return string or "**"
        names[stand_in := f"_{len(names)}"] = bare or quoted[1:-1].replace("``", "`")
        return f" {stand_in} "

    try:
        tree = ast.parse(_TOKEN.sub(disguise, text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"Cannot read {text!r}. Put backticks around an odd name.") from None
    if _depth(tree) > MAX_DEPTH:
        raise InputError(f"A term of a formula may nest {MAX_DEPTH} operations at most.")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names.get(node.arg, node.arg)
    return tree


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def spell(tree: ast.expr) -> str:
    """The text that `parse` reads back as `tree`."""
    tree = copy.deepcopy(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quote(node.id)
    return re.sub(r"(`[^`]*`)| \*\* ", lambda found: found[1] or "**", ast.unparse(tree))


@dataclass(frozen=True)
class Source:
    """A column, or arithmetic on columns. `name` is the column's own name or else the text."""

    name: str
    inputs: tuple[str, ...]
    tree: ast.expr | None = None

    @classmethod
    def column(cls, name: str) -> "Source":
        """The column of this name, as it is."""
        return cls(name, (name,))

    @classmethod
    def of(cls, tree: ast.expr) -> "Source":
        """The expression of a parsed tree, which must hold nothing but allowed arithmetic."""
        if isinstance(tree, ast.Name):
            return cls.column(tree.id)
        inputs = tuple(dict.fromkeys(_inputs(tree)))
        if not inputs:
            raise InputError(f"The term {spell(tree)} uses no column.")
        return cls(spell(tree), inputs, tree)

    def numbers(self, table: Table) -> Array:
        """The value in each row, which must be a finite number."""
        if self.tree is None:
            return table[self.name].numbers(f"Column {self.name}", table.locate)
        with np.errstate(all="ignore"):
            values = _value(self.tree, table)
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            cells = ", ".join(f"{name} is {table[name].values()[bad[0]]}" for name in self.inputs)
            raise InputError(
                f"{self.name} is not a finite number at {table.locate(bad[0])}, where {cells}."
            )
        return values

    def evaluate(self, table: Table) -> Column:
        """The value in each row, where a plain column may hold labels."""
        return table[self.name] if self.tree is None else Numbers([self.numbers(table)])


def _operation(node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(spelt), arguments, keywords):
            name = spelt.removeprefix("np.")
            known = {**FUNCTIONS, **TWO_ARGUMENTS}
            if name not in known:
                raise InputError(
                    f"A formula cannot call {spelt} here.{did_you_mean(name, known)} It knows "
                    f"{', '.join(known)} and, outside any other call, C, poly, bs, cr, center, "
                    "scale and offset."
                )
            count = 2 if name in TWO_ARGUMENTS else 1
            if keywords or len(arguments) != count:
                raise InputError(f"{name} takes exactly {count} unnamed argument(s).")
            return known[name], arguments
        case ast.Constant(str() as text):
            raise InputError(
                f"A formula cannot compute with text such as {text!r}. A column of text has an "
                "indicator for each level already: choose the one left out with "
                "C(column, reference=...), or a target's +1 class with positive."
            )
    raise InputError("A formula allows only columns, numbers, arithmetic and known functions.")


def _inputs(node: ast.expr) -> list[str]:
    match node:
        case ast.Name(name):
            return [name]
        case ast.Constant(int() | float() as number) if abs(number) <= sys.float_info.max:
            return []
    return [name for operand in _operation(node)[1] for name in _inputs(operand)]


def _value(node: ast.expr, table: Table) -> Array:
    match node:
        case ast.Name(name):
            return Source.column(name).numbers(table)
        case ast.Constant(int() | float() as number):
            return np.asarray(float(number))
    function, operands = _operation(node)
    values = [_value(operand, table) for operand in operands]
    result = np.asarray(function(*values), np.float64)
    if isinstance(node, ast.Compare):  # or log(x) > 0 would hide a negative x
        return np.where(np.isnan(values[0]) | np.isnan(values[1]), np.nan, result)
    return result
