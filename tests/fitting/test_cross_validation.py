import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LassoCV
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import fitcore as fc
from fitcore.data import prepare
from fitcore.fitting.cross_validation import make_folds
from fitcore.fitting.training import Classes

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 5))
Y = 2 * X[:, 0] - X[:, 1] + RNG.normal(size=60)
L1 = [0.01, 1.0, 0.3, 0.1]


def test_as_in_scikit_learn_with_weights():
    weights = np.random.default_rng(1).uniform(0.2, 3, 60)
    path = fc.path(X, Y, loss="squared", weights=weights, cv=KFold(5), points=15)
    theirs = LassoCV(alphas=path.l1, cv=KFold(5), tol=1e-12).fit(X, Y, sample_weight=weights)
    assert_allclose(2 * path.cv.errors, theirs.mse_path_.T, rtol=1e-7)
    assert_allclose(path.cv.shares, weights.reshape(5, 12).sum(axis=1) / weights.sum())


def test_the_choices_are_refitted_to_all_the_rows():
    path = fc.path(X, Y, loss="squared", l1=L1, cv=5)
    cv = path.cv
    assert_allclose(cv.standard_error, cv.errors.std(axis=0, ddof=1) / 5**0.5)
    assert cv.best_l1 == L1[cv.mean.argmin()]
    limit = cv.mean.min() + cv.standard_error[cv.best_index]
    assert cv.one_se_l1 == max(np.array(L1)[cv.mean <= limit]) > cv.best_l1
    for model, l1 in ((path.best, cv.best_l1), (path.one_se, cv.one_se_l1)):
        assert_allclose(model.coef, fc.fit(X, Y, loss="squared", l1=l1).coef, atol=1e-8)


def test_scales_delta_and_knots_come_from_the_training_rows_alone():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] * np.linspace(1, 9, 60), "y": Y})
    formula, keywords = "y ~ bs(a, df=5) + b", {"loss": "huber", "standardize": True}
    path = fc.path(table, formula, l1=L1, cv=KFold(3), **keywords)
    for errors, (train, test) in zip(path.cv.errors, KFold(3).split(X), strict=True):
        fits = [fc.fit(table.iloc[train], formula, l1=l1, **keywords) for l1 in L1]
        assert_allclose(errors, [fit.score(table.iloc[test]).loss for fit in fits], rtol=1e-6)


def test_folds_of_squared_loss_survive_awkward_columns():
    awkward = np.column_stack(
        (X * [1e8, 1e-8, 1, 1, 1] + [0, 0, 1e7, 0, 0], X[:, 3], X[:, 0] > 1.5)
    )
    keywords = {"loss": "squared", "standardize": True, "l1": [*L1, 1e-5]}
    path = fc.path(awkward, Y + 1e6, cv=KFold(5), **keywords)
    for errors, (train, test) in zip(path.cv.errors, KFold(5).split(X), strict=True):
        alone = fc.path(awkward[train], Y[train] + 1e6, **keywords)
        assert_allclose(errors, alone.error(awkward[test], Y[test] + 1e6), rtol=1e-6)


def test_a_rare_class_gets_fewer_stratified_folds():
    with pytest.warns(fc.FitcoreWarning, match="only 2 rows, so there are 2 folds in place of 10"):
        path = fc.path(X, np.arange(60) < 2, loss="logistic", cv=10, points=5, measure="error")
    assert path.cv.description == "2 stratified folds"
    assert_allclose(path.cv.errors[:, 0], 1 / 30, atol=0.04)
    with pytest.raises(fc.InputError, match="True has only 1 row"):
        fc.path(X, np.arange(60) < 1, loss="logistic", cv=10)


def test_folds_keep_groups_whole_and_share_out_the_rare_class():
    groups, labels = np.arange(60) // 3, np.arange(60) % 12 == 0
    dataset = prepare(X, labels, columns={"groups": groups})
    splits = make_folds(dataset, Classes(False, True), 5, time_ordered=False, seed=0).splits
    assert_array_equal(np.sort(np.concatenate([test for _, test in splits])), np.arange(60))
    for train, test in splits:
        assert not set(groups[train]) & set(groups[test]) and labels[test].sum() == 1


def errors(**keywords):
    return fc.path(X, Y, loss="squared", l1=L1, **keywords).cv.errors


def test_time_order_is_that_of_scikit_learn():
    assert_array_equal(errors(cv=6, time_ordered=True), errors(cv=TimeSeriesSplit(6)))


def test_a_splitter_is_given_the_groups():
    groups = np.arange(60) % 7
    listed = list(GroupKFold(3).split(X, Y, groups))
    assert_array_equal(errors(cv=GroupKFold(3), groups=groups), errors(cv=listed))


def test_workers_do_not_change_the_numbers_but_the_seed_does():
    with joblib.parallel_config("threading"):
        assert_array_equal(errors(cv=4, n_jobs=2), errors(cv=4))
    assert (errors(cv=4, seed=1) != errors(cv=4)).all()


def test_weightless_and_dropped_rows_are_as_if_absent():
    absent = fc.path(X[1:], Y[1:], loss="squared", l1=L1, cv=4).cv.errors
    assert_allclose(errors(cv=4, weights=1.0 * (np.arange(60) > 0)), absent)
    listed, gappy = list(KFold(3).split(X)), np.append(np.nan, Y[1:])
    with pytest.warns(fc.FitcoreWarning, match="Dropped"):
        dropped = fc.path(X, gappy, loss="squared", l1=L1, cv=listed, missing="drop")
    assert_allclose(dropped.cv.errors, errors(cv=listed, weights=1.0 * (np.arange(60) > 0)))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"cv": 1}, "at least 2"),
        ({"cv": "ten"}, "number of folds"),
        ({"cv": [([0, 1], [1, 2])] * 2}, "also holds out"),
        ({"cv": [([0, 1], [60])] * 2}, "below 60"),
        ({"cv": GroupKFold(3)}, "groups"),
        ({"cv": 3, "measure": "error"}, "needs a classification"),
        ({"time_ordered": True}, "only with cv"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises(fc.InputError, match=message):
        errors(**keywords)


def test_poisson_folds_are_scored_by_their_deviance():
    counts = np.random.default_rng(0).poisson(np.exp(3 + X[:, 0]))
    path = fc.path(X, counts, loss="poisson", l1=[1e4, 1.0], cv=KFold(5))
    for errors, (train, test) in zip(path.cv.errors, KFold(5).split(X), strict=True):
        means = fc.fit(X[train], counts[train], loss="poisson", l1=1.0).predict(X[test])
        assert 2 * errors[1] == pytest.approx(mean_poisson_deviance(counts[test], means), rel=1e-5)
    assert path.cv.one_se_l1 == 1.0
