"""Which factorisation suits a matrix, by a model of what each would cost."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fitcore.errors import UnsupportedError
from fitcore.form.arrays import Array, Indices, Mask, Matrix, is_dense, to_dense
from fitcore_backends.native.jit import entry
from fitcore_backends.native.linear_algebra import Compressed, columns_of, compressed
from fitcore_backends.native.newton_system import (
    Augmented,
    OverRows,
    OverVariables,
    System,
    WithBorder,
)
from fitcore_backends.native.sparse_factor import factor_for, interleaved, pattern_of

# Costs are in multiplications by a dense kernel.
_SPARSE_OPERATION, _SPARSE_ENTRY, _SPARSE_NODE = 7.0, 60.0, 100.0
_MOST_FILL = 0.1
_WORTH_A_SEARCH = 3e5
"""A cheaper iteration gains less from a sparse factor than it takes to find the order."""
_MOST_DENSE_SIZE, _MOST_OPERATIONS, _MOST_ENTRIES = 20_000, 3e11, 4e8
_LEAST_IN_A_BORDER, _BORDER_PER_ROOT = 40, 5.0
_WIDEST_BORDER, _LEAST_BORDER_FILL = 64, 0.15
_LITTLE_FILL = 2.0
"""An order that costs under this multiple of the least possible is not worth improving on."""


class Damping(NamedTuple):
    """What is added to each curvature and softness, so that every pivot is safe."""

    variables: float
    rows: float
    refinements: int = 0
    growth: float = 2e-15
    """A share of each pivot's terms. It would swamp the slow modes of a long band."""


# What is eliminated first needs more. In a mixed order both do, and refinement takes it out again.
_ROWS_FIRST, _VARIABLES_FIRST = Damping(1e-14, 1e-11), Damping(1e-11, 1e-22, growth=1e-19)
_FOR_TIES = Damping(1e-8, 1e-8)
"""Small groups have many optima, and with less a rounding error would send a step along them."""
_SHORT_SIDE, _MIXED = Damping(1e-10, 1e-14, 2), Damping(1e-10, 1e-10, 2)


class Plan(NamedTuple):
    system: System
    damping: Damping
    cost: float
    """Of one iteration."""
    rows: Compressed | None = None
    """The matrix, if the system is sparse."""


def plan_for(matrix: Matrix, is_curved: bool) -> Plan:
    """`is_curved` says that every variable has a ridge or a bound, and so can go first."""
    n_rows, size = matrix.shape
    if is_dense(matrix) and size > 100 and np.count_nonzero(matrix) < _MOST_FILL * matrix.size:
        matrix = sparse.csr_array(matrix)
    if is_dense(matrix):
        products = matrix.size * (size / 2 + 10)
    else:
        matrix = matrix.tocsr()
        lengths = np.diff(matrix.indptr).astype(float)
        products = _SPARSE_OPERATION * float(lengths @ (lengths + 6.0))
    over_variables = products + size**3 / 6 + 4 * size**2 if size <= _MOST_DENSE_SIZE else np.inf
    over_rows = np.inf
    if n_rows <= _MOST_DENSE_SIZE and n_rows * size <= _MOST_ENTRIES and 2 * n_rows < size:
        over_rows = n_rows * size * (n_rows / 2 + 30) + n_rows**3 / 6
    least = min(over_variables, over_rows if over_variables > _WORTH_A_SEARCH else np.inf)
    if (
        not is_dense(matrix)
        and least > _WORTH_A_SEARCH
        and (plan := _sparse(matrix, is_curved, least))
    ):
        return plan
    if least == np.inf:
        raise UnsupportedError(
            f"native cannot factorise {n_rows:,} rows over {size:,} variables: they are tied "
            "together so densely that the factor would not fit in memory. Try highs or cvxpy."
        )
    if least < over_variables:
        rows = np.require(to_dense(matrix), requirements=("C", "W"))
        return Plan(OverRows(rows, np.empty((n_rows, n_rows)), np.empty(size)), _SHORT_SIDE, least)
    system = OverVariables(columns_of(matrix), np.empty((size, size)), np.empty(n_rows))
    return Plan(system, _ROWS_FIRST, least)


def _sparse(matrix: Matrix, is_curved: bool, to_beat: float) -> Plan | None:
    """In the order that the variables have, as suits bands and borders, or else a better one."""
    (n_rows, size), rows = matrix.shape, compressed(matrix)
    fixed = _SPARSE_NODE * (n_rows + size) + _SPARSE_ENTRY * matrix.nnz
    most = min((to_beat - fixed) / _SPARSE_OPERATION, _MOST_OPERATIONS)
    longest = int(max(_LEAST_IN_A_BORDER, _BORDER_PER_ROOT * (n_rows + size) ** 0.5))
    heights, lengths = np.bincount(matrix.indices, minlength=size), np.diff(rows.starts)
    is_border = heights > longest
    if 0 < np.count_nonzero(is_border) <= _WIDEST_BORDER and (system := _bordered(rows, is_border)):
        cost = system.columns.size * (system.border.size / 2 + 15) + _SPARSE_NODE * n_rows
        return Plan(system, _FOR_TIES, cost, rows)
    turns = np.arange(size)
    if is_border.any():
        turns[np.argsort(is_border, kind="stable")] = np.arange(size)
    rows_first = bool(is_border.any() or n_rows > 2 * size or not is_curved)
    # Whatever goes first fills in its own neighbours, and no order can do without that.
    own = (lengths[lengths <= longest] if rows_first else heights).astype(float)
    enough = min(_LITTLE_FILL * float(own @ (own + 1.0)) / 2 + 20.0 * size, most)
    places = interleaved(rows, turns, rows_first, longest)
    pattern, damping = (
        pattern_of(rows, places, enough),
        _ROWS_FIRST if rows_first else _VARIABLES_FIRST,
    )
    if rows_first and (lengths > longest).any():
        damping = _MIXED
    if pattern.operations == np.inf and most > 0.0:
        places, damping = _by_minimum_degree(rows, np.append(heights, lengths) > longest), _MIXED
        pattern = pattern_of(rows, places, most)
    if pattern.operations == np.inf or pattern.counts.sum() > _MOST_ENTRIES:
        return None
    augmented = Augmented(rows, places, factor_for(pattern), np.empty(places.size))
    return Plan(augmented, damping, fixed + _SPARSE_OPERATION * pattern.operations, rows)


def _bordered(rows: Compressed, is_border: Mask) -> WithBorder | None:
    """None unless each row has at most one entry outside the border, and that is well filled."""
    border, n_rows = np.flatnonzero(is_border), rows.starts.size - 1
    if rows.values.size - n_rows < _LEAST_BORDER_FILL * border.size * n_rows:
        return None
    columns, values = np.zeros((border.size, n_rows)), np.zeros(n_rows)
    places = np.full(n_rows, border[0], np.uint32)
    if not _split(rows, np.where(is_border, is_border.cumsum() - 1, -1), columns, places, values):
        return None
    means, factor = np.empty((border.size, is_border.size)), np.empty((border.size,) * 2)
    work = means, np.empty(columns.shape), np.empty(is_border.size), factor, np.empty(n_rows)
    return WithBorder(columns, border, places, values, *work)


@entry
def _split(rows: Compressed, ranks: Indices, columns: Array, places: Any, values: Array) -> bool:
    for i in range(values.size):
        for k in range(rows.starts[i], rows.starts[i + 1]):
            rank = ranks[rows.places[k]]
            if rank >= 0:
                columns[rank, i] = rows.values[k]
            elif values[i]:
                return False
            else:
                places[i], values[i] = rows.places[k], rows.values[k]
    return True


def _by_minimum_degree(rows: Compressed, is_border: Any) -> Any:
    """Each node's turn, with the border last, since it would make the search quadratic."""
    from scipy.sparse.linalg import spilu

    size, inner = is_border.size, np.flatnonzero(~is_border)
    starts = np.append(np.zeros(size + 1 - rows.starts.size, np.intp), rows.starts)
    graph = sparse.csc_array((np.full(rows.places.size, 1e-9), rows.places, starts), (size, size))
    if inner.size < size:
        graph = graph[:, inner][inner]
    # SciPy gives SuperLU's order only with a factorisation, so ask for one that keeps nothing.
    graph = sparse.csc_array(graph + sparse.eye_array(inner.size))
    graph.indices, graph.indptr = graph.indices.astype(np.intc), graph.indptr.astype(np.intc)
    order = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}, "panel_size": 1}
    places = np.empty(size, np.uint32)
    places[inner] = spilu(graph, 1.0, 1.0, "basic", diag_pivot_thresh=0.0, relax=1, **order).perm_c
    places[is_border] = np.arange(inner.size, size)
    return places
