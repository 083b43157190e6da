"""The keywords of `fit`, and their checks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from math import inf
from numbers import Integral, Real
from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from fitcore.data import Dataset, TableFile, prepare
from fitcore.data.table import listing
from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.losses import LOSSES, named_loss
from fitcore.form.arrays import PerRow
from fitcore.form.partitions import NeedsMemory, is_lazy
from fitcore.solve import Settings

Penalty: TypeAlias = ArrayLike | Mapping[str, float]
"""One number, or one for each feature: in order, or by name."""


class Keywords(TypedDict, total=False):
    """The keywords that `fit`, `path` and `compare` share. `fit` describes them."""

    loss: str
    quantile: float | Iterable[float] | None
    delta: float | None
    epsilon: float | None
    l2: Penalty
    standardize: bool
    positive: object
    constraints: str | Iterable[str] | Callable[[Any], Any] | None
    noncrossing: bool
    max_features: int | None
    keep: str | Iterable[str] | None
    weights: ArrayLike | str | None
    offset: ArrayLike | str | None
    groups: ArrayLike | str | None
    intercept: bool
    features: str | Iterable[str] | None
    drop: str | Iterable[str] | None
    missing: str
    pairs: bool
    train_rows: int | None
    backend: str | None
    time_limit: float | None
    gap: float | None
    reduce: bool
    options: Mapping[str, object] | None
    verbose: bool


@dataclass(frozen=True, slots=True)
class Options:
    """What is minimised: the loss, the penalties and the rules."""

    loss: str = "absolute"
    quantile: float | tuple[float, ...] | None = None
    delta: float | None = None
    epsilon: float | None = None
    l1: PerRow = 0.0
    l2: PerRow = 0.0
    standardize: bool = False
    positive: object = None
    constraints: tuple[str, ...] | Callable[[Any], Any] = ()
    noncrossing: bool = False
    max_features: int | None = None
    keep: tuple[str, ...] = ()
    gap: float = 0.0
    """The share of the objective that a search was allowed to leave unproved."""

    @property
    def parameter(self) -> float:
        """The loss's own number: one quantile, δ or ε."""
        name = LOSSES[self.loss].parameter
        return 0.0 if name is None else float(getattr(self, name))

    @property
    def levels(self) -> list["Options"]:
        """The options of each quantile in a list of them, or else just these."""
        if not isinstance(self.quantile, tuple):
            return [self]
        return [replace(self, quantile=level, noncrossing=False) for level in self.quantile]


@dataclass(frozen=True, slots=True)
class Request:
    """A call of `fit`, checked."""

    dataset: Dataset
    options: Options
    settings: Settings


_OPTION_NAMES = frozenset(field.name for field in fields(Options))
_SETTING_NAMES = frozenset(("backend", "time_limit", "gap", "reduce", "options", "verbose"))
_ROLE_NAMES = frozenset(("weights", "offset", "groups"))
_KNOWN = frozenset(Keywords.__annotations__) | _OPTION_NAMES
_SWITCHES = frozenset(("standardize", "noncrossing", "intercept", "pairs", "verbose"))
_OTHER_LIBRARIES = {
    "alpha": "l1",
    "tau": "quantile",
    "q": "quantile",
    "fit_intercept": "intercept",
    "sample_weight": "weights",
    "solver": "backend",
}


def request(X: object, y: object, keywords: Mapping[str, Any], **columns: object) -> Request:
    """Check a call's keywords, then its data. `columns` are more vectors, such as groups."""
    options, settings = {}, {}
    reading: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in _KNOWN:
            hint = did_you_mean(_OTHER_LIBRARIES.get(name, name), _KNOWN)
            raise InputError(f"There is no keyword {name!r}.{hint}")
        if name in _SWITCHES and not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {value!r}.")
        if name in _SETTING_NAMES:
            settings[name] = value
        elif name in _OPTION_NAMES:
            options[name] = value
        else:
            (columns if name in _ROLE_NAMES else reading)[name] = value

    if isinstance(X, TableFile):
        if reading.get("train_rows") is None:
            reading["train_rows"] = X.train_rows
        if y is None or (isinstance(y, str) and y == X.target):
            y = X.target
            if options.get("positive") is None:
                options["positive"] = X.positive
    if y is None or (isinstance(y, str) and y.lstrip().startswith("~")):
        raise InputError("Give the target: a vector, a column's name, or a formula y ~ terms.")
    named = {key: options.pop(key) for key in ("l1", "l2") if hasattr(options.get(key), "keys")}
    started = Settings.of(**settings)
    checked = _checked(**options, gap=started.gap)
    if is_lazy(X):
        from fitcore.data.partitioned.preparation import prepare_partitions

        if options.get("max_features") is not None:
            raise NeedsMemory.to_serve("max_features")
        dataset: Dataset = prepare_partitions(X, y, columns=columns, **reading)
    else:
        dataset = prepare(X, y, columns=columns, **reading)
    for key, values in named.items():
        ordered: Any = {key: penalty(key, _in_order(values, dataset.encoding.feature_names))}
        checked = replace(checked, **ordered)
    return Request(dataset, checked, replace(started, as_stored=True))


def _in_order(penalties: Any, features: tuple[str, ...]) -> object:
    """A mapping or series by feature name. A series that names no feature goes by position."""
    names = set(penalties.keys())
    if names.isdisjoint(features) and not isinstance(penalties, Mapping):
        return penalties
    if unknown := sorted(map(str, names.difference(features))):
        hint = did_you_mean(unknown[0], features)
        raise InputError(f"A penalty is given for {unknown[0]!r}, which is no feature.{hint}")
    if lacking := [name for name in features if name not in names]:
        raise InputError(f"Penalties by name must cover every feature. Add {listing(lacking)}.")
    return [penalties[name] for name in features]


def _checked(loss: str = "absolute", constraints: Any = None, **given: Any) -> Options:
    parameter = named_loss(loss).parameter
    for name in ("quantile", "delta", "epsilon"):
        if name != parameter and given.get(name) is not None:
            owner = next(other for other, named in LOSSES.items() if named.parameter == name)
            raise InputError(f"{name} applies to loss={owner!r}, not to loss={loss!r}.")
    value = given.get(parameter or "")
    if parameter == "quantile":
        given["quantile"] = 0.5 if value is None else _quantiles(value)
    elif parameter == "delta" and value is not None:
        given["delta"] = _number("delta", value, lambda x: 0.0 < x < inf, "a positive number")
    elif parameter == "epsilon":
        wanted = "the error that costs nothing, a number that is at least 0"
        given["epsilon"] = _number("epsilon", value, lambda x: 0.0 <= x < inf, wanted)
    if given.get("noncrossing") and not isinstance(given.get("quantile"), tuple):
        raise InputError("noncrossing applies to loss='quantile' with a list of quantiles.")
    for name in ("l1", "l2"):
        if name in given:
            given[name] = penalty(name, given[name])
    if "max_features" in given or "keep" in given:
        limit, given["keep"] = _checked_limit(given.get("max_features"), given.get("keep"))
        given["max_features"] = limit
        if limit is not None and isinstance(given.get("quantile"), tuple):
            raise InputError("max_features takes one quantile, not a list. Fit each level in turn.")
    if constraints is None:
        constraints = ()
    elif not callable(constraints):
        is_list = isinstance(constraints, Iterable) and not isinstance(constraints, str | dict)
        constraints = tuple(constraints) if is_list else (constraints,)
    return Options(loss, constraints=constraints, **given)


def _number(name: str, value: object, is_allowed: Callable[[float], bool], wanted: str) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and is_allowed(float(value)):
        return float(value)
    raise InputError(f"{name} must be {wanted}, not {value}.")


def _quantiles(value: object) -> float | tuple[float, ...]:
    def level(one: object) -> float:
        return _number("quantile", one, lambda x: 0.0 < x < 1.0, "strictly between 0 and 1")

    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return level(value)
    levels = tuple(level(one) for one in value)
    if not levels or len(set(levels)) < len(levels):
        raise InputError(f"quantile must list one or more different levels, not {list(levels)}.")
    return levels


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


def _checked_limit(max_features: object, keep: Any) -> tuple[int | None, tuple[str, ...]]:
    """`max_features` and `keep`, as `Options` holds them."""
    is_list = isinstance(keep, Iterable) and not isinstance(keep, str)
    names = () if keep is None else tuple(keep) if is_list else (keep,)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"keep must name features, such as ['x1', 'age'], not {keep!r}.")
    if max_features is None:
        if names:
            raise InputError("keep forces features into a best subset, so it needs max_features.")
        return None, ()
    if isinstance(max_features, bool) or not isinstance(max_features, Integral) or max_features < 0:
        raise InputError(
            f"max_features must be a whole number that is at least 0, not {max_features!r}."
        )
    return int(max_features), tuple(map(str, names))
