"""An objective and constraints as a canonical form, with the way back to the user's terms."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from fitcore.errors import InputError
from fitcore.form.arrays import Array, PerRow
from fitcore.form.form import Form, Point
from fitcore.form.losses import ABSOLUTE, AT_MOST_ZERO, EQUAL_TO_ZERO, Piecewise
from fitcore.form.penalty import Penalty
from fitcore.modeling.atoms import Variable
from fitcore.modeling.expression import Constraint, Expression, as_expression
from fitcore.modeling.lowering.blocks import mark_losses_in_constraints, place
from fitcore.modeling.lowering.bounds import Bounds, is_bound, split_off_bounds
from fitcore.modeling.lowering.epigraph import Epigraph, find_epigraphs
from fitcore.modeling.lowering.pieces import (
    AffinePiece,
    Lineariser,
    VariableLayout,
    locate,
    stack,
    terms_within,
)
from fitcore.modeling.operands import everywhere
from fitcore.modeling.terms import Values
from fitcore.solve.labels import FormLabels, Origin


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


class Lowered(FormLabels):
    """`form`, and the `FormLabels` that name its columns and rows as the user wrote them.

    The form's variables are `leading`, the other scalars, the other vectors, then auxiliaries.
    With `reduce`, those that only stand for a loss are left out.
    """

    @np.errstate(over="ignore", invalid="ignore")  # overflow is found and reported by name
    def __init__(
        self,
        objective: Expression,
        constraints: Sequence[Constraint],
        *,
        reduce: bool,
        leading: Sequence[Variable] = (),
    ) -> None:
        expressions = [objective, *(constraint.excess for constraint in constraints)]
        found = dict.fromkeys(term.variable for term in terms_within(expressions))
        self.layout = VariableLayout(
            dict.fromkeys([*leading, *sorted(found, key=lambda v: v.size > 1)])
        )
        self.constraints = constraints
        self.epigraphs: list[Epigraph] = []
        self._bounded: tuple[list[AffinePiece], int] | None = None
        pieces, cost, constant = self._break_up(objective, reduce)

        limits: list[AffinePiece] = []
        self.penalties: list[AffinePiece] = []
        rows: list[AffinePiece] = []
        for piece in pieces:
            if not piece.expression.size:
                continue
            if is_bound(piece):
                limits.append(piece)
            elif _is_penalty(piece):
                self.penalties.append(piece)
            else:
                rows.append(piece)
        self._bound_by(limits)
        is_kept = np.ones(self.layout.width, bool)
        for epigraph in self.epigraphs:
            is_kept[epigraph.columns] = False
        self.kept = kept = np.flatnonzero(is_kept)
        self.placements = place(rows, self.layout, kept)
        self.form = Form(
            tuple(placement.block for placement in self.placements),
            self.bounds.lower[kept],
            self.bounds.upper[kept],
            cost[kept],
            self._penalty().restricted_to(kept),
            self.bounds.integer[kept],
            constant,
        )
        mark_losses_in_constraints(self.form.blocks, self.form.linear)

    def _break_up(
        self, objective: Expression, reduce: bool
    ) -> tuple[list[AffinePiece], Array, float]:
        """The affine pieces of the whole problem, and the cost and constant of its objective."""
        lineariser = Lineariser(self.layout)
        affine = lineariser.minimise(objective)
        stated = [
            AffinePiece(each.excess, EQUAL_TO_ZERO if each.relation == "==" else AT_MOST_ZERO, each)
            for each in self.constraints
            if each.excess.size
        ]
        cost, added = self._cost(affine), as_expression(affine.constant)
        if reduce and stated and cost.max(initial=0.0) > 0.0:
            limits: list[AffinePiece] = []
            rows: list[AffinePiece] = []
            for piece in stated:
                (limits if is_bound(piece) else rows).append(piece)
            self._bound_by(limits)
            self.epigraphs = list(
                find_epigraphs(rows, lineariser.pieces, cost, self.bounds, self.layout)
            )
        for epigraph in self.epigraphs:
            lineariser.pieces += epigraph.losses
            rest = epigraph.rest
            added += lineariser.minimise(rest) if isinstance(rest, Expression) else rest
        absorbed = {piece for epigraph in self.epigraphs for piece in epigraph.constraints}
        for piece in stated:
            if piece in absorbed:
                continue
            if piece.expression.is_affine:
                lineariser.pieces += split_off_bounds(piece) if reduce else [piece]
            else:
                lineariser.require(piece.expression, piece.owner)
        whole = self._cost(added)  # over the auxiliaries that have been made since, too
        whole[: cost.size] += cost
        return lineariser.pieces, whole, float(added.constant)

    def _bound_by(self, limits: list[AffinePiece]) -> None:
        """Work out the bounds, unless nothing has been added since the search for epigraphs."""
        if self._bounded != (limits, self.layout.width):
            self.bounds = Bounds(limits, self.layout)
            self._bounded = limits, self.layout.width

    def _cost(self, affine: Expression) -> Array:
        cost = np.zeros(self.layout.width)
        if affine.linear_terms:
            entries = stack([AffinePiece(affine, ABSOLUTE)], self.layout)
            np.add.at(cost, entries.columns, entries.values)
        return cost

    def _penalty(self) -> Penalty:
        l1, l2 = np.zeros((2, self.layout.width))
        for piece in self.penalties:
            (term,), loss = piece.terms, piece.loss
            assert isinstance(loss, Piecewise)
            if loss.is_kinked:
                np.add.at(l1, self.layout.columns(term), np.abs(term.scale) * loss.upper)
            else:
                np.add.at(l2, self.layout.columns(term), term.scale * term.scale / loss.softness)
        return Penalty(l1, l2)

    def values(self, x: Array) -> Values:
        """Every variable's value, from the form's."""
        whole = np.zeros(self.layout.width)
        whole[self.kept] = x
        values = self.layout.split(whole)
        for epigraph in self.epigraphs:
            whole[epigraph.columns] = epigraph.value(values)
        return values

    def variable(self, column: int) -> str | None:
        """The name of a variable of the form; None if it is auxiliary."""
        return self.layout.name(int(self.kept[column]))

    def bound(self, column: int, upper: bool) -> Origin | None:
        """The constraint that set a bound; None if it only defines an auxiliary."""
        place, name = self.kept[column], self.variable(column)
        others = self.bounds.looser_limits(place, upper)
        looser = [
            (limit, "" if piece.owner is None else str(piece.owner)) for limit, piece in others
        ]
        if name is not None and np.isfinite(own := self.bounds.own[upper][place]):
            looser.append((float(own), f"{name} {'<=' if upper else '>='} {own:.12g}"))
        if setter := self.bounds.setter(place, upper):
            origin = _origin(*setter)
            return origin and origin._replace(looser=tuple(looser))
        if name is None or np.isinf(own):
            return None
        return Origin(looser[-1][1], None, tuple(looser[:-1]))

    def row(self, block_index: int, row: int) -> Origin | None:
        """The constraint that a row states; None if it only defines an auxiliary."""
        placement = self.placements[block_index]
        position, within = locate(placement.starts, row)
        return _origin(placement.pieces[position], within)


def _is_penalty(piece: AffinePiece) -> bool:
    """Whether it is the absolute value or the square of variables, each on its own."""
    loss, terms = piece.loss, piece.expression.linear_terms
    return (
        len(terms) == 1
        and terms[0].matrix is None
        and terms[0].is_scalar == (piece.expression.size == 1)
        and isinstance(loss, Piecewise)
        and not piece.is_constraint
        and everywhere(piece.expression.constant == 0.0)
        and bool(piece.terms)
        and (everywhere(loss.lower == -loss.upper) if loss.is_kinked else loss.is_square)
    )


def _origin(piece: AffinePiece, row: int) -> Origin | None:
    if piece.owner is None:
        return None
    if piece.rows is not None:  # its bounds have no row numbers, and half a list would mislead
        return Origin(str(piece.owner), None)
    terms = list(terms_within([piece.owner.excess]))
    is_one_column = all(term.is_scalar for term in terms)
    over_data = piece.expression.size > 1 and (is_one_column or any(t.is_table for t in terms))
    return Origin(str(piece.owner), int(row) if over_data else None)


def shadow_prices(
    lowered: Lowered, x: Array, row_duals: Callable[[int], Array], bound_duals: Array
) -> dict[Constraint, Array]:
    """d objective / d right-hand side, for each element of each constraint."""
    form, layout = lowered.form, lowered.layout
    row_duals = cache(row_duals)
    row_slopes: dict[AffinePiece, Array] = {}
    for index, placement in enumerate(lowered.placements):
        if lowered.epigraphs or placement.block.loss.is_constraint:
            duals, ends = placement.sign * row_duals(index), pairwise(placement.starts.tolist())
            row_slopes.update(zip(placement.pieces, (duals[a:b] for a, b in ends), strict=True))

    @cache
    def l1_signs() -> Array:
        """The slope of each |x|, which at 0 is whatever balances the other terms."""
        duals = tuple(map(row_duals, range(len(form.blocks))))
        balance = bound_duals - form.gradient(Point(x, duals))
        signs = np.zeros(layout.width)
        signs[lowered.kept] = np.clip(form.penalty.dual_norms(balance), -1.0, 1.0)
        return signs

    def slopes(piece: AffinePiece) -> Array:
        if piece in row_slopes:
            return row_slopes[piece]
        (term,) = piece.terms
        return np.atleast_1d(
            l1_signs()[layout.columns(term)] * np.sign(term.scale) * piece.loss.upper
        )

    multipliers: dict[AffinePiece, PerRow] = dict(row_slopes)
    column_duals = np.zeros(layout.width)
    column_duals[lowered.kept] = bound_duals
    for epigraph in lowered.epigraphs:
        shares = epigraph.shares(slopes)
        for piece, share, held in zip(epigraph.constraints, shares, epigraph.held, strict=True):
            multipliers[piece] = share / -held.scale
        column_duals[np.atleast_1d(epigraph.columns)] = np.maximum(epigraph.cost - sum(shares), 0.0)
    multipliers.update(lowered.bounds.slopes(column_duals))

    prices = {constraint: np.zeros(constraint.excess.size) for constraint in lowered.constraints}
    for piece, multiplier in multipliers.items():
        if piece.owner is not None:
            # A multiplier is the price of raising the excess, as the right side of >= does.
            price = multiplier if piece.owner.relation == ">=" else -multiplier
            rows = slice(None) if piece.rows is None else piece.rows
            prices[piece.owner][rows] += np.sum(price) if piece.owner.excess.size == 1 else price
    return prices
