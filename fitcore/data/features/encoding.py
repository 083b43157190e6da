"""The recipe that turns rows of a table into rows of a design matrix."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fitcore.data.columns import Vector, as_number
from fitcore.data.conversion.tables import as_table
from fitcore.data.features import new_rows, serialization
from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import Category
from fitcore.data.features.products import (
    Product,
    design_matrix,
    pair_count,
    pairwise_products,
    refuse_oversized,
)
from fitcore.data.roles import TARGET, role_values, total_weights
from fitcore.data.table import Dropped, Table, default_names
from fitcore.errors import InputError, did_you_mean
from fitcore.form.arrays import Array, Matrix, Rows, is_dense, take_rows
from fitcore.form.effects import Effects

NO_TARGET = np.empty(0)
_MAX_WIDTH = 2**31
"""Of a numeric matrix, whose columns are counted in 32 bits."""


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
    products: tuple[Product, ...] = ()
    roles: Mapping[str, Source] = field(default_factory=dict)
    intercept: bool = True
    pairs: bool = False
    absorbed: tuple[Category, ...] = ()
    """The factors whose levels have effects in place of features."""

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
        return pair_count(self._base_width) if self.pairs else self._base_width

    @property
    def _base_width(self) -> int:
        return self.inputs if isinstance(self.inputs, int) else sum(p.width for p in self.products)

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
    def effect_names(self) -> tuple[str, ...]:
        """One for each level of each absorbed factor."""
        return tuple(name for factor in self.absorbed for name in factor.names())

    @cached_property
    def categories(self) -> tuple[tuple[Term, Category], ...]:
        """The terms that are one category each."""
        alone = {p.term: p.factors[0] for p in self.products if len(p.factors) == 1}
        pairs = ((term, alone.get(term.name)) for term in self.terms if not self.pairs)
        return tuple((term, factor) for term, factor in pairs if isinstance(factor, Category))

    @cached_property
    def learns(self) -> bool:
        """Whether any feature depends on the training rows' values, as a spline's knots do."""
        return any(product.learns for product in self.products)

    @property
    def format_version(self) -> int:
        """The lowest version of the model format that holds this encoding."""
        sources = [factor.source for product in self.products for factor in product.factors]
        if self.absorbed:
            return 2
        return max(map(serialization.lowest_version, [*sources, *self.roles.values()]), default=1)

    def per_feature(self, named: Mapping[str, Any], default: float, option: str) -> Array:
        """A number for each feature: that of its own name, or of its term's, or the default.

        `option` is the keyword that gave the names, for messages.
        """
        self.terms_named(named.keys(), option)
        numbers = {name: as_number(value) for name, value in named.items()}
        if odd := [name for name, number in numbers.items() if number is None]:
            raise InputError(f"{option} for {odd[0]} must be a number, not {named[odd[0]]!r}.")
        values = [
            numbers.get(self.feature_names[index], numbers.get(term.name, default))
            for term in self.terms
            for index in term.indices
        ]
        return np.array(values, np.float64)

    def terms_named(self, names: Iterable[str], option: str) -> set[int]:
        """The positions in `terms` of those that are named, as a whole or by any one feature."""
        places = {term.name: place for place, term in enumerate(self.terms)}
        for place, term in enumerate(self.terms):
            places |= {self.feature_names[index]: place for index in term.indices}
        try:
            return {places[name] for name in names}
        except KeyError as error:
            hint = did_you_mean(str(name := error.args[0]), places)
            raise InputError(f"{option} names {name!r}, which is no feature.{hint}") from None

    def transform(self, X: object, *, missing: str = "error", unseen: str = "error") -> Matrix:
        """The design matrix of new rows. Columns are matched by name, an array's by position.

        `apply` also tells which rows `missing="drop"` kept.
        """
        return self.apply(X, missing=missing, unseen=unseen).matrix

    def apply(
        self,
        X: object,
        *,
        missing: str = "error",
        unseen: str = "error",
        needed: ArrayLike | None = None,
        target: bool = False,
        columns: Iterable[str] = (),
    ) -> "Dataset":
        """New rows as a dataset, with the target and the extra `columns` ("offset", …) if asked.

        `unseen="reference"` treats a new level as the baseline. `needed` is a mask over the
        features. A column that feeds none of those is not read, and its features are 0; but
        a numeric matrix with nothing amiss is passed on uncopied.
        """
        if unseen not in ("error", "reference"):
            raise InputError(f"unseen must be 'error' or 'reference', not {unseen!r}.")
        roles = [TARGET, *columns] if target else list(columns)
        if unknown := [role for role in roles if role not in self.roles]:
            raise InputError(f"{unknown[0]} was not a column of the training table.")
        extra = [self.roles[role] for role in roles]
        mask = None
        if needed is not None:
            mask = new_rows.needed_before_pairs(needed, self._base_width, self.pairs)
        table, wanted = as_table(X), None
        if table.matrix is not None and self._is_identity and not (extra or self.absorbed):
            new_rows.require_width(table, self.inputs)
            table, dropped = new_rows.usable_matrix(table, mask, missing)
        else:
            table = new_rows.under_training_names(table, self.inputs)
            wanted = new_rows.needed_products(self._products, mask)
            products = list(itertools.compress(self._products, wanted))
            products += [Product(factor.source.name, (factor,)) for factor in self.absorbed]
            table, dropped = new_rows.usable_columns(table, products, extra, missing)
        dataset = self._dataset(self._matrix(table, wanted, unseen), table, roles)
        dataset.effects = self._effects(table, unseen)
        return replace(dataset, dropped=dropped, source=dataset.source if mask is None else None)

    def require_known_gaps(self, table: Table) -> None:
        """Raise if held-out rows lack a cell in a column that the training rows had in full."""
        new_rows.usable_columns(table, self.products, [], "error")

    @cached_property
    def _products(self) -> tuple[Product, ...]:
        """`products`, written out for a numeric matrix too."""
        is_plain = isinstance(self.inputs, int)
        return tuple(map(Product.column, self.base_names)) if is_plain else self.products

    @cached_property
    def _is_identity(self) -> bool:
        """Whether the features are just the inputs."""
        return isinstance(self.inputs, int) or [p.factors for p in self.products] == [
            Product.column(name).factors for name in self.inputs
        ]

    def learn(self, table: Table) -> "Encoding":
        """The same features, with knots, centres and scales from this table."""
        return replace(self, products=tuple(product.learn(table) for product in self.products))

    def matrix(self, table: Table) -> Matrix:
        """The design matrix of a table with the right columns, and no gap that training lacked."""
        return self._matrix(table, None, "error")

    def _matrix(self, table: Table, wanted: Sequence[bool] | None, unseen: str) -> Matrix:
        if table.matrix is not None:
            matrix = table.matrix
            if is_dense(matrix) and not matrix.flags.forc:
                matrix = matrix.copy("K")
        elif not table.rows:
            return np.empty((0, self.width))
        else:
            wanted = wanted or [True] * len(self._products)
            matrix = design_matrix(self._products, wanted, table, unseen)
        return pairwise_products(matrix, table.locate) if self.pairs else matrix

    def encode(
        self, table: Table, roles: Iterable[str], effects: Effects | None = None
    ) -> "Dataset":
        """The dataset of such a table, with its own vectors and those of these roles."""
        dataset = self._dataset(self.matrix(table), table, roles)
        dataset.effects = effects or self._effects(table, "error")
        return dataset

    def _effects(self, table: Table, unseen: str) -> Effects | None:
        codes = tuple(factor.positions(table, unseen) for factor in self.absorbed)
        return Effects(codes, tuple(len(each.levels) for each in self.absorbed)) if codes else None

    def _dataset(self, matrix: Matrix, table: Table, roles: Iterable[str]) -> "Dataset":
        vectors = {
            role: role_values(role, role, column, table.locate)
            for role, column in table.vectors.items()
        }
        for role in roles:
            source = self.roles[role]
            name = f"Column {source.name}"
            vectors[role] = role_values(role, name, source.evaluate(table), table.locate)
        target = vectors.pop(TARGET, NO_TARGET)
        kept = table if self.products and self.learns else None
        return Dataset(matrix, target, vectors, self, source=kept)

    def to_json(self) -> dict[str, Any]:
        """The encoding as plain JSON values."""
        return {
            "inputs": self.inputs if isinstance(self.inputs, int) else list(self.inputs),
            "products": list(map(serialization.write_product, self.products)),
            "roles": {role: serialization.write_source(x) for role, x in self.roles.items()},
            "intercept": bool(self.intercept),
            "pairs": bool(self.pairs),
            **(
                {"absorbed": list(map(serialization.write_factor, self.absorbed))}
                if self.absorbed
                else {}
            ),
        }

    @staticmethod
    def from_json(document: object) -> "Encoding":
        """The encoding that `to_json` wrote. Anything else raises `InputError`."""
        encoding = Encoding(**serialization.read_fields(document))
        if encoding.products or encoding.pairs or encoding.width > _MAX_WIDTH:
            refuse_oversized(min(encoding.width, sys.maxsize), 0, "The encoding")
        return encoding


@dataclass(slots=True)
class Dataset:
    """A design matrix, the vectors that go with its rows, and the encoding that made it.

    `matrix` holds doubles and no intercept column. `target` holds doubles, or labels as they
    were given; it is empty if no target was. `columns` holds the weights, offset and so on.
    `source` is the table itself, kept only if `split` needs it to learn the encoding again.
    `index` is the pandas index of the rows as they were given, if they had one.
    """

    matrix: Matrix
    target: Vector
    columns: Mapping[str, Vector]
    encoding: Encoding
    dropped: Dropped | None = None
    held_out: "Dataset | None" = None
    source: Table | None = None
    index: Any = None
    effects: Effects | None = None
    """Each row's levels of the absorbed factors."""

    @property
    def target_name(self) -> str | None:
        """The target's column or expression, such as `log(wage)`; None if it was a vector."""
        return self.encoding.target_name

    @property
    def intercept(self) -> bool:
        """Whether the features were encoded for a fit with an intercept."""
        return self.encoding.intercept

    @property
    def weights(self) -> Array | None:
        """`weights` times `frequency_weights`; None if there are neither."""
        return total_weights(self.columns)

    def take(self, rows: Rows) -> "Dataset":
        """These rows, under the same encoding."""
        if not isinstance(rows, slice):
            rows = np.arange(self.matrix.shape[0])[rows]
        matrix = take_rows(self.matrix, rows)
        return Dataset(
            matrix.copy("K") if is_dense(matrix) and not matrix.flags.forc else matrix,
            self.target[rows] if len(self.target) else self.target,
            {name: values[rows] for name, values in self.columns.items()},
            self.encoding,
            source=self.source and self.source.take(rows),
            effects=self.effects and self.effects.take(rows),
        )

    def split(self, train: Rows, test: Rows) -> tuple["Dataset", "Dataset"]:
        """Two parts with the same features, whose knots, centres and scales are `train`'s alone."""
        first, second = self.take(train), self.take(test)
        if first.source is None or second.source is None:
            return first, second
        encoding = self.encoding.learn(first.source)
        return (
            replace(first, matrix=encoding.matrix(first.source), encoding=encoding),
            replace(second, matrix=encoding.matrix(second.source), encoding=encoding),
        )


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
