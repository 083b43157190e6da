"""A fit with absorbed effects: the groups to leave out, and the effects' values."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from fitcore.data import Dataset, Encoding, Term
from fitcore.data.features.factors import Category
from fitcore.data.preparation import PartitionedDataset
from fitcore.data.roles import USED
from fitcore.data.table import listing
from fitcore.errors import InputError, UnboundedError
from fitcore.fitting.formulation import Formulation
from fitcore.fitting.options import Options, Request
from fitcore.fitting.training import Training, check_range, classes_of, training_rows
from fitcore.form.arrays import Array, Indices, Mask, spread, to_dense
from fitcore.form.effects import Effects
from fitcore.form.losses import Smooth

_FEWEST_LEVELS, _MOST_OTHER_COLUMNS = 1000, 200
ENDLESS = 1e100
"""A larger effect stands for an infinite one. A group that was left out earlier has a larger still,
so that it decides the rows that it shares with a later one."""
_SECOND_LIMIT = 1e300


def without_separated(call: Request) -> Request:
    """The call with no weight on the groups whose loss falls for ever as their effect moves."""
    dataset, effects = call.dataset, call.dataset.effects
    if effects is None or call.limits is not None:
        return call
    call = replace(call, limits=(limits := np.zeros(effects.width)))
    if (drift := _drift(dataset, call.options)) is None:
        return call
    is_used = np.ones(drift.size, bool) if dataset.weights is None else dataset.weights > 0.0
    limit = np.inf
    while True:  # without one group, another may be left with only such rows
        counts, totals = effects.rmatvec(is_used * 1.0), effects.rmatvec(is_used * drift)
        if not (is_apart := (np.abs(totals) == counts) & (counts > 0.0)).any():
            break
        if limit == np.inf and _has_row_rules(call):  # which may keep the effects finite
            return call
        limits[is_apart] = np.copysign(limit, totals[is_apart])
        limit = float(np.clip(limit / (2 * len(effects.sizes)), 2 * ENDLESS, _SECOND_LIMIT))
        is_used = is_used & (effects.matvec(is_apart * 1.0) == 0.0)
    if not is_used.any():
        names = [factor.source.name for factor in dataset.encoding.absorbed]
        raise UnboundedError(
            "There is no finite optimum: every row is in a group whose counts are all 0 or whose "
            f"rows are of one class, by {listing(names)}.",
            names,
        )
    if not limits.any():
        return call
    return replace(call, dataset=replace(dataset, columns={**dataset.columns, USED: is_used * 1.0}))


def _has_row_rules(call: Request) -> bool:
    if not call.options.constraints:
        return False
    rules = Formulation(*training_rows(call.dataset, call.options)).rules
    return rules is not None and rules.uses_rows


def _drift(dataset: Dataset, options: Options) -> Array | None:
    """For each row, 1 or −1 if its loss keeps falling as its score goes that way; else 0."""
    if options.family.link == "identity" and not options.family.needs_classes:
        return None
    if (classes := classes_of(dataset.target, options)) is None:
        check_range(dataset, options)
    rows = Training.of(replace(dataset, columns={}), classes)
    blocks = rows.loss_rows(options.family)
    if not all(isinstance(block.loss, Smooth) for block in blocks):
        return None
    each = [
        spread(
            ((b.loss.upper <= 0.0) * 1.0 - (b.loss.lower >= 0.0)) * np.sign(b.design.scale),
            b.n_rows,
        )
        for b in blocks
    ]
    return np.asarray(np.trunc(np.mean(each, axis=0)))


def _separated(encoding: Encoding, limits: Array) -> list[str]:
    return list(compress(encoding.effect_names, limits.tolist()))


def describe_separated(dataset: Dataset, limits: Array | None) -> str:
    """Empty if no group was left out."""
    if limits is None or not limits.any():
        return ""
    assert dataset.effects is not None
    names = _separated(dataset.encoding, limits)
    n_rows = np.count_nonzero(dataset.effects.matvec((limits != 0.0) * 1.0))
    return (
        f"Dropped {n_rows:,} rows of {len(names):,} groups whose counts are all 0 or whose rows "
        f"are of one class: {listing(names)}. Their effects are infinite, and they say "
        "nothing about the slopes."
    )


def normalised(effects: Effects, values: Array, limits: Array) -> Array:
    """Effects that fit the same, with a later factor's first level 0 in each set of joined levels.

    A level with no rows has its limit, or else NaN. `values` may have a row for each quantile.
    """
    first, *others = effects.split(values := values.copy())
    for factor, own in enumerate(others, 1):
        of_first, labels = effects.components(0, factor)
        shifts = own[..., effects.references(0, factor)]
        first += shifts[..., of_first]
        own -= shifts[..., labels]
    return np.where(effects.counts > 0.0, values, np.where(limits, limits, np.nan)) + 0.0


def require_effects(dataset: Dataset, is_known: Mask) -> None:
    """Refuse rows of a level that has no effect."""
    assert dataset.effects is not None
    if (unknown := dataset.effects.counts * ~is_known).any():
        name = dataset.encoding.effect_names[int(unknown.argmax())]
        raise InputError(f"{name} has no effect to predict with: the fit used none of its rows.")


def as_offset(dataset: Dataset, values: Array) -> Array:
    """The sum of each row's effects, with a row for each quantile."""
    assert dataset.effects is not None
    require_effects(dataset, ~np.isnan(np.atleast_2d(values)[0]))
    with np.errstate(invalid="ignore"):  # two groups may run off in opposite directions
        sums = np.nan_to_num(dataset.effects.matvec(values))
    return np.where(np.abs(sums) > ENDLESS, np.copysign(np.inf, sums), sums)


def with_effects_from(fitted: Effects, rows: Dataset) -> Dataset:
    """The held-out rows whose levels all have an effect."""
    assert rows.effects is not None
    is_known = rows.effects.matvec((fitted.counts == 0.0) * 1.0) == 0.0
    if not is_known.any():
        raise InputError(
            "No held-out row can be predicted, since its levels of the absorbed factors are not "
            "among the training rows. Use folds that split those levels: leave out groups=."
        )
    return rows.take(is_known.nonzero()[0])


@dataclass(frozen=True, slots=True)
class LargeCategories:
    """A plain fit with thousands of dummies, as the same fit with those categories absorbed."""

    call: Request
    terms: list[Term]
    others: Indices
    """The columns that stay."""

    @classmethod
    def of(cls, call: Request) -> Self | None:
        dataset, encoding = call.dataset, call.dataset.encoding
        if encoding.width < _FEWEST_LEVELS or isinstance(dataset, PartitionedDataset):
            return None
        large = [
            (term, factor)
            for term, factor in encoding.categories
            if len(term.indices) >= _FEWEST_LEVELS and factor.drop_first and not factor.source.gaps
        ]
        if not (large and encoding.intercept and call.options.is_plain):
            return None
        terms, factors = zip(*large, strict=True)
        others = np.delete(np.arange(encoding.width), np.concatenate([k.indices for k in terms]))
        if others.size > _MOST_OTHER_COLUMNS:
            return None
        dummies = (dataset.matrix[:, k.indices.start : k.indices.stop] for k in terms)
        codes = tuple(
            (each @ np.arange(1.0, each.shape[1] + 1.0)).astype(np.intp) for each in dummies
        )
        effects = Effects(codes, tuple(len(factor.levels) for factor in factors))
        fewer = replace(
            encoding,
            products=tuple(p for p in encoding.products if p.term not in {k.name for k in terms}),
            intercept=False,
            absorbed=tuple(Category(k.source, k.levels, drop_first=False) for k in factors),
        )
        matrix = to_dense(dataset.matrix[:, others])
        inner = replace(dataset, matrix=matrix, encoding=fewer, effects=effects, held_out=None)
        absorbing = without_separated(replace(call, dataset=inner))
        assert absorbing.limits is not None
        if names := _separated(fewer, absorbing.limits):
            raise UnboundedError(
                f"There is no finite optimum: the counts of {listing(names)} are all 0, or their "
                "rows are of one class. Add a penalty, such as l2=0.01, or absorb the category, as "
                f"in y ~ x | {factors[0].source.name}, which leaves such groups out.",
                names,
            )
        return cls(absorbing, list(terms), others)

    def restored(self, slopes: Array, values: Array) -> tuple[Any, Array, tuple[str, ...]]:
        """The intercept, the coefficients, and the names of the dummies that are held at 0."""
        dataset = self.call.dataset
        assert dataset.effects is not None
        width = self.others.size + dataset.effects.width - len(self.terms)
        coef, held = np.zeros((*slopes.shape[:-1], width)), list[str]()
        intercept = np.zeros(slopes.shape[:-1])
        coef[..., self.others] = slopes
        parts = zip(
            self.terms, dataset.effects.split(values), dataset.encoding.absorbed, strict=True
        )
        for term, own, factor in parts:
            is_used = ~np.isnan(np.atleast_2d(own)[0])
            reference = own[..., is_used.argmax()]
            own = np.nan_to_num(own - reference[..., None])
            coef[..., term.indices], intercept = own[..., 1:], intercept + reference
            held += compress(factor.names()[1:], (~is_used[1:]).tolist())
        return intercept if slopes.ndim > 1 else float(intercept), coef, tuple(held)
