"""The model that `fit` returns: its summary, errors, ranges, plots and file."""

from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fitcore.data import Dataset
from fitcore.errors import InputError, warn
from fitcore.files import FilePath
from fitcore.fitting.fitted import FittedModel
from fitcore.form.arrays import Array
from fitcore.form.design import Design
from fitcore.form.partitions import require_in_memory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fitcore.fitting.inference.inference import Inference
    from fitcore.fitting.inference.methods import InferenceKeywords
    from fitcore.fitting.summary import Summary


class Model(FittedModel):
    """A linear model, and the proof that it is the best one.

    With a list of quantiles, `intercept` has an entry and `coef` a row for each level, and
    `objective` is the sum over the levels.
    """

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
            method: By default, one that holds for these rows. "smoothed", "nid", "iid" or "ker" for
                a quantile; "adjusted" or "model" for a smooth loss; "sandwich" or "cluster" for
                either; "bootstrap" for any fit.
            clusters: A label for each row or a column's name, or a list of two such. The default is
                the fit's `groups`.
            replicates, seed: Of the bootstrap. The defaults are 200 and 0.
            n_jobs: How many workers joblib gives the bootstrap. It does not change the result.
        """
        from fitcore.fitting.inference.methods import infer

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

    def predict_interval(
        self,
        X: object,
        level: float = 0.95,
        *,
        method: str | None = None,
        offset: ArrayLike | None = None,
        unseen: str = "error",
        **keywords: Unpack["InferenceKeywords"],
    ) -> Array:
        """(lower, upper) for each row's fitted value: not for a new observation, which varies more.

        For classes it is the probability of the positive one under logistic loss, and otherwise
        the score. A list of quantiles gives shape (rows, levels, 2). See `inference`.
        """
        require_in_memory("predict_interval", X)
        dataset = self.encode(X, offset=offset, unseen=unseen)
        return self.fitted_intervals(dataset, self.inference(method, **keywords), level)

    def fitted_intervals(self, dataset: Dataset, inference: "Inference", level: float) -> Array:
        """`predict_interval` for rows that are already encoded."""
        if self.encoding.absorbed:
            raise InputError("Absorbed effects have no errors, so fitted values have no intervals.")
        margins = inference.margins(
            Design(dataset.matrix, self.encoding.intercept).to_matrix(), level
        )
        if n_lacking := np.count_nonzero(np.isnan(margins).any(axis=tuple(range(1, margins.ndim)))):
            warn(
                f"{n_lacking:,} of {len(margins):,} rows have no interval, since their fitted "
                "values rest on coefficients that have no errors."
            )
        return self.options.family.mean(self.linear_scores(dataset)[..., None] + margins)

    @property
    def data_hash(self) -> str | None:
        """SHA-256 of the encoded training rows. None for Dask's, or if they have since changed."""
        from fitcore.fitting.model_file import data_hash

        return data_hash(self)

    def save(self, path: FilePath) -> None:
        """Write the model, with any errors computed but no rows, as JSON for `fitcore.load`."""
        from fitcore.fitting.model_file import save

        save(self, path)

    def coef_range(self) -> Array:
        """Each parameter's (lowest, highest) value over all optimal fits, intercept first.

        The shape is (parameters, 2), with a leading axis for a list of quantiles. The two ends are
        equal where the optimum is unique, and infinite for a redundant column.
        """
        from fitcore.fitting.inference.ranges import coef_range

        return coef_range(self)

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


def load(path: FilePath) -> Model:
    """The model that `Model.save` wrote. It needs no solver, and runs nothing in the file."""
    from fitcore.fitting.model_file import read

    return read(path, Model)
