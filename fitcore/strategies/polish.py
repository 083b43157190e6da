"""From a solver's approximate answer to the exact optimum on the solver's own active set.

The active set is the kinked rows that sit at their kink and the variables that sit at zero or at a
bound. With those held there, what is left is smooth, and Newton's method solves it to rounding.
The form's numbers must be near 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fitcore.form.arrays import (
    Array,
    Indices,
    Mask,
    Matrix,
    PerRow,
    is_dense,
    largest,
    scale_rows,
    spread,
    take_rows,
    to_dense,
)
from fitcore.form.block import Block, Role
from fitcore.form.clock import require_time
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import Piecewise
from fitcore.form.sparse_systems import definite_solver, quasi_definite_solver
from fitcore.reductions.programs import Joined

_ROUNDING, _EXACT, _TOLERANCE = 1e-14, 1e-11, 1e-9  # no gain is left; at a kink; optimal
_NEAR_KINK = 1e-6  # what a solver's own tolerances leave
_MOST_ACTIVE_SETS, _MOST_NEWTON_STEPS, _MOST_REPAIRS, _MOST_DAMPINGS = 4, 30, 6, 8
_RUNAWAY, _DIVERGED = 1e4, 1e12  # for x and for the KKT residual, each in its own unit
_STALLED, _STALE = 0.9, 0.01  # a step that leaves this share of the error: stop, or refactorise
_MOST_DENSE_COLUMNS, _MOST_FILL = 3000, 0.03
_FEW_COLUMNS = 150
_LEAST_DAMPING, _RELATIVE_DAMPING, _FLAT_DAMPING = 1e-12, 1e-13, 1e-7
_AUGMENTATION = 1e6  # the augmented Lagrangian's penalty, over the objective's curvature


def polish(joined: Joined, x: Array, dual: Array | None) -> tuple[Array, Array] | None:
    """The exact optimum near x and its kinked rows' slopes; None if x has the wrong active set."""
    problem, x = _ActiveSetProblem(joined), joined.form.clip(x)
    dual = problem.recover_dual(x) if dual is None else dual
    # Slopes are near 1, except those of a nearly perfect fit under a weak penalty.
    slopes = dual, *(block.loss.slope(block.residual(x)) for block in problem.curved)
    weak = 3.0 * max(largest(np.abs(values)) for values in slopes)
    for unit in (weak, 1.0) if _TOLERANCE < weak < 1.0 else (1.0,):
        if exact := problem.settle(x, dual, unit):
            return exact
    return None


def balancing_slopes(joined: Joined, point: Point) -> Array:
    """The kinked rows' slopes: the solver's or, with none, those that best balance the point."""
    if (slopes := joined.slopes(point)) is not None:
        return slopes
    return _ActiveSetProblem(joined).recover_dual(joined.form.clip(point.x))


def _no_rows(n_variables: int) -> Block:
    loss = Piecewise(np.zeros(0), np.zeros(0))
    return Block(Design(np.zeros((0, n_variables))), 0.0, loss, Role.DATA)


@dataclass(slots=True)
class _Variables:
    moving: Indices | slice
    slope: Array | float
    """The slope of each variable's L1 penalty, on the side of zero that it is on."""


class _ActiveSetProblem:
    def __init__(self, joined: Joined) -> None:
        self.form = form = joined.form
        self.kinked = kinked = joined.kinked or _no_rows(form.n_variables)
        self.curved = form.curved_blocks
        self._smooth = form.with_blocks(self.curved)
        self.lower = spread(kinked.loss.lower, kinked.n_rows)
        self.upper = spread(kinked.loss.upper, kinked.n_rows)
        self.has_kinked_variables = bool(form.kinked_variables.any())
        self.slope_unit = self.gradient_unit = self.x_unit = 1.0

    def settle(self, x: Array, dual: Array, slope_unit: float) -> tuple[Array, Array] | None:
        """Solve on the active set, and let a few weakly active rows join or leave it."""
        self.slope_unit = slope_unit
        self.gradient_unit = slope_unit * max(self.form.n_rows, 1) ** 0.5
        self.x_unit = 1.0 + 1e-3 * largest(np.abs(x))
        for _ in range(_MOST_ACTIVE_SETS):
            x, dual, is_optimal = self.solve_on_active_set(x, dual)
            if not largest(np.abs(x)) < _RUNAWAY * self.x_unit:
                return None
            if is_optimal:
                return x, dual
        return None

    def smooth_gradient(self, x: Array) -> Array:
        return self._smooth.gradient(self._smooth.point(x))

    def solve_on_active_set(self, x: Array, dual: Array) -> tuple[Array, Array, bool]:
        """The stationary point on the active set of (x, dual), and whether it is optimal."""
        x, variables = self._hold_variables(x, dual)
        residual = self.kinked.residual(x)
        side = np.where(residual > 0.0, self.upper, self.lower)
        # A row is held if its residual is nearer to zero than its dual is to that side's slope.
        is_held = np.abs(residual) <= np.abs(side - dual) / self.slope_unit + _TOLERANCE
        held = is_held.nonzero()[0]
        dual = np.where(is_held, dual, side)
        rows = take_rows(self.kinked.design.matrix, held)
        unheld_gradient = self.kinked.design.rmatvec(np.where(is_held, 0.0, side)) + variables.slope

        x, dual[held], error = self._newton(
            x,
            dual[held],
            rows,
            spread(self.kinked.offset, dual.size)[held],
            unheld_gradient,
            variables,
        )
        if not error <= _TOLERANCE:
            return x, dual, False
        if ((dual < self.lower) | (dual > self.upper)).any():
            repaired = self._repair(dual[held], held, rows[:, variables.moving])
            if repaired is None:
                return x, dual, False
            dual[held] = repaired
        dual[np.abs(dual) < _ROUNDING * self.slope_unit] = 0.0
        new_residual = self.kinked.residual(x)
        has_crossed = (new_residual * residual < 0.0) & ~is_held & (np.abs(new_residual) > _EXACT)
        if has_crossed.any():
            return x, dual, False
        if not self.has_kinked_variables:
            return x, dual, True
        snapped = self._hold_variables(x, dual)[0]
        move = largest(np.abs(self._proximal_step(x, dual) - x) / (1.0 + np.abs(x)))
        return (snapped, dual, True) if move <= _TOLERANCE else (x, dual, False)

    def _proximal_step(self, x: Array, dual: Array) -> Array:
        """A step against the gradient that stops at kinks and bounds. It fixes only the optimum."""
        gradient = self.smooth_gradient(x) + self.kinked.design.rmatvec(dual)
        step = 1.0 / self.gradient_unit
        stepped = self.form.clip(self.form.penalty.prox(x - step * gradient, step))
        return np.where(self.form.integer, np.round(x), stepped)

    def _hold_variables(self, x: Array, dual: Array) -> tuple[Array, _Variables]:
        if not self.has_kinked_variables:
            return x, _Variables(slice(None), 0.0)
        form, stepped = self.form, self._proximal_step(x, dual)
        is_held = form.integer.copy()
        zero = np.where(form.penalty.is_kinked, form.clip(np.zeros(x.size)), np.inf)
        for kink in (zero, form.lower, form.upper):
            is_at_kink = np.abs(stepped - kink) <= _EXACT
            stepped, is_held = np.where(is_at_kink, kink, stepped), is_held | is_at_kink
        moving = (~is_held).nonzero()[0]
        return np.where(is_held, stepped, x), _Variables(moving, np.sign(stepped) * form.penalty.l1)

    def _newton(
        self,
        x: Array,
        dual: Array,
        rows: Matrix,
        offset: Array,
        unheld_gradient: Array,
        variables: _Variables,
    ) -> tuple[Array, Array, float]:
        """Solve rows·x = offset and gradient = 0 by the method of multipliers.

        Unlike a plain solve, it copes with any number of held rows, dependent or not, and moves
        as little as it can where the optimum is not unique.
        """
        moving, x = variables.moving, x.copy()
        moving_rows = rows[:, moving]
        is_quadratic = all(block.loss.is_square for block in self.curved)
        solve, previous, error = None, np.inf, np.inf
        for _ in range(_MOST_NEWTON_STEPS):
            residual = rows @ x - offset
            gradient = (self.smooth_gradient(x) + unheld_gradient + dual @ rows)[moving]
            error = max(largest(np.abs(residual)), largest(np.abs(gradient)) / self.gradient_unit)
            error /= self.x_unit
            has_stalled = error > _STALLED * previous and (is_quadratic or error < _TOLERANCE)
            if error <= _ROUNDING or has_stalled or not gradient.size or not error < _DIVERGED:
                break
            if solve is None or (not is_quadratic and error > _STALE * previous):
                require_time(self._cost_of_a_step(moving_rows))
                hessian = self._hessian(x, moving)
                diagonal = np.zeros(1) if hessian is None else hessian.diagonal()
                augmentation = _AUGMENTATION * (self.slope_unit + float(diagonal.mean()))
                # Along a flat direction, rounding in the gradient must not send x drifting.
                is_flat = True if hessian is None else diagonal == 0.0
                floor = _FLAT_DAMPING * self.slope_unit * is_flat
                solve = _factorise_with_rows(hessian, moving_rows, augmentation, floor)
            step = solve(-gradient - augmentation * (residual @ moving_rows))
            x[moving] += step
            dual = dual + augmentation * (residual + moving_rows @ step)
            previous = error
        return x, dual, error

    def _cost_of_a_step(self, held: Matrix) -> float:
        matrices = held, *(block.design.matrix for block in self.curved)
        n_rows = sum(len(matrix) for matrix in matrices if is_dense(matrix))
        return float(2.0 * n_rows * min(held.shape[1], _MOST_DENSE_COLUMNS) ** 2)

    def _hessian(self, x: Array, moving: Indices | slice) -> Matrix | None:
        l2 = self.form.penalty.l2[moving]
        if not self.curved and not l2.any():
            return None
        parts = []
        for block in self.curved:
            curvature = block.loss.derivatives(block.residual(x))[1]
            weighted = scale_rows(block.design.matrix[:, moving], np.sqrt(curvature))
            parts.append(weighted.T @ weighted)
        is_full = any(map(is_dense, parts)) or l2.size <= _FEW_COLUMNS
        return sum(parts, np.diag(l2) if is_full else sparse.diags_array(l2, format="csr"))

    def _repair(self, dual: Array, held: Indices, rows: Matrix) -> Array | None:
        """Duals within their bounds that balance as `dual` does, moving those with most room."""
        lower, upper, balance = self.lower[held], self.upper[held], dual @ rows
        for _ in range(_MOST_REPAIRS):
            dual = np.minimum(np.maximum(dual, lower), upper)
            kkt_residual = balance - dual @ rows
            if largest(np.abs(kkt_residual)) <= _TOLERANCE * self.gradient_unit:
                return dual
            room = (
                np.minimum(np.minimum(dual - lower, upper - dual), 1.0 + np.abs(dual)) + _TOLERANCE
            )
            dual = dual + room * (rows @ _factorise(rows.T @ scale_rows(rows, room))(kkt_residual))
        return None

    def recover_dual(self, x: Array) -> Array:
        """For a solver that gives no duals: those of the rows at a kink that best balance x."""
        if not self.kinked.n_rows:
            return np.zeros(0)
        from scipy.optimize import lsq_linear

        form, residual = self.form, self.kinked.residual(x)
        side = np.where(residual > 0.0, self.upper, self.lower)
        near = _NEAR_KINK * (1.0 + largest(np.abs(x)))
        is_held: Mask = (np.abs(residual) <= near) | np.isinf(side)
        dual = np.where(is_held, 0.0, side)
        least, most = form.penalty.kink_slopes(x * (np.abs(x) > near))
        least[(x <= form.lower + near) | form.integer] = -np.inf
        most[(x >= form.upper - near) | form.integer] = np.inf
        has_room = least < most
        gradient = self.smooth_gradient(x) + self.kinked.design.rmatvec(dual)
        gradient[~has_room] += least[~has_room]
        if is_held.any():
            rows = to_dense(self.kinked.design.matrix[is_held])
            columns = np.vstack((rows, np.eye(x.size)[has_room])).T
            lower = np.concatenate((self.lower[is_held], least[has_room]))
            upper = np.concatenate((self.upper[is_held], most[has_room]))
            found = lsq_linear(columns, -gradient, (lower, upper), method="bvls", tol=1e-13)
            dual[is_held] = found.x[: len(rows)]
        return dual


def _factorise_with_rows(
    hessian: Matrix | None, rows: Matrix, augmentation: float, floor: PerRow
) -> Callable[[Array], Array]:
    """A solver for hessian + augmentation·rowsᵀ·rows."""
    n_rows, size = rows.shape
    if size <= _MOST_DENSE_COLUMNS or is_dense(hessian) or not _has_full_rows(rows):
        system = augmentation * (rows.T @ rows)
        return _factorise(system if hessian is None else hessian + system, floor)
    # A rule on a sum of many variables would fill that matrix, but not this larger one.
    diagonal = sparse.diags_array(spread(floor, size) + _LEAST_DAMPING)
    corner = diagonal if hessian is None else hessian + diagonal
    solve = quasi_definite_solver(corner, sparse.csr_array(rows).T, 1.0 / augmentation)
    if solve is None:
        return np.zeros_like
    return lambda vector: solve(np.append(vector, np.zeros(n_rows)))[:size]


def _has_full_rows(rows: Matrix) -> bool:
    return is_dense(rows) or largest(np.diff(rows.tocsr().indptr)) > _MOST_DENSE_COLUMNS / 3


def _factorise(matrix: Matrix, floor: PerRow = 0.0) -> Callable[[Array], Array]:
    """A solver for a positive semidefinite system, damped just enough to have an answer."""
    diagonal = matrix.diagonal()
    damping = _RELATIVE_DAMPING * (diagonal + 1e-3 * largest(diagonal)) + _LEAST_DAMPING + floor
    is_sparse = not is_dense(matrix) and (
        diagonal.size > _MOST_DENSE_COLUMNS or matrix.nnz < _MOST_FILL * diagonal.size**2
    )
    for _ in range(_MOST_DAMPINGS):
        if is_sparse and (found := definite_solver(matrix, damping)):
            return found[0]
        if not is_sparse:
            factor, failed = lapack.dpotrf(to_dense(matrix) + np.diag(damping))
            if not failed:
                return partial(_solve_by_cholesky, factor)
        damping = damping * 100.0
    return np.zeros_like


def _solve_by_cholesky(factor: Array, vector: Array) -> Array:
    return np.asarray(lapack.dpotrs(factor, vector)[0])


def solver_error(joined: Joined, found: Point, exact: Array | None) -> float:
    """The worst fault in a solver's own answer, in objective or feasibility, for a typical row.

    Without the exact optimum, its own duality gap stands in. That overstates, so it counts less.
    """
    form, x, n_rows = joined.form, found.x, max(joined.form.n_rows, 1)
    if exact is None:
        error = 0.01 * max(_gap(joined, found) / n_rows, _infeasibility(form, x))
    elif largest(np.abs(exact - x)) < 1e-7:
        return 0.0
    else:
        excess = (form.objective(x) - form.objective(exact)) / n_rows
        error = max(excess, 0.1 * _infeasibility(form, x))
    return error / (1.0 + 0.01 * largest(np.abs(x if exact is None else exact)))


def _infeasibility(form: Form, x: Array) -> float:
    worst = largest(np.abs(form.clip(x) - x))
    for block in form.constraints:
        residual = block.residual(x)
        worst = max(worst, largest(np.abs(residual[np.isinf(block.loss.slope(residual))])))
    return worst


def _gap(joined: Joined, point: Point) -> float:
    if joined.kinked is None or (slopes := joined.slopes(point)) is None:
        return 0.0
    residual = joined.kinked.residual(point.x)
    side = joined.kinked.loss.slope(residual)
    # A kink that was moved in from afar would magnify the rounding of its slope.
    distance = np.minimum(np.abs(residual), 1.0)
    return float(np.abs(np.where(np.isinf(side), 0.0, side) - slopes) @ distance)
