"""An objective to minimise under constraints, and its answer in the terms it was written in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np

from fitcore.certify.certificate import Certificate
from fitcore.errors import InputError, SolveError, did_you_mean, explained_memory_errors
from fitcore.form.arrays import Array, spread
from fitcore.form.form import Form
from fitcore.form.threads import own_threads
from fitcore.modeling.atoms import Variable
from fitcore.modeling.export import write_model
from fitcore.modeling.expression import Constraint, Expression, as_expression
from fitcore.modeling.lowering.lowered import Lowered, listed, shadow_prices
from fitcore.modeling.lowering.pieces import terms_within
from fitcore.modeling.operands import everywhere
from fitcore.modeling.terms import Values
from fitcore.solve.auto import AUTO
from fitcore.solve.driver import solve
from fitcore.solve.result import Result, Route, warn_if_unfinished
from fitcore.solve.settings import Settings
from fitcore.solve.vertices import at_a_vertex

# The certificate has judged the accuracy already. These need only tell rounding from a mistake.
_RELATIVE_ERROR = 1e-6
_ABSOLUTE_ERROR = 1e-9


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
    ) -> "Solution":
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
            if settings.backend == AUTO and result.status == "optimal" and self._is_linear(form):
                with own_threads():
                    result = at_a_vertex(result)
            warn_if_unfinished([result])
            return Solution.checked(self.objective, lowered, result)

    def _is_linear(self, form: Form) -> bool:
        """Whether it was written as a linear program with no integers."""
        parts = [self.objective, *(each.excess for each in self.constraints)]
        return not form.has_integers and all(part.is_affine for part in parts)

    def write(self, path: str | PathLike[str]) -> None:
        """Write a linear or mixed-integer problem to an `.mps` or `.lp` file."""
        write_model(self.compile(reduce=False)[1], path)

    def __repr__(self) -> str:
        count = len(self.constraints)
        return f"Problem(minimise {self.objective}, {count} constraint{'s' * (count != 1)})"


@dataclass(frozen=True, eq=False)
class Solution:
    """An immutable answer. `solution[e]` is the value of a variable or expression."""

    objective: float
    status: str
    """`"optimal"` if proved, `"within_gap"` if as close as was asked, or else `"time_limit"`."""
    backend: str
    certificate: Certificate
    route: Route
    """The steps that led to the answer."""
    _values: Values = field(repr=False)
    _lowered: Lowered = field(repr=False)
    _result: Result = field(repr=False)

    @classmethod
    def checked(cls, objective: Expression, lowered: Lowered, result: Result) -> Self:
        """The solution, once the objective and constraints as written agree with the result."""
        values = lowered.values(result.x)
        largest = np.abs(result.x).max(initial=0.0)
        errors = {
            variable: _RELATIVE_ERROR * abs(value) + _ABSOLUTE_ERROR * (1.0 + largest)
            for variable, value in values.items()
        }

        def require_rounding(miss: Any, expression: Expression, what: object) -> None:
            if everywhere(miss <= _ABSOLUTE_ERROR):
                return
            if not everywhere(miss <= expression.uncertainty(values, errors)):
                raise SolveError(
                    f"The answer misses {what} by {np.max(miss):.3g}, though it passed the "
                    "certificate of the compiled problem. This is a fault in fitcore."
                )

        value = float(objective.evaluate(values))
        miss = value - result.objective
        if result.status == "optimal":  # short of that, an auxiliary may overstate the objective
            miss = abs(miss)
        require_rounding(miss - _RELATIVE_ERROR * abs(value), objective, "the objective")
        for constraint in lowered.constraints:
            excess = constraint.excess.evaluate(values)
            miss = abs(excess) if constraint.relation == "==" else excess
            require_rounding(miss, constraint.excess, constraint)
        facts = result.status, result.backend, result.certificate, result.route
        return cls(value, *facts, values, lowered, result)

    @property
    def bound(self) -> float:
        """What no feasible point can beat. With integer variables, this is the solver's claim."""
        return min(self._result.bound, self.objective)

    @property
    def gap(self) -> float:
        """How far `objective` may be above the optimum, as a share of itself."""
        return self._result.gap

    def __getitem__(self, expression: Expression | str) -> Any:
        """A float for a scalar and a new array for a vector. A variable's name will do too."""
        if isinstance(expression, str):
            variables = self._lowered.layout.variables
            expression = _only_one(expression, [(v.name, v) for v in variables], "variable")
        if not isinstance(expression, Expression):
            raise InputError(f"Index a solution by a variable or expression, not {expression!r}.")
        for term in terms_within([expression]):
            if term.variable not in self._values:
                raise InputError(f"The variable {term.variable.name} is not in this problem.")
        return _shaped(spread(expression.evaluate(self._values), expression.size), expression)

    def dual(self, constraint: Constraint | str) -> Any:
        """The shadow price: d objective / d right-hand side, for each element of the constraint.

        It is at most 0 for `<=` and at least 0 for `>=`. A constraint's name will do too.
        """
        if isinstance(constraint, str):
            named = [(each.name, each) for each in self._lowered.constraints if each.name]
            constraint = _only_one(constraint, named, "constraint")
        if self._lowered.form.has_integers:
            raise InputError("A problem with integer variables has no shadow prices.")
        if not isinstance(constraint, Constraint) or constraint not in self._prices:
            raise InputError(
                f"{constraint} is not one of this problem's constraints. "
                "Pass the same object that the problem was given, or its name."
            )
        return _shaped(self._prices[constraint], constraint.excess)

    def range(self, variable: Variable) -> Array:
        """Each element's (lowest, highest) value over all optima: shape (size, 2), or (2,)."""
        from fitcore.solve.ranges import optimal_ranges

        lowered = self._lowered
        if not isinstance(variable, Variable) or variable not in self._values:
            raise InputError(f"range takes one of this problem's variables, not {variable!r}.")
        columns = lowered.layout.starts[variable] + np.arange(variable.size)
        if not np.isin(columns, lowered.kept).all():
            raise InputError(
                f"{variable.name} was replaced by the loss that it stands for. "
                "Solve with reduce=False to get its range."
            )
        ranges = optimal_ranges(self._result, lowered.kept.searchsorted(columns))
        return ranges.reshape(*variable.shape, 2) + 0.0

    @cached_property
    def _prices(self) -> dict[Constraint, Array]:
        result = self._result
        return shadow_prices(self._lowered, result.x, result.row_duals, result.bound_duals())


def _shaped(values: Array, expression: Expression) -> Array | float:
    return values + 0.0 if expression.shape else values.item() + 0.0  # a copy, with no −0.0


def _only_one(name: str, named: list[tuple[str, Any]], kind: str) -> Any:
    matches = [thing for its_name, thing in named if its_name == name]
    if len(matches) > 1:
        raise InputError(f"{len(matches)} {kind}s are named {name!r}. Pass the {kind} itself.")
    if not matches:
        raise InputError(f"No {kind} is named {name!r}.{did_you_mean(name, dict(named))}")
    return matches[0]
