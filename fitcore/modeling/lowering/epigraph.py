"""Removes variables that only stand for a loss.

    minimise c·v  subject to  v ≥ each floor        becomes        minimise c·max(floors)

where v is continuous, c > 0, and v has no upper bound and no other use. The floors may be one
convex expression; one line and v's lower bound (the hinge); or two lines that cross at zero
(r ≤ v, −r ≤ v).
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fitcore.form.arrays import Array, PerRow
from fitcore.form.losses import AT_MOST_ZERO, POSITIVE_PART, Piecewise
from fitcore.modeling.expression import Expression, assemble
from fitcore.modeling.lowering.blocks import is_close, ratio
from fitcore.modeling.lowering.bounds import Bounds
from fitcore.modeling.lowering.pieces import AffinePiece, VariableLayout, terms_within
from fitcore.modeling.operands import Key, at, everywhere
from fitcore.modeling.terms import LinearTerm, Values


@dataclass(eq=False, slots=True)
class Epigraph:
    """Some columns v, and the constraints `factor·(floor − v) ≤ 0` that hold them up."""

    columns: Key
    cost: PerRow
    lower: PerRow
    constraints: tuple[AffinePiece, ...] = ()
    held: tuple[LinearTerm, ...] = ()
    """The term −factor·v of each constraint."""
    losses: Sequence[AffinePiece] = ()
    """With `rest`, what takes the place of cost·v in the objective."""
    rest: Expression | float = 0.0

    def floors(self) -> Iterator[Expression]:
        """Made on demand, since a problem written row by row would keep two for every row."""
        for piece, held in zip(self.constraints, self.held, strict=True):
            excess, scale = piece.expression, _uniform(-1.0 / held.scale)
            rest = [term for term in excess.linear_terms if term is not held]
            floor = assemble(excess.shape, rest, excess.convex_terms, excess.constant)
            yield floor if everywhere(scale == 1.0) else floor.scaled(scale)

    def value(self, values: Values) -> PerRow:
        """v at the optimum, from the other variables."""
        highest = self.lower
        for floor in self.floors():
            highest = np.maximum(highest, floor.evaluate(values))
        return highest

    def shares(self, slopes: Callable[[AffinePiece], Array]) -> list[PerRow]:
        """The part of the cost that each floor bears. The lower bound bears what is left."""
        if len(self.held) == 2:
            (kink,) = self.losses
            first = self.cost * (slopes(kink) - kink.loss.lower) / (self.cost - kink.loss.lower)
            return [first, self.cost - first]
        return [sum(map(slopes, self.losses)) if self.losses else self.cost]


def find_epigraphs(
    constraints: Sequence[AffinePiece],
    others: Sequence[AffinePiece],
    cost: Array,
    bounds: Bounds,
    layout: VariableLayout,
) -> Iterator[Epigraph]:
    """The columns that can be removed, given every use of them that is not a bound or a cost."""
    eligible = (cost > 0.0) & (bounds.upper == np.inf) & ~bounds.integer
    candidates = {v for v, part in layout.split(eligible).items() if part.any()}
    terms_used = terms_within(piece.expression for piece in (*constraints, *others))
    used = [layout.columns(term) for term in terms_used if term.variable in candidates]
    singles = np.array([column for column in used if isinstance(column, int)], np.intp)
    vectors = (columns for columns in used if not isinstance(columns, int))
    uses = np.bincount(np.concatenate((singles, *vectors)), minlength=layout.width)
    eligible &= uses <= 2

    def holds_up(term: LinearTerm, piece: AffinePiece) -> bool:
        return (
            term.variable in candidates
            and term.matrix is None
            and term.is_scalar == (piece.expression.size == 1)
            and everywhere(term.scale < 0.0)
            and everywhere(eligible[layout.columns(term)])
        )

    groups: dict[Hashable, Epigraph] = {}
    for piece in constraints:
        terms = piece.expression.linear_terms if piece.loss is AT_MOST_ZERO else ()
        if held := next((term for term in terms if holds_up(term, piece)), None):
            columns = layout.columns(held)
            key = columns if isinstance(columns, int) else columns.tobytes()
            if key not in groups:
                groups[key] = Epigraph(columns, at(cost, columns), at(bounds.lower, columns))
            groups[key].constraints += (piece,)
            groups[key].held += (held,)
    for epigraph in groups.values():
        if everywhere(uses[epigraph.columns] == len(epigraph.held)) and _substitute(epigraph):
            yield epigraph


def _substitute(epigraph: Epigraph) -> bool:
    """Fill in what replaces cost·v, if the floors are of a kind that allows it."""
    floor, *others = epigraph.floors()
    cost, lower = _uniform(epigraph.cost), _uniform(epigraph.lower)
    if others:
        slope = _line_ratio(others[0], floor)
        if slope is None or slope >= 0.0 or not everywhere(lower <= 0.0):
            return False
        epigraph.losses = [AffinePiece(floor, Piecewise(slope * cost, cost))]
    elif everywhere(lower <= _least(floor)):
        epigraph.rest = floor.scaled(cost).sum()
    else:
        lines = [floor] if floor.is_affine else [s + floor.constant for s in floor.as_kink() or ()]
        crossing = floor.is_affine or everywhere(floor.constant <= lower)
        if not (lines and crossing and everywhere(lower > -np.inf)):
            return False
        epigraph.losses = [
            AffinePiece(line - lower, POSITIVE_PART.weighted(cost)) for line in lines
        ]
        epigraph.rest = float(np.sum(epigraph.cost * lower))
    return True


def _least(floor: Expression) -> PerRow:
    """A value that the floor never goes below."""
    if floor.linear_terms or any(term.loss is None for term in floor.convex_terms):
        return -np.inf
    return floor.constant


def _uniform(values: PerRow) -> PerRow:
    """One float in place of an array of equal numbers."""
    if isinstance(values, np.ndarray) and everywhere(values == values[0]):
        return values.item(0)
    return values


def _line_ratio(line: Expression, other: Expression) -> float | None:
    """k, if `line` is k times `other`."""
    unmatched = list(other.linear_terms)
    if not (line.is_affine and other.is_affine and 0 < len(unmatched) == len(line.linear_terms)):
        return None
    mine, theirs = [line.constant], [other.constant]
    for term in line.linear_terms:
        like = next((candidate for candidate in unmatched if _alike(term, candidate)), None)
        if like is None:
            return None
        unmatched.remove(like)
        mine.append(term.scale)
        theirs.append(like.scale)
    factor = ratio(mine[1], theirs[1])
    if factor is None:
        return None
    return (
        factor if all(is_close(a, factor * b) for a, b in zip(mine, theirs, strict=True)) else None
    )


def _alike(term: LinearTerm, other: LinearTerm) -> bool:
    """Whether they differ only in scale. `X[i] @ coef`, written twice, gives two equal arrays."""
    return (
        term.variable is other.variable
        and _same(term.elements, other.elements)
        and _same(term.matrix, other.matrix)
    )


def _same(a: object, b: object) -> bool:
    if a is b:
        return True
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return isinstance(a, int) and isinstance(b, int) and a == b
