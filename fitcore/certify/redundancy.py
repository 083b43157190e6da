"""The variables that a form does not need, because their columns repeat earlier ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fitcore.certify.precision import arithmetic_steps, relevant_columns, storage_steps
from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    evenly_scattered,
    is_dense,
    lone_columns,
    squared_norms,
    stack_rows,
    take_columns,
    to_dense,
)
from fitcore.form.block import Block, Role, require_time_to_factorise
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.root import Root, independent_columns, root_of
from fitcore.form.sparse_systems import has_independent_columns

_MOST_SPARSE_COLUMNS = 3000
_SUSPECT = 1e-4
"""A column with more than this share of it unexplained repeats no others."""
_MOST_ROWS_TO_INSPECT = 4000
_DOUBLE = 1e-10
"""Steps below this share of a value are those of arithmetic in double precision."""
_MOST_ROWS_TO_TEST = 50_000
_MOST_CELLS_TO_TEST = 2_000_000
_SAMPLE_PER_COLUMN, _LEAST_SAMPLE = 4, 256
_NOISE_MARGIN = 4.0  # for the rows that were not inspected
_ABSORBED, _LEAST_SPREAD = 1e-11, 1e-2
_CANCELLATION = 3.5  # terms that are so many times their sum show that it is a difference


class _Repeat(NamedTuple):
    place: int
    direction: Array
    """A combination with earlier columns that moves no row by 1."""
    suspect_noise: float
    """The most that is left of it, if that may be data; 0 if it is only arithmetic's rounding."""


def redundant_variables(form: Form, *, as_stored: bool) -> Indices:
    """The free variables that no rule names, and whose columns are zero or repeat earlier ones.

    They repeat to rounding in double precision or, with `as_stored`, in their own. What is
    left of a column is not taken for the rounding of its storage if it explains the target.
    """
    is_candidate, data = form.free_variables & (form.linear == 0.0), []
    for block in form.blocks:
        if block.role is not Role.RULE:  # without a target, nothing else would stop a drift
            data.append(block)
        elif is_candidate.any():
            is_candidate &= ~block.design.used_variables()
    if absorbing := next((block for block in data if block.design.effects), None):
        return absorbed_variables(absorbing.design, is_candidate)
    for block in data:
        if is_candidate.any() and _is_cheap(block) and not block.design.intercept:
            is_candidate &= ~lone_columns(block.design.to_matrix())
    columns: Indices = is_candidate.nonzero()[0]
    if not (columns.size and data):
        return columns[:0]

    count = _LEAST_SAMPLE + _SAMPLE_PER_COLUMN * columns.size
    samples = [_sample(block, count) for block in data]
    require_time_to_factorise(samples, columns.size)
    is_whole = all(sample is block for sample, block in zip(samples, data, strict=True))
    before = columns.size + 1
    while True:
        if columns.size == form.n_variables:
            rows = stack_rows([sample.design.to_matrix() for sample in samples])
        else:
            rows = stack_rows([s.design.take_columns(columns).to_matrix() for s in samples])
        repeats, direction, noises = _repeats(rows, as_stored)
        if is_whole or not 0 < repeats.size < before:
            break
        # A rare column is zero in most samples, so look for rows that tell the repeats apart.
        whole = np.zeros(form.n_variables)
        whole[columns], before = direction, repeats.size
        if not (found := [part for block in data for part in _moved(block, whole, count)]):
            break
        samples += found
    if not noises:
        return columns[repeats]
    count = max(count, min(_MOST_ROWS_TO_TEST, _MOST_CELLS_TO_TEST // form.n_variables))
    suspects = {int(columns[place]): noise for place, noise in noises.items()}
    samples = [_sample(block, count) for block in data]
    relevant = relevant_columns(samples, np.delete(columns, repeats), suspects)
    return np.setdiff1d(columns[repeats], relevant)


def absorbed_variables(design: Design, is_candidate: Mask) -> Indices:
    """The candidates that the effects and earlier candidates explain. Effects are not judged."""
    table, first = design.matrix, design.effect_columns.start
    mapping = (
        sparse.eye_array(first, is_candidate.size) if design.mapping is None else design.mapping
    )
    entries = sparse.coo_array(sparse.csr_array(mapping)[int(design.intercept) : first])
    is_open = is_candidate[entries.col]
    columns, variables = entries.row[is_open], entries.col[is_open]
    if not columns.size:
        return np.zeros(0, np.intp)
    root = design.within().root
    # A column is judged by its spread, unless that is lost in the rounding of its size.
    some = to_dense(table[evenly_scattered(_MOST_ROWS_TO_INSPECT, design.n_rows)])
    sizes = some.std(axis=0) + _LEAST_SPREAD * np.abs(some).mean(axis=0)
    sizes = np.maximum(sizes * design.n_rows**0.5, root.norms) + 1e-300
    kept = independent_columns((root.rows / sizes)[:, columns], _ABSORBED)
    return np.delete(variables, kept).astype(np.intp)


def _repeats(rows: Matrix, as_stored: bool) -> tuple[Indices, Array, dict[int, float]]:
    """The columns that repeat earlier ones, and a direction among them that moves no row by 1.

    Last comes the noise of each repeat that may be data.
    """
    size = rows.shape[1]
    if not is_dense(rows) and size > _MOST_SPARSE_COLUMNS:
        is_empty = squared_norms(rows, 0) == 0.0
        return is_empty.nonzero()[0], 1e100 * is_empty, {}
    if has_independent_columns(rows):
        return np.zeros(0, np.intp), np.zeros(size), {}
    root, kept = root_of(rows), np.arange(size)
    directions: dict[int, Array] = {}
    noises: dict[int, float] = {}
    start = 0
    while (found := _first_rounded_repeat(rows, root, kept, start, as_stored)) is not None:
        start = found.place
        directions[kept[start]] = found.direction
        if found.suspect_noise:
            noises[kept[start]] = found.suspect_noise
        # R has the same Gram matrix as the rows, and so stands for them.
        kept, root = np.delete(kept, start), root_of(np.delete(root.rows, start, axis=1))
    if root.pivots.size == size:
        return kept[:0], np.zeros(size), {}

    dependent = root.dependent
    mix = np.cos(1.0 + dependent) / (1e3 * ROUNDING * root.norms[dependent] + 1e-100)
    is_empty = root.norms[dependent] == 0.0
    exact = -root.solve(root.rows[:, dependent] @ (mix * ~is_empty))
    exact[dependent] = mix
    whole = sum(directions.values(), np.zeros(size)) / max(len(directions), 1)
    whole[kept] += exact
    return np.union1d(kept[dependent], np.array(list(directions), np.intp)), whole, noises


def _first_rounded_repeat(
    rows: Matrix, root: Root, kept: Indices, start: int, as_stored: bool
) -> _Repeat | None:
    """The first of the kept columns that earlier ones explain but for how they were all stored."""
    shares = np.abs(root.triangle.diagonal()) / root.norms[root.pivots]
    for rank in ((shares < _SUSPECT) & (root.pivots >= start)).nonzero()[0].tolist():
        if rows.shape[0] < rank + 3:  # with so few rows, earlier columns explain anything
            break
        place = int(root.pivots[rank])
        combination = -root.solve(root.rows[:, place] * (np.arange(root.pivots.size) < rank))
        combination[place] = 1.0
        contributions = np.abs(combination) * root.norms
        used = (contributions > ROUNDING * root.norms[place]).nonzero()[0]
        values = take_columns(rows, kept[used])
        some = to_dense(values[evenly_scattered(_MOST_ROWS_TO_INSPECT, rows.shape[0])])
        steps = np.column_stack([storage_steps(column) for column in some.T])
        if not as_stored:
            steps = np.where(steps <= _DOUBLE * np.abs(some), steps, 0.0)
        has_cancellation = contributions.sum() > _CANCELLATION * root.norms[place]
        noise = _noise(some, steps, combination[used], has_cancellation)
        if noise and np.abs(values @ combination[used]).max() <= _NOISE_MARGIN * noise:
            direction = np.zeros(rows.shape[1])
            direction[kept] = combination / (_NOISE_MARGIN * noise)
            fine = np.minimum(steps, np.column_stack([arithmetic_steps(c) for c in some.T]))
            is_certain = _noise(some, fine, combination[used], has_cancellation) > 0.0
            return _Repeat(place, direction, 0.0 if is_certain else noise)
    return None


def _noise(values: Array, steps: Array, combination: Array, has_cancellation: bool) -> float:
    """The most that rounding leaves of a combination, if that explains it; else 0.

    The last column is the one in question. If it was computed from the others as they are stored,
    as powers often are, then their rounding is no part of it.
    """
    left, errors = np.abs(values @ combination), steps * np.abs(combination)
    options = [errors[:, -1]]
    is_rounded = (steps[:, -1] > _DOUBLE * np.abs(values[:, -1])).any()
    is_as_noisy = np.sum(left**2) >= 0.01 * np.sum(errors**2)
    if is_as_noisy and (is_rounded or not has_cancellation):
        options.append(errors.sum(axis=1))
        is_sum = np.abs(combination - np.round(combination).clip(-1.0, 1.0)).max() < _SUSPECT
        if is_rounded and is_sum and np.count_nonzero(np.round(combination)) > 3:
            # A sum that was taken in that precision, as in a softmax, was rounded at each term.
            options.append(2.0 * errors.sum(axis=1))
    for bounds in options:
        # Least squares spreads a little of each row's error over the others.
        if (left <= bounds + 0.5 * np.sqrt(np.mean(bounds**2))).all():
            return float(bounds.max())
    return 0.0


def _moved(block: Block, direction: Array, count: int) -> list[Block]:
    def some_moved_rows(piece: Block) -> list[Block]:
        rows = (np.abs(piece.design.matvec(direction)) > 1.0).nonzero()[0]
        return [piece.take(rows[evenly_scattered(count, rows.size)])] if rows.size else []

    def some_of(parts: Sequence[list[Block]]) -> list[Block]:
        found = [rows for part in parts for rows in part]
        return found[:: len(found) // 64 + 1]

    return block.fold(some_moved_rows, some_of)


def _sample(block: Block, count: int) -> Block:
    return block.sample(block.n_rows if _is_cheap(block) or block.n_rows < 2 * count else count)


def _is_cheap(block: Block) -> bool:
    """Sparse rows are so cheap, and their columns so rare, that all in memory are used."""
    return type(block) is Block and not block.design.is_dense


def with_repeats_made_exact(form: Form) -> Form:
    """The form with each column that repeats others only as stored replaced by what it repeats.

    A search may then use any of them, but gains nothing from the rounding between them.
    """
    rounded = redundant_variables(form, as_stored=True)
    if rounded.size:
        rounded = np.setdiff1d(rounded, redundant_variables(form, as_stored=False))
    if not rounded.size:
        return form
    others = np.setdiff1d(form.free_variables.nonzero()[0], rounded)
    rows = stack_rows([block.design.to_matrix() for block in form.data])
    mapping = sparse.eye_array(form.n_variables, format="lil")
    for column in rounded:
        used = others[others < column]
        for _ in range(2):  # the second time without those that only picked up some rounding
            root = root_of(take_columns(rows, np.append(used, column)))
            combination = root.solve(root.rows[:, -1] * (root.pivots < used.size))[:-1]
            is_real = np.abs(combination) * root.norms[:-1] > _SUSPECT * root.norms[-1]
            used, combination = used[is_real], combination[is_real]
        mapping[column, column], mapping[used, column] = 0.0, combination[:, None]
    return form.with_blocks(block.through(mapping.tocsr()) for block in form.blocks)
