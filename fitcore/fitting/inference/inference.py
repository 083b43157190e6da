"""What `Model.inference` returns: errors, and the tests and intervals that follow from them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from fitcore.data import Encoding
from fitcore.errors import InputError
from fitcore.fitting.inference.covariance import Covariance
from fitcore.fitting.inference.hypotheses import (
    Equalities,
    WaldTest,
    equalities,
    selection,
    texts_of,
    wald,
)
from fitcore.fitting.inference.sample import MOST_PARAMETERS, Unavailable
from fitcore.form.arrays import Array, Matrix


@dataclass(frozen=True, eq=False)
class Inference:
    """How sure a model's parameters are. Arrays have the shape of `model.parameters`."""

    method: str
    description: str
    estimates: Array
    errors: Array
    degrees_of_freedom: float
    """Of Student's t, which the tests and intervals use. Infinity is the normal distribution."""
    caveat: str | None = None
    """Why the errors show only how the fit varies, and support no test or interval."""
    notes: tuple[str, ...] = ()
    """What a reader must be told, such as that replicates failed."""
    failed: int = 0
    """How many bootstrap replicates could not give every parameter."""
    _encoding: Encoding = field(kw_only=True, repr=False)
    _n_rows: int | None = field(kw_only=True, repr=False)
    """None if they come in clusters."""
    _factorise: Callable[[], Covariance] = field(kw_only=True, repr=False)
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
        return self.estimates[..., None] + self._reach(level) * self.errors[..., None]

    @property
    def covariance(self) -> Array:
        """Of the estimates in the order of `estimates.ravel()`, and so joint across quantiles."""
        return self._factors.matrix()

    def test(self, hypothesis: str | Iterable[str]) -> WaldTest:
        """Test that a term or feature is 0, or an equality such as "a == 2*b"; or a list at once.

        With a list of quantiles, the hypothesis is that this holds at every one.
        """
        texts = texts_of(hypothesis)
        rows, values = equalities(self._encoding, texts)
        count = self._n_levels
        statistic, size = self._wald(
            Equalities(np.kron(np.eye(count), rows).astype(float), np.tile(values, count))
        )
        return WaldTest(", ".join(texts), statistic, (size, self.degrees_of_freedom))

    def test_equal(self, terms: str | Iterable[str] | None = None) -> WaldTest:
        """Test that these terms, by default all the slopes, are the same at every quantile."""
        if self._n_levels < 2:
            raise InputError("A test across quantiles needs a fit to a list of two or more.")
        names = [term.name for term in self._encoding.terms] if terms is None else texts_of(terms)
        steps = np.diff(np.eye(self._n_levels), axis=0)
        rows = np.kron(steps, selection(self._encoding, names)).astype(float)
        statistic, size = self._wald(Equalities(rows, np.zeros(len(rows))))
        freedom = (
            self.degrees_of_freedom
            if self._n_rows is None
            else self._n_levels * self._n_rows - size
        )
        what = "every slope" if terms is None else ", ".join(names)
        return WaldTest(f"{what} the same at every quantile", statistic, (size, freedom))

    def margins(self, rows: Matrix, level: float = 0.95) -> Array:
        """What to add to the scores of encoded rows, intercept included, for their intervals."""
        reach, width = self._reach(level), self.estimates.shape[-1]
        starts = range(0, self.estimates.size, width)
        errors = [self._factors.errors_of(rows, slice(k, k + width)) for k in starts]
        return reach * np.transpose(errors).reshape(-1, *self.estimates.shape[:-1], 1)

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
        return self._factorise()

    def _require_valid(self) -> None:
        if self.caveat is not None:
            raise Unavailable(f"Tests and confidence intervals are not valid here. {self.caveat}")

    def _reach(self, level: float) -> Array:
        from scipy.special import stdtrit

        check_level(level)
        self._require_valid()
        return np.asarray(
            stdtrit(self.degrees_of_freedom, 0.5 + 0.5 * level) * np.array([-1.0, 1.0])
        )

    def _wald(self, wanted: Equalities) -> tuple[float, int]:
        self._require_valid()
        return wald(wanted, self.estimates.ravel(), self._factors)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the covariance, but never the rows that it comes from."""
        factors = {"_factors": self._factors} if self.estimates.size <= MOST_PARAMETERS else {}
        return vars(self) | factors | {"_factorise": None}


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0.0 < float(level) < 1.0):
        raise InputError(f"level must be strictly between 0 and 1, such as 0.95, not {level!r}.")
