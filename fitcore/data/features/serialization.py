"""The parts of an encoding as JSON values, and back. docs/formulas.md describes the format.

A factor is written as its `kind`, the keys of its source, and its other fields by name.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType, ValidationError, convert
from msgspec.structs import asdict, replace

from fitcore.data.features.expressions import Source, parse
from fitcore.data.features.factors import MAX_BASIS, Category, Factor
from fitcore.data.features.products import MAX_ORDER, Product
from fitcore.errors import InputError

_VERSION_1_LENGTH, _VERSION_1_DEPTH = 1000, 50
"""The limits that a reader of version 1 puts on an expression."""

_Read = TypeVar("_Read")


class _SavedSource(Struct, forbid_unknown_fields=True):
    column: str | UnsetType = UNSET
    expression: str | UnsetType = UNSET
    gaps: tuple[str, ...] = ()


class _SavedProduct(Struct, forbid_unknown_fields=True):
    term: str
    factors: Annotated[list[dict[str, Any]], Meta(max_length=MAX_ORDER)]


class _SavedEncoding(Struct, forbid_unknown_fields=True):
    inputs: Annotated[int, Meta(ge=0)] | tuple[str, ...]
    products: list[_SavedProduct]
    roles: dict[str, _SavedSource]
    intercept: bool
    pairs: bool
    absorbed: tuple[dict[str, Any], ...] = ()


def write_product(product: Product) -> dict[str, Any]:
    """The JSON values of a product."""
    return {"term": product.term, "factors": [write_factor(f) for f in product.factors]}


def write_factor(factor: Factor) -> dict[str, Any]:
    """The JSON values of a factor."""
    state = {key: list(x) if isinstance(x, tuple) else x for key, x in asdict(factor).items()}
    del state["source"]
    return {"kind": factor.__struct_config__.tag, **write_source(factor.source), **state}


def write_source(source: Source) -> dict[str, Any]:
    """The JSON values of a column or an expression."""
    gaps = {"gaps": list(source.gaps)} if source.gaps else {}
    return {"column" if source.is_column else "expression": source.name, **gaps}


def lowest_version(source: Source) -> int:
    """The first version of the format whose readers are sure to take this source."""
    parts = sum(1 for _ in source.tree.walk()) if source.tree else 0
    is_long = parts > _VERSION_1_DEPTH or (parts and len(source.name) > _VERSION_1_LENGTH)
    return 2 if source.gaps or is_long else 1


def read_fields(document: object) -> dict[str, Any]:
    """The fields of the encoding that these JSON values describe."""
    saved = _convert(document, _SavedEncoding)
    products = tuple(map(_read_product, saved.products))
    roles = {role: _read_source(source) for role, source in saved.roles.items()}
    if any(source.gaps for source in roles.values()):
        raise _malformed("a role has 'gaps'")
    if not _inputs_suffice(saved.inputs, products):
        raise _malformed("'inputs' does not match 'products'")
    absorbed = tuple(_read_factor(entry, " among the absorbed") for entry in saved.absorbed)
    for factor in absorbed:
        if not isinstance(factor, Category) or factor.drop_first or factor.source.gaps:
            raise _malformed("an absorbed factor must be a category with all its levels")
    if absorbed and (saved.intercept or not _inputs_suffice(saved.inputs, [Product("", absorbed)])):
        raise _malformed("'absorbed' does not match 'inputs' and 'intercept'")
    return asdict(saved) | {"products": products, "roles": roles, "absorbed": absorbed}


def _inputs_suffice(inputs: int | Sequence[str], products: Sequence[Product]) -> bool:
    if isinstance(inputs, int):
        return not products
    used = {name for p in products for factor in p.factors for name in factor.source.inputs}
    return used <= set(inputs) and len(set(inputs)) == len(inputs)


def _read_product(saved: _SavedProduct) -> Product:
    where = f" in the term {saved.term!r}"
    factors = tuple(_read_factor(entry, where) for entry in saved.factors)
    product = Product(saved.term, factors)
    curves = [n for f, n in zip(factors, product.shape, strict=True) if not isinstance(f, Category)]
    if max(curves, default=0) > MAX_BASIS:
        raise _malformed(f"the term {product.term!r} is too large")
    return product


def _read_factor(entry: Mapping[str, Any], where: str) -> Factor:
    keys = _SavedSource.__struct_fields__
    source = _convert({key: entry[key] for key in keys if key in entry}, _SavedSource, where)
    state = {key: value for key, value in entry.items() if key not in keys}
    if "source" in state:
        raise _malformed(f"Object contains unknown field `source`{where}")
    kinds: Any = Factor
    factor: Factor = _convert({"source": _read_source(source), **state}, kinds, where)
    return factor


def _read_source(saved: _SavedSource) -> Source:
    match saved:
        case _SavedSource(str(column), UnsetType()):
            source = Source.column(column)
        case _SavedSource(UnsetType(), str(expression)):
            source = Source.of(parse(expression))
        case _:
            raise _malformed("each factor and role needs a 'column' or else an 'expression'")
    if not set(saved.gaps) <= set(source.inputs):
        raise _malformed(f"the 'gaps' of {source.name} are not among its columns")
    return replace(source, gaps=saved.gaps)


def _convert(document: object, kind: type[_Read], where: str = "") -> _Read:
    try:
        return convert(document, kind)
    except (ValidationError, UnicodeError) as error:
        raise _malformed(f"{str(error).rstrip('.')}{where}") from None


def _malformed(reason: str) -> InputError:
    return InputError(f"The encoding is malformed: {reason}.")
