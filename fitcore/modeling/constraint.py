"""A comparison of two expressions."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from fitcore.errors import InputError

if TYPE_CHECKING:
    from fitcore.modeling.expression import Expression


class Constraint:
    """What `<=`, `>=` or `==` between expressions gives. It applies to each element."""

    __slots__ = ("excess", "left", "name", "relation", "right")

    def __init__(
        self, left: "Expression", relation: Literal["<=", ">=", "=="], right: "Expression"
    ) -> None:
        small, large = (right, left) if relation == ">=" else (left, right)
        if not large.is_affine or (relation == "==" and not small.is_affine):
            raise InputError(
                f"{left} {relation} {right} is not convex: "
                "a loss can stand only on the small side of an inequality."
            )
        if any(term.is_curved for term in small.convex_terms):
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


def listed(constraints: Any) -> Iterator[Constraint]:
    """Each constraint in a list, in nested lists, or in a mapping from names to constraints."""
    if isinstance(constraints, Constraint):
        yield constraints
    elif isinstance(constraints, Mapping):
        for name, group in constraints.items():
            yield from (constraint.named(name) for constraint in listed(group))
    elif isinstance(constraints, list | tuple | Iterator) or (
        isinstance(constraints, Iterable) and not hasattr(constraints, "__getitem__")
    ):
        for group in constraints:
            yield from listed(group)
    else:
        raise InputError(
            f"Expected a constraint such as x <= 1, but got the {type(constraints).__name__} "
            f"{constraints!r:.60}. A constraint compares expressions that hold a variable."
        )
