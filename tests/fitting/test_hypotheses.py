import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse, stats

import fitcore as fc

EXAMPLES = Path(__file__).parents[2] / "examples"
ENGEL, WAGES = (pd.read_csv(EXAMPLES / f"{name}.csv") for name in ("engel", "wages"))
pytestmark = pytest.mark.filterwarnings("ignore:.* ignore the clusters")
WAGES = WAGES.assign(
    y=np.log(WAGES.wage), firm=WAGES.index // 40, member=1 * (WAGES.union == "yes")
)
FORMULA = "y ~ education + experience + region"
ORDER = ["Intercept", "education", "experience"] + [
    f"region[T.{name}]" for name in ("northeast", "south", "west")
]
THEIRS = {
    "model": {},
    "sandwich": {"cov_type": "HC1"},
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": WAGES.firm}},
}


@pytest.mark.parametrize("method", THEIRS)
def test_least_squares_as_in_statsmodels(method):
    theirs = smf.ols(FORMULA, WAGES).fit(use_t=True, **THEIRS[method])
    model = fc.fit(WAGES, FORMULA, loss="squared", groups="firm")
    inference = model.inference(method)
    assert_allclose(inference.covariance, theirs.cov_params().loc[ORDER, ORDER], rtol=1e-6)
    for ours, hypothesis in [
        ("region", ORDER[3:]),
        (["region", "region[west]"], ORDER[3:]),
        ("education == 8 * experience", ["education = 8 * experience"]),
        (["intercept == 1.5", "region[west]"], ["Intercept = 1.5", "region[T.west]"]),
        ("region[south] + 0.1 == region[west] / 2", ["region[T.south] + 0.1 = region[T.west] / 2"]),
    ]:
        found, expected = inference.test(ours), theirs.f_test(", ".join(hypothesis))
        assert_allclose([found.statistic, found.p_value], [expected.fvalue, expected.pvalue], 1e-5)
        assert found.degrees_of_freedom == (expected.df_num, expected.df_denom)
    # Its own intervals for predictions ignore the number of clusters.
    fitted, reach = theirs.get_prediction(WAGES[:7]), stats.t(expected.df_denom).interval(0.9)
    bands = fitted.predicted_mean[:, None] + np.outer(fitted.se_mean, reach)
    assert_allclose(model.predict_interval(WAGES[:7], 0.9, method=method), bands, rtol=1e-5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("loss", "family"), [("logistic", "Binomial"), ("poisson", "Poisson")])
def test_likelihoods_as_in_statsmodels(loss, family, convert):
    X, offset = WAGES[["education", "experience"]].to_numpy(float), np.cos(np.arange(len(WAGES)))
    design = sm.add_constant(X)
    theirs = sm.GLM(WAGES.member, design, getattr(sm.families, family)(), offset).fit(tol=1e-13)
    model = fc.fit(convert(X), WAGES.member, loss=loss, offset=offset)
    found = model.inference("model").test(model.feature_names)
    assert_allclose(found.p_value, theirs.wald_test(np.eye(3)[1:], scalar=True).pvalue, rtol=1e-5)
    bands = model.predict_interval(convert(X[:4]), method="model", offset=offset[:4])
    assert_allclose(bands, theirs.get_prediction(design[:4], offset=offset[:4]).conf_int(), 1e-6)


@pytest.mark.parametrize(
    ("method", "statistic", "p_value"),
    [("nid", 15.556700794, 2.4493377593e-07), ("ker", 9.8800849259, 5.8658571138e-05)],
)
def test_slopes_across_quantiles_as_in_quantreg(method, statistic, p_value):
    """From `anova.rq` in quantreg 5.94."""
    model = fc.fit(ENGEL, "foodexp", loss="quantile", quantile=[0.75, 0.25, 0.5])
    inference = model.inference(method)
    for found in (inference.test_equal(), inference.test_equal("income")):
        assert_allclose([found.statistic, found.p_value], [statistic, p_value], rtol=1e-6)
        assert found.degrees_of_freedom == (2, 703)


@pytest.mark.parametrize("method", ["iid", "nid", "ker", "sandwich", "cluster", "bootstrap"])
def test_the_correlation_across_quantiles_is_that_of_theory(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1))
    keywords = {"loss": "quantile", "quantile": [0.25, 0.5], "groups": np.arange(4000) // 2}
    model = fc.fit(X, X[:, 0] + rng.normal(size=4000), **keywords)
    inference = model.inference(method)
    errors = inference.errors.ravel()
    expected = np.kron([[1, 3**-0.5], [3**-0.5, 1]], np.eye(2))
    correlation = inference.covariance / np.outer(errors, errors)
    assert_allclose(correlation.diagonal(), 1.0)
    assert_allclose(correlation, expected, atol=0.2 if method == "bootstrap" else 0.06)
    at_zero = model.predict_interval(np.zeros((1, 1)), method=method)
    assert_allclose(at_zero[0], inference.intervals()[:, 0])


@pytest.mark.parametrize("method", ["sandwich", "bootstrap"])
def test_units_and_origins_change_no_test_or_interval(method):
    def results(X):
        model = fc.fit(X, WAGES.y, loss="squared")
        everything = model.inference(method).test(["intercept", *model.feature_names])
        return [everything.statistic, *model.predict_interval(X[:3], method=method).ravel()]

    X = WAGES[["education", "experience"]].to_numpy(float)
    assert_allclose(results(X * [1, 1e-10] + [1.6e9, 0]), results(X), rtol=1e-4)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("regoin", "Did you mean 'region'"),
        ("education >= 0", "linear equalities"),
        ("education <= experience", "linear equalities"),
        ("abs(education) <= 1", "linear equalities"),
        ("sum(residual) == 0", "linear equalities"),
        (["education == 1", "education == 2"], "contradict"),
        ("education - education == 0", "nothing about any coefficient"),
        ([], "text, or a list"),
        (3, "text, or a list"),
    ],
)
def test_a_bad_hypothesis_is_named(hypothesis, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(WAGES, FORMULA, loss="squared").inference().test(hypothesis)


@pytest.mark.filterwarnings("ignore::fitcore.FitcoreWarning")
def test_what_the_errors_cannot_support_is_refused():
    model = fc.fit(WAGES, FORMULA, loss="squared")
    for few in (model.inference(clusters=WAGES.index % 3), model.inference(replicates=3)):
        with pytest.raises(fc.InputError, match="cannot test 3 equalities"):
            few.test("region")
    with pytest.raises(fc.InputError, match="two or more"):
        model.inference().test_equal()
    shrunk = fc.fit(WAGES, FORMULA, loss="squared", l2=0.1)
    with pytest.raises(fc.InputError, match="not valid"):
        shrunk.inference("bootstrap", replicates=9).test("region")
    with pytest.raises(fc.InputError, match="not valid"):
        shrunk.predict_interval(WAGES, method="bootstrap", replicates=9)


def test_the_covariance_outlives_the_rows():
    X = np.asfortranarray(WAGES[["education", "experience"]], float)
    model = fc.fit(X, WAGES.y, loss="squared", intercept=False)
    expected, inference = model.inference().covariance, model.inference()
    X[:] = 0.0
    pickled = pickle.dumps(inference)
    assert len(pickled) < 2000
    assert_allclose(pickle.loads(pickled).covariance, expected)


@pytest.mark.filterwarnings("ignore:There are no errors for intercept")
def test_a_dummy_for_each_cluster_costs_no_degrees_of_freedom():
    rng, person = np.random.default_rng(0), np.arange(600) // 2
    x = rng.normal(size=600)
    table = pd.DataFrame({"x": x, "y": x + rng.normal(size=600), "i": person})
    within = table - table.groupby("i").transform("mean")
    theirs = smf.ols("y ~ x", within).fit(cov_type="cluster", cov_kwds={"groups": person})
    errors = fc.fit(table, "y ~ x + C(i)", loss="squared", groups=person).standard_errors()
    assert errors[1] == pytest.approx(theirs.bse["x"])
