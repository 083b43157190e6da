"""From any optimum of a linear program to one that is a vertex.

At an optimum the objective is level along each direction that moves no row at its kink and no
variable at its bound. So follow such a direction until another row or variable arrives at one, and
repeat until no direction is left. The duals stay optimal throughout.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fitcore.certify.certifier import Certifier
from fitcore.form.arrays import Array, Matrix, stack_rows
from fitcore.form.form import Point
from fitcore.form.root import root_of
from fitcore.form.sparse_systems import has_independent_columns
from fitcore.solve.result import Result

_MOST_LOOSE_VARIABLES = 5000
_CANCELLED = 1e-11
"""A sum is zero below this share of its terms."""


def at_a_vertex(result: Result) -> Result:
    """The result itself if it is one already, is too large, or cannot be proved where it ends."""
    form, x = result.form, result.x.copy()
    is_at_zero = form.penalty.is_kinked & (x == 0.0)
    loose = np.flatnonzero((form.lower < x) & (x < form.upper) & ~is_at_zero)
    if not 0 < loose.size <= _MOST_LOOSE_VARIABLES:
        return result
    held, rows, residuals = [sparse.csr_array((0, loose.size))], [], []
    for block in form.blocks:
        design, residual = block.design.take_columns(loose), block.residual(x)
        is_held = np.abs(residual) <= block.rounding(x)
        held.append(design.take_rows(is_held.nonzero()[0]).to_matrix())
        rows.append((design, ~is_held))
        residuals.append(residual[~is_held])
    if not (directions := _directions(stack_rows(held))).size:
        return result

    # Each bound, and each zero under L1, is one more row.
    kinks = np.array([form.lower, form.upper, np.where(form.penalty.is_kinked, 0.0, np.inf)])
    kinds, places = np.isfinite(kinks[:, loose]).nonzero()
    variables, limits = loose[places], kinks[kinds, loose[places]]
    own = sparse.eye_array(loose.size, format="csr")[places]
    table = stack_rows([own, *(d.take_rows(k.nonzero()[0]).to_matrix() for d, k in rows)])
    move = _walk(table, np.concatenate([x[variables] - limits, *residuals]), directions)
    terms = np.abs(x[variables]) + np.abs(move[places])
    x[loose] += move
    has_arrived = np.abs(x[variables] - limits) <= _CANCELLED * terms
    x[variables[has_arrived]] = limits[has_arrived]

    certifier = Certifier(form, keep_all=True)
    checked = certifier.check(Point(form.clip(x), result.checked.point.duals))
    if not checked.certificate.passed:
        checked = certifier.check(certifier.refine(checked.point))
    route = replace(result.route, steps=(*result.route.steps, "vertex"))
    return replace(result, checked=checked, route=route) if checked.certificate.passed else result


def _directions(held: Matrix) -> Array:
    """As rows, a basis of the moves that leave the held rows where they are."""
    is_idle = abs(held).sum(axis=0) == 0.0
    used = held[:, np.flatnonzero(~is_idle)]
    tied = np.zeros((used.shape[1], 0))
    if used.shape[1] and not has_independent_columns(used):
        tied = root_of(used).null_space(_CANCELLED)
    directions = np.zeros((tied.shape[1] + is_idle.sum(), is_idle.size))
    directions[: tied.shape[1], ~is_idle] = tied.T
    directions[np.arange(tied.shape[1], len(directions)), is_idle] = 1.0
    return directions


def _walk(table: Matrix, residual: Array, directions: Array) -> Array:
    """The move that takes each direction in turn to the nearest zero of a row, either way."""
    move, magnitudes = np.zeros(directions.shape[1]), abs(table)
    for index, direction in enumerate(directions):
        rates = table @ direction
        moved = np.flatnonzero(np.abs(rates) > _CANCELLED * (magnitudes @ np.abs(direction)))
        if not moved.size:  # along a line there is no vertex
            continue
        row = moved[np.abs(residual[moved] / rates[moved]).argmin()]
        length = -residual[row] / rates[row]
        move += length * direction
        residual[moved] += length * rates[moved]
        later = directions[index + 1 :]
        shares = (table[[row]] @ later.T)[0] / rates[row]
        changed = shares.nonzero()[0]
        before = later[changed]
        after = before - np.outer(shares[changed], direction)
        later[changed] = after * (np.abs(after) > _CANCELLED * np.abs(before))
    return move
