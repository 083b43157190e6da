"""Integer and binary programs, small enough to enumerate.

Equalities have whole data, so that feasibility never turns on rounding.
"""

from dataclasses import replace

import numpy as np

from tests.exact.families.draws import pick, whole
from tests.exact.programs import Loss, Program, Rows


def case(rng):
    program = pick(rng, equalities, equalities, knapsack, nearest, nearest, mixed, general)(rng)
    if rng.random() < 0.2:
        return replace(program, constant=pick(rng, 1e6, -1e9, 1e12))
    return program


def equalities(rng):
    n, top = pick(rng, (3, 10), (4, 10), (5, 6), (10, 1))
    A = whole(rng, pick(rng, 1, -5), 9, (pick(rng, 1, 2, 2, 3), n))
    b = A @ whole(rng, 0, top, n) + (rng.random(len(A)) < 0.12)
    rows, cost = (Rows(A, "==", b),), whole(rng, pick(rng, 1, -9), 20, n)
    return Program("equalities", np.zeros(n), np.full(n, 1.0 * top), rows, cost, whole=n)


def knapsack(rng):
    """The cap is at, or just below, the weight of some subset."""
    n, story = pick(rng, 6, 9, 11), pick(rng, "plain", "heavy", "near-equal")
    value, weight = whole(rng, 10, 100, (2, n))
    if story == "heavy":
        weight = pick(rng, 1e6, 1e9) * whole(rng, 1, 9, n) + whole(rng, 0, 4, n)
    elif story == "near-equal":
        value, weight = np.array([value, weight]) + pick(rng, 1e6, 1e8)
    cap = weight[rng.permutation(n)[: n // 2]].sum() - pick(rng, 0, 1, 1)
    rows = (Rows(weight[None], "<=", np.array([cap])),)
    return Program(f"{story} knapsack", np.zeros(n), np.ones(n), rows, -value, whole=n)


def nearest(rng):
    """The whole point that comes nearest to A·x = b, where one target may be far out of reach."""
    n, low, high = pick(rng, (6, 0, 1), (10, 0, 1), (4, -2, 2), (3, 0, 7))
    m, story = pick(rng, 2, 4, 6), pick(rng, "whole", "far target", "far target", "real")
    A = rng.normal(size=(m, n)) if story == "real" else whole(rng, -9, pick(rng, 9, 99), (m, n))
    b = A @ whole(rng, low, high, n) + whole(rng, -5, 5, m) * pick(rng, 0, 1, 1)
    if story == "far target":
        b[0] = pick(rng, 1e5, 1e8, -1e10)
    rows = (Rows(np.ones((1, n)), pick(rng, "<=", "==", ">="), np.array([n // 2 * 1.0])),)
    losses = (Loss(pick(rng, "absolute", "absolute", "squared", "minimax"), A, b),)
    bounds = np.full(n, 1.0 * low), np.full(n, 1.0 * high)
    return Program(f"nearest, {story}", *bounds, pick(rng, (), rows), None, losses, whole=n)


def mixed(rng):
    """Binaries that switch continuous variables on, through a loose or a tight big M."""
    k, big = pick(rng, 2, 3), pick(rng, 5.0, 1e3, 1e6, 1e9)
    switches = Rows(np.hstack([-big * np.eye(k), np.eye(k)]), "<=", np.zeros(k))
    supply = np.r_[whole(rng, 0, 2, k), whole(rng, 1, 5, k)][None]
    demand = Rows(supply, pick(rng, ">=", "=="), whole(rng, 1, 30, 1))
    A = np.hstack([whole(rng, -2, 2, (3, k)), rng.normal(size=(3, k))])
    losses = (Loss(pick(rng, "absolute", "squared"), A, 5 * rng.normal(size=3)),)
    cost = np.r_[whole(rng, 1, 20, k), rng.uniform(0, 3, k)]
    upper = np.r_[np.ones(k), np.full(k, pick(rng, 20.0, np.inf))]
    rows, story = (switches, demand), f"switches of {big:g}"
    return Program(story, np.zeros(2 * k), upper, rows, cost, pick(rng, (), losses), whole=k)


def general(rng):
    """Inequalities in exact but awkward units, over integers and perhaps continuous variables."""
    k, others = pick(rng, (4, 0), (4, 0), (2, 1), (2, 2))
    n, m = k + others, pick(rng, 2, 4)
    A, units = whole(rng, -6, 6, (m, n)), 2.0 ** (whole(rng, -20, 20, m) * pick(rng, 0, 1))
    b = A @ rng.integers(-1, 3, n) + whole(rng, -6, 8, m) / 2
    rows, cost = (Rows(A * units[:, None], "<=", b * units),), rng.normal(size=n)
    bounds = np.full(n, pick(rng, -1.0, -1.5)), np.full(n, pick(rng, 2.0, 2.5))
    return Program("inequalities", *bounds, rows, cost * pick(rng, 1e-9, 1, 1e9), whole=k)
