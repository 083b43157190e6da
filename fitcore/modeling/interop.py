"""What NumPy, SciPy and data frames make of an expression: the right one, or an error's remedy.

Their own hooks serve for all but pandas' `@`, which turns its operand into an array, and the
operators of a Polars series, which never return NotImplemented. Only those are ever wrapped.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from threading import Lock
from typing import Any, TypeAlias

import numpy as np

from fitcore.errors import InputError

Shape: TypeAlias = tuple[int, ...]
"""() for a scalar, (n,) for a vector."""

_UNARY: dict[object, Callable[[Any], Any]] = {
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.absolute: abs,
    np.fabs: abs,
    np.square: lambda expression: expression**2,
    np.sum: operator.methodcaller("sum"),
    np.mean: operator.methodcaller("mean"),
    np.max: operator.methodcaller("max"),
}
# The method to call if the expression is the first operand, and if it is only the second.
_BINARY: dict[object, tuple[str, str]] = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.divide: ("__truediv__", "__rtruediv__"),
    np.power: ("__pow__", "__rpow__"),
    np.matmul: ("__matmul__", "__rmatmul__"),
    np.dot: ("__matmul__", "__rmatmul__"),
    np.inner: ("__rmatmul__", "__rmatmul__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater_equal: ("__ge__", "__le__"),
    np.equal: ("__eq__", "__eq__"),
    np.less: ("__lt__", "__gt__"),
    np.greater: ("__gt__", "__lt__"),
    np.not_equal: ("__ne__", "__ne__"),
}
_REMEDIES: dict[object, str] = {
    np.exp: "Write fitcore.exp(e).",
    np.maximum: "Write b + fitcore.pos(a - b) for the larger of a and b.",
    np.diff: "Write e[1:] - e[:-1].",
    np.linalg.norm: "Write abs(e).sum(), abs(e).max() or fitcore.square(e).sum().",
}
_REMEDY = "Use + - * / @, indexing, .sum(), .mean(), .max() and fitcore's losses."
_HOOKLESS: dict[str, dict[str, tuple[str, ...]]] = {
    "pandas": {"DataFrame": ("__matmul__",), "Series": ("__matmul__",)},
    "polars": {
        "Series": ("__matmul__", "__add__", "__sub__", "__mul__", "__le__", "__ge__", "__eq__")
    },
}

_replaced: dict[str, list[tuple[type, str, Any]]] = {}
"""For each library, its own operators, while they are wrapped."""
_holders: set[object] = set()
_lock = Lock()


class _UfuncHook:
    """An `__array_ufunc__`. NumPy finds it on the class.

    Masked arrays look on the instance, and leave an operator to it only if they find None there.
    """

    def __get__(self, instance: object, owner: type) -> Callable[..., Any] | None:
        return _ufunc_applied if instance is None else None


class Symbolic:
    """The base of expressions: the hooks by which NumPy, SciPy and pandas give way to them."""

    __slots__ = ("shape",)
    __array_ufunc__ = _UfuncHook()
    __pandas_priority__ = 5000  # above a DataFrame's
    shape: Shape

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return _applied(function, self, arguments, keywords)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """A scalar as an array of one object. As one object, a vector would broadcast wrongly."""
        array = np.empty((), object)
        if not self.shape:
            array[()] = self
        # SciPy's sparse `@` has no hook: it gives way only if its operand becomes one object.
        # Only the caller tells that request from those of `A.dot(e)` or `np.array(e)`.
        elif not sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse._"):
            raise InputError(
                f"The vector {self} cannot be made into an array. Write A @ e for A.dot(e), "
                "frame.to_numpy() @ e for a data frame, w * e for a product by elements, "
                "and Python's sum for a list of expressions."
            )
        return array


def _ufunc_applied(
    expression: Symbolic, ufunc: Any, method: str, *operands: Any, **keywords: Any
) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return _applied(function, expression, operands, keywords)


def _applied(
    function: Any, expression: Symbolic, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """A NumPy function or ufunc of operands, the first expression among which is given."""
    if len(operands) == 2 and not keywords and function in _BINARY:
        is_second = operands[0] is not expression
        return getattr(expression, _BINARY[function][is_second])(operands[not is_second])
    if len(operands) == 1 and not keywords and function in _UNARY:
        return _UNARY[function](expression)
    name = f"numpy.{function.__name__}"
    if "out" in keywords:
        raise InputError(f"An array cannot hold {name} of an expression. For a += e, write a + e.")
    how = " with these arguments" * (function in _UNARY or function in _BINARY)
    raise InputError(f"{name} cannot take an expression{how}. {_REMEDIES.get(function, _REMEDY)}")


def wrap_frame_operators(holder: object = None) -> None:
    """Make the operators that have no hook give way to expressions: with no holder, for good."""
    with _lock:
        _holders.add(holder)
        for library, classes in _HOOKLESS.items():
            if library not in _replaced and (module := sys.modules.get(library)):
                owners = [(getattr(module, name), names) for name, names in classes.items()]
                _replaced[library] = [
                    (owner, name, getattr(owner, name)) for owner, names in owners for name in names
                ]
                for owner, name, original in _replaced[library]:
                    setattr(owner, name, _giving_way(original))


@contextmanager
def frame_operators_wrapped() -> Iterator[None]:
    """`wrap_frame_operators` while the user's own code runs, and no longer."""
    wrap_frame_operators(holder := object())
    try:
        yield
    finally:
        with _lock:
            _holders.remove(holder)
            while _replaced and not _holders:
                for owner, name, original in _replaced.popitem()[1]:
                    setattr(owner, name, original)


def _giving_way(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @wraps(original)
    def wrapper(self: Any, other: Any) -> Any:
        return NotImplemented if isinstance(other, Symbolic) else original(self, other)

    return wrapper
