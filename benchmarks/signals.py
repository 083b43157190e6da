"""Signals: problems with as many variables as points.

Each is written with `fc.Problem` and with CVXPY, which calls Clarabel. Both times cover describing
and solving. Memory is the rise in the process's peak resident size during the first call.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

import fitcore as fc

Words = SimpleNamespace
"""How a modelling library spells a variable, a sum of squares and a sum of absolute values."""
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
        return x, words.squares(y - x), [steps @ x >= 0]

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
    from scipy.signal import dlsim

    path = dlsim((motion, push, [[1.0, 0.0]], [[0.0]], 1), random.normal(size=points))[1]
    y = path[:, 0] + random.normal(size=points)
    now, following = (sparse.eye_array(points - 1, points, k=k) for k in (0, 1))
    moves = sparse.kron(following, np.eye(2, 3)) - sparse.kron(now, np.hstack((motion, push)))
    moves = sparse.csr_array(moves)
    moves.eliminate_zeros()

    def model(words: Words) -> tuple[Any, Any, list[Any]]:
        x = words.variable(3 * points)
        return x, 0.1 * words.squares(y - x[::3]) + words.squares(x[2::3]), [moves @ x == 0]

    return model


SIGNALS: dict[str, Callable[[int], Model]] = {
    "Trend filter": lambda n: _filter(_walk(n), 2, 50.0),
    "Trend filter, absolute loss": lambda n: _filter(_walk(n), 2, 50.0, is_robust=True),
    "Total variation": lambda n: _filter(_steps(n), 1, 2.0),
    "Isotonic": lambda n: _shaped(np.log1p(np.arange(n)) + _noise(n), 1),
    "Convex": lambda n: _shaped(np.linspace(-1.0, 1.0, n) ** 2 + 0.1 * _noise(n), 2),
    "Kalman smoothing": _kalman,
}


def with_fitcore(model: Model, backend: str = "auto") -> fc.Solution:
    words = Words(
        variable=fc.Variable, squares=lambda e: fc.square(e).sum(), absolute=lambda e: abs(e).sum()
    )
    return fc.Problem(*model(words)[1:]).solve(backend)


def with_cvxpy(model: Model) -> Any:
    import cvxpy as cp

    words = Words(variable=cp.Variable, squares=cp.sum_squares, absolute=cp.norm1)
    _, objective, constraints = model(words)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(cp.CLARABEL)
    return problem
