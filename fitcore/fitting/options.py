"""What a fit minimises, and a call of `fit` checked."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import get_annotations
from math import inf
from numbers import Integral
from typing import Any, Self

import numpy as np

from fitcore.data import Dataset, Encoding, TableFile, prepare
from fitcore.data.roles import GROUPS, ways_of
from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.families import BUILT_IN, FAMILIES, LINKS, Family, OfResidual, named_family
from fitcore.fitting.keywords import (
    COUNT,
    LABEL,
    NAMES,
    PER_FEATURE,
    PER_ROW,
    SOLVER,
    SWITCH,
    TABLE,
    TEXT,
    TEXTS,
    keyword,
    keywords_of,
)
from fitcore.form.arrays import Array, PerRow
from fitcore.form.losses import Loss, Piecewise, Smooth
from fitcore.form.partitions import NeedsMemory, is_lazy
from fitcore.solve.settings import Settings

_OTHER_LIBRARIES = {
    "alpha": "l1",
    "tau": "quantile",
    "q": "quantile",
    "fit_intercept": "intercept",
    "sample_weight": "weights",
    "solver": "backend",
}


def penalty(name: str, value: Any) -> PerRow:
    """A number, or a list of numbers, none of them negative."""
    try:
        values = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or a list of numbers, not {value!r}.") from None
    if values.ndim > 1:
        raise InputError(f"{name} must be a number or a list of numbers, not a table.")
    is_allowed = (values >= 0.0) & (values < inf)
    if not is_allowed.all():
        place = f"{name}[{is_allowed.argmin()}]" if values.ndim else name
        found = value if not values.ndim else values[is_allowed.argmin()]
        raise InputError(f"{place} must be finite and at least 0, not {found}.")
    return values if values.ndim else float(values)


def _listed(value: Any) -> tuple[Any, ...]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | dict)
    return () if value is None else tuple(value) if is_list else (value,)


def _rules(name: str, value: Any) -> Any:
    return value if callable(value) else _listed(value)


def _features(name: str, value: Any) -> tuple[str, ...]:
    names = _listed(value)
    if not all(isinstance(each, str) for each in names):
        raise InputError(f"{name} must name features, such as ['x1', 'age'], not {value!r}.")
    return tuple(map(str, names))


def _count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 0:
        raise InputError(f"{name} must be a whole number that is at least 0, not {value!r}.")
    return int(value)


@dataclass(frozen=True, slots=True)
class Options:
    """What is minimised: the loss, the penalties and the rules."""

    family: Family
    loss: str = keyword(
        "absolute", TEXT, "NAME", f"one of {', '.join(BUILT_IN)} (default: absolute)"
    )
    noncrossing: bool = keyword(False, SWITCH, "", "keep a list of quantiles from crossing")
    l1: PerRow = keyword(
        0.0, PER_FEATURE, "X[,X]", "the lasso penalty: for all, for each, or NAME=X", check=penalty
    )
    l2: PerRow = keyword(
        0.0, PER_FEATURE, "X[,X]", "the ridge penalty: for all, for each, or NAME=X", check=penalty
    )
    standardize: bool = keyword(
        False, SWITCH, "", "penalise as if each column had a deviation of 1"
    )
    positive: object = keyword(
        None, LABEL, "LABEL", "the +1 class (default: the later in sorted order)"
    )
    constraints: tuple[str, ...] | Callable[[Any], Any] = keyword(
        (), TEXTS, "RULE", 'rules such as "price <= 0"', check=_rules, flag="--constraint"
    )
    max_features: int | None = keyword(
        None, COUNT, "K", "find the best fit that uses at most so many features", check=_count
    )
    keep: tuple[str, ...] = keyword(
        (), NAMES, "A,B", "features that must be among those", check=_features
    )
    gap: float = 0.0
    """The share of the objective that a search was allowed to leave unproved."""

    @classmethod
    def of(cls, given: Mapping[str, Any], gap: float = 0.0) -> Self:
        """Check the user's values for its own keywords and for those of its family."""
        own = {name: _OWN[name].checked(value) for name, value in given.items() if name in _OWN}
        family, loss = named_family(name := given.get("loss", "absolute")), f"loss={name!r}"
        if others := {
            k: value for k, value in given.items() if k not in _OWN and value is not None
        }:
            known = {each.name: each for each in family.keywords}
            for stray in others.keys() - known:
                owner = next(other for other, each in FAMILIES.items() if stray in each.parameters)
                raise InputError(f"{stray} applies to loss={owner!r}, not to {loss}.")
            family = replace(family, **{k: known[k].checked(value) for k, value in others.items()})
        options = cls(family, **own, gap=gap)
        if options.noncrossing and not family.levels:
            raise InputError("noncrossing applies to loss='quantile' with a list of quantiles.")
        if options.keep and options.max_features is None:
            raise InputError("keep forces features into a best subset, so it needs max_features.")
        if options.max_features is not None and family.levels:
            raise InputError("max_features takes one quantile, not a list. Fit each level in turn.")
        return options

    @property
    def quantile(self) -> Any:
        """The level of quantile loss, or a tuple of levels; otherwise None."""
        return getattr(self.family, "quantile", None)

    @property
    def delta(self) -> float | None:
        return getattr(self.family, "delta", None)

    @property
    def epsilon(self) -> float | None:
        return getattr(self.family, "epsilon", None)

    @property
    def levels(self) -> list["Options"]:
        """The options of each quantile in a list of them, or else just these."""
        families = self.family.levels or ()
        return [replace(self, family=each, noncrossing=False) for each in families] or [self]

    @property
    def is_plain(self) -> bool:
        """Whether the loss alone decides the fit."""
        is_ruled = self.constraints or self.noncrossing or self.max_features is not None
        return not (is_ruled or np.any(self.l1) or np.any(self.l2))


OWN = tuple(keywords_of(Options))
_OWN = {each.name: each for each in OWN}
PARAMETERS = tuple(replace(k, default=None) for each in BUILT_IN.values() for k in each.keywords)
"""The keywords of the built-in families. None leaves each to its family."""
MODEL = (OWN[0], *PARAMETERS, *OWN[1:])
KEYWORDS = (*MODEL, *PER_ROW, *TABLE, *SOLVER)
_DECLARED = {each.name: each for each in KEYWORDS}
_GROUP_OF = {
    k.name: index for index, group in enumerate((PER_ROW, TABLE, SOLVER), 1) for k in group
}


def register_loss(name: str, loss: Family | Loss) -> None:
    """Make a `Family`, or a loss of y − prediction, available as `loss=name`."""
    if name in BUILT_IN:
        raise InputError(f"{name!r} is a built-in loss. Choose another name.")
    if not isinstance(loss, Family | Piecewise | Smooth):
        raise InputError(f"Expected an instance of Family, Piecewise or Smooth, not {loss!r}.")
    family = loss if isinstance(loss, Family) else OfResidual(loss)
    if family.link not in LINKS:
        raise InputError(f"There is no link {family.link!r}. Choose from: {', '.join(LINKS)}.")
    if stray := get_annotations(type(family)).keys() - family.__dataclass_fields__:
        raise InputError(
            f"To make {min(stray)} a keyword, put @dataclass(frozen=True) on its class."
        )
    _check_fields(family)
    FAMILIES[name] = family


def _check_fields(family: Family) -> None:
    if taken := family.parameters.keys() & (_DECLARED.keys() - {k.name for k in PARAMETERS}):
        raise InputError(f"{min(taken)} is already a keyword of fit. Choose another name.")
    has_defaults_from_data = type(family).completed is not Family.completed
    for each in family.keywords:
        if each.name in get_annotations(Family):
            raise InputError(f"{each.name} is no keyword: set it without a type annotation.")
        if hasattr(Family, each.name):  # a field `level` would pass for a quantile
            raise InputError(f"Family has its own use for {each.name}. Choose another name.")
        if (value := getattr(family, each.name)) is not None or not has_defaults_from_data:
            each.checked(value)  # summaries and model files hold only numbers


@dataclass(frozen=True, slots=True)
class Request:
    """A call of `fit`, checked."""

    dataset: Dataset
    options: Options
    settings: Settings
    limits: Array | None = None
    """For absorbed effects: beyond `ENDLESS` for each level that was left out, and otherwise 0."""


def request(X: object, y: object, keywords: Mapping[str, Any]) -> Request:
    """Check a call's keywords, then its data."""
    model, columns, table, solver = _sorted(keywords)
    if isinstance(X, TableFile):
        if table.get("train_rows") is None:
            table["train_rows"] = X.train_rows
        if y is None or (isinstance(y, str) and y == X.target):
            y = X.target
            if model.get("positive") is None:
                model["positive"] = X.positive
    if y is None or (isinstance(y, str) and y.lstrip().startswith("~")):
        raise InputError("Give the target: a vector, a column's name, or a formula y ~ terms.")
    if columns.get("groups") is not None:
        columns.update(zip(GROUPS, ways_of(columns["groups"], "groups"), strict=False))
    named = {key: model.pop(key) for key in ("l1", "l2") if hasattr(model.get(key), "keys")}
    settings = Settings.of(**solver)
    options = Options.of(model, settings.gap)
    if is_lazy(X):
        from fitcore.data.partitioned.preparation import prepare_partitions

        if options.max_features is not None:
            raise NeedsMemory.to_serve("max_features")
        dataset: Dataset = prepare_partitions(X, y, columns=columns, **table)
    else:
        dataset = prepare(X, y, columns=columns, **table)
    for key, values in named.items():
        ordered: Any = {key: per_feature(key, values, dataset.encoding, 0.0)}
        options = replace(options, **ordered)
    return Request(dataset, options, replace(settings, as_stored=True))


def _sorted(keywords: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The values that were given for `MODEL`, `PER_ROW`, `TABLE` and `SOLVER`."""
    groups: list[dict[str, Any]] = [{}, {}, {}, {}]
    for name, value in keywords.items():
        if name not in _DECLARED:
            known = [*_DECLARED, *(key for each in FAMILIES.values() for key in each.parameters)]
            if name not in known:
                hint = did_you_mean(_OTHER_LIBRARIES.get(name, name), known)
                raise InputError(f"There is no keyword {name!r}.{hint}")
        group = _GROUP_OF.get(name, 0)
        groups[group][name] = _DECLARED[name].checked(value) if group else value
    return groups


def per_feature(name: str, given: Any, encoding: Encoding, default: float) -> PerRow:
    """Penalties by the name of a feature or a term. A series that names none goes by position."""
    names = {*encoding.feature_names, *(term.name for term in encoding.terms)}
    is_by_name = isinstance(given, Mapping) or not names.isdisjoint(given.keys())
    return penalty(
        name, encoding.per_feature(dict(given.items()), default, name) if is_by_name else given
    )
