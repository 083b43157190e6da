"""Degenerate and nearly dependent columns, under rules and penalties of every strength."""

import numpy as np

from tests.exact.families import draws
from tests.exact.families.draws import pick, whole
from tests.exact.fits import Fit

STORIES = (
    *("tied", "repeated", "zero column", "constant column", "perfect fit", "repeated rows"),
    *("years", "years", "near copy", "near copy", "offsets", "rounded sum", "float32", "decimals"),
)
PRECISIONS = {"float32": (2.0**-23, 0.0), "decimals": (0.0, 1e-10)}


def case(rng):
    story, loss = pick(rng, *STORIES), pick(rng, "squared", *draws.FAMILIES)
    X, y, detail = table(rng, story, pick(rng, 7, 10, 15), pick(rng, 2, 3, 4))
    p, y, extras = X.shape[1], draws.target_for(loss, y), {}
    if rng.random() < 0.55:
        extras["rules"] = draws.rules(rng, p, y, loss)
    for name in ("l1", "l2"):
        if rng.random() < 0.3:
            extras[name] = draws.penalty(rng, p, *pick(rng, (-20, -6), (-6, 3)))
    extras |= {"intercept": bool(rng.random() < 0.9), "precision": PRECISIONS.get(story, (0, 0))}
    return Fit(story + detail, X, y, loss, draws.loss_parameter(rng, loss), **extras)


def table(rng, story, n, p):
    """X, y and a few words on how extreme they are."""
    if story == "years":
        years = np.sort(rng.choice(np.arange(1990.0, 2021.0), n, replace=False))
        z = (years - 2005) / 15
        noise = pick(rng, 0.0, 0.1) * rng.normal(size=n)
        return years[:, None] ** np.arange(1, p + 1), np.sin(3 * z) + z**4 + noise, ""
    if story in ("tied", "perfect fit"):
        X = whole(rng, 0, pick(rng, 1, 3), (n, p))
        return X, X @ whole(rng, -2, 2, p) + (whole(rng, 0, 2, n) if story == "tied" else 1.0), ""

    X = rng.normal(size=(n, p))
    y, detail = X @ rng.normal(size=p) + rng.normal(size=n), ""
    if story == "repeated":
        X[:, -1] = pick(rng, 1.0, -2.0) * X[:, 0]
    elif story in ("zero column", "constant column"):
        X[:, -1] = (
            0.0 if story == "zero column" else pick(rng, 3.0, np.diff(np.arange(n + 1) * 0.1))
        )
    elif story == "repeated rows":
        rows = rng.integers(0, n // 2, n)
        X, y = X[rows], y[rows]
    elif story == "near copy":
        distance = 10.0 ** -rng.integers(4, 11)
        X[:, -1], detail = X[:, 0] + distance * X[:, -1], f" at {distance:g}"
    elif story == "offsets":
        offsets = 10.0 ** rng.integers(2, 10, p)
        X, y, detail = X + offsets, y + pick(rng, 0.0, 1e6), f" to {offsets.max():g}"
    elif story == "rounded sum":
        X[:, -1] = X[:, :-1].sum(axis=1) / 3 + pick(rng, 0.0, 1e6)
    elif story == "float32":
        X[:, -1] = X[:, 0] + 2
        X = X.astype(np.float32).astype(float)
    else:
        X[:, -1] = X[:, 0] / 3
        X = X.round(10)
    return X, y, detail
