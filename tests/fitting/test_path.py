import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import lasso_path
from threadpoolctl import threadpool_info, threadpool_limits

import fitcore as fc
from tests.fitting.test_fit import problem
from tests.random_fits import FAMILIES


@pytest.mark.parametrize(("rows", "columns"), [(300, 20), (40, 400)])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
def test_lasso_path_matches_scikit_learn(rows, columns, storage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.2)
    y = X[:, :5].sum(axis=1) + rng.normal(size=rows)
    path = fc.path(storage(X), y, loss="squared", points=30)
    centred = X - X.mean(axis=0), y - y.mean()
    expected = lasso_path(*centred, alphas=path.l1, tol=1e-14, max_iter=10**6)[1].T
    np.testing.assert_allclose(path.coef, expected, atol=1e-6)
    assert not path.coef[0].any()
    assert path.coef[1].any()
    assert all(certificate.passed for certificate in path.certificates)


@pytest.mark.parametrize("loss", FAMILIES)
def test_each_point_is_the_fit_at_its_penalty(loss):
    X, y, keywords = problem(loss)
    del keywords["l1"]
    values = [0.02, 0.0, 5.0, 0.02, 0.001]
    path = fc.path(X, y, l1=values, constraints="x1 <= 0.5", **keywords)
    assert path.l1.tolist() == values
    for index, l1 in enumerate(values):
        model = fc.fit(X, y, l1=l1, constraints="x1 <= 0.5", **keywords)
        assert path[index].objective == pytest.approx(model.objective, rel=1e-9)
        np.testing.assert_allclose(path.coef[index], model.coef, atol=1e-6)
    assert not fc.path(X, y, points=2, **keywords).coef[0].any()


@pytest.mark.parametrize("loss", ["absolute", "logistic"])
def test_wide_paths_use_working_sets_on_every_backend(loss, backend):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(25, 600))
    y = np.sign(X[:, 0] - X[:, 1] + 0.3 * rng.normal(size=25))
    path = fc.path(X, y, loss=loss, l1=[0.3, 0.15], backend=backend)
    whole = fc.fit(X, y, loss=loss, l1=0.15, reduce=False, backend="cvxpy")
    assert path.objective[1] == pytest.approx(whole.objective, rel=1e-9)
    assert path[1].route.columns < 300


def test_a_penalty_between_two_points_is_solved_for():
    path = fc.path(np.eye(3), [3, 0.5, -0.99], loss="squared", intercept=False, l1=[1, 0.01])
    np.testing.assert_allclose(path.at(1 / 3).coef, [2, 0, 0], atol=1e-12)


def test_features_of_weight_zero_are_not_penalised():
    X, y, _ = problem("squared")
    path = fc.path(X, y, loss="squared", l1_weights=[0, 1, 1, 1], points=3)
    np.testing.assert_allclose(path.coef[0], [np.polyfit(X[:, 0], y, 1)[0], 0, 0, 0])


def test_progress_goes_to_standard_error_when_asked(capsys):
    X, y, _ = problem("absolute")
    fc.path(X, y, points=3, progress=True)
    assert "3 of 3" in capsys.readouterr().err


@pytest.mark.parametrize(("shape", "loss"), [((4000, 80), "logistic"), ((180, 2000), "squared")])
def test_two_cores_give_the_same_path_and_leave_blas_as_it_was(shape, loss):
    rng = np.random.default_rng(2)
    X = rng.normal(size=shape)
    y = np.sign(X[:, :5].sum(axis=1) + rng.normal(size=shape[0]))
    paths = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            before = threadpool_info()
            paths.append(fc.path(X, y, loss=loss))
            assert threadpool_info() == before
    np.testing.assert_allclose(paths[0].coef, paths[1].coef, atol=1e-7)
    assert paths[0][99].route.solves < paths[1][99].route.solves


def test_the_default_grid_reaches_columns_in_small_units():
    rng = np.random.default_rng(0)
    X = np.column_stack((rng.normal(5e4, 3e4, 300), rng.random(300) < 0.5))
    y = X @ [1e-4, 2] + rng.normal(size=300)
    path = fc.path(X, y, loss="squared")
    assert not path.coef[0].any()
    assert path.coef[-1] == pytest.approx(fc.fit(X, y, loss="squared").coef, rel=0.01)


def test_a_long_path_through_the_origin_starts_with_no_variables():
    X, y, _ = problem("absolute", rows=3000)
    path = fc.path(X, y, intercept=False, points=3)
    assert path.objective[0] == pytest.approx(np.abs(y).mean())
