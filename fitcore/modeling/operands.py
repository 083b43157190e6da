"""The numbers, arrays and tables that expressions are combined with."""

from math import isfinite
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fitcore.errors import InputError
from fitcore.form.arrays import Array, Matrix, PerRow, is_dense

Shape: TypeAlias = tuple[int, ...]
"""() for a scalar, (n,) for a vector."""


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
    if hasattr(type(value), "linear_terms"):
        return True
    is_array = hasattr(value, "__array__") and np.asarray(value).dtype == object
    return is_array and any(hasattr(type(item), "linear_terms") for item in np.ravel(value))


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


def broadcast(left: Shape, right: Shape) -> Shape:
    """The shape of an elementwise result."""
    if left == right or not right:
        return left
    if left in ((), (1,)):
        return right
    if right == (1,):
        return left
    raise InputError(f"Cannot combine {left[0]} elements with {right[0]}: the lengths must agree.")
