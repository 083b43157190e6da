"""The result when the time is up: a checked feasible point, and how much better one may be."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.certificate import Certifier, Checked
from fitcore.errors import SolveError, warn
from fitcore.form.arrays import Array
from fitcore.form.form import Form, Point
from fitcore.solve.continuous.bounds import evident_bound, relaxed_bound
from fitcore.solve.continuous.explained import aside
from fitcore.solve.diagnosis.conflict import feasible_point
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

_OVERTIME = 0.6
"""How long past the deadline may be spent on making a point fit to return."""


def in_overtime(run: Run) -> Run:
    late = aside(run)
    late.settings = replace(late.settings, deadline=run.settings.deadline + _OVERTIME)
    return late


def best_so_far(run: Run, form: Form, labels: Labels, *guesses: Array | None) -> Result:
    """A feasible point, with a bound on the optimum and a warning."""
    certifier, late = Certifier(form), in_overtime(run)
    checked = first_feasible(late, certifier, form, labels, *guesses)
    bound = max(evident_bound(form), relaxed_bound(late, form, checked.point.x))
    facts = run.name, run.route(), certifier.redundant, run.settings.gap
    return warned(Result(form, checked.with_bound(bound), *facts))


def first_feasible(
    run: Run, certifier: Certifier, form: Form, labels: Labels, *guesses: Array | None
) -> Checked:
    """The first of some guesses that is feasible or can quickly be made so."""
    with suppress(OutOfTime, NoOptimum, SolveError):
        for x in _candidates(run, form, labels, guesses):
            checked = check_without_duals(certifier, form, x)
            if not checked.certificate.violation:
                return checked
    raise nothing_found()


def check_without_duals(certifier: Certifier, form: Form, x: Array) -> Checked:
    return certifier.check(Point(x, (None,) * len(form.blocks)), form.l1)


def nothing_found() -> SolveError:
    return SolveError("The time limit passed before a feasible point was found. Allow more time.")


def warned(result: Result) -> Result:
    if result.status == "time_limit":
        warn(
            "The time limit passed, so this is the best point found and not a proved optimum. "
            f"Its objective is {result.objective:.6g}, and none is below {result.bound:.6g} "
            f"(gap {result.gap:.2%})."
        )
    return result


def _candidates(
    run: Run, form: Form, labels: Labels, guesses: tuple[Array | None, ...]
) -> Iterator[Array]:
    def tightened(x: Array) -> Array:
        """x with the best values of the auxiliaries, such as the largest error under minimax."""
        x = form.clip(x)
        if is_named.all():
            return x
        lower, upper = (np.where(is_named, x, bound) for bound in (form.lower, form.upper))
        with suppress(OutOfTime, NoOptimum):
            return run.solve(replace(form, lower=lower, upper=upper), x).x
        return x

    is_named = np.array([labels.variable(j) is not None for j in range(form.n_variables)])
    for guess in (*guesses, np.zeros(form.n_variables)):
        if guess is not None and np.isfinite(guess).all():
            yield tightened(guess)
    if (x := feasible_point(run, form)) is not None:
        yield tightened(x)
