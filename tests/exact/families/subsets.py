"""Best subsets, with columns or rows that dwarf the differences between the subsets."""

from tests.exact.families.draws import loss_parameter, penalty, pick, rules, whole
from tests.exact.fits import Fit

STORIES = ("plain", "dominant", "dominant", "outlier", "correlated", "tied", "units", "repeated")


def case(rng):
    n, p, most = pick(rng, (8, 3, 1), (10, 4, 2), (12, 5, 1), (10, 5, 2), (9, 4, 3))
    loss, story = pick(rng, "squared", "absolute", "quantile", "minimax"), pick(rng, *STORIES)
    X = whole(rng, 0, 2, (n, p)) if story == "tied" else rng.normal(size=(n, p))
    if story == "correlated":
        X = rng.normal(size=(n, 1)) + X * 10.0 ** rng.uniform(-5, -1)
    elif story == "repeated":
        X[:, -1] = X[:, 0]
    y, extras = X @ rng.normal(size=p) + rng.normal(size=n), {}
    if story == "dominant":
        y += 10.0 ** rng.integers(3, 10) * X[:, 0]
    elif story == "outlier":
        extras["ordinary_y"] = y.copy()
        y[0] += pick(rng, -1, 1) * 10.0 ** rng.integers(3, 10)
    elif story == "tied":
        y = y.round()
    elif story == "units":
        X *= 10.0 ** rng.integers(-6, 7, p)
    if rng.random() < 0.3:
        extras["rules"] = rules(rng, p, y, loss)
    if rng.random() < 0.2:
        extras[pick(rng, "l1", "l2")] = penalty(rng, p, -8, 0)
    if rng.random() < 0.15:
        extras["weights"] = whole(rng, 1, 5, n)
    extras |= {"intercept": bool(rng.random() < 0.85), "max_features": most}
    return Fit(story, X, y, loss, loss_parameter(rng, loss), **extras)
