"""One form, solved and certified."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from fitcore.certify.certificate import Certifier
from fitcore.errors import SolveError, UnsupportedError
from fitcore.form.arrays import Array
from fitcore.form.form import Form
from fitcore.solve.auto import candidates
from fitcore.solve.certified import certified
from fitcore.solve.diagnosis import may_run_away, require_bounded, require_feasible
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.solve.settings import Settings
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

Outcome = TypeVar("Outcome")


def solve(form: Form, settings: Settings, labels: Labels, start: Array | None = None) -> Result:
    """The certified optimum, or a `FitcoreError` that says why there is none."""
    return on_first_able_backend(form, settings, lambda run: solve_with(run, form, labels, start))


def on_first_able_backend(
    form: Form, settings: Settings, work: Callable[[Run], Outcome]
) -> Outcome:
    failures: dict[str, SolveError | UnsupportedError] = {}
    for name in candidates(settings.backend, form):
        try:
            run = Run(name, settings)
            for failed in failures:
                run.note(f"{failed} gave no certified answer")
            return work(run)
        except (SolveError, UnsupportedError) as error:
            failures[name] = error
    first, *others = failures.values()
    if not others:
        raise first
    raise SolveError(" ".join(["No backend succeeded.", *map(str, failures.values())])) from first


def solve_with(
    run: Run, form: Form, labels: Labels, start: Array | None, certifier: Certifier | None = None
) -> Result:
    if form.has_integers and not run.backend.takes(form):
        raise UnsupportedError(f"{run.name} cannot solve this problem with integer variables.")
    try:
        try:
            if (form.lower > form.upper).any():
                raise NoOptimum(is_infeasible=True)
            certifier = certifier or Certifier(form)
            checked = certified(run, form, start, certifier)
        except (NoOptimum, SolveError) as failure:
            aside = Run(run.name, replace(run.settings, reduce=True, polish=True, options={}))
            require_feasible(aside, form, labels)
            require_bounded(aside, form, labels)
            if isinstance(failure, SolveError):
                raise
            raise SolveError(f"{run.name} wrongly reported that there is no optimum.") from None
        if may_run_away(form, checked.point.x, certifier.redundant):
            require_bounded(
                Run(run.name, replace(run.settings, reduce=True, polish=True, options={})),
                form,
                labels,
            )
    except OutOfTime:
        raise SolveError("The time limit passed before a solution was found.") from None
    status = "optimal" if run.settings.polish else "unpolished"
    return Result(form, checked, status, run.name, run.route(), certifier.redundant)
