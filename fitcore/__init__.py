"""Fit models by optimisation: describe a fit once, solve it on any backend, get a certificate."""

from fitcore.errors import (
    FitcoreError,
    FitcoreWarning,
    InfeasibleError,
    InputError,
    SolveError,
    UnboundedError,
    UnsupportedError,
)
from fitcore.model.constraint import Constraint
from fitcore.model.expression import Expression
from fitcore.model.functions import apply_loss, exp, huber, logistic, pinball, pos, square
from fitcore.model.problem import Problem
from fitcore.model.solution import Solution
from fitcore.model.variable import Variable

__all__ = [
    "Constraint",
    "Expression",
    "FitcoreError",
    "FitcoreWarning",
    "InfeasibleError",
    "InputError",
    "Problem",
    "Solution",
    "SolveError",
    "UnboundedError",
    "UnsupportedError",
    "Variable",
    "apply_loss",
    "exp",
    "huber",
    "logistic",
    "pinball",
    "pos",
    "square",
]
