"""An `fc.Problem`, and the same problem over the rationals."""

import warnings
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

import fitcore as fc
from tests.exact.judge import Answer
from tests.exact.model import Model
from tests.exact.terms import ZERO, Term, between, exact, loss

ALLOWED_EXCESS = {"<=": (-inf, 0), ">=": (0, inf), "==": (0, 0)}


class Rows(NamedTuple):
    """A·x `relation` b."""

    A: np.ndarray
    relation: str
    b: np.ndarray

    def constraint(self, left):
        if self.relation == "==":
            return left == self.b
        return left <= self.b if self.relation == "<=" else left >= self.b


class Loss(NamedTuple):
    """Σ weights·|A·x − b|, the same of squares, or the largest. With no A, it is of x itself."""

    name: str
    A: np.ndarray | None = None
    b: np.ndarray | None = None
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Program:
    """Minimise cost·x + constant + the losses. The first `whole` variables are integers."""

    story: str
    lower: np.ndarray
    upper: np.ndarray
    rows: tuple[Rows, ...] = ()
    cost: np.ndarray | None = None
    losses: tuple[Loss, ...] = ()
    constant: float = 0.0
    whole: int = 0

    is_lopsided = False
    may_size_its_rounding = True

    def __str__(self):
        parts = ["linear"] * (self.cost is not None) + [each.name for each in self.losses]
        words = [self.story, " + ".join(parts), f"{self.lower.size} variables"]
        words += [f"{self.whole} whole"] * bool(self.whole)
        words += [f"{rows.b.size} rows {rows.relation}" for rows in self.rows]
        return ", ".join(words + [f"constant {self.constant:.0e}"] * bool(self.constant))

    def problem(self):
        """The problem, and its variables: the integers, then the others."""
        parts = {"whole": slice(0, self.whole), "x": slice(self.whole, None)}
        variables = [
            (
                fc.Variable(
                    size, name, lower=self.lower[at], upper=self.upper[at], integer=name == "whole"
                ),
                at,
            )
            for name, at in parts.items()
            if (size := self.lower[at].size)
        ]

        def times(A):
            first, *rest = (A[..., at] @ variable for variable, at in variables)
            return sum(rest, first)

        objective = self.constant if self.cost is None else times(self.cost) + self.constant
        for name, A, b, weights in self.losses:
            inner = variables[0][0] if A is None else times(A) - b
            values = fc.square(inner) if name == "squared" else abs(inner)
            if name == "minimax":
                objective = objective + values.max()
            else:
                objective = objective + (values.sum() if weights is None else weights @ values)
        constraints = [rows.constraint(times(rows.A)) for rows in self.rows]
        return fc.Problem(objective, constraints), [variable for variable, _ in variables]

    def solve(self, backend, **keywords):
        return self.problem()[0].solve(backend, **keywords)

    def answer(self, backend):
        problem, variables = self.problem()
        with warnings.catch_warnings(action="ignore"):
            solution = problem.solve(backend)
        x = np.concatenate([solution[variable] for variable in variables]).tolist()
        return Answer(solution.status, x, solution.objective, float(solution.bound))

    def is_beyond(self, backend):
        return bool(self.whole) and backend == "native"

    def without(self, dropped):
        return None

    def tolerance(self, best):
        """1e-7 of what the variables can move, and under 1 if only whole objectives can occur."""
        model = self.model
        movable = abs(best.value - exact(self.constant))
        if self.whole and np.isfinite([self.lower, self.upper]).all():
            floor = sum(term.least(*_reach(term, model)) for term in model.costs)
            floor += max((term.least(*_reach(term, model)) for term in model.peaks), default=ZERO)
            movable = min(movable, best.value - floor)
        numbers = [self.cost, *(array for each in self.losses for array in each[1:])]
        is_whole = all(not np.any(array % 1) for array in numbers if array is not None)
        if is_whole and self.whole == self.lower.size:
            return min(movable / 10**7, Fraction(1, 2))
        return movable / 10**7

    @cached_property
    def model(self):
        size = self.lower.size
        costs = [Term.of(() if self.cost is None else self.cost, self.constant, loss("linear"))]
        peaks = []
        for name, A, b, weights in self.losses:
            A, b = (np.eye(size), np.zeros(size)) if A is None else (A, b)
            weights = np.ones(len(b)) if weights is None else weights
            for row, side, weight in zip(A, b, weights, strict=True):
                pieces = loss(name, 2 * weight) if name == "squared" else loss("absolute", weight)
                (peaks if name == "minimax" else costs).append(Term.of(row, -side, pieces))
        rows = [
            Term.of(row, -side, between(*ALLOWED_EXCESS[relation]))
            for A, relation, b in self.rows
            for row, side in zip(A, b, strict=True)
        ]
        lower, upper = list(map(exact, self.lower)), list(map(exact, self.upper))
        return Model(lower, upper, costs, rows, peaks, tuple(range(self.whole)))


def _reach(term, model):
    """The least and greatest z within the bounds."""
    ends = [(a * model.lower[j], a * model.upper[j]) for j, a in term.row.items()]
    return sum(map(min, ends), term.offset), sum(map(max, ends), term.offset)
