"""Each row of the scikit-learn and statsmodels tables in the manual, run on both sides."""

import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model, svm

import fitcore as fc

PAGE = (Path(__file__).parents[1] / "docs" / "translations.md").read_text(encoding="utf-8")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(81, 3))
SIGNAL = 1 + X @ [1, -0.5, 0] + RNG.normal(size=81)
SYMBOLS = {"a": 0.1, "r": 0.3, "q": 0.3, "C": 0.2, "e": 0.4, "n": 81, "w": RNG.uniform(1, 3, 81)}


def rows(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = re.findall(r"^\| `(.+)` \| `(.+)` \|$", section, re.MULTILINE)
    assert found
    return found


def fit_with(keywords):
    keywords = eval(f"dict({keywords})", {"np": np, **SYMBOLS})
    y = np.round(np.abs(SIGNAL)) if keywords["loss"] == "poisson" else SIGNAL
    if keywords["loss"] in ("logistic", "hinge", "squared_hinge"):
        y = 1.0 * (SIGNAL > 1)
    return y, fc.fit(X, y, **keywords)


@pytest.mark.parametrize(("theirs", "ours"), rows("scikit-learn"))
def test_scikit_learn(theirs, ours):
    if theirs.startswith("LogisticRegression") and "l1_ratio" in theirs:
        pytest.importorskip("sklearn", "1.8")  # before that, l1_ratio alone is ignored
    y, model = fit_with(ours)
    other = eval(theirs, vars(linear_model) | vars(svm) | SYMBOLS)
    tight = {"tol": 1e-9, "max_iter": 100_000}
    other.set_params(**{k: v for k, v in tight.items() if k in other.get_params()}).fit(X, y)
    assert_allclose(model.coef, other.coef_.ravel(), atol=1e-4)
    assert_allclose(model.intercept, other.intercept_, atol=1e-4)


@pytest.mark.parametrize(("theirs", "ours"), rows("statsmodels"))
def test_statsmodels(theirs, ours):
    y, model = fit_with(ours)
    other = eval(theirs, vars(sm) | SYMBOLS | {"y": y, "X": X, "X1": sm.add_constant(X)})
    assert_allclose(model.parameters, other.params, atol=1e-4)


def test_huber_regressor():
    other = linear_model.HuberRegressor(alpha=0, tol=1e-10).fit(X, SIGNAL)
    model = fc.fit(X, SIGNAL, loss="huber", delta=other.epsilon * other.scale_)
    assert_allclose(model.coef, other.coef_, atol=1e-4)
