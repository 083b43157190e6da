"""Scales that are read from the data: of the columns for `standardize`, and Huber's δ.

Each is unchanged by the order of the rows, by how they are partitioned, or by repeating rows in
place of weighting them.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fitcore.form.arrays import Array, Matrix, PerRow, is_dense, order_statistic, spread
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.effects import Within
from fitcore.form.losses import HALF_SQUARE
from fitcore.form.partitions import Parts, Whole
from fitcore.form.root import Root, root_of
from fitcore.strategies.newton import compress

_NORMAL_MEDIAN_DEVIATION = 0.6744897501960817
_MOST_COLUMNS_FOR_A_PILOT = 2000
_FEWEST_PILOT_STEPS, _MOST_PILOT_STEPS, _STILL_SHRINKING = 4, 100, 0.9
_BINS = 10_000
_MOST_VALUES_FETCHED_AHEAD = 2_000_000

_Weighted = tuple[Array, Array | None]
"""Values, and their weights unless those are all 1."""
_Survey = tuple[Array, _Weighted]
"""The weight in each bin, and the values in a few of the bins."""


def column_deviations(parts: Parts[tuple[Matrix, PerRow]]) -> Array:
    """The weighted standard deviation of each column, or 1 if it is constant. Shares sum to 1."""
    shares, centres, variances = map(np.array, zip(*parts.scan(_moments), strict=True))
    means = shares @ centres
    deviations = np.sqrt(shares @ (variances + (centres - means) ** 2))
    return np.where(deviations > 1e-13 * np.abs(means), deviations, 1.0)


def _moments(part: tuple[Matrix, PerRow]) -> tuple[float, Array, Array]:
    """A part's share of the weight, and the mean and variance of each of its columns."""
    matrix = part[0]
    shares = spread(part[1], matrix.shape[0])
    share = float(shares.sum())
    shares = shares / share
    means = shares @ matrix
    if is_dense(matrix):
        parts = np.array_split(np.arange(len(matrix)), matrix.size // 200_000 + 1)
        pieces = [slice(part[0], part[-1] + 1) for part in parts if part.size]
        variances = sum(shares[rows] @ (matrix[rows] - means) ** 2 for rows in pieces)
    else:
        stored = matrix.tocoo()
        weights, size = shares[stored.row], means.size
        variances = np.bincount(stored.col, weights * (stored.data - means[stored.col]) ** 2, size)
        unstored = 1.0 - np.bincount(stored.col, weights, size)
        # Not in place: with no entries at all, `bincount` gives integers.
        variances = variances + np.where(unstored > 1e-12, unstored, 0.0) * means**2
    return share, means, np.asarray(variances)


class Errors(NamedTuple):
    """Rows, and what a fit leaves of their target."""

    design: Design
    residual: Array
    weights: Array | None

    def less(self, x: Array) -> Self:
        return self._replace(residual=self.residual - self.design.matvec(x))

    def gradient(self, limit: float) -> Array:
        clipped = np.clip(self.residual, -limit, limit)
        return self.design.rmatvec(clipped if self.weights is None else clipped * self.weights)

    def root(self) -> Root:
        loss = HALF_SQUARE.weighted(1.0 if self.weights is None else self.weights)
        block = Block(self.design, 0.0, loss, Role.DATA)
        return root_of(compress([block], np.zeros(self.design.width)).design.matrix)


def robust_scale(errors: Parts[Errors], n_rows: int) -> float:
    """The median absolute residual of a robust pilot fit, as a normal deviation.

    The pilot is a few least-squares steps on clipped residuals, and more while they still shrink
    the scale. A median fit would do, but its ties would give each backend its own δ.
    """
    design = errors.sample.design
    if design.intercept:
        middle = _median(errors.map(lambda rows: (rows.residual, rows.weights)))
        errors = errors.map(lambda rows: rows._replace(residual=rows.residual - middle))
    if design.effects:  # as the median does for an intercept
        means = design.within().solve_effects(design.effects.rmatvec(errors.sample.residual))
        x = np.append(np.zeros(design.effect_columns.start), means)
        errors = errors.map(partial(Errors.less, x=x))
    deviation = _deviation(errors)
    floor = 1e-6 * deviation  # keeps δ clear of rounding when the fit is perfect
    if design.effects or 0 < design.width <= min(n_rows / 2, _MOST_COLUMNS_FOR_A_PILOT):
        root: Root | Within
        if design.effects:
            root = design.within(1.0 if (weights := errors.sample.weights) is None else weights)
        else:
            root = errors.fold(Errors.root, lambda roots: root_of(*(root.rows for root in roots)))
        for step in range(1, _MOST_PILOT_STEPS):
            reach, before = 4.0 if step == 1 else 2.0, deviation
            gradient = errors.fold(partial(Errors.gradient, limit=reach * deviation), _added)
            errors = errors.map(partial(Errors.less, x=root.solve_normal(gradient)))
            deviation = _deviation(errors)
            if step >= _FEWEST_PILOT_STEPS and not floor < deviation < _STILL_SHRINKING * before:
                break
    return max(deviation, floor)


def _added(terms: Sequence[Array]) -> Array:
    return np.asarray(np.sum(terms, axis=0))


def _deviation(errors: Parts[Errors]) -> float:
    sizes = errors.map(lambda rows: (np.abs(rows.residual), rows.weights))
    median = _median(sizes) or _median(sizes.map(partial(_between, 0.0, np.inf)))
    return median / _NORMAL_MEDIAN_DEVIATION


def _between(low: float, high: float, part: _Weighted) -> _Weighted:
    values, weights = part
    is_between = (values > low) & (values <= high)
    return values[is_between], None if weights is None else weights[is_between]


def _median(parts: Parts[_Weighted]) -> float:
    """The upper median, or 0 if there are no values.

    One pass over partitions weighs the bins, and fetches those in which the sample expects the
    median. If it is in another, a second pass fetches that.
    """
    values, weights = parts.sample
    if isinstance(parts, Whole):
        if weights is None or not values.size:
            return order_statistic(values)
        order = np.argsort(values)
        return float(values[order[_past_half(weights[order])]])

    inner = np.unique(np.sort(values)[:: values.size // _BINS + 1])
    edges = np.concatenate(([-np.inf], inner, [np.inf]))
    # Four standard errors of the sample's median, as a share of the weight.
    margin = 2.0 / (values.size + 1) ** 0.5
    margin = min(margin, 0.5 * _MOST_VALUES_FETCHED_AHEAD / parts.spans[-1].stop)
    running = np.cumsum(_weights_in_bins(inner, parts.sample))
    first, last = running[:-1].searchsorted(running[-1] * (0.5 + np.array([-margin, margin])))

    def survey(first: int, last: int) -> _Survey:
        return parts.fold(partial(_surveyed, inner, edges[first], edges[last + 1]), _merged)

    totals, fetched = survey(first, last)
    if not totals.any():
        return 0.0
    middle = _past_half(totals)
    if not first <= middle <= last:
        _, fetched = survey(middle, middle)
    values, weights = _between(edges[middle], edges[middle + 1], fetched)
    assert weights is not None
    below, above = totals[:middle].sum(), totals[middle + 1 :].sum()
    position = _past_half(np.concatenate(([below], weights, [above]))) - 1
    return float(values[np.clip(position, 0, values.size - 1)])


def _surveyed(edges: Array, low: float, high: float, part: _Weighted) -> _Survey:
    return _weights_in_bins(edges, part), _tallied([_between(low, high, part)])


def _merged(surveys: Sequence[_Survey]) -> _Survey:
    totals, fetched = zip(*surveys, strict=True)
    return _added(totals), _tallied(fetched)


def _past_half(weights: Array) -> int:
    totals = np.cumsum(weights)
    return int(totals.searchsorted(0.5 * totals[-1] * (1.0 + 1e-12), "right"))


def _weights_in_bins(edges: Array, part: _Weighted) -> Array:
    return np.bincount(edges.searchsorted(part[0]), part[1], edges.size + 1).astype(float)


def _tallied(parts: Sequence[_Weighted]) -> _Weighted:
    """The different values in order, each with its total weight, so that ties take no room."""
    values, places = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    weights = np.concatenate([spread(1.0 if w is None else w, v.size) for v, w in parts])
    return values, np.bincount(places, weights, values.size).astype(float)
