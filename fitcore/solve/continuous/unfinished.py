"""The result when the time is up: a checked feasible point, and how much better one may be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.certificate import Certifier
from fitcore.certify.checked import Checked
from fitcore.errors import SolveError, warn
from fitcore.form.arrays import Array, Mask
from fitcore.form.block import Block
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form, Point
from fitcore.solve.continuous.bounds import evident_bound, relaxed_bound
from fitcore.solve.continuous.descent import descend
from fitcore.solve.continuous.explained import aside
from fitcore.solve.continuous.projection import projected
from fitcore.solve.diagnosis.conflict import feasible_point
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum

_LEAST_PERCENTAGE = 1e-4
_OVERTIME = 0.6
"""How long past the deadline may be spent on making a point fit to return."""
_LAST_RESORT = 0.2
"""How long a step may take, however late, when the choice is between it and no point at all."""
_MOST_ENTRIES_TO_REPAIR = 2_000_000


def in_overtime(run: Run) -> Run:
    late = aside(run)
    late.settings = replace(late.settings, deadline=run.settings.deadline + _OVERTIME)
    return late


def best_so_far(run: Run, form: Form, labels: Labels, *guesses: Array | None) -> Result:
    """A feasible point, with a bound on the optimum."""
    certifier, late = Certifier(form, as_stored=run.settings.as_stored), in_overtime(run)
    checked = first_feasible(late, certifier, labels, *guesses)
    if (lower := descend(run, certifier.form, checked.point.x)) is not checked.point.x:
        checked = check_without_duals(certifier, form, lower)
    bound = max(checked.bound, evident_bound(form), relaxed_bound(late, form, checked.point.x))
    facts = run.name, run.route(), certifier.redundant, run.settings.gap
    return Result(form, checked.with_bound(bound), *facts)


def first_feasible(
    run: Run, certifier: Certifier, labels: Labels, *guesses: Array | None
) -> Checked:
    """The best of some guesses, and of 0, that is feasible or can quickly be made so."""
    form, zeros = certifier.form, np.zeros(certifier.form.n_variables)
    given = [guess for guess in guesses if guess is not None and np.isfinite(guess).all()]
    points = [form.clip(x) for x in (*given, zeros)]
    best = _best_feasible(run, certifier, labels, points.copy())
    if best is None:
        late = _however_late(run)
        moved = [projected(late, form, x) for x in points]
        best = _best_feasible(_however_late(run), certifier, labels, moved)
    with suppress(OutOfTime, NoOptimum, SolveError):
        if best is None and (found := feasible_point(run, form)) is not None:
            best = _best_feasible(_however_late(run), certifier, labels, [found])
    if best is None:
        raise nothing_found()
    return best


def _however_late(run: Run) -> Run:
    late = aside(run)
    late.settings = late.settings.allowing(_LAST_RESORT)
    return late


def check_without_duals(certifier: Certifier, form: Form, x: Array) -> Checked:
    return certifier.check(Point(x, (None,) * len(form.blocks)), form.l1)


def nothing_found() -> SolveError:
    return SolveError("The time limit passed before a feasible point was found. Allow more time.")


def warned(result: Result) -> Result:
    warn_if_unfinished([result])
    return result


def warn_if_unfinished(results: Sequence[Result]) -> None:
    """One warning for the sum of their objectives."""
    if any(result.status == "time_limit" for result in results):
        objective, bound = sum(r.objective for r in results), sum(r.bound for r in results)
        warn_of_limit("The time limit passed", objective, bound, Result.joint_gap(results))


def warn_of_limit(cause: str, objective: float, bound: float, gap: float) -> None:
    digits = next((n for n in range(6, 17) if f"{objective:.{n}g}" != f"{bound:.{n}g}"), 17)
    share = f"{gap:.2%}" if gap >= _LEAST_PERCENTAGE else f"{gap:.1e}"
    warn(
        f"{cause}, so this is the best point found and not a proved optimum. Its objective is "
        f"{objective:.{digits}g}, and none is below {bound:.{digits}g} (gap {share})."
    )


def _best_feasible(
    run: Run, certifier: Certifier, labels: Labels, points: list[Array]
) -> Checked | None:
    """Each point is also tried with the best values of its intercept and its auxiliaries."""
    form = certifier.form
    names = (labels.variable(column) for column in range(form.n_variables))
    is_open = np.array([name in (None, "intercept") for name in names], bool)
    for x in list(points) if is_open.any() else ():
        with suppress(OutOfTime, NoOptimum, SolveError):
            run.check_clock(None)
            points.append(_best_over(run, form, x, is_open))
    best = None
    for value, index in sorted((form.objective(x), index) for index, x in enumerate(points)):
        if best is not None and best.objective <= value:
            break
        x = points[index]
        checked = check_without_duals(certifier, form, x)
        if checked.certificate.violation and form.is_in_memory and run.settings.seconds_left > 0.0:
            checked = check_without_duals(certifier, form, _repaired(certifier, x))
        is_better = best is None or checked.objective < best.objective
        if is_better and not checked.certificate.violation:
            best = checked
    return best


def _repaired(certifier: Certifier, x: Array) -> Array:
    """A repair reads every row several times, so those of a large loss are left out of it."""
    form = certifier.form
    rules = [block for block in form.blocks if block.loss.is_constraint]
    losses = (block for block in form.blocks if not block.loss.is_constraint)
    if rules and sum(block.design.matrix.size for block in losses) > _MOST_ENTRIES_TO_REPAIR:
        certifier = Certifier(form.with_blocks(rules), keep_all=True)
    return certifier.nearest_feasible(x)


def _best_over(run: Run, form: Form, x: Array, is_open: Mask) -> Array:
    if not form.is_in_memory:
        lower, upper = (np.where(is_open, bound, x) for bound in (form.lower, form.upper))
        return run.solve(replace(form, lower=lower, upper=upper), x).x
    columns, x, held = is_open.nonzero()[0], x.copy(), x * ~is_open
    rest = form.with_blocks(Block(b.design, -b.residual(held), b.loss) for b in form.blocks)
    x[columns] = run.solve(rest.restricted_to(columns), x[columns]).x
    return x
