"""Linear hypotheses about a model's parameters, and Wald's test of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from fitcore.data import Encoding
from fitcore.errors import InputError
from fitcore.fitting.inference import NOISE_IN_A_DIRECTION, Unavailable
from fitcore.fitting.inference.covariance import Covariance
from fitcore.form.arrays import Array, spread, to_dense
from fitcore.form.design import Design

_REPEATED = 1e-12
"""Equalities with a singular value below this share of the largest say the same thing."""
_SINGULAR = 1e-11
"""The same for their covariance, once it is free of units."""


@dataclass(frozen=True, slots=True)
class WaldTest:
    """A test of linear equalities. A small `p_value` is evidence against them."""

    hypothesis: str
    statistic: float
    """F: Wald's χ² over the number of independent equalities."""
    degrees_of_freedom: tuple[int, float]
    """Of the numerator and the denominator. With infinity, the test is the χ² test."""

    @property
    def p_value(self) -> float:
        """The chance of so large a statistic if the equalities hold."""
        from scipy.special import chdtrc, fdtrc

        count, freedom = self.degrees_of_freedom
        if freedom == inf:
            return float(chdtrc(count, count * self.statistic))
        return float(fdtrc(count, freedom, self.statistic))

    def __str__(self) -> str:
        count, freedom = self.degrees_of_freedom
        return (
            f"{self.hypothesis}: F({count}, {round(freedom, 1):.10g}) = {self.statistic:.4g}, "
            f"p = {self.p_value:.3g}"
        )

    def __repr__(self) -> str:
        return f"<WaldTest of {self}>"


class Equalities(NamedTuple):
    """rows·parameters = values."""

    rows: Array
    values: Array


def texts_of(hypothesis: str | Iterable[str]) -> list[str]:
    is_list = isinstance(hypothesis, Iterable) and not isinstance(hypothesis, str)
    texts = list(hypothesis) if is_list else [hypothesis]
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise InputError(f"A test takes text, or a list of texts, not {hypothesis!r:.60}.")
    return [str(text) for text in texts]


def selection(encoding: Encoding, names: Iterable[str]) -> Array:
    """A row of the identity for each parameter of these terms or features."""
    known, columns = encoding.parameter_names, []
    for name in names:
        if name in known and name not in (term.name for term in encoding.terms):
            columns.append(known.index(name))
        else:
            (term,) = encoding.terms_named([name], "The test")
            columns += [int(encoding.intercept) + k for k in encoding.terms[term].indices]
    return np.asarray(np.array(columns)[:, None] == np.arange(len(known)), float)


def equalities(encoding: Encoding, texts: list[str]) -> Equalities:
    """Each text is a term or feature, which is then 0, or an equality in the language of rules."""
    names = {*encoding.parameter_names, *(term.name for term in encoding.terms)}
    parts: list[Equalities] = []
    for text in texts:
        if text in names or not set(text) & set("<=>"):
            rows = selection(encoding, [text])
            parts.append(Equalities(rows, np.zeros(len(rows))))
        else:
            parts += _written(encoding, text)
    return Equalities(*map(np.concatenate, zip(*parts, strict=True)))


def _written(encoding: Encoding, text: str) -> list[Equalities]:
    from fitcore.modeling.rules import compile_rules

    width = len(encoding.parameter_names)
    rules = compile_rules(
        text,
        feature_names=encoding.feature_names,
        intercept=encoding.intercept,
        design=Design(np.zeros((1, encoding.width)), encoding.intercept),
        offset=0.0,
    )
    form = rules.form
    fixed = np.flatnonzero(np.isfinite(form.lower) | np.isfinite(form.upper))
    if (
        rules.uses_rows
        or form.n_variables > width
        or (form.lower != form.upper)[fixed].any()
        or any(np.isfinite(b.loss.lower).any() for b in form.blocks)
        or any(np.isfinite(b.loss.upper).any() for b in form.blocks)
    ):
        raise InputError(
            f"A test takes linear equalities of coefficients, such as 'a == 2*b', not {text!r}."
        )
    return [
        Equalities(np.asarray(fixed[:, None] == np.arange(width), float), form.lower[fixed]),
        *(
            Equalities(to_dense(b.design.to_matrix()), spread(b.offset, b.n_rows))
            for b in form.blocks
        ),
    ]


def identified_part(wanted: Equalities, null: Array) -> Equalities | None:
    """The combinations that no `null` direction moves. None if that is all of them, or none."""
    from scipy.linalg import null_space

    moves = wanted.rows @ null
    moves *= np.abs(moves) > NOISE_IN_A_DIRECTION * np.abs(wanted.rows) @ np.abs(null)
    if not moves.any():
        return None
    mixes = null_space((moves / (np.abs(moves).max(axis=0) + 1e-300)).T, NOISE_IN_A_DIRECTION).T
    mixes *= np.abs(mixes) > _REPEATED
    return Equalities(mixes @ wanted.rows, mixes @ wanted.values) if len(mixes) else None


def wald(wanted: Equalities, estimates: Array, covariance: Covariance) -> tuple[float, int]:
    """The F statistic, and the number of independent equalities."""
    rows, values = _independent(wanted)
    outer = rows @ covariance.outer
    sizes = np.linalg.norm(outer, axis=1)
    left, singular, right = np.linalg.svd(outer / sizes[:, None], full_matrices=False)
    variances, axes = np.linalg.eigh(right @ covariance.middle @ right.T)
    if (
        singular.size < len(rows)
        or singular[-1] <= _REPEATED * singular[0]
        or variances[0] <= _SINGULAR * max(covariance.typical, variances[-1])
    ):
        raise Unavailable(
            f"These errors cannot test {len(rows):,} equalities at once: there are too few "
            "clusters or replicates, or some combination of the coefficients shows no scatter."
        )
    distances = ((rows @ estimates - values) / sizes) @ left / singular @ axes
    return float(np.mean(distances**2 / variances)), len(rows)


def _independent(wanted: Equalities) -> Equalities:
    """Without those that follow from the others."""
    from scipy.linalg import qr

    rows, values = wanted
    balanced = rows / (np.abs(rows).max(axis=0, initial=0.0) + 1e-300)
    sizes = np.abs(balanced).max(axis=1, initial=0.0)
    if not sizes.any():
        raise InputError("The hypothesis says nothing about any coefficient.")
    sizes[sizes == 0.0] = 1.0
    balanced, targets = balanced / sizes[:, None], values / sizes
    triangle, order = qr(balanced.T, mode="r", pivoting=True)
    kept = order[: np.count_nonzero(np.abs(triangle.diagonal()) > _REPEATED)]
    mixes = np.linalg.lstsq(balanced[kept].T, balanced.T)[0]
    if np.abs(targets[kept] @ mixes - targets).max() > 1e3 * _REPEATED * np.abs(targets).max():
        raise InputError("The equalities of the hypothesis contradict each other.")
    return Equalities(rows[kept], values[kept])
