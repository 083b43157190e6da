"""A form without integers, solved until its certificate passes."""

from time import perf_counter

from fitcore.certify.certificate import Certifier, Checked
from fitcore.errors import WrongAnswerError
from fitcore.form.arrays import Array
from fitcore.form.form import Form
from fitcore.solve.run import Run
from fitcore.strategies.subsolver import NoOptimum, OutOfTime

# Each attempt rescales about the last answer. Smaller units tell a row at its kink from one that is
# very near it; larger ones keep rounding from doing so.
_ZOOMS = (1.0, 1.0, 1e-3, 1e3, 1e-5)


def best_attempt(run: Run, form: Form, start: Array | None, certifier: Certifier) -> Checked:
    """The first answer that passes the certificate, or else the last."""
    if (form.lower > form.upper).any():
        raise NoOptimum(is_infeasible=True)
    for attempt, zoom in enumerate(_ZOOMS):
        run.zoom = zoom
        try:
            point = run.solve(form, start)
        except OutOfTime as stop:
            raise OutOfTime(start if attempt else stop.x) from None
        finally:
            run.zoom = 1.0
        began = perf_counter()
        checked = certifier.check(point, form.l1)
        run.certify_seconds += perf_counter() - began
        if checked.certificate.passed or not run.settings.polish:
            break
        start = point.x
        run.note("refinement")
    return checked


def certified(run: Run, form: Form, start: Array | None, certifier: Certifier) -> Checked:
    """The optimum. Raises `NoOptimum`, `OutOfTime` or `SolveError`."""
    checked = best_attempt(run, form, start, certifier)
    if run.settings.polish:
        require_passed(run, checked)
    return checked


def require_passed(run: Run, checked: Checked) -> None:
    if not checked.certificate.passed:
        raise WrongAnswerError(
            f"The answer from {run.name} failed the certificate ({checked.certificate}), "
            "so it is not known to be optimal. Try another backend."
        )
