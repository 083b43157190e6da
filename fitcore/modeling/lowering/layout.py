"""A column for each element of each variable."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from fitcore.form.arrays import Array
from fitcore.modeling.expression import Expression
from fitcore.modeling.terms import Key, LinearTerm, Values
from fitcore.modeling.variable import Variable


def terms_within(expressions: Iterable[Expression]) -> Iterator[LinearTerm]:
    """Every linear term, those inside losses too."""
    for expression in expressions:
        yield from expression.linear_terms
        if not expression.is_affine:
            yield from terms_within(term.argument for term in expression.convex_terms)


class Layout:
    """The user's variables side by side, and after them the auxiliary ones."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.starts: dict[Variable, int] = {}
        self.width = 0
        for variable in variables:
            self._append(variable)
        self.variables = tuple(self.starts)
        """The user's variables."""
        self._user_starts = list(self.starts.values())
        self._user_width = self.width

    def auxiliary(self, shape: tuple[int, ...]) -> Variable:
        """A new free variable."""
        variable = Variable(shape, "auxiliary")
        self._append(variable)
        return variable

    def _append(self, variable: Variable) -> None:
        self.starts[variable] = self.width
        self.width += variable.size

    def columns(self, term: LinearTerm) -> Key:
        return self.starts[term.variable] + term.elements

    def name(self, column: int) -> str | None:
        """The name of the element in a column; None if it is auxiliary."""
        if column >= self._user_width:
            return None
        position = bisect_right(self._user_starts, column) - 1
        return self.variables[position].element_name(column - self._user_starts[position])

    def split(self, x: Array) -> Values:
        """Each variable's part of x, as a view."""
        return {v: x[start : start + v.size] for v, start in self.starts.items()}
