"""The result when the time is up: a checked feasible point, and how much better one may be."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.certify.certifier import Certifier
from fitcore.errors import SolveError
from fitcore.form.arrays import Array, Indices, Mask, evenly_scattered, total
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.solve.diagnosis.conflict import feasible_point
from fitcore.solve.labels import FormLabels
from fitcore.solve.remedies import certified
from fitcore.solve.result import Result
from fitcore.solve.routing import Solver
from fitcore.solve.workspace import Workspace
from fitcore.strategies.subsolver import NoOptimum

_LAST_RESORT = 0.2
"""How long a step may take, however late, when the choice is between it and no point at all."""
_MOST_ENTRIES_TO_REPAIR = 2_000_000
_ROWS_KEPT = 20_000
_MOST_VARIABLES = 200
"""With more, the relaxed problem would not be solved in the little time that is left."""
_LEAST_SECONDS = 0.1
_MOST_ROUNDS = 50
_MOST_PRODUCTS = 100


def best_so_far(work: Workspace, labels: FormLabels, *guesses: Array | None) -> Result:
    """A feasible point, with a bound on the optimum."""
    solver, form, certifier = work.solver, work.original, work.certifier
    late = solver.in_overtime()
    checked = first_feasible(late, certifier, labels, *guesses)
    if (lower := descend(solver, work.form, checked.point.x)) is not checked.point.x:
        checked = certifier.check_x(lower)
    bound = max(checked.bound, evident_bound(form), relaxed_bound(late, form, checked.point.x))
    facts = solver.name, solver.route(), certifier.redundant, solver.settings.gap
    return Result(form, checked.with_bound(bound), *facts)


def first_feasible(
    solver: Solver, certifier: Certifier, labels: FormLabels, *guesses: Array | None
) -> Checked:
    """The best of some guesses, and of 0, that is feasible or can quickly be made so."""
    form, zeros = certifier.form, np.zeros(certifier.form.n_variables)
    given = [guess for guess in guesses if guess is not None and np.isfinite(guess).all()]
    points = [form.clip(x) for x in (*given, zeros)]
    best = _best_feasible(solver, certifier, labels, points.copy())
    if best is None:
        late = _however_late(solver)
        moved = [projected(late, form, x) for x in points]
        best = _best_feasible(_however_late(solver), certifier, labels, moved)
    with suppress(OutOfTime, NoOptimum, SolveError):
        if best is None and (found := feasible_point(solver, form)) is not None:
            best = _best_feasible(_however_late(solver), certifier, labels, [found])
    if best is None:
        raise nothing_found()
    return best


def _however_late(solver: Solver) -> Solver:
    late = solver.auxiliary()
    late.settings = late.settings.allowing(_LAST_RESORT)
    return late


def nothing_found() -> SolveError:
    return SolveError("The time limit passed before a feasible point was found. Allow more time.")


def _best_feasible(
    solver: Solver, certifier: Certifier, labels: FormLabels, points: list[Array]
) -> Checked | None:
    """Each point is also tried with the best values of its intercept and its auxiliaries."""
    form = certifier.form
    names = (labels.variable(column) for column in range(form.n_variables))
    is_open = np.array([name in (None, "intercept") for name in names], bool)
    for x in list(points) if is_open.any() else ():
        with suppress(OutOfTime, NoOptimum, SolveError):
            solver.check_clock(None)
            points.append(_best_over(solver, form, x, is_open))
    best = None
    for value, index in sorted((form.objective(x), index) for index, x in enumerate(points)):
        if best is not None and best.objective <= value:
            break
        x = points[index]
        checked = certifier.check_x(x)
        if (
            checked.certificate.violation
            and form.is_in_memory
            and solver.settings.seconds_left > 0.0
        ):
            checked = certifier.check_x(_repaired(certifier, x))
        is_better = best is None or checked.objective < best.objective
        if is_better and not checked.certificate.violation:
            best = checked
    return best


def _repaired(certifier: Certifier, x: Array) -> Array:
    """A repair reads every row several times, so those of a large loss are left out of it."""
    form = certifier.form
    if (rules := form.constraints) and sum(
        b.design.n_entries for b in form.losses
    ) > _MOST_ENTRIES_TO_REPAIR:
        certifier = Certifier(form.with_blocks(rules), keep_all=True)
    return certifier.nearest_feasible(x)


def _best_over(solver: Solver, form: Form, x: Array, is_open: Mask) -> Array:
    if not form.is_in_memory:
        lower, upper = (np.where(is_open, bound, x) for bound in (form.lower, form.upper))
        return solver.solve(replace(form, lower=lower, upper=upper), x).x
    columns, x, held = is_open.nonzero()[0], x.copy(), x * ~is_open
    rest = form.with_blocks(block.about(held) for block in form.blocks)
    x[columns] = solver.solve(rest.restricted_to(columns), x[columns]).x
    return x


def relaxed_bound(solver: Solver, form: Form, x: Array) -> float:
    """The optimum with most rows replaced by their tangents at the feasible x; −∞ if there is none.

    A convex loss lies above its tangents, so this is a bound, and a close one if x is good.
    """
    is_long = form.n_rows > 2 * _ROWS_KEPT and form.n_variables <= _MOST_VARIABLES
    if not (is_long and form.is_in_memory and solver.settings.seconds_left > 0.0):
        return -np.inf
    blocks, gradient, value = [], np.zeros(x.size), 0.0
    for block in form.blocks:
        residual = block.residual(x)
        kept = _rows_to_keep(block, residual)
        blocks.append(block.take(kept))
        if not block.loss.is_constraint:
            slopes, values = block.loss.slope(residual), block.loss.value(residual)
            slopes[kept] = values[kept] = 0.0
            gradient, value = gradient + block.design.rmatvec(slopes), value + values.sum()
    constant = form.constant + value - float(gradient @ x)
    relaxed = replace(form, blocks=tuple(blocks), linear=form.linear + gradient, constant=constant)
    with suppress(NoOptimum, OutOfTime, SolveError):
        return certified(Workspace(solver, relaxed, x)).objective
    return -np.inf


def _rows_to_keep(block: Block, residual: Array) -> Indices:
    """Those nearest their kinks, where a tangent is soonest wrong; or else a sample."""
    if block.loss.is_kinked and block.n_rows > _ROWS_KEPT:
        return np.sort(np.abs(residual).argpartition(_ROWS_KEPT)[:_ROWS_KEPT])
    return evenly_scattered(_ROWS_KEPT, block.n_rows)


def evident_bound(form: Form) -> float:
    """The sum of the least that each row and each variable can cost: a bound without a solve."""
    pull = form.penalty.prox(form.linear, 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        x = form.clip(np.where(pull == 0.0, 0.0, -pull / form.penalty.l2))
    if not np.isfinite(x).all():
        return -np.inf
    rows = (least for block in form.smooth_blocks for least in block.scan(_least_loss))
    return float(form.own_terms(x)) + sum(rows)


def _least_loss(piece: Block) -> float:
    return total(piece.loss.least(), piece.n_rows)


def descend(solver: Solver, form: Form, x: Array) -> Array:
    """The best point that quasi-Newton steps from x reach by the deadline. They heed no rules."""
    if form.constraints or not form.is_in_memory or solver.settings.seconds_left < _LEAST_SECONDS:
        return x
    from scipy.optimize import Bounds, minimize

    sizes = sum((block.design.column_sizes() for block in form.blocks), np.zeros(x.size))
    sizes[sizes == 0.0] = 1.0
    best, least = x, form.objective(x)

    def objective(scaled: Array) -> tuple[float, Array]:
        nonlocal best, least
        solver.check_clock(None)
        point = form.clip(scaled / sizes)
        if (value := form.objective(point)) < least:
            best, least = point, value
        gradient = form.gradient(form.point(point))
        return value, (gradient + form.penalty.l1 * np.sign(point)) / sizes

    bounds = Bounds(form.lower * sizes, form.upper * sizes)
    with suppress(OutOfTime), np.errstate(all="ignore"):
        minimize(objective, x * sizes, jac=True, method="L-BFGS-B", bounds=bounds, tol=0.0)
    return best


def projected(solver: Solver, form: Form, x: Array) -> Array:
    """x after shortest steps onto the rows that it breaks. It may still not be feasible."""
    rules = form.constraints
    if not (rules and form.is_in_memory):
        return x
    # A row that was once broken stays at its limit, or steps would zigzag between rows.
    held = [np.zeros(block.n_rows, bool) for block in rules]
    with suppress(OutOfTime):
        for _ in range(_MOST_ROUNDS):
            broken = [_broken_rows(block, x) for block in rules]
            if not any(rows.any() for rows in broken):
                break
            held = [old | new for old, new in zip(held, broken, strict=True)]
            rows = [block.take(mask.nonzero()[0]) for block, mask in zip(rules, held, strict=True)]
            x = form.clip(x + _shortest_step(solver, form, rows, x))
    return x


def _broken_rows(block: Block, x: Array) -> Mask:
    residual = block.residual(x)
    is_forbidden = np.isinf(block.loss.slope(residual))
    return np.asarray(is_forbidden & (np.abs(residual) > 0.1 * block.rounding(x)))


def _shortest_step(solver: Solver, form: Form, rows: list[Block], x: Array) -> Array:
    """The step that zeroes the rows' residuals, without the variables that a bound holds back."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    residual = np.concatenate([block.residual(x) for block in rows])
    ends = np.cumsum([block.n_rows for block in rows])[:-1]

    def gradient(slopes: Array) -> Array:
        parts = zip(rows, np.split(slopes, ends), strict=True)
        return sum((block.design.rmatvec(part) for block, part in parts), np.zeros(x.size))

    def product(step: Array) -> Array:
        solver.check_clock(None)
        return np.concatenate([block.design.matvec(step * is_free) for block in rows])

    push = -gradient(residual)
    is_free = ((x > form.lower) | (push > 0.0)) & ((x < form.upper) | (push < 0.0))
    shape = residual.size, x.size
    matrix = LinearOperator(shape, product, lambda slopes: gradient(slopes) * is_free, dtype=float)
    return np.asarray(lsqr(matrix, -residual, atol=1e-14, btol=1e-14, iter_lim=_MOST_PRODUCTS)[0])
