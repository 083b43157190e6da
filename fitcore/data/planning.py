"""Which columns of a table are the features, and which have another role."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fitcore.data import cells
from fitcore.data.features.expressions import Source, parse
from fitcore.data.features.terms import FactorSpec
from fitcore.data.roles import TARGET
from fitcore.data.table import Names, Table
from fitcore.errors import InputError
from fitcore.form.clock import loading


class ColumnPlan(NamedTuple):
    terms: list[tuple[FactorSpec, ...]]
    roles: dict[str, Source]
    intercept: bool
    absorbed: tuple[Source, ...]
    """Their effects take the place of the intercept."""


def plan_terms(
    table: Table,
    named: Mapping[str, str],
    features: Names,
    drop: Names,
    offered: Sequence[str] | None,
    intercept: bool,
) -> ColumnPlan:
    absorbed: tuple[Source, ...] = ()
    target = named.get(TARGET, "")
    is_formula = "~" in target and target not in table.columns
    roles = {
        role: _source(text, table)
        for role, text in named.items()
        if not (is_formula and role == TARGET)
    }
    chosen, unwanted = listed_names(features), set(table.select(listed_names(drop)).columns)
    busy = {name for source in roles.values() for name in source.inputs}
    if features is None:
        chosen = [name for name in offered or table.columns if name not in busy]
    chosen = [name for name in table.select(chosen).columns if name not in unwanted]

    if is_formula:
        with loading():
            from fitcore.data.features.formula import parse_formula

        formula = parse_formula(target, table, chosen)
        if repeated := formula.roles.keys() & (roles.keys() | table.vectors.keys()):
            raise InputError(f"{min(repeated)} is given both in the formula and as a keyword.")
        terms, roles = formula.terms, formula.roles | roles
        intercept, absorbed = intercept and formula.intercept, formula.absorbed
        unwanted |= set(table.columns).difference(chosen) if features is not None else set()
    else:
        terms = [(FactorSpec.column(name),) for name in chosen]

    for term in terms:
        if TARGET in roles and [factor.name for factor in term] == [roles[TARGET].name]:
            raise InputError(f"{term[0].name} is the target, so it cannot be a feature too.")
        if clash := unwanted.intersection(name for part in term for name in part.source.inputs):
            raise InputError(f"The formula uses {min(clash)}, which features or drop leaves out.")
    if TARGET in roles and roles[TARGET] in absorbed:
        raise InputError(f"{roles[TARGET].name} is the target, so it cannot be absorbed too.")
    return ColumnPlan(terms, roles, intercept and not absorbed, absorbed)


def _source(text: str, table: Table) -> Source:
    if text not in table.columns and ("(" in text or "`" in text) and text[-1] in ")`":
        try:
            return Source.of(parse(text))
        except InputError as error:
            raise InputError(f"{text!r} is neither a column nor an expression. {error}") from None
    return Source.column(text)


def listed_names(given: Names) -> list[str]:
    """One name or several, cleaned and without repeats."""
    if given is None:
        return []
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return list(dict.fromkeys(cells.clean(str(name)) for name in names))
