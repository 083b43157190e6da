"""A form's constraints, sorted by the user's rule that each came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fitcore.form.arrays import Array, Indices, Mask
from fitcore.form.block import Block, Role, join
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import AT_MOST_ZERO
from fitcore.solve.labels import FormLabels, Origin
from fitcore.strategies.rows import RowSubset

DEFINITION = 0
"""The number of the rule that owns whatever only defines an auxiliary variable."""

_MOST_ROWS_HELD_WHOLE = 500


@dataclass(slots=True)
class _Segments:
    """A block of constraints, cut where its rule changes."""

    held: RowSubset
    starts: Indices
    rules: Indices
    data_rows: Indices
    """The row of data that each segment begins with, or −1 if it does not run over data."""

    def describe(self, rows: Indices) -> tuple[Indices, Indices]:
        """The rule and the row of data of some rows."""
        segment = self.starts.searchsorted(rows, "right") - 1
        first = self.data_rows[segment]
        return self.rules[segment], np.where(first < 0, -1, first + rows - self.starts[segment])

    def excess(self, x: Array, active: Mask, piece: Block) -> Array:
        """How far x breaks each row of an active rule; −∞ for the others."""
        residual = piece.residual(x)
        rules, _ = self.describe(piece.first_row + np.arange(piece.n_rows))
        is_broken = np.isinf(piece.loss.slope(residual)) & active[rules]
        is_broken &= np.abs(residual) > piece.rounding(x)
        return np.where(is_broken, np.abs(residual), -np.inf)


class RuleIndex:
    """Every bound, and the rows that have mattered so far, each with the number of its rule."""

    rows: Block
    """The rows that are held in memory."""
    row_rules: Indices
    data_rows: Indices

    def __init__(self, form: Form, labels: FormLabels | None) -> None:
        self.form = form
        self._numbers: dict[str, int] = {"": DEFINITION}
        self._places: dict[int, Callable[[Indices], Indices]] = {}
        self._blocks = [
            self._cut(block, partial(labels.row, index) if labels else None)
            for index, block in enumerate(form.blocks)
            if block.loss.is_constraint and block.n_rows
        ]
        bounds = np.array(list(self._bounds(labels))).reshape(-1, 4)
        self._limits = bounds[:, 0]
        self._columns, self._sides, self.bound_rules = bounds[:, 1:].T.astype(np.intp)
        self.texts = list(self._numbers)
        self._gather()

    def form_of(self, rows: Indices, active: Mask) -> Form:
        """Some of the held rows, within the bounds of the active rules, with no objective."""
        form = Form.over(self.form.n_variables, [self.rows.take(rows)] if rows.size else [])
        for side, (bounds, tighter) in enumerate(
            ((form.lower, np.maximum), (form.upper, np.minimum))
        ):
            chosen = active[self.bound_rules] & (self._sides == side)
            tighter.at(bounds, self._columns[chosen], self._limits[chosen])
        form.integer = self.form.integer
        return form

    def rules_of_bounds(self, form: Form, pressed: Mask, active: Mask) -> Indices:
        """The active rules that set the bounds of `form_of` marked in `pressed`, shape (2, n)."""
        place = self._sides, self._columns
        is_tightest = np.array((form.lower, form.upper))[place] == self._limits
        return np.asarray(self.bound_rules[pressed[place] & is_tightest & active[self.bound_rules]])

    def n_elements(self, active: Mask) -> int:
        """How many rows and bounds the active rules have, held or not, besides definitions."""
        counted = active & (np.arange(active.size) != DEFINITION)
        lengths = (
            np.diff(part.starts, append=part.held.block.n_rows) @ counted[part.rules]
            for part in self._blocks
        )
        return int(sum(lengths) + counted[self.bound_rules].sum())

    def places(self, rule: int, rows: Indices) -> Indices:
        """Where in the user's table one rule's share of some held rows is."""
        data_rows = self.data_rows[rows[self.row_rules[rows] == rule]]
        return self._places[rule](data_rows) if rule in self._places else data_rows

    def add_violated_rows(self, x: Array, active: Mask) -> bool:
        """Hold the rows of active rules that x breaks most, and say whether there were any."""
        has_grown = sum(p.held.double(partial(p.excess, x, active)) for p in self._blocks) > 0
        if has_grown:
            self._gather()
        return has_grown

    def _gather(self) -> None:
        nothing = Block(Design(np.zeros((0, self.form.n_variables))), 0.0, AT_MOST_ZERO, Role.RULE)
        self.rows = join([nothing, *(part.held.rows for part in self._blocks)])
        described = [part.describe(part.held.places) for part in self._blocks]
        self.row_rules, self.data_rows = np.hstack([np.zeros((2, 0), np.intp), *described])

    def _number(self, origin: Origin | None) -> int:
        number = self._numbers.setdefault(origin.rule if origin else "", len(self._numbers))
        if origin and origin.places:
            self._places[number] = origin.places
        return number

    def _cut(self, block: Block, origin_of: Callable[[int], Origin | None] | None) -> _Segments:
        def segments(first: int, last: int) -> Iterator[tuple[int, int, int]]:
            if origin_of is None:
                yield first, DEFINITION, -1
                return
            origin = origin_of(first)
            data_row = -1 if origin is None or origin.row is None else origin.row
            is_one_rule = first == last or (
                origin is not None
                and data_row >= 0
                and origin_of(last) == origin._replace(row=data_row + last - first)
            )
            if is_one_rule:
                yield first, self._number(origin), data_row
            else:
                middle = (first + last) // 2
                yield from segments(first, middle)
                yield from segments(middle + 1, last)

        starts, rules, data_rows = np.array(list(segments(0, block.n_rows - 1))).T
        count = max(_MOST_ROWS_HELD_WHOLE, 2 * self.form.n_variables)
        return _Segments(RowSubset(block, count), starts, rules, data_rows)

    def _bounds(self, labels: FormLabels | None) -> Iterator[tuple[float, int, int, int]]:
        for side, bounds in enumerate((self.form.lower, self.form.upper)):
            for column in np.isfinite(bounds).nonzero()[0].tolist():
                origin = labels.bound(column, bool(side)) if labels else None
                yield bounds[column], column, side, self._number(origin)
                for limit, rule in origin.looser if origin else ():
                    yield limit, column, side, self._number(Origin(rule, None))
