"""A fitted model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fitcore.certify.certificate import Certificate
from fitcore.data import Dataset, Encoding, prepare
from fitcore.data.rules import RuleReport
from fitcore.errors import InputError
from fitcore.fitting.formulation import Training
from fitcore.fitting.options import Options, Request
from fitcore.fitting.scores import Score, is_correct, mean_losses
from fitcore.fitting.target import Classes
from fitcore.form.arrays import Array
from fitcore.solve import Route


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
    """"optimal" if the certificate passed; "time_limit" for a feasible point short of that."""
    backend: str
    certificate: Certificate
    route: Route
    options: Options
    """What was minimised, with defaults such as Huber's δ filled in."""
    encoding: Encoding
    classes: Classes | None
    """The (negative, positive) labels of a classification."""
    needs_offset: bool
    rules: tuple[RuleReport, ...]
    """Which rules bind, and their shadow prices."""
    request: Request | None = field(default=None)
    """The call that made it, with its data. A loaded or unpickled model has none."""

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
        levels = self.options.quantile
        if not isinstance(levels, tuple):
            return [self.options]
        return [replace(self.options, quantile=level, noncrossing=False) for level in levels]

    def predict(self, X: object, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Labels for a classification, expected counts for Poisson loss, and otherwise values.

        Columns are matched by name, an array's by position. A list of quantiles gives a column
        for each level.
        """
        return self.response(self.decision_function(X, offset=offset))

    def predict_proba(self, X: object, *, offset: ArrayLike | None = None) -> Array:
        """Under logistic loss, the probabilities of `classes`: shape (rows, 2)."""
        from scipy.special import expit

        if self.options.loss != "logistic":
            raise InputError(f"Probabilities need loss='logistic', not {self.options.loss!r}.")
        scores = self.decision_function(X, offset=offset)
        return np.column_stack((expit(-scores), expit(scores)))

    def decision_function(self, X: object, *, offset: ArrayLike | None = None) -> Array:
        """intercept + X·coef + offset, before it becomes a label or a count."""
        return self.linear_scores(self.encode(X, offset=offset))

    def score(self, X: object, y: object = None, *, offset: ArrayLike | None = None) -> Score:
        """The loss, and the right labels, on other rows. A table may hold its own target."""
        return self._score(self.encode(X, y, with_target=True, offset=offset))

    @cached_property
    def train(self) -> Score | None:
        """The score on the training rows."""
        return self.request and self._score(self.request.dataset)

    @cached_property
    def test(self) -> Score | None:
        """The score on the rows that `train_rows` held out, if any."""
        held_out = self.request and self.request.dataset.held_out
        return held_out and self._score(held_out)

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

    def _score(self, dataset: Dataset) -> Score:
        rows, stack = Training.of(dataset, self.classes), np.atleast_2d(self.parameters)
        loss = sum(mean_losses(rows, level, x) for level, x in zip(self.levels, stack, strict=True))
        has_labels = self.classes is not None and len(stack) == 1
        correct = int(is_correct(rows, stack[0]).sum()) if has_labels else None
        return Score(rows.target.size, float(loss), correct)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the scores, but never the training data."""
        return vars(self) | {"train": self.train, "test": self.test, "request": None}

    def __repr__(self) -> str:
        return (
            f"<Model: {self.options.loss} loss, {self.coef.shape[-1]} features, "
            f"objective {self.objective:.6g}, {self.status} on {self.backend}>"
        )
