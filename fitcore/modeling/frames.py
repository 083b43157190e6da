"""Lets a data frame or series stand to the left of an expression.

pandas honours `__pandas_priority__` in every operator but `@`, which turns its operand into an
array. A Polars series has no such hook, and never returns NotImplemented. Only those are wrapped.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

_GREEDY_OPERATORS: dict[str, dict[str, tuple[str, ...]]] = {
    "pandas": {"DataFrame": ("matmul",), "Series": ("matmul",)},
    "polars": {"Series": ("matmul", "add", "sub", "mul", "le", "ge", "eq")},
}


def take_precedence_over_frames(expression_type: type) -> None:
    """Make the data frame libraries in use leave operations with an expression to it."""
    for library in _GREEDY_OPERATORS:
        if sys.modules.get(library) is not None:
            _wrap_operators(library, expression_type)


@cache
def _wrap_operators(library: str, expression_type: type) -> None:
    def deferring(operator: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        @wraps(operator)
        def wrapper(self: Any, other: Any) -> Any:
            return NotImplemented if isinstance(other, expression_type) else operator(self, other)

        return wrapper

    for class_name, operators in _GREEDY_OPERATORS[library].items():
        owner = getattr(sys.modules[library], class_name)
        for name in operators:
            setattr(owner, f"__{name}__", deferring(getattr(owner, f"__{name}__")))
