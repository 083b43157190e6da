"""`path`: the fit at each of many L1 penalties."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fitcore.certify.certificate import Certificate
from fitcore.data import Dataset
from fitcore.errors import InputError, explained_memory_errors
from fitcore.files import FilePath
from fitcore.fitting import plotting
from fitcore.fitting.absorbed import require_effects, with_effects_from, without_separated
from fitcore.fitting.cross_validation import (
    CrossValidation,
    check_measure,
    make_folds,
)
from fitcore.fitting.fit import fit_request, model_of, warn_about_data
from fitcore.fitting.formulation import Formulation, least_loss, mean_losses
from fitcore.fitting.identification import blaming_what_categories_absorb
from fitcore.fitting.keywords import with_keywords
from fitcore.fitting.model import Model
from fitcore.fitting.options import KEYWORDS, Request, penalty, per_feature, request
from fitcore.fitting.resampling import threads_pay
from fitcore.fitting.scores import is_correct
from fitcore.fitting.training import Training, classes_of, training_rows
from fitcore.form.arrays import Array
from fitcore.form.partitions import require_in_memory
from fitcore.form.threads import own_threads
from fitcore.output.text import progress_meter
from fitcore.solve.path import EmptyFit, solve_path
from fitcore.solve.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The certified fit at each penalty. `path[i]` is the whole `Model` at `l1[i]`."""

    l1: Array
    intercept: Array
    coef: Array
    """Shape (penalties, features)."""
    _request: Request
    _formulation: Formulation
    """The fit at a penalty of 1."""
    _results: Sequence[Result]
    cv: CrossValidation | None = None
    """The held-out error at each penalty, if `cv=` was given."""

    @property
    def best(self) -> Model:
        """The fit to all the rows at the penalty with the least cross-validated error."""
        return self[self._validated.best_index]

    @property
    def one_se(self) -> Model:
        """The fit to all the rows at the largest penalty within one standard error of the best."""
        return self[self._validated.one_se_index]

    @property
    def _validated(self) -> CrossValidation:
        if self.cv is None:
            raise InputError("Choosing a penalty needs cross-validation: give cv=10 to path.")
        return self.cv

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each column of `coef`."""
        return self._request.dataset.encoding.feature_names

    @property
    def objective(self) -> Array:
        """The objective at each penalty."""
        return np.array([result.objective for result in self._results])

    @property
    def certificates(self) -> list[Certificate]:
        """The certificate at each penalty."""
        return [result.certificate for result in self._results]

    @property
    def train_error(self) -> Array:
        """`error` on the training rows."""
        return self.error_on(self._request.dataset)

    @property
    def test_error(self) -> Array | None:
        """`error` on the rows that `train_rows` held out, if any."""
        held_out = self._request.dataset.held_out
        return None if held_out is None else self.error_on(held_out)

    def error(self, X: object, y: object = None, *, offset: ArrayLike | None = None) -> Array:
        """At each penalty, the weighted share of wrong labels, or a regression's mean loss."""
        return self.error_on(self[0].encode(X, y, with_target=True, offset=offset))

    def error_on(self, dataset: Dataset, *, count_labels: bool = True) -> Array:
        """`error` for rows that are already encoded; the mean loss if not `count_labels`."""
        rows = Training.of(dataset, self._formulation.training.classes)
        if (fitted := self._formulation.training.design.effects) is not None:
            require_effects(rows.dataset, fitted.counts > 0.0)
        x = np.array([result.x[: rows.design.width] for result in self._results])
        if rows.classes is None or not count_labels:
            return mean_losses(rows, self._formulation.options, x)
        return np.average(~is_correct(rows, x), axis=1, weights=rows.weights)

    def at(self, l1: float) -> Model:
        """The fit at any penalty: a new solve, never an interpolation."""
        call = self._call_at(penalty("l1", l1))
        return fit_request(
            replace(call, settings=replace(call.settings, deadline=np.inf)), quiet=True
        )

    def plot(
        self,
        kind: str | None = None,
        file: FilePath | None = None,
        *,
        train: object = None,
        test: object = None,
    ) -> "Figure":
        """A matplotlib figure against the penalty, also written to `file` if there is one.

        Args:
            kind: "coefficients", "error" or "cv". The default is "cv" if there is
                cross-validation, and otherwise "coefficients".
            train, test: A table, or (X, y), for either curve of "error" in place of the path's
                own rows.
        """
        plotting.check_request(kind, plotting.PATH_KINDS, file)
        from fitcore.output import plots

        model, cv = self[0], self.cv
        if kind == "error":
            on_train, on_test = (
                own if data is None else self.error_on(plotting.encoded(model, data))
                for own, data in ((self.train_error, train), (self.test_error, test))
            )
            assert on_train is not None
            measure = plotting.measure_name(model, counts_labels=model.classes is not None)
            figure = plots.error_curves(self.l1, on_train, on_test, measure)
        elif kind == "coefficients" or (kind is None and cv is None):
            figure = plots.coefficient_path(self.l1, self.coef, self.feature_names)
        elif cv is not None:
            choices = {"best": cv.best_index, "one standard error": cv.one_se_index}
            measure = "held-out " + plotting.measure_name(
                model, counts_labels=cv.measure == "error"
            )
            figure = plots.validation_curve(cv.l1, cv.mean, cv.standard_error, choices, measure)
        else:
            raise InputError("The 'cv' plot needs a path with cross-validation: cv=10 (--cv 10).")
        return plotting.saved(figure, file)

    def __len__(self) -> int:
        return self.l1.size

    def __getitem__(self, index: int) -> Model:
        call = self._call_at(float(self.l1[index]))
        return model_of(call, call.options, [self._formulation], [self._results[index]])

    def _call_at(self, l1: float | Array) -> Request:
        options = self._formulation.options
        return replace(self._request, options=replace(options, l1=l1 * options.l1))

    def __repr__(self) -> str:
        return (
            f"<Path: {self._formulation.options.loss} loss, {self.coef.shape[1]} features, "
            f"{len(self)} penalties from {self.l1[0]:.3g} to {self.l1[-1]:.3g}>"
        )


def path(
    X: object,
    y: object = None,
    *,
    l1: ArrayLike | None = None,
    l1_weights: ArrayLike | Mapping[str, float] = 1.0,
    points: int = 100,
    cv: object = None,
    time_ordered: bool = False,
    measure: str = "loss",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Path:
    """Fit at each of many L1 penalties. The other keywords are those of `fit`.

    Args:
        l1: The penalties, in any order. By default there are `points` of them, from the least
            that makes every coefficient zero down to 1/10,000 of that (1/100 for wide data),
            or further if the columns' units differ widely.
        l1_weights: Each feature's share of the penalty. 0 leaves a feature unpenalised. A mapping
            may name some features or terms, and leave the rest at 1.
        cv: Cross-validate over so many folds, which are stratified for classes and keep `groups`
            whole; or over those of a scikit-learn splitter, or a list of (training, held-out) rows.
        time_ordered: Take the rows to be in order of time, and predict only from earlier ones.
        measure: What is cross-validated: the mean "loss", or the "error" rate of the labels.
        seed: Shuffles the rows into folds.
        n_jobs: How many workers joblib gives the folds. It does not change the result.
        progress: Whether to show progress on standard error. By default, long runs in a
            terminal do.
    """
    if not isinstance(points, Integral) or points < 1:
        raise InputError(f"points must be a whole number that is at least 1, not {points!r}.")
    values = None if l1 is None else np.atleast_1d(penalty("l1", l1))
    if values is not None and not values.size:
        raise InputError("l1 lists no penalties.")
    require_in_memory("path", X)
    with own_threads(), explained_memory_errors():
        is_named = hasattr(l1_weights, "keys")
        call = request(
            X, y, {**keywords, "l1": 1.0 if is_named else penalty("l1_weights", l1_weights)}
        )
        if is_named:
            shares = per_feature("l1_weights", l1_weights, call.dataset.encoding, 1.0)
            call = replace(call, options=replace(call.options, l1=shares))
        call, folds = without_separated(call), None
        if cv is not None:
            classes = classes_of(call.dataset.target, call.options)
            check_measure(measure, classes)
            folds = make_folds(call.dataset, classes, cv, time_ordered=time_ordered, seed=seed)
        elif time_ordered or measure != "loss" or seed or n_jobs is not None:
            raise InputError("time_ordered, measure, seed and n_jobs apply only with cv=.")
        with progress_meter("path", points if values is None else values.size, progress) as report:
            whole = follow(call, values, points, report)
        if folds is None:
            return whole
        threads = threads_pay(whole._formulation.training.design, whole._results[0].backend)
        score = partial(_held_out_error, call, whole.l1, measure)
        errors = folds.errors(
            call.dataset, score, n_jobs=n_jobs, threads=threads, progress=progress
        )
        return replace(
            whole,
            cv=CrossValidation(
                whole.l1, errors, folds.shares(call.dataset), measure, folds.description
            ),
        )


path.__signature__ = with_keywords(path, KEYWORDS)  # type: ignore[attr-defined]


def _held_out_error(call: Request, l1: Array, measure: str, train: Dataset, test: Dataset) -> Array:
    """A fold learns its scales and defaults from its own rows alone."""
    own = without_separated(replace(call, dataset=train, limits=None))
    fold = follow(own, l1, l1.size, lambda _: None, is_fold=True)
    if (effects := fold._formulation.training.design.effects) is not None:
        test = with_effects_from(effects, test)
    errors = fold.error_on(test, count_labels=measure == "error")
    if measure == "error" or not call.options.family.is_likelihood:
        return errors
    # What a perfect fit would cost differs between folds, and would swamp the standard error.
    least = least_loss(Training.of(test, fold[0].classes), fold[0].options)
    return errors - least if least > -np.inf else errors


def follow(
    call: Request,
    l1: Array | None,
    points: int,
    report: Callable[[int], None],
    *,
    is_fold: bool = False,
) -> Path:
    """The path of a checked call, whose `options.l1` holds the weights of the penalty."""
    if call.options.max_features is not None:
        raise InputError("A path does not take max_features. Call fit for each size instead.")
    if call.options.family.levels:
        raise InputError("A path takes one quantile, not a list.")
    formulation = Formulation(*training_rows(call.dataset, call.options))
    form, design = formulation.form, formulation.training.design
    if not form.penalty.l1.any():
        raise InputError("A path needs at least one penalised feature.")
    is_all_penalised = np.count_nonzero(form.penalty.l1) == design.width - design.intercept
    null_fit = formulation.null_fit if is_all_penalised else None
    empty = EmptyFit(form, call.settings, formulation.start, known=null_fit)
    start = empty.point.x
    if l1 is None:
        l1 = empty.lowest_penalty() * np.geomspace(1.0, _depth(formulation), points)

    rising, places = np.unique(l1, return_inverse=True)
    falling = solve_path(
        form, rising[::-1], call.settings, formulation, start, report, may_split=not is_fold
    )
    falling = [blaming_what_categories_absorb(formulation, [each])[0] for each in falling]
    results = [falling[-1 - place] for place in places]
    if not is_fold:
        warn_about_data(call, formulation, falling[0])
    x = np.array([result.x[: design.width] for result in results]) + 0.0
    intercept = x[:, 0] if design.intercept else np.zeros(len(x))
    return Path(
        l1,
        intercept,
        x[:, int(design.intercept) : design.effect_columns.start],
        call,
        formulation,
        results,
    )


def _depth(formulation: Formulation) -> float:
    """The default grid's last penalty, as a share of its first.

    A column in small units enters at a penalty that is smaller in proportion, so beside one in
    dollars a grid of fixed depth would end before any indicator had entered.
    """
    design = formulation.training.design
    if design.n_rows <= design.width:
        return 1e-2
    shares = formulation.form.penalty.l1[int(design.intercept) : design.effect_columns.start]
    reach = formulation.column_deviations()[shares > 0.0] / shares[shares > 0.0]
    return 1e-4 * min(1.0, 10.0 * float(reach.min() / reach.max()))
