"""What the rows can support: which method holds, and for which coefficients.

The thresholds come from simulations like those of benchmarks/coverage.py.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
from scipy.special import stdtr, stdtrit

from fitcore.fitting.inference import Unavailable
from fitcore.fitting.inference.covariance import pieces
from fitcore.fitting.inference.leverage import CORRELATION, InverseRoot, Leverage
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.inference.scope import is_unseen
from fitcore.fitting.inference.sparsity import step_between_levels
from fitcore.form.arrays import (
    Array,
    Mask,
    Matrix,
    PerRow,
    largest,
    pick,
    spread,
    squared_norms,
    take_rows,
)

# How often the usual 95% interval would cover if all rows had the same normal errors.
_SOUND_COVERAGE, _DOUBTFUL_COVERAGE, _BROKEN_COVERAGE = 0.935, 0.9, 0.8
_LEAST_CLUSTERS, _MOST_DISPERSION = 20, 1.5
_MOST_TESTED = 0.25
"""For each degree of freedom. A joint test of more coefficients rejects too often."""
_DEGREES_PER_UNIT = 1.25
"""The effective number supposes the worst about weights and correlation, which is seldom so."""
_LEAST_PULLING_BEYOND = 2.0
"""Under 3.7 rows beyond a quantile no two rows bracket it, and about 0.6 of all pull on a slope."""
_LEAST_BEYOND_PER_PARAMETER = 0.9
_LEAST_CLUSTERS_BEYOND = 0.4
_LEAST_BEYOND_FOR_A_KERNEL, _TAIL = 15.0, 0.25
_MANY_PARAMETERS, _LEAST_IN_WINDOW, _LEAST_IN_WINDOW_OF_MANY = 20, 3.0, 10.0
_AMPLE_IN_WINDOW = 25.0
_PLAINLY_MANY, _PLAINLY_EVEN = 100, 25
_FEW_TIES, _MOST_TIES = 1.0, 4.0

Withheld = tuple[Mask, str]
"""Some parameters, at each level or at all, and the reason why they have no errors."""


@dataclass(frozen=True)
class Adequacy:
    sample: Sample
    """Without redundant columns."""

    @cached_property
    def curvature(self) -> PerRow:
        """Of one observation in each row. A loss with a kink is judged as least squares."""
        sample = self.sample
        if sample.has_kink or not np.ptp(exact := sample.derivatives[1]):
            return sample.weights * (1.0 if sample.has_kink else float(exact[0]))
        return sample.weights * exact

    @cached_property
    def rows(self) -> Matrix:
        return self.sample.rows_under(self.curvature)

    @cached_property
    def root(self) -> InverseRoot:
        return InverseRoot.of(self.rows, self.curvature * self.sample.counts)

    @cached_property
    def leverages(self) -> tuple[Leverage, ...]:
        return self.sample.leverages(self.rows, self.root.matrix, self.curvature, self._variances())

    def _variances(self) -> PerRow:
        """Of each row's pull over its curvature, at worst.

        Weights need not be precisions. Under a log link, a target that does not scatter as counts
        do usually has a deviation in proportion to its mean.
        """
        sample = self.sample
        if sample.options.family.link != "log" or sample.has_kink:
            return sample.weights
        slopes, curvature = sample.derivatives
        dispersion = np.sum(sample.counts * slopes**2) / np.sum(sample.counts * curvature)
        is_like_counts = 1.0 / _MOST_DISPERSION < dispersion < _MOST_DISPERSION
        return sample.weights if is_like_counts else sample.weights * (curvature + 1e-300)

    def unseen(self, method: str) -> Array:
        """See `Leverage.unseen`. A method that pools the rows' scatter misses none."""
        if method in ("model", "iid", "nid", "ker") or self._is_plainly_even:
            return np.zeros((len(self.root.matrix), 0))
        return np.hstack([each.unseen for each in self.leverages])

    @property
    def unit(self) -> str:
        return "cluster" if self.sample.clusters else "row"

    @cached_property
    def _is_plainly_even(self) -> bool:
        """Whether no row or cluster has enough leverage to be worth a closer look."""
        sample, width = self.sample, len(self.root.matrix)
        if (
            sample.has_kink
            or sample.n_observations < _PLAINLY_MANY * width
            or np.ptp(self._variances())
        ):
            return False
        shares = self.curvature * np.concatenate(
            [squared_norms(self.rows[k] @ self.root.matrix, 1) for k in pieces(*self.rows.shape)]
        )
        counts = spread(sample.counts, shares.size)
        totals = [np.bincount(way, shares * counts) for way in sample.clusters] or [shares]
        # No unit has more of any estimate's variance than its leverage, however that is correlated.
        sizes = [1.0 + CORRELATION * np.bincount(way, counts) for way in sample.clusters]
        bounds = [np.sum((a * b) ** 2) for a, b in zip(totals, sizes, strict=False)]
        unevenness = max(bounds, default=largest(shares))
        is_slight = max(map(largest, totals)) * _PLAINLY_MANY < 1.0
        return bool(is_slight and unevenness * max(_PLAINLY_EVEN, 4 * width) < 1.0)

    @cached_property
    def freedom(self) -> Array:
        """Of each error, given how unevenly the rows or clusters share in it."""
        n_units = np.min([each.n_units for each in self.leverages], axis=0)
        return np.asarray(np.clip(_DEGREES_PER_UNIT * (n_units - 1.0), 1.0, self.sample.freedom))

    @cached_property
    def usual_coverage(self) -> Array:
        """Of HC1 or CR1 intervals, by Satterthwaite's approximation; 1 where there are none."""
        if self._is_plainly_even:
            return np.ones(len(self.root.matrix))
        sample, seen = self.sample, np.min([each.seen for each in self.leverages], axis=0)
        count = min(sample.n_clusters, default=inf)
        expected = seen * sample.correction / (1.0 - 1.0 / count)
        reach = stdtrit(self.sample.freedom, 0.975) * np.sqrt(expected)
        has_none = self.root.is_open | is_unseen(self.unseen("sandwich"), self.root.matrix)
        return np.where(has_none, 1.0, 2.0 * stdtr(self.freedom, reach) - 1.0)

    @property
    def is_even(self) -> bool:
        """Whether the usual formulas hold for every coefficient, and for many at once."""
        if self._is_plainly_even:
            return True
        is_many = all(count >= _LEAST_CLUSTERS for count in self.sample.n_clusters)
        freedom = np.sort(self.freedom[self.usual_coverage < 1.0])
        is_testable = (np.arange(freedom.size) <= _MOST_TESTED * freedom).all()
        return bool(is_many and is_testable and self.usual_coverage.min() >= _SOUND_COVERAGE)

    @cached_property
    def ties(self) -> Array:
        """How many of its own errors an estimate may stick at one value: (levels, parameters)."""
        sample, inverse, widths = self.sample, self.root.matrix, []
        for index, level in enumerate(sample.quantiles):
            rows = np.flatnonzero(sample.clean_residuals(index) == 0.0)
            counts = spread(pick(sample.counts, rows), rows.size)
            beyond_basis = 1.0 - sample.n_fitted / max(counts.sum(), sample.n_fitted)
            pulls = np.zeros(len(inverse))
            if beyond_basis:
                sizes = np.abs(take_rows(self.rows, rows) @ inverse @ inverse.T)
                pulls = beyond_basis * (counts * pick(sample.weights, rows)) @ sizes
            widths.append(pulls / np.sqrt(level * (1.0 - level) * self.leverages[0].variances))
        return np.array(widths)

    @property
    def tie_factors(self) -> Array:
        """At each level, what stretches an interval to the next value that the fit could take."""
        widths = np.median(np.minimum(self.ties, _MOST_TIES), axis=1)
        return np.asarray(np.hypot(1.0, 0.5 * widths))

    @cached_property
    def tails(self) -> Array:
        """For each level, the share of rows on its shorter side."""
        return np.minimum(self.sample.quantiles, 1.0 - self.sample.quantiles)

    @property
    def is_ample(self) -> bool:
        """Whether neighbouring quantiles leave every coefficient many rows to measure a density."""
        sample = self.sample
        n_rows = min(sample.n_observations / sample.n_fitted, *self.leverages[0].n_pulling)
        return bool(
            not (sample.clusters or np.ptp(sample.weights))
            and self._windows.min() * n_rows >= _AMPLE_IN_WINDOW
            and self.ties.max() < _FEW_TIES
        )

    @property
    def _windows(self) -> Array:
        """For each level, the share of rows between its neighbours."""
        n_rows = self.sample.n_observations
        return np.array([2.0 * step_between_levels(q, n_rows) for q in self.sample.quantiles])

    def require(self, method: str | None) -> None:
        """Refuse a method of a quantile that is known to give too small errors here."""
        sample, width = self.sample, self.sample.n_fitted
        if not sample.quantiles.size:
            return
        thinnest = int(self.tails.argmin())
        beyond = self.tails[thinnest] * sample.n_observations
        if method in ("iid", "nid"):
            least = _LEAST_IN_WINDOW if width < _MANY_PARAMETERS else _LEAST_IN_WINDOW_OF_MANY
            if (n_rows := self._windows.min() * sample.n_observations) < least * width:
                raise Unavailable(
                    f"{method!r} errors would be far too small: the density of {width:,} "
                    f"parameters would rest on {n_rows:,.0f} rows. Use 'smoothed'."
                )
        is_thin = beyond < _LEAST_BEYOND_FOR_A_KERNEL and self.tails[thinnest] < _TAIL
        if is_thin and method in ("iid", "ker", "sandwich", "cluster"):
            raise Unavailable(
                f"{method!r} errors would be far too small: only about {beyond:.3g} rows lie "
                f"beyond the quantile {sample.quantiles[thinnest]:g}. Use 'smoothed'."
            )

    def withheld(self, method: str | None) -> Iterator[Withheld]:
        """The coefficients that this method can give no honest error."""
        if self.sample.quantiles.size:
            yield from self._withheld_from_quantiles()
        if method in ("sandwich", "cluster"):
            better = "smoothed" if self.sample.quantiles.size else "adjusted"
            yield (
                self.usual_coverage < _BROKEN_COVERAGE,
                f"so few {self.unit}s decide them that {method!r} errors would be far too small. "
                f"Use {better!r}",
            )

    def doubtful(self, method: str) -> Mask:
        """The coefficients whose intervals under this method are somewhat too short."""
        if method not in ("sandwich", "cluster"):
            return np.zeros(len(self.root.matrix), bool)
        return self.usual_coverage < _DOUBTFUL_COVERAGE

    def _withheld_from_quantiles(self) -> Iterator[Withheld]:
        sample, tails, width = self.sample, self.tails[:, None], len(self.root.matrix)
        is_thin = tails * self.leverages[0].n_pulling < _LEAST_PULLING_BEYOND
        is_thin |= tails * sample.n_observations < _LEAST_BEYOND_PER_PARAMETER * sample.n_fitted
        yield is_thin, "too few of the rows that decide them lie beyond the quantile"
        if sample.clusters:
            is_thin = tails * min(sample.n_clusters) < np.full(width, _LEAST_CLUSTERS_BEYOND)
            yield is_thin, "the clusters are too few to reach so far into the tail"
        yield (
            self.ties > _MOST_TIES,
            "so many rows are tied exactly on the fit that the estimates stick to one value. If "
            "the target was rounded, add uniform noise as wide as the rounding; if it is censored "
            "there, fit another quantile",
        )
