"""Which method suits which fit."""

from math import inf
from numbers import Integral
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np

from fitcore.data import Dataset
from fitcore.data.table import listing
from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.inference.bootstrap import Spread, bootstrap
from fitcore.fitting.inference.inference import Inference
from fitcore.fitting.inference.quantile import QUANTILE_LOSSES, quantile_errors
from fitcore.fitting.inference.sample import Sample, Unavailable
from fitcore.fitting.inference.smooth import LIKELIHOODS, smooth_errors
from fitcore.fitting.inference.validity import (
    check_rank,
    check_scatter,
    irregularity,
    lonely_columns,
)
from fitcore.fitting.resampling.groups import cluster_labels, codes_of
from fitcore.fitting.resampling.workers import threads_pay
from fitcore.form.arrays import Indices

if TYPE_CHECKING:
    from fitcore.fitting.model import Model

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


def infer(model: "Model", method: str | None, **keywords: Unpack[InferenceKeywords]) -> Inference:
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
    freedom = inf if model.options.loss in LIKELIHOODS else design.n_rows - design.width
    if method not in ("cluster", "bootstrap"):
        clusters = None
    if clusters is not None:
        freedom = int(clusters.max())
        description += f", {freedom + 1:,} clusters"
    if method == "bootstrap":
        count, seed = keywords.get("replicates", 200), keywords.get("seed", 0)
        description += f", {count:,} replicates, seed {seed}"
        n_jobs, threads = keywords.get("n_jobs"), threads_pay(design, model.backend)
        spread = bootstrap(sample, clusters, count, seed, n_jobs, threads=threads)
    elif model.options.loss in QUANTILE_LOSSES:
        errors = [quantile_errors(sample, k, method, clusters) for k in range(len(sample.levels))]
        spread = Spread(np.array(errors), 0, ())
    else:
        spread = Spread(smooth_errors(sample, method, clusters)[None], 0, ())

    notes = spread.notes
    if method not in ("model", "iid"):
        notes += lonely_columns(sample, clusters)
    if caveat is not None:
        notes += (
            f"{caveat} The errors show how the fit varies, not how far it is from the truth.",
        )
    elif (flat := np.flatnonzero(~(spread.errors > 0.0).all(axis=0))).size:
        raise Unavailable(
            f"{method!r} finds no scatter at all for {listing([sample.names[k] for k in flat])}: "
            "the rows or clusters that decide it are tied, or are fitted perfectly."
        )
    estimates = model.parameters
    shaped = spread.errors.reshape(estimates.shape)
    return Inference(method, description, estimates, shaped, freedom, caveat, notes, spread.failed)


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
    loss = sample.options.loss
    suited: tuple[str, ...] = ("sandwich", "cluster", "bootstrap")
    if loss in QUANTILE_LOSSES:
        suited = ("nid", "iid", "ker", *suited)
    elif loss in ("squared", "huber", *LIKELIHOODS):
        suited = (*suited, "model")
    elif sample.training.loss_rows(sample.options)[0].loss.is_kinked:
        suited = ("bootstrap",)

    if method is None:
        if keywords.keys() - {"clusters"}:
            return "bootstrap"
        return "cluster" if clusters is not None and "cluster" in suited else suited[0]
    if method not in suited:
        raise Unavailable(
            f"{method!r} errors do not apply to {loss} loss. Choose from: {', '.join(suited)}."
        )
    if method == "cluster" and clusters is None:
        raise InputError(
            "'cluster' errors need clusters=, or a model that was fitted with groups=."
        )
    return method
