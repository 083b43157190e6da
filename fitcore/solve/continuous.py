"""A solve that ends in a certified optimum, or in the reason why there is none."""

from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, NoReturn

from fitcore.certify.certifier import Certifier
from fitcore.errors import InfeasibleError, SolveError, WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.clock import OutOfTime
from fitcore.form.form import Form
from fitcore.solve.diagnosis.runaway import may_run_away, require_bounded
from fitcore.solve.labels import Labels
from fitcore.solve.remedies import certified
from fitcore.solve.result import Result
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum

if TYPE_CHECKING:
    from fitcore.solve.diagnosis.conflict import Choices


def solve_with(
    run: Run, form: Form, labels: Labels, start: Array | None, certifier: Certifier | None = None
) -> Result:
    """The optimum of a form without integers. Raises `OutOfTime` or a `FitcoreError`."""
    if certifier is not None:
        return _solve_with(run, form, labels, start, certifier)
    certifier = Certifier(form, as_stored=run.settings.as_stored)
    try:
        return _solve_with(run, form, labels, start, certifier)
    except InfeasibleError:
        # Rules on the residuals may be out of reach without a column that only nearly repeats.
        if (
            not certifier.redundant.size
            or (exact := Certifier(form)).redundant.size == certifier.redundant.size
        ):
            raise
    return _solve_with(run, form, labels, start, exact)


def _solve_with(
    run: Run, form: Form, labels: Labels, start: Array | None, certifier: Certifier
) -> Result:
    # Whatever the first solve raised, the same inquiry follows.
    diagnose_once = cache(partial(diagnose, run, certifier.form, labels))
    try:
        checked = certified(run, form, start, certifier, lambda _: diagnose_once())
    except (NoOptimum, SolveError) as failure:
        diagnose_once()
        raise _unconfirmed(failure, run) from None
    if may_run_away(form, checked.point.x, certifier.redundant):
        try:
            require_bounded(aside(run), certifier.form, labels)
        except OutOfTime:
            raise OutOfTime(checked.point.x) from None
    facts = run.name, run.route(), certifier.redundant
    return Result(form, checked, *facts, is_polished=run.settings.polish)


def explain(
    failure: NoOptimum | SolveError,
    run: Run,
    form: Form,
    labels: Labels,
    choices: "Choices | None" = None,
) -> NoReturn:
    """Raise the form's own fault if it has one, and otherwise the solver's."""
    diagnose(run, form, labels, choices)
    raise _unconfirmed(failure, run) from None


def diagnose(
    run: Run, form: Form, labels: Labels, choices: "Choices | None" = None
) -> Array | None:
    """Raise the form's own fault if it can be shown to have one. Returns any feasible point met."""
    from fitcore.solve.diagnosis.conflict import require_feasible

    feasible = None
    try:
        feasible = require_feasible(aside(run), form, labels, choices)
        require_bounded(aside(run), form, labels)
    except OutOfTime:
        raise OutOfTime(feasible) from None
    except (NoOptimum, SolveError):
        pass  # the first failure says more than that of the inquiry into it
    return feasible if any(block.loss.is_constraint for block in form.blocks) else None


def _unconfirmed(failure: NoOptimum | SolveError, run: Run) -> SolveError:
    if isinstance(failure, SolveError):
        return failure
    claim = "infeasible" if failure.is_infeasible else "unbounded"
    return WrongAnswerError(
        f"{run.name} called the problem {claim}, but that could not be confirmed. "
        "Try another backend."
    )


def aside(run: Run, backend: str | None = None) -> Run:
    """A run for auxiliary problems, which keeps the deadline but not the user's way of solving."""
    plain = replace(run.settings, reduce=True, polish=True, options={}, verbose=False)
    return Run(backend or run.name, plain)
