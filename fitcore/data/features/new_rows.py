"""Matching new rows to the training columns, and keeping only what the features can read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fitcore.data.columns import surely_finite
from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import Category
from fitcore.data.features.products import Product, pair_count
from fitcore.data.table import Dropped, Table, default_names, listing
from fitcore.errors import InputError
from fitcore.form.arrays import is_dense

Mask: TypeAlias = NDArray[np.bool_]


def require_width(table: Table, inputs: int | Sequence[str]) -> None:
    """Columns that go by position must all be there, even those that are not needed."""
    if table.width != (width := inputs if isinstance(inputs, int) else len(inputs)):
        names = default_names(inputs) if isinstance(inputs, int) else inputs
        raise InputError(
            f"X has {table.width:,} columns, but the model takes {width:,}: {listing(names)}."
            + (" Give one row as [row]." if table.width == 1 else "")
        )


def under_training_names(table: Table, inputs: int | Sequence[str]) -> Table:
    """The table by column. One that has names keeps them, unless it stands for a matrix."""
    names = default_names(inputs) if isinstance(inputs, int) else inputs
    if table.named and not (isinstance(inputs, int) and table.columns.keys().isdisjoint(names)):
        # Older models kept the # of a commented header in the first column's name.
        bare = {name: name.lstrip("# ") for name in names if name.startswith("#")}
        renamed = {name: table[new] for name, new in bare.items() if new in table.columns}
        return replace(table, columns={**renamed, **table.columns})
    require_width(table, inputs)
    return table.by_column(names)


def needed_before_pairs(needed: ArrayLike, width: int, pairs: bool) -> Mask:
    """Which of `width` features the needed ones are, or with `pairs` are made of."""
    count = pair_count(width) if pairs else width
    if (mask := np.asarray(needed, bool)).shape != (count,):
        raise InputError(f"needed must be true or false for each of the {count:,} features.")
    if not pairs:
        return mask
    return np.isin(np.arange(width), [side[mask] for side in np.triu_indices(width)])


def needed_products(products: Sequence[Product], needed: Mask | None) -> list[bool]:
    """Whether each product makes a needed feature."""
    if needed is None:
        return [True] * len(products)
    edges = np.cumsum([0, *(product.width for product in products)])
    return [count > 0 for count in np.diff(np.append(0, needed.cumsum())[edges]).tolist()]


def usable_matrix(table: Table, needed: Mask | None, missing: str) -> tuple[Table, Dropped | None]:
    """The rows of a numeric matrix that have every needed cell. It is copied only if it must be."""
    matrix, dense = table.matrix, is_dense(table.matrix)
    if needed is not None and not surely_finite(matrix.ravel("K") if dense else matrix.data):
        matrix = matrix.copy("K") if dense else matrix.copy()
        if dense:
            matrix[:, ~needed] = 0.0
        else:
            matrix.data[~needed[matrix.tocoo().col]] = 0.0
    return _complete(replace(table, matrix=matrix), missing)


def usable_columns(
    table: Table, products: Sequence[Product], roles: Sequence[Source], missing: str
) -> tuple[Table, Dropped | None]:
    """The columns that these products and roles read, in the rows that they can encode."""
    sources = [*(factor.source for product in products for factor in product.factors), *roles]
    table = table.select(name for source in sources for name in source.inputs)
    table = table.as_spelt(name for product in products for name in product.text_categories)
    factors = (factor for product in products for factor in product.factors)
    table = table.with_levels({f.source.name: f.levels for f in factors if isinstance(f, Category)})
    strict = [name for source in sources for name in source.inputs if name not in source.gaps]
    complete, dropped = _complete(table.select(strict), missing)
    if complete.width == table.width:
        return complete, dropped
    return table.take(dropped.kept) if dropped else table, dropped


def _complete(table: Table, missing: str) -> tuple[Table, Dropped | None]:
    """As `Table.complete`, but it is too late to add an indicator."""
    late = " The training rows had none there, so the model has no indicator for them."
    return table.complete("error" if missing == "indicator" else missing, note=late)
