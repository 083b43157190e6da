"""Answers from R's quantreg and glm, and from scikit-learn."""

import numpy as np
import pytest
from sklearn import linear_model, svm

import fitcore as fc
from fitcore import read_table
from tests.conftest import EXAMPLES

ENGEL = {
    0.1: (110.1415742049484, 0.401765759303481),
    0.25: (95.48353963455286, 0.47410320819331),
    0.5: (81.48224741693622, 0.56018055120942),
    0.75: (62.39658552896441, 0.64401413936869),
    0.9: (67.35087208012975, 0.686299480371905),
}
CPS1988_PINBALL_SUMS = {
    0.05: 2003.26308034772,
    0.25: 5422.01077864267,
    0.5: 6250.6068367298,
    0.75: 4709.57577315671,
    0.95: 1533.1663950361,
}


def test_engel(backend):
    table = read_table(EXAMPLES / "engel.csv")
    model = fc.fit(table, "foodexp", loss="quantile", quantile=list(ENGEL), backend=backend)
    np.testing.assert_allclose(model.parameters, list(ENGEL.values()), rtol=1e-9)


def test_stackloss(backend):
    table = np.loadtxt(EXAMPLES / "stackloss.csv", delimiter=",", skiprows=1)
    model = fc.fit(table[:, :3], table[:, 3], backend=backend)
    expected = -39.68985507246379, 0.8318840579710135, 0.5739130434782647, -0.0608695652173913
    np.testing.assert_allclose(model.parameters, expected, rtol=1e-9)


def test_cps1988(tables, backend):
    table = read_table(tables / "CPS1988.csv")
    formula = "log(wage) ~ experience + I(experience**2) + education"
    for level, pinball_sum in CPS1988_PINBALL_SUMS.items():
        model = fc.fit(table, formula, loss="quantile", quantile=level, backend=backend)
        assert model.objective * 28155 == pytest.approx(pinball_sum, rel=1e-11)


def test_nmes1988(tables, backend):
    formula = "visits ~ hospital + chronic + school + age"
    model = fc.fit(read_table(tables / "NMES1988.csv"), formula, loss="poisson", backend=backend)
    expected = [1.3171205063, 0.1837760543, 0.1733652824, 0.0269454949, -0.0293285334]
    np.testing.assert_allclose(model.parameters, expected, atol=1e-8)


N = 150
TIGHT = {"tol": 1e-12, "max_iter": 100_000}


@pytest.mark.parametrize(
    ("peer", "keywords"),
    [
        (linear_model.LinearRegression(), {"loss": "squared"}),
        (
            linear_model.ElasticNet(0.3, l1_ratio=0.5, **TIGHT),
            {"loss": "squared", "l1": 0.15, "l2": 0.15},
        ),
        (
            linear_model.Lasso(0.1, positive=True, **TIGHT),
            {"loss": "squared", "l1": 0.1, "constraints": "coef >= 0"},
        ),
        (
            linear_model.QuantileRegressor(quantile=0.8, alpha=0.02),
            {"loss": "quantile", "quantile": 0.8, "l1": 0.02},
        ),
        (
            linear_model.PoissonRegressor(alpha=0.1, solver="newton-cholesky", **TIGHT),
            {"loss": "poisson", "l2": 0.1},
        ),
        (
            linear_model.LogisticRegression(C=0.1, solver="newton-cholesky", **TIGHT),
            {"loss": "logistic", "l2": 10 / N},
        ),
        (svm.SVC(kernel="linear", C=0.1, tol=1e-10), {"loss": "hinge", "l2": 10 / N}),
        (
            svm.SVR(kernel="linear", C=0.1, epsilon=0.5, tol=1e-10),
            {"loss": "epsilon_insensitive", "epsilon": 0.5, "l2": 10 / N},
        ),
        (
            svm.LinearSVC(C=0.1, fit_intercept=False, **TIGHT),
            {"loss": "squared_hinge", "l2": 10 / N, "intercept": False},
        ),
    ],
    ids=lambda value: value["loss"] if isinstance(value, dict) else "",
)
def test_scikit_learn(peer, keywords, backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 4))
    y = X @ [1.0, -1.0, 0.5, 0.0] + rng.normal(size=N)
    if hasattr(peer, "decision_function"):
        y = np.where(y > 0, "yes", "no")
    elif keywords["loss"] == "poisson":
        y = np.round(np.exp(y / 2))
    model = fc.fit(X, y, backend=backend, **keywords)
    np.testing.assert_allclose(model.coef, peer.fit(X, y).coef_.ravel(), atol=2e-6)
