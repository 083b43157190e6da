"""The recipe that turns rows of a table into rows of a design matrix."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fitcore.data.columns import Column, Labels, Numbers, Place, Vector
from fitcore.data.conversion.tables import as_table
from fitcore.data.dataset import Dataset
from fitcore.data.table import Table, default_names, listing
from fitcore.errors import InputError
from fitcore.form.arrays import Matrix, is_dense

if TYPE_CHECKING:  # a numeric matrix needs none of what makes features from columns
    from fitcore.data.features.expressions import Source
    from fitcore.data.features.products import Product

TARGET = "y"
"""The target's role, beside those of the extra columns."""
NUMERIC_ROLES = ("weights", "offset")
NO_TARGET = np.empty(0)


class Term(NamedTuple):
    """A column or a term of a formula, and the positions of the features that it became."""

    name: str
    indices: range


@dataclass(frozen=True)
class Encoding:
    """How to encode any row, on its own, as the training rows were.

    `inputs` names the columns that an array must have, in order. If it is a number, the training
    rows were a numeric matrix of that width, whose columns are the features; otherwise
    `products` makes them. `roles` says which column gave the target ("y"), the weights and so on.
    """

    inputs: int | tuple[str, ...]
    products: tuple["Product", ...] = ()
    roles: Mapping[str, "Source"] = field(default_factory=dict)
    intercept: bool = True
    pairs: bool = False

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The intercept, if there is one, and then `feature_names`."""
        return ("intercept",) * self.intercept + self.feature_names

    @property
    def target_name(self) -> str | None:
        """The target's column or expression; None if the target was a vector."""
        return self.roles[TARGET].name if TARGET in self.roles else None

    @property
    def width(self) -> int:
        """The number of features."""
        inputs = self.inputs
        count = inputs if isinstance(inputs, int) else sum(p.width for p in self.products)
        return count * (count + 1) // 2 if self.pairs else count

    @cached_property
    def base_names(self) -> tuple[str, ...]:
        """The names of the features before `pairs` multiplies them."""
        if isinstance(self.inputs, int):
            return default_names(self.inputs)
        return _unique([name for product in self.products for name in product.names()])

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each column of the design matrix."""
        if not self.pairs:
            return self.base_names
        pairs = itertools.combinations_with_replacement(self.base_names, 2)
        return _unique([f"{first}*{second}" for first, second in pairs])

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The features in groups that stand or fall together, such as a category's levels."""
        if self.pairs or isinstance(self.inputs, int):
            return tuple(Term(name, range(k, k + 1)) for k, name in enumerate(self.feature_names))
        terms, stop = [], 0
        for name, products in itertools.groupby(self.products, lambda product: product.term):
            start, stop = stop, stop + sum(product.width for product in products)
            if stop > start:
                terms.append(Term(name, range(start, stop)))
        return tuple(terms)

    @cached_property
    def learns(self) -> bool:
        """Whether any feature depends on the training rows' values, as a spline's knots do."""
        return any(product.learns for product in self.products)

    def transform(self, X: object, *, missing: str = "error") -> Matrix:
        """The design matrix of new rows. Columns are matched by name, an array's by position.

        `apply` also tells which rows `missing="drop"` kept.
        """
        return self.apply(X, missing=missing).matrix

    def apply(
        self,
        X: object,
        *,
        missing: str = "error",
        target: bool = False,
        columns: Iterable[str] = (),
    ) -> Dataset:
        """New rows as a dataset, with the target and the extra `columns` ("offset", …) if asked."""
        roles = [TARGET, *columns] if target else list(columns)
        if unknown := [role for role in roles if role not in self.roles]:
            raise InputError(f"{unknown[0]} was not a column of the training table.")
        needed = [name for role in roles for name in self.roles[role].inputs]
        table, dropped = self._align(as_table(X), needed).complete(missing)
        dataset = self.encode(table, roles)
        dataset.dropped = dropped
        return dataset

    def _align(self, table: Table, extra: Sequence[str]) -> Table:
        """The columns that the features need, under their training names, and the `extra` ones."""
        inputs = self.inputs
        width = inputs if isinstance(inputs, int) else len(inputs)
        if table.matrix is not None and table.width == width and self._is_identity and not extra:
            return table
        names = self.base_names if isinstance(inputs, int) else inputs
        by_position = not table.named or (
            isinstance(inputs, int) and table.columns.keys().isdisjoint(names)
        )
        if by_position:
            if table.width != width:
                raise InputError(
                    f"X has {table.width:,} columns, but the model takes {width:,}: "
                    f"{listing(names)}." + (" Give one row as [row]." if table.width == 1 else "")
                )
            table = table.by_column(names)
        factors = [factor for product in self.products for factor in product.factors]
        used = [name for factor in factors for name in factor.source.inputs]
        table = table.select([*(names if isinstance(inputs, int) else used), *extra])
        return table.as_spelt(name for p in self.products for name in p.text_categories)

    @cached_property
    def _is_identity(self) -> bool:
        """Whether the features are just the inputs."""
        return isinstance(self.inputs, int) or [p.factors for p in self.products] == [
            product.factors for product in _plain(self.inputs)
        ]

    def learn(self, table: Table) -> "Encoding":
        """The same features, with knots, centres and scales from this table."""
        return replace(self, products=tuple(product.learn(table) for product in self.products))

    def matrix(self, table: Table) -> Matrix:
        """The design matrix of a table that has the right columns and no missing cell."""
        if table.matrix is not None:
            matrix = table.matrix
            if is_dense(matrix) and not matrix.flags.forc:
                matrix = matrix.copy("K")
        elif not table.rows:
            return np.empty((0, self.width))
        else:
            from fitcore.data.features.products import design_matrix

            is_plain = isinstance(self.inputs, int)
            matrix = design_matrix(_plain(self.base_names) if is_plain else self.products, table)
        if not self.pairs:
            return matrix

        from fitcore.data.features.pairs import pairwise_products

        return pairwise_products(matrix, table.locate)

    def encode(self, table: Table, roles: Iterable[str]) -> Dataset:
        """The dataset of such a table, with its own vectors and those of these roles."""
        vectors = {
            role: _role_values(role, role, column, table.locate)
            for role, column in table.vectors.items()
        }
        for role in roles:
            source = self.roles[role]
            name = f"Column {source.name}"
            vectors[role] = _role_values(role, name, source.evaluate(table), table.locate)
        target = vectors.pop(TARGET, NO_TARGET)
        kept = table if self.products and self.learns else None
        return Dataset(self.matrix(table), target, vectors, self, source=kept)

    def to_json(self) -> dict[str, Any]:
        """The encoding as plain JSON values."""
        from fitcore.data.features.serialization import write_encoding

        return write_encoding(self)

    @staticmethod
    def from_json(document: object) -> "Encoding":
        """The encoding that `to_json` wrote. Anything else raises `InputError`."""
        from fitcore.data.features.serialization import read_encoding

        return read_encoding(document)


def _plain(names: Iterable[str]) -> list["Product"]:
    from fitcore.data.features.products import Product

    return [Product.column(name) for name in names]


def _role_values(role: str, name: str, column: Column, place: Place) -> Vector:
    if role in NUMERIC_ROLES or (role == TARGET and isinstance(column, Numbers)):
        return column.numbers(name, place)
    if role == TARGET and isinstance(column, Labels):
        if column.levels and set(map(type, column.levels)) <= {int, float}:
            return column.numbers(name, place)
        if len(column.levels) > 2 and column.is_numeric(name, place):
            return column.numbers(name, place)
    return column.labels().values()


def _unique(names: list[str]) -> tuple[str, ...]:
    """The names, with `#2`, `#3`, … after any repeat."""
    taken = set(names)
    if len(taken) < len(names):
        seen: Counter[str] = Counter()
        for position, name in enumerate(names):
            seen[name] += 1
            while seen[name] > 1 and names[position] in taken:
                names[position] = f"{name}#{seen[name]}"
                seen[name] += names[position] in taken
            taken.add(names[position])
    return tuple(names)
