"""Arithmetic on columns, such as `log(wage / hours)`.

`_value` walks the parsed tree, so only the operators and functions listed here exist.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from fitcore import syntax
from fitcore.data.columns import Column, Labels, Numbers
from fitcore.data.table import Table
from fitcore.errors import InputError, did_you_mean
from fitcore.form.arrays import Array, Indices
from fitcore.syntax import GrammarError, Tree, spell

_BINARY_FUNCTIONS = {"maximum": np.maximum, "minimum": np.minimum}
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "I": np.positive,
    "abs": np.abs,
    **{f.__name__: f for f in (np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt)},
    **{f.__name__: f for f in (np.sin, np.cos, np.tan, np.tanh, np.floor, np.ceil, np.sign)},
    **_BINARY_FUNCTIONS,
}
_OPERATORS: Mapping[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.mod,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def parse(text: str) -> Tree:
    """The tree of an expression."""
    try:
        return syntax.parse(text, "expression")
    except GrammarError as error:
        raise InputError(
            f"Cannot read {text!r}. {error} Put backticks around an odd name."
        ) from None


class Source(Struct, frozen=True, dict=True):
    """A column, or arithmetic on columns. `name` is the column's own name or else the text.

    `gaps` are the `inputs` that lacked cells in training, and so may lack them in new rows.
    """

    name: str
    inputs: tuple[str, ...]
    is_column: bool = True
    gaps: tuple[str, ...] = ()

    @classmethod
    def column(cls, name: str) -> "Source":
        """The column of this name, as it is."""
        return cls(name, (name,))

    @classmethod
    def of(cls, tree: Tree) -> "Source":
        """The expression of a parsed tree, which must hold nothing but allowed arithmetic."""
        if (tree := tree.ungrouped()).kind in ("name", "quoted"):
            return cls.column(tree.text)
        if not (inputs := tuple(dict.fromkeys(_inputs(tree)))):
            raise InputError(f"The term {spell(tree)} uses no column.")
        return cls(spell(tree), inputs, is_column=False)

    @cached_property
    def tree(self) -> Tree | None:
        """The expression, read from the text that a model file holds; None for a column."""
        return None if self.is_column else parse(self.name)

    def is_boolean(self, table: Table) -> bool:
        """Whether it is true or false in each row: such a column, or a comparison."""
        tree = self.tree or Tree("name", self.name)
        while tree.kind == "group" or (tree.kind, tree.text) == ("call", "I"):
            (tree,) = tree.parts
        if tree.kind in ("name", "quoted"):
            return isinstance(column := table[tree.text], Labels) and column.is_boolean
        return tree.kind == "comparison"

    def with_gaps_of(self, table: Table) -> "Source":
        """The source whose `gaps` are the inputs that lack cells in this table."""
        gaps = tuple(name for name in self.inputs if len(_gaps(table, name)))
        return Source(self.name, self.inputs, self.is_column, gaps) if gaps else self

    def lacking(self, table: Table) -> Indices:
        """The rows in which one of `gaps` is missing."""
        return np.unique(np.concatenate([_gaps(table, name) for name in self.gaps]))

    def observed(self, table: Table) -> tuple[Indices | slice, Table]:
        """The rows that have a value, and the table of them."""
        if not self.gaps:
            return slice(None), table
        rows = np.delete(np.arange(table.rows), self.lacking(table))
        return rows, table.select(self.inputs).take(rows)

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
        return table[self.name] if self.is_column else Numbers([self.numbers(table)])


def _gaps(table: Table, name: str) -> Indices:
    return table[name].gaps(f"Column {name}", table.locate)


def _inputs(expression: Tree) -> Iterator[str]:
    """The columns that an expression reads. All that `_value` has no meaning for is refused."""
    for tree in expression.walk():
        match tree:
            case Tree("name" | "quoted", name):
                yield name
            case Tree("call"):
                _function(tree)
            case Tree("string", text):
                raise InputError(
                    f"A formula cannot compute with text such as {text!r}. A column of text has an "
                    "indicator for each level already: choose the one left out with "
                    "C(column, reference=...), or a target's +1 class with positive."
                )
            case Tree("comparison", operators=[symbol]) if symbol in _OPERATORS:
                pass
            case Tree("comparison"):
                raise InputError(
                    f"Cannot read {spell(tree)}. Compare two things with < <= > >= == or !=, and "
                    "multiply comparisons to join them, as in (1 < x) * (x < 2)."
                )
            case Tree(kind) if kind not in ("number", "group", "sign", "power", "sum", "product"):
                raise InputError(
                    "A formula allows only columns, numbers, arithmetic and known functions."
                )


def _function(call: Tree) -> Callable[..., Any]:
    name = call.text.removeprefix("np.")
    if name not in _FUNCTIONS:
        raise InputError(
            f"A formula cannot call {call.text} here.{did_you_mean(name, _FUNCTIONS)} It knows "
            f"{', '.join(_FUNCTIONS)} and, outside any other call, C, poly, bs, cr, center, "
            "scale and offset."
        )
    count = 2 if name in _BINARY_FUNCTIONS else 1
    if len(call.parts) != count or any(part.kind == "keyword" for part in call.parts):
        raise InputError(f"{name} takes exactly {count} unnamed argument(s).")
    return _FUNCTIONS[name]


def _value(tree: Tree, table: Table) -> Array:
    match tree:
        case Tree("name" | "quoted", name):
            return Source.column(name).numbers(table)
        case Tree("number"):
            return np.asarray(float(tree.number()))
        case Tree("group" | "sign", sign, [inner]):
            return np.asarray(-_value(inner, table)) if sign == "-" else _value(inner, table)
        case Tree("power" | "call", _, parts):
            function = np.power if tree.kind == "power" else _function(tree)
            return np.asarray(function(*[_value(part, table) for part in parts]), np.float64)
    left = _value(tree.parts[0], table)
    for symbol, part in tree.links():
        right = _value(part, table)
        result = np.asarray(_OPERATORS[symbol](left, right), np.float64)
        if tree.kind == "comparison":  # or log(x) > 0 would hide a negative x
            result = np.where(np.isnan(left) | np.isnan(right), np.nan, result)
        left = result
    return left
