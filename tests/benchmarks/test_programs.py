import os
import time
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from benchmarks import programs as section
from benchmarks.harness import Suite
from benchmarks.program_files import Answer, Program, problem_from

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="backends run in forks")

# Minimise x² − 3z + 1 with 0.5 ≤ z − x ≤ 1.5, x + z ≤ 3 and z whole: z = 2, x = 0.5.
SMALL = Program(
    F=sparse.csr_array([[0.0, 2**0.5]]),
    A=sparse.csr_array([[1.0, -1.0], [1.0, 1.0]]),
    cost=np.array([-3.0, 0.0]),
    constant=1.0,
    row_lower=np.array([0.5, -np.inf]),
    row_upper=np.array([1.5, 3.0]),
    lower=np.zeros(2),
    upper=np.array([5.0, np.inf]),
    integer=np.array([True, False]),
    status="optimal",
    optimum=-4.75,
)


def test_a_program_is_written_as_its_formula_says():
    problem, point = problem_from(SMALL)
    solution = problem.solve()
    assert point(solution) == pytest.approx([2.0, 0.5])
    assert solution.objective == pytest.approx(-4.75)


@pytest.mark.parametrize(
    ("status", "x", "objective", "bound", "fault"),
    [
        ("optimal", [2, 0.5], -4.75, -4.75, ""),
        ("time_limit", [1, 0], -2.0, -9.0, ""),
        ("time_limit", [1, 0], -2.0, -3.0, "the bound"),
        ("optimal", [1, 0], -2.0, -9.0, "the objective is -2"),
        ("optimal", [2, 0.5], -5.0, -9.0, "the objective is reported"),
        ("optimal", [2, 0], -5.0, -9.0, "a row"),
        ("optimal", [1, -0.1], -1.99, -9.0, "a bound"),
        ("optimal", [1.5, 0], -3.5, -9.0, "an integer"),
        ("infeasible", None, np.nan, -np.inf, "called infeasible"),
    ],
)
def test_faults(status, x, objective, bound, fault):
    found = SMALL.fault_in(Answer(status, x and np.array(x, float), objective, bound))
    assert found.startswith(fault) and bool(found) == bool(fault)


@needs_fork
def test_each_kind_of_result(monkeypatch):
    monkeypatch.setattr(section, "warm_up", str)
    assert section.result_of(SMALL, "scip").kind == "solved"
    assert section.result_of(SMALL, "native").kind == "refused"
    assert section.result_of(replace(SMALL, optimum=-5.0), "scip").kind == "WRONG"

    monkeypatch.setattr(section, "attempt", lambda *_: time.sleep(60))
    monkeypatch.setattr(section, "GRACE", 0.1 - section.LIMIT)
    assert section.result_of(SMALL, "scip").cell == "killed"


def test_a_wrong_answer_or_a_refusal_misses_its_target():
    row = dict.fromkeys(section.BACKENDS, section.Result("solved", 1.0))
    bad = row | {"auto": section.Result("refused"), "pulp": section.Result("WRONG")}
    for results, verdict in ((row, "yes"), (bad, "**no**")):
        report = section.report({"a": row, "b": results}, {"a": "", "b": ""})
        assert [target.verdict for target in report.targets[:2]] == [verdict] * 2


def test_speed_is_judged_against_the_peer_and_the_best_backend_that_solves():
    row = dict.fromkeys(section.BACKENDS, section.Result("solved", 3.0))
    row |= {"highs": section.Result("solved", 1.0), "scip": section.Result("refused", 0.1)}
    quadratic = row | {section.PEER: section.Result("solved", 12.0)}
    targets = section.speed_targets({"a": row, "b": quadratic})
    assert [target.measured for target in targets] == pytest.approx([4.0, 3.0])


def test_absent_files_are_listed_as_missing(monkeypatch):
    monkeypatch.delenv("FITCORE_PROGRAMS", raising=False)
    report = section.run(Suite())
    assert report.tables[0].rows == [["All", "missing"]]
    assert {target.verdict for target in report.targets} == {"not measured"}


@pytest.mark.parametrize("name", section.QUICK)
def test_auto_solves_the_quick_programs(name, programs):
    program = Program.read(programs / f"{name}.npz")
    assert not program.fault_in(section.attempt(program, "auto"))
