"""An objective to minimise under constraints."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from fitcore.errors import InputError, explained_memory_errors
from fitcore.form.form import Form
from fitcore.modeling.constraint import Constraint, listed
from fitcore.modeling.export import write_model
from fitcore.modeling.expression import as_expression
from fitcore.modeling.lowering.layout import terms_within
from fitcore.modeling.lowering.lowered import Lowered
from fitcore.modeling.solution import Solution
from fitcore.solve.driver import solve
from fitcore.solve.result import warn_if_unfinished
from fitcore.solve.settings import Settings


class Problem:
    """Minimise a scalar `objective`. To maximise an affine one, minimise its negative.

    `constraints` is a list, which may hold further lists, or a mapping from names to constraints.
    """

    def __init__(self, objective: Any, constraints: Any = ()) -> None:
        if isinstance(objective, Constraint):
            raise InputError("The first argument is the objective. With none, give 0.")
        expression = as_expression(objective)
        if expression.size != 1:
            raise InputError(
                f"The objective must be one number, but {expression} has {expression.size} "
                "elements. Use .sum(), .mean() or .max()."
            )
        self.objective = expression.sum()
        self.constraints = tuple(dict.fromkeys(listed(() if constraints is None else constraints)))
        terms = terms_within([self.objective, *(each.excess for each in self.constraints)])
        if not any(term.variable.size for term in terms):
            raise InputError("The problem has no variables.")

    def compile(self, *, reduce: bool = True) -> tuple[Form, Lowered]:
        """The canonical form, and the labels that name its columns and rows.

        With `reduce`, variables that only stand for a loss are replaced by that loss.
        """
        lowered = Lowered(self.objective, self.constraints, reduce=reduce)
        return lowered.form, lowered

    def solve(
        self,
        backend: str | None = None,
        *,
        time_limit: float | None = None,
        gap: float | None = None,
        reduce: bool = True,
        options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> Solution:
        """Solve and certify the problem, or raise a `FitcoreError` that says why not.

        `time_limit` is in seconds, `options` go to the backend's solver, and `reduce=False` hands
        it the whole problem as written. With `gap=0.01`, a search over integers may stop once its
        point is proved within 1% of the optimum.
        """
        settings = Settings.of(
            backend, time_limit=time_limit, gap=gap, reduce=reduce, options=options, verbose=verbose
        )
        with explained_memory_errors():
            form, lowered = self.compile(reduce=settings.reduce)
            result = solve(form, settings, lowered)
            warn_if_unfinished([result])
            return Solution.checked(self.objective, lowered, result)

    def write(self, path: str | PathLike[str]) -> None:
        """Write a linear or mixed-integer problem to an `.mps` or `.lp` file."""
        write_model(self.compile(reduce=False)[1], path)

    def __repr__(self) -> str:
        count = len(self.constraints)
        return f"Problem(minimise {self.objective}, {count} constraint{'s' * (count != 1)})"
