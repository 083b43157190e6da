"""More variables than rows, under equalities."""

import numpy as np

from tests.exact.families import draws
from tests.exact.families.draws import pick, whole
from tests.exact.fits import Fit, Rule
from tests.exact.programs import Loss, Program, Rows

STORIES = ("basis pursuit", "weighted L1", "least norm", "elastic", "minimax", "simplex")


def case(rng):
    if rng.random() < 0.25:
        return table(rng)
    story = pick(rng, *STORIES)
    # Each variable that leaves 0 costs the exact solver a step, so dense optima stay small.
    n = pick(rng, 6, 12) if story in ("elastic", "minimax") else pick(rng, 8, 30, 101, 130)
    m = pick(rng, 1, 2, 3)
    A = pick(rng, rng.normal(size=(m, n)), whole(rng, -3, 3, (m, n)))
    if rng.random() < 0.3:
        A[0] = 1.0
    planted = np.zeros(n)
    planted[rng.choice(n, 2, replace=False)] = pick(rng, (0.25, 0.75), (1.0, 0.0), (3.0, -2.0))
    b, lower = A @ planted, np.full(n, -np.inf)
    if rng.random() < 0.2:  # a redundant row, or one that contradicts another
        A, b = np.vstack([A, 2 * A[0]]), np.r_[b, 2 * b[0] + pick(rng, 0, 0, 1)]
    if rng.random() < 0.3:
        units = 2.0 ** whole(rng, -25, 25, len(b))
        A, b = A * units[:, None], b * units
    rows, upper = (Rows(A, "==", b),), np.full(n, np.inf)
    if story == "simplex":
        return on_simplex(rng, n, m)
    losses = {
        "basis pursuit": (Loss("absolute"),),
        "weighted L1": (Loss("absolute", weights=10.0 ** rng.uniform(-3, 3, n)),),
        "least norm": (Loss("squared", weights=pick(rng, None, whole(rng, 1, 4, n))),),
        "elastic": (Loss("absolute"), Loss("squared")),
        "minimax": (Loss("minimax"),),
    }[story]
    return Program(story, lower, upper, rows, losses=losses)


def on_simplex(rng, n, m):
    """The mixture of n points that is nearest to another, which may be inside their hull."""
    points, target = rng.normal(size=(m, n)), rng.normal(size=m) * pick(rng, 0.3, 5.0)
    losses = (Loss(pick(rng, "absolute", "squared", "minimax"), points, target),)
    rows, cost = (Rows(np.ones((1, n)), "==", np.ones(1)),), pick(rng, None, rng.random(n))
    return Program("simplex", np.zeros(n), np.full(n, np.inf), rows, cost, losses)


def table(rng):
    n, p, loss = pick(rng, 3, 4), pick(rng, 7, 15, 105), pick(rng, *draws.FAMILIES)
    X = rng.normal(size=(n, p))
    y = draws.target_for(loss, X[:, :2].sum(axis=1) + 3 * rng.normal(size=n))
    total = Rule("sum(coef) == 1", [([1.0] * p, 1.0, 1.0)])
    extras = pick(
        rng,
        {"rules": (total, Rule.on_each(p, ">=", 0.0))},
        {"rules": (total,), "l1": float(10.0 ** rng.uniform(-8, 0))},
        {"rules": (total,), "l2" if p < 10 else "l1": float(10.0 ** rng.uniform(-8, 0))},
    )
    return Fit("wide table", X, y, loss, draws.loss_parameter(rng, loss), **extras)
