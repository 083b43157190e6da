"""Fit models by optimisation: describe a fit once, solve it on any backend, get a certificate."""

from fitcore.certify.certificate import Certificate
from fitcore.data import read_table
from fitcore.errors import (
    FitcoreError,
    FitcoreWarning,
    InfeasibleError,
    InputError,
    SolveError,
    UnboundedError,
    UnsupportedError,
)
from fitcore.fitting.fit import fit
from fitcore.fitting.inference import Inference
from fitcore.fitting.losses import register_loss
from fitcore.fitting.model import Model
from fitcore.fitting.model_file import load
from fitcore.fitting.path import Path, path
from fitcore.fitting.summary import Summary
from fitcore.fitting.validation import CrossValidation
from fitcore.model.constraint import Constraint
from fitcore.model.expression import Expression
from fitcore.model.functions import apply_loss, exp, huber, logistic, pinball, pos, square
from fitcore.model.problem import Problem
from fitcore.model.solution import Solution
from fitcore.model.variable import Variable
from fitcore.report.compare import compare
from fitcore.solve import Route
from fitcore.solve.registry import register_backend

__all__ = [
    "Certificate",
    "Constraint",
    "CrossValidation",
    "Expression",
    "FitcoreError",
    "FitcoreWarning",
    "InfeasibleError",
    "Inference",
    "InputError",
    "Model",
    "Path",
    "Problem",
    "Route",
    "Solution",
    "SolveError",
    "Summary",
    "UnboundedError",
    "UnsupportedError",
    "Variable",
    "apply_loss",
    "compare",
    "exp",
    "fit",
    "huber",
    "load",
    "logistic",
    "path",
    "pinball",
    "pos",
    "read_table",
    "register_backend",
    "register_loss",
    "square",
]
