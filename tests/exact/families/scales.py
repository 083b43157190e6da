"""Weights, targets, levels and units that span up to 15 orders of magnitude."""

import numpy as np

from tests.exact.families import draws
from tests.exact.families.draws import pick
from tests.exact.fits import HINGES, Fit

STORIES = ("heavy row", "spread weights", "outliers", "spread targets", "far quantile", "units")


def case(rng):
    n, p, story = pick(rng, 8, 12, 20), pick(rng, 2, 3), pick(rng, *STORIES)
    loss, orders = pick(rng, *losses_for(story)), int(rng.integers(4, 16))
    X = rng.normal(size=(n, p))
    y = draws.target_for(loss, X @ np.arange(1, p + 1) + rng.normal(size=n))
    parameter, extras = draws.loss_parameter(rng, loss), {}
    if story == "heavy row":
        extras["weights"] = np.r_[10.0**orders, np.ones(n - 1)]
    elif story == "spread weights":
        extras["weights"] = 10.0 ** (rng.uniform(0, orders, n) - pick(rng, 0, orders))
    elif story == "outliers":
        extras["ordinary_y"], count = y.copy(), pick(rng, 1, 2)
        y[:count] += rng.choice([-1, 1], count) * 10.0**orders
    elif story == "spread targets":
        y *= 10.0 ** (rng.uniform(0, orders, n) - orders // 2)
    elif story == "far quantile":
        level = 10.0 ** -min(orders, 14)
        parameter = pick(rng, level, level, 1 - level)
    else:
        unit = 1.0 if loss in HINGES else 10.0 ** rng.uniform(-orders, orders)
        X, y = X * 10.0 ** rng.uniform(-orders / 2, orders / 2, p), y * unit
        parameter *= 1.0 if loss == "quantile" else unit
    if rng.random() < 0.25:
        extras["rules"] = draws.rules(rng, p, y, loss)
    if rng.random() < 0.2:
        extras[pick(rng, "l1", "l2")] = draws.penalty(rng, p, -orders, 0)
    extras["is_lopsided"] = story in ("heavy row", "spread weights", "far quantile")
    return Fit(f"{story} over 1e{orders}", X, y, loss, parameter, **extras)


def losses_for(story):
    if story == "far quantile":
        return ["quantile"]
    if story in ("outliers", "spread targets"):
        return [loss for loss in draws.FAMILIES if loss not in HINGES]
    return [loss for loss in draws.FAMILIES if loss != "minimax" or story == "units"]
