"""Each strategy runs when it should and only then, and ends at the optimum."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import fitcore as fc
from fitcore.fitting.inference import bootstrap
from fitcore.solve import routing

STRATEGIES = {
    "centring",
    "column working sets",
    "row space",
    "Newton steps",
    "least-squares compression",
    "constraint generation",
    "row screening",
    "cutting planes",
}


def table(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, 1.0 + X[:, :3] @ [2.0, -1.0, 0.5] + rng.standard_t(4, rows)


def with_ones(X):
    return np.column_stack((np.ones(len(X)), X))


def strategies(model):
    return STRATEGIES.intersection(model.route.steps)


def quantile_fit(X, y, level):
    A = with_ones(X)
    found = linprog(-y, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=(level - 1.0, level))
    return -found.eqlin.marginals


def assert_stationary(model, X, slopes, l1=0.0, l2=0.0):
    """The KKT conditions, given the derivative of each row's loss by its prediction."""
    gradient, is_used = slopes @ X / len(X) + l2 * model.coef, model.coef != 0.0
    assert abs(slopes.mean()) < 1e-9
    np.testing.assert_allclose(gradient[is_used], -l1 * np.sign(model.coef[is_used]), atol=1e-8)
    assert (abs(gradient[~is_used]) <= l1 + 1e-9).all()


def residuals(model, X, y):
    return model.intercept + X @ model.coef - y


@pytest.mark.parametrize(
    ("shape", "keywords", "strategy"),
    [
        ((40, 600), {"l1": 0.3}, "column working sets"),
        ((40, 600), {"l2": 0.3}, "row space"),
        ((3000, 5), {"l1": 0.3}, "least-squares compression"),
        ((40, 60), {"l1": 0.3}, None),
        ((150, 250), {"l2": 0.3}, None),
        ((200, 5), {"l1": 0.3}, None),
    ],
)
@pytest.mark.parametrize("reduce", [True, False])
def test_squared_loss(shape, keywords, strategy, reduce):
    X, y = table(*shape)
    model = fc.fit(X, y, loss="squared", backend="native", reduce=reduce, **keywords)
    assert_stationary(model, X, residuals(model, X, y), **keywords)
    cells, whole = model.route.rows * model.route.columns, with_ones(X).size
    if strategy and reduce:
        assert strategies(model) == {strategy}
        assert cells < whole / 4
    else:
        assert (strategies(model), cells) == (set(), whole)


@pytest.mark.parametrize(("rows", "expected"), [(3000, {"Newton steps"}), (300, set())])
def test_newton_steps_on_a_long_huber_fit(rows, expected):
    X, y = table(rows, 4)
    model = fc.fit(X, y, loss="huber", delta=1.0, l1=0.05, backend="native")
    assert strategies(model) == expected
    assert model.route.rows == (5 if expected else rows)
    assert_stationary(model, X, residuals(model, X, y).clip(-1.0, 1.0), l1=0.05)


@pytest.mark.parametrize(
    ("backend", "expected"), [("highs", {"Newton steps", "cutting planes"}), ("native", set())]
)
def test_a_smooth_loss_on_a_linear_solver(backend, expected):
    X, y = table(200, 4)
    model = fc.fit(X, y > 1.0, loss="logistic", l1=0.02, backend=backend)
    assert strategies(model) == expected
    assert_stationary(model, X, expit(residuals(model, X, 0.0)) - (y > 1.0), l1=0.02)


def test_cutting_planes_serve_only_curved_rows():
    X, y = table(18, 4)
    model = fc.fit(X, y, loss="huber", delta=1.0, l2=0.1, backend="highs")
    assert strategies(model) == {"cutting planes"}
    assert_stationary(model, X, residuals(model, X, y).clip(-1.0, 1.0), l2=0.1)
    assert not strategies(fc.fit(X, y, loss="absolute", backend="highs"))


@pytest.mark.parametrize(("rows", "expected"), [(2000, {"constraint generation"}), (100, set())])
def test_constraint_generation_on_a_long_minimax_fit(rows, expected):
    X, y = table(rows, 4)
    model = fc.fit(X, y, loss="minimax")
    assert strategies(model) == expected
    assert model.route.rows < 500
    A = with_ones(X)
    A = np.column_stack((np.vstack((A, -A)), -np.ones(2 * rows)))
    found = linprog(np.eye(6)[5], A, np.append(y, -y), bounds=(None, None))
    np.testing.assert_allclose(model.parameters, found.x[:5], atol=1e-8)


@pytest.fixture
def screenings(monkeypatch):
    """The number of rows of each form that is screened."""
    sizes, screen_rows = [], routing.screen_rows

    def recorded(form, *others):
        sizes.append(form.n_rows)
        return screen_rows(form, *others)

    monkeypatch.setattr(routing, "screen_rows", recorded)
    return sizes


@pytest.mark.parametrize(("rows", "expected"), [(5000, [5000]), (900, [])])
def test_row_screening_once(rows, expected, screenings):
    X, y = table(rows, 4)
    model = fc.fit(X, y, loss="quantile", quantile=0.8)
    assert screenings == expected
    assert strategies(model) == ({"row screening"} if expected else set())
    assert model.route.rows <= 900
    np.testing.assert_allclose(model.parameters, quantile_fit(X, y, 0.8), atol=1e-8)


def test_row_screening_twice(screenings):
    X, y = table(300_000, 5)
    model = fc.fit(X, y, loss="absolute")
    whole, band = screenings
    assert whole == 300_000 > 3 * band > 9 * model.route.rows
    # At the optimum, six rows that are fitted exactly balance the others with slopes in [−1, 1].
    A, r = with_ones(X), residuals(model, X, y)
    is_exact = abs(r) < 1e-11
    assert abs(np.linalg.solve(A[is_exact].T, np.sign(r * ~is_exact) @ A)).max() <= 1.0


@pytest.mark.parametrize(("shift", "expected"), [(2.0**30, {"centring"}), (100.0, set())])
def test_centring_of_a_column_far_from_zero(shift, expected):
    X, y = table(100, 3)
    X = np.round(X * 2**16) / 2**16  # so that the shift is exact
    model = fc.fit(X + np.array([shift, 0.0, 0.0]), y, loss="absolute")
    assert strategies(model) == expected
    np.testing.assert_allclose(model.coef, quantile_fit(X, y, 0.5)[1:], atol=1e-7)


@pytest.mark.parametrize(("rows", "is_screened"), [(2000, True), (300, False)])
def test_the_bootstrap_screens_the_replicates_of_a_long_fit(rows, is_screened, monkeypatch):
    X, y = table(rows, 3)
    model = fc.fit(X, y, loss="quantile", quantile=0.7)
    replicates, sizes = [], []
    refit, solve_screened = bootstrap.refit_all, bootstrap.solve_screened

    def recorded_refit(sample, screenings, counts):
        outcomes = refit(sample, screenings, counts)
        replicates.extend(zip(counts.astype(int), outcomes, strict=True))
        return outcomes

    def recorded_screening(rest, screens, *others):
        found = solve_screened(rest, screens, *others)
        sizes.append(screens[0].kept.n_rows)
        return found

    monkeypatch.setattr(bootstrap, "refit_all", recorded_refit)
    monkeypatch.setattr(bootstrap, "solve_screened", recorded_screening)
    model.standard_errors("bootstrap", replicates=10, seed=0, n_jobs=1)
    assert (len(replicates), len(sizes)) == (10, 10 * is_screened)
    assert all(size < rows / 4 for size in sizes)
    for counts, x in replicates[:3]:
        drawn = np.repeat(np.arange(rows), counts)
        np.testing.assert_allclose(x[0], quantile_fit(X[drawn], y[drawn], 0.7), atol=1e-8)
