"""Independent refits through joblib, so that `joblib.parallel_config` can send them anywhere."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import TypeVar

from fitcore.errors import InputError
from fitcore.files import working_folder
from fitcore.form.design import Design
from fitcore.leftovers import workers_killed_with_us

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# Below this a fit is mostly Python, and threads would only queue for the interpreter.
_FEWEST_CELLS_FOR_THREADS = 100_000


def threads_pay(design: Design, backend: str) -> bool:
    """Only the native backend is known to be safe in threads, and to release the interpreter."""
    return backend == "native" and design.matrix.size >= _FEWEST_CELLS_FOR_THREADS


def on_workers(
    work: Callable[[Task], Outcome], tasks: Iterable[Task], n_jobs: int | None, *, threads: bool
) -> Iterator[Outcome]:
    """Each task's outcome, in order. With no `n_jobs` and no joblib setting, `threads` decides."""
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise InputError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    backend, configured = get_active_backend()
    if n_jobs is None and configured is None and threads and not backend.nesting_level:
        n_jobs = -1
    if not (threads or working_folder()):  # without that folder, joblib cannot start a process
        n_jobs = 1
    return_as = "generator" if backend.supports_return_generator else "list"
    workers = Parallel(n_jobs, prefer="threads" if threads else None, return_as=return_as)
    outcomes = workers(map(delayed(work), tasks))
    with workers_killed_with_us():
        yield from outcomes
