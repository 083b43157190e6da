"""A vertex for a linear program with many optima, where an interior-point method ends between."""

from contextlib import suppress
from dataclasses import replace

from fitcore.errors import SolveError
from fitcore.form.form import Form
from fitcore.solve.auto import AUTO, FOR_VERTICES
from fitcore.solve.driver import solve
from fitcore.solve.labels import FormLabels
from fitcore.solve.ranges import is_pinned
from fitcore.solve.result import Result, Route
from fitcore.solve.settings import Settings


def at_a_vertex(result: Result, settings: Settings, labels: FormLabels) -> Result:
    """The result itself, unless `auto` chose its backend and its optimum is not the only one."""
    is_interior = settings.backend == AUTO and result.backend != FOR_VERTICES
    if not (is_interior and result.status == "optimal" and _is_linear_program(result.form)):
        return result
    if not is_pinned(result):
        with suppress(SolveError):  # a proved optimum is worth more than a vertex
            corner = solve(result.form, replace(settings, backend=FOR_VERTICES), labels)
            if corner.status == "optimal":
                return replace(corner, route=Route.joined([result.route, corner.route]))
    return result


def _is_linear_program(form: Form) -> bool:
    is_plain = form.penalty.is_absent.all() and not form.has_integers
    return bool(is_plain) and all(block.loss.is_constraint for block in form.blocks)
