"""The shadow prices of the user's constraints, from the duals of the form."""

from collections.abc import Callable
from functools import cache

import numpy as np

from fitcore.form.arrays import Array, PerRow
from fitcore.form.form import Point
from fitcore.modeling.constraint import Constraint
from fitcore.modeling.lowering.lowered import Lowered
from fitcore.modeling.lowering.pieces import Piece


def shadow_prices(
    lowered: Lowered, x: Array, row_duals: Callable[[int], Array], bound_duals: Array
) -> dict[Constraint, Array]:
    """d objective / d right-hand side, for each element of each constraint."""
    form, layout = lowered.form, lowered.layout
    row_duals = cache(row_duals)
    homes = {
        piece: (index, placement.sign, slice(*placement.starts[position : position + 2]))
        for index, placement in enumerate(lowered.placements)
        for position, piece in enumerate(placement.pieces)
    }

    @cache
    def l1_signs() -> Array:
        """The slope of each |x|, which at 0 is whatever balances the other terms."""
        duals = tuple(map(row_duals, range(len(form.blocks))))
        balance = bound_duals - form.gradient(Point(x, duals))
        signs = np.zeros(layout.width)
        signs[lowered.kept] = np.clip(form.penalty.dual_norms(balance), -1.0, 1.0)
        return signs

    def slopes(piece: Piece) -> Array:
        if piece in homes:
            index, sign, rows = homes[piece]
            return sign * row_duals(index)[rows]
        (term,) = piece.terms
        return np.atleast_1d(
            l1_signs()[layout.columns(term)] * np.sign(term.scale) * piece.loss.upper
        )

    multipliers: dict[Piece, PerRow] = {p: slopes(p) for p in homes if p.owner is not None}
    column_duals = np.zeros(layout.width)
    column_duals[lowered.kept] = bound_duals
    for epigraph in lowered.epigraphs:
        shares = epigraph.shares(slopes)
        for piece, share, factor in zip(
            epigraph.constraints, shares, epigraph.factors, strict=True
        ):
            multipliers[piece] = share / factor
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
