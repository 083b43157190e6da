"""The proof that a point is optimal, recomputed from the user's own data.

Give each row a slope u, and let g = linear + l2·x + Aᵀu. For every feasible x*,

    objective(x) − objective(x*) ≤ Σ over rows [φ(r) + φ*(u) − u·r] + Σ over variables [own gap].

A variable's own gap is 0 if its penalty and bounds balance g, and infinite if it is free and they
do not, however small g is. So the slopes are repaired until each such entry of g is a rounding
error of its own terms, and what that costs is counted. No unit or condition number enters.
"""

from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import TOLERANCE, Certificate, Checked
from fitcore.certify.measures import GRADIENT_ROUNDING, Measures, measure
from fitcore.certify.repair import StackedRows, VariableTerms, repair_duals
from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Matrix,
    PerRow,
    equilibrating_sizes,
    is_dense,
    largest,
    scale_rows,
    squared_norms,
)
from fitcore.form.clock import has_time
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise

EVALUATION = ROUNDING / 16
"""The share of its terms by which the objective as computed may be off."""
_LEAST_SHARE_OF_SCALE = 1e-6
"""An objective that is smaller than this share of its moving parts is 0 by cancellation."""
_MOST_ROUNDING = 1e-3
"""Nothing is proved if rounding is more than this share of the data."""
_MOST_ROUNDING_AS_A_LAST_RESORT = 2e-2
_VISIBLE_CANCELLATION = 300.0
_MOST_INFLATION = 1e9
_MOST_TERMS_PER_COST = 1e3
_MOST_ENTRIES_TO_REPAIR_TWICE = 20_000
_MOST_ENTRIES_FOR_FLOORS = 3_000_000
_OPERATIONS_TO_PREPARE_A_REPAIR = 2000
"""What BLAS could do in the time that copying and scaling one entry takes."""
_UNBALANCED = 1e-5
"""A variable whose KKT residual is more than this share of its terms may belong at a bound."""
_NEAR_BOUND = 10.0
"""In budgets: what moving such a variable to its bound may be worth, if it is only rounding."""
LEAST_BUDGET = 1e-100
MOST_TO_REPAIR = 1e-6
"""With a stationarity above this, no repair is tried."""
_HIGHEST_FLOOR = 1e3
"""Whatever its neighbours, a number such as 1e-9 was written by someone who meant it."""


class Floors(NamedTuple):
    """For each variable, the size of what surrounds a number that is itself only rounding.

    A right-hand side of 1e-17 that was meant to be 0 can make a row impossible to meet to the
    rounding of its own terms. Such a row is judged as if its variables had the size of their
    neighbours (Arioli, Demmel and Duff, 1989), in units that the matrix alone decides.
    """

    x: Array
    terms: Array
    """Of its gradient."""


class State:
    """A point and its slopes, measured on every row."""

    def __init__(self, form: Form, point: Point, *, in_full: bool) -> None:
        self.form, self.point, x = form, point, point.x
        self.measures = measure(form, point, in_full=in_full)
        self.pieces: list[Measures] = [piece for block in self.measures for piece in block]
        self.own = own = VariableTerms.at(form, x)
        sizes = np.abs(x)
        self.objective = float(form.own_terms(x))
        self.gradient = form.linear + form.penalty.smooth_gradient(x)
        self.own_terms = np.abs(form.linear) + form.penalty.slope_sizes(x)
        self.terms = typical_terms = self.own_terms
        scale = float(typical_terms.dot(sizes * (own.balanced.lower == own.balanced.upper)))
        self.gap = self.rounding_gap = 0.0
        for piece in self.pieces:
            self.objective += piece.loss
            self.gradient = self.gradient + piece.gradient
            self.terms = self.terms + piece.terms
            typical_terms = typical_terms + piece.typical_terms
            scale += piece.scale
            self.gap += piece.gap
            self.rounding_gap += piece.rounding_gap
        self.kkt_residual = own.balanced.excess(self.gradient)
        self.stationarity = largest(
            np.abs(self.kkt_residual) / (typical_terms + self.terms + 1e-300)
        )
        self.stationarity = max([self.stationarity, *(piece.imbalance for piece in self.pieces)])
        self.noise = EVALUATION * (float(self.terms.dot(sizes)) + abs(self.objective))
        movable = min(scale, max(abs(self.objective), _LEAST_SHARE_OF_SCALE * scale))
        self.budget = TOLERANCE * movable + LEAST_BUDGET
        """The gap that counts as none."""

    @cached_property
    def rows(self) -> StackedRows:
        return StackedRows.of([piece.adjustable for piece in self.pieces], self.point.x)

    @cached_property
    def floors(self) -> Floors:
        floors = floors_of(self.rows.matrix, self.point.x, self.terms)
        return floors._replace(x=floors.x * (self.form.lower < self.form.upper))

    def judged(self, with_floors: bool, *, by_gap_alone: bool = False) -> Checked:
        violation = self._violation(0.0)
        most_rounding = _MOST_ROUNDING_AS_A_LAST_RESORT if with_floors else _MOST_ROUNDING
        with_floors = with_floors and self._is_small_with_rules()
        if with_floors and 0.0 < violation < inf:
            violation = self._violation(self.floors.x)
        gap, by_rounding = inf, 0.0
        if not (
            violation
            or (self.stationarity > MOST_TO_REPAIR and not by_gap_alone)
            or self._is_lost_in_rounding(most_rounding)
            or self.has_inflated_duals()
        ):
            gap, by_rounding = self._gap(self.terms)
            if with_floors and gap > self.budget:
                gap, by_rounding = self._gap(self.terms + self.floors.terms / 16)
        # Once repaired, the slopes leave only rounding.
        stationarity = GRADIENT_ROUNDING if by_gap_alone and gap < inf else self.stationarity
        certificate = Certificate(violation, stationarity, TOLERANCE * gap / self.budget)
        noise = self.noise + self.rounding_gap + by_rounding
        if 0.0 < self.objective < ROUNDING / EVALUATION * self.noise:  # the fit may be perfect
            noise = max(noise, self.objective)
        proved = self.objective - gap - noise, self.budget + 2.0 * noise
        has_cancellation = any(p.cancellation > _VISIBLE_CANCELLATION for p in self.pieces)
        flags = self.is_ill_conditioned, has_cancellation
        return Checked(self.point, self.objective, certificate, self.gradient, *proved, *flags)

    @property
    def is_ill_conditioned(self) -> bool:
        is_all_rounding = self.budget < self.objective <= 2.0 * self.rounding_gap
        return any(
            piece.is_ill_conditioned
            and (is_all_rounding or not piece.adjustable.rows.loss.is_kinked)
            for piece in self.pieces
        )

    def _is_small_with_rules(self) -> bool:
        return bool(self.form.constraints) and self._n_entries() <= _MOST_ENTRIES_FOR_FLOORS

    def _n_entries(self) -> int:
        return sum(piece.adjustable.rows.design.n_entries for piece in self.pieces)

    def snapped(self) -> Array:
        """x, with the variables that an interior point leaves just short of a bound moved there."""
        x, stops = self.point.x, self.own.stops(self.kkt_residual)
        is_unbalanced = np.abs(self.kkt_residual) > _UNBALANCED * self.terms
        with np.errstate(invalid="ignore"):
            is_near = np.abs(self.kkt_residual * (stops - x)) <= _NEAR_BOUND * self.budget
        return np.where(is_unbalanced & is_near, stops, x) if (is_unbalanced & is_near).any() else x

    def may_gain(self) -> bool:
        """Whether measuring in full might prove what a sample has not."""
        pairs = zip(self.form.blocks, self.point.duals, strict=True)
        lacks_duals = any(block.loss.is_kinked and dual is None for block, dual in pairs)
        return not lacks_duals and any(piece.is_sampled for piece in self.pieces)

    def _violation(self, floor: PerRow) -> float:
        x, worst = self.point.x, 0.0
        if (self.form.clip(x) != x).any() or not np.isfinite(self.objective):
            return inf
        for rows in (piece.broken for piece in self.pieces if piece.broken is not None):
            rounding = rows.rounding(np.maximum(np.abs(x), floor)) + 1e-300
            worst = max(worst, largest(np.abs(rows.residual(x)) / rounding - 1.0))
        return ROUNDING * max(worst, float(self._hides_a_contradiction()))

    def _hides_a_contradiction(self) -> bool:
        """Whether x has drifted so far that rounding hides a contradiction in the constraints."""
        by_rounding = max((piece.rounding_violation for piece in self.pieces), default=0.0)
        target = max((piece.target for piece in self.pieces), default=0.0)
        if not (by_rounding > _MOST_ROUNDING * target > 0.0 and self.form.is_linear):
            return False
        bounds = np.nan_to_num(np.abs((self.form.lower, self.form.upper)), posinf=0.0).max(axis=0)
        terms = abs(self.rows.matrix) @ np.minimum(bounds, np.abs(self.point.x))
        return by_rounding > _MOST_ROUNDING * largest(terms)

    def _gap(self, terms: Array) -> tuple[float, float]:
        """The bound on the objective's error beyond rounding, and what repairs leave within it."""
        is_real = np.abs(self.kkt_residual) > GRADIENT_ROUNDING * terms
        if not is_real.any():
            return self.gap, 0.0
        gap = self.gap + float(self._own_gaps(self.kkt_residual * is_real).sum())
        if gap <= self.budget or not has_time(_OPERATIONS_TO_PREPARE_A_REPAIR * self._n_entries()):
            return gap, 0.0
        repaired = partial(repair_duals, self.rows, self.own, self.gradient, terms, self.budget)
        repair = repaired()
        is_small = self._n_entries() <= _MOST_ENTRIES_TO_REPAIR_TWICE
        if is_small and self.gap + repair.gap > self.budget:
            repair = min(repair, repaired(uses_bounds=True), key=lambda found: found.gap)
        is_sound = repair.is_short and all(repair.gap <= piece.most_repair for piece in self.pieces)
        if is_sound and self.gap + repair.gap < gap:
            return max(self.gap + repair.gap, 0.0), repair.rounding_gap
        return gap, 0.0

    def _own_gaps(self, kkt_residual: Array) -> Array:
        """A squared row that holds one variable alone balances it just as a ridge does."""
        curvature = self.form.penalty.l2
        for rows in (piece.adjustable.rows for piece in self.pieces if not piece.is_sampled):
            if rows.loss.is_square and not (is_dense(rows.design.matrix) or rows.design.intercept):
                assert isinstance(rows.loss, Piecewise)
                matrix = rows.design.to_matrix().tocsr()
                is_lone = np.diff(matrix.indptr) == 1
                weighted = scale_rows(matrix, np.sqrt(is_lone / rows.loss.softness))
                curvature = curvature + squared_norms(weighted, 0)
        penalty = replace(self.form.penalty, l2=curvature)
        return replace(self.own, penalty=penalty).gaps(kkt_residual)

    @cached_property
    def _data(self) -> list[Measures]:
        if not self.form.constraints:
            return self.pieces
        # Constraints that only hold the objective up have duals that add up to its costs.
        most = np.where(
            self.form.linear == 0.0, inf, _MOST_TERMS_PER_COST * np.abs(self.form.linear)
        )
        return [
            piece
            for pieces, block in zip(self.measures, self.form.blocks, strict=True)
            for piece in pieces
            if block.role.is_objective
            and (not block.loss.is_constraint or (piece.terms <= most).all())
        ]

    def _is_lost_in_rounding(self, most: float) -> bool:
        """Whether x is so large that rounding would hide any error."""
        cancellations = [piece.cancellation for piece in self._data if piece.cancellation]
        if cancellations:
            return ROUNDING * min(cancellations) > most
        # With no target to set a size, a cost that only curved rows can balance keeps their loss
        # above 0, so that loss must stand clear of its rounding.
        form, balanced = self.form, self.own.balanced
        is_pulled = (form.linear != 0.0) & (balanced.lower == balanced.upper)
        if form.kinked_blocks or not (is_pulled & form.penalty.is_absent).any():
            return False
        terms = sum(float(piece.terms.dot(np.abs(self.point.x))) for piece in self.pieces)
        return ROUNDING * terms > most * sum(piece.loss for piece in self.pieces)

    def has_inflated_duals(self) -> bool:
        """Whether the rules' duals are that large, as rules that leave no room can make them."""
        if len(self._data) == len(self.pieces):
            return False
        sizes = np.abs(self.point.x)
        of_objective = float(sum((piece.terms for piece in self._data), self.own_terms).dot(sizes))
        of_rules = float(self.terms.dot(sizes)) - of_objective
        limit = _MOST_INFLATION * (of_objective + abs(self.objective))
        return of_rules > limit and of_objective > 0.0


def floors_of(matrix: Matrix, x: Array, terms: Array) -> Floors:
    """Variables are neighbours if a chain of rows joins them."""
    from scipy.sparse.csgraph import connected_components

    entries = sparse.csr_array(matrix)
    graph = sparse.block_array([[None, entries.T], [entries, None]])
    groups = connected_components(graph, directed=False)[1][: x.size]
    sizes = equilibrating_sizes(entries)
    of_x = sizes * _medians(np.abs(x) / sizes, groups)
    of_terms = _medians(terms * sizes, groups) / sizes
    return Floors(np.minimum(of_x, _HIGHEST_FLOOR), np.minimum(of_terms, _HIGHEST_FLOOR))


def _medians(values: Array, groups: Indices) -> Array:
    """For each value, the median of the positive ones in its group, or 0 if there are none."""
    order = np.lexsort((values, groups))
    order = order[values[order] > 0.0]
    present, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    medians = np.zeros(groups.max(initial=0) + 1)
    medians[present] = values[order[starts + counts // 2]]
    return np.asarray(medians[groups])
