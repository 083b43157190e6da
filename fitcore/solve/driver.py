"""One form, solved and certified on the first backend that can."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from fitcore.errors import SolveError, UnsupportedError
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime, until
from fitcore.form.form import Form
from fitcore.form.threads import own_threads
from fitcore.solve.auto import candidates
from fitcore.solve.continuous import solve_with
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.solve.settings import Settings

Outcome = TypeVar("Outcome")


def solve(form: Form, settings: Settings, labels: Labels, start: Array | None = None) -> Result:
    """The certified optimum or the best point at the deadline; else an error that says why not."""
    result = solve_quietly(form, settings, labels, start)
    if result.status == "time_limit" and not form.has_integers:
        from fitcore.solve.unfinished import warn_if_unfinished

        warn_if_unfinished([result])
    return result


def solve_quietly(
    form: Form,
    settings: Settings,
    labels: Labels,
    start: Array | None,
    fallbacks: Callable[[], Iterable[Array]] = tuple,
) -> Result:
    """With no warning at the deadline, when `fallbacks` gives more points to choose from."""

    def work(run: Run) -> Result:
        if form.has_integers:
            from fitcore.solve.discrete.integers import solve_integers

            return solve_integers(run, form, labels)
        try:
            return solve_with(run, form, labels, start)
        except OutOfTime as stop:
            from fitcore.solve.unfinished import best_so_far

            return best_so_far(run, form, labels, stop.x, start, *fallbacks())

    return on_first_able_backend(form, settings, work)


def on_first_able_backend(
    form: Form, settings: Settings, work: Callable[[Run], Outcome]
) -> Outcome:
    failures: dict[str, SolveError | UnsupportedError] = {}
    for name in candidates(settings.backend, form):
        try:
            run = Run(name, settings)
            for failed in failures:
                run.note(f"{failed} gave no certified answer")
            with own_threads(), until(settings.deadline):
                return work(run)
        except (SolveError, UnsupportedError) as error:
            failures[name] = error
            if settings.seconds_left <= 0.0:
                break
    first, *others = failures.values()
    if not others:
        raise first
    raise SolveError(" ".join(["No backend succeeded.", *map(str, failures.values())])) from first
