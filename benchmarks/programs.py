"""Public linear, integer and quadratic programs.

The programs are from Netlib, MIPLIB, and Maros and Mészáros. Each is written with `fc.Problem` and
solved on each backend, with a `time_limit` of 10 s. The time covers describing and solving. It is
the least of four calls, or the only one if that took over 1.5 s. The last column is for quadratic
programs written in CVXPY and solved by Clarabel, with `*` where it misses the optimum by 1e-6.

An answer is **WRONG** if its status is not the known one, if its recomputed objective is off the
known optimum by over 1e-6 of it, if its `bound` is that far above, if it breaks a bound or an
integer at all or a row by 1e-7 of that row's size, or if the call crashes. "Refused" is a
`SolveError` or `UnsupportedError`, such as `native`'s for integers. A call that is still running
5 s past its limit is killed.
"""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from operator import eq, ge, le
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

import fitcore as fc
from benchmarks.harness import Failed, Python, Report, Suite, Table, Target
from benchmarks.harness.race import without_paths
from benchmarks.harness.report import duration
from benchmarks.program_files import Answer, Program, problem_from

BACKENDS = ("auto", "native", "highs", "scip", "pulp", "cvxpy")
SOLVERS = ("highspy", "pyscipopt", "pulp", "cvxpy")
QUICK = ("afiro", "egout", "hs52", "qafiro", "woodinfe")
KINDS = ("solved", "refused", "time limit", "WRONG")
LIMIT, GRACE, QUICK_CALL = 10.0, 5.0, 1.5
PEER = "Clarabel"


class Result(NamedTuple):
    kind: Literal["solved", "refused", "time limit", "WRONG"]
    seconds: float = 0.0
    note: str = ""

    @property
    def cell(self) -> str:
        if self.kind == "time limit":
            return self.note or f"time limit ({duration(self.seconds)})"
        cells = {"solved": duration(self.seconds) + self.note, "WRONG": "**WRONG**"}
        return cells.get(self.kind, self.kind)


Results = Mapping[str, Mapping[str, Result]]
"""By program, then by backend."""


def attempt(program: Program, backend: str) -> Answer:
    problem, point = problem_from(program)
    try:
        solution = problem.solve(backend, time_limit=LIMIT)
    except fc.InfeasibleError:
        return Answer("infeasible")
    except fc.UnboundedError:
        return Answer("unbounded")
    except (fc.SolveError, fc.UnsupportedError):
        return Answer("refused")
    return Answer(solution.status, point(solution), solution.objective, solution.bound)


def with_clarabel(program: Program) -> float:
    """The optimum that it reports, or NaN."""
    import cvxpy as cp

    x, is_equality = cp.Variable(program.cost.size), program.row_lower == program.row_upper
    constraints = []
    for values, limits, relation, where in (
        (lambda rows: program.A[rows] @ x, program.row_lower, eq, is_equality),
        (lambda rows: program.A[rows] @ x, program.row_lower, ge, ~is_equality),
        (lambda rows: program.A[rows] @ x, program.row_upper, le, ~is_equality),
        (x.__getitem__, program.lower, ge, True),
        (x.__getitem__, program.upper, le, True),
    ):
        if (rows := np.isfinite(limits) & where).any():
            constraints.append(relation(values(rows), limits[rows]))
    objective = program.cost @ x + cp.sum_squares(program.F @ x) / 2 + program.constant
    try:
        return float(cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL))
    except cp.SolverError:
        return np.nan


def quickest(runner: Python) -> tuple[float, Any]:
    with runner.started() as calls:
        seconds, answer, _ = calls(1, LIMIT + GRACE)
        if seconds[0] < QUICK_CALL:
            seconds += calls(3, LIMIT + GRACE).seconds
    return min(seconds), answer


def peer_result(program: Program) -> Result:
    seconds, value = quickest(Python(partial(with_clarabel, program), needs=("cvxpy",)))
    is_right = abs(value - program.optimum) <= 1e-6 * max(abs(program.optimum), 1e-3)
    return Result("solved", seconds, "" if is_right else "*")


def warm_up(backend: str) -> None:
    """Load what a first linear and a first quadratic solve would load."""
    x = fc.Variable(3, lower=0)
    rows = sparse.csr_array([[1.0, 2.0, 0.0], [0.0, 1.0, 3.0]]) @ x
    for objective in (x.sum(), fc.square(rows).sum()):
        with suppress(fc.FitcoreError):  # a failure will show in the tables
            fc.Problem(objective, [rows >= 1]).solve(backend)


def result_of(program: Program, backend: str) -> Result:
    runner = Python(
        partial(attempt, program, backend), needs=SOLVERS, prepare=partial(warm_up, backend)
    )
    try:
        seconds, answer = quickest(runner)
    except TimeoutError:
        return Result("time limit", LIMIT + GRACE, "killed")
    except Failed as error:
        return Result("WRONG", note=without_paths(str(error)))
    if answer.status != "refused" and (fault := program.fault_in(answer)):
        return Result("WRONG", seconds, fault)
    if answer.status == "time_limit" or seconds >= LIMIT:
        return Result("time limit", seconds)
    return Result("refused" if answer.status == "refused" else "solved", seconds)


def report(results: Results, kinds: Mapping[str, str], missing: str = "") -> Report:
    tallies = {name: Counter(row[name].kind for row in results.values()) for name in BACKENDS}
    counts = [
        [f"`{name}`", *(str(tally[kind]) for kind in KINDS)] for name, tally in tallies.items()
    ]
    rows = [
        [name, kinds[name], *(row[b].cell if b in row else "" for b in (*BACKENDS, PEER))]
        for name, row in results.items()
    ]
    notes = [
        f"`{backend}` on {name}: `{result.note}`"
        for name, row in results.items()
        for backend, result in row.items()
        if result.kind == "WRONG"
    ]
    header = ["Program", "Kind, rows × variables", *(f"`{name}`" for name in BACKENDS), PEER]
    tables = [
        Table(["Backend", "Solved", "Refused", "Time limit", "WRONG"], counts if results else []),
        Table(header, rows, notes),
    ]
    if missing:
        tables = [Table(["Programs", "Result"], [["All", "missing"]], [missing])]
    wrong = len(notes) if results else None
    solved = 100.0 * tallies["auto"]["solved"] / len(results) if results else None
    among = f" ({tallies['auto']['solved']} of {len(results)})" * bool(results)
    targets = [
        Target("Wrong answers on public programs, all backends", wrong, at_most=0, unit=""),
        Target(f"Public programs that `auto` solves in {LIMIT:g} s{among}", solved, 100, unit="%"),
    ]
    return Report(tables, targets + speed_targets(results))


def speed_targets(results: Results) -> list[Target]:
    rows = [row for row in results.values() if row["auto"].kind == "solved"]
    ratios = [row[PEER].seconds / row["auto"].seconds for row in rows if PEER in row]
    lags = [
        row["auto"].seconds / min(row[b].seconds for b in BACKENDS if row[b].kind == "solved")
        for row in rows
    ]
    mean = geometric_mean(ratios) if ratios else None
    lag = max(lags, default=None)
    return [
        Target("Quadratic programs over CVXPY with Clarabel, geometric mean", mean, 2),
        Target(
            "`auto` against the best named backend on public programs, worst case", lag, at_most=2
        ),
    ]


def run(suite: Suite) -> Report:
    folder = os.environ.get("FITCORE_PROGRAMS")
    paths = sorted(Path(folder).glob("*.npz")) if folder else []
    if not paths:
        return report({}, {}, "Set `FITCORE_PROGRAMS` to the folder that holds the programs.")
    results, kinds = {}, {}
    for path in paths:
        name = path.stem
        if suite.wants(name) and (suite.full or suite.only or name in QUICK):
            print(f"  {name}", file=sys.stderr, flush=True)
            program = Program.read(path)
            results[name] = {backend: result_of(program, backend) for backend in BACKENDS}
            if program.F.shape[0]:
                results[name][PEER] = peer_result(program)
            kinds[name] = str(program)
    return report(results, kinds)
