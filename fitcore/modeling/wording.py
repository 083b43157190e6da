"""Short, readable text for an expression, to name it in messages."""

from typing import TYPE_CHECKING

import numpy as np

from fitcore.escaping import printable
from fitcore.form.arrays import PerRow
from fitcore.form.losses import Loss, Smooth
from fitcore.modeling.terms import ConvexTerm, LinearTerm, everywhere

if TYPE_CHECKING:
    from fitcore.modeling.expression import Expression

_MOST_SHOWN = 4


def describe(expression: "Expression") -> str:
    """Text such as `2*x[0] - abs(y).sum() + 1`, with long sums and arrays cut short."""
    parts = [_scaled(_convex(term), term.scale) for term in expression.convex_terms[:_MOST_SHOWN]]
    parts += [_scaled(_linear(term), term.scale) for term in expression.linear_terms[:_MOST_SHOWN]]
    if len(parts) < len(expression.linear_terms) + len(expression.convex_terms):
        parts.append("...")
    if not parts or not everywhere(expression.constant == 0.0):
        parts.append(_numbers(expression.constant))
    return printable(" + ".join(parts).replace("+ -", "- "))


def _numbers(values: PerRow) -> str:
    if not isinstance(values, np.ndarray):
        return f"{values + 0.0:.12g}"
    shown = [f"{value + 0.0:g}" for value in values[:_MOST_SHOWN]]
    return f"[{', '.join(shown)}{', ...' * (values.size > _MOST_SHOWN)}]"


def _scaled(text: str, scale: PerRow) -> str:
    factor = _numbers(scale)
    return {"1": text, "-1": f"-{text}"}.get(factor, f"{factor}*{text}")


def _linear(term: LinearTerm) -> str:
    variable = term.variable
    if isinstance(term.elements, int):
        return variable.element_name(term.elements)
    text = variable.name
    if term.elements is not variable.elements:
        text += _numbers(term.elements.astype(float))
    if term.matrix is None:
        return text
    if term.is_table:
        return "({}x{} matrix) @ {}".format(*term.matrix.shape, text)
    return (
        f"{text}.sum()" if everywhere(term.matrix == 1.0) else f"{_numbers(term.matrix)} @ {text}"
    )


def _convex(term: ConvexTerm) -> str:
    if term.loss is None:
        return f"max({term.argument})"
    return f"{_loss_name(term.loss)}({term.argument}){'.sum()' * term.is_reduced}"


def _loss_name(loss: Loss) -> str:
    if isinstance(loss, Smooth):
        return getattr(loss, "name", type(loss).__name__)
    if not loss.is_kinked:
        return "square" if everywhere(loss.upper == np.inf) else "huber"
    if everywhere(loss.lower == 0.0):
        return "pos"
    return "abs" if everywhere(loss.lower == -loss.upper) else "pinball"
