"""Row screening: an exact fit to many rows from a solve on the few that lie near it.

A pilot fit says which side of the optimum most rows are on. There their losses are linear, so they
are folded into one row: max(Σ u·r, 0), which is never more than their true loss. If the optimum of
that smaller problem leaves every folded row on its side, it is the optimum of the whole. Otherwise
the rows that crossed are unfolded and it is solved again; at worst that ends with all the rows.
This is Portnoy and Koenker's preprocessing. On a very long table the kept rows are screened again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitcore.form.arrays import Array, Indices, evenly_scattered, largest, order_statistic, spread
from fitcore.form.block import Block, Role, end_to_end
from fitcore.form.clock import on_timeout
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise
from fitcore.strategies.band import Band, rows_to_keep, smoothed_slopes, typical_rounding
from fitcore.strategies.pilot import pilot_fit
from fitcore.strategies.rows import Selection, fetch_highest, with_values
from fitcore.strategies.subsolver import NoOptimum, Subsolver

_MOST_COLUMNS = 3000
"""The pilot fit works with dense square matrices of this size."""
_LEAST_ROWS, _LEAST_SHRINKAGE = 1000, 3  # otherwise the pilot fit costs more than it saves
_SHARE_IF_NEAR = 0.5
_NEARLY_CROSSED = 0.3  # a row that has moved this share of its distance may cross next time


def is_long_loss(block: Block) -> bool:
    if block.n_rows <= _LEAST_ROWS or not block.loss.is_kinked:
        return False
    if not 0 < block.design.width <= _MOST_COLUMNS or block.design.effects:
        return False
    if isinstance(block, Selection) and block.is_final:
        return False
    return block.n_rows > _LEAST_SHRINKAGE * rows_to_keep(block) and not block.loss.is_constraint


def screen_rows(form: Form, start: Array | None, solver: Subsolver) -> Point:
    solver.note("row screening")
    is_long = [is_long_loss(block) for block in form.blocks]
    rest = [block for block, long in zip(form.blocks, is_long, strict=True) if not long]
    long_blocks = [block for block, long in zip(form.blocks, is_long, strict=True) if long]
    if solver.is_restart and start is not None and all(b.is_in_memory for b in long_blocks):
        x, screens = start, [Screen.near(block, start) for block in long_blocks]
    else:
        x, bands = pilot_fit(_with_folds_as_slopes(form, rest), long_blocks, start, solver)
        screens = [Screen.around(band, x) for band in bands]

    def solve(smaller: Form) -> Point:
        solver.check_clock(x)
        return solver.solve(smaller, x)

    with on_timeout(fall_back_on=x):
        point, share = solve_screened(form.with_blocks(rest), screens, x, solve)
    screened = (s.all_duals(dual, share) for s, dual in zip(screens, point.duals, strict=False))
    others = iter(point.duals[len(screens) + 1 :])
    return Point(point.x, tuple(next(screened if long else others) for long in is_long))


def solve_screened(
    rest: Form, screens: Sequence["Screen"], pilot: Array, solve: Callable[[Form], Point]
) -> tuple[Point, float]:
    """The optimum of `rest` plus the screened blocks, and the share of the folded slopes in it.

    Its duals are those of the kept rows, of the folded row, and then of `rest`. The share is 1,
    unless the fit ran so far that the folded row reached its kink.
    """
    while True:
        folded = _folded(screens)
        try:
            point = solve(rest.with_blocks((*(s.kept for s in screens), folded, *rest.blocks)))
        except NoOptimum as claim:
            if claim.is_infeasible or not sum(screen.widen() for screen in screens):
                raise
            continue
        if not sum(screen.unfold_crossed(pilot, point.x) for screen in screens):
            dual = point.duals[len(screens)]
            return point, 1.0 if dual is None else float(dual[0] / folded.loss.upper)


@dataclass(slots=True)
class Screen:
    """A block split into the rows that are kept and the rows that are folded."""

    block: Block
    position: Array
    """Each row's residual at the pilot fit, in bandwidths of the band."""
    kept: Selection
    kept_slopes: Array
    """The slopes that the kept rows would have been folded with."""
    totals: Array
    """Over all rows, kept ones too: Σ u·a, then Σ u·b and Σ u²."""

    @classmethod
    def around(cls, band: Band, x: Array) -> "Screen":
        # Tied rows can fill the band at any width. Folded at their smoothed slopes they balance
        # as they did in the pilot, so a sample of them is enough.
        wanted = band.count if band.is_first_stage else 2.0 * rows_to_keep(band.block)
        screen = cls.of(band.block, band.positions(x), min(wanted / max(band.count, 1.0), 1.0))
        screen.kept.is_final = not band.is_first_stage
        if screen.kept.n_rows < rows_to_keep(band.block) // 3:
            screen.widen()
        return screen

    @classmethod
    def near(cls, block: Block, x: Array) -> "Screen":
        """About a point that needs no pilot fit."""
        residual, share = block.residual(x), _SHARE_IF_NEAR * rows_to_keep(block) / block.n_rows
        reach = order_statistic(np.abs(residual), share) + typical_rounding(block, x) + 1e-300
        return cls.of(block, residual / reach)

    @classmethod
    def of(cls, block: Block, position: Array, share_kept: float = 1.0) -> "Screen":
        """Keep this share of the rows whose positions are between −1 and 1: one pass."""

        def split(piece: Block, position: Array) -> tuple[Array, Indices, Array, Block]:
            slopes = smoothed_slopes(piece, position)
            near = (np.abs(position) < 1.0).nonzero()[0]
            if share_kept < 1.0:
                near = near[evenly_scattered(int(share_kept * near.size) + 1, near.size)]
            return _totals(piece, slopes), near + piece.first_row, slopes[near], piece.take(near)

        totals, rows, slopes, parts = zip(*block.scan(split, position), strict=True)
        kept = Selection.of(end_to_end(parts), np.concatenate(rows))
        return cls(block, position, kept, np.concatenate(slopes), np.sum(totals, axis=0))

    def widen(self) -> bool:
        """Unfold the nearest rows, and say whether there were any."""
        kept = self.kept.rows
        return self._unfold(lambda piece, at: with_values(-np.abs(at), piece, kept, -np.inf))

    def unfold_crossed(self, pilot: Array, x: Array) -> bool:
        """If folded rows have crossed at x, unfold those that moved most for their distance."""
        noise, kept = typical_rounding(self.kept, x), self.kept.rows

        def speed(piece: Block, position: Array) -> Array | None:
            residual = piece.residual(x)
            has_crossed = (residual * position < 0.0) | (np.abs(position) < 1.0)
            has_crossed &= piece.loss.lower < piece.loss.upper  # a row may have a weight of 0
            if largest(np.abs(residual[with_values(has_crossed, piece, kept, False)])) <= noise:
                return None
            before = piece.residual(pilot)
            speeds = np.abs(residual - before) / (np.abs(before) + 1e-100)
            is_worth_keeping = (has_crossed | (speeds > _NEARLY_CROSSED)) & (
                np.abs(residual) > noise
            )
            is_worth_keeping &= piece.loss.lower < piece.loss.upper
            return with_values(np.where(is_worth_keeping, speeds, -np.inf), piece, kept, -np.inf)

        return self._unfold(speed)

    def _unfold(self, score: Callable[[Block, Array], Array | None]) -> bool:
        kept = self.kept.rows
        limit = max(kept.size, rows_to_keep(self.block))
        found = fetch_highest(self.block, score, limit, self.position)
        if found.rows.size:
            rows = np.concatenate((kept, found.rows))
            slopes = np.concatenate((self.kept_slopes, smoothed_slopes(found.block, found.values)))
            order = rows.argsort()
            merged = end_to_end([self.kept, found.block]).take(order)
            self.kept = Selection.of(merged, rows[order], self.kept.is_final)
            self.kept_slopes = slopes[order]
        return bool(found.rows.size)

    def all_duals(self, kept_duals: Array | None, share: float) -> Array | None:
        if kept_duals is None:
            return None
        rows = self.kept.rows

        def duals(piece: Block, position: Array) -> Array:
            slopes = smoothed_slopes(piece, position)
            return with_values(slopes if share == 1.0 else share * slopes, piece, rows, kept_duals)

        return self.block.per_row(duals, self.position)


def _totals(block: Block, slopes: Array) -> Array:
    offset = spread(block.offset, block.n_rows)
    return np.concatenate((block.design.rmatvec(slopes), (slopes.dot(offset), slopes.dot(slopes))))


class _Folded(Block):
    """The one row that stands for all the folded ones."""


def _with_folds_as_slopes(form: Form, rest: Sequence[Block]) -> Form:
    """Near the optimum a folded row is far from its kink, so to a pilot it is a linear term."""
    linear = form.linear
    for block in rest:
        if isinstance(block, _Folded):
            linear = linear + block.design.matrix[0] * block.loss.upper
    return replace(form, blocks=tuple(b for b in rest if not isinstance(b, _Folded)), linear=linear)


def _folded(screens: Sequence[Screen]) -> Block:
    """max(Σ u·r, 0) over the folded rows, divided and weighted to look like one more row."""
    totals = sum(screen.totals - _totals(screen.kept, screen.kept_slopes) for screen in screens)
    assert isinstance(totals, np.ndarray)
    weight = sum(float(screen.totals[-1]) for screen in screens) ** 0.5 or 1.0
    if all(screen.kept.n_rows == screen.block.n_rows for screen in screens):
        totals[:] = 0.0
    design = Design(totals[None, :-2] / weight)
    return _Folded(design, totals[-2] / weight, Piecewise(0.0, weight), Role.DATA)
