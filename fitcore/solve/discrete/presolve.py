"""Rewrites that keep a form's optimum, and spare a solver its largest numbers.

`presolved`: rows that stay on one straight piece of their loss, wherever x is within its bounds,
become a linear term, and the constant goes. A solver's tolerances are shares of the objective, of
which an outlier would otherwise be most.

`with_tight_big_m`: in a·x − M·z ≤ b with z in {0, 1}, M becomes the most that a·x − b can be: over
the variables' bounds, and then over the points as good as a known one. Beside M = 1e9, a z that a
solver takes for 0 switches the rule off, and its bounds prove nothing.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fitcore.errors import SolveError
from fitcore.form.arrays import ROUNDING, Array, Indices, Mask, Matrix, largest, spread
from fitcore.form.block import Block
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import Piecewise
from fitcore.solve.discrete.branch_and_bound import IntegerForm
from fitcore.solve.discrete.incumbent import Incumbent
from fitcore.solve.discrete.subproblems import level_set, optimum_if_feasible, relaxation
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum

_MOST_ROUNDING_OF_A_BOUND = 0.25
_LARGE_INTEGER = 100.0
_LOOSE = 300.0
"""A coefficient that is less than this many times what it need be is left to the solver."""
_MOST_VARIABLES_TO_PROBE = 200
_ROOM_ABOVE_THE_BEST = 1e-3


def presolved(form: Form) -> tuple[Form, float]:
    """The simpler form, and the constant by which its objective is lower."""
    form = _with_whole_bounds(form)
    blocks, linear, constant = [], form.linear, form.constant
    for block in form.blocks:
        loss = block.loss
        if not isinstance(loss, Piecewise):
            blocks.append(block)
            continue
        offset = spread(block.offset, block.n_rows)
        least, most = activity_range(block.design.to_matrix(), form.lower, form.upper)
        slopes = np.full(block.n_rows, np.inf)
        for slope, sign, nearest in ((loss.lower, -1.0, most), (loss.upper, 1.0, least)):
            corner = 0.0 if loss.is_kinked else slope * loss.softness
            slopes = np.where(sign * nearest > sign * (offset + corner), slope, slopes)
        is_straight = np.isfinite(slopes)
        if is_straight.any():
            slopes[~is_straight] = 0.0
            linear = linear + block.design.rmatvec(slopes)
            constant -= float(slopes @ (offset + 0.5 * loss.softness * slopes))
            block = block.take((~is_straight).nonzero()[0])
        if block.n_rows:
            blocks.append(block)
    return replace(form, blocks=tuple(blocks), linear=linear, constant=0.0), constant


def moved_to(form: Form, x: Array) -> tuple[Form, Array]:
    """The form over the step from a point near x, up to a constant; and that point.

    Small integers stay as they are, since solvers know binaries by their bounds.
    """
    origin = np.where(form.integer, np.round(x) * (np.abs(x) > _LARGE_INTEGER), x)
    # An L1 kink must stay at zero, unless the bounds put it out of reach.
    side = 1.0 * (form.lower >= 0.0) - (form.upper <= 0.0)
    origin = np.where(~form.penalty.is_kinked | (side != 0.0), origin, 0.0)
    if not origin.any():
        return form, origin
    l1 = np.where(origin == 0.0, form.penalty.l1, 0.0)
    moved = replace(
        form,
        blocks=tuple(block.about(origin) for block in form.blocks),
        lower=form.lower - origin,
        upper=form.upper - origin,
        linear=form.linear + form.penalty.smooth_gradient(origin) + side * (form.penalty.l1 - l1),
        penalty=replace(form.penalty, l1=l1),
    )
    return moved, origin


def activity_range(matrix: Matrix, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The least and the most that each row of matrix·x can be within the bounds."""
    entries = sparse.coo_array(matrix)
    is_real = entries.data != 0.0
    rows, columns, values = entries.row[is_real], entries.col[is_real], entries.data[is_real]
    ends = values * lower[columns], values * upper[columns]
    count = matrix.shape[0]
    least, most = (np.bincount(rows, end, count) for end in (np.minimum(*ends), np.maximum(*ends)))
    return least.astype(float), most.astype(float)


def _with_whole_bounds(form: Form) -> Form:
    def inwards(upper: Array) -> Array:
        rounding = np.minimum(ROUNDING * np.abs(upper), _MOST_ROUNDING_OF_A_BOUND)
        return np.where(form.integer, np.floor(upper + rounding), upper)

    return replace(form, lower=0.0 - inwards(-form.lower), upper=inwards(form.upper))


def with_tight_big_m(solver: Solver, form: Form, best: Incumbent) -> Form:
    """A form with the same optimum. `best` may gain a point on the way."""
    form = _tightened(form, form.lower, form.upper)
    switched = [rows for block in form.blocks if (rows := _BigMRows.of(block, form))]
    if any(rows.loose_columns(np.ones(form.n_variables)).size for rows in switched):
        with suppress(NoOptimum, SolveError):
            return _tightened(form, *_bounds_on_good_points(solver, form, switched, best))
    return form


@dataclass(slots=True)
class _BigMRows:
    """A block's inequalities whose largest entry is a binary's, as rest·x + big·z ≤ limit."""

    rows: Indices
    signs: Array
    """What turns each of the block's rows into that form."""
    switches: Indices
    big: Array
    rest: Matrix
    limit: Array

    @classmethod
    def of(cls, block: Block, form: Form) -> "_BigMRows | None":
        is_binary = form.integer & (form.lower == 0.0) & (form.upper == 1.0)
        if not (block.loss.is_constraint and is_binary.any()) or form.integer.all():
            return None
        lower, upper = (spread(s, block.n_rows) for s in (block.loss.lower, block.loss.upper))
        signs = 1.0 * ((lower == 0.0) & (upper == np.inf)) - ((lower == -np.inf) & (upper == 0.0))
        matrix = sparse.csr_array(block.design.to_matrix())
        switches = np.ravel(abs(matrix).argmax(axis=1))
        is_mixed = abs(matrix) @ (1.0 * ~form.integer) > 0.0
        if not (rows := ((signs != 0.0) & is_binary[switches] & is_mixed).nonzero()[0]).size:
            return None
        signs, switches, places = signs[rows], switches[rows], np.arange(rows.size)
        matrix = sparse.diags_array(signs) @ matrix[rows]
        big = np.ravel(matrix[places, switches])
        rest = matrix - sparse.csr_array((big, (places, switches)), matrix.shape)
        limit = signs * spread(block.offset, block.n_rows)[rows]
        return cls(rows, signs, switches, big, rest, limit)

    @property
    def limit_in_force(self) -> Array:
        """The limit on rest·x when the switch does not lift the rule."""
        return self.limit - np.maximum(self.big, 0.0)

    def is_loose(self, sizes: Array) -> Mask:
        """Whether each row's switch dwarfs its other variables, at values of these sizes."""
        return np.asarray(np.abs(self.big) > _LOOSE * (abs(self.rest) @ sizes))

    def loose_columns(self, sizes: Array) -> Indices:
        return np.flatnonzero(self.is_loose(sizes) @ abs(self.rest))


def _without_loose_rows(block: Block, form: Form) -> Block:
    if not (found := _BigMRows.of(block, form)):
        return block
    loose = found.rows[found.is_loose(np.ones(form.n_variables))]
    return block.take(np.delete(np.arange(block.n_rows), loose))


def _tightened(form: Form, lower: Array, upper: Array) -> Form:
    blocks = []
    for block in form.blocks:
        if not (found := _BigMRows.of(block, form)):
            blocks.append(block)
            continue
        in_force = found.limit_in_force
        needed = np.maximum(activity_range(found.rest, lower, upper)[1] - in_force, 0.0)
        if not (loose := (np.abs(found.big) > _LOOSE * needed).nonzero()[0]).size:
            blocks.append(block)
            continue
        big, rest, signs = np.copysign(needed, found.big)[loose], found.rest[loose], found.signs
        switches = sparse.csr_array((big, (np.arange(big.size), found.switches[loose])), rest.shape)
        limit, rows = in_force[loose] + np.maximum(big, 0.0), found.rows[loose]
        design = Design(sparse.csr_array(sparse.diags_array(signs[loose]) @ (rest + switches)))
        blocks.append(Block(design, signs[loose] * limit, block.loss.take(rows), block.role))
        if rows.size < block.n_rows:
            blocks.append(block.take(np.delete(np.arange(block.n_rows), rows)))
    return form.with_blocks(blocks)


def _bounds_on_good_points(
    solver: Solver, form: Form, switched: list[_BigMRows], best: Incumbent
) -> Array:
    bounds = np.array((form.lower, form.upper))
    # Once its switch may be a fraction, a loose rule holds nothing back, and only hinders a fit.
    blocks = (_without_loose_rows(block, form) for block in form.blocks)
    relaxed = relaxation(form.with_blocks(block for block in blocks if block.n_rows))
    if (full := optimum_if_feasible(solver, relaxed, None)) is None:
        return bounds
    x = full.point.x
    size = largest(np.abs(x[~form.integer])) or 1.0
    sizes = np.where(form.integer, 1.0, size)
    columns = np.unique(np.concatenate([rows.loose_columns(sizes) for rows in switched]))
    columns = columns[~form.integer[columns]]
    if not 0 < columns.size <= _MOST_VARIABLES_TO_PROBE:
        return bounds
    # Each guess leaves the rules in force, or lifts those that x breaks, or lifts them all.
    problem, (in_force, lifted) = IntegerForm.of(form), np.tile(np.round(x), (2, 1))
    for rows in switched:
        in_force[rows.switches], lifted[rows.switches] = rows.big > 0.0, rows.big < 0.0
    as_needed = in_force.copy()
    for rows in switched:
        broken = rows.switches[rows.rest @ x > rows.limit_in_force]
        as_needed[broken] = lifted[broken]
    for guess in (in_force, as_needed, lifted):
        problem.offer(solver, form.clip(guess)[form.integer] + 0.0, None, best)
    if best.x is None:
        return bounds
    level = best.value + _ROOM_ABOVE_THE_BEST * (best.value - full.bound) + best.rounding
    return level_set(solver, relaxed, full, columns, size, level)
