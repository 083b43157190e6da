"""The clock that time limits run on, and giving up before a step that would overrun one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from math import inf
from time import monotonic, perf_counter

import numpy as np

from fitcore.form.arrays import Array

_GRACE = 0.4
"""How far past the deadline a step that cannot be interrupted may be expected to end."""
_LEAST_OPERATIONS_TO_CHECK = 1e8

_deadline: ContextVar[float] = ContextVar("deadline", default=inf)
_loading_seconds = 0.0
_loading_starts: list[float] = []


class OutOfTime(Exception):
    """The deadline passed. `x` is the best point so far, in the catcher's variables."""

    def __init__(self, x: Array | None) -> None:
        self.x = x


@contextmanager
def on_timeout(
    *, restore: Callable[[Array], Array] | None = None, fall_back_on: Array | None = None
) -> Iterator[None]:
    """Put the best point of an inner problem in the caller's variables, or replace it."""
    try:
        yield
    except OutOfTime as stop:
        stop.x = fall_back_on if restore is None or stop.x is None else restore(stop.x)
        raise


def now() -> float:
    """Seconds, not counting those that went to loading code."""
    return monotonic() - _loading_seconds


@contextmanager
def loading() -> Iterator[None]:
    """Stop the clock for an import or a compilation."""
    _loading_starts.append(began := now())
    try:
        yield
    finally:
        _loading_starts.remove(began)
        set_loading_seconds(monotonic() - began)


def is_loading() -> bool:
    return bool(_loading_starts)


def loading_seconds() -> float:
    return _loading_seconds


def set_loading_seconds(seconds: float) -> None:
    """A child process sets its parent's, so that their clocks agree."""
    global _loading_seconds
    _loading_seconds = max(_loading_seconds, seconds)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Make a deadline known to `has_time`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def has_time(operations: float) -> bool:
    """Whether so many floating-point operations of BLAS would end in time."""
    if operations <= _LEAST_OPERATIONS_TO_CHECK or (deadline := _deadline.get()) == inf:
        return True
    return now() + operations / _operations_per_second() <= deadline + _GRACE


def require_time(operations: float) -> None:
    if not has_time(operations):
        raise OutOfTime(None)


def has_deadline() -> bool:
    return _deadline.get() < inf


def require_time_left() -> None:
    if now() > _deadline.get():
        raise OutOfTime(None)


def require_time_to_repeat(step: Callable[[], object], times: float) -> None:
    """For work that BLAS says nothing of: if there is a deadline, time a small share of it."""
    if (deadline := _deadline.get()) == inf:
        return
    began = now()
    step()
    if now() + times * (now() - began) > deadline + _GRACE:
        raise OutOfTime(None)


@cache
def _operations_per_second() -> float:
    size, seconds = 256, inf
    matrix = np.ones((size, size))
    for _ in range(3):
        began = perf_counter()
        matrix @ matrix
        seconds = min(seconds, perf_counter() - began)
    return 2.0 * size**3 / seconds
