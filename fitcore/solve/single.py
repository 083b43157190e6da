"""One form, solved and certified."""

from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from fitcore.certify.certificate import Certifier
from fitcore.errors import InfeasibleError, SolveError, UnboundedError, UnsupportedError
from fitcore.form.arrays import Array
from fitcore.form.form import Form
from fitcore.solve.auto import candidates
from fitcore.solve.labels import Labels
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.solve.settings import Settings
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

Outcome = TypeVar("Outcome")

# Each attempt rescales about the last answer, which gains the solver's accuracy once more.
_ATTEMPTS = 4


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
    if (form.lower > form.upper).any():
        raise InfeasibleError("The constraints contradict each other.")
    if form.has_integers and not run.backend.takes(form):
        raise UnsupportedError(f"{run.name} cannot solve this problem with integer variables.")
    try:
        return _certified(run, form, start, certifier)
    except NoOptimum as claim:
        if claim.is_infeasible:
            raise InfeasibleError("The constraints contradict each other.") from None
        raise UnboundedError("There is no finite optimum.") from None
    except OutOfTime:
        raise SolveError("The time limit passed before a solution was found.") from None


def _certified(run: Run, form: Form, start: Array | None, certifier: Certifier | None) -> Result:
    for _ in range(_ATTEMPTS):
        point = run.solve(form, start)
        began = perf_counter()
        certifier = certifier or Certifier(form)
        checked = certifier.check(point, form.l1)
        run.certify_seconds += perf_counter() - began
        if not run.settings.polish:
            return Result(form, checked, "unpolished", run.name, run.route(), certifier.redundant)
        if checked.certificate.passed:
            return Result(form, checked, "optimal", run.name, run.route(), certifier.redundant)
        start = point.x
        run.note("refinement")
    raise SolveError(
        f"The answer from {run.name} failed the certificate ({checked.certificate}), "
        "so it is not known to be optimal. Try another backend."
    )
