"""Fit models by optimisation: describe a fit once, solve it on any backend, get a certificate."""

from importlib import import_module
from typing import TYPE_CHECKING

from fitcore.certify.certificate import Certificate
from fitcore.errors import (
    FitcoreError,
    FitcoreWarning,
    InfeasibleError,
    InputError,
    SolveError,
    UnboundedError,
    UnsupportedError,
    WrongAnswerError,
)
from fitcore.fitting.families import Family, RowLoss
from fitcore.fitting.fit import fit
from fitcore.fitting.model import Model, load
from fitcore.fitting.options import register_loss
from fitcore.solve.registry import register_backend
from fitcore.solve.result import Route

if TYPE_CHECKING:
    from fitcore.comparing.compare import compare
    from fitcore.data.reading.files import read_table
    from fitcore.fitting.cross_validation import CrossValidation
    from fitcore.fitting.inference.hypotheses import WaldTest
    from fitcore.fitting.inference.inference import Inference
    from fitcore.fitting.path import Path, path
    from fitcore.fitting.side_by_side import ModelTable, table
    from fitcore.fitting.summary import Summary
    from fitcore.modeling.atoms import (
        Variable,
        apply_loss,
        exp,
        huber,
        logistic,
        pinball,
        pos,
        square,
    )
    from fitcore.modeling.expression import Constraint, Expression
    from fitcore.modeling.problem import Problem, Solution

__all__ = [
    "Certificate",
    "Constraint",
    "CrossValidation",
    "Expression",
    "Family",
    "FitcoreError",
    "FitcoreWarning",
    "InfeasibleError",
    "Inference",
    "InputError",
    "Model",
    "ModelTable",
    "Path",
    "Problem",
    "Route",
    "RowLoss",
    "Solution",
    "SolveError",
    "Summary",
    "UnboundedError",
    "UnsupportedError",
    "Variable",
    "WaldTest",
    "WrongAnswerError",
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
    "table",
]

# What a plain `fit` does not need is imported when it is first asked for.
_LATER = {
    "fitcore.data.reading.files": ("read_table",),
    "fitcore.fitting.inference.hypotheses": ("WaldTest",),
    "fitcore.fitting.inference.inference": ("Inference",),
    "fitcore.fitting.path": ("Path", "path"),
    "fitcore.fitting.side_by_side": ("ModelTable", "table"),
    "fitcore.fitting.summary": ("Summary",),
    "fitcore.fitting.cross_validation": ("CrossValidation",),
    "fitcore.modeling.expression": ("Constraint", "Expression"),
    "fitcore.modeling.atoms": (
        "Variable",
        "apply_loss",
        "exp",
        "huber",
        "logistic",
        "pinball",
        "pos",
        "square",
    ),
    "fitcore.modeling.problem": ("Problem", "Solution"),
    "fitcore.comparing.compare": ("compare",),
}

if not TYPE_CHECKING:  # a type checker would take this to mean that every name exists

    def __getattr__(name: str) -> object:
        for module, names in _LATER.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
