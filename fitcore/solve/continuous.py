"""A solve that ends in a certified optimum, or in the reason why there is none."""

from functools import cache, partial
from typing import NoReturn

from fitcore.certify.certifier import Certifier
from fitcore.errors import InfeasibleError, SolveError, WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.clock import on_timeout
from fitcore.form.form import Form
from fitcore.solve.diagnosis.conflict import Choices, require_feasible
from fitcore.solve.diagnosis.runaway import may_run_away, require_bounded
from fitcore.solve.labels import FormLabels
from fitcore.solve.remedies import best_attempt, required_to_pass
from fitcore.solve.result import Result
from fitcore.solve.routing import Solver
from fitcore.solve.workspace import Failure, Workspace
from fitcore.strategies.subsolver import NoOptimum


def workspace_for(solver: Solver, form: Form, start: Array | None) -> Workspace:
    """For the user's own form, whose settings say which columns count as redundant."""
    return Workspace(solver, form, start, Certifier(form, as_stored=solver.settings.as_stored))


def solve_continuous(work: Workspace, labels: FormLabels) -> Result:
    """The optimum. Raises `OutOfTime` or a `FitcoreError`."""
    solver, form, redundant = work.solver, work.original, work.certifier.redundant
    # Whatever the first solve raised, the same inquiry follows.
    diagnose_once = cache(partial(diagnose, solver, work.form, labels))
    try:
        try:
            checked = required_to_pass(work, best_attempt(work, lambda _: diagnose_once()))
        except (NoOptimum, SolveError) as failure:
            diagnose_once()
            raise _unconfirmed(failure, solver) from None
    except InfeasibleError:
        # Rules on the residuals may be out of reach without a column that only nearly repeats.
        if not redundant.size or (exact := Certifier(form)).redundant.size == redundant.size:
            raise
        return solve_continuous(Workspace(solver, form, work.start, exact), labels)
    if may_run_away(form, checked.point.x, redundant):
        with on_timeout(fall_back_on=checked.point.x):
            require_bounded(solver.auxiliary(), work.form, labels)
    facts = solver.name, solver.route(), redundant
    return Result(form, checked, *facts, is_polished=solver.settings.polish)


def explain(
    failure: Failure, solver: Solver, form: Form, labels: FormLabels, choices: Choices | None = None
) -> NoReturn:
    """Raise the form's own fault if it has one, and otherwise the solver's."""
    diagnose(solver, form, labels, choices)
    raise _unconfirmed(failure, solver) from None


def diagnose(
    solver: Solver, form: Form, labels: FormLabels, choices: Choices | None = None
) -> Array | None:
    """Raise the form's own fault if it can be shown to have one. Returns any feasible point met."""
    feasible = None
    try:
        with on_timeout():
            feasible = require_feasible(solver.auxiliary(), form, labels, choices)
        with on_timeout(fall_back_on=feasible):
            require_bounded(solver.auxiliary(), form, labels)
    except (NoOptimum, SolveError):
        pass  # the first failure says more than that of the inquiry into it
    return feasible if form.constraints else None


def _unconfirmed(failure: Failure, solver: Solver) -> SolveError:
    if isinstance(failure, SolveError):
        return failure
    claim = "infeasible" if failure.is_infeasible else "unbounded"
    return WrongAnswerError(
        f"{solver.name} called the problem {claim}, but that could not be confirmed. "
        "Try another backend."
    )
