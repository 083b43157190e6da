"""`prepare`: from whatever the user passed to `fit`, to a dataset."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from types import MappingProxyType
from typing import Any

import numpy as np

from fitcore.data import cells
from fitcore.data.columns import Place
from fitcore.data.conversion.tables import as_table, require_aligned
from fitcore.data.conversion.vectors import to_column
from fitcore.data.features.encoding import Dataset, Encoding
from fitcore.data.roles import TARGET
from fitcore.data.table import Dropped, Names, Table, TableFile
from fitcore.errors import InputError
from fitcore.form.arrays import is_dense
from fitcore.form.partitions import Partitions

NOTHING: Mapping[str, Any] = MappingProxyType({})


@dataclass(slots=True)
class PartitionedDataset(Dataset):
    """A dataset whose `matrix`, `target` and `columns` are absent: its rows are in `parts`."""

    parts: Partitions[Dataset] = field(kw_only=True)
    total_weight: float = field(kw_only=True)
    excerpt: Dataset = field(kw_only=True)
    """Some rows, which hold every label of the target or else its lowest and highest values."""
    locate_excerpt: Place = field(kw_only=True)


def prepare(
    X: object,
    y: object = None,
    *,
    features: Names = None,
    drop: Names = None,
    missing: str = "error",
    pairs: bool = False,
    intercept: bool = True,
    columns: Mapping[str, object] = NOTHING,
    train_rows: int | None = None,
) -> Dataset:
    """Check and encode the data of a fit.

    X is an array, a sparse matrix, a pandas, Polars or Arrow table, a dict of columns or the
    result of `read_table`. y is a vector, a column's name or a formula. The features are the
    columns in `features`, or else all that have no other role, less those in `drop`.

    `columns` holds other vectors or column names by role, such as "weights", "offset" and
    "groups"; None is ignored. With `train_rows`, only so many rows are learnt from and the rest
    become `held_out`.
    """
    table = as_table(X)
    if not table.rows:
        raise InputError("X has no rows.")
    index = require_aligned({"X": X, TARGET: y, **columns})
    if isinstance(y, str):  # a file that holds a sparse matrix has its target beside it
        y = table.vectors.get(y, y) if table.matrix is not None else y
    named: dict[str, str] = {}
    vectors = {}
    for role, given in {TARGET: y, **columns}.items():
        if isinstance(given, str):
            named[role] = cells.clean(given)
        elif given is not None:
            vectors[role] = column = to_column(given, role)
            if len(column) != table.rows:
                raise InputError(f"X has {table.rows:,} rows, but {role} has {len(column):,}.")
    table.vectors = vectors

    if missing == "indicator" and is_dense(table.matrix) and table.gaps():
        table = table.by_column()
    if table.matrix is not None and not named and features is None and drop is None:
        encoding = Encoding(table.width, intercept=intercept, pairs=pairs)
        (train, test, dropped), effects = _split(table, missing, train_rows), None
    else:
        from fitcore.data.features.absorbed import learn_absorbed
        from fitcore.data.features.terms import make_products
        from fitcore.data.planning import listed_names, plan_terms

        table = table.by_column()
        offered = X.features if isinstance(X, TableFile) else None
        plan = plan_terms(table, named, features, drop, offered, intercept)
        terms, roles, intercept, absorbed = plan
        sources = [*(factor.source for term in terms for factor in term), *absorbed]
        used = dict.fromkeys(name for source in sources for name in source.inputs)
        order = listed_names(features) or table.columns
        inputs = tuple([name for name in order if name in used] if table.named else table.columns)
        extra = [name for source in (*roles.values(), *absorbed) for name in source.inputs]
        train, test, dropped = _split(table.select([*used, *extra]), missing, train_rows, extra)
        products = make_products(terms, train, intercept or bool(absorbed))
        factors, effects = learn_absorbed(absorbed, train) if absorbed else ((), None)
        encoding = Encoding(inputs, products, roles, intercept, pairs, factors)
        if test and missing == "indicator":
            encoding.require_known_gaps(test)

    dataset = encoding.encode(train, encoding.roles, effects)
    dataset.dropped, dataset.index = dropped, index
    dataset.held_out = encoding.encode(test, encoding.roles) if test else None
    return dataset


def _split(
    table: Table, missing: str, train_rows: int | None, required: Collection[str] = ()
) -> tuple[Table, Table | None, Dropped | None]:
    """The complete rows among the first `train_rows`, the complete rows after, and the dropped."""
    complete, dropped = table.complete(missing, required)
    if train_rows is None:
        return complete, None, dropped
    if not isinstance(train_rows, Integral) or not 1 <= train_rows <= table.rows:
        raise InputError(f"train_rows must be from 1 to {table.rows:,}, not {train_rows!r}.")
    count = int(np.searchsorted(dropped.kept, train_rows)) if dropped else train_rows
    if not count:
        raise InputError(f"Each of the first {train_rows:,} rows has a missing cell.")
    rest = complete.take(slice(count, None)) if count < complete.rows else None
    return complete.take(slice(count)), rest, dropped
