"""A model as a JSON file, and back. docs/saved-models.md describes the format.

Every released version must stay readable. A new key needs no new version if a reader that ignores
it still predicts rightly, so unknown keys are ignored, and a field that is added to a record needs
a default. A model is written in the lowest version that holds it.
"""

import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from fitcore.certify.certificate import Certificate
from fitcore.data import Encoding
from fitcore.errors import InputError
from fitcore.files import FilePath, json_values, written
from fitcore.fitting.facts import shares_explained
from fitcore.fitting.families import BUILT_IN, FAMILIES, LINKS, Family, Unregistered
from fitcore.fitting.fitted import FittedModel, Remembered
from fitcore.fitting.inference import Unavailable
from fitcore.fitting.inference.sample import Sample
from fitcore.fitting.inference.saved import SavedErrors, inference_of, record_of
from fitcore.fitting.keywords import LABEL, Keyword
from fitcore.fitting.options import OWN, PARAMETERS, Options
from fitcore.fitting.scores import DataRecord, Score, hash_of
from fitcore.fitting.training import Classes
from fitcore.form.arrays import Array
from fitcore.modeling.rules import RuleReport
from fitcore.solve.result import Route
from fitcore.solve.settings import checked_gap

FORMAT, VERSION = "fitcore-model", 2

Loaded = TypeVar("Loaded", bound=FittedModel)

_LINKS_IN_VERSION_1 = {"poisson": "log", "logistic": "logit"}
_NOT_FINITE = ("inf", "-inf", "nan")
_MEASUREMENTS = ("objective", "gap", "violation", "stationarity", "shadow_price", "loss")
_Label = str | bool | int | float


class _SavedClasses(msgspec.Struct):
    negative: _Label
    positive: _Label


class _Document(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]
    intercept: float | list[float]
    coefficients: dict[str, float | list[float]]
    classes: _SavedClasses | None
    needs_offset: bool
    options: dict[str, Any]
    objective: float
    status: str
    backend: str
    certificate: Certificate
    route: Route
    rules: tuple[RuleReport, ...]
    versions: dict[str, str]
    encoding: Any
    train: Score | None = None
    test: Score | None = None
    gap: float = 0.0
    link: str | None = None
    is_ordered: bool = False
    redundant: tuple[str, ...] = ()
    effects: dict[str, list[Any]] = {}
    data: DataRecord | None = None
    data_hash: str | None = None
    explained: list[float] | None = None
    errors: tuple[SavedErrors, ...] = ()


def save(model: FittedModel, path: FilePath) -> None:
    """Write the model to `path`, whole or not at all."""
    options, link = model.options, model.options.family.link
    if callable(options.constraints):
        options = replace(options, constraints=tuple(rule.text for rule in model.rules))
    if model.classes and options.positive is not None:
        options = replace(options, positive=model.classes.positive)
    for label in model.classes or ():
        if not isinstance(label, LABEL.in_files) or label in (math.inf, -math.inf):
            raise InputError(
                f"A model file holds labels that are text, numbers or booleans, not {label!r}. "
                "Convert the target to one of those."
            )
    needs_link = link != _LINKS_IN_VERSION_1.get(options.loss, "identity")
    document = {
        "format": FORMAT,
        "version": 2 if needs_link or model.is_ordered else model.encoding.format_version,
        **model.record(),
        "link": link,
        "is_ordered": model.is_ordered,
        "needs_offset": model.needs_offset,
        "options": _saved_options(options),
        "versions": model.versions,
        "encoding": model.encoding.to_json(),
        "data_hash": data_hash(model),
        "explained": _explained(model),
        "errors": json_values(list(map(record_of, model._remembered.errors)), lambda _: None),
    }
    text = json.dumps(json_values(document, str), indent=2, ensure_ascii=False, allow_nan=False)
    written(f"{text}\n", path)


def _explained(model: FittedModel) -> list[float] | None:
    """A table of saved models shows it beside their errors. Without those it is not worth a fit."""
    with suppress(Unavailable):
        return shares_explained(model) if model._remembered.errors else model._remembered.explained
    return None


def data_hash(model: FittedModel) -> str | None:
    """What `Model.data_hash` returns."""
    if model._remembered.data_hash is None:
        with suppress(Unavailable):
            model._remembered.data_hash = hash_of(Sample.of(model).training.dataset)
    return model._remembered.data_hash


def _saved_options(options: Options) -> dict[str, Any]:
    saved = {each.name: getattr(options, each.name) for each in OWN}
    saved |= {each.name: None for each in PARAMETERS} | {"gap": options.gap}
    parameters = options.family.parameters
    return saved | (parameters if options.loss in BUILT_IN else {"parameters": parameters})


def read(path: FilePath, kind: type[Loaded]) -> Loaded:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a fitcore model: it is not JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{path} is not a fitcore model: it lacks "format": "{FORMAT}".')
    if type(version := document.get("version")) is int and version > VERSION:
        raise InputError(
            f"{path} is in version {version} of the model format, and this fitcore reads up to "
            f"version {VERSION}. Upgrade fitcore."
        )
    try:
        return _model(msgspec.convert(_with_infinities(document), _Document), kind)
    except (InputError, msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"The model in {path} is damaged. {str(error).rstrip('.')}.") from None


def _with_infinities(document: dict[str, Any]) -> dict[str, Any]:
    """JSON holds a measurement that is not finite as text."""
    rules = document["rules"] if isinstance(document.get("rules"), list) else []
    for record in [document, *map(document.get, ("certificate", "train", "test")), *rules]:
        if isinstance(record, dict):
            record.update(
                {k: float(record[k]) for k in _MEASUREMENTS if record.get(k) in _NOT_FINITE}
            )
    return document


def _model(saved: _Document, kind: type[Loaded]) -> Loaded:
    encoding, options = Encoding.from_json(saved.encoding), _options(saved)
    named = saved.coefficients
    if len(named) != encoding.width or named.keys() != set(encoding.feature_names):
        raise InputError("Its coefficients are not those of the features in its encoding.")
    shape = (len(levels),) if (levels := options.family.levels) else ()
    for key, value in (("intercept", saved.intercept), *named.items()):
        _require(np.shape(value) == shape and np.isfinite(value).all(), key)
    _require(encoding.intercept or not np.any(saved.intercept), "intercept")
    _require(
        all(np.shape(p) in ((), (encoding.width,)) for p in (options.l1, options.l2)), "options"
    )
    classes = Classes(*msgspec.structs.astuple(saved.classes)) if saved.classes else None
    _require(
        classes.negative != classes.positive if classes else not options.family.needs_classes,
        "classes",
    )
    for key, score in (("train", saved.train), ("test", saved.test)):
        _require(
            not score or (0 < score.rows < 2**63 and 0 <= (score.correct or 0) <= score.rows), key
        )
    coef = np.array([named[name] for name in encoding.feature_names])
    model = kind(
        intercept=np.array(saved.intercept) if shape else saved.intercept,
        # In the layout that `fit` gives it, so that products round in the same way.
        coef=np.ascontiguousarray(coef.reshape(encoding.width, *shape).T),
        objective=saved.objective,
        status=saved.status,
        gap=saved.gap,
        backend=saved.backend,
        certificate=saved.certificate,
        route=saved.route,
        options=options,
        encoding=encoding,
        classes=classes,
        needs_offset=saved.needs_offset,
        rules=saved.rules,
        redundant=saved.redundant,
        is_ordered=saved.is_ordered and bool(shape),
        effect_values=_effects(saved, encoding, shape),
    )
    # These are cached properties, which a model without its rows could not work out.
    vars(model).update(train=saved.train, test=saved.test, data=saved.data, versions=saved.versions)
    _require(saved.explained is None or len(saved.explained) == len(model.levels), "explained")
    errors = [inference_of(each, model) for each in saved.errors]
    vars(model)["_remembered"] = Remembered(errors, saved.explained, saved.data_hash)
    return model


def _effects(saved: _Document, encoding: Encoding, shape: tuple[int, ...]) -> Array:
    sizes = {factor.source.name: len(factor.levels) for factor in encoding.absorbed}
    _require(sizes == {name: len(values) for name, values in saved.effects.items()}, "effects")
    try:  # text such as "inf" is read as the number
        values = np.array([value for name in sizes for value in saved.effects[name]], float)
        return np.ascontiguousarray(values.reshape(sum(sizes.values()), *shape).T)
    except (ValueError, TypeError, OverflowError):
        raise _fault("effects") from None


def _options(saved: _Document) -> Options:
    entry = saved.options
    _require("loss" in entry, "loss")
    own = {each.name: _value(each, entry[each.name]) for each in OWN if each.name in entry}
    gap = checked_gap(entry.get("gap"))
    return Options(_family(saved, own["loss"]), **own, gap=gap)


def _family(saved: _Document, loss: str) -> Family:
    """A family need not be registered to predict, and one of the same name may be another."""
    link = saved.link if saved.version > 1 else _LINKS_IN_VERSION_1.get(loss, "identity")
    _require(link in LINKS, "link")
    given = {each.name: saved.options.get(each.name) for each in PARAMETERS}
    given = {name: value for name, value in given.items() if value is not None}
    given |= msgspec.convert(saved.options.get("parameters", {}), dict[str, float])
    family = FAMILIES.get(loss)
    if family and family.link == link and family.parameters.keys() == given.keys():
        return replace(family, **{k.name: _value(k, given[k.name]) for k in family.keywords})
    is_built_in = loss in BUILT_IN and BUILT_IN[loss].link == link
    has_built_in_keywords = any(saved.options.get(k.name) is not None for k in PARAMETERS)
    _require(not (is_built_in or has_built_in_keywords), "options")
    return Unregistered(str(link), given)


def _value(keyword: Keyword, value: object) -> Any:
    if value is None and keyword.default is None:
        return keyword.checked(None)
    try:
        return keyword.checked(msgspec.convert(value, keyword.kind.in_files))
    except msgspec.ValidationError:
        raise _fault(keyword.name) from None


def _require(condition: object, key: str) -> None:
    if not condition:
        raise _fault(key)


def _fault(key: str) -> InputError:
    return InputError(f"{key!r} is missing or has an impossible value.")
