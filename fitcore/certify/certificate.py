"""The proof that a point is optimal, recomputed from the user's own data.

With slopes u for the rows and g = linear + l2·x + Aᵀu + (a subgradient of the L1 terms and bounds),

    objective(x) − objective(x*) ≤ Σ [φ(r) − u·r] + g·(x − x*)

for every feasible x*, where the sum runs over the kinked rows. So a feasible x is optimal if that
sum (the gap) and g (the stationarity) both vanish. Either alone proves nothing.
"""

from dataclasses import dataclass

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    evenly_scattered,
    is_dense,
    largest,
    order_statistic,
    scale_columns,
    spread,
    squared_norms,
    stack_rows,
)
from fitcore.form.basis import basis_of, data_blocks, free_variables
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
        return all(value <= TOLERANCE for value in (self.violation, self.stationarity, self.gap))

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


@dataclass(slots=True)
class _Sums:
    """What a piece of a block adds, for each point of a stack."""

    loss: Array
    gradient: Array
    force: Array
    """Σ|u|, with a floor for rows that are fitted exactly."""
    gap: float = 0.0
    violation: float = 0.0


class Certifier:
    """Checks points of one form, in units that it takes from a sample of the data."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._is_data = data_blocks(form.blocks)
        data = [block for block, is_data in zip(form.blocks, self._is_data, strict=True) if is_data]
        self._free = free_variables(form)
        count = 512 + 4 * int(np.count_nonzero(self._free))
        self._samples = [_sample(block, count) for block in data]
        self._measure_columns()
        if sum(sample.n_rows for sample in self._samples) < sum(block.n_rows for block in data):
            n_unseen = form.n_variables + 1
            while 0 < np.count_nonzero(self._basis.unseen) < n_unseen:
                n_unseen = int(np.count_nonzero(self._basis.unseen))
                self._sample_rare_rows(data, count)
        # A column that is a small difference of large ones magnifies the gradient's rounding.
        cancelled = self._basis.column_sizes @ abs(self._basis.transform)
        self._column_units = cancelled * (ROUNDING / TOLERANCE) + ~self._basis.unseen

    @property
    def redundant(self) -> Indices:
        """The free variables whose columns in the data are zero or repeat earlier ones."""
        return (self._basis.unseen & self._free).nonzero()[0]

    def check(self, point: Point, l1: Array) -> Checked:
        """Check a point of the form with `l1` in place of its own, as along a path."""
        (checked,) = self.check_stack(point, l1)
        return checked

    def check_stack(self, points: Point, l1: Array) -> list[Checked]:
        """Check one point, or a stack of points with a row of `l1` each and no kinked rows."""
        form, x = self._form, points.x
        noise, unit = self._residual_sizes(x)
        gradient = form.linear + form.l2 * x
        pull = (np.abs(form.linear) + form.l2 * np.abs(x)) @ abs(self._basis.transform)
        objective = form.penalty(x) + ((l1 - form.l1) * np.abs(x)).sum(axis=-1)
        gap = violation = energy = 0.0
        for block, dual, is_data in zip(form.blocks, points.duals, self._is_data, strict=True):
            columns = () if dual is None else (dual,)
            for sums in block.scan(lambda *part: self._sum_piece(x, noise, unit, *part), *columns):
                objective, gradient = objective + sums.loss, gradient + sums.gradient
                gap, violation = gap + sums.gap, max(sums.violation, violation)
                if is_data:
                    pull = pull + sums.force * self._column_units
                    energy += float(sums.force.max()) * unit
            if not is_data:
                pull = pull + self._pull_of_rule(block, dual)

        stationarity = self._stationarity(x, l1, gradient, pull)
        energy = energy or float(np.abs(x * gradient).sum() + np.abs(objective).max())
        gap = gap and gap / (energy or gap)
        if not (form.clip(x) == x).all():
            violation = np.inf
        if x.ndim == 1:
            certificate = Certificate(violation, float(stationarity), gap)
            return [Checked(points, float(objective), certificate, gradient)]
        return [
            Checked(Point(row, points.duals), value, Certificate(violation, error, gap), slope)
            for row, value, error, slope in zip(
                x, objective.tolist(), stationarity.tolist(), gradient, strict=True
            )
        ]

    def _measure_columns(self) -> None:
        matrices = [sample.design.to_matrix() for sample in self._samples]
        rows = stack_rows(matrices or [np.zeros((0, self._free.size))])
        self._basis = basis_of(rows, self._free)

    def _sample_rare_rows(self, data: list[Block], count: int) -> None:
        """Add rows that move with a direction that the sample cannot see, if there are any."""
        mix = np.cos(np.arange(1.0, self._free.size + 1.0)) * self._basis.unseen
        direction = self._basis.transform @ mix
        noise = 1e3 * ROUNDING * float(self._basis.column_sizes @ np.abs(direction))

        def moved(piece: Block) -> Block:
            rows = (np.abs(piece.design.matvec(direction)) > noise).nonzero()[0]
            return piece.take(rows[evenly_scattered(count, rows.size)])

        found = [rows for block in data for rows in block.scan(moved) if rows.n_rows]
        if found:
            self._samples += found
            self._measure_columns()

    def _residual_sizes(self, x: Array) -> tuple[float, float]:
        """The rounding error and the size of a typical residual. Outliers move neither."""
        if x.ndim > 1:
            x = x[np.argmax(np.abs(x) @ self._basis.column_sizes)]
        noise = typical = 0.0
        for sample in self._samples[: sum(self._is_data)]:
            rounding = sample.rounding(x)
            noise = max(noise, order_statistic(rounding) or largest(rounding))
            typical = max(typical, order_statistic(np.abs(sample.residual(x))))
        return noise, typical + noise / TOLERANCE

    def _sum_piece(
        self, x: Array, noise: float, unit: float, piece: Block, dual: Array | None = None
    ) -> _Sums:
        residual, loss = piece.residual(x), piece.loss
        if not loss.is_kinked:
            slope, curvature = loss.derivatives(residual)
            force = np.abs(slope).sum(axis=-1) + curvature.sum(axis=-1) * (noise / TOLERANCE)
            value = loss.value(residual).sum(axis=-1)
            return _Sums(value, piece.design.rmatvec(slope), force[..., None])

        side = loss.slope(residual)
        if dual is None:
            dual = np.where(np.isinf(side), 0.0, side)
        dual = np.minimum(np.maximum(dual, loss.lower), loss.upper)
        violation = floor = 0.0
        if loss.is_constraint:
            is_broken = np.isinf(side)
            violation = self._violation(piece, x, residual, is_broken.nonzero()[0], unit)
            side[is_broken] = 0.0
            gaps = np.abs((side - dual) * residual)
        else:
            floor = 1e-6 * float(spread(loss.upper - loss.lower, 1).mean()) * residual.size
            gaps = (side - dual) * residual
        force, gap = np.abs(dual).sum(keepdims=True) + floor, float(gaps.sum())
        if gap > 1e-12 * unit * force[0]:  # worth asking how much of it is rounding
            rows = gaps.nonzero()[0]
            sizes = np.abs(residual[rows])
            real = np.maximum(sizes - piece.take(rows).rounding(x) - noise, 0.0)
            gap = float(gaps[rows] @ (real / sizes))
        return _Sums(side @ residual, piece.design.rmatvec(dual), force, gap, violation)

    def _violation(
        self, piece: Block, x: Array, residual: Array, rows: Indices, unit: float
    ) -> float:
        if not rows.size:
            return 0.0
        broken = piece.take(rows)
        rounding = broken.rounding(x)
        excess = np.maximum(np.abs(residual[rows]) - rounding, 0.0)
        if not excess.any():
            return 0.0
        matrix = broken.design.to_matrix() @ self._basis.transform
        reach = np.sqrt(squared_norms(scale_columns(matrix, 1.0 - self._basis.unseen), 1)) * unit
        # A row over auxiliary variables alone has no unit but the size of its own terms.
        reach = np.where(reach > 0.0, reach, np.maximum(rounding / ROUNDING, unit))
        return largest(excess / np.maximum(reach, np.finfo(float).tiny))

    def _pull_of_rule(self, block: Block, dual: Array | None) -> Array:
        """The size of the terms that a block of constraints adds to the gradient."""
        if dual is None:
            return np.zeros(self._free.size)

        def pull(piece: Block, dual: Array) -> Array:
            active = dual.nonzero()[0]
            matrix = piece.take(active).design.to_matrix()
            force = np.abs(dual[active])
            force += 1e-4 * largest(force)
            rounding = (force @ abs(matrix)) @ abs(self._basis.transform) * (ROUNDING / TOLERANCE)
            return np.asarray(force @ abs(matrix @ self._basis.transform) + rounding)

        return np.asarray(sum(block.scan(pull, dual)))

    def _stationarity(self, x: Array, l1: Array, gradient: Array, pull: Array) -> Array:
        """How far the gradient is from one that the penalties and bounds can balance at x."""
        form, error = self._form, gradient @ self._basis.transform
        if not self._free.all():
            l1 = l1 * self._basis.transform.diagonal()
            least = np.where(x <= form.lower, -np.inf, np.where(x > 0.0, l1, -l1))
            most = np.where(x >= form.upper, np.inf, np.where(x < 0.0, -l1, l1))
            error = np.maximum(np.maximum(error + least, -most - error), 0.0) * ~form.integer
            pull = pull + l1
        relative = np.abs(error) / np.maximum(pull, 1e-300)
        return np.asarray(relative.max(axis=-1, initial=0.0))


def _sample(block: Block, count: int) -> Block:
    """Sparse rows are so cheap, and their columns so rare, that all in memory are used."""
    is_cheap = type(block) is Block and not is_dense(block.design.matrix)
    return block if is_cheap else block.sample(count)
