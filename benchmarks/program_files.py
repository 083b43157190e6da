"""Programs with known answers, kept as `.npz` files:

    minimise ½‖F·x‖² + cost·x + constant
    subject to row_lower ≤ A·x ≤ row_upper, lower ≤ x ≤ upper, x[integer] whole

F and A are in CSR form (`F_data`, `F_indices`, `F_indptr`, and so for A). `status` is "optimal",
"infeasible" or "unbounded", and `optimum` is known to about 8 digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

import fitcore as fc

ACCURACY, ROW_ACCURACY = 1e-6, 1e-7


class Answer(NamedTuple):
    status: str
    x: np.ndarray | None = None
    objective: float = np.nan
    bound: float = -np.inf


@dataclass(frozen=True)
class Program:
    F: sparse.csr_array
    A: sparse.csr_array
    cost: np.ndarray
    constant: float
    row_lower: np.ndarray
    row_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    integer: np.ndarray
    status: str
    optimum: float

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        with np.load(path) as file:
            fields = {name: array if array.ndim else array.item() for name, array in file.items()}
        for name in "FA":
            parts = tuple(fields.pop(f"{name}_{part}") for part in ("data", "indices", "indptr"))
            fields[name] = sparse.csr_array(parts, (parts[2].size - 1, fields["cost"].size))
        return cls(**fields)

    def __str__(self) -> str:
        kind = "MI" * bool(self.integer.any()) + ("QP" if self.F.shape[0] else "LP")
        status = "" if self.status == "optimal" else f", {self.status}"
        return "{}, {:,} × {:,}{}".format(kind, *self.A.shape, status)

    def fault_in(self, answer: Answer) -> str:
        """What is wrong with an answer, or nothing. An unproved point need only be honest."""
        is_unproved = answer.status == "time_limit" and self.status != "infeasible"
        if answer.status != self.status and not is_unproved:
            return f"called {answer.status}, but is {self.status}"
        if (x := answer.x) is None:
            return ""
        if not np.all((self.lower <= x) & (x <= self.upper)):
            return "a bound is broken"
        if np.any(x[self.integer] % 1):
            return "an integer is not whole"
        rows = self.A @ x
        misses = np.maximum(self.row_lower - rows, rows - self.row_upper)
        if not (miss := np.max(misses / (1 + abs(self.A) @ abs(x)), initial=0.0)) <= ROW_ACCURACY:
            return f"a row is broken by {miss:.1e} of its size"

        value = 0.5 * np.sum((self.F @ x) ** 2) + self.cost @ x + self.constant
        optimum = self.optimum if self.status == "optimal" else -np.inf
        floor = 1e-9 * (1 + abs(self.constant))  # for an optimum of 0
        slack = ACCURACY * abs(value) + floor
        if not abs(answer.objective - value) <= slack:
            return f"the objective is reported as {answer.objective:.10g}, but is {value:.10g}"
        if value < optimum - slack or (answer.status == "optimal" and value > optimum + slack):
            return f"the objective is {value:.10g}, but the optimum is {optimum:.10g}"
        if not answer.bound <= optimum + ACCURACY * abs(np.nan_to_num(self.optimum)) + floor:
            return f"the bound {answer.bound:.10g} is above the optimum {optimum:.10g}"
        return ""


def problem_from(
    source: Program | str | PathLike[str],
) -> tuple[fc.Problem, Callable[[fc.Solution], np.ndarray]]:
    """A program or its file as a user would write it, and a function from its solution to x."""
    program = source if isinstance(source, Program) else Program.read(source)
    lower, upper = program.lower, program.upper
    variables = [
        (
            fc.Variable(int(at.sum()), name, lower=lower[at], upper=upper[at], integer=name == "z"),
            at,
        )
        for name, at in (("x", ~program.integer), ("z", program.integer))
        if at.any()
    ]

    def times(matrix: sparse.csr_array) -> fc.Expression:
        first, *rest = (matrix[:, at] @ variable for variable, at in variables)
        return sum(rest, first)

    objective = sum(program.cost[at] @ variable for variable, at in variables) + program.constant
    if program.F.shape[0]:
        objective = objective + 0.5 * fc.square(times(program.F)).sum()
    A, low, high = program.A, program.row_lower, program.row_upper
    equal = low == high
    constraints = []
    if equal.any():
        constraints.append(times(A[equal]) == low[equal])
    if (rows := ~equal & np.isfinite(low)).any():
        constraints.append(times(A[rows]) >= low[rows])
    if (rows := ~equal & np.isfinite(high)).any():
        constraints.append(times(A[rows]) <= high[rows])

    def point(solution: fc.Solution) -> np.ndarray:
        x = np.empty(program.cost.size)
        for variable, at in variables:
            x[at] = solution[variable]
        return x

    return fc.Problem(objective, constraints), point
