"""Using the cores: BLAS on one thread, and the pieces of a long table on several.

Most of a fit's products take microseconds. BLAS would still split them, and its threads wait for
each other by spinning, so on a busy machine each product can take a thousand times longer. Threads
that take whole pieces wait without spinning, and share out the work between the products too.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 8
"""Passes over a table are bound by memory, which more threads than this only fight over."""
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class _Cores:
    """BLAS has one setting a process: the first fit to start saves it, the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.fits = self.busy_helpers = 0
        self.allowed = 1
        self.blas_threads: list[int] = []
        self.pool = ThreadPoolExecutor(_MOST_THREADS - 1, "fitcore")

    def restore(self) -> None:
        for library, count in zip(_blas_libraries(), self.blas_threads, strict=False):
            if count > 1:
                library.set_num_threads(count)
        self.blas_threads, self.allowed = [], 1


_cores = _Cores()


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, nor their fits."""
    global _cores
    if _cores.blas_threads:
        _cores.restore()
    _cores = _Cores()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _usable_cores() -> int:
    """What a BLAS would be allowed, for when threadpoolctl sees none, as with Apple's."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    # OpenMP takes a list, with a number for each level of nesting.
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_VARIABLES)
    return min([cores, *(int(text) for text in settings if text.isdecimal() and int(text))])


@contextmanager
def own_threads() -> Iterator[None]:
    """Take over as many threads as BLAS is allowed, for `in_parallel`."""
    cores = _cores
    with cores.lock:
        if not cores.fits:
            cores.blas_threads = [library.get_num_threads() for library in _blas_libraries()]
            cores.allowed = max(cores.blas_threads, default=0) or _usable_cores()
            for library, count in zip(_blas_libraries(), cores.blas_threads, strict=True):
                if count > 1:
                    library.set_num_threads(1)
        cores.fits += 1
    try:
        yield
    finally:
        with cores.lock:
            cores.fits -= 1
            if not cores.fits:
                cores.restore()


def spare_threads() -> int:
    """How many threads `in_parallel` may use besides the caller's."""
    return max(min(_cores.allowed, _MOST_THREADS) - 1 - _cores.busy_helpers, 0)


def in_parallel(
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    on_failure: Callable[[], None] = lambda: None,
) -> list[Outcome]:
    """`function` of each item, in order. With no thread to spare, the caller does it all.

    `on_failure` may be called from any thread, and more than once, to cut short the items in hand.
    """
    outcomes: dict[int, Outcome] = {}
    waiting = iter(range(len(items)))

    def work() -> None:
        for index in waiting:
            outcomes[index] = function(items[index])

    def cancel() -> None:
        deque(waiting, maxlen=0)  # leave the other threads nothing more to do
        on_failure()

    def help_out() -> None:
        try:
            work()
        except BaseException:
            cancel()
            raise
        finally:
            with cores.lock:
                cores.busy_helpers -= 1

    cores = _cores
    with cores.lock:
        count = min(spare_threads(), len(items) - 1)
        cores.busy_helpers += count
    helpers = [cores.pool.submit(help_out) for _ in range(count)]
    try:
        work()
        for helper in helpers:
            helper.result()
    except BaseException:
        cancel()
        wait(helpers)
        raise
    return [outcomes[index] for index in range(len(items))]
