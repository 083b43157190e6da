"""From a sample and a method to errors: one for each coefficient that can have one."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitcore.data.table import listing
from fitcore.fitting.inference import NO_ERRORS, Unavailable
from fitcore.fitting.inference.adequacy import Adequacy, Withheld
from fitcore.fitting.inference.analytic import by_formula
from fitcore.fitting.inference.covariance import Covariance, Spread
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.inference.scope import Scope, is_unseen
from fitcore.form.arrays import Indices, Mask

_MOST_LEVERAGE = 0.1
"""Above it, the default does not trust "nid"."""


def estimate(
    sample: Sample, method: str | None, resample: Callable[[], Spread]
) -> tuple[str, Spread, Scope]:
    """With no method, it takes the usual one where that holds. `resample` is the bootstrap."""
    reduced, kept, null = sample.identified()
    adequacy, shape = Adequacy(reduced), sample.estimates.shape
    widened = partial(_widened, kept=kept, width=shape[1])
    adequacy.require(method)
    unidentified = np.any(null, axis=1), "their columns are redundant, so they are not identified"
    unsupported = [(widened(mask), why) for mask, why in adequacy.withheld(method)]
    _require_some(sample, [unidentified, *unsupported])

    if method == "bootstrap":
        spread, freedom = resample(), None if adequacy.is_even else adequacy.freedom
    else:
        method, found = _by_formula(adequacy, method)
        covariance = partial(_with_redundant, found.covariance, kept, shape)
        spread, freedom = Spread(widened(found.errors), covariance), found.freedom
    unsupported += _failures(spread, method, widened(np.ones(kept.size, bool)))
    inverse, hidden = widened(adequacy.root.matrix.T).T, widened(adequacy.unseen(method).T).T
    why = f"each rests on a {adequacy.unit} with a coefficient of its own, which shows no scatter"
    unseen = is_unseen(hidden, inverse), why
    reasons = [unidentified, unseen, *unsupported]
    _require_some(sample, reasons)

    errors = np.where(_any(reasons, shape), np.nan, spread.errors)
    notes = [*spread.notes, *_notes(sample, reasons)]
    if (doubtful := widened(adequacy.doubtful(method)) & ~np.isnan(errors)).any():
        notes.append(
            f"Few {adequacy.unit}s decide {_named(sample, doubtful)}, so their {method!r} errors "
            "are too small. The default method allows for that."
        )
    each = np.full(shape, float(reduced.freedom if freedom is None else freedom.max()))
    each[:, kept] = reduced.freedom if freedom is None else freedom
    # What is unseen needs no mark here, since the scope judges its combinations exactly.
    each[_any(unsupported, shape) & ~unseen[0]] = 0.0
    scope = Scope(inverse, hidden, null, each)
    return method, spread._replace(errors=errors, notes=tuple(notes)), scope


def _by_formula(adequacy: Adequacy, method: str | None) -> tuple[str, Spread]:
    if method is not None:
        return method, by_formula(adequacy, method)
    if not adequacy.sample.quantiles.size:
        usual = "cluster" if adequacy.sample.clusters else "sandwich"
        return _by_formula(adequacy, usual if adequacy.is_even else "adjusted")
    if adequacy.is_ample:
        try:
            return "nid", by_formula(adequacy, "nid", _MOST_LEVERAGE)
        except Unavailable:
            pass
    return _by_formula(adequacy, "smoothed")


def _failures(spread: Spread, method: str, is_kept: Mask) -> list[Withheld]:
    too_few = (
        "too few replicates drew the rows that determine them"
        if method == "bootstrap"
        else "too few of their rows lie near the fit, or too many lie exactly on it"
    )
    flat = "the rows or clusters that decide them are tied, or are fitted perfectly"
    return [(np.isnan(spread.errors) & is_kept, too_few), ((spread.errors == 0.0) & is_kept, flat)]


def _any(reasons: list[Withheld], shape: tuple[int, ...]) -> Mask:
    return reduce(or_, (mask for mask, _ in reasons), np.zeros(shape, bool))


def _widened(values: NDArray[Any], kept: Indices, width: int) -> NDArray[Any]:
    """With zeros for the redundant columns, along the last axis."""
    wide = np.zeros((*values.shape[:-1], width), values.dtype)
    wide[..., kept] = values
    return wide


def _with_redundant(
    covariance: Callable[[], Covariance], kept: Indices, shape: tuple[int, ...]
) -> Covariance:
    outer, middle = covariance()
    by_level = outer.T.reshape(-1, shape[0], kept.size)
    wide = _widened(by_level, kept, shape[1])
    return Covariance(wide.reshape(len(wide), -1).T, middle)


def _require_some(sample: Sample, withheld: list[Withheld]) -> None:
    """Refuse if no slope is left. An intercept alone is seldom what was asked for."""
    slopes = slice(int(sample.training.design.intercept and sample.estimates.shape[1] > 1), None)
    if _any(withheld, sample.estimates.shape)[:, slopes].all():
        raise Unavailable(" ".join(_notes(sample, withheld)))


def _notes(sample: Sample, withheld: list[Withheld]) -> Iterator[str]:
    """Each parameter is named under the first reason that applies to it."""
    is_named = np.zeros(sample.estimates.shape, bool)
    for mask, why in withheld:
        if (new := mask & ~is_named).any():
            levels = new.any(axis=1)
            where = "" if levels.all() else f" at {listing(sample.quantiles[levels].tolist())}"
            yield f"{NO_ERRORS} {_named(sample, new)}{where}: {why}."
        is_named |= mask


def _named(sample: Sample, mask: Mask) -> str:
    """The shorter terms come first, so that a category's many levels hide no other name."""
    encoding, places = sample.training.dataset.encoding, np.flatnonzero(mask.any(axis=0))
    sizes = [1] * encoding.intercept + [len(t.indices) for t in encoding.terms for _ in t.indices]
    return listing([sample.names[k] for k in sorted(places.tolist(), key=sizes.__getitem__)])
