"""What a fit found, and what it predicts. `Model` adds all that is worked out from these."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fitcore.certify.certificate import Certificate
from fitcore.data import Dataset, Encoding, TableFile, prepare, require_aligned
from fitcore.errors import InputError
from fitcore.fitting.absorbed import ENDLESS, as_offset, require_effects
from fitcore.fitting.options import Options, Request
from fitcore.fitting.scores import DataRecord, Score
from fitcore.fitting.training import Classes, Training, check_range
from fitcore.form.arrays import Array
from fitcore.form.partitions import is_lazy, require_in_memory
from fitcore.solve.registry import backend_class, package_versions
from fitcore.solve.result import Route

if TYPE_CHECKING:
    from fitcore.fitting.inference.inference import Inference
    from fitcore.modeling.rules import RuleReport

_BEYOND_EXP = 800.0
"""Stands for infinity, which a loss would multiply by 0."""


@dataclass(slots=True)
class Remembered:
    """What has been worked out from a model's rows, and goes with it into a file or a pickle."""

    errors: list["Inference"] = field(default_factory=list)
    """What each method last gave, with the latest last, and after that any default's."""
    explained: list[float] | None = None
    data_hash: str | None = None
    has_default: bool = False

    def keep(self, inference: "Inference", *, is_default: bool) -> None:
        default = self.errors[-1:] if self.has_default else []
        named = self.errors[: len(self.errors) - len(default)]
        if is_default:
            default, self.has_default = [inference], True
        else:
            named = [*(each for each in named if each.method != inference.method), inference]
        self.errors = named + default


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """The numbers of a `Model`."""

    intercept: Any
    coef: Array
    objective: float
    status: str
    """"optimal" if proved; "within_gap" if proved as close as was asked; else "time_limit"."""
    backend: str
    certificate: Certificate
    route: Route
    options: Options
    """What was minimised, with defaults such as Huber's δ filled in."""
    encoding: Encoding
    classes: Classes | None
    """The (negative, positive) labels of a classification."""
    needs_offset: bool
    rules: tuple["RuleReport", ...]
    """Which rules bind, and their shadow prices."""
    request: Request | None = field(default=None)
    """The call that made it, with its data. A loaded or unpickled model has none."""
    gap: float = 0.0
    """How far `objective` may be above the optimum, as a share of itself."""
    redundant: tuple[str, ...] = ()
    """The features that repeat others, so that their coefficient of 0 estimates nothing."""
    effect_values: Array = field(default_factory=lambda: np.zeros(0))
    """Of every absorbed level: beyond ±1e100 if it was separated, and NaN if it had no rows."""
    is_ordered: bool = False
    """Whether `predict` sorts each row's quantiles, which may cross beyond the training rows."""
    _remembered: Remembered = field(default_factory=Remembered, init=False)

    @property
    def selected(self) -> tuple[str, ...]:
        """The features in use: those kept, and those with a coefficient other than 0."""
        kept, terms = self.encoding.terms_named(self.options.keep, "keep"), self.encoding.terms
        used = (
            k for k, term in enumerate(terms) if k in kept or self.coef[..., term.indices].any()
        )
        return tuple(terms[index].name for index in used)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self.encoding.feature_names

    @property
    def parameters(self) -> Array:
        """The intercept, if there is one, and then the coefficients."""
        if not self.encoding.intercept:
            return self.coef
        return np.concatenate((np.asarray(self.intercept)[..., None], self.coef), axis=-1)

    @cached_property
    def effects(self) -> dict[str, dict[Any, Any]]:
        """For each absorbed factor, each level's effect: a number, or one for each quantile."""
        found = {}
        values = iter(self.effect_values.T if self.coef.ndim > 1 else self.effect_values.tolist())
        is_estimated = iter((np.abs(np.atleast_2d(self.effect_values)[0]) < ENDLESS).tolist())
        for factor in self.encoding.absorbed:
            levels = zip(factor.levels, values, is_estimated, strict=False)
            found[factor.source.name] = {
                level: value for level, value, is_real in levels if is_real
            }
        return found

    @property
    def _columns(self) -> Array:
        """The value of every column of the design, effects too, with a row for each quantile."""
        effects = np.nan_to_num(self.effect_values, posinf=_BEYOND_EXP, neginf=-_BEYOND_EXP)
        effects = np.where(np.abs(effects) > ENDLESS, np.sign(effects) * _BEYOND_EXP / 2, effects)
        parameters = np.atleast_2d(self.parameters)
        return np.hstack((parameters, effects.reshape(len(parameters), -1)))

    @property
    def levels(self) -> list[Options]:
        """The options of each quantile in a list of them, or else just the options."""
        return self.options.levels

    def predict(
        self, X: object, *, offset: ArrayLike | None = None, unseen: str = "error"
    ) -> NDArray[Any]:
        """Labels for a classification, and otherwise the score through the inverse of the link.

        Columns are matched by name, an array's by position. A list of quantiles gives a column
        for each level. A Dask collection gives a lazy one. Only the columns that the model uses are
        needed. `unseen="reference"` treats a new level of a category as its baseline.
        """
        if is_lazy(X):
            return self._lazily(FittedModel.response, X, offset, unseen)
        return self.response(self.decision_function(X, offset=offset, unseen=unseen))

    def predict_proba(
        self, X: object, *, offset: ArrayLike | None = None, unseen: str = "error"
    ) -> Array:
        """Under logistic loss, the probabilities of `classes`: shape (rows, 2)."""
        if not self.has_probabilities:
            raise InputError(f"Probabilities need loss='logistic', not {self.options.loss!r}.")
        if is_lazy(X):
            return self._lazily(FittedModel.probabilities, X, offset, unseen)
        return self.probabilities(self.decision_function(X, offset=offset, unseen=unseen))

    def decision_function(
        self, X: object, *, offset: ArrayLike | None = None, unseen: str = "error"
    ) -> Array:
        """intercept + X·coef + offset, before it becomes a label or a count."""
        if is_lazy(X):
            return self._lazily(lambda _, scores: scores, X, offset, unseen)
        return self.linear_scores(self.encode(X, offset=offset, unseen=unseen, only_used=True))

    def score(
        self, X: object, y: object = None, *, offset: ArrayLike | None = None, unseen: str = "error"
    ) -> Score:
        """The loss, and the right labels, on other rows. By default `y` is the table's own."""
        require_in_memory("score", X)
        return self._score(
            self.encode(X, y, with_target=True, offset=offset, unseen=unseen, only_used=True)
        )

    @cached_property
    def train(self) -> Score | None:
        """The score on the training rows."""
        return None if self.request is None else self._score(self.request.dataset)

    @cached_property
    def test(self) -> Score | None:
        """The score on the rows that `train_rows` held out, if any."""
        held_out = None if self.request is None else self.request.dataset.held_out
        return None if held_out is None else self._score(held_out)

    @cached_property
    def data(self) -> DataRecord | None:
        """How many rows it was fitted to, and their weights and clusters."""
        if self.request is None:
            return None
        return DataRecord.of(Training.of(self.request.dataset, self.classes))

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that made the fit."""
        solver = backend_class(self.backend.partition(":")[0]).packages
        return dict(package_versions(("fitcore", "numpy", "scipy", *solver)))

    def encode(
        self,
        X: object,
        y: object = None,
        *,
        with_target: bool = False,
        offset: ArrayLike | None = None,
        missing: str = "error",
        unseen: str = "error",
        only_used: bool = False,
    ) -> Dataset:
        """New rows, encoded as in training. `only_used` skips what no coefficient needs."""
        require_aligned({"X": X, "y": y, "offset": offset})
        if with_target and isinstance(X, TableFile) and (y is None or isinstance(y, str)):
            y = X.table.vectors.get(y or X.target or "", y)  # as beside a sparse matrix
        wants_offset = self.needs_offset and offset is None
        if wants_offset and "offset" not in self.encoding.roles:
            raise InputError("The model was fitted with an offset, so give offset= for these rows.")
        dataset = self.encoding.apply(
            X,
            missing=missing,
            unseen=unseen,
            needed=np.atleast_2d(self.coef).any(axis=0) if only_used else None,
            target=with_target and y is None,
            columns=["offset"] * wants_offset,
        )
        if y is not None or offset is not None:
            given = _vectors(X, dataset.matrix.shape[0], y, offset)
            dataset.columns = {**dataset.columns, **given.columns}
            dataset.target = dataset.target if y is None else given.target
        return dataset

    def linear_scores(self, dataset: Dataset) -> Array:
        """`decision_function` for rows that are already encoded."""
        scores = (dataset.matrix @ self.coef.T + self.intercept).T
        if dataset.effects is not None:
            scores = scores + as_offset(dataset, self.effect_values)
        return np.asarray(scores + dataset.columns.get("offset", 0.0)).T

    def response(self, scores: Array) -> NDArray[Any]:
        """What `predict` makes of linear scores."""
        if self.classes is not None:
            return self.classes.labels(scores)
        if self.is_ordered:
            scores = np.sort(scores, axis=-1)[..., np.argsort(np.argsort(self.options.quantile))]
        return self.options.family.mean(scores)

    @property
    def has_probabilities(self) -> bool:
        """Whether it is a classification whose scores are log-odds."""
        return self.classes is not None and self.options.family.link == "logit"

    def probabilities(self, scores: Array) -> Array:
        """What `predict_proba` makes of linear scores."""
        return self.options.family.mean(np.column_stack((-scores, scores)))

    def _lazily(
        self, finish: Callable[..., Any], X: object, offset: object, unseen: str
    ) -> NDArray[Any]:
        """`finish(model, scores)` for each partition."""

        model = replace(self, request=None)

        def predict(part: object, offset: ArrayLike | None) -> Any:
            return finish(model, model.decision_function(part, offset=offset, unseen=unseen))

        nothing = finish(model, np.empty((0, *self.coef.shape[:-1])))
        names = self.classes if finish is FittedModel.probabilities else self.options.quantile
        return cast(NDArray[Any], _by_partition(predict, nothing, names, X, offset))

    def record(self) -> dict[str, Any]:
        """What was found, as the plain values that files and reports share."""
        return {
            "status": self.status,
            "backend": self.backend,
            "objective": self.objective,
            "gap": self.gap,
            "intercept": np.asarray(self.intercept).tolist(),
            "coefficients": dict(zip(self.feature_names, self.coef.T.tolist(), strict=True)),
            **({"effects": self._effects_record()} if self.encoding.absorbed else {}),
            "classes": self.classes and self.classes._asdict(),
            "redundant": self.redundant,
            "data": self.data and asdict(self.data),
            "rules": [asdict(rule) for rule in self.rules],
            "train": self.train and asdict(self.train),
            "test": self.test and asdict(self.test),
            "certificate": self.certificate.record(),
            "route": self.route.record(),
        }

    def _effects_record(self) -> dict[str, list[Any]]:
        """By factor, in the order of its levels."""
        ends = np.cumsum([len(factor.levels) for factor in self.encoding.absorbed])
        pairs = zip(self.encoding.absorbed, np.split(self.effect_values.T, ends[:-1]), strict=True)
        return {factor.source.name: values.tolist() for factor, values in pairs}

    def _score(self, dataset: Dataset) -> Score:
        rows = Training.of(dataset, self.classes)
        if self.classes is None:
            check_range(dataset, self.options)
        if dataset.effects is not None:
            require_effects(rows.dataset, ~np.isnan(np.atleast_2d(self.effect_values)[0]))
        return Score.of(rows, self.levels, self._columns)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the scores, but never the training data."""
        derived = {name: getattr(self, name) for name in ("train", "test", "data", "versions")}
        return vars(self) | derived | {"request": None}

    def __repr__(self) -> str:
        return (
            f"<Model: {self.options.loss} loss, {self.coef.shape[-1]} features, "
            f"objective {self.objective:.6g}, {self.status} on {self.backend}>"
        )


def _vectors(X: object, n_rows: int, y: object, offset: object) -> Dataset:
    """The target and the offset alone. Each is a vector, or text that refers to the table."""
    columns = {"offset": offset}
    if isinstance(y, str) and "~" in y:
        return prepare(X, y.partition("~")[0] + "~ 1", columns=columns)
    if isinstance(y, str) or isinstance(offset, str):
        return prepare(X, y, features=[], columns=columns)
    return prepare(np.empty((n_rows, 0)), y, columns=columns)


def _by_partition(
    on_rows: Callable[..., Any], nothing: Any, names: Any, X: Any, offset: object
) -> Any:
    """`on_rows(part, offset)` for each partition of X. `nothing` is its result for no rows.

    An array gives an array. A frame gives a series with its index, or a frame if each row has
    several values, which `names` names.
    """
    from fitcore.data.partitioned.sources import aligned, by_rows

    if hasattr(X, "partition_reader"):
        raise InputError("Predict a folder of files with `fitcore predict`, or as a Dask frame.")

    def predict(part: Any, offset: Any = None) -> Any:
        return on_rows(part, offset) if len(part) else nothing

    if hasattr(X, "chunks"):
        return _for_array(predict, nothing, by_rows(X), offset)

    import pandas as pd

    def labelled(values: Any, index: Any) -> Any:
        if values.ndim == 1:
            return pd.Series(values, index, name="prediction")
        return pd.DataFrame(values, index, names)

    def predict_frame(part: Any, offset: Any = None) -> Any:
        return labelled(predict(part, offset), part.index)

    beside = [] if offset is None else [aligned(offset, X, "offset")]
    return X.map_partitions(predict_frame, *beside, meta=labelled(nothing, X._meta.index))


def _for_array(predict: Callable[..., Any], nothing: Any, X: Any, offset: object) -> Any:
    from dask.array.blockwise import blockwise

    from fitcore.data.partitioned.sources import aligned

    beside = [] if offset is None else [aligned(offset, X, "offset"), "i"]
    return blockwise(  # type: ignore[no-untyped-call]
        predict,
        "ik"[: nothing.ndim],
        *(X, "ij", *beside),
        new_axes=dict(zip("k", nothing.shape[1:], strict=False)),
        concatenate=True,
        align_arrays=False,
        meta=nothing,
    )
