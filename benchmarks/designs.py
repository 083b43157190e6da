"""Tables whose true slopes are known, for the study of coverage."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

Random = np.random.Generator
_MOST_PANEL_ROWS = 1000


class Drawn(NamedTuple):
    X: Any
    y: np.ndarray
    truth: np.ndarray
    """Of the first features."""
    keywords: dict[str, Any]


@dataclass(frozen=True)
class Design:
    name: str
    draw: Callable[[Random, int, str | float], Drawn]
    losses: tuple[str, ...] = ("squared", "huber")
    """Those beside the quantiles whose true slopes it knows."""
    most_rows: int = 10**9
    has_quantiles: bool = True

    def applies(self, rows: int, loss: str | float) -> bool:
        return rows <= self.most_rows and (
            loss in self.losses if isinstance(loss, str) else self.has_quantiles
        )


def _features(random: Random, rows: int) -> np.ndarray:
    normal, uniform = random.normal(size=rows), random.uniform(0.0, 2.0, rows)
    return np.column_stack((normal, uniform, random.random(rows) < 0.3))


def _drawn(random: Random, X: np.ndarray, errors: np.ndarray, loss: Any, **keywords: Any) -> Drawn:
    """For a link, the slopes are 0.5, and the errors only share out the chance of an outcome."""
    if loss not in ("logistic", "poisson"):
        return Drawn(X, X.sum(axis=1) + errors, np.ones(3), keywords)
    from scipy.stats import norm, poisson

    scores, chances = 0.5 * X.sum(axis=1) - 0.5, norm.cdf(errors)
    y = chances < expit(scores) if loss == "logistic" else poisson.ppf(chances, np.exp(scores))
    return Drawn(X, y, np.full(3, 0.5), keywords)


def _errors(draw: Callable[[Random, int], np.ndarray]) -> Callable[..., Drawn]:
    return lambda random, rows, loss: _drawn(
        random, _features(random, rows), draw(random, rows), loss
    )


def _unequal(column: int, skewed: bool = False) -> Callable[..., Drawn]:
    def draw(random: Random, rows: int, loss: str | float) -> Drawn:
        X = _features(random, rows)
        if skewed:
            X[:, column] = random.lognormal(0.0, 0.75, rows)
        drawn = _drawn(random, X, (0.2 + X[:, column]) * random.normal(size=rows), loss)
        drawn.truth[column] += NormalDist().inv_cdf(loss) if isinstance(loss, float) else 0.0
        return drawn

    return draw


def _rounded(random: Random, rows: int, loss: str | float) -> Drawn:
    drawn = _drawn(random, _features(random, rows), random.normal(size=rows), loss)
    return drawn._replace(y=drawn.y.round())


def _rounded_and_discrete(random: Random, rows: int, loss: str | float) -> Drawn:
    X = _features(random, rows).round()
    drawn = _drawn(random, X, random.normal(size=rows), loss)
    return drawn._replace(y=drawn.y.round())


def _multiplied(random: Random, rows: int, loss: str | float) -> Drawn:
    X = _features(random, rows)
    return Drawn(X, np.exp(X.sum(axis=1)) * random.lognormal(size=rows), np.ones(3), {})


def _weighted(random: Random, rows: int, loss: str | float) -> Drawn:
    X, weights = _features(random, rows), random.lognormal(0.0, 1.2, rows)
    return _drawn(random, X, random.normal(size=rows), loss, weights=weights)


def _clustered(labels: Callable[[Random, int], list[np.ndarray]]) -> Callable[..., Drawn]:
    """Half of the errors' variance is shared by a cluster, as is all of the first feature."""

    def draw(random: Random, rows: int, loss: str | float) -> Drawn:
        X, ways = _features(random, rows), labels(random, rows)
        X[:, 0], shared = (
            sum(random.normal(size=way.max() + 1)[way] for way in ways) / len(ways) ** 0.5
            for _ in range(2)
        )
        return _drawn(random, X, (shared + random.normal(size=rows)) / 2**0.5, loss, groups=ways)

    return draw


def _uneven(random: Random, rows: int) -> list[np.ndarray]:
    sizes = random.lognormal(size=30)
    return [np.append(np.arange(30), random.choice(30, rows - 30, p=sizes / sizes.sum()))]


def _crossed(random: Random, rows: int) -> list[np.ndarray]:
    return list(np.divmod(np.arange(rows), round(0.7 * rows**0.5)))


def _panel(periods: int, memory: float) -> Callable[..., Drawn]:
    """With a dummy for each person. Errors that have a `memory` are clustered by person."""

    def draw(random: Random, rows: int, loss: str | float) -> Drawn:
        people = rows // periods
        series = random.normal(size=(2, people, periods))
        for period in range(1, periods):
            series[..., period] *= (1.0 - memory**2) ** 0.5
            series[..., period] += memory * series[..., period - 1]
        person = np.arange(people).repeat(periods)
        effect = random.normal(size=people)[person]
        x = effect + series[0].ravel()
        X = sparse.hstack([x[:, None], sparse.eye_array(people, format="csr")[person, 1:]])
        keywords = {"groups": person} if memory else {}
        return Drawn(X.tocsr(), effect + x + series[1].ravel(), np.ones(1), keywords)

    return draw


_ALL = ("squared", "huber", "logistic", "poisson")
DESIGNS = (
    Design("Normal errors", _errors(lambda random, rows: random.normal(size=rows)), _ALL),
    Design("Errors from t(3)", _errors(lambda random, rows: random.standard_t(3, rows))),
    Design("Cauchy errors", _errors(Random.standard_cauchy), ("huber",)),
    Design("Lognormal errors", _errors(lambda random, rows: random.lognormal(size=rows))),
    Design("Scale grows 11-fold with a feature", _unequal(1)),
    Design("Scale grows with a lognormal feature", _unequal(0, skewed=True)),
    Design("Lognormal factor", _multiplied, ("poisson",), has_quantiles=False),
    Design("Rounded target", _rounded),
    Design("Rounded target and features", _rounded_and_discrete, ("squared",)),
    Design("Lognormal(0, 1.2) weights", _weighted, _ALL),
    Design("Clusters of 10 rows", _clustered(lambda _, rows: [np.arange(rows) // 10]), _ALL),
    Design("30 uneven clusters", _clustered(_uneven), _ALL),
    Design("Two-way clusters", _clustered(_crossed), _ALL),
    Design("Panel of 8 periods", _panel(8, 0.0), most_rows=_MOST_PANEL_ROWS),
    Design("Panel of 50 periods", _panel(50, 0.0), most_rows=_MOST_PANEL_ROWS),
    Design("Serial panel of 8 periods", _panel(8, 0.7), most_rows=_MOST_PANEL_ROWS),
)
