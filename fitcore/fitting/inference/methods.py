"""Standard errors, tests and intervals, by a method that suits the fit."""

from dataclasses import replace
from functools import partial
from itertools import compress
from numbers import Integral
from typing import TypedDict, Unpack

import numpy as np

from fitcore.data import Dataset
from fitcore.data.roles import GROUPS, ways_of
from fitcore.errors import InputError, did_you_mean
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.inference import Unavailable
from fitcore.fitting.inference.bootstrap import bootstrap, reweighs
from fitcore.fitting.inference.estimation import estimate
from fitcore.fitting.inference.inference import Inference
from fitcore.fitting.inference.sample import (
    Sample,
    check_scatter,
    irregularity,
)
from fitcore.fitting.resampling import cluster_labels, codes_of
from fitcore.form.arrays import Indices
from fitcore.form.threads import own_threads

METHODS = {
    "iid": "the same error distribution in every row",
    "nid": "a density for each row, from neighbouring quantiles",
    "ker": "a kernel estimate of each row's density",
    "smoothed": "the density from a smoothed fit, with its own degrees of freedom",
    "model": "the loss's own model of the variance",
    "sandwich": "robust to unequal variances",
    "cluster": "robust to dependence within clusters",
    "adjusted": "robust, and corrected for uneven leverage",
    "bootstrap": "refits to resampled data",
}


_CLUSTERED = ("bootstrap", "cluster", "adjusted", "smoothed")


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
    if model.request is None and model._remembered.errors:
        return _recalled(model._remembered.errors, method, keywords)
    sample = Sample.of(model)
    assert model.request is not None
    clusters = _clusters(model.request.dataset, keywords.get("clusters"))
    if method is None or method in _CLUSTERED:
        sample = replace(sample, clusters=clusters)
    is_chosen, method = method is not None, _method(sample, method, keywords)
    if model.status != "optimal":
        raise Unavailable("The fit stopped at its time limit, short of the optimum.")
    if not sample.width:
        raise Unavailable("The model has no slopes, and absorbed effects have no errors.")
    check_scatter(sample)
    count, seed = keywords.get("replicates", 200), keywords.get("seed", 0)
    resample = partial(bootstrap, sample, count, seed, keywords.get("n_jobs"), model.backend)
    if (caveat := irregularity(model, sample)) is None:
        with own_threads():
            method, spread, scope = estimate(sample, method, resample)
    elif is_chosen and method == "bootstrap":
        spread, scope = resample(), None
        note = f"{caveat} The errors show how the fit varies, not how far it is from the truth."
        spread = spread._replace(notes=(*spread.notes, note))
    else:
        raise Unavailable(
            f"{caveat} The usual standard errors do not apply; 'bootstrap' shows how much such a "
            "fit varies."
        )

    if clusters and not sample.clusters:
        note = f"{method!r} errors ignore the clusters, and are too small if those matter."
        spread = spread._replace(notes=(*spread.notes, note))
    description = f"{method}: {METHODS[method]}"
    if sample.clusters:
        description += f", {' × '.join(f'{n:,}' for n in sample.n_clusters)} clusters"
    is_random = method == "bootstrap"
    if is_random:
        description += " with random weights" * reweighs(sample)
        description += f", {count:,} replicates, seed {seed}"
    shape, freedom = model.parameters.shape, np.array(sample.freedom)
    if scope is not None:
        freedom = np.where(np.isnan(spread.errors), np.nan, scope.freedom).reshape(shape)
    inference = Inference(
        method,
        description,
        model.parameters,
        spread.errors.reshape(shape),
        float(np.nanmax(freedom)) if np.nanmin(freedom) == np.nanmax(freedom) else freedom,
        caveat,
        spread.notes,
        spread.failed,
        () if scope is None else tuple(compress(sample.names, np.any(scope.null, axis=1).tolist())),
        tuple(sample.n_clusters),
        int(count) if is_random else None,
        int(seed) if is_random else None,
        _encoding=model.encoding,
        _n_rows=sample.n_observations,
        _scope=scope,
        _factorise=spread.covariance,
    )
    own = replace(inference, errors=inference.errors.copy())
    model._remembered.keep(own, is_default=not (is_chosen or keywords))
    return inference


def _recalled(kept: list[Inference], method: str | None, keywords: InferenceKeywords) -> Inference:
    """The errors that a model without its rows was saved with."""
    asked = {name: value for name, value in keywords.items() if name != "n_jobs"}
    for inference in reversed(kept):
        own = {"replicates": inference.replicates, "seed": inference.seed, "clusters": None}
        if method in (None, inference.method) and all(
            value is own[name] or (name != "clusters" and value == own[name])
            for name, value in asked.items()
        ):
            return inference
    raise Unavailable(
        "This model does not hold its training rows, so it has only the errors that it was saved "
        f"with ({'; '.join(each.description for each in kept)}). Fit it again for others."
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
        takers = _CLUSTERED if name == "clusters" else ("bootstrap",)
        if value is not None and method not in (None, *takers):
            raise InputError(f"{name} applies to {' or '.join(map(repr, takers))}, not {method!r}.")
        least = {"replicates": 2, "seed": 0}.get(name)
        if least is not None and not (isinstance(value, Integral) and int(value) >= least):
            raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")


def _clusters(dataset: Dataset, given: object) -> tuple[Indices, ...]:
    """For each way to cluster, the cluster of each row of positive weight."""
    if given is None:
        ways = [dataset.columns[role] for role in GROUPS if role in dataset.columns]
    else:
        ways = [cluster_labels(dataset, way) for way in ways_of(given, "clusters")]
    weights = dataset.weights
    clusters = tuple(codes_of(way if weights is None else way[weights > 0.0]) for way in ways)
    if not all(way.any() for way in clusters):
        raise Unavailable("Every row is in the same cluster, but errors need at least two.")
    return clusters


def _method(sample: Sample, method: str | None, keywords: InferenceKeywords) -> str | None:
    """The method that was asked for, if it suits the loss. None leaves the choice to the data."""
    loss, family = sample.options.loss, sample.levels[0].family
    suited: tuple[str, ...] = ("sandwich", "cluster", "adjusted", "bootstrap")
    if family.level is not None:
        suited = ("smoothed", "nid", "iid", "ker", "sandwich", "cluster", "bootstrap")
    elif sample.has_kink:
        suited = ("bootstrap",)
    elif family.is_likelihood or family.has_scale:
        suited = (*suited, "model")

    if method is None:
        return "bootstrap" if keywords.keys() - {"clusters"} or len(suited) == 1 else None
    if method not in suited:
        raise Unavailable(
            f"{method!r} errors do not apply to {loss} loss. Choose from: {', '.join(suited)}."
        )
    if method == "iid" and np.ptp(sample.weights):
        raise Unavailable(
            "'iid' errors can be far too small when rows have unequal weights. Use 'smoothed'."
        )
    if method == "cluster" and not sample.clusters:
        raise InputError(
            "'cluster' errors need clusters=, or a model that was fitted with groups=."
        )
    return method
