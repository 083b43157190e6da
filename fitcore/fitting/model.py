"""A fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fitcore.certify.certificate import Certificate
from fitcore.data import Dataset, Encoding, prepare
from fitcore.errors import InputError, warn
from fitcore.files import FilePath
from fitcore.fitting.formulation import Classes, Training
from fitcore.fitting.options import Options, Request
from fitcore.fitting.scores import Score, count_correct, mean_losses
from fitcore.fitting.subset import selected_features
from fitcore.form.arrays import Array
from fitcore.form.partitions import is_lazy, require_in_memory
from fitcore.solve import Route
from fitcore.solve.registry import backend_class, package_versions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fitcore.fitting.inference import Inference, InferenceKeywords
    from fitcore.fitting.summary import Summary
    from fitcore.modeling.rules import RuleReport


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A linear model, and the proof that it is the best one.

    With a list of quantiles, `intercept` has an entry and `coef` a row for each level, and
    `objective` is the sum over the levels.
    """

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

    @property
    def selected(self) -> tuple[str, ...]:
        """The features in use: those kept, and those with a coefficient other than 0."""
        return selected_features(self.encoding, self.coef, self.options.keep)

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

    @property
    def levels(self) -> list[Options]:
        """The options of each quantile in a list of them, or else just the options."""
        return self.options.levels

    def predict(self, X: object, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Labels for a classification, expected counts for Poisson loss, and otherwise values.

        Columns are matched by name, an array's by position. A list of quantiles gives a column
        for each level. A Dask collection gives a lazy one.
        """
        if is_lazy(X):
            return self._lazily(Model.predict, X, offset)
        return self.response(self.decision_function(X, offset=offset))

    def predict_proba(self, X: object, *, offset: ArrayLike | None = None) -> Array:
        """Under logistic loss, the probabilities of `classes`: shape (rows, 2)."""
        if self.options.loss != "logistic":
            raise InputError(f"Probabilities need loss='logistic', not {self.options.loss!r}.")
        if is_lazy(X):
            return self._lazily(Model.predict_proba, X, offset)
        return probabilities(self.decision_function(X, offset=offset))

    def decision_function(self, X: object, *, offset: ArrayLike | None = None) -> Array:
        """intercept + X·coef + offset, before it becomes a label or a count."""
        if is_lazy(X):
            return self._lazily(Model.decision_function, X, offset)
        return self.linear_scores(self.encode(X, offset=offset))

    def score(self, X: object, y: object = None, *, offset: ArrayLike | None = None) -> Score:
        """The loss, and the right labels, on other rows. A table may hold its own target."""
        require_in_memory("score", X)
        return self._score(self.encode(X, y, with_target=True, offset=offset))

    def summary(
        self,
        se: str | bool | None = None,
        *,
        level: float = 0.95,
        **keywords: Unpack["InferenceKeywords"],
    ) -> "Summary":
        """The coefficient table and the record of the fit, to print or export.

        `se` adds standard errors, tests and intervals: a method of `inference`, or True for the
        default. Where they are not valid, the summary says why.
        """
        from fitcore.fitting.summary import summarise

        return summarise(self, se, level, **keywords)

    def inference(
        self, method: str | None = None, **keywords: Unpack["InferenceKeywords"]
    ) -> "Inference":
        """Standard errors with their tests and intervals, or an `InputError` that says why not.

        Args:
            method: "nid" (the default), "iid" or "ker" for a quantile; "sandwich" (the default)
                or "model" for a smooth loss; "cluster" (the default if there are clusters) for
                either; "bootstrap" for any fit.
            clusters: A label for each row, or a column's name. The default is the fit's `groups`.
            replicates, seed: Of the bootstrap. The defaults are 200 and 0.
            n_jobs: How many workers joblib gives the bootstrap. It does not change the result.
        """
        from fitcore.fitting.inference import infer

        inference = infer(self, method, **keywords)
        for note in inference.notes:
            warn(note)
        return inference

    def standard_errors(
        self, method: str | None = None, **keywords: Unpack["InferenceKeywords"]
    ) -> Array:
        """The standard error of each of `parameters`, intercept first. See `inference`."""
        return self.inference(method, **keywords).errors

    def confidence_intervals(
        self,
        method: str | None = None,
        *,
        level: float = 0.95,
        **keywords: Unpack["InferenceKeywords"],
    ) -> Array:
        """(lower, upper) for each of `parameters`, intercept first. See `inference`."""
        return self.inference(method, **keywords).intervals(level)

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
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that made the fit."""
        solver = backend_class(self.backend.partition(":")[0]).packages
        return dict(package_versions(("fitcore", "numpy", "scipy", *solver)))

    def save(self, path: FilePath) -> None:
        """Write the model, without its training rows, as JSON that `fitcore.load` reads."""
        from fitcore.fitting.model_file import save

        save(self, path)

    def coef_range(self) -> Array:
        """Each parameter's (lowest, highest) value over all optimal fits, intercept first.

        The shape is (parameters, 2), with a leading axis for a list of quantiles. The two ends are
        equal where the optimum is unique, and infinite for a redundant column.
        """
        from fitcore.fitting.inference.ranges import coef_range

        return coef_range(self)

    def encode(
        self,
        X: object,
        y: object = None,
        *,
        with_target: bool = False,
        offset: ArrayLike | None = None,
        missing: str = "error",
    ) -> Dataset:
        """New rows, encoded as the training rows were."""
        wants_offset = self.needs_offset and offset is None
        if wants_offset and "offset" not in self.encoding.roles:
            raise InputError("The model was fitted with an offset, so give offset= for these rows.")
        dataset = self.encoding.apply(
            X, missing=missing, target=with_target and y is None, columns=["offset"] * wants_offset
        )
        if y is not None or offset is not None:
            given = prepare(np.empty((dataset.matrix.shape[0], 0)), y, columns={"offset": offset})
            dataset.columns = {**dataset.columns, **given.columns}
            dataset.target = dataset.target if y is None else given.target
        return dataset

    def linear_scores(self, dataset: Dataset) -> Array:
        """`decision_function` for rows that are already encoded."""
        scores = (dataset.matrix @ self.coef.T + self.intercept).T
        return np.asarray(scores + dataset.columns.get("offset", 0.0)).T

    def response(self, scores: Array) -> NDArray[Any]:
        """What `predict` makes of linear scores."""
        if self.classes is not None:
            return self.classes.labels(scores)
        return np.exp(scores) if self.options.loss == "poisson" else scores

    def plot(
        self,
        kind: str | None = None,
        file: FilePath | None = None,
        *,
        data: object = None,
        summary: "Summary | None" = None,
    ) -> "Figure":
        """A matplotlib figure, also written to `file` if there is one.

        Args:
            kind: "fit" for the fit and its residuals, "pairs" for a heat map of pairwise
                coefficients, or "quantiles" for each coefficient by quantile. The default is the
                last of these that applies.
            data: A table, or (X, y), to show in "fit" in place of the training rows.
            summary: Gives "quantiles" its bands. The default is `summary(se=True)`.
        """
        from fitcore.fitting.plotting import plot_model

        return plot_model(self, kind, file, data, summary)

    def _lazily(self, method: Callable[..., Any], X: object, offset: object) -> NDArray[Any]:
        from fitcore.fitting.lazy_predictions import lazily

        return cast(NDArray[Any], lazily(method, replace(self, request=None), X, offset))

    def _score(self, dataset: Dataset) -> Score:
        rows, stack = Training.of(dataset, self.classes), np.atleast_2d(self.parameters)
        loss = sum(mean_losses(rows, level, x) for level, x in zip(self.levels, stack, strict=True))
        has_labels = self.classes is not None and len(stack) == 1
        correct = count_correct(rows, stack[0]) if has_labels else None
        return Score(rows.design.n_rows, float(loss), correct)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the scores, but never the training data."""
        derived = {"train": self.train, "test": self.test, "versions": self.versions}
        return vars(self) | derived | {"request": None}

    def __repr__(self) -> str:
        return (
            f"<Model: {self.options.loss} loss, {self.coef.shape[-1]} features, "
            f"objective {self.objective:.6g}, {self.status} on {self.backend}>"
        )


def probabilities(scores: Array) -> Array:
    """The logistic probabilities of the negative and the positive class: shape (rows, 2)."""
    from scipy.special import expit

    return np.column_stack((expit(-scores), expit(scores)))
