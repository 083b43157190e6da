"""Signals: problems with as many variables as points.

Each is written with `fc.Problem` and with CVXPY, which calls Clarabel. Both times cover describing
and solving. Clarabel counts at its default accuracy, whatever its excess. Where its point breaks a
constraint by more than rounding, its objective is left out of the comparison. Memory is the rise in
the process's peak resident size during the first call.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.signal import lfilter

import fitcore as fc
from benchmarks.harness import (
    ANY_ACCURACY,
    Case,
    Failed,
    Python,
    Report,
    Suite,
    Table,
    Target,
    contestant,
    race_table,
    speedup_target,
)

Words = SimpleNamespace
"""How a library spells a variable, the sums of squares and of absolute values, and two rules."""
Model = Callable[[Words], tuple[Any, Any, list[Any]]]
"""Gives the variable, the objective and the constraints."""


def differences(points: int, order: int) -> sparse.csr_array:
    steps = sparse.eye_array(points, format="csr")
    for _ in range(order):
        steps = steps[1:] - steps[:-1]
    return steps


def _filter(y: np.ndarray, order: int, penalty: float, *, is_robust: bool = False) -> Model:
    steps = differences(y.size, order)

    def model(words: Words) -> tuple[Any, Any, list[Any]]:
        x = words.variable(y.size)
        loss = words.absolute(y - x) if is_robust else 0.5 * words.squares(y - x)
        return x, loss + penalty * words.absolute(steps @ x), []

    return model


def _shaped(y: np.ndarray, order: int) -> Model:
    steps = differences(y.size, order)

    def model(words: Words) -> tuple[Any, Any, list[Any]]:
        x = words.variable(y.size)
        return x, words.squares(y - x), [words.nonnegative(steps @ x)]

    return model


def _walk(points: int) -> np.ndarray:
    return 7.0 + np.cumsum(0.012 * np.random.default_rng(0).normal(size=points))


def _noise(points: int) -> np.ndarray:
    return np.random.default_rng(1).normal(size=points)


def _steps(points: int) -> np.ndarray:
    levels = np.random.default_rng(2).normal(size=points // 100)
    return levels.repeat(100) + 0.2 * _noise(points)


def _kalman(points: int) -> Model:
    """A position and a velocity, pushed by an unknown force and seen through noise."""
    random, step = np.random.default_rng(3), 0.05
    motion, push = np.array([[1.0, step], [0.0, 0.995]]), np.array([[step**2 / 2], [step]])
    force = random.normal(size=points)
    velocity = lfilter([0.0, step], [1.0, -motion[1, 1]], force)
    y = np.cumsum(step * velocity + push[0] * force) + random.normal(size=points)
    now, following = (sparse.eye_array(points - 1, points, k=k) for k in (0, 1))
    moves = sparse.kron(following, np.eye(2, 3)) - sparse.kron(now, np.hstack((motion, push)))
    moves = sparse.csr_array(moves)
    moves.eliminate_zeros()

    def model(words: Words) -> tuple[Any, Any, list[Any]]:
        x = words.variable(3 * points)
        return x, 0.1 * words.squares(y - x[::3]) + words.squares(x[2::3]), [words.zero(moves @ x)]

    return model


SIGNALS: dict[str, Callable[[int], Model]] = {
    "Trend filter": lambda n: _filter(_walk(n), 2, 50.0),
    "Trend filter, absolute loss": lambda n: _filter(_walk(n), 2, 50.0, is_robust=True),
    "Total variation": lambda n: _filter(_steps(n), 1, 2.0),
    "Isotonic": lambda n: _shaped(np.log1p(np.arange(n)) + _noise(n), 1),
    "Convex": lambda n: _shaped(np.linspace(-1.0, 1.0, n) ** 2 + 0.1 * _noise(n), 2),
    "Kalman smoothing": _kalman,
}


_RULES = {"nonnegative": lambda e: e >= 0, "zero": lambda e: e == 0}


def with_fitcore(model: Model, backend: str = "auto") -> tuple[fc.Solution, np.ndarray]:
    sums = {"squares": lambda e: fc.square(e).sum(), "absolute": lambda e: abs(e).sum()}
    x, objective, constraints = model(Words(variable=fc.Variable, **sums, **_RULES))
    solution = fc.Problem(objective, constraints).solve(backend)
    return solution, solution[x]


def with_cvxpy(model: Model) -> tuple[float, np.ndarray]:
    import cvxpy as cp

    words = Words(variable=cp.Variable, squares=cp.sum_squares, absolute=cp.norm1, **_RULES)
    x, objective, constraints = model(words)
    return cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL), x.value


def objective_at(model: Model, x: np.ndarray) -> list[float]:
    """Empty if x breaks a constraint."""
    rounding = 1e-12 * np.abs(x).max()
    words = Words(
        variable=lambda _: x,
        squares=lambda e: e @ e,
        absolute=lambda e: np.abs(e).sum(),
        nonnegative=lambda e: e.min() >= -rounding,
        zero=lambda e: np.abs(e).max() <= rounding,
    )
    _, objective, holds = model(words)
    return [objective] * all(holds)


def case(name: str, points: int) -> Case:
    model, small = SIGNALS[name](points), SIGNALS[name](1000)

    def feasible(answer: tuple[Any, np.ndarray]) -> np.ndarray:
        if not objective_at(model, answer[1]):
            raise Failed("the point breaks a constraint")
        return answer[1]

    ours = Python(partial(with_fitcore, model), feasible, prepare=partial(with_fitcore, small))
    peer = Python(partial(with_cvxpy, model), itemgetter(1), ("cvxpy",), partial(with_cvxpy, small))
    peers = [contestant("CVXPY", peer)]
    return Case(
        contestant("fitcore", ours), peers, partial(objective_at, model), 45.0, ANY_ACCURACY
    )


def run(suite: Suite) -> Report:
    sizes = suite.pick([10**3, 10**4], [10**3, 10**4, 10**5, 10**6])
    races, rows, growth = [], [], []
    for name in SIGNALS:
        own = suite.run({f"{name}, {n:,}": partial(case, name, n) for n in sizes})
        races += own
        if len(own) == len(sizes) and all(race.ours.status == "finished" for race in own):
            each = [
                (1e6 * race.ours.seconds / n, (race.ours.peak_bytes or 0) / n)
                for race, n in zip(own[-2:], sizes[-2:], strict=True)
            ]
            rows.append([name, *(f"{time:.2f} µs, {memory:,.0f} B" for time, memory in each)])
            growth += [after / before for before, after in zip(*each, strict=True) if before]
    claim = "Signals over CVXPY with Clarabel"
    targets = [
        speedup_target(f"{claim}, geometric mean", races, 10, "mean"),
        speedup_target(f"{claim}, worst case", races, 3),
        Target(
            f"Time or memory a point of a signal, {sizes[-1]:,} against {sizes[-2]:,}",
            max(growth, default=None),
            at_most=2,
        ),
    ]
    header = ["Time and memory a point", *(f"{n:,}" for n in sizes[-2:])]
    return Report([race_table(races), Table(header, rows)], targets)
