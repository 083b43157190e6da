"""The numbers, arrays, tables and indices that expressions are combined with."""

from math import isfinite
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fitcore.errors import InputError
from fitcore.form.arrays import Array, Indices, Matrix, PerRow, is_dense
from fitcore.modeling.interop import Shape, Symbolic

Key: TypeAlias = int | Indices


def at(values: PerRow, key: Key) -> PerRow:
    """The chosen elements of `values`, a single one as a float."""
    if not isinstance(values, np.ndarray):
        return values
    return values.item(key) if isinstance(key, int) else values[key]


def everywhere(condition: Any) -> bool:
    """`np.all`, without its cost on a single number."""
    return bool(condition.all() if isinstance(condition, np.ndarray) else condition)


def as_floats(value: Any, role: str) -> Array:
    """`value` as an array, without a copy where it is one already."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None or np.ma.is_masked(value):
            raise TypeError
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        if _holds_expressions(value):
            raise InputError(
                f"The {role} must hold numbers, and this {type(value).__name__} holds expressions. "
                "Use one vector Variable with @, or take the expressions one at a time."
            ) from None
        raise InputError(
            f"The {role} must hold only real numbers, with none missing, "
            f"and this {type(value).__name__} does not."
        ) from None


def _holds_expressions(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_expressions, value))
    if isinstance(value, Symbolic):
        return True
    is_array = hasattr(value, "__array__") and np.asarray(value).dtype == object
    return is_array and any(isinstance(item, Symbolic) for item in np.ravel(value))


def as_numbers(value: Any, role: str) -> tuple[PerRow, Shape]:
    """A finite number or vector, and its shape. A vector of one number becomes a float."""
    if isinstance(value, float) and isfinite(value):
        return float(value), ()
    array = as_floats(value.toarray() if sparse.issparse(value) else value, role)
    if array.ndim > 1:
        raise InputError(
            f"The {role} has shape {array.shape}, but expressions are scalars or vectors. "
            "Use @ for a matrix product, or .ravel() for a single column."
        )
    _require_finite(array, role, value)
    return (array.item() if array.size == 1 else array.copy()), array.shape


def as_matrix(value: Any) -> Matrix:
    """The finite vector or matrix beside `@`. A matrix is copied only to change its type."""
    if not sparse.issparse(value):
        matrix = as_floats(value, "matrix")
    elif value.ndim == 1:
        matrix = as_floats(value.toarray(), "matrix")
    elif isinstance(value, sparse.csr_array | sparse.csc_array) and value.dtype == np.float64:
        matrix = value
    else:
        matrix = (sparse.csc_array if value.format == "csc" else sparse.csr_array)(value)
        matrix = matrix.astype(np.float64, copy=False)
    if matrix.ndim not in (1, 2):
        raise InputError(
            f"@ needs a vector or a matrix, not shape {matrix.shape}. Use * to scale by a number."
        )
    if matrix.ndim == 2 and not matrix.shape[0]:
        raise InputError("The matrix has no rows.")
    _require_finite(matrix, "matrix" if matrix.ndim == 2 else "vector", value)
    return matrix.copy() if matrix.ndim == 1 else matrix


def _require_finite(array: Matrix, role: str, source: Any) -> None:
    if np.isfinite(array if is_dense(array) else array.data).all():
        return
    if is_dense(array):
        place = tuple(np.argwhere(~np.isfinite(array))[0])
    else:
        entries = array.tocoo()
        first = np.argmin(np.isfinite(entries.data))
        place = entries.row[first], entries.col[first]
    what = "NaN" if np.isnan(array[place]) else "an infinite value"
    if not place:
        raise InputError(f"The {role} is {what}.")
    where = f"index {place[0]}"
    if len(place) == 2:
        column = repr(source.columns[place[1]]) if hasattr(source, "columns") else place[1]
        where = f"row {place[0]}, column {column}"
    raise InputError(f"The {role} has {what} at {where} (counting from 0).")


def require_numbers(operand: Any, operation: str, remedy: str = "") -> None:
    if isinstance(operand, Symbolic):
        raise InputError(f"{operation} is not linear.{remedy}")


def require_convex_weights(weights: PerRow) -> None:
    if not everywhere(weights >= 0.0):
        where = f" (at index {np.argmin(weights)})" if np.ndim(weights) else ""
        raise InputError(
            f"A loss that is subtracted or has a negative weight{where} is not convex. "
            "Losses can only be added and minimised, or kept below a limit."
        )


def as_divisor(value: Any) -> tuple[PerRow, Shape]:
    """`as_numbers`, with no zero among them."""
    require_numbers(value, "Division by an expression")
    divisor, shape = as_numbers(value, "divisor")
    if not everywhere(divisor != 0.0):
        where = f" at index {np.argmin(np.abs(divisor))}" if shape else ""
        raise InputError(f"The divisor is 0{where}.")
    return divisor, shape


def as_key(index: Any, size: int) -> tuple[Key, Shape]:
    """The positions that an index chooses, a single one as an int, and the shape of the result."""
    if isinstance(index, int | np.integer):
        if not -size <= index < size:
            raise IndexError(f"Index {index} is out of range for {size} elements.")
        return int(index) % size, ()
    if isinstance(index, slice):
        chosen = np.arange(*index.indices(size))
    else:
        chosen = np.asarray(np.arange(size)[index])
    if chosen.ndim > 1:
        raise InputError("Expressions are scalars or vectors: this index would give a matrix.")
    return chosen.item() if chosen.size == 1 else chosen, chosen.shape


def broadcast(left: Shape, right: Shape) -> Shape:
    """The shape of an elementwise result."""
    if left == right or not right:
        return left
    if left in ((), (1,)):
        return right
    if right == (1,):
        return left
    raise InputError(f"Cannot combine {left[0]} elements with {right[0]}: the lengths must agree.")
