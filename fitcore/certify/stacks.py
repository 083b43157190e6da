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

from fitcore.certify.repair import GRADIENT_ROUNDING, VariableTerms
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
_SHARP = 1e-9
_FLAT = 1e-200
_LONGEST_STEP = 0.5
"""A smooth row that moves no further than this keeps over half of its curvature."""


class Stack(NamedTuple):
    """Each has an entry for each point."""

    gradient: Array
    objective: Array
    gap: Array
    """In the objective's units."""
    energy: Array
    stationarity: Array
    terms: Array
    """What cancels in the objective."""


class _RowSums(NamedTuple):
    """Sums over rows with slopes u, each with an entry for each point."""

    loss: Array
    pull: Array
    """Aᵀu."""
    force: Array
    """Σ |u|."""
    energy: Array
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
        force, least, flat = np.abs(slopes).sum(axis=1), curvature.min(axis=0), np.zeros(len(x))
        if least.min() <= _FLAT:
            flat = np.vecdot(slopes, residual * (curvature <= _FLAT))
            curvature = np.where(curvature <= _FLAT, np.inf, curvature)
        return cls(
            loss=rows.loss.value(residual).sum(axis=1),
            pull=rows.design.rmatvec(slopes),
            force=force,
            energy=force if isinstance(rows.loss, Smooth) else np.vecdot(slopes, residual),
            curved=np.vecdot(slopes, slopes / curvature),
            flat=flat,
            least_curvature=least,
        )

    @classmethod
    def merged(cls, parts: Sequence["_RowSums"]) -> "_RowSums":
        *sums, curvatures = zip(*parts, strict=True)
        return cls._make([*map(sum, sums), np.concatenate(curvatures)])


def suits_stacks(form: Form) -> bool:
    if len(form.blocks) != 1 or form.blocks[0].loss.is_kinked or not form.is_in_memory:
        return False
    return not (form.linear.any() or form.has_integers) and (is_tall(form) or _can_shrink(form))


def is_tall(form: Form) -> bool:
    return form.n_variables <= min(form.n_rows / 2, _MOST_COLUMNS_TO_FACTORISE)


def _can_shrink(form: Form) -> bool:
    n_bare = int(np.count_nonzero(form.penalty.is_absent))
    return n_bare <= min(_MOST_UNPENALISED, form.n_variables - 1)


class StackChecker:
    """For a form that `suits_stacks`, with any multiple of its L1 penalty."""

    def __init__(self, form: Form) -> None:
        self._form = form
        (self._block,) = form.blocks
        design = self._block.design
        is_large = design.is_dense and design.n_entries > _MOST_ENTRIES_TO_SIZE
        self._sizes = (self._block.sample(200).design if is_large else design).column_sizes()
        self._reach = _LONGEST_STEP if isinstance(self._block.loss, Smooth) else np.inf
        self._moving = (form.lower < form.upper).nonzero()[0]
        self._is_tall, self._can_shrink = is_tall(form), _can_shrink(form)
        self._bare = self._moving[form.penalty.is_absent[self._moving]]

    def gaps(self, x: Array, penalty: Penalty) -> Stack:
        """At each row of x, with a stack of penalties."""
        form, block, l1 = self._form.with_penalty(penalty), self._block, penalty.l1
        summarise = partial(_RowSums.of, x)
        rows = block.fold(summarise, _RowSums.merged) if self._is_tall else summarise(block)
        pull, curvature, force = rows.pull, rows.least_curvature, rows.force
        gradient = (
            pull + form.penalty.smooth_gradient(x) if np.count_nonzero(form.penalty.l2) else pull
        )
        objective = form.own_terms(x) + rows.loss

        columns, shrinks = self._moving, self._can_shrink and not self._is_tall
        gap = np.full(len(x), np.inf)
        if shrinks:  # nearly all the variables are zero, with room to spare
            balanced, gap = self._with_bare_variables_balanced(pull, curvature)
            columns = ((x != 0.0) | (np.abs(balanced) >= l1)).any(axis=0).nonzero()[0]
        own = VariableTerms.at(form, x, columns)
        imbalance, sizes = own.balanced.excess(gradient[:, columns]), np.abs(own.x)
        own_terms = own.penalty.slope_sizes(sizes)
        terms = force[:, None] * self._sizes[columns] + own_terms
        stationarity = (np.abs(imbalance) / (terms + 1e-300)).max(axis=1, initial=0.0)
        energy = rows.energy + np.vecdot(own_terms, sizes)

        if not shrinks:
            if not (self._can_shrink and len(x) == 1 and _is_sharp(imbalance, own.penalty.l1)):
                gap = self._by_decrement(imbalance, curvature)
            if shrinks := self._can_shrink and gap.max() == np.inf:  # as when columns repeat
                balanced, gap = self._with_bare_variables_balanced(pull, curvature)
        if shrinks:
            share, own_gaps = _shrunk(own, balanced[:, columns])
            gap += own_gaps + 2.0 * share**2 * rows.curved + share * rows.flat
        return Stack(gradient, objective, gap, energy, stationarity, np.vecdot(terms, sizes))

    @cached_property
    def _few_rows(self) -> tuple[Indices, Design, Array]:
        """Their places, their design, and its columns for the bare variables."""
        places = evenly_scattered(16 + 16 * self._bare.size, self._block.n_rows)
        design = self._block.design.take_rows(places)
        return places, design, to_dense(design.take_columns(self._bare).to_matrix())

    def _with_bare_variables_balanced(self, pull: Array, curvature: Array) -> tuple[Array, Array]:
        """The gradient once a few rows have cancelled that of the bare variables, and the cost."""
        places, design, rows = self._few_rows
        least = curvature[places]
        steps, gap = _decrements(rows, least, 0.0, pull[:, self._bare], self._reach)
        balanced = design.rmatvec(-least * (steps @ rows.T))
        balanced += pull
        balanced[:, self._bare] = 0.0
        return balanced, gap

    def _by_decrement(self, imbalance: Array, curvature: Array) -> Array:
        columns, design = self._moving, self._block.design
        count = max(
            256 + 4 * columns.size,
            int(_CHEAP_FACTORISATION * len(imbalance) / (columns.size**2 + 1e3)),
        )
        places = evenly_scattered(count, design.n_rows)
        rows = design.take_rows(places).to_matrix()
        rows = rows if columns.size == self._form.n_variables else rows[:, columns]
        return _decrements(
            rows, curvature[places], self._form.penalty.l2[columns], imbalance, self._reach
        )[1]


def _is_sharp(imbalance: Array, l1: Array) -> bool:
    """Whether so little shrinking will do that a factorisation is not worth its cost."""
    return bool(l1.any() and (np.abs(imbalance) <= _SHARP * l1)[l1 > 0.0].all())


def _shrunk(own: VariableTerms, pull: Array) -> tuple[Array, Array]:
    """The share by which the slopes must shrink, and the variables' gaps once they have."""
    is_open = np.where(pull > 0.0, own.lower == -np.inf, own.upper == np.inf)
    is_open &= own.penalty.is_kinked & ~own.penalty.is_curved
    pressure = np.divide(np.abs(pull), own.penalty.l1, out=np.zeros(pull.shape), where=is_open)
    factor = 1.0 / pressure.max(axis=1, initial=1.0)
    imbalance = own.balanced.excess(factor[:, None] * pull + own.penalty.smooth_gradient(own.x))
    imbalance[np.abs(imbalance) <= GRADIENT_ROUNDING * own.penalty.l1] = 0.0
    return 1.0 - factor, own.gaps(imbalance).sum(axis=1)


def _decrements(
    rows: Array, curvature: Array, ridge: Array | float, imbalance: Array, reach: float
) -> tuple[Array, Array]:
    """Newton's steps that cancel each row of `imbalance` through these rows, and their gaps.

    `curvature` is the least that each row has at any of the points.
    """
    failure = np.full(len(imbalance), np.inf)
    if not imbalance.size:
        return imbalance, np.zeros(len(imbalance))
    weighted = scale_rows(rows, np.sqrt(curvature))
    hessian = to_dense(weighted.T @ weighted)
    hessian.flat[:: len(hessian) + 1] += ridge
    factor, failed = lapack.dpotrf(hessian)
    if failed or (factor.diagonal() < _LEAST_PIVOT * np.sqrt(hessian.diagonal())).any():
        return np.zeros(imbalance.shape), failure
    steps = lapack.dpotrs(factor, imbalance.T)[0].T
    gaps = 2.0 * np.vecdot(steps, imbalance)
    if reach == np.inf:
        return steps, gaps
    farthest = np.abs(steps) @ np.sqrt(squared_norms(rows, 0))
    return steps, np.where(farthest <= reach, gaps, failure)
