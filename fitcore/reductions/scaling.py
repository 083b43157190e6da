"""A form in the user's units, rewritten so that its numbers are near 1.

Before: any blocks over x.
After:  the same blocks over z, where x = origin + transform·z, with their matrices written out.
        Columns, residuals and slopes are of order 1, and free variables that change nothing go.

Every solver calls wrong answers optimal in awkward units, so none ever sees the user's.
"""

from dataclasses import dataclass

import numpy as np

from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    PerRow,
    largest,
    scale_columns,
    scale_rows,
    spread,
)
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise
from fitcore.reductions.basis import Bordered
from fitcore.reductions.units import Units

# A kink or bound further off than this is moved in to here. That keeps the optimum unless the
# optimum is itself so far off, in which case it is sought again in larger units.
FAR = 1e6


@dataclass(slots=True)
class Scaled:
    form: Form
    start: Array
    """The starting point, in the new variables."""
    original: Form
    origin: Array
    transform: Matrix
    kept: Indices
    """The original variable that each new one stands for."""
    dual_factors: list[PerRow]
    """What turns the new slopes of each original block into the old."""
    objective_unit: float
    is_rescaled: bool = True

    def is_in_range(self, z: Array) -> bool:
        """Whether z is too near the start to have met a kink or bound that was moved in."""
        move = z - self.start
        if not self.is_rescaled or float(np.abs(move).sum()) < 0.1 * FAR:
            return True
        rows = (block.design.matvec(move) for block in self.form.blocks)
        return all(largest(np.abs(moves)) < 0.1 * FAR for moves in (move, *rows))

    def restore_x(self, z: Array) -> Array:
        """x for z, or for each row of z, with its zeros and bounds exact."""
        if not self.is_rescaled:
            return self.original.clip(z)
        x: Array = self.origin + (self.transform @ z.T).T
        noise = np.abs(self.origin) + (abs(self.transform) @ (np.abs(z.T) + 1.0)).T
        x[np.abs(x) < ROUNDING / 16 * noise] = 0.0
        if self.form.lower is self.original.lower:
            return x
        for bound, original, nearest in (
            (self.form.lower, self.original.lower, np.less_equal),
            (self.form.upper, self.original.upper, np.greater_equal),
        ):
            at_bound = nearest(z, bound) & (np.abs(bound) != FAR)
            x[..., self.kept] = np.where(at_bound, original[self.kept], x[..., self.kept])
        return self.original.clip(x)

    def restore(self, point: Point) -> Point:
        duals: list[Array | None] = []
        parts = self.original.blocks, self.form.blocks, self.dual_factors, point.duals
        for old, new, factor, dual in zip(*parts, strict=True):
            if dual is not None:
                # An outlier's residual would magnify the least rounding of its slope into a gap.
                inner = np.where(dual >= new.loss.upper, old.loss.upper, dual * factor)
                dual = np.where(dual <= new.loss.lower, old.loss.lower, inner)
            duals.append(dual)
        return Point(self.restore_x(point.x), tuple(duals))


def rescale(
    form: Form, start: Array | None, *, widening: float = 1.0, pinned: Mask | bool = False
) -> Scaled:
    """Scale about `start`, or about a rough least-squares fit if there is none.

    A typical residual becomes 1 / `widening`. A `pinned` variable is 0 just where its new one is.
    """
    units = Units(form, start, widening, pinned)
    kept = units.sizes.nonzero()[0]
    blocks, dual_factors = [], []
    for rows, residual in zip(units.blocks, units.residuals, strict=True):
        factor = rows.factor / units.residual
        matrix = scale_rows(_resized(rows.matrix, units.sizes / units.residual, kept), rows.factor)
        loss = rows.block.loss.weighted(1.0 / units.objective)
        if isinstance(loss, Piecewise):
            softness = 0.0 if loss.is_kinked else loss.softness * factor**2
            loss = Piecewise(loss.lower / factor, loss.upper / factor, softness)
        blocks.append(Block(Design(matrix), -factor * residual, loss, rows.block.role))
        dual_factors.append(factor * units.objective)

    transform = _resized(units.basis.transform, units.sizes, kept)
    scaled, z = _over_new_variables(units, transform, kept)
    # No certificate would notice an integer optimum that moving an outlier in had cut off.
    scaled.blocks = tuple(blocks if form.has_integers else (_moved_in(b, z) for b in blocks))
    undo = form, units.origin, transform, kept, dual_factors
    return Scaled(scaled, z, *undo, units.objective)


def unscaled(form: Form, start: Array | None) -> Scaled:
    """The form laid out as a scaled one is, in the units that it has."""
    size = form.n_variables
    z = np.zeros(size) if start is None else start
    blocks = [block.with_design(Design(block.design.to_matrix())) for block in form.blocks]
    identity = Bordered.of_scales(np.ones(size))
    factors: list[PerRow] = [1.0] * len(blocks)
    undo = form, np.zeros(size), identity, np.arange(size), factors
    return Scaled(form.with_blocks(blocks), z, *undo, 1.0, is_rescaled=False)


def _resized(matrix: Matrix, sizes: Array, kept: Indices) -> Matrix:
    if isinstance(matrix, Bordered):
        if kept.size == sizes.size:
            return matrix.with_columns_scaled(sizes)
        matrix = matrix.tocsr()
    matrix = scale_columns(matrix, sizes)
    return matrix if kept.size == sizes.size else matrix[:, kept]


def _over_new_variables(units: Units, transform: Matrix, kept: Indices) -> tuple[Form, Array]:
    """The form without its blocks, and the centre, in the new variables."""
    form, origin = units.form, units.origin
    linear = (form.linear + form.penalty.smooth_gradient(origin)) @ transform / units.objective
    constant = float(form.own_terms(origin)) / units.objective
    if units.all_free and kept.size == form.n_variables:
        bare = Form((), form.lower, form.upper, linear, form.penalty, form.integer, constant)
        return bare, np.zeros(kept.size)
    integer = form.integer[kept]
    steps = np.where(integer, 1.0, np.abs(units.diagonal * units.sizes)[kept])
    z, lower, upper = ((x - origin)[kept] / steps for x in (units.centre, form.lower, form.upper))
    z *= units.keeps_zero[kept]
    if not integer.any():
        lower[(lower < -FAR) & (lower > -np.inf) & (z > -0.5 * FAR)] = -FAR
        upper[(upper > FAR) & (upper < np.inf) & (z < 0.5 * FAR)] = FAR
    penalty = form.penalty.restricted_to(kept).in_units(steps, units.objective)
    return Form((), lower, upper, linear, penalty, integer, constant), z


def _moved_in(block: Block, start: Array) -> Block:
    """The block with the kinks of its outliers moved in to `FAR`."""
    if isinstance(block.loss, Piecewise) and largest(np.abs(spread(block.offset, 1))) > FAR:
        prediction = block.design.matvec(start)
        # Only where the loss is linear does the distance to the kink not matter.
        slope = np.abs(np.where(prediction > block.offset, block.loss.upper, block.loss.lower))
        reach = np.where(slope == np.inf, np.inf, FAR)
        if not block.loss.is_kinked:
            reach += slope * block.loss.softness
        block.offset = np.clip(block.offset, prediction - reach, prediction + reach)
    return block
