"""An encoding as JSON values, and back. docs/data.md describes the format.

A factor is written as its `kind`, its `column` or `expression`, and its other fields by name.
Reading checks each value against the field's annotation, and the factor checks the rest.
"""

import sys
from collections.abc import Iterable
from dataclasses import fields
from types import UnionType
from typing import Any, get_args, get_origin

from fitcore.data.features.encoding import Encoding
from fitcore.data.features.expressions import Source, parse
from fitcore.data.features.factors import MAX_BASIS, Category, Factor
from fitcore.data.features.products import Product
from fitcore.data.features.size import refuse_oversized
from fitcore.data.features.terms import MAX_ORDER
from fitcore.errors import InputError

_KINDS: dict[str, Any] = {factor.kind: factor for factor in get_args(Factor)}


def write_encoding(encoding: Encoding) -> dict[str, Any]:
    """The JSON values of an encoding."""
    return {
        "inputs": _plain(encoding.inputs),
        "products": [
            {"term": product.term, "factors": [_write_factor(f) for f in product.factors]}
            for product in encoding.products
        ],
        "roles": {role: _write_source(source) for role, source in encoding.roles.items()},
        "intercept": bool(encoding.intercept),
        "pairs": bool(encoding.pairs),
    }


def _write_factor(factor: Factor) -> dict[str, Any]:
    state = {field.name: _plain(getattr(factor, field.name)) for field in fields(factor)[1:]}
    return {"kind": factor.kind, **_write_source(factor.source), **state}


def _write_source(source: Source) -> dict[str, str]:
    return {"column" if source.tree is None else "expression": source.name}


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def read_encoding(document: object) -> Encoding:
    """The encoding that these JSON values describe."""
    entry = _object(document, "it", ["inputs", "products", "roles", "intercept", "pairs"])
    inputs = _read(entry, "inputs", int | tuple[str, ...])
    products = tuple(map(_read_product, _read(entry, "products", list)))
    roles = {role: _read_source(source) for role, source in _read(entry, "roles", dict).items()}
    used = {name for p in products for factor in p.factors for name in factor.source.inputs}
    if isinstance(inputs, int):
        consistent = inputs >= 0 and not products
    else:
        consistent = used <= set(inputs) and len(set(inputs)) == len(inputs)
    if not consistent:
        raise _malformed("'inputs' does not match 'products'")
    encoding = Encoding(
        inputs, products, roles, _read(entry, "intercept", bool), _read(entry, "pairs", bool)
    )
    if products or encoding.pairs or encoding.width > 2**31:
        refuse_oversized(min(encoding.width, sys.maxsize), 0, "The encoding")
    return encoding


def _read_product(document: object) -> Product:
    entry = _object(document, "a product", ["term", "factors"])
    factors = tuple(map(_read_factor, _read(entry, "factors", list)))
    product = Product(_read(entry, "term", str), factors)
    curves = [n for f, n in zip(factors, product.shape, strict=True) if not isinstance(f, Category)]
    if len(factors) > MAX_ORDER or max(curves, default=0) > MAX_BASIS:
        raise _malformed(f"the term {product.term!r} is too large")
    return product


def _read_factor(document: object) -> Factor:
    kind = document.get("kind") if isinstance(document, dict) else None
    if not isinstance(document, dict) or not isinstance(kind, str) or kind not in _KINDS:
        raise _malformed(f"each factor needs a 'kind', one of {', '.join(_KINDS)}")
    state = {field.name: field.type for field in fields(_KINDS[kind])[1:]}
    source = {key: value for key, value in document.items() if key not in ("kind", *state)}
    factor: Factor = _KINDS[kind](
        _read_source(source), **{name: _read(document, name, state[name]) for name in state}
    )
    return factor


def _read_source(document: object) -> Source:
    if isinstance(document, dict) and "expression" in document:
        entry = _object(document, "a factor or role", ["expression"])
        return Source.of(parse(_read(entry, "expression", str)))
    return Source.column(_read(_object(document, "a factor or role", ["column"]), "column", str))


def _object(document: object, what: str, keys: Iterable[str]) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise _malformed(f"{what} must be an object")
    if unknown := document.keys() - keys:
        raise _malformed(f"{what} has the unknown key {unknown.pop()!r}")
    return document


def _read(entry: dict[str, Any], key: str, annotation: Any) -> Any:
    if key not in entry or not conforms(entry[key], annotation):
        raise _malformed(f"{key!r} is missing or of the wrong type")
    value = entry[key]
    if annotation == tuple[float, ...]:
        return tuple(map(float, value))
    return tuple(value) if isinstance(value, list) else value


def conforms(value: object, annotation: Any) -> bool:
    """Whether a JSON value is of this type. A list stands for a tuple, and a float is finite."""
    if isinstance(annotation, UnionType):
        return any(conforms(value, option) for option in get_args(annotation))
    if get_origin(annotation) is tuple:
        item = get_args(annotation)[0]
        return isinstance(value, list) and all(conforms(element, item) for element in value)
    if annotation is float and isinstance(value, int | float):
        return not isinstance(value, bool) and abs(value) <= sys.float_info.max
    return type(value) is annotation


def _malformed(reason: str) -> InputError:
    return InputError(f"The encoding is malformed: {reason}.")
