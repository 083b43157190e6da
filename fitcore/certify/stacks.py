"""The gaps of one differentiable loss at many points at once, as along a path.

On a tall table, one factorisation bounds Newton's decrement at all the points. On a wide one,
shrinking every slope by one factor brings the gradient within what the L1 penalty can balance, once
a few rows have taken up the gradient of the variables that have no penalty.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fitcore.certify.measures import GRADIENT_ROUNDING
from fitcore.certify.repair import VariableTerms
from fitcore.form.arrays import (
    Array,
    Indices,
    evenly_scattered,
    scale_rows,
    squared_norms,
    to_dense,
)
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import Smooth
from fitcore.form.penalty import Penalty

_MOST_UNPENALISED = 40
_MOST_COLUMNS_TO_FACTORISE = 1000
_CHEAP_FACTORISATION = 1e6
"""Up to this many operations a point, more rows are sampled, so that rare columns are seen."""
_MOST_ENTRIES_TO_SIZE = 1_000_000
_LEAST_PIVOT = 1e-5
_NEARLY_FEASIBLE = 1e-9
_FLAT = 1e-200
_LONGEST_STEP = 0.5
"""A smooth row that moves no further than this keeps over half of its curvature."""
_ROWS_TO_SIZE = 200
_SAMPLE_PER_COLUMN, _LEAST_SAMPLE = 4, 256  # any rows' curvature is a lower bound on that of all
_ROWS_PER_UNPENALISED = 16


class Stack(NamedTuple):
    """Each has an entry for each point."""

    gradient: Array
    objective: Array
    gap: Array
    """In the objective's units."""
    scale: Array
    """The part of the objective that the variables can move."""
    stationarity: Array
    terms: Array
    """What cancels in the objective."""


class _RowSums(NamedTuple):
    """Sums over rows with slopes u, each with an entry for each point."""

    loss: Array
    row_gradient: Array
    """Aᵀu."""
    slope_sum: Array
    """Σ |u|."""
    scale: Array
    curved: Array
    """Σ u²/curvature: twice this is the gap of shrinking by a share, over its square."""
    flat: Array
    """Σ u·r where there is no curvature: the gap of shrinking by a share, over that share."""
    least_curvature: Array
    """For each row, over the points."""

    @classmethod
    def of(cls, x: Array, rows: Block) -> "_RowSums":
        residual = rows.residual(x)
        slopes, curvature = rows.loss.derivatives(residual)
        slope_sum, least, flat = np.abs(slopes).sum(axis=1), curvature.min(axis=0), np.zeros(len(x))
        if least.min() <= _FLAT:
            flat = np.vecdot(slopes, residual * (curvature <= _FLAT))
            curvature = np.where(curvature <= _FLAT, np.inf, curvature)
        return cls(
            loss=rows.loss.value(residual).sum(axis=1),
            row_gradient=rows.design.rmatvec(slopes),
            slope_sum=slope_sum,
            scale=slope_sum if isinstance(rows.loss, Smooth) else np.vecdot(slopes, residual),
            curved=np.vecdot(slopes, slopes / curvature),
            flat=flat,
            least_curvature=least,
        )

    @classmethod
    def merged(cls, parts: Sequence["_RowSums"]) -> "_RowSums":
        *sums, curvatures = zip(*parts, strict=True)
        return cls._make([*map(sum, sums), np.concatenate(curvatures)])


def suits_stacks(form: Form) -> bool:
    if len(form.blocks) != 1 or form.kinked_blocks or not form.is_in_memory:
        return False
    if form.blocks[0].design.effects:
        return False
    return not (form.linear.any() or form.has_integers) and (is_tall(form) or _can_shrink(form))


def is_tall(form: Form) -> bool:
    return form.n_variables <= min(form.n_rows / 2, _MOST_COLUMNS_TO_FACTORISE)


def _can_shrink(form: Form) -> bool:
    n_unpenalised = int(np.count_nonzero(form.penalty.is_absent))
    return n_unpenalised <= min(_MOST_UNPENALISED, form.n_variables - 1)


class StackChecker:
    """For a form that `suits_stacks`, with any multiple of its L1 penalty."""

    def __init__(self, form: Form) -> None:
        self._form = form
        (self._block,) = form.blocks
        design = self._block.design
        is_large = design.is_dense and design.n_entries > _MOST_ENTRIES_TO_SIZE
        some = self._block.sample(_ROWS_TO_SIZE).design if is_large else design
        self._sizes = some.column_sizes()
        self._reach = _LONGEST_STEP if isinstance(self._block.loss, Smooth) else np.inf
        self._moving = (form.lower < form.upper).nonzero()[0]
        self._is_tall, self._can_shrink = is_tall(form), _can_shrink(form)
        self._unpenalised = self._moving[form.penalty.is_absent[self._moving]]

    def gaps(self, x: Array, penalty: Penalty) -> Stack:
        """At each row of x, with a stack of penalties."""
        form, block, l1 = self._form.with_penalty(penalty), self._block, penalty.l1
        summarise = partial(_RowSums.of, x)
        rows = block.fold(summarise, _RowSums.merged) if self._is_tall else summarise(block)
        row_gradient, curvature, slope_sum = rows.row_gradient, rows.least_curvature, rows.slope_sum
        gradient = (
            row_gradient + penalty.smooth_gradient(x)
            if np.count_nonzero(penalty.l2)
            else row_gradient
        )
        objective = form.own_terms(x) + rows.loss

        columns, shrinks = self._moving, self._can_shrink and not self._is_tall
        gap = np.full(len(x), np.inf)
        if shrinks:  # nearly all the variables are zero, with room to spare
            balanced, gap = self._balance_unpenalised(row_gradient, curvature)
            columns = ((x != 0.0) | (np.abs(balanced) >= l1)).any(axis=0).nonzero()[0]
        own = VariableTerms.at(form, x, columns)
        kkt_residual, sizes = own.balanced.excess(gradient[:, columns]), np.abs(own.x)
        own_terms = own.penalty.slope_sizes(sizes)
        terms = slope_sum[:, None] * self._sizes[columns] + own_terms
        stationarity = (np.abs(kkt_residual) / (terms + 1e-300)).max(axis=1, initial=0.0)
        scale = rows.scale + np.vecdot(own_terms, sizes)

        if not shrinks:
            if not (
                self._can_shrink
                and len(x) == 1
                and _is_nearly_dual_feasible(kkt_residual, own.penalty.l1)
            ):
                gap = self._by_decrement(kkt_residual, curvature)
            if shrinks := self._can_shrink and gap.max() == np.inf:  # as when columns repeat
                balanced, gap = self._balance_unpenalised(row_gradient, curvature)
        if shrinks:
            share, own_gaps = _shrunk(own, balanced[:, columns])
            gap += own_gaps + 2.0 * share**2 * rows.curved + share * rows.flat
        return Stack(gradient, objective, gap, scale, stationarity, np.vecdot(terms, sizes))

    @cached_property
    def _few_rows(self) -> tuple[Indices, Design, Array]:
        """Their places, their design, and its columns for the unpenalised variables."""
        places = evenly_scattered(
            _ROWS_PER_UNPENALISED * (1 + self._unpenalised.size), self._block.n_rows
        )
        design = self._block.design.take_rows(places)
        return places, design, to_dense(design.take_columns(self._unpenalised).to_matrix())

    def _balance_unpenalised(self, row_gradient: Array, curvature: Array) -> tuple[Array, Array]:
        """The gradient once a few rows have cancelled its unpenalised entries, and the cost."""
        places, design, rows = self._few_rows
        least = curvature[places]
        steps, gap = _decrements(rows, least, 0.0, row_gradient[:, self._unpenalised], self._reach)
        balanced = design.rmatvec(-least * (steps @ rows.T))
        balanced += row_gradient
        balanced[:, self._unpenalised] = 0.0
        return balanced, gap

    def _by_decrement(self, kkt_residual: Array, curvature: Array) -> Array:
        columns, design = self._moving, self._block.design
        count = max(
            _LEAST_SAMPLE + _SAMPLE_PER_COLUMN * columns.size,
            int(_CHEAP_FACTORISATION * len(kkt_residual) / (columns.size**2 + 1e3)),
        )
        places = evenly_scattered(count, design.n_rows)
        rows = design.take_rows(places).to_matrix()
        rows = rows if columns.size == self._form.n_variables else rows[:, columns]
        return _decrements(
            rows, curvature[places], self._form.penalty.l2[columns], kkt_residual, self._reach
        )[1]


def _is_nearly_dual_feasible(kkt_residual: Array, l1: Array) -> bool:
    """Whether so little shrinking will do that a factorisation is not worth its cost."""
    return bool(l1.any() and (np.abs(kkt_residual) <= _NEARLY_FEASIBLE * l1)[l1 > 0.0].all())


def _shrunk(own: VariableTerms, row_gradient: Array) -> tuple[Array, Array]:
    """The share by which the slopes must shrink, and the variables' gaps once they have."""
    is_open = np.where(row_gradient > 0.0, own.lower == -np.inf, own.upper == np.inf)
    is_open &= own.penalty.is_kinked & ~own.penalty.is_curved
    ratios = np.divide(
        np.abs(row_gradient), own.penalty.l1, out=np.zeros(row_gradient.shape), where=is_open
    )
    factor = 1.0 / ratios.max(axis=1, initial=1.0)
    kkt_residual = own.balanced.excess(
        factor[:, None] * row_gradient + own.penalty.smooth_gradient(own.x)
    )
    kkt_residual[np.abs(kkt_residual) <= GRADIENT_ROUNDING * own.penalty.l1] = 0.0
    return 1.0 - factor, own.gaps(kkt_residual).sum(axis=1)


def _decrements(
    rows: Array, curvature: Array, ridge: Array | float, kkt_residual: Array, reach: float
) -> tuple[Array, Array]:
    """Newton's steps that cancel each row of `kkt_residual` through these rows, and their gaps.

    `curvature` is the least that each row has at any of the points.
    """
    failure = np.full(len(kkt_residual), np.inf)
    if not kkt_residual.size:
        return kkt_residual, np.zeros(len(kkt_residual))
    weighted = scale_rows(rows, np.sqrt(curvature))
    hessian = to_dense(weighted.T @ weighted)
    hessian.flat[:: len(hessian) + 1] += ridge
    factor, failed = lapack.dpotrf(hessian)
    if failed or (factor.diagonal() < _LEAST_PIVOT * np.sqrt(hessian.diagonal())).any():
        return np.zeros(kkt_residual.shape), failure
    steps = lapack.dpotrs(factor, kkt_residual.T)[0].T
    gaps = 2.0 * np.vecdot(steps, kkt_residual)
    if reach == np.inf:
        return steps, gaps
    farthest = np.abs(steps) @ np.sqrt(squared_norms(rows, 0))
    return steps, np.where(farthest <= reach, gaps, failure)
