"""Rows that belong together: the clusters of standard errors, and the groups of folds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitcore.data import Dataset, prepare
from fitcore.errors import InputError
from fitcore.form.arrays import Indices


def codes_of(labels: NDArray[Any]) -> Indices:
    """0, 1, … for the distinct labels."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)[1]
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels.tolist()], np.intp)


def cluster_labels(dataset: Dataset, clusters: object) -> NDArray[Any]:
    """One label for each row of the dataset, from a column's name or a vector."""
    if isinstance(clusters, str):
        return _named(dataset, clusters)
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
    if "groups" in encoding.roles and encoding.roles["groups"].name == name:
        return dataset.columns["groups"]
    for term in encoding.terms:
        if term.name == name:  # a feature's values tell its rows apart as well as its labels do
            block = dataset.matrix[:, term.indices.start : term.indices.stop]
            return np.asarray(block @ np.arange(1.0, len(term.indices) + 1.0))
    raise InputError(
        f"The model holds no column {name!r}. Fit it with groups={name!r}, or give the column's "
        "values as clusters."
    )
