"""The least violation of some constraints, whose duals say which of them are at odds.

Minimise t subject to a·x − b ≤ t for each row, scaled to unit length, and the bounds. If t > 0, the
duals weight a few rows and bounds so that they sum to 0 ≤ −t: Farkas's proof that no x exists.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Certifier
from fitcore.certify.checked import Checked
from fitcore.errors import WrongAnswerError
from fitcore.form.arrays import (
    Array,
    Mask,
    scale_columns,
    scale_rows,
    spread,
    squared_norms,
    stack_rows,
)
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import AT_MOST_ZERO
from fitcore.form.root import root_of
from fitcore.solve.continuous.certified import best_attempt, require_passed
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum

_NEARLY_MET = 1e-12
_NEGLIGIBLE_WEIGHT = 1e-11
_MOST_ROWS_TO_CHECK_FOR_RANK = 3000


@dataclass(slots=True)
class Contradiction:
    """Rows and bounds that cannot all hold."""

    rows: Mask
    bounds: Mask
    """Shape (2, variables): lower bounds, then upper."""
    is_minimal: bool = False
    """Whether it is known that, without any one of them, the rest can hold with equality."""


def least_violation(run: Run, form: Form) -> Array | Contradiction:
    """A point that meets a form of bounds and at most one block, or the proof that none does."""
    x, bounds = form.clip(np.zeros(form.n_variables)), np.zeros((2, form.n_variables), bool)
    if (is_crossed := form.lower > form.upper).any():
        bounds[:, is_crossed.argmax()] = True
        return Contradiction(np.zeros(form.n_rows, bool), bounds)
    if not form.blocks:
        return x

    (block,) = form.blocks
    columns = squared_norms(block.design.matrix, 0).nonzero()[0]
    sides = [np.isinf(spread(s, block.n_rows)) for s in (block.loss.upper, block.loss.lower)]
    rows = np.concatenate([side.nonzero()[0] for side in sides])
    signs = np.where(np.arange(rows.size) < sides[0].sum(), 1.0, -1.0)
    relaxed = _relaxed(form.with_blocks([block.take(rows)]).restricted_to(columns), signs)
    try:
        checked = best_attempt(
            run, relaxed, None, Certifier(relaxed, keep_all=True), suffices=_is_met
        )
    except NoOptimum:
        raise WrongAnswerError(f"{run.name} found no optimum of a problem that has one.") from None
    (scaled,), found, (weights,) = relaxed.blocks, checked.point.x, checked.point.duals
    x[columns], violation = found[:-1], found[-1]
    if violation <= 0.0 or _holds(form, x):
        return x
    require_passed(run, checked)
    assert weights is not None
    weights = np.where(weights > _NEGLIGIBLE_WEIGHT, weights, 0.0)
    gradient, terms = checked.gradient[:-1], scaled.design.magnitudes().rmatvec(weights)[:-1]
    gradient = np.where(np.abs(gradient) > 1e-9 * terms, gradient, 0.0)
    is_homogeneous = not (weights * scaled.offset).any() and not (gradient * found[:-1]).any()
    if is_homogeneous or violation <= 4.0 * weights @ scaled.rounding(found):
        return x

    bounds[:, columns] = gradient > 0.0, gradient < 0.0
    bounds &= np.isfinite((form.lower, form.upper))
    guilty = np.unique(rows[weights > 0.0])
    is_minimal = False
    if guilty.size <= _MOST_ROWS_TO_CHECK_FOR_RANK:
        unbounded = (~(bounds[0] | bounds[1])[columns]).nonzero()[0]
        matrix = scaled.design.matrix[weights.nonzero()[0]][:, unbounded]
        is_minimal = root_of(matrix.T).pivots.size == guilty.size - 1
    return Contradiction(np.isin(np.arange(block.n_rows), guilty), bounds, is_minimal)


def _is_met(relaxed: Checked) -> bool:
    """A point that meets the rules needs no proof that none does better."""
    return bool(relaxed.point.x[-1] <= 0.0 and relaxed.certificate.violation <= _NEARLY_MET)


def _holds(form: Form, x: Array) -> bool:
    return (
        not Certifier(form, keep_all=True).check(Point(x, (None,)), form.l1).certificate.violation
    )


def _relaxed(form: Form, signs: Array) -> Form:
    """Minimise a new last variable t ≥ 0 that is at least each sign·(a·x − b) / |a|."""
    (block,) = form.blocks
    matrix = block.design.matrix
    balanced = scale_columns(matrix, squared_norms(matrix, 0) ** -0.5)
    lengths = np.sqrt(squared_norms(balanced, 1))
    factors = signs / np.where(lengths > 0.0, lengths, 1.0)
    parts = sparse.csr_array(scale_rows(matrix, factors)), sparse.csr_array(-np.abs(signs)[:, None])
    design = Design(stack_rows([sparse.hstack(parts, format="csr")]))
    wider = Form.over(form.n_variables + 1, [Block(design, block.offset * factors, AT_MOST_ZERO)])
    return replace(
        wider,
        lower=np.append(form.lower, 0.0),
        upper=np.append(form.upper, np.inf),
        linear=np.append(form.linear, 1.0),
    )
