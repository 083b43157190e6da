"""A model as a JSON file, and back. docs/saved-models.md describes the format.

The format is released: every later fitcore must read version 1. A new key needs no new version if
a reader that ignores it still predicts rightly, so unknown keys are ignored, and a field that is
added to a record needs a default. Anything else raises `VERSION`.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from fitcore.certify.certificate import Certificate
from fitcore.data import Encoding
from fitcore.data.features.serialization import conforms
from fitcore.errors import InputError
from fitcore.files import FilePath, atomic_write
from fitcore.fitting.formulation import Classes
from fitcore.fitting.losses import LOSSES
from fitcore.fitting.model import Model
from fitcore.fitting.options import Options
from fitcore.fitting.scores import Score
from fitcore.modeling.rules import RuleReport
from fitcore.solve import Route

FORMAT, VERSION = "fitcore-model", 1

_Record = TypeVar("_Record", Options, Certificate, Route, RuleReport, Score)
_LABEL = str | bool | int | float
_NUMBERS = float | tuple[float, ...]
# The fields of `Options` that are narrower in a file than in memory.
_NARROWER = {
    "l1": _NUMBERS,
    "l2": _NUMBERS,
    "positive": _LABEL | None,
    "constraints": tuple[str, ...],
}
_NOT_FINITE = ("inf", "-inf", "nan")


def save(model: Model, path: FilePath) -> None:
    """Write the model to `path`, whole or not at all."""
    options = model.options
    if callable(options.constraints):
        options = replace(options, constraints=tuple(rule.text for rule in model.rules))
    if model.classes and options.positive is not None:
        options = replace(options, positive=model.classes.positive)
    for label in model.classes or ():
        if not conforms(label, _LABEL):
            raise InputError(
                f"A model file holds labels that are text, numbers or booleans, not {label!r}. "
                "Convert the target to one of those."
            )
    document = {
        "format": FORMAT,
        "version": VERSION,
        "intercept": model.intercept,
        "coefficients": dict(zip(model.feature_names, model.coef.T.tolist(), strict=True)),
        "classes": model.classes and model.classes._asdict(),
        "needs_offset": model.needs_offset,
        "options": asdict(options),
        "objective": model.objective,
        "status": model.status,
        "gap": model.gap,
        "backend": model.backend,
        "certificate": asdict(model.certificate),
        "route": asdict(model.route),
        "rules": [asdict(rule) for rule in model.rules],
        "train": model.train and asdict(model.train),
        "test": model.test and asdict(model.test),
        "versions": model.versions,
        "encoding": model.encoding.to_json(),
    }
    text = json.dumps(json_values(document, str), indent=2, ensure_ascii=False, allow_nan=False)
    with atomic_write(path) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def json_values(value: object, not_finite: Any) -> object:
    """Arrays and tuples as lists, and each infinity or NaN as `not_finite` of it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else not_finite(value)
    if isinstance(value, list | tuple):
        return [json_values(item, not_finite) for item in value]
    if isinstance(value, Mapping):
        return {key: json_values(item, not_finite) for key, item in value.items()}
    return value


def load(path: FilePath) -> Model:
    """The model that `Model.save` wrote. It needs no solver, and runs nothing in the file."""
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
        _require(_get(document, "version", int) == VERSION, "version")
        return _model(document)
    except InputError as error:
        raise InputError(f"The model in {path} is damaged. {error}") from None


def _model(document: dict[str, Any]) -> Model:
    encoding, options = Encoding.from_json(document.get("encoding")), _options(document)
    named = _get(document, "coefficients", dict)
    if len(named) != encoding.width or named.keys() != set(encoding.feature_names):
        raise InputError("Its coefficients are not those of the features in its encoding.")
    shape = (len(options.quantile),) if isinstance(options.quantile, tuple) else ()
    intercept = _per_level(document, "intercept", shape)
    _require(encoding.intercept or not np.any(intercept), "intercept")
    coef = np.array([_per_level(named, name, shape) for name in encoding.feature_names])
    for penalty in (options.l1, options.l2):
        _require(np.shape(penalty) in ((), (encoding.width,)), "options")
    versions = _get(document, "versions", dict)
    _require(conforms(list(versions.values()), tuple[str, ...]), "versions")
    model = Model(
        intercept=np.array(intercept) if shape else intercept,
        # In the layout that `fit` gives it, so that products round in the same way.
        coef=np.ascontiguousarray(coef.reshape(encoding.width, *shape).T),
        objective=_get(document, "objective", float),
        status=_get(document, "status", str),
        gap=_get(document, "gap", float) if "gap" in document else 0.0,
        backend=_get(document, "backend", str),
        certificate=_record(Certificate, document.get("certificate"), "certificate"),
        route=_record(Route, document.get("route"), "route"),
        options=options,
        encoding=encoding,
        classes=_classes(document, options),
        needs_offset=_get(document, "needs_offset", bool),
        rules=tuple(_record(RuleReport, rule, "rules") for rule in _get(document, "rules", list)),
    )
    # These are cached properties, which a model without its rows could not work out.
    vars(model).update(train=_score(document, "train"), test=_score(document, "test"))
    vars(model).update(versions=versions)
    return model


def _options(document: dict[str, Any]) -> Options:
    _get(_get(document, "options", dict), "loss", str)
    options = _record(Options, document["options"], "options")
    # A registered loss need not be registered here: predicting does not use it.
    wanted = LOSSES[options.loss].parameter if options.loss in LOSSES else None
    for name in ("quantile", "delta", "epsilon"):
        _require((getattr(options, name) is not None) == (name == wanted), name)
    _require(options.quantile != (), "quantile")
    l1, l2 = (np.array(p) if isinstance(p, tuple) else p for p in (options.l1, options.l2))
    return replace(options, l1=l1, l2=l2)


def _classes(document: dict[str, Any], options: Options) -> Classes | None:
    if (entry := _get(document, "classes", dict | None)) is None:
        _require(options.loss not in LOSSES or not LOSSES[options.loss].needs_classes, "classes")
        return None
    _require(all(conforms(entry.get(side), _LABEL) for side in Classes._fields), "classes")
    _require(entry["negative"] != entry["positive"], "classes")
    return Classes(entry["negative"], entry["positive"])


def _score(document: dict[str, Any], key: str) -> Score | None:
    if document.get(key) is None:
        return None
    score = _record(Score, document[key], key)
    _require(0 < score.rows < 2**63 and 0 <= (score.correct or 0) <= score.rows, key)
    return score


def _per_level(entry: dict[str, Any], key: str, shape: tuple[int, ...]) -> Any:
    """A finite number, or one for each quantile in a list."""
    value = _get(entry, key, _NUMBERS)
    _require(((len(value),) if isinstance(value, tuple) else ()) == shape, key)
    return value


def _record(kind: type[_Record], entry: object, key: str) -> _Record:
    """A dataclass whose fields are checked against their annotations."""
    if not isinstance(entry, dict):
        raise _fault(key)
    values = {
        field.name: _get(entry, field.name, _NARROWER.get(field.name, field.type))
        for field in fields(kind)
        if field.name in entry or field.default is MISSING
    }
    return kind(**values)


def _get(entry: dict[str, Any], key: str, annotation: Any) -> Any:
    value = entry.get(key, MISSING)
    if annotation is float and value in _NOT_FINITE:
        return float(value)
    _require(conforms(value, annotation), key)
    if annotation is list:
        return value
    if isinstance(value, list):
        return tuple(float(item) if type(item) is int else item for item in value)
    is_whole_float = type(value) is int and int not in (annotation, *get_args(annotation))
    return float(value) if is_whole_float else value  # other programs rewrite 2.0 as 2


def _require(condition: bool, key: str) -> None:
    if not condition:
        raise _fault(key)


def _fault(key: str) -> InputError:
    return InputError(f"{key!r} is missing or has an impossible value.")
