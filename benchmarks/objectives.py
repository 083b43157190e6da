"""What is minimised, written out in NumPy so that no contestant judges its own answer."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from benchmarks.problems import Data
from fitcore.form.arrays import Array

FEASIBILITY = 1e-6
RULES = {"": [], "nonnegative": ["coef >= 0"], "simplex": ["coef >= 0", "sum(coef) == 1"]}


@dataclass(frozen=True)
class Objective:
    """Mean loss + l1·Σ|coef| + (l2/2)·Σcoef², under a rule."""

    loss: str = "absolute"
    quantile: float | None = None
    delta: float | None = None
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True
    rule: Literal["", "nonnegative", "simplex"] = ""
    max_features: int | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The same problem, as `fitcore.fit` takes it."""
        given = {key: value for key, value in vars(self).items() if value and key != "rule"}
        rules = {"constraints": RULES[self.rule]} if self.rule else {}
        return given | rules | {"intercept": self.intercept}

    def at(self, data: Data, parameters: Array) -> float:
        """The objective at the intercept, if there is one, followed by the coefficients."""
        intercept = parameters[0] if self.intercept else 0.0
        given = np.asarray(parameters[int(self.intercept) :])
        # An answer that bends a rule within tolerance is moved onto it, so that it gains nothing.
        coef = np.maximum(given, 0.0) if self.rule else given
        if self.rule == "simplex":
            coef = coef / coef.sum()
        is_too_dense = np.count_nonzero(coef) > (self.max_features or coef.size)
        if is_too_dense or abs(coef - given).max() > FEASIBILITY:
            return np.inf
        penalty = self.l1 * abs(coef).sum() + self.l2 / 2 * coef @ coef
        return float(self._loss(data.y, data.X @ coef + intercept) + penalty)

    def _loss(self, y: Array, prediction: Array) -> Any:
        residual = y - prediction
        match self.loss:
            case "absolute":
                return abs(residual).mean()
            case "quantile" if self.quantile:
                return (residual * (self.quantile - (residual < 0.0))).mean()
            case "minimax":
                return abs(residual).max()
            case "squared":
                return (residual**2).mean() / 2
            case "huber" if self.delta:
                slope = residual.clip(-self.delta, self.delta)
                return (slope * (residual - slope / 2)).mean()
            case "hinge":
                return np.maximum(1.0 - y * prediction, 0.0).mean()
            case "logistic":
                return np.logaddexp(0.0, -y * prediction).mean()
        raise NotImplementedError(self.loss)


def along(objectives: list[Objective], data: Data, parameters: Array) -> list[float]:
    """Each objective at its own row of `parameters`. An answer with too few rows is an error."""
    rows = np.reshape(parameters, (len(objectives), data.X.shape[1] + 1))
    return [objective.at(data, row) for objective, row in zip(objectives, rows, strict=True)]
