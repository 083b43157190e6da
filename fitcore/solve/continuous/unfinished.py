"""The result when the time is up: a checked feasible point, and how much better one may be."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fitcore.certify.certificate import TOLERANCE, Certifier, Checked
from fitcore.errors import SolveError, warn
from fitcore.form.arrays import Array, spread
from fitcore.form.block import Block
from fitcore.form.form import Form, Point
from fitcore.form.losses import Exponential, Logistic, Piecewise
from fitcore.solve.continuous.explained import aside
from fitcore.solve.diagnosis import feasible_point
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
    """The first of some guesses that is feasible or can quickly be made so."""
    certifier = Certifier(form)
    with suppress(OutOfTime, NoOptimum, SolveError):
        for x in _candidates(in_overtime(run), form, labels, guesses):
            checked = check_without_duals(certifier, form, x)
            if checked.certificate.violation <= TOLERANCE:
                facts = run.name, run.route(), certifier.redundant, evident_bound(form)
                return warned(Result(form, checked, "time_limit", *facts))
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


def evident_bound(form: Form) -> float:
    """The sum of the least that each row and each variable can cost: a bound without a solve."""
    pull = np.sign(form.linear) * np.maximum(np.abs(form.linear) - form.l1, 0.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        x = form.clip(np.where(pull == 0.0, 0.0, -pull / form.l2))
    if not np.isfinite(x).all():
        return -np.inf
    least = float(form.penalty(x, form.l1))
    curved = (block for block in form.blocks if not isinstance(block.loss, Piecewise))
    return least + sum(sum(block.scan(_least_loss)) for block in curved)


def _least_loss(piece: Block) -> float:
    from scipy.special import entr

    loss = piece.loss
    if not isinstance(loss, Exponential | Logistic):
        return -np.inf
    tilt = spread(loss.tilt, piece.n_rows)
    rest = tilt if isinstance(loss, Exponential) else entr(1.0 - tilt)
    return float((loss.weight * (entr(tilt) + rest)).sum())
