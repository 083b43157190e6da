"""The families that `loss=` names. All that differs from one to the next is here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from math import inf
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.keywords import (
    NUMBER,
    NUMBERS,
    Keyword,
    keyword,
    keywords_of,
    number,
)
from fitcore.form import losses
from fitcore.form.arrays import Array, Mask, PerRow
from fitcore.form.block import Block, Role
from fitcore.form.design import Design

_HUBER_EFFICIENT = 1.345
"""In normal deviations: with this δ, Huber loss is 95% as efficient as least squares."""


def _expit(scores: Array) -> Array:
    from scipy.special import expit

    return np.asarray(expit(scores))


LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": np.asarray,
    "log": np.exp,
    "logit": _expit,
}
"""The inverse of each. A model file can name these, but can hold no code."""


class RowLoss(NamedTuple):
    """What each row costs: `loss` of sign·score − shift, where the score includes any offset."""

    loss: losses.Loss
    shift: PerRow = 0.0
    sign: PerRow = 1.0


@dataclass(frozen=True)
class Family(ABC):
    """A choice for `loss=`. A subclass is a frozen dataclass, whose fields become keywords."""

    link: ClassVar[str] = "identity"
    """"identity", "log" or "logit": the score is this function of what `predict` gives."""
    needs_classes: ClassVar[bool] = False
    """Whether the target must be two labels, which arrive as −1 and +1."""
    targets: ClassVar[str] = "numbers"
    """What `allows` asks for, in words."""
    is_likelihood: ClassVar[bool] = False
    """Whether the loss is minus a log-likelihood, which then fixes the variance."""
    has_scale: ClassVar[bool] = False
    """Whether errors may be taken to share one variance, to be estimated."""
    has_margin: ClassVar[bool] = False
    """Whether a row can cost nothing though its score is not its target."""
    takes_largest: ClassVar[bool] = False
    """Whether the largest absolute error is minimised, in place of the mean loss."""
    explained: ClassVar[str] = "share of the loss explained"
    """The name of its R²."""

    @abstractmethod
    def rows(self, y: Array) -> RowLoss | Sequence[RowLoss]:
        """The loss of rows with these targets, or several losses to add up."""

    def allows(self, y: Array) -> Mask | bool:
        """Which of these targets are within its range."""
        return True

    def completed(self, robust_scale: Callable[[], float]) -> Self:
        """With any default that depends on the scale of the residuals filled in."""
        return self

    def null_intercept(self, y: Array, shares: PerRow, offset: PerRow) -> float | None:
        """The best intercept with no features, if there is a formula for it."""
        return None

    @property
    def level(self) -> float | None:
        """The quantile that it estimates, if any."""
        return None

    @property
    def levels(self) -> "list[Family] | None":
        """If it stands for a list of quantiles, the family of each."""
        return None

    @property
    def keywords(self) -> list[Keyword]:
        """Those of its fields."""
        return keywords_of(self, all_fields=True)

    @property
    def parameters(self) -> dict[str, Any]:
        """The value of each of its keywords."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name[0] != "_"}

    def mean(self, scores: Array) -> Array:
        """The inverse of the link."""
        return LINKS[self.link](scores)

    def blocks(self, design: Design, y: Array, offset: PerRow, weights: PerRow) -> list[Block]:
        """The weighted sum of the rows' losses."""
        rows, blocks = self.rows(y), []
        for loss, shift, sign in [rows] if isinstance(rows, RowLoss) else rows:
            shift = shift - sign * offset if isinstance(offset, np.ndarray) else shift
            # Row screening knows a design that it has sampled before by its identity.
            signed = (
                design if isinstance(sign, float) and sign == 1.0 else replace(design, scale=sign)
            )
            blocks.append(Block(signed, shift, loss.weighted(weights), Role.DATA))
        return blocks


class Absolute(Family):
    explained = "Koenker–Machado R¹"

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(losses.ABSOLUTE, y)

    @property
    def level(self) -> float:
        return 0.5


def _quantiles(name: str, value: object) -> float | tuple[float, ...]:
    check = number("strictly between 0 and 1", lambda x: 0.0 < x < 1.0)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return float(check(name, value))
    levels = tuple(check(name, one) for one in value)
    if not levels or len(set(levels)) < len(levels):
        raise InputError(f"quantile must list one or more different levels, not {list(levels)}.")
    return levels


@dataclass(frozen=True)
class Quantile(Family):
    quantile: float | tuple[float, ...] = keyword(
        0.5,
        NUMBERS,
        "Q[,Q]",
        "the level or levels of quantile loss (default: 0.5)",
        check=_quantiles,
    )
    explained = Absolute.explained

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(losses.Piecewise(-self.level, 1.0 - self.level), y)

    @property
    def level(self) -> float:
        """Of a list, the first."""
        return self.quantile[0] if isinstance(self.quantile, tuple) else self.quantile

    @property
    def levels(self) -> list[Family] | None:
        return list(map(Quantile, self.quantile)) if isinstance(self.quantile, tuple) else None


class Minimax(Family):
    takes_largest = True

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(losses.ABSOLUTE, y)


class Squared(Family):
    has_scale, explained = True, "R²"

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(losses.HALF_SQUARE, y)

    def null_intercept(self, y: Array, shares: PerRow, offset: PerRow) -> float:
        return float(np.sum(shares * y) - np.sum(shares * offset))


@dataclass(frozen=True)
class Huber(Family):
    delta: Any = keyword(
        None,
        NUMBER,
        "X",
        "where Huber loss turns linear (default: 1.345 times a robust scale of the residuals)",
        check=number("a positive number", lambda x: 0.0 < x < inf),
    )
    has_scale = True

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(losses.huber(self.delta), y)

    def completed(self, robust_scale: Callable[[], float]) -> Self:
        return replace(self, delta=self.delta or _HUBER_EFFICIENT * robust_scale() or 1.0)


_forgiven = number(
    "the error that costs nothing, a number that is at least 0", lambda x: 0 <= x < inf
)


@dataclass(frozen=True)
class EpsilonInsensitive(Family):
    epsilon: Any = keyword(
        None, NUMBER, "X", "the error that epsilon-insensitive loss forgives", check=_forgiven
    )
    has_margin = True

    def rows(self, y: Array) -> list[RowLoss]:
        above = RowLoss(losses.POSITIVE_PART, y + self.epsilon)
        return [above, RowLoss(losses.Piecewise(-1.0, 0.0), y - self.epsilon)]

    def completed(self, robust_scale: Callable[[], float]) -> Self:
        return replace(self, epsilon=_forgiven("epsilon", self.epsilon))  # it has no default


@dataclass(frozen=True)
class Hinge(Family):
    _loss: losses.Loss
    needs_classes = has_margin = True

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(self._loss, -1.0, -y)


class Bernoulli(Family):
    link, explained = "logit", "deviance explained"
    needs_classes = is_likelihood = True

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(losses.Logistic(), 0.0, -y)

    def null_intercept(self, y: Array, shares: PerRow, offset: PerRow) -> float | None:
        mean = np.sum(shares * y)
        return 2.0 * np.arctanh(mean) if abs(mean) < 1.0 and isinstance(offset, float) else None


class Poisson(Family):
    link, explained, is_likelihood = "log", "deviance explained", True
    targets = "counts, which cannot be negative"

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(losses.Exponential(tilt=y))

    def allows(self, y: Array) -> Mask:
        return y >= 0.0


@dataclass(frozen=True)
class OfResidual(Family):
    """A registered loss of y − prediction."""

    _loss: losses.Loss

    def rows(self, y: Array) -> RowLoss:
        return RowLoss(self._loss, -y, -1.0)


@dataclass(frozen=True)
class Unregistered(Family):
    """What a model file says of a family that this process does not know: enough to predict."""

    _link: str
    _parameters: Mapping[str, Any]

    def rows(self, y: Array) -> RowLoss:
        raise InputError("This model's loss is not registered. Call register_loss, then load it.")

    @property
    def link(self) -> str:  # type: ignore[override]
        return self._link

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self._parameters)


BUILT_IN: Mapping[str, Family] = {
    "absolute": Absolute(),
    "quantile": Quantile(),
    "minimax": Minimax(),
    "squared": Squared(),
    "huber": Huber(),
    "epsilon_insensitive": EpsilonInsensitive(),
    "hinge": Hinge(losses.POSITIVE_PART),
    "squared_hinge": Hinge(losses.SQUARED_POSITIVE_PART),
    "logistic": Bernoulli(),
    "poisson": Poisson(),
}
FAMILIES = dict(BUILT_IN)
"""Each with the defaults of its keywords."""


def named_family(name: object) -> Family:
    if isinstance(name, str) and name in FAMILIES:
        return FAMILIES[name]
    raise InputError(
        f"There is no loss {name!r}.{did_you_mean(str(name), FAMILIES)} "
        f"Choose from: {', '.join(FAMILIES)}."
    )
