"""The verdict on made-up answers, with no process started."""

from dataclasses import replace

import numpy as np
import pytest

import fitcore as fc
from fitcore.comparing.entry import Entry, Timing
from fitcore.comparing.subjects import FitSubject, ProblemSubject
from fitcore.comparing.verdict import judge
from fitcore.fitting.options import request

GROUPS = np.repeat([0.0, 1.0], 4)[:, None]
TIED = np.array([1.0, 2, 3, 10, 5, 6, 8, 9])


def entries(*answers, model=None):
    """Backends a, b, … with these values or statuses, each quicker than the one before."""
    made = [Entry(name, "optimal", model=model) for name in "abc"[: len(answers)]]
    for position, (entry, answer) in enumerate(zip(made, answers, strict=True)):
        if isinstance(answer, str):
            entry.status = answer
        else:
            entry.values = np.array(answer, float)
            entry.timings.append(Timing(0.0, 1.0 / (1 + position), 0.0))
    return made


def verdict_on_fit(X, y, *answers, is_unique=None, **keywords):
    subject = FitSubject(request(X, y, keywords))
    model = replace(fc.fit(X, y, **keywords), request=None)
    return judge(subject, entries(*answers, model=model), is_unique)


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "shift"),
    [(1, 1, 0), (1e-10, 1, 0), (1e10, 1, 0), (1, 1e-9, 0), (1, 1e12, 0), (1, 1, 1e9)],
)
@pytest.mark.parametrize(
    ("other", "kind"),
    [((2 + 1e-12, 5), "same"), ((2, 5.1), "equally_optimal"), ((2, 6.1), "disagree")],
)
def test_the_verdict_does_not_depend_on_units(x_unit, y_unit, shift, other, kind):
    answers = [(a * y_unit + shift, b * y_unit / x_unit) for a, b in ((2, 5), other)]
    assert verdict_on_fit(GROUPS * x_unit, TIED * y_unit + shift, *answers).kind == kind


def test_the_fastest_is_never_a_wrong_one():
    verdict = verdict_on_fit(GROUPS, TIED, (2, 5), (3, 5), (9, 9))
    assert verdict.config_line == 'backend = "b"'
    assert "c is wrong" in verdict.headline
    assert "differ in intercept." in str(verdict)


def test_a_better_objective_that_breaks_a_rule_is_wrong():
    verdict = verdict_on_fit(GROUPS, TIED, (3, 2), (2, 5), constraints="x1 <= 2")
    assert "b is wrong. Its answer breaks a constraint by 3." in verdict.notes


def test_rounding_in_a_perfect_fit_is_no_disagreement():
    line = 0.1 + 0.7 * GROUPS[:, 0]
    assert verdict_on_fit(GROUPS, line, (0.1, 0.7), (0.1 + 1e-15, 0.7)).kind == "same"


@pytest.mark.parametrize(
    ("answers", "kind"),
    [
        (([1], [1], "crashed"), "same"),
        (([1], "timed_out"), "alone"),
        (([1], [2]), "disagree"),
        (([1], "infeasible"), "disagree"),
        (([1], "unbounded"), "disagree"),
        (("infeasible", "unbounded"), "disagree"),
        (("infeasible", "infeasible", "unsupported"), "infeasible"),
        (("unbounded", "unbounded"), "unbounded"),
        (("crashed", "timed_out"), "no_answer"),
    ],
)
def test_kinds_of_verdict(answers, kind):
    x = fc.Variable(integer=True)
    assert judge(ProblemSubject(fc.Problem(x, [x >= 1])), entries(*answers), None).kind == kind
