"""Random choices that several families make."""

import numpy as np

from tests.exact.fits import HINGES, Rule

FAMILIES = ("absolute", "quantile", "minimax", "squared", "huber", "epsilon_insensitive", *HINGES)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def whole(rng, low, high, size=None):
    """Whole numbers from low to high inclusive, as doubles."""
    return 1.0 * rng.integers(low, high + 1, size)


def loss_parameter(rng, loss):
    if loss == "quantile":
        return pick(rng, 0.02, 0.25, 0.5, 0.9)
    return pick(rng, 0.05, 0.5, 1.0) if loss in ("huber", "epsilon_insensitive") else 0.0


def target_for(loss, y):
    """Under the hinges, two classes that both occur."""
    if loss not in HINGES:
        return y
    labels = np.where(y > np.median(y), 1.0, -1.0)
    labels[np.argmax(y)] = 1.0
    return labels


def penalty(rng, p, least, most):
    """One weight between two powers of ten, sometimes sparing some columns."""
    weight = float(10.0 ** rng.uniform(least, most))
    return weight * (rng.random(p) < 0.6) if rng.random() < 0.25 else weight


def rules(rng, p, y, loss):
    """Rules that are idle, that bind or, now and then, that contradict each other."""
    first, ones = [1.0] + [0.0] * (p - 1), [1.0] * p
    choices = [
        [Rule.on_each(p, "<=", pick(rng, 1e9, 1e15))],
        [Rule.linear(ones, ">=", -1e12)],
        [Rule.on_each(p, ">=", 0.0)],
        [Rule.on_each(p, ">=", -0.1), Rule.on_each(p, "<=", 0.5)],
        [Rule.linear(first, pick(rng, "<=", ">=", "=="), 0.5)],
        [Rule.linear(ones, "==", 1.0)],
        [Rule.on_each(p, ">=", 0.0), Rule.linear(ones, "==", 1.0)],
        [Rule.on_each(p, "<=", 0.3), Rule.linear(ones, "==", 1.0)],
        [Rule.linear([1.0, *[0.0] * (p - 2), -1.0], "<=", 0.0)],
    ]
    if p <= 4:
        choices.append([Rule.budget(p, pick(rng, 1.0, 1e6))])
    if loss not in HINGES:
        choices.append([Rule.on_residuals(float(np.ptp(y) * rng.uniform(0.2, 0.7)) or 1.0)])
    return tuple(pick(rng, *choices))
