"""What NumPy's functions make of an expression: the right expression, or an error with a remedy."""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from fitcore.errors import InputError

if TYPE_CHECKING:
    from fitcore.modeling.expression import Expression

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


class UfuncHook:
    """An `__array_ufunc__`. NumPy finds it on the class.

    Masked arrays look on the instance, and leave an operator to it only if they find None there.
    """

    def __get__(self, instance: object, owner: type) -> Callable[..., Any] | None:
        return _ufunc_applied if instance is None else None


def _ufunc_applied(
    expression: "Expression", ufunc: Any, method: str, *operands: Any, **keywords: Any
) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return applied(function, expression, operands, keywords)


def applied(
    function: Any, expression: "Expression", operands: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """A NumPy function or ufunc of operands, the first expression among which is given."""
    name = f"numpy.{function.__name__}"
    if "out" in keywords:
        raise InputError(f"An array cannot hold {name} of an expression. For a += e, write a + e.")
    if function in _UNARY and len(operands) == 1 and not keywords:
        return _UNARY[function](expression)
    if function in _BINARY and len(operands) == 2 and not keywords:
        is_second = operands[0] is not expression
        return getattr(expression, _BINARY[function][is_second])(operands[not is_second])
    how = " with these arguments" * (function in _UNARY or function in _BINARY)
    raise InputError(f"{name} cannot take an expression{how}. {_REMEDIES.get(function, _REMEDY)}")


def as_array(expression: "Expression", caller: FrameType) -> Any:
    """A scalar as an array of one object. As one object, a vector would be broadcast wrongly."""
    array = np.empty((), object)
    if not expression.shape:
        array[()] = expression
    # SciPy's sparse arrays leave an operator to the other operand only if that is one object.
    elif not caller.f_globals.get("__name__", "").startswith("scipy.sparse._"):
        raise InputError(
            f"The vector {expression} cannot be made into an array. Write A @ e for A.dot(e), "
            "w * e for a product by elements, and Python's sum for a list of expressions."
        )
    return array
