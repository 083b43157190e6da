"""Standard errors, tests and intervals, by a method that suits the fit."""

from math import inf
from numbers import Integral
from typing import TypedDict, Unpack

import numpy as np

from fitcore.data import Dataset
from fitcore.data.table import listing
from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.inference.analytic import by_formula
from fitcore.fitting.inference.bootstrap import bootstrap
from fitcore.fitting.inference.inference import Inference
from fitcore.fitting.inference.sample import (
    Sample,
    Unavailable,
    check_rank,
    check_scatter,
    irregularity,
    lonely_columns,
    lonely_note,
)
from fitcore.fitting.resampling import cluster_labels, codes_of, threads_pay
from fitcore.form.arrays import Indices

METHODS = {
    "iid": "the same error distribution in every row",
    "nid": "a density for each row, from neighbouring quantiles",
    "ker": "a kernel estimate of each row's density",
    "model": "the loss's own model of the variance",
    "sandwich": "robust to unequal variances",
    "cluster": "robust to dependence within clusters",
    "bootstrap": "refits to resampled data",
}


class InferenceKeywords(TypedDict, total=False):
    """What `Model.inference` takes beside the method. It describes them."""

    clusters: object
    replicates: int
    seed: int
    n_jobs: int | None


def infer(
    model: FittedModel, method: str | None, **keywords: Unpack[InferenceKeywords]
) -> Inference:
    check_arguments(method, keywords)
    sample = Sample.of(model)
    assert model.request is not None
    clusters = _clusters(model.request.dataset, keywords.get("clusters"))
    is_chosen, method = method is not None, _method(sample, method, clusters, keywords)
    if model.status != "optimal":
        raise Unavailable("The fit stopped at its time limit, short of the optimum.")
    check_scatter(sample)
    caveat = irregularity(model, sample)
    if caveat is None:
        check_rank(sample)
    elif not (is_chosen and method == "bootstrap"):
        raise Unavailable(
            f"{caveat} The usual standard errors do not apply; 'bootstrap' shows how much such a "
            "fit varies."
        )

    design = sample.training.design
    description = f"{method}: {METHODS[method]}"
    freedom = inf if model.options.family.is_likelihood else design.n_rows - design.width
    if method not in ("cluster", "bootstrap"):
        clusters = None
    if clusters is not None:
        freedom = int(clusters.max())
        description += f", {freedom + 1:,} clusters"
    lonely = () if method in ("model", "iid") else lonely_columns(sample, clusters)
    if method == "bootstrap":
        count, seed = keywords.get("replicates", 200), keywords.get("seed", 0)
        description += f", {count:,} replicates, seed {seed}"
        n_jobs, threads = keywords.get("n_jobs"), threads_pay(design, model.backend)
        spread = bootstrap(sample, clusters, count, seed, n_jobs, threads=threads)
    else:
        spread = by_formula(sample, method, clusters, 0 if clusters is None else len(lonely))

    notes = spread.notes + lonely_note([sample.names[k] for k in lonely], clusters)
    if caveat is not None:
        notes += (
            f"{caveat} The errors show how the fit varies, not how far it is from the truth.",
        )
    elif (flat := np.flatnonzero(~(spread.errors > 0.0).all(axis=0))).size:
        raise Unavailable(
            f"{method!r} finds no scatter at all for {listing([sample.names[k] for k in flat])}: "
            "the rows or clusters that decide it are tied, or are fitted perfectly."
        )
    return Inference(
        method,
        description,
        model.parameters,
        spread.errors.reshape(model.parameters.shape),
        freedom,
        caveat,
        notes,
        spread.failed,
        _encoding=model.encoding,
        _n_rows=design.n_rows if clusters is None else None,
        _factorise=spread.covariance,
    )


def check_arguments(method: object, keywords: InferenceKeywords) -> None:
    if method is not None and not (isinstance(method, str) and method in METHODS):
        raise InputError(
            f"There is no method {method!r} for standard errors."
            f"{did_you_mean(str(method), METHODS)} Choose from: {', '.join(METHODS)}."
        )
    known = InferenceKeywords.__annotations__
    for name, value in keywords.items():
        if name not in known:
            hint = did_you_mean(name, known) or f" Choose from: {', '.join(known)}."
            raise InputError(f"There is no keyword {name!r}.{hint}")
        takers = ("bootstrap", "cluster") if name == "clusters" else ("bootstrap",)
        if value is not None and method not in (None, *takers):
            raise InputError(f"{name} applies to {' or '.join(map(repr, takers))}, not {method!r}.")
        least = {"replicates": 2, "seed": 0}.get(name)
        if least is not None and not (isinstance(value, Integral) and int(value) >= least):
            raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")


def _clusters(dataset: Dataset, given: object) -> Indices | None:
    """The cluster of each row of positive weight."""
    labels = dataset.columns.get("groups") if given is None else cluster_labels(dataset, given)
    if labels is None:
        return None
    weights = dataset.columns.get("weights")
    clusters = codes_of(labels if weights is None else labels[weights > 0.0])
    if not clusters.any():
        raise Unavailable("Every row is in the same cluster, but errors need at least two.")
    return clusters


def _method(
    sample: Sample, method: str | None, clusters: Indices | None, keywords: InferenceKeywords
) -> str:
    """The method that was asked for, if it suits the loss, or else the default."""
    loss, family = sample.options.loss, sample.levels[0].family
    suited: tuple[str, ...] = ("sandwich", "cluster", "bootstrap")
    if family.level is not None:
        suited = ("nid", "iid", "ker", *suited)
    elif any(block.loss.is_kinked for block in sample.training.loss_rows(family)):
        suited = ("bootstrap",)
    elif family.is_likelihood or family.has_scale:
        suited = (*suited, "model")

    if method is None:
        if keywords.keys() - {"clusters"}:
            return "bootstrap"
        return "cluster" if clusters is not None and "cluster" in suited else suited[0]
    if method not in suited:
        raise Unavailable(
            f"{method!r} errors do not apply to {loss} loss. Choose from: {', '.join(suited)}."
        )
    weights = sample.training.weights
    if method == "iid" and weights is not None and weights.min() < weights.max():
        raise Unavailable(
            "'iid' errors can be far too small when rows have unequal weights. Use 'nid' or 'ker'."
        )
    if method == "cluster" and clusters is None:
        raise InputError(
            "'cluster' errors need clusters=, or a model that was fitted with groups=."
        )
    return method
