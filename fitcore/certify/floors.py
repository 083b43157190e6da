"""The size of what surrounds a number that is itself only rounding.

A right-hand side of 1e-17 that was meant to be 0 can make a row impossible to meet to the rounding
of its own terms. Such a row is judged as if its variables had the size of their neighbours
(Arioli, Demmel and Duff, 1989), in units that the matrix alone decides. So is such a gradient.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fitcore.form.arrays import Array, Indices, Matrix
from fitcore.form.basis import equilibrating_sizes

_HIGHEST = 1e3
"""Whatever its neighbours, a number such as 1e-9 was written by someone who meant it."""


class Floors(NamedTuple):
    """For each variable."""

    x: Array
    terms: Array
    """Of its gradient."""


def floors_of(matrix: Matrix, x: Array, terms: Array) -> Floors:
    """Variables are neighbours if a chain of rows joins them."""
    from scipy.sparse.csgraph import connected_components

    entries = sparse.csr_array(matrix)
    graph = sparse.block_array([[None, entries.T], [entries, None]])
    groups = connected_components(graph, directed=False)[1][: x.size]
    sizes = equilibrating_sizes(entries)
    of_x, of_terms = (
        sizes * _medians(np.abs(x) / sizes, groups),
        _medians(terms * sizes, groups) / sizes,
    )
    return Floors(np.minimum(of_x, _HIGHEST), np.minimum(of_terms, _HIGHEST))


def _medians(values: Array, groups: Indices) -> Array:
    """For each value, the median of the positive ones in its group, or 0 if there are none."""
    order = np.lexsort((values, groups))
    order = order[values[order] > 0.0]
    present, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    medians = np.zeros(groups.max(initial=0) + 1)
    medians[present] = values[order[starts + counts // 2]]
    return np.asarray(medians[groups])
