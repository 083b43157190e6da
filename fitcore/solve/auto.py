"""Which backends `auto` tries, and in what order. No other shared code names one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from fitcore.form.arrays import is_dense
from fitcore.form.block import Block
from fitcore.form.form import Form

AUTO = "auto"
ALIASES = {"cbc": "pulp"}
HELPER = "highs"
"""Solves the many small problems around another solver's work. It starts at once, in process."""
FOR_INTEGERS = (AUTO, "scip", "highs", "pulp", "cvxpy")

_is_one_off: ContextVar[bool] = ContextVar("is_one_off", default=False)

# HiGHS solves this much before numba has loaded, let alone compiled on its first run.
_MOST_CELLS_FOR_ONE_OFF = 100_000
_MOST_COLUMNS_FOR_ONE_OFF = 50  # of any length, since the reductions leave it only a few rows
_MOST_COLUMNS_IN_A_PROGRAM = 5000  # with more, the walk to a vertex costs too much
_FEW_ROWS = 50
_MOST_FILL = 0.05


@contextmanager
def one_off() -> Iterator[None]:
    """Tell `auto` that this process makes one fit and ends, so that start-up time counts."""
    token = _is_one_off.set(True)
    try:
        yield
    finally:
        _is_one_off.reset(token)


def candidates(backend: str, form: Form, *, reduce: bool) -> list[str]:
    """The backends to try in turn. A named backend stands alone."""
    if backend != AUTO:
        return [backend]
    if form.has_integers:
        return ["highs", "scip"] if form.is_linear else ["scip", "highs"]
    is_narrow = reduce and form.n_variables <= _MOST_COLUMNS_FOR_ONE_OFF
    is_small = form.n_rows * form.n_variables <= _MOST_CELLS_FOR_ONE_OFF
    if _is_one_off.get() and (is_narrow or is_small):
        return ["highs", "native", "cvxpy"]
    general = ["highs", "cvxpy"] if form.is_linear else ["cvxpy", "highs"]
    if form.is_linear and _n_unpenalised(form) > _MOST_COLUMNS_IN_A_PROGRAM and _is_program(form):
        return [*general, "native"]
    return ["native", *general]


def _n_unpenalised(form: Form) -> int:
    """No working set will thin these."""
    return int(form.penalty.is_absent.sum())


def _is_program(form: Form) -> bool:
    """Whether it is only sparse constraints, which suit a simplex method and its presolve."""
    long = [block for block in form.blocks if block.n_rows >= _FEW_ROWS]
    return bool(long) and all(b.loss.is_constraint and _is_mostly_zeros(b) for b in long)


def _is_mostly_zeros(block: Block) -> bool:
    matrix = block.sample(_FEW_ROWS).design.matrix
    return not is_dense(matrix) or np.count_nonzero(matrix) <= _MOST_FILL * matrix.size
