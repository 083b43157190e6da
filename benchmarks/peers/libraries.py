"""scikit-learn, statsmodels, ReHLine and SciPy, each with a ladder of tolerances if it has one."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, optimize

from benchmarks.harness import Contestant, Python, contestant
from benchmarks.objectives import Objective
from benchmarks.problems import Data
from fitcore.form.arrays import Array

CONSTANT = 3.0
"""liblinear and ReHLine penalise the intercept. A larger constant column makes that negligible."""
ITERATIONS = 10**6


def ladder(
    name: str, module: str, solve: Callable[[float], Any], powers: Iterable[int]
) -> Contestant:
    """A contestant that tries the tolerance 10⁻ᵏ for each k in turn."""
    rungs = {f"tolerance 1e-{k}": Python(partial(solve, 10.0**-k), needs=(module,)) for k in powers}
    return Contestant(name, rungs)


def estimated(estimator: Any, data: Data) -> Array:
    estimator.fit(*data)
    coef = np.ravel(estimator.coef_)
    has_intercept = getattr(estimator, "fit_intercept", True)
    return np.append(estimator.intercept_, coef) if has_intercept else coef


def liblinear(data: Data, objective: Objective) -> Contestant:
    def solve(tolerance: float) -> Array:
        from sklearn.svm import LinearSVC

        machine = LinearSVC(
            loss="hinge",
            C=1.0 / (objective.l2 * data.y.size),
            fit_intercept=objective.intercept,
            intercept_scaling=CONSTANT,
            tol=tolerance,
            max_iter=ITERATIONS,
            random_state=0,
        )
        return estimated(machine, data)

    return ladder("liblinear", "sklearn.svm", solve, range(7))


def libsvm(data: Data, objective: Objective) -> Contestant:
    def solve(tolerance: float) -> Array:
        from sklearn.svm import SVC

        C = 1.0 / (objective.l2 * data.y.size)
        return estimated(SVC(kernel="linear", C=C, tol=tolerance), data)

    return ladder("libsvm", "sklearn.svm", solve, range(1, 6))


def quantile_regressor(data: Data) -> Contestant:
    def solve() -> Array:
        from sklearn.linear_model import QuantileRegressor

        return estimated(QuantileRegressor(alpha=0.0, solver="highs-ipm"), data)

    return contestant("scikit-learn", Python(solve, needs=("sklearn.linear_model",)))


def statsmodels(data: Data) -> Contestant:
    design = data.with_constant()

    def solve(tolerance: float) -> Any:
        from statsmodels.regression.quantile_regression import QuantReg

        return QuantReg(data.y, design).fit(p_tol=tolerance, max_iter=ITERATIONS).params

    return ladder("statsmodels", "statsmodels.regression.quantile_regression", solve, (2, 4, 6))


def rehline(data: Data, objective: Objective) -> Contestant:
    """Hinge or Huber loss with a ridge penalty, and perhaps non-negative coefficients."""
    design = data.with_constant(CONSTANT) if objective.intercept else data.X
    loss = {"name": objective.loss} | ({"tau": objective.delta} if objective.delta else {})

    def solve(tolerance: float) -> Any:
        from rehline import plqERM_Ridge

        model = plqERM_Ridge(
            loss=loss,
            constraint=[{"name": "nonnegative"}] if objective.rule else [],
            C=1.0 / (objective.l2 * data.y.size),
            tol=tolerance,
            max_iter=ITERATIONS,
        )
        coef = model.fit(design, data.y).coef_
        return np.append(CONSTANT * coef[0], coef[1:]) if objective.intercept else coef

    return ladder("ReHLine", "rehline", solve, range(3, 9))


def lbfgs(data: Data, objective: Objective) -> Contestant:
    """Huber loss with its gradient written out."""
    (X, y), delta, l2 = data, objective.delta or np.inf, objective.l2

    def value_and_gradient(parameters: Array) -> tuple[float, Array]:
        coef = parameters[1:]
        residual = X @ coef + parameters[0] - y
        slope = residual.clip(-delta, delta)
        value = (slope @ residual - slope @ slope / 2) / y.size + l2 / 2 * coef @ coef
        return value, np.append(slope.mean(), slope @ X / y.size + l2 * coef)

    def solve(tolerance: float) -> Any:
        start, options = np.zeros(X.shape[1] + 1), {"gtol": tolerance, "ftol": 0.0}
        return optimize.minimize(
            value_and_gradient, start, jac=True, method="L-BFGS-B", options=options
        ).x

    return ladder("SciPy L-BFGS-B", "scipy.optimize", solve, range(2, 9))


def nnls(data: Data) -> list[Contestant]:
    """Non-negative least squares: on the rows, and on the Cholesky factor of their Gram matrix."""
    X, y = data

    def compressed() -> Any:
        factor = linalg.cholesky(X.T @ X)
        return optimize.nnls(factor, linalg.solve_triangular(factor, y @ X, trans="T"))[0]

    return [
        contestant("SciPy nnls", Python(lambda: optimize.nnls(X, y)[0])),
        contestant("SciPy nnls on X'X", Python(compressed)),
    ]


def linprog(data: Data, objective: Objective) -> list[Contestant]:
    """The dual program, which is far quicker than the primal. Its prices are the coefficients."""
    X, y = data

    def minimax(method: str) -> Any:
        transposed = data.with_constant().T
        rows = np.vstack((np.hstack((transposed, -transposed)), np.ones(2 * y.size)))
        limits = np.append(np.zeros(len(transposed)), 1.0)
        result = optimize.linprog(np.append(-y, y), A_eq=rows, b_eq=limits, method=method)
        return -result.eqlin.marginals[:-1]

    def absolute_on_simplex(method: str) -> Any:
        rows = np.column_stack((X.T, -np.ones(X.shape[1])))
        bounds = np.outer(np.append(np.ones(y.size), np.inf), (-1.0, 1.0))
        result = optimize.linprog(
            np.append(-y, 1.0), rows, np.zeros(len(rows)), bounds=bounds, method=method
        )
        return -result.ineqlin.marginals

    solve = minimax if objective.loss == "minimax" else absolute_on_simplex
    methods = {"SciPy simplex": "highs-ds", "SciPy interior point": "highs-ipm"}
    return [contestant(name, Python(partial(solve, methods[name]))) for name in methods]
