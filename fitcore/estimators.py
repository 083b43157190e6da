"""`fit` as scikit-learn estimators, for pipelines and searches. Needs the `sklearn` extra."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, softmax

from fitcore.errors import InputError
from fitcore.fitting.families import FAMILIES
from fitcore.fitting.fit import fit
from fitcore.fitting.keywords import SOLVER, TABLE, with_keywords
from fitcore.fitting.model import Model
from fitcore.fitting.options import MODEL
from fitcore.form.arrays import Array, Matrix, is_dense
from fitcore.form.partitions import require_in_memory

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "fitcore.estimators needs scikit-learn 1.6 or later: pip install 'scikit-learn>=1.6'."
    ) from error

__all__ = ["Classifier", "Regressor"]

_ACCEPTED: dict[str, Any] = {"accept_sparse": ("csr", "csc"), "dtype": np.float64}


def _constructor(
    default_loss: str, omit: Iterable[str] = (), **defaults: Any
) -> Callable[..., None]:
    """An `__init__` that stores the keywords of `fit`. scikit-learn reads them in its signature."""

    def __init__(self: object, loss: str = default_loss, **keywords: Any) -> None:
        arguments = signature.bind(self, loss, **keywords)
        arguments.apply_defaults()
        vars(self).update(arguments.kwargs, loss=loss)

    keywords = (*MODEL, *(each for each in TABLE if each.name == "intercept"), *SOLVER)
    taken = (each for each in keywords if each.name not in ("positive", *omit))
    signature = with_keywords(
        __init__, (replace(k, default=defaults.get(k.name, k.default)) for k in taken)
    )
    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def _fit(self, X: Matrix, y: NDArray[Any], **overrides: Any) -> Model:
        if hasattr(self, "feature_names_in_") and is_dense(X):
            X = dict(zip(self.feature_names_in_, X.T, strict=True))  # for rules and summaries
        return fit(X, y, **(self.get_params(deep=False) | overrides))

    def _scores(self, X: object) -> Array:
        check_is_fitted(self)
        require_in_memory("A scikit-learn estimator", X)
        matrix = validate_data(self, X, reset=False, **_ACCEPTED)
        return np.asarray(matrix @ self.coef_.T + self.intercept_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A linear regression. The parameters, and their defaults, are those of `fitcore.fit`.

    Attributes:
        coef_, intercept_: As in `model_`.
        model_: The `fitcore.Model`, with its certificate and summary.
    """

    __init__ = _constructor("absolute")

    def fit(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X of shape (rows, features) and the numbers y."""
        require_in_memory("A scikit-learn estimator", X, y, sample_weight)
        matrix, target = validate_data(self, X, y, y_numeric=True, **_ACCEPTED)
        weights = _weights(sample_weight, matrix)
        model = self._fit(matrix, target.astype(float, copy=False), weights=weights)
        if model.classes is not None:
            raise InputError(f"loss={self.loss!r} is for classes: use Classifier.")
        self.model_, self.coef_, self.intercept_ = model, model.coef, model.intercept
        return self

    def predict(self, X: object) -> Array:
        """A value for each row, with a column for each of a list of quantiles."""
        scores = self._scores(X)
        return self.model_.response(scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = _link(self) == "log"
        return tags


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A linear classifier; of more than two classes, one against the rest.

    The parameters are those of `fitcore.fit`, with two other defaults. The loss is logistic. And
    because separated classes have no unpenalised optimum, `l2=None` means 1 / the total weight
    (scikit-learn's C = 1) unless there is an `l1`.

    Attributes:
        classes_: The labels, sorted.
        coef_, intercept_: A row and an entry for each of `models_`.
        models_: A `fitcore.Model` for each class, or for the second of two.
    """

    __init__ = _constructor("logistic", omit=("quantile", "noncrossing"), l2=None)

    def fit(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X of shape (rows, features) and the labels y."""
        require_in_memory("A scikit-learn estimator", X, y, sample_weight)
        matrix, labels = validate_data(self, X, y, **_ACCEPTED)
        check_classification_targets(labels)
        weights = _weights(sample_weight, matrix)
        classes = np.unique(labels if weights is None else labels[weights > 0.0])
        if classes.size < 2:
            raise InputError("y has only one class, and a classifier needs at least two.")
        l2 = self.l2
        if l2 is None:
            total = labels.size if weights is None else weights.sum()
            l2 = 0.0 if np.any(self.l1) else 1.0 / total
        self.models_ = [
            self._fit(matrix, labels == label, weights=weights, l2=l2, positive=True)
            for label in (classes[1:] if classes.size == 2 else classes)
        ]
        self.classes_ = classes
        self.coef_ = np.array([model.coef for model in self.models_])
        self.intercept_ = np.array([model.intercept for model in self.models_])
        return self

    def decision_function(self, X: object) -> Array:
        """A score for each row and class; of two classes, only the second's."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: object) -> NDArray[Any]:
        """The label with the highest score."""
        scores = self.decision_function(X)
        chosen = (scores >= 0.0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    @available_if(lambda self: _link(self) == "logit")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: object) -> Array:
        """Under logistic loss, the probability of each of `classes_`, scaled to sum to 1."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack((-scores, scores))
        return np.asarray(softmax(log_expit(scores), axis=1))


def _link(estimator: _Estimator) -> str | None:
    family = FAMILIES.get(estimator.loss) if isinstance(estimator.loss, str) else None
    return None if family is None else family.link


def _weights(given: ArrayLike | None, matrix: Matrix) -> Array | None:
    if given is None:
        return None
    weights: Array = _check_sample_weight(given, matrix, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise InputError("Every sample weight is zero, so there is nothing to fit.")
    return weights
