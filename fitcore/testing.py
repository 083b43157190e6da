"""The conformance suite. A backend's author runs it in one call: `check_backend("name")`.

Its cases are small problems with known answers, of the kinds on which solvers quietly go wrong.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fitcore.errors import (
    FitcoreError,
    FitcoreWarning,
    InfeasibleError,
    UnboundedError,
    UnsupportedError,
)
from fitcore.fitting.fit import fit
from fitcore.form.arrays import Array
from fitcore.modeling.atoms import Variable, square
from fitcore.modeling.problem import Problem
from fitcore.output.text import aligned
from fitcore.solve.registry import canonical_name, load_backend

__all__ = ["CASES", "Conformance", "Outcome", "check_backend"]

Case = Callable[[str], None]
CASES: dict[str, Case] = {}
"""Each takes a backend's name, and raises if the backend gets it wrong."""


class Outcome(NamedTuple):
    """What became of one case, and why if it did not pass."""

    case: str
    verdict: Literal["passed", "skipped", "failed"]
    reason: str = ""


@dataclass(frozen=True)
class Conformance:
    """The outcome of every case. Printing it lists those that were skipped or failed."""

    backend: str
    outcomes: tuple[Outcome, ...]

    def __str__(self) -> str:
        counts = Counter(outcome.verdict for outcome in self.outcomes)
        total = ", ".join(
            f"{counts[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped")
        )
        others = [
            (f"{o.verdict}: {o.case}:", o.reason) for o in self.outcomes if o.verdict != "passed"
        ]
        return f"{aligned(others, left=2)}\n{self.backend}: {total}".lstrip()


def check_backend(backend: str) -> Conformance:
    """Run the suite. Raises `AssertionError`, with the whole report, if any case fails.

    A case is skipped only if it has integer variables and the backend refuses it.
    """
    load_backend(canonical_name(backend))
    report = Conformance(backend, tuple(_run(name, backend) for name in CASES))
    if any(outcome.verdict == "failed" for outcome in report.outcomes):
        raise AssertionError(str(report))
    return report


def _run(name: str, backend: str) -> Outcome:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitcoreWarning)
            CASES[name](backend)
    except Exception as error:
        if isinstance(error, UnsupportedError) and name.startswith("integer"):
            return Outcome(name, "skipped", str(error))
        return Outcome(name, "failed", f"{type(error).__name__}: {' '.join(str(error).split())}")
    return Outcome(name, "passed")


def _case(function: Case) -> Case:
    CASES[function.__name__] = function
    return function


def _same(found: Any, expected: ArrayLike, tolerance: float = 1e-9) -> None:
    np.testing.assert_allclose(found, np.asarray(expected), rtol=tolerance, atol=tolerance)


def _exactly(found: Any, expected: ArrayLike) -> None:
    np.testing.assert_array_equal(found, expected)


def _raises(kind: type[FitcoreError], work: Callable[[], object]) -> None:
    np.testing.assert_raises(kind, work)


def _line() -> tuple[Array, Array]:
    """y = 1 + 2x with three outliers."""
    x = np.arange(1.0, 22.0)
    y = 1.0 + 2.0 * x
    y[[2, 9, 19]] += 40.0, -30.0, 90.0
    return x, y


def _no_features(n_rows: int) -> Array:
    return np.empty((n_rows, 0))


@_case
def units_of_either_axis(backend: str) -> None:
    x, y = _line()
    for x_unit, y_unit in ((1, 1), (1, 1e-9), (1, 1e12), (1e-10, 1), (1e10, 1)):
        model = fit(x * x_unit, y * y_unit, backend=backend)
        _same(model.parameters * (1.0, x_unit) / y_unit, (1.0, 2.0))


@_case
def target_far_from_zero(backend: str) -> None:
    x, y = _line()
    _same(fit(x, y + 1e9, backend=backend).parameters - (1e9, 0.0), (1.0, 2.0), 1e-6)


@_case
def huge_outlier(backend: str) -> None:
    x, y = _line()
    y[19] += 1e15
    _same(fit(x, y, backend=backend).parameters, (1.0, 2.0))


@_case
def timestamps(backend: str) -> None:
    i = np.arange(30.0)
    for loss in ("absolute", "quantile", "minimax", "squared", "huber"):
        _same(fit(1.6e12 + 1000 * i, 3 + i / 2, loss=loss, backend=backend).coef / 5e-4, 1.0)


@_case
def raw_powers(backend: str) -> None:
    u = np.arange(0.0, 10_000.0, 10.0)
    y = np.polyval([3, -2, 1, 1], u / 1e4) + 20.0 * (np.arange(u.size) % 50 == 0)
    _same(fit(u[:, None] ** [1, 2, 3], y, backend=backend).objective * u.size, 400.0)


@_case
def shares_that_sum_to_one(backend: str) -> None:
    k = np.arange(20.0)
    X = np.column_stack((5 + np.sin(k), 6 + np.cos(k), 4 + k / 10, 7 + np.sin(k / 2)))
    shares, rules = np.array([0.25, 0.75, 0.0, 0.0]), ["coef >= 0", "sum(coef) == 1"]
    for unit in (1e-4, 1.0, 1e7):
        y = X @ shares * unit
        coef = fit(
            X * unit, y, loss="squared", intercept=False, constraints=rules, backend=backend
        ).coef
        _same(coef, shares)
        _exactly(coef >= 0.0, True)


@_case
def one_row(backend: str) -> None:
    _exactly(fit([[0.0]], [1234567.891234], backend=backend).parameters, (1234567.891234, 0.0))


@_case
def every_dummy_and_an_intercept(backend: str) -> None:
    i = np.arange(70)
    X = np.eye(7)[i % 7]
    model = fit(X, 10 * (i % 7) + i // 7, loss="quantile", quantile=0.25, backend=backend)
    _same(model.predict(X), 10 * (i % 7) + 2)


@_case
def dependent_columns(backend: str) -> None:
    x, y = _line()
    wide = np.random.default_rng(0).normal(size=(21, 40))
    for X, total in (
        (np.column_stack((x, x)), 160),
        (np.column_stack((x, 0 * x + 7)), 160),
        (wide, 0),
    ):
        model = fit(X, y, backend=backend)
        _same(model.objective * 21, total)
        np.testing.assert_array_less(np.abs(model.parameters), 1e4)


@_case
def tied_median(backend: str) -> None:
    model = fit(_no_features(4), [1, 2, 3, 10], backend=backend)
    _same(np.clip(model.intercept, 2.0, 3.0), model.intercept)


@_case
def constant_target(backend: str) -> None:
    for loss in ("absolute", "minimax", "squared", "huber"):
        _same(fit(np.arange(9.0), np.full(9, 4.5), loss=loss, backend=backend).parameters, (4.5, 0))


@_case
def side_of_a_quantile(backend: str) -> None:
    model = fit(_no_features(101), np.arange(101), loss="quantile", quantile=0.9, backend=backend)
    _same(model.intercept, 90.0)


@_case
def weighted_median(backend: str) -> None:
    model = fit(_no_features(5), [1, 2, 3, 4, 10], weights=[1, 1, 1, 1, 9], backend=backend)
    _same(model.intercept, 10.0)


@_case
def degenerate_quantile(backend: str) -> None:
    x, y = [0] * 5 + [1] * 5 + [3], [-4, -2, 0, 2, 4, -2, -1, 0, 1, 2, 0]
    _same(fit(x, y, loss="quantile", quantile=0.25, backend=backend).objective * 11, 41 / 6)


@_case
def best_uniform_approximation(backend: str) -> None:
    x = np.linspace(-1.0, 1.0, 201)
    model = fit(x[:, None] ** [1, 2], np.abs(x - 0.5), loss="minimax", backend=backend)
    _same([*model.parameters, model.objective], (0.36, -0.68, 0.64, 0.18))


@_case
def limit_on_every_residual(backend: str) -> None:
    x, y = _line()
    model = fit(x, y, constraints="abs(residual) <= 60", backend=backend)
    _same(model.objective * 21, 389.2857143)
    _raises(InfeasibleError, lambda: fit(x, y, constraints="abs(residual) <= 40", backend=backend))


@_case
def lasso_with_exact_zeros(backend: str) -> None:
    for l1, expected in ((1 / 3, (2, 0, 0)), ([1 / 3, 0, 1 / 3], (2, 0.5, 0))):
        y = [3, 0.5, -0.99]
        coef = fit(np.eye(3), y, loss="squared", l1=l1, intercept=False, backend=backend).coef
        _same(coef, expected)
        _exactly(coef == 0.0, np.equal(expected, 0))


@_case
def ordered_coefficients(backend: str) -> None:
    y, rule = [3, 1, 2], "x1 <= x2 <= x3"
    model = fit(np.eye(3), y, loss="squared", intercept=False, constraints=rule, backend=backend)
    _same(model.coef, (2, 2, 2))


@_case
def no_intercept(backend: str) -> None:
    X = [[1, 0], [1, 1], [0, 1]]
    _same(fit(X, [1, 3, 2], loss="squared", intercept=False, backend=backend).coef, (1, 2))


@_case
def unpenalised_intercept(backend: str) -> None:
    i = np.arange(100)
    model = fit(np.sin(i), i < 10, loss="logistic", l1=1.0, backend=backend)
    _exactly(model.coef, 0.0)
    _same(model.predict_proba([[0.3]]), [[0.9, 0.1]])


@_case
def sparse_margin(backend: str) -> None:
    model = fit([-2, -1, 1, 2], [0, 0, 1, 1], loss="hinge", l1=1 / 8, backend=backend)
    _same((model.coef[0], model.objective), (1.0, 1 / 8))


@_case
def separated_classes(backend: str) -> None:
    x, labels = [-2, -1, 1, 2], [0, 0, 1, 1]
    _raises(UnboundedError, lambda: fit(x, labels, loss="logistic", backend=backend))


@_case
def group_means_of_counts(backend: str) -> None:
    model = fit([0, 0, 1, 1], [1, 3, 5, 7], loss="poisson", backend=backend)
    _same(model.predict([0, 1]), (2.0, 6.0))


@_case
def crossing_quantiles(backend: str) -> None:
    x, y = np.arange(8), [9, 2, 4, 5, 6, 4, 1, 9]
    for together, total in ((False, 16.0), (True, 16.24)):
        model = fit(
            x, y, loss="quantile", quantile=[0.3, 0.6], noncrossing=together, backend=backend
        )
        _same(model.objective * 8, total)


@_case
def many_tied_rows(backend: str) -> None:
    rng = np.random.default_rng(0)
    group, y = rng.integers(0, 2, 20_000), rng.integers(0, 5, 20_000)
    _same(fit(group, y + 3 * group, backend=backend).parameters, (2.0, 3.0))


@_case
def signs_of_shadow_prices(backend: str) -> None:
    for reduce in (True, False):
        x = Variable(3)
        rules = [x[0] + x[1] >= 4, x[0] - x[1] <= 1, x[1] + x[2] == 2, x[0] >= -9]
        problem = Problem(x[0] + 4 * x[1] + x[2], rules)
        solution = problem.solve(backend=backend, reduce=reduce)
        _same(solution[x], (2.5, 1.5, 0.5))
        _same([solution.dual(rule) for rule in rules], (2.0, -1.0, 1.0, 0.0))


@_case
def shadow_price_under_curvature(backend: str) -> None:
    for reduce in (True, False):
        x = Variable(2)
        rule = x.sum() >= 6
        solution = Problem(square(x - [1, 3]).sum(), [rule]).solve(backend=backend, reduce=reduce)
        _same([*solution[x], solution.dual(rule)], (2.0, 4.0, 2.0))


@_case
def no_lowest_point(backend: str) -> None:
    x = Variable(2)
    _raises(UnboundedError, lambda: Problem(x[0], [x.sum() <= 1]).solve(backend=backend))


@_case
def integer_knapsack(backend: str) -> None:
    take = Variable(4, lower=0, upper=1, integer=True)
    problem = Problem(-(np.array([10, 13, 7, 8]) @ take), [np.array([5, 7, 4, 3]) @ take <= 10])
    _exactly(problem.solve(backend=backend)[take], (0, 1, 0, 1))


@_case
def integer_best_subset(backend: str) -> None:
    for unit in (1.0, 1e7):
        y = np.array([5, 3, 2]) * unit
        model = fit(np.eye(3), y, intercept=False, max_features=1, backend=backend)
        _same(model.coef / unit, (5, 0, 0))
