"""A form in the user's units, rewritten so that its numbers are near 1.

Before: any blocks over x.
After:  over z, where x = origin + transform·z, one block of all the kinked rows, one of all the
        soft rows, then the smooth blocks, each with its matrix written out. Columns, residuals and
        slopes are of order 1, and free variables that change nothing are gone.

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
    order_statistic,
    scale_columns,
    scale_rows,
    spread,
    stack_rows,
    total,
)
from fitcore.form.basis import (
    Basis,
    basis_of,
    data_blocks,
    free_variables,
    mixable_variables,
    row_norms,
    sizes_by_rules,
)
from fitcore.form.block import Block, join
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise, Smooth
from fitcore.form.root import root_of

# A kink or bound further off than this is moved in to here. That keeps the optimum unless the
# optimum is itself so far off, in which case it is sought again in larger units.
FAR = 1e6
_MOST_COLUMNS_TO_CHECK_FOR_RANK = 1000


@dataclass(slots=True)
class _Rows:
    """A block on its way to the new variables."""

    block: Block
    is_data: bool
    matrix: Matrix
    factor: PerRow = 1.0
    """What its residuals are multiplied by."""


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
    unit: float
    """The residual that became 1."""

    def is_in_range(self, z: Array) -> bool:
        """Whether z is too near the start to have met a kink or bound that was moved in."""
        return float(np.abs(z - self.start).sum()) < 0.1 * FAR

    def restore_x(self, z: Array) -> Array:
        """x for z, or for each row of z, with its zeros and bounds exact."""
        x: Array = self.origin + z @ self.transform.T
        noise = np.abs(self.origin) + (np.abs(z) + 1.0) @ abs(self.transform).T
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
        slopes = point.duals[0] if point.duals else None
        duals: list[Array | None] = []
        first = 0
        for block, factor in zip(self.original.blocks, self.dual_factors, strict=True):
            if slopes is None or not block.loss.is_kinked:
                duals.append(None)
                continue
            rows = slice(first, first + block.n_rows)
            new, old, slope = self.form.blocks[0].loss.take(rows), block.loss, slopes[rows]
            # An outlier's residual would magnify the least rounding of its slope into a gap.
            dual = np.where(slope >= new.upper, old.upper, slope * factor)
            duals.append(np.where(slope <= new.lower, old.lower, dual))
            first = rows.stop
        return Point(self.restore_x(point.x), tuple(duals))


def rescale(form: Form, start: Array | None, least_unit: float = 0.0) -> Scaled:
    """Scale about `start`, or about a rough least-squares fit if there is none."""
    roles = zip(form.blocks, data_blocks(form), strict=True)
    groups = [_Rows(block, is_data, block.design.to_matrix()) for block, is_data in roles]
    data = [rows for rows in groups if rows.is_data]
    table = stack_rows([rows.matrix for rows in data] or [np.zeros((0, form.n_variables))])
    free = free_variables(form)
    is_plain = bool(free.all())
    basis = basis_of(table, mixable_variables(free, form, [rows.is_data for rows in groups]))
    has_smooth_rows = any(isinstance(block.loss, Smooth) for block in form.blocks)

    for rows in groups:
        is_table = rows.is_data and len(data) == 1
        rows.matrix = basis.apply(table) if is_table else rows.matrix @ basis.transform
    sizes, resting = _size_unseen_columns(form, groups, basis, free)
    for rows in groups:
        if not rows.is_data:
            rows.factor = _inverse(row_norms(rows.matrix, sizes))

    centre = np.zeros(form.n_variables) if start is None else start
    if not is_plain and ((feasible := form.clip(centre)) != centre).any():
        centre = _moved(centre, feasible, feasible != centre, basis.transform)
    if start is None and not has_smooth_rows:
        centre = _rough_fit(centre, data, basis.transform, basis.anchors)
    diagonal = basis.transform.diagonal()
    if not is_plain:
        # A variable that no row sees goes to where its own penalty is least, and is dropped.
        centre = _moved(centre, resting, ~free & (sizes == 0.0), basis.transform)
    residuals = [rows.block.residual(centre) for rows in groups]
    origin, penalised = centre, np.zeros(0)
    if not is_plain:
        # Moving the origin would move an L1 kink off zero, and an integer off the integers.
        is_anchored = ((form.l1 > 0.0) | form.integer) & (sizes > 0.0)
        origin = _moved(centre, 0.0 * centre, is_anchored, basis.transform)
        is_penalised = (is_anchored | (form.l2 > 0.0)) & (sizes > 0.0)
        penalised = np.abs(centre) * is_penalised * _inverse(np.abs(diagonal) * sizes)
    if not data:
        penalised = np.abs(centre) * (sizes > 0.0) * _inverse(sizes)
    unit = 1.0
    if not has_smooth_rows:
        unit = _residual_unit(groups, residuals, largest(penalised), is_refining=start is not None)
        unit = max(unit, least_unit)
    objective_unit = _objective_unit(form, data, unit, basis.transform, sizes * unit)
    if is_plain:
        sizes = sizes * unit
    else:
        total_loss = objective_unit * max(table.shape[0], 1)
        tempered = _temper(form, sizes * unit, diagonal, total_loss)
        least = np.minimum(sizes * unit, 1e-2 * penalised * sizes) * ~form.integer
        sizes = np.maximum(tempered, least) * (sizes > 0.0)
        if (centre != origin).any():
            residuals = [rows.block.residual(origin) for rows in groups]

    kept = sizes.nonzero()[0]
    transform = _resize(basis.transform, sizes, kept)
    blocks, dual_factors = [], []
    for rows, residual in zip(groups, residuals, strict=True):
        factor = rows.factor / unit
        matrix = scale_rows(_resize(rows.matrix, sizes / unit, kept), rows.factor)
        loss = rows.block.loss.weighted(1.0 / objective_unit)
        if isinstance(loss, Piecewise):
            softness = 0.0 if loss.is_kinked else loss.softness * factor**2
            loss = Piecewise(loss.lower / factor, loss.upper / factor, softness)
        blocks.append(Block(Design(matrix), -factor * residual, loss))
        dual_factors.append(factor * objective_unit)

    scaled, z = _over_new_variables(
        form, origin, centre, transform, diagonal * sizes, kept, objective_unit, is_plain
    )
    scaled.blocks = _joined(blocks, z, form.has_integers)
    return Scaled(scaled, z, form, origin, transform, kept, dual_factors, objective_unit, unit)


def _moved(x: Array, target: Array, which: Mask, transform: Matrix) -> Array:
    """x with some bounded or penalised variables at `target`, and the free ones following them."""
    steps = np.divide(target - x, transform.diagonal(), out=np.zeros(x.size), where=which)
    return np.where(which, target, x + transform @ steps)


def _inverse(values: Array) -> Array:
    return 1.0 / np.where(values > 0.0, values, 1.0)


def _resize(matrix: Matrix, sizes: Array, kept: Indices) -> Matrix:
    matrix = scale_columns(matrix, sizes)
    return matrix if kept.size == sizes.size else matrix[:, kept]


def _size_unseen_columns(
    form: Form, groups: list[_Rows], basis: Basis, free: Mask
) -> tuple[Array, Array]:
    """A factor for each column: 1 if the data see it, 0 if it can go, else what suits the rules.

    Also where the bounded or penalised variables that can go are best left.
    """
    if not basis.unseen.any():
        return np.ones(free.size), form.lower
    linear = form.linear
    rules = [rows for rows in groups if not rows.is_data]
    for rows in groups:
        if rows.is_data:  # all that its unseen columns hold is rounding
            rows.matrix = scale_columns(rows.matrix, 1.0 - basis.unseen)
    matrices = [rows.block.design.to_matrix() for rows in rules]
    sizes = sizes_by_rules(basis, stack_rows([np.zeros((0, free.size)), *matrices]))
    slope = linear @ basis.transform
    slope *= np.abs(slope) > 1e-10 * (np.abs(linear) @ abs(basis.transform))
    for rows in rules:
        rows.matrix = scale_columns(rows.matrix, 1.0 * (sizes > 0.0))
    slope_alone = slope * _inverse(basis.transform.diagonal())
    excess = np.clip(slope_alone, -form.l1, form.l1) - slope_alone
    with np.errstate(divide="ignore"):
        resting = form.clip(np.divide(excess, form.l2, out=0.0 * excess, where=excess != 0.0))
    sizes[(sizes == 0.0) & (np.isinf(resting) | form.integer)] = 1.0

    candidates = np.flatnonzero(free & basis.unseen & (sizes > 0.0))
    if 1 < candidates.size <= _MOST_COLUMNS_TO_CHECK_FOR_RANK:
        rows_of = [scale_rows(r.matrix, _inverse(row_norms(r.matrix, sizes))) for r in rules]
        others = stack_rows([matrix[:, candidates] for matrix in (*rows_of, slope[None])])
        sizes[np.delete(candidates, root_of(others).pivots)] = 0.0
    return sizes, np.where(np.isinf(resting), 0.0, resting)


def _rough_fit(x: Array, data: list[_Rows], transform: Matrix, movable: Mask) -> Array:
    """Least squares over the free variables, with outlying residuals pulled in."""
    step = np.zeros(x.size)
    for rows in data:
        residual = rows.block.residual(x)
        middle = order_statistic(residual)
        reach = 8.0 * order_statistic(np.abs(residual - middle), 0.7)
        step -= np.minimum(np.maximum(residual, middle - reach), middle + reach) @ rows.matrix
    n_rows = sum(rows.block.n_rows for rows in data)
    return np.asarray(x + transform @ (step * movable / max(n_rows, 1)))


def _residual_unit(
    groups: list[_Rows], residuals: list[Array], penalised: float, *, is_refining: bool
) -> float:
    """A typical residual, but not so small that the optimum or a rounding error would dwarf it."""
    # A penalty may pull a variable all the way to zero, however well the data fit where it is.
    unit = penalised * (1e-3 if all(rows.block.loss.is_kinked for rows in groups) else 1e-2)
    fallback = 0.0
    for rows, residual in zip(groups, residuals, strict=True):
        loss, sizes = rows.block.loss, np.abs(residual)
        if loss.is_constraint or not loss.is_kinked:
            is_steep = np.abs(np.where(residual > 0.0, loss.upper, loss.lower)) == np.inf
            unit = max(unit, 0.1 * largest(sizes * rows.factor * is_steep))
        if rows.is_data and (rows.block.n_rows > 1 or len(groups) == 1):
            offsets = order_statistic(np.abs(spread(rows.block.offset, 1)))
            typical = order_statistic(sizes)
            if typical <= ROUNDING * offsets:  # most rows are fitted exactly
                typical = order_statistic(sizes[sizes > ROUNDING * offsets], 0.25)
            unit = max(unit, typical, (1e-12 if is_refining else 1e-7) * offsets)
        if not unit:
            distances = sizes * rows.factor
            fallback = max(fallback, order_statistic(distances[distances > 0.0], 0.25))
    return unit or fallback or 1.0


def _objective_unit(
    form: Form, data: list[_Rows], unit: float, transform: Matrix, sizes: Array
) -> float:
    """The loss of a typical row at a typical residual."""
    whole, n_rows = 0.0, 0
    for rows in data:
        loss, count = rows.block.loss, rows.block.n_rows
        n_rows += count
        if isinstance(loss, Smooth):
            slope: PerRow = loss.weight * (1.0 + np.abs(loss.tilt))
        elif not loss.is_kinked:
            slope = np.minimum(unit / loss.softness, loss.upper - loss.lower)
        else:
            slope = 0.0 if loss.is_constraint else 0.5 * (loss.upper - loss.lower)
        whole += unit * total(slope, count)
    if whole:
        return whole / n_rows
    steps = np.abs(transform.diagonal()) * sizes
    pulls = np.abs(form.linear @ transform) * sizes + (form.l1 + form.l2 * steps) * steps
    return largest(pulls) / max(n_rows, 1) ** 0.5 or 1.0


def _temper(form: Form, sizes: Array, diagonal: Array, total_loss: float) -> Array:
    """Shrink the unit of a variable that its penalty or its bounds hold on a short leash."""
    steps = np.abs(diagonal) * sizes
    stiffness = 1.0 + (form.l1 * steps / total_loss) ** 2 + form.l2 * steps**2 / total_loss
    sizes = sizes / np.sqrt(stiffness)
    room = (form.upper - form.lower) / np.abs(diagonal)
    sizes = np.where(room > 0.0, np.minimum(sizes, 100.0 * room), sizes)
    return np.where(form.integer, 1.0 / diagonal, sizes)


def _over_new_variables(
    form: Form,
    origin: Array,
    centre: Array,
    transform: Matrix,
    steps: Array,
    kept: Indices,
    objective_unit: float,
    is_plain: bool,
) -> tuple[Form, Array]:
    """The form without its blocks, and the centre, in the new variables."""
    linear = (form.linear + form.l2 * origin) @ transform / objective_unit
    constant = float(form.penalty(origin, form.l1)) / objective_unit
    if is_plain and kept.size == form.n_variables:
        bare = Form((), form.lower, form.upper, linear, form.l1, form.l2, form.integer, constant)
        return bare, np.zeros(kept.size)
    steps, integer = np.where(form.integer, 1.0, np.abs(steps))[kept], form.integer[kept]
    z, lower, upper = ((x - origin)[kept] / steps for x in (centre, form.lower, form.upper))
    z *= (form.l1[kept] > 0.0) | integer
    if not integer.any():
        lower[(lower < -FAR) & (lower > -np.inf) & (z > -0.5 * FAR)] = -FAR
        upper[(upper > FAR) & (upper < np.inf) & (z < 0.5 * FAR)] = FAR
    l1, l2 = form.l1[kept] * steps / objective_unit, form.l2[kept] * steps**2 / objective_unit
    return Form((), lower, upper, linear, l1, l2, integer, constant), z


def _joined(blocks: list[Block], start: Array, has_integers: bool) -> tuple[Block, ...]:
    smooth = [block for block in blocks if isinstance(block.loss, Smooth)]
    kinked = [block for block in blocks if block.loss.is_kinked]
    soft = [b for b in blocks if isinstance(b.loss, Piecewise) and not b.loss.is_kinked]
    piecewise = [join(group) for group in (kinked, soft) if group]
    if not has_integers:  # no certificate would notice an integer optimum that was cut off
        piecewise = [_with_outliers_moved_in(block, start) for block in piecewise]
    return *piecewise, *smooth


def _with_outliers_moved_in(block: Block, start: Array) -> Block:
    if largest(np.abs(spread(block.offset, 1))) > FAR:
        assert isinstance(block.loss, Piecewise)
        prediction = block.design.matvec(start)
        # Only where the loss is linear does the distance to the kink not matter.
        slope = np.abs(np.where(prediction > block.offset, block.loss.upper, block.loss.lower))
        reach = np.where(slope == np.inf, np.inf, FAR)
        if not block.loss.is_kinked:
            reach += slope * block.loss.softness
        block.offset = np.clip(block.offset, prediction - reach, prediction + reach)
    return block
