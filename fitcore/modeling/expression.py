"""Scalar and vector expressions, their NumPy-like arithmetic, and their comparisons."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NoReturn, Self

import numpy as np

from fitcore.errors import InputError
from fitcore.form.arrays import Matrix, PerRow, is_dense, to_dense
from fitcore.form.losses import ABSOLUTE, HALF_SQUARE, SQUARED_POSITIVE_PART, Loss, Piecewise
from fitcore.modeling.interop import Shape, Symbolic
from fitcore.modeling.operands import (
    Key,
    as_divisor,
    as_key,
    as_matrix,
    as_numbers,
    at,
    broadcast,
    everywhere,
    require_convex_weights,
    require_numbers,
)
from fitcore.modeling.terms import ConvexTerm, LinearTerm, Sum, Values, add, describe, weighted_sum

_SQUARE = HALF_SQUARE.weighted(2.0)
_ROUNDING = 1e-12


class Expression(Symbolic):
    """An affine function of variables, plus convex losses of such functions.

    Expressions are immutable scalars or vectors. Build them from a `Variable` with `+ - * / @`,
    indexing and the loss functions, and compare them with `<=`, `>=` or `==` to get a constraint.
    """

    __slots__ = ("_convex", "_linear", "constant", "size")

    def __init__(
        self, shape: Shape, linear: Sum[LinearTerm], convex: Sum[ConvexTerm], constant: PerRow
    ) -> None:
        self.shape = shape
        self.size = shape[0] if shape else 1
        self.constant = constant
        self._linear = linear
        self._convex = convex

    @property
    def linear_terms(self) -> tuple[LinearTerm, ...]:
        """The terms that are linear in a variable."""
        return self._linear if isinstance(self._linear, tuple) else self._linear.read()

    @property
    def convex_terms(self) -> tuple[ConvexTerm, ...]:
        """The losses."""
        return self._convex if isinstance(self._convex, tuple) else self._convex.read()

    @property
    def is_affine(self) -> bool:
        """Whether it holds no loss."""
        return not self._convex

    @property
    def affine_part(self) -> "Expression":
        """All but the losses."""
        return _Derived(self.shape, self._linear, (), self.constant)

    def __add__(self, other: Any) -> "Expression":
        other = as_expression(other)
        return _Derived(
            broadcast(self.shape, other.shape),
            add(self._linear, other._linear),
            add(self._convex, other._convex),
            self.constant + other.constant,
        )

    __radd__ = __add__

    def __neg__(self) -> "Expression":
        return self.scaled(-1.0)

    def __pos__(self) -> "Expression":
        return self

    def __sub__(self, other: Any) -> "Expression":
        return self + as_expression(other).scaled(-1.0)

    def __rsub__(self, other: Any) -> "Expression":
        return self.scaled(-1.0) + as_expression(other)

    def __mul__(self, other: Any) -> "Expression":
        require_numbers(other, "A product of two expressions", " For a square, use square(e).")
        return self.scaled(*as_numbers(other, "factor"))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Expression":
        divisor, shape = as_divisor(other)
        return self.scaled(1.0 / divisor, shape)

    def __rtruediv__(self, other: Any) -> NoReturn:
        raise InputError("Division by an expression is not linear.")

    def scaled(self, factor: PerRow, shape: Shape = ()) -> "Expression":
        """`self * factor`, for a factor of that shape that has been checked already."""
        shape = broadcast(self.shape, shape)
        if isinstance(factor, float) and factor == 1.0:
            return _Derived(shape, self.linear_terms, self.convex_terms, self.constant)
        convex = []
        if not self.is_affine:
            require_convex_weights(factor)
            convex = [term.with_scale(term.scale * factor) for term in self.convex_terms]
        linear = [term.with_scale(term.scale * factor) for term in self.linear_terms]
        is_zero = isinstance(self.constant, float) and not self.constant
        return assemble(shape, linear, convex, 0.0 if is_zero else self.constant * factor)

    def __matmul__(self, other: Any) -> "Expression":
        require_numbers(other, "A product of two expressions", " Use square(e).sum() for e @ e.")
        return self._multiplied(as_matrix(other).T)

    def __rmatmul__(self, other: Any) -> "Expression":
        return self._multiplied(as_matrix(other))

    def _multiplied(self, matrix: Matrix) -> "Expression":
        if matrix.shape[-1:] != self.shape:
            found = f"has {self.size} elements" if self.shape else "is a scalar: use *"
            raise InputError(
                f"@ needs an expression of {matrix.shape[-1]} elements to match the array, "
                f"but {self} {found}."
            )
        if not self.is_affine:
            if matrix.ndim == 2:
                raise InputError("Losses can be weighted by a vector with @, but not by a matrix.")
            require_convex_weights(matrix)
        if matrix.shape[:-1] != (1,):
            return self._combined(matrix, matrix.shape[:-1])
        if is_dense(matrix) or not matrix.nnz:
            return self._combined(to_dense(matrix)[0], (1,))
        row = matrix.tocsr()
        return self[row.indices]._combined(row.data, (1,))

    def _combined(self, weights: Matrix | float, shape: Shape) -> "Expression":
        linear = [term.combined(weights, self.size) for term in self.linear_terms]
        convex = [term.combined(weights, self.size) for term in self.convex_terms]
        is_zero = isinstance(self.constant, float) and not self.constant
        constant = 0.0 if is_zero else weighted_sum(weights, self.constant, self.size)
        return assemble(shape, linear, convex, constant)

    def sum(self) -> "Expression":
        """The sum of the elements."""
        return self._combined(1.0, ()) if self.shape else self

    def mean(self) -> "Expression":
        """The mean of the elements."""
        self._require_elements("mean")
        return self._combined(1.0 / self.size, ())

    def max(self) -> "Expression":
        """The largest element of an affine or piecewise-linear expression."""
        self._require_elements("max")
        if any(term.is_curved for term in self.convex_terms):
            raise InputError(
                "max() of a curved loss is not supported. For the largest square, use abs(e).max()."
            )
        if self.size == 1:
            return self.sum()
        return assemble((), (), [ConvexTerm(None, self, True, 1.0)], 0.0)

    def _require_elements(self, operation: str) -> None:
        if not self.size:
            raise InputError(f"An expression with no elements has no {operation}.")

    def __abs__(self) -> "Expression":
        return self.under(ABSOLUTE)

    def __pow__(self, power: Any) -> "Expression":
        if isinstance(power, Expression) or np.ndim(power) or power not in (1, 2):
            raise InputError(f"The only powers of an expression are 1 and 2, not {power}.")
        if power == 1:
            return self
        kink = self.as_kink()
        if kink is None or not everywhere(self.constant == 0.0):
            return self.under(_SQUARE)
        sides = [side.under(SQUARED_POSITIVE_PART) for side in kink if not _is_zero(side)]
        return sum(sides[1:], sides[0]) if sides else self

    def __rpow__(self, base: Any) -> NoReturn:
        raise InputError("For a number to the power of an expression, write exp(log(base) * e).")

    def under(self, loss: Loss) -> "Expression":
        """The loss of each element."""
        if not self.is_affine:
            raise InputError(
                f"A loss applies to an affine expression, and {self} already holds a loss. "
                "The nestings supported are square(pos(e)) and pos(abs(e) - c) with c >= 0."
            )
        return assemble(self.shape, (), [ConvexTerm(loss, self, False, 1.0)], 0.0)

    def sides(self) -> "tuple[Expression, Expression] | None":
        """If there is one loss, elementwise and kinked, the two lines whose maximum it is."""
        if len(self.convex_terms) != 1:
            return None
        (term,) = self.convex_terms
        if term.is_reduced or term.is_curved or not isinstance(term.loss, Piecewise):
            return None
        return (
            term.argument.scaled(term.scale * term.loss.upper, self.shape),
            term.argument.scaled(term.scale * term.loss.lower, self.shape),
        )

    def as_kink(self) -> "tuple[Expression, Expression] | None":
        """`sides`, if only a constant is added to the loss."""
        return None if self._linear else self.sides()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar expression has no length.")
        return self.size

    def __iter__(self) -> Iterator["Expression"]:
        return (self._taken(index, ()) for index in range(len(self)))

    def __getitem__(self, key: Any) -> "Expression":
        if not self.shape:
            raise InputError(f"{self} is a scalar, so it cannot be indexed.")
        return self._taken(*as_key(key, self.size))

    def _taken(self, key: Key, shape: Shape) -> "Expression":
        if shape == (0,):  # terms that all elements share would outlive them
            return as_expression(np.zeros(0))
        linear = [term.take(key) for term in self.linear_terms]
        convex = [term.take(key) for term in self.convex_terms]
        return assemble(shape, linear, convex, at(self.constant, key))

    def __le__(self, other: Any) -> "Constraint":
        return Constraint(self, "<=", as_expression(other))

    def __ge__(self, other: Any) -> "Constraint":
        return Constraint(self, ">=", as_expression(other))

    def __eq__(self, other: Any) -> "Constraint":  # type: ignore[override]
        return Constraint(self, "==", as_expression(other))

    def __lt__(self, other: Any) -> NoReturn:
        raise InputError(
            "A strict inequality has no optimum on its edge. Use <= or >=, "
            "or e.max() in place of max(e)."
        )

    __gt__ = __lt__

    def __ne__(self, other: Any) -> NoReturn:
        raise InputError("!= is not a convex constraint. Use <=, >= or ==.")

    __hash__ = object.__hash__

    def evaluate(self, values: Values) -> Any:
        """The value: one number if all elements are alike, or else one for each."""
        total = self.constant
        for linear in self.linear_terms:
            total = total + linear.value(values)
        for convex in self.convex_terms:
            total = total + convex.value(values)
        return total

    def uncertainty(self, values: Values, errors: Values) -> Any:
        """How far the value can move when each variable moves by its error."""
        return (
            _ROUNDING * np.abs(self.constant)
            + sum(term.uncertainty(errors) for term in self.linear_terms)
            + sum(term.uncertainty(values, errors) for term in self.convex_terms)
        )

    def __repr__(self) -> str:
        return describe(self)


class _Derived(Expression):
    """Any expression but a variable.

    Python asks the right operand first if its class derives from the left one's. Were `Variable` a
    subclass of this, `e <= v` would arrive as `v >= e`, and its dual would change sign.
    """

    __slots__ = ()


def assemble(
    shape: Shape, linear: Iterable[LinearTerm], convex: Iterable[ConvexTerm], constant: PerRow
) -> Expression:
    """The expression with these terms."""
    return _Derived(shape, tuple(linear), tuple(convex), constant)


def as_expression(value: Any) -> Expression:
    """`value` itself, or the constant expression of a number or vector."""
    if isinstance(value, Expression):
        return value
    constant, shape = as_numbers(value, "constant")
    return assemble(shape, (), (), constant)


def _is_zero(affine: Expression) -> bool:
    parts = [affine.constant, *(term.scale for term in affine.linear_terms)]
    return all(everywhere(part == 0.0) for part in parts)


class Constraint:
    """What `<=`, `>=` or `==` between expressions gives. It applies to each element."""

    __slots__ = ("excess", "left", "name", "relation", "right")

    def __init__(
        self, left: Expression, relation: Literal["<=", ">=", "=="], right: Expression
    ) -> None:
        small, large = (right, left) if relation == ">=" else (left, right)
        if not large.is_affine or (relation == "==" and not small.is_affine):
            raise InputError(
                f"{left} {relation} {right} is not convex: "
                "a loss can stand only on the small side of an inequality."
            )
        if not small.is_affine and any(term.is_curved for term in small.convex_terms):
            raise InputError(
                f"{left} {relation} {right} is not supported: a constraint can hold only "
                "piecewise-linear losses, such as abs, pos and pinball. "
                "Add a curved loss to the objective as a penalty instead."
            )
        self.left, self.relation, self.right = left, relation, right
        self.excess = small - large
        """What must be at most zero, or equal to it."""
        self.name: str | None = None

    def named(self, name: str) -> Self:
        """Give the constraint a name, for error messages and `Solution.dual`, and return it."""
        self.name = str(name)
        return self

    def __bool__(self) -> NoReturn:
        raise InputError(
            f"The constraint {self} is neither true nor false. Write a chain such as 0 <= x <= 1 "
            "as two constraints, and list constraints instead of joining them with 'and'. "
            "To compare an array of expressions, use one vector Variable with @, "
            "or list a constraint for each element."
        )

    def __repr__(self) -> str:
        return self.name or f"{self.left} {self.relation} {self.right}"
