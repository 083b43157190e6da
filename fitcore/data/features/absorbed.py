"""The factors after the bar of a formula, whose levels get effects and no features."""

from collections.abc import Sequence

import numpy as np

from fitcore.data.features.expressions import Source
from fitcore.data.features.factors import Category
from fitcore.data.features.terms import observed_levels, storable
from fitcore.data.table import Table
from fitcore.form.effects import Effects


def learn_absorbed(sources: Sequence[Source], table: Table) -> tuple[tuple[Category, ...], Effects]:
    """The factors with the levels of this table, and the effects of its rows."""
    factors, codes = [], []
    for source in sources:
        labels = source.evaluate(table).labels()
        levels, found = observed_levels(labels), labels.codes.astype(np.intp, copy=False)
        if levels != labels.levels:
            places = {level: place for place, level in enumerate(levels)}
            found = np.array([places.get(level, 0) for level in labels.levels], np.intp)[found]
        factors.append(Category(source, storable(levels), drop_first=False))
        codes.append(found)
    return tuple(factors), Effects(tuple(codes), tuple(len(each.levels) for each in factors))
