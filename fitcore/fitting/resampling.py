"""What the bootstrap and cross-validation share: groups of rows, and workers for the refits."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fitcore.data import Dataset, prepare, require_aligned
from fitcore.data.roles import GROUPS
from fitcore.errors import InputError
from fitcore.files import working_folder
from fitcore.form.arrays import Indices, distinct
from fitcore.form.design import Design
from fitcore.leftovers import workers_killed_with_us
from fitcore.solve.registry import load_backend

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# Below this a fit is mostly Python, and threads would only queue for the interpreter.
_FEWEST_CELLS_FOR_THREADS = 100_000


def codes_of(labels: NDArray[Any]) -> Indices:
    """0, 1, … for the distinct labels."""
    if labels.dtype != object:
        return distinct(labels)[1]
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels.tolist()], np.intp)


def cluster_labels(dataset: Dataset, clusters: object) -> NDArray[Any]:
    """One label for each row of the dataset, from a column's name or a vector."""
    if isinstance(clusters, str):
        return _named(dataset, clusters)
    require_aligned({"clusters": clusters}, dataset.index)
    n_used, dropped = dataset.matrix.shape[0], dataset.dropped
    n_kept = n_used + (dataset.held_out.matrix.shape[0] if dataset.held_out else 0)
    n_given = n_kept + (dropped.count if dropped else 0)
    labels = np.asarray(clusters, None if hasattr(clusters, "dtype") else object)
    if labels.shape[:1] not in ((n_given,), (n_used,)):
        raise InputError(
            f"clusters must have a label for each of the {n_given:,} rows, "
            f"but its shape is {labels.shape}."
        )
    if dropped and len(labels) == n_given:
        labels = labels[dropped.kept]
    checked = prepare(np.empty((n_used, 0)), columns={"clusters": labels[:n_used]})
    return checked.columns["clusters"]


def _named(dataset: Dataset, name: str) -> NDArray[Any]:
    encoding = dataset.encoding
    for role in GROUPS:
        if role in encoding.roles and encoding.roles[role].name == name:
            return dataset.columns[role]
    for term in encoding.terms:
        if term.name == name:  # a feature's values tell its rows apart as well as its labels do
            block = dataset.matrix[:, term.indices.start : term.indices.stop]
            return np.asarray(block @ np.arange(1.0, len(term.indices) + 1.0))
    raise InputError(
        f"The model holds no column {name!r}. Fit it with groups={name!r}, or give the column's "
        "values as clusters."
    )


def threads_pay(design: Design, backend: str) -> bool:
    abilities = load_backend(backend).abilities
    return abilities.threads and design.n_entries >= _FEWEST_CELLS_FOR_THREADS


def on_workers(
    work: Callable[[Task], Outcome], tasks: Iterable[Task], n_jobs: int | None, *, threads: bool
) -> Iterator[Outcome]:
    """Each task's outcome, in order. With no `n_jobs` and no joblib setting, `threads` decides.

    They go through joblib, so that `joblib.parallel_config` can send them anywhere.
    """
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
