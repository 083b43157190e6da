"""The proof that a point is optimal, recomputed from the user's own data.

With slopes u for the rows and g = linear + l2·x + Aᵀu + (a subgradient of the L1 terms and bounds),

    objective(x) − objective(x*) ≤ Σ [φ(r) − u·r] + g·(x − x*)

for every feasible x*, where the sum runs over the kinked rows. So a feasible x is optimal if that
sum (the gap) and g (the stationarity) both vanish. Either alone proves nothing.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import isnan

import numpy as np

from fitcore.certify.yardstick import Yardstick
from fitcore.form.arrays import ROUNDING, Array, Indices, largest, total
from fitcore.form.block import Block
from fitcore.form.form import Form, Point

TOLERANCE = 1e-8


@dataclass(frozen=True, slots=True)
class Certificate:
    """How far a point is from optimal, in three numbers that have no units."""

    violation: float
    """The worst broken constraint, against a typical residual."""
    stationarity: float
    """The largest entry of the gradient, against the terms that cancel in it."""
    gap: float
    """The duality gap, against the loss of typical residuals."""

    @property
    def passed(self) -> bool:
        """Whether all three are at most 1e-8."""
        return (
            self.violation <= TOLERANCE and self.stationarity <= TOLERANCE and self.gap <= TOLERANCE
        )

    def __str__(self) -> str:
        return (
            f"violation {self.violation:.1e}, stationarity {self.stationarity:.1e}, "
            f"gap {self.gap:.1e}"
        )


@dataclass(slots=True)
class Checked:
    """A point with what one pass over the data says about it."""

    point: Point
    objective: float
    certificate: Certificate
    gradient: Array
    """linear + l2·x + Aᵀu."""
    bound: float
    """What no feasible point can beat; −∞ if nothing is proved."""
    tolerance: float
    """The excess of `objective` over `bound` that counts as none."""

    def with_bound(self, bound: float) -> "Checked":
        """The same point, judged by a bound that was proved in another way."""
        bound, certificate = min(bound, self.objective), self.certificate
        if self.objective - bound > self.tolerance:
            gap = (self.objective - bound) / abs(self.objective) if self.objective else np.inf
            certificate = replace(certificate, gap=max(gap, 2.0 * TOLERANCE))
        return replace(self, bound=bound, certificate=certificate)


@dataclass(slots=True)
class _Sums:
    """What a piece of a block adds, for each point of a stack."""

    loss: Array
    gradient: Array
    force: Array
    """Σ|u|, with a floor for rows that are fitted exactly."""
    gap: float = 0.0
    broken: Block | None = None
    """The constraints that fail by more than rounding."""


class Certifier:
    """Checks points of one form."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._is_restricted = bool(form.has_integers or np.isfinite((form.lower, form.upper)).any())
        self.yardstick = yardstick = Yardstick(form)
        # A direction that only rules see feels a little of the data's force through them.
        through_rules = 1e-2 * np.divide(
            1.0, yardstick.sizes, out=np.zeros(form.n_variables), where=yardstick.sizes > 0.0
        )
        seen = np.where(yardstick.basis.unseen, through_rules, 1.0)
        self._share_of_force = seen + yardstick.cancellation * (ROUNDING / TOLERANCE)

    @property
    def redundant(self) -> Indices:
        """The free variables whose columns in the data are zero or repeat earlier ones."""
        return (self.yardstick.basis.unseen & self.yardstick.free).nonzero()[0]

    def check(self, point: Point, l1: Array) -> Checked:
        """Check a point of the form with `l1` in place of its own, as along a path."""
        (checked,) = self.check_stack(point, l1)
        return checked

    def check_stack(self, points: Point, l1: Array) -> list[Checked]:
        """Check one point, or a stack of points with a row of `l1` each and no kinked rows."""
        form, x, yardstick = self._form, points.x, self.yardstick
        noise, typical = yardstick.residual_sizes(x)
        unit = typical + noise / TOLERANCE
        summarise = partial(_sum_piece, x, noise, unit)
        ridge = form.l2 * x if np.count_nonzero(form.l2) else 0.0
        objective, gradient = form.penalty(x, l1), form.linear + ridge
        # The sizes of the terms that cancel in each entry of the gradient.
        pull = (np.abs(form.linear) + np.abs(ridge)) @ yardstick.magnitudes
        force = np.zeros(1)
        gap = violation = 0.0
        for block, dual, is_data in zip(form.blocks, points.duals, yardstick.is_data, strict=True):
            for sums in block.scan(summarise, *(() if dual is None else (dual,))):
                objective, gradient = objective + sums.loss, gradient + sums.gradient
                gap += sums.gap
                if sums.broken is not None:
                    violation = max(self._violation(sums.broken, x, unit), violation)
                if is_data:
                    force = force + sums.force
            if not is_data and dual is not None:
                pull = pull + self._pull_of_rules(block, dual)

        if not any(yardstick.is_data):
            force = force + largest(pull * yardstick.sizes)
        stationarity = self._stationarity(x, l1, gradient, pull + force * self._share_of_force)
        if gap:
            energy = unit * float(force[0]) + float(np.abs(x) @ (l1 + form.l2 * np.abs(x)))
            gap /= energy or float(np.abs(x) @ np.abs(form.linear)) or gap
        if isnan(noise) or (self._is_restricted and (form.clip(x) != x).any()):
            violation = np.inf
        violation *= violation > TOLERANCE

        def checked(point: Point, value: float, error: float, slope: Array) -> Checked:
            certificate = Certificate(violation, error, gap)
            bound = value if certificate.passed else -np.inf
            return Checked(point, value, certificate, slope, bound, TOLERANCE * abs(value))

        if x.ndim == 1:
            return [checked(points, float(objective), float(stationarity), gradient)]
        return [
            checked(Point(row, points.duals), value, error, slope)
            for row, value, error, slope in zip(
                x, objective.tolist(), stationarity.tolist(), gradient, strict=True
            )
        ]

    def _violation(self, broken: Block, x: Array, unit: float) -> float:
        excess = np.abs(broken.residual(x)) - broken.rounding(x)
        return largest(excess / np.maximum(unit * self.yardstick.reach(broken), 1e-300))

    def _pull_of_rules(self, block: Block, dual: Array) -> Array:
        transform, magnitudes = self.yardstick.basis.transform, self.yardstick.magnitudes

        def pull(piece: Block, dual: Array) -> Array:
            active = dual.nonzero()[0]
            matrix, force = piece.take(active).design.to_matrix(), np.abs(dual[active])
            rounding = (force @ abs(matrix)) @ magnitudes * (ROUNDING / TOLERANCE)
            return np.asarray(force @ abs(matrix @ transform) + rounding)

        return np.asarray(sum(block.scan(pull, dual)))

    def _stationarity(self, x: Array, l1: Array, gradient: Array, pull: Array) -> Array:
        """How far the gradient is from one that the penalties and bounds can balance at x."""
        form, transform = self._form, self.yardstick.basis.transform
        error = gradient @ transform
        if not self.yardstick.all_free:
            l1 = l1 * transform.diagonal()
            slack = l1 * (x == 0.0)
            error += np.sign(x) * l1
            error -= error.clip(-slack, slack)
            if self._is_restricted:
                is_blocked = np.where(error > 0.0, x <= form.lower, x >= form.upper)
                error[is_blocked | form.integer] = 0.0
            pull = pull + l1
        return np.asarray((np.abs(error) / (pull + 1e-300)).max(axis=-1, initial=0.0))


def _sum_piece(
    x: Array, noise: float, unit: float, piece: Block, dual: Array | None = None
) -> _Sums:
    residual, loss = piece.residual(x), piece.loss
    if not loss.is_kinked:
        slope, curvature = loss.derivatives(residual)
        force = np.abs(slope).sum(axis=-1) + curvature.sum(axis=-1) * (noise / TOLERANCE)
        value = loss.value(residual).sum(axis=-1)
        return _Sums(value, piece.design.rmatvec(slope), force[..., None])

    side, broken, floor = loss.slope(residual), None, 0.0
    if loss.is_constraint:
        rows = np.isinf(side).nonzero()[0]
        side[rows] = 0.0
        rows = rows[np.abs(residual[rows]) > piece.take(rows).rounding(x)]
        broken = piece.take(rows) if rows.size else None
    else:
        floor = 1e-4 * total(loss.upper - loss.lower, residual.size)
    dual = side if dual is None else dual.clip(loss.lower, loss.upper)
    force = np.abs(dual).sum(keepdims=True) + floor
    gaps = np.abs((side - dual) * residual)
    gap = float(gaps.sum())
    if gap > 1e-12 * unit * force[0]:  # worth asking how much of it is rounding
        rows = gaps.nonzero()[0]
        sizes = np.abs(residual[rows])
        gap = float(gaps[rows] @ np.maximum(1.0 - piece.take(rows).rounding(x) / sizes, 0.0))
    return _Sums(side.dot(residual), piece.design.rmatvec(dual), force, gap, broken)
