"""The rules of a fit, as text or as a function, compiled to constraints on its coefficients."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fitcore.errors import InputError, did_you_mean
from fitcore.form.arrays import Array, PerRow
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.modeling.atoms import InternalVariable, Variable
from fitcore.modeling.expression import Constraint, Expression, as_expression, assemble
from fitcore.modeling.interop import frame_operators_wrapped
from fitcore.modeling.lowering.lowered import Lowered, listed, shadow_prices
from fitcore.modeling.rule_syntax import Vocabulary, parse_rule
from fitcore.modeling.terms import LinearTerm

# A rule binds if this relative change in the coefficients could make it hold with equality.
_BINDS_WITHIN = 1e-10
# One with a price binds within a looser limit: a multiple of that, and an absolute slack.
_PRICED_LEEWAY = 1e4
_PRICED_SLACK = 1e-6


class Coefficients(InternalVariable):
    """The coefficients of a fit, which can be indexed by column name as well as by position."""

    __slots__ = ("names", "positions")

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(len(names), "coef")
        self.names = names
        self.positions = {name: position for position, name in enumerate(names)}

    def element_name(self, index: int) -> str:
        return self.names[index]

    def __getitem__(self, key: Any) -> Expression:
        return super().__getitem__(
            [self._position(part) for part in key] if isinstance(key, list) else self._position(key)
        )

    def _position(self, key: Any) -> Any:
        if not isinstance(key, str):
            return key
        if key not in self.positions:
            raise InputError(f"There is no column {key!r}.{did_you_mean(key, self.names)}")
        return self.positions[key]


@dataclass(frozen=True, slots=True)
class RuleReport:
    """What one rule did to a fit."""

    text: str
    binds: bool
    """Whether it holds with equality somewhere."""
    shadow_price: float
    """d objective / d right-hand side, summed over the rule's elements."""
    n_binding: int
    """How many of its elements hold with equality."""


@dataclass(frozen=True, slots=True)
class Rules:
    """Compiled rules. The first variables of `form` are any intercept, `coef`, and any effects."""

    labels: Lowered
    texts: tuple[str, ...]
    uses_rows: bool
    """Whether some rule mentions `residual` or `prediction`."""
    _constraints: Sequence[Sequence[Constraint]]

    @property
    def form(self) -> Form:
        """The rules as a form with no objective."""
        return self.labels.form

    def report(
        self, x: Array, row_duals: Callable[[int], Array], bound_duals: Array
    ) -> list[RuleReport]:
        """A report for each of `texts`. `row_duals` takes the index of a block of `form`."""
        x, bound_duals = x[: self.form.n_variables], bound_duals[: self.form.n_variables]
        prices = shadow_prices(self.labels, x, row_duals, bound_duals)
        values = self.labels.values(x)
        errors = {variable: _BINDS_WITHIN * abs(value) for variable, value in values.items()}

        def count_binding(constraint: Constraint) -> int:
            excess = constraint.excess
            if constraint.relation == "==":
                return excess.size
            slack, uncertainty = -excess.evaluate(values), excess.uncertainty(values, errors)
            # On a rule with room to spare, a price is an interior point's rounding.
            is_near = slack <= _PRICED_LEEWAY * uncertainty + _PRICED_SLACK
            is_priced = (prices[constraint] != 0.0) & is_near
            return int(np.count_nonzero((slack <= uncertainty) | is_priced))

        reports = []
        for text, constraints in zip(self.texts, self._constraints, strict=True):
            count = sum(map(count_binding, constraints))
            price = sum(float(prices[constraint].sum()) for constraint in constraints)
            reports.append(RuleReport(text, count > 0, price, count))
        return reports


def compile_rules(
    constraints: str | Iterable[str] | Callable[[Coefficients], Any],
    *,
    feature_names: Sequence[str],
    intercept: bool,
    design: Design,
    offset: PerRow,
    prediction_offset: PerRow = 0.0,
) -> Rules:
    """Compile one rule, a list of rules, or a function from the coefficients to constraints.

    Over x = (intercept if any, coef), `residual` is `offset − design·x`, and `prediction` is
    `design·x + prediction_offset`.
    """
    coef = Coefficients(feature_names)
    shift = InternalVariable(name="intercept") if intercept else None
    effects = [InternalVariable(design.effects.width, "effects")] if design.effects else []
    uses_rows = False

    def over_rows(name: str) -> Expression:
        nonlocal uses_rows
        uses_rows = True
        fitted = _fitted(design, coef, shift)
        if design.effects is not None:
            fitted += design.effects.beside(np.zeros((design.n_rows, 0))) @ effects[0]
        return -fitted + offset if name == "residual" else fitted + prediction_offset

    if callable(constraints):
        with frame_operators_wrapped():  # it may write `frame @ coef`
            groups = [[constraint] for constraint in dict.fromkeys(listed(constraints(coef)))]
    else:
        # Python would turn `shift <= coef` round, since `coef` is of a subclass of its class.
        plain_shift = None if shift is None else shift.affine_part
        vocabulary = Vocabulary(
            coef, coef.positions, cache(coef.__getitem__), plain_shift, over_rows
        )
        groups = [parse_rule(text, vocabulary) for text in _texts(constraints)]
    lowered = Lowered(
        as_expression(0.0),
        [constraint for group in groups for constraint in group],
        reduce=False,
        leading=[coef, *effects] if shift is None else [shift, coef],
    )
    return Rules(lowered, tuple(str(group[0]) for group in groups), uses_rows, groups)


def _texts(constraints: Any) -> list[str]:
    is_list = isinstance(constraints, Iterable) and not isinstance(constraints, str | bytes | dict)
    texts = list(constraints) if is_list else [constraints]
    for text in texts:
        if not isinstance(text, str):
            raise InputError(
                "constraints must be text rules such as 'price <= 0', or one function from the "
                f"coefficients to constraints, not the {type(text).__name__} {text!r:.60}."
            )
    return texts


def _fitted(design: Design, coef: Variable, shift: Variable | None) -> Expression:
    """design·x. The table has been checked already, so `@` and its pass over it are avoided."""
    if design.n_rows == 1 or coef.size <= 1:
        fitted = design.matrix @ coef
    else:
        table = LinearTerm(coef, coef.elements, design.matrix, 1.0)
        fitted = assemble((design.n_rows,), [table], (), 0.0)
    scaled: Expression = (fitted if shift is None else fitted + shift) * design.scale
    return scaled
