"""What `Model.inference` returns: errors, and the tests and intervals that follow from them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from fitcore.data import Encoding
from fitcore.errors import InputError
from fitcore.fitting.inference import MOST_PARAMETERS, Unavailable
from fitcore.fitting.inference.covariance import Covariance
from fitcore.fitting.inference.hypotheses import (
    Equalities,
    WaldTest,
    equalities,
    identified_part,
    selection,
    texts_of,
    wald,
)
from fitcore.fitting.inference.scope import Scope
from fitcore.form.arrays import Array, Matrix, PerRow

MOST_SAVED = 200
"""The most parameters whose covariance a file or a pickle is given unasked."""


@dataclass(frozen=True, eq=False)
class Inference:
    """How sure a model's parameters are. Arrays have the shape of `model.parameters`."""

    method: str
    description: str
    estimates: Array
    errors: Array
    """NaN for a parameter that the rows cannot give an error. `notes` names it, with the reason."""
    degrees_of_freedom: Any
    """Of Student's t, which the tests and intervals use: one number, or an array if they differ.
    Infinity is the normal distribution."""
    caveat: str | None = None
    """Why the errors show only how the fit varies, and support no test or interval."""
    notes: tuple[str, ...] = ()
    """What a reader must be told, such as that replicates failed."""
    failed: int = 0
    """How many bootstrap replicates could not give every parameter."""
    unidentified: tuple[str, ...] = ()
    """The parameters that could take any value, given the others, and fit equally well."""
    clusters: tuple[int, ...] = ()
    """How many there are, in each way to cluster."""
    replicates: int | None = None
    seed: int | None = None
    _encoding: Encoding = field(kw_only=True, repr=False)
    _n_rows: int = field(kw_only=True, repr=False)
    _scope: Scope | None = field(kw_only=True, repr=False)
    _factorise: Callable[[], Covariance] | None = field(kw_only=True, repr=False)
    """Across many quantiles this costs far more than the errors, so it waits until it is needed."""

    @property
    def statistics(self) -> Array:
        """Each estimate over its standard error."""
        self._require_valid()
        return self.estimates / self.errors

    @property
    def p_values(self) -> Array:
        """Two-sided, for the hypothesis that a parameter is 0."""
        from scipy.special import stdtr

        return np.asarray(2.0 * stdtr(self.degrees_of_freedom, -np.abs(self.statistics)))

    def intervals(self, level: float = 0.95) -> Array:
        """(lower, upper) for each parameter, along a new last axis."""
        return (
            self.estimates[..., None]
            + self._reach(level, self.degrees_of_freedom) * self.errors[..., None]
        )

    @property
    def covariance(self) -> Array:
        """Of the estimates in the order of `estimates.ravel()`, and so joint across quantiles."""
        is_known = np.where(np.isnan(self.errors.ravel()), np.nan, 1.0)
        return np.asarray(self._factors.matrix() * np.outer(is_known, is_known))

    def test(self, hypothesis: str | Iterable[str]) -> WaldTest:
        """Test that a term or feature is 0, or an equality such as "a == 2*b"; or a list at once.

        With a list of quantiles, the hypothesis is that this holds at every one.
        """
        texts = texts_of(hypothesis)
        rows, values = equalities(self._encoding, texts)
        count = self._n_levels
        every = Equalities(np.kron(np.eye(count), rows).astype(float), np.tile(values, count))
        return self._wald(", ".join(texts), every)

    def test_equal(self, terms: str | Iterable[str] | None = None) -> WaldTest:
        """Test that these terms, by default all the slopes, are the same at every quantile."""
        if self._n_levels < 2:
            raise InputError("A test across quantiles needs a fit to a list of two or more.")
        names = [term.name for term in self._encoding.terms] if terms is None else texts_of(terms)
        steps = np.diff(np.eye(self._n_levels), axis=0)
        rows = np.kron(steps, selection(self._encoding, names)).astype(float)
        what = "every slope" if terms is None else ", ".join(names)
        test = self._wald(
            f"{what} the same at every quantile", Equalities(rows, np.zeros(len(rows)))
        )
        if self.clusters or np.ndim(self.degrees_of_freedom) or self.method == "smoothed":
            return test
        size = test.degrees_of_freedom[0]  # as in quantreg's anova.rq
        return replace(test, degrees_of_freedom=(size, self._n_levels * self._n_rows - size))

    def margins(self, rows: Matrix, level: float = 0.95) -> Array:
        """What to add to the scores of encoded rows, intercept included, for their intervals."""
        check_level(level)
        self._require_valid()
        width, margins = self.estimates.shape[-1], []
        for index in range(self._n_levels):
            errors = self._factors.errors_of(rows, slice(index * width, (index + 1) * width))
            margins.append(self._reach(level, self._freedom_of(rows, index)) * errors[:, None])
        return np.stack(margins, axis=1).reshape(-1, *self.estimates.shape[:-1], 2)

    @property
    def _n_levels(self) -> int:
        return len(np.atleast_2d(self.estimates))

    @cached_property
    def _factors(self) -> Covariance:
        if self.estimates.size > MOST_PARAMETERS:
            raise Unavailable(
                f"The covariance is limited to {MOST_PARAMETERS:,} parameters over all quantiles, "
                f"not {self.estimates.size:,}."
            )
        if self._factorise is None:
            raise Unavailable(
                f"A model is saved with its covariance only up to {MOST_SAVED:,} parameters over "
                "all quantiles. Fit it again."
            )
        return self._factorise()

    def _require_valid(self) -> None:
        if self.caveat is not None:
            raise Unavailable(f"Tests and confidence intervals are not valid here. {self.caveat}")

    def _reach(self, level: float, freedom: PerRow) -> Array:
        from scipy.special import stdtrit

        check_level(level)
        self._require_valid()
        distinct, places = np.unique(freedom, return_inverse=True)  # a quantile of t is slow
        reach = stdtrit(distinct, 0.5 + 0.5 * level)[places].reshape(np.shape(freedom))
        return np.asarray(reach[..., None] * np.array([-1.0, 1.0]))

    def _freedom_of(self, rows: Matrix, index: int) -> Array:
        assert self._scope is not None  # it comes with the covariance of a valid fit
        return self._scope.freedom_of(rows, index)

    def _wald(self, hypothesis: str, wanted: Equalities) -> WaldTest:
        self._require_valid()
        factors = self._factors
        assert self._scope is not None
        null = np.kron(np.eye(self._n_levels), self._scope.null).astype(float)
        if (part := identified_part(wanted, null)) is not None:
            hypothesis, wanted = f"{hypothesis} (as far as it is identified)", part
        parts = np.split(wanted.rows, self._n_levels, axis=1)
        each = [self._freedom_of(part[part.any(axis=1)], k) for k, part in enumerate(parts)]
        if np.isnan(freedoms := np.concatenate(each)).any():
            raise Unavailable(" ".join([f"These rows cannot test {hypothesis}.", *self.notes]))
        statistic, size = wald(wanted, self.estimates.ravel(), factors)
        is_even = freedoms.min() == freedoms.max()
        freedom = freedoms[0] if is_even else 1.0 / np.mean(1.0 / freedoms)
        if (spare := min(self.clusters, default=inf) - size) < 1:
            raise Unavailable(f"{min(self.clusters):,} clusters cannot test {size:,} equalities.")
        if self.method == "adjusted" or (self.method == "smoothed" and self.clusters):
            freedom = min(freedom, spare)  # Hotelling's T² allows for the noise of the whole matrix
            statistic *= freedom / (freedom + size - 1)
        return WaldTest(hypothesis, statistic, (size, float(freedom)))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the covariance, but never the rows that it comes from."""
        state = vars(self) | {"_factorise": None}
        if self._factorise is not None and self.estimates.size <= MOST_SAVED:
            return state | {"_factors": self._factors}
        return state if "_factors" in state else state | {"_scope": None}


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0.0 < float(level) < 1.0):
        raise InputError(f"level must be strictly between 0 and 1, such as 0.95, not {level!r}.")
