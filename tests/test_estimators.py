import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fitcore as fc
from fitcore.estimators import Classifier, Regressor


@pytest.mark.filterwarnings("ignore:Redundant columns")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [Regressor(), Classifier()], ids=repr)
def test_passes_every_check_of_scikit_learn(estimator):
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 50 and not failed


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_the_default_classifier_is_scikit_learns_one_against_the_rest(convert):
    X, y = load_iris(return_X_y=True)
    theirs = OneVsRestClassifier(LogisticRegression(solver="newton-cholesky", tol=1e-12)).fit(X, y)
    ours = Classifier().fit(convert(X), y)
    assert_allclose(ours.predict_proba(convert(X)), theirs.predict_proba(X), atol=1e-6)


def test_a_search_over_a_pipeline_pickles():
    X, y = load_iris(return_X_y=True)
    grid = {"classifier__l1": [0.001, 5.0], "classifier__backend": ["native"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), Classifier()), grid, cv=3).fit(X, y)
    assert search.best_params_["classifier__l1"] == 0.001
    assert pickle.loads(pickle.dumps(search)).score(X, y) > 0.9


def test_rules_and_summaries_use_a_frames_names():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["price", "size"])
    fitted = Regressor("squared", constraints=["price <= 0"], backend="highs")
    fitted.fit(X, X["price"] + X["size"])
    assert fitted.coef_[0] == 0.0 and fitted.model_.backend == "highs"
    assert fitted.model_.feature_names == ("price", "size")


def test_only_logistic_loss_offers_probabilities():
    assert not hasattr(Classifier("hinge"), "predict_proba")


def test_a_regressor_refuses_a_loss_for_classes():
    with pytest.raises(fc.InputError, match="use Classifier"):
        Regressor("hinge", l2=1.0).fit([[0.0], [1.0]], [0, 1])


def test_says_that_scikit_learn_is_missing():
    code = "import sys; sys.modules['sklearn'] = None; import fitcore.estimators"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "fitcore.estimators needs scikit-learn" in run.stderr
