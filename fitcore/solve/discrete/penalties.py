"""Penalties so steep that a solver cannot see the other costs beside them, searched as rules.

Before: f(x) + M·pos(r), or M·pos(r)², where M dwarfs every cost in f.
After:  f(x), with r ≤ room.

If f is never below L and a point with objective U is known, no better one has r above (U − L)/M.
With that room the second problem is a relaxation, and its bound is a higher L. Where f alone has no
bound, L is that of f with half the penalty, so the room is doubled.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.errors import SolveError
from fitcore.form.arrays import Array, spread
from fitcore.form.block import Block, Role, join
from fitcore.form.clock import OutOfTime
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import AT_MOST_ZERO, Piecewise
from fitcore.form.penalty import Penalty
from fitcore.solve.discrete.branch_and_bound import IntegerForm
from fitcore.solve.discrete.incumbent import Incumbent, has_whole_rows
from fitcore.solve.discrete.subproblems import optimum_if_feasible, relaxation
from fitcore.solve.routing import Solver
from fitcore.solve.unfinished import evident_bound
from fitcore.strategies.subsolver import NoOptimum

_NEARLY_ZERO = 1e-5
_MOST_ROUNDS = 5
_LAST_DIGITS = 1e-8


@dataclass(frozen=True, slots=True)
class SteepPenalties:
    """A form, as `rest` plus Σ weights·pos(r)^powers over the rows."""

    form: Form
    rest: Form
    rows: Block
    weights: Array
    powers: Array

    @classmethod
    def of(cls, form: Form, ratio: float) -> Self | None:
        """None unless some penalties cost `ratio` times as much as all else."""
        costs = _costs(form)
        if not (gaps := (costs[1:] > ratio * costs[:-1]).nonzero()[0]).size:
            return None
        level = 2.0 * costs[gaps[-1]]
        bare, own_rows = _with_steep_variables_as_rows(form, level)
        blocks, sides, weights, powers = [], [], [], []
        for block in (*form.blocks, *own_rows):
            if not isinstance(loss := block.loss, Piecewise):
                blocks.append(block)
                continue
            kept, sizes, power = [], _row_sizes(block), 1.0 if loss.is_kinked else 2.0
            for sign, tail in ((-1.0, loss.lower), (1.0, loss.upper)):
                slope = sign * spread(tail, block.n_rows)
                if loss.is_kinked:
                    weight = np.where(slope < np.inf, slope, 0.0)
                else:
                    weight = (slope == np.inf) * 0.5 / loss.softness
                is_steep = weight * sizes**power > level
                kept.append(np.where(is_steep, 0.0, tail))
                if is_steep.any():
                    part = block.take(is_steep.nonzero()[0])
                    design = Design(sign * part.design.to_matrix())
                    sides.append(Block(design, sign * part.offset, AT_MOST_ZERO, Role.RULE))
                    weights.append(weight[is_steep])
                    powers.append(np.full(part.n_rows, power))
            if (left := (kept[0] < kept[1]).nonzero()[0]).size:
                gentle = Piecewise(kept[0], kept[1], loss.softness)
                blocks.append(block.with_loss(gentle).take(left))
        if not sides:
            return None
        rest = bare.with_blocks(blocks)
        return cls(form, rest, join(sides), np.concatenate(weights), np.concatenate(powers))

    def are_nearly_avoided(self, x: Array) -> bool:
        """If not, the penalties are most of the objective, and the other costs its last digits."""
        return bool((self.rows.residual(x) <= _NEARLY_ZERO * _row_sizes(self.rows)).all())

    def limits(self, budget: float) -> Array:
        """The most that each row can be where half of its penalty is within this budget."""
        limits = self.rows.offset + (2.0 * budget / self.weights) ** (1.0 / self.powers)
        return np.where(has_whole_rows(self.rows, self.form), np.floor(limits), limits)

    def as_rules(self, limits: Array) -> Form:
        return self.rest.with_blocks((*self.rest.blocks, replace(self.rows, offset=limits)))


def search_as_rules(
    solver: Solver,
    penalties: SteepPenalties,
    best: Incumbent,
    floor: float,
    search: Callable[[Form, Incumbent], None],
) -> None:
    """Improve `best`, and prove it afresh. If that fails, its own proof stands unless refuted."""
    problem, before = IntegerForm.of(penalties.form), best.value
    bound, limits = _first_bound(solver, penalties), penalties.limits(0.0)
    is_relaxation = is_stopped = False
    for _ in range(_MOST_ROUNDS):
        found = Incumbent(0.0 if best.constant else best.gap)
        try:
            search(penalties.as_rules(limits), found)
            if found.x is not None:
                if (value := problem.rest.objective(found.x)) < best.value:
                    best.offer(found.x, value, problem.rest)
                problem.offer(solver.in_overtime(), found.x[problem.form.integer], found.x, best)
        except OutOfTime:
            found.is_finished = False
        except (NoOptimum, SolveError):
            if is_relaxation:
                break
            found = Incumbent(is_finished=True)
        is_relaxation |= bool((penalties.limits(max(best.value - bound, 0.0)) <= limits).all())
        if is_relaxation and (found.x is not None or not found.is_finished):
            bound = max(bound, found.bound + found.constant)
            tolerance = found.tolerance + found.rounding + _LAST_DIGITS * abs(best.value)
            allowed = max(tolerance, best.allowed_at(best.value))
            if best.value - bound <= allowed or found.has_solvers_gap:
                best.reopen(min(bound, best.value), is_finished=True)
                best.tolerance = tolerance
                best.stopped_by, best.has_solvers_gap = "", found.has_solvers_gap
                return
        if is_stopped := not found.is_finished:
            best.stopped_by = found.stopped_by
            break
        previous, limits = limits, penalties.limits(best.value - bound)
        if bound == -np.inf or (is_relaxation and (limits == previous).all()):
            break
        is_relaxation = True
    is_refuted = best.value < min(best.bound, before - best.tolerance - best.rounding)
    if is_refuted or (is_stopped and best.is_finished):
        best.reopen(floor, is_finished=not is_stopped)
    best.bound = min(max(best.bound, bound), best.value)


def _first_bound(solver: Solver, penalties: SteepPenalties) -> float:
    """What the other costs, with half of each penalty, cannot be below."""
    rest, rows = penalties.rest, penalties.rows
    if (bound := evident_bound(rest)) > -np.inf:
        return bound
    weights, powers = penalties.weights, penalties.powers
    halves = {1.0: Piecewise(0.0, weights / 2.0), 2.0: Piecewise(0.0, np.inf, 1.0 / weights)}
    gentle = (
        replace(rows, loss=halves[p], role=Role.PENALTY).take(np.flatnonzero(powers == p))
        for p in set(powers)
    )
    relaxed = relaxation(rest.with_blocks((*rest.blocks, *gentle)))
    with suppress(NoOptimum, SolveError, OutOfTime):
        if fit := optimum_if_feasible(solver, relaxed, None):
            return fit.bound
    return -np.inf


def least_cost(form: Form) -> float:
    """The least that a unit step costs in any term of the objective."""
    return float(_costs(form)[:1].sum())


def _costs(form: Form) -> Array:
    """About what a unit step costs in each term, in increasing order."""
    parts = [np.abs(form.linear), form.penalty.l1, form.penalty.l2 / 2.0]
    for block in form.blocks:
        loss, sizes = block.loss, _row_sizes(block)
        if not isinstance(loss, Piecewise):
            parts.append(loss.weight * sizes)
        elif loss.is_kinked:
            parts += [
                np.where(np.isinf(s), 0.0, np.abs(s)) * sizes for s in (loss.lower, loss.upper)
            ]
        else:
            parts.append(np.maximum(loss.value(sizes), loss.value(-sizes)))
    costs = np.unique(np.concatenate(parts))
    return costs[costs > 0.0]


def _row_sizes(block: Block) -> Array:
    if not block.n_rows:
        return np.zeros(0)
    return np.ravel(abs(sparse.csr_array(block.design.to_matrix())).max(axis=1).toarray())


def _with_steep_variables_as_rows(form: Form, level: float) -> tuple[Form, list[Block]]:
    """The form without its steep costs on single variables, and those as rows."""
    has_kink = (form.penalty.l1 > level) & (np.abs(form.linear) <= form.penalty.l1)
    cheapest = np.where(form.linear > 0.0, form.lower, form.upper)
    has_end = ~has_kink & (np.abs(form.linear) > level) & np.isfinite(cheapest)
    is_curved = form.penalty.l2 > 2.0 * level
    l1, linear = form.penalty.l1 * has_kink, form.linear * (has_kink | has_end)
    corner = np.where(has_end, cheapest, 0.0)
    loss = Piecewise(np.minimum(linear - l1, 0.0), np.maximum(linear + l1, 0.0))
    each = Design(sparse.eye_array(form.n_variables, format="csr"))
    square = Piecewise(-np.inf, np.inf, 1.0 / np.where(is_curved, form.penalty.l2, 1.0))
    kinks, squares = Block(each, corner, loss, Role.PENALTY), Block(each, 0.0, square, Role.PENALTY)
    parts = (kinks, has_kink | has_end), (squares, is_curved)
    constant = form.constant + float(linear @ corner)
    gentle = Penalty(form.penalty.l1 - l1, form.penalty.l2 * ~is_curved)
    bare = replace(form, penalty=gentle, linear=form.linear - linear, constant=constant)
    rows = [block.take(is_steep.nonzero()[0]) for block, is_steep in parts if is_steep.any()]
    return bare, rows
