"""A model's record on some rows, and the record of the rows that it was fitted to."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from fitcore.data import Dataset
from fitcore.data.roles import FREQUENCY, GROUPS
from fitcore.fitting.formulation import mean_losses
from fitcore.fitting.options import Options
from fitcore.fitting.resampling import codes_of
from fitcore.fitting.training import Training
from fitcore.form.arrays import Array, Mask, is_dense, spread, total

_CELLS_PER_PIECE = 1 << 18


@dataclass(frozen=True, slots=True)
class Score:
    """A model's record on some rows. With frequency weights, it counts their observations."""

    rows: int
    loss: float
    """The weighted mean loss, without penalties; summed over a list of quantiles."""
    correct: int | None
    """For a classification, the number of rows with the right label."""
    by_class: tuple[tuple[int, int], tuple[int, int]] | None = field(default=None, compare=False)
    """(correct, rows) for each of the model's `classes`."""

    @classmethod
    def of(cls, rows: Training, levels: list[Options], stack: Array) -> Self:
        """Of the parameters at each level."""
        pairs = zip(levels, stack, strict=True)
        loss = float(sum(mean_losses(rows, level, x) for level, x in pairs))
        if rows.classes is None or len(stack) > 1:
            return cls(_n_observations(rows), loss, None)

        def tally(part: Training) -> Array:
            cells = 2 * (part.target > 0.0) + is_correct(part, stack[0])
            return np.asarray(np.bincount(cells, spread(part.counts, cells.size), 4), float)

        counts = np.sum(rows.parts.scan(tally), axis=0).astype(int).reshape(2, 2).tolist()
        negative, positive = ((right, wrong + right) for wrong, right in counts)
        return cls(negative[1] + positive[1], loss, negative[0] + positive[0], (negative, positive))


def is_correct(rows: Training, x: Array) -> Mask:
    """Whether each row of a classification is labelled rightly, for each x in a stack."""
    return np.asarray((rows.design.matvec(x) + rows.offset >= 0.0) == (rows.target > 0.0))


def _n_observations(rows: Training) -> int:
    if FREQUENCY not in rows.dataset.columns:
        return rows.design.n_rows
    return round(sum(rows.parts.scan(lambda part: total(part.counts, part.target.size))))


@dataclass(frozen=True, slots=True)
class DataRecord:
    """What a fit was made to. A name is empty for what was given as a vector."""

    rows: int
    weights: str | None = None
    frequency_weights: str | None = None
    clusters: tuple[tuple[str, int | None], ...] = ()
    """The name of each way to cluster, and the number of clusters if the rows are in memory."""

    @classmethod
    def of(cls, rows: Training) -> Self:
        columns, roles = rows.dataset.columns, rows.dataset.encoding.roles
        names = {role: roles[role].name if role in roles else "" for role in columns}
        clusters = tuple(
            (names[role], None if rows.partitions else int(codes_of(columns[role]).max()) + 1)
            for role in GROUPS
            if role in columns
        )
        return cls(rows.design.n_rows, names.get("weights"), names.get(FREQUENCY), clusters)


def hash_of(dataset: Dataset) -> str:
    """SHA-256 of the encoded rows, with their target, weights, offset and clusters."""
    digest, matrix = hashlib.sha256(repr(dataset.matrix.shape).encode()), dataset.matrix
    if is_dense(matrix):
        step = _CELLS_PER_PIECE // max(matrix.shape[1], 1) + 1
        pieces = [matrix[first : first + step] for first in range(0, len(matrix), step)]
    else:
        matrix = sparse.csr_array(matrix, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        pieces = [matrix.indptr, matrix.indices, matrix.data]
    for piece in pieces:
        digest.update(np.ascontiguousarray(piece, "<f8").data)
    for codes in dataset.effects.codes if dataset.effects else ():
        digest.update(np.ascontiguousarray(codes, "<i8").data)
    for role, values in sorted({"": dataset.target, **dataset.columns}.items()):
        digest.update(role.encode())
        if values.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(values, "<f8").data)
        else:
            digest.update("\0".join(map(str, values.tolist())).encode(errors="backslashreplace"))
    return digest.hexdigest()
