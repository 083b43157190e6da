"""Whether a target is a quantity or one of two classes, and its coding as numbers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fitcore.data.columns import Place
from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.losses import LOSSES
from fitcore.fitting.options import Options
from fitcore.form.arrays import Array


class Classes(NamedTuple):
    """The labels that are coded −1 and +1."""

    negative: Any
    positive: Any

    def signs(self, labels: NDArray[Any]) -> Array:
        is_positive = labels == self.positive
        is_known = is_positive | (labels == self.negative)
        if not is_known.all():
            raise InputError(
                f"The target has the label {labels[~is_known].tolist()[0]!r}, but the model's "
                f"classes are {self.negative!r} and {self.positive!r}."
            )
        return np.asarray(2.0 * is_positive - 1.0)

    def labels(self, scores: Array) -> NDArray[Any]:
        is_alike = type(self.negative) is type(self.positive) and np.isscalar(self.positive)
        choices = np.array(self) if is_alike else np.fromiter(self, object)
        return choices[(scores >= 0.0).astype(np.intp)]


def classes_of(target: NDArray[Any], options: Options) -> Classes | None:
    """The two classes, or None for a regression."""
    is_numeric = target.dtype == np.float64
    if is_numeric and options.positive is None and not LOSSES[options.loss].needs_classes:
        return None
    if options.loss == "poisson":
        raise InputError("loss='poisson' needs a target of counts, not classes.")
    labels = _distinct(target)
    if len(labels) != 2:
        shown = ", ".join(map(repr, labels[:5])) + ", …" * (len(labels) > 5)
        reason = (
            "The target is not numeric, so it" if not is_numeric else "A classification's target"
        )
        raise InputError(f"{reason} must have two labels, but it has {len(labels):,}: {shown}.")
    if options.positive is None:
        return Classes(*labels)
    for negative, positive in (labels, labels[::-1]):
        if _is_named(positive, options.positive):
            return Classes(negative, positive)
    raise InputError(
        f"positive={options.positive!r} is not one of the target's labels, {labels[0]!r} and "
        f"{labels[1]!r}.{did_you_mean(str(options.positive), map(str, labels))}"
    )


def check_counts(target: Array, locate: Place) -> None:
    if target.min() < 0.0:
        raise InputError(
            "loss='poisson' needs counts, which cannot be negative, but the target is "
            f"{target.min():g} at {locate(int(target.argmin()))}."
        )


def _distinct(target: NDArray[Any]) -> list[Any]:
    others = target[target != target[0]] if target.dtype != object else target
    if target.dtype != object and others.size and (others == others[0]).all():
        labels = [*target[:1].tolist(), *others[:1].tolist()]  # spares a sort of every row
    else:
        labels = list(dict.fromkeys(target.tolist()))
    if target.dtype == np.float64 and all(label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=str)


def _is_named(label: object, name: object) -> bool:
    """The command line gives every label as text."""
    if label == name or str(label) == str(name):
        return True
    if isinstance(label, bool):
        return str(name).lower() == str(label).lower()
    try:
        return isinstance(name, str) and float(name) == label
    except ValueError:
        return False
