"""L·D·Lᵀ of a sparse quasi-definite matrix [H, Aᵀ; A, −G], where H and G are diagonal.

Such a matrix needs no pivoting (Vanderbei, 1995), so its pattern is worked out once. Its nodes are
the variables and then the rows of A. The order in which they are eliminated makes this one code a
banded, a bordered or a general factorisation.
"""

from typing import Any, NamedTuple

import numpy as np

from fitcore.form.arrays import Array, Indices
from fitcore_backends.native.jit import entry, inner
from fitcore_backends.native.linear_algebra import Compressed

_STILL = 1e-120


class Pattern(NamedTuple):
    """The matrix in its order of elimination, and what that will cost."""

    upper: Compressed
    """By columns, without the diagonal."""
    parents: Any
    """Of each node in the elimination tree."""
    counts: Any
    """Of the entries in each column of L."""
    operations: float
    """For one factorisation; infinite if the count was given up."""


class SparseFactor(NamedTuple):
    upper: Compressed
    columns: Compressed
    """Of L, without its diagonal of ones."""
    row_starts: Any
    row_places: Any
    row_slots: Any
    """Where each entry of a row of L is in `columns`."""
    inverse_pivots: Array
    work: Array


@entry
def pattern_of(rows: Compressed, places: Any, most_operations: float) -> Pattern:
    """`places` gives each node's turn to be eliminated."""
    size, n_rows = places.size, rows.starts.size - 1
    first_row, starts = size - n_rows, np.zeros(size + 2, np.intp)
    for i in range(n_rows):
        for k in range(rows.starts[i], rows.starts[i + 1]):
            starts[max(places[first_row + i], places[rows.places[k]]) + 2] += 1
    for node in range(size):
        starts[node + 2] += starts[node + 1]
    above, values = np.empty(rows.values.size, np.uint32), np.empty(rows.values.size)
    for i in range(n_rows):
        for k in range(rows.starts[i], rows.starts[i + 1]):
            row, column = places[first_row + i], places[rows.places[k]]
            slot = starts[max(row, column) + 1]
            above[slot], values[slot] = min(row, column), rows.values[k]
            starts[max(row, column) + 1] = slot + 1

    # Row k of L holds the nodes on the tree's paths from the entries of column k up to k.
    parents, seen = np.empty(size, np.uint32), np.empty(size, np.uint32)
    counts, operations = np.zeros(size, np.uint32), 0.0
    for node in range(size):
        parents[node] = seen[node] = node
        for k in range(starts[node], starts[node + 1]):
            j = above[k]
            while seen[j] != node:
                if parents[j] == j:
                    parents[j] = node
                counts[j] += 1
                operations += counts[j]
                seen[j], j = node, parents[j]
        if operations > most_operations:
            operations = np.inf
            break
    return Pattern(Compressed(starts[:-1], above, values), parents, counts, operations)


@entry
def factor_for(pattern: Pattern) -> SparseFactor:
    upper, size = pattern.upper, pattern.counts.size
    starts, row_starts = np.zeros(size + 1, np.intp), np.zeros(size + 1, np.intp)
    for node in range(size):
        starts[node + 1] = starts[node] + pattern.counts[node]
    below, row_places = np.empty(starts[size], np.uint32), np.empty(starts[size], np.uint32)
    row_slots, filled = np.empty(starts[size], np.uint32), starts[:size].copy()
    seen, path = np.empty(size, np.uint32), np.empty(size, np.uint32)
    for node in range(size):
        seen[node], count = node, 0
        for k in range(upper.starts[node], upper.starts[node + 1]):
            j, first = upper.places[k], count
            while seen[j] != node:
                seen[j], path[count], j = node, j, pattern.parents[j]
                count += 1
            for a in range((count - first) // 2):
                path[first + a], path[count - 1 - a] = path[count - 1 - a], path[first + a]
        # Read backwards, the paths have every node before its parent.
        row_starts[node + 1] = row_starts[node] + count
        for a in range(count):
            j, slot = path[count - 1 - a], row_starts[node] + a
            below[filled[j]], row_places[slot], row_slots[slot] = node, j, filled[j]
            filled[j] += 1
    columns = Compressed(starts, below, np.empty(starts[size]))
    pivots, work = np.empty(size), np.zeros(size)
    return SparseFactor(upper, columns, row_starts, row_places, row_slots, pivots, work)


@inner
def factorise_sparse(factor: SparseFactor, growth: float) -> None:
    """A row of L at a time. `inverse_pivots` holds the matrix's diagonal at first.

    A pivot grows by the share `growth` of the terms that cancel in it, and so keeps its sign.
    """
    (upper_starts, above, entries), (starts, below, values) = factor.upper, factor.columns
    row_starts, row_places, row_slots = factor.row_starts, factor.row_places, factor.row_slots
    inverses, row = factor.inverse_pivots, factor.work
    for node in range(np.uint64(inverses.size)):
        after = node + np.uint64(1)
        for k in range(np.uint64(upper_starts[node]), np.uint64(upper_starts[after])):
            row[above[k]] = entries[k]
        pivot = diagonal = inverses[node]
        size = abs(pivot)
        for k in range(np.uint64(row_starts[node]), np.uint64(row_starts[after])):
            j, slot = row_places[k], np.uint64(row_slots[k])
            value, row[j] = row[j], 0.0
            for m in range(np.uint64(starts[j]), slot):
                row[below[m]] -= values[m] * value
            values[slot] = ratio = value * inverses[j]
            pivot -= ratio * value
            size += abs(ratio * value)
        pivot += np.copysign(growth * size, diagonal)
        # If rounding still leaves no pivot, this node keeps still.
        has_pivot = pivot * diagonal > 0.1 * growth * size * abs(diagonal)
        inverses[node] = 1.0 / pivot if has_pivot else _STILL


@inner
def solve_sparse(factor: SparseFactor, vector: Array) -> None:
    """vector ← (L·D·Lᵀ)⁻¹·vector, in the order of elimination."""
    (starts, below, values), inverses = factor.columns, factor.inverse_pivots
    size, one = np.uint64(vector.size), np.uint64(1)
    for node in range(size):
        value = vector[node]
        for k in range(np.uint64(starts[node]), np.uint64(starts[node + one])):
            vector[below[k]] -= values[k] * value
    for done in range(size):
        last = size - one - done
        value = vector[last] * inverses[last]
        for k in range(np.uint64(starts[last]), np.uint64(starts[last + one])):
            value -= values[k] * vector[below[k]]
        vector[last] = value


@entry
def interleaved(rows: Compressed, turns: Indices, rows_first: bool, most_entries: int) -> Any:
    """Each node's turn, given the variables': a row goes before its first, or after its last.

    A row of one entry always goes before, and one of over `most_entries` goes at the end.
    """
    n_variables, n_rows = turns.size, rows.starts.size - 1
    places, before = np.empty(n_variables + n_rows, np.uint32), np.zeros(n_variables + 2, np.intp)
    for i in range(n_rows):
        first, last, count = n_variables, -1, rows.starts[i + 1] - rows.starts[i]
        for k in range(rows.starts[i], rows.starts[i + 1]):
            first, last = min(first, turns[rows.places[k]]), max(last, turns[rows.places[k]])
        gap = first if rows_first or count == 1 else last + 1
        places[n_variables + i] = gap = n_variables if count > most_entries else gap
        before[gap + 1] += 1
    for turn in range(n_variables + 1):
        before[turn + 1] += before[turn] + 1
    for j in range(n_variables):
        places[j] = before[turns[j] + 1] - 1
    for i in range(n_rows):
        gap = places[n_variables + i]
        places[n_variables + i] = before[gap]
        before[gap] += 1
    return places
