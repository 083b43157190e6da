"""The losses that `loss=` names, each as blocks of rows over the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fitcore.errors import InputError, did_you_mean
from fitcore.form import losses
from fitcore.form.arrays import Array, PerRow
from fitcore.form.block import Block
from fitcore.form.design import Design

Rows = Callable[[Design, Array, PerRow, float], list[Block]]
"""From the design, the target, the offset and the loss's parameter, to blocks of unit weight."""


@dataclass(frozen=True, slots=True)
class NamedLoss:
    rows: Rows
    parameter: str | None = None
    """The keyword that it takes."""
    needs_classes: bool = False


def _less(target: Array, offset: PerRow) -> Array:
    return target if isinstance(offset, float) else target - offset


def _of_error(loss: Callable[[float], losses.Loss], parameter: str | None = None) -> NamedLoss:
    """A loss of prediction − y, which is minus the residual."""
    return NamedLoss(
        lambda design, y, offset, value: [Block(design, _less(y, offset), loss(value))], parameter
    )


def _of_shortfall(loss: losses.Loss, margin: float) -> NamedLoss:
    """A loss of margin − sign·prediction."""

    def rows(design: Design, signs: Array, offset: PerRow, _: float) -> list[Block]:
        shift = -margin if isinstance(offset, float) else signs * offset - margin
        return [Block(replace(design, scale=-signs), shift, loss)]

    return NamedLoss(rows, needs_classes=True)


def _tube(design: Design, y: Array, offset: PerRow, epsilon: float) -> list[Block]:
    target = _less(y, offset)
    return [
        Block(design, target + epsilon, losses.POSITIVE_PART),
        Block(design, target - epsilon, losses.Piecewise(-1.0, 0.0)),
    ]


def _poisson(design: Design, counts: Array, offset: PerRow, _: float) -> list[Block]:
    return [Block(design, -offset, losses.Exponential(tilt=counts))]


LOSSES: dict[str, NamedLoss] = {
    "absolute": _of_error(lambda _: losses.ABSOLUTE),
    "quantile": _of_error(lambda level: losses.Piecewise(-level, 1.0 - level), "quantile"),
    # The rows whose largest, in place of their mean, is minimised.
    "minimax": _of_error(lambda _: losses.ABSOLUTE),
    "squared": _of_error(lambda _: losses.HALF_SQUARE),
    "huber": _of_error(losses.huber, "delta"),
    "epsilon_insensitive": NamedLoss(_tube, "epsilon"),
    "hinge": _of_shortfall(losses.POSITIVE_PART, 1.0),
    "squared_hinge": _of_shortfall(losses.SQUARED_POSITIVE_PART, 1.0),
    "logistic": _of_shortfall(losses.Logistic(), 0.0),
    "poisson": NamedLoss(_poisson),
}
_BUILT_IN = frozenset(LOSSES)


def register_loss(name: str, loss: losses.Loss) -> None:
    """Make a loss of the residual, y − prediction, available as `loss=name`."""
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in loss. Choose another name.")
    LOSSES[name] = NamedLoss(
        lambda design, y, offset, _: [Block(replace(design, scale=-1.0), -_less(y, offset), loss)]
    )


def named_loss(name: object) -> NamedLoss:
    if isinstance(name, str) and name in LOSSES:
        return LOSSES[name]
    raise InputError(
        f"There is no loss {name!r}.{did_you_mean(str(name), LOSSES)} "
        f"Choose from: {', '.join(LOSSES)}."
    )
