"""The linear system of an interior-point step, and four ways to factorise it.

    H·step + Aᵀ·change = −gradient,    A·step − G·change = −wanted,

where the diagonal H is the variables' curvature, and the diagonal G is the rows' softness.
"""

from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np
from numba.extending import overload

from fitcore.form.arrays import Array, Indices
from fitcore_backends.native.jit import OPTIONS, ZERO
from fitcore_backends.native.linear_algebra import (
    Columns,
    Compressed,
    add_column,
    cholesky_extend,
    cholesky_solve,
    column_dot,
    copy,
    gram,
)
from fitcore_backends.native.sparse_factor import SparseFactor, factorise_sparse, solve_sparse


class OverVariables(NamedTuple):
    """The rows are eliminated, which leaves the dense H + Aᵀ·G⁻¹·A."""

    columns: Columns
    factor: Array
    weights: Array


class WithBorder(NamedTuple):
    """The same, where all but a few columns share no row, so that their block is diagonal."""

    columns: Array
    """Those few."""
    border: Indices
    """Their variables."""
    places: Any
    values: Array
    """Each row's one other entry, or 0."""
    means: Array
    """The weighted fit of each border column by the others."""
    centred: Array
    """What that leaves."""
    inverses: Array
    factor: Array
    weights: Array


class OverRows(NamedTuple):
    """The variables are eliminated, which leaves the dense G + A·H⁻¹·Aᵀ."""

    rows: Array
    factor: Array
    weights: Array


class Augmented(NamedTuple):
    """Both at once, in an order that keeps the factor sparse."""

    rows: Compressed
    places: Any
    factor: SparseFactor
    vector: Array


System: TypeAlias = OverVariables | WithBorder | OverRows | Augmented


def _by_system(*versions: Any) -> Any:
    """A function for kernels to call, which compiles to the version for its kind of system."""

    def primitive(*arguments: Any) -> Any:
        raise NotImplementedError

    @overload(primitive, jit_options=OPTIONS, strict=False)  # type: ignore[untyped-decorator]
    def choose(*arguments: Any) -> Any:
        return versions[get_args(System).index(arguments[0].instance_class)]

    return primitive


def _product_by_columns(system: OverVariables, x: Array, rows: Array) -> None:
    for j in range(x.size):
        add_column(system.columns, j, x[j], rows, ZERO, system.weights.size)


def _bordered_product(system: WithBorder, x: Array, rows: Array) -> None:
    for a in range(system.border.size):
        add_column(system.columns, a, x[system.border[a]], rows, ZERO, system.weights.size)
    for i in range(system.weights.size):
        rows[i] += system.values[i] * x[system.places[i]]


def _product_by_rows(system: OverRows, x: Array, rows: Array) -> None:
    for i in range(len(system.rows)):
        rows[i] += column_dot(system.rows, i, x, ZERO, x.size)


def _sparse_product(system: Augmented, x: Array, rows: Array) -> None:
    starts, places, values = system.rows
    for i in range(starts.size - 1):
        total = rows[i]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[k] * x[places[k]]
        rows[i] = total


def _transposed_by_columns(system: OverVariables, rows: Array, x: Array) -> None:
    for j in range(x.size):
        x[j] += column_dot(system.columns, j, rows, ZERO, system.weights.size)


def _bordered_transposed(system: WithBorder, rows: Array, x: Array) -> None:
    for a in range(system.border.size):
        x[system.border[a]] += column_dot(system.columns, a, rows, ZERO, system.weights.size)
    for i in range(system.weights.size):
        x[system.places[i]] += system.values[i] * rows[i]


def _transposed_by_rows(system: OverRows, rows: Array, x: Array) -> None:
    for i in range(len(system.rows)):
        add_column(system.rows, i, rows[i], x, ZERO, x.size)


def _sparse_transposed(system: Augmented, rows: Array, x: Array) -> None:
    starts, places, values = system.rows
    for i in range(starts.size - 1):
        value = rows[i]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            x[places[k]] += values[k] * value


add_product = _by_system(_product_by_columns, _bordered_product, _product_by_rows, _sparse_product)
"""(system, x, rows): rows += A·x."""
add_transposed = _by_system(
    _transposed_by_columns, _bordered_transposed, _transposed_by_rows, _sparse_transposed
)
"""(system, rows, x): x += Aᵀ·rows."""


def _factorise_over_variables(
    system: OverVariables, curvature: Array, softness: Array, growth: float
) -> None:
    weights, factor = system.weights, system.factor
    for i in range(weights.size):
        weights[i] = 1.0 / softness[i]
    gram(system.columns, weights, np.arange(curvature.size), ZERO, factor)
    for j in range(curvature.size):
        factor[j, j] += curvature[j]
    cholesky_extend(factor, ZERO, curvature.size, growth)


def _factorise_bordered(
    system: WithBorder, curvature: Array, softness: Array, growth: float
) -> None:
    columns, border, places, values, means, centred, inverses, factor, weights = system
    copy(curvature, inverses)
    for i in range(weights.size):
        weights[i] = 1.0 / softness[i]
        inverses[places[i]] += weights[i] * values[i] ** 2
    for j in range(inverses.size):
        inverses[j] = 1.0 / inverses[j]
    for a in range(border.size):
        column, mean, left = columns[a], means[a], centred[a]
        mean.fill(0.0)
        for i in range(weights.size):
            mean[places[i]] += weights[i] * values[i] * column[i]
        for j in range(mean.size):
            mean[j] *= inverses[j]
        for i in range(weights.size):
            left[i] = column[i] - values[i] * mean[places[i]]
    every, of_curvature = np.arange(border.size), np.empty(factor.shape)
    gram(centred, weights, every, ZERO, factor)
    gram(means, curvature, every, ZERO, of_curvature)
    for a in range(border.size):
        for b in range(a + 1):
            factor[a, b] += of_curvature[a, b]
        factor[a, a] += curvature[border[a]]
    cholesky_extend(factor, ZERO, border.size, growth)


def _factorise_over_rows(
    system: OverRows, curvature: Array, softness: Array, growth: float
) -> None:
    weights, factor = system.weights, system.factor
    for j in range(weights.size):
        weights[j] = 1.0 / curvature[j]
    gram(system.rows, weights, np.arange(len(factor)), ZERO, factor)
    for i in range(len(factor)):
        factor[i, i] += softness[i]
    cholesky_extend(factor, ZERO, len(factor), growth)


def _factorise_augmented(
    system: Augmented, curvature: Array, softness: Array, growth: float
) -> None:
    diagonal, of_rows = system.factor.inverse_pivots, system.places[curvature.size :]
    for j in range(curvature.size):
        diagonal[system.places[j]] = curvature[j]
    for i in range(of_rows.size):
        diagonal[of_rows[i]] = -softness[i]
    factorise_sparse(system.factor, growth)


def _dense_normal(system: OverVariables, vector: Array) -> None:
    cholesky_solve(system.factor, vector)


def _bordered_normal(system: WithBorder, vector: Array) -> None:
    border, own = system.border, np.empty(system.border.size)
    for a in range(border.size):
        own[a] = vector[border[a]] - column_dot(system.means, a, vector, ZERO, vector.size)
    cholesky_solve(system.factor, own)
    for j in range(vector.size):
        vector[j] *= system.inverses[j]
    for a in range(border.size):
        add_column(system.means, a, -own[a], vector, ZERO, vector.size)
        vector[border[a]] = own[a]


_solve_normal = _by_system(_dense_normal, _bordered_normal)


def _solve_over_variables(system: OverVariables, step: Array, change: Array, spare: Array) -> None:
    weights = system.weights
    for i in range(weights.size):
        change[i], spare[i] = weights[i] * change[i], 0.0
    add_transposed(system, change, step)
    _solve_normal(system, step)
    for j in range(step.size):
        step[j] = -step[j]
    add_product(system, step, spare)
    for i in range(weights.size):
        change[i] += weights[i] * spare[i]


def _solve_over_rows(system: OverRows, step: Array, change: Array, spare: Array) -> None:
    weights, moved = system.weights, np.zeros(step.size)
    for j in range(step.size):
        step[j] *= -weights[j]
    add_product(system, step, change)
    cholesky_solve(system.factor, change[: len(system.rows)])
    add_transposed(system, change, moved)
    for j in range(step.size):
        step[j] -= weights[j] * moved[j]


def _solve_augmented(system: Augmented, step: Array, change: Array, spare: Array) -> None:
    vector, places, of_rows = system.vector, system.places, system.places[step.size :]
    for j in range(step.size):
        vector[places[j]] = -step[j]
    for i in range(of_rows.size):
        vector[of_rows[i]] = -change[i]
    solve_sparse(system.factor, vector)
    for j in range(step.size):
        step[j] = vector[places[j]]
    for i in range(of_rows.size):
        change[i] = vector[of_rows[i]]


factorise = _by_system(
    _factorise_over_variables, _factorise_bordered, _factorise_over_rows, _factorise_augmented
)
"""(system, curvature, softness, growth): with these as H and G. Each pivot grows by a share."""
solve = _by_system(_solve_over_variables, _solve_over_variables, _solve_over_rows, _solve_augmented)
"""(system, step, change, spare): in place, from the gradient in `step` and `wanted` in `change`."""
