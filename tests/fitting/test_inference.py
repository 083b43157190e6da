import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import fitcore as fc

ENGEL = pd.read_csv(Path(__file__).parents[2] / "examples" / "engel.csv")
# From R's quantreg 5.94, at the quantiles 0.1, 0.25, 0.5, 0.75 and 0.9.
QUANTREG = {
    "iid": [
        [17.863830909, 0.016083058022],
        [15.86190765, 0.014280698377],
        [13.239079718, 0.011919329529],
        [10.671063805, 0.0096073087124],
        [20.567398192, 0.018517117642],
    ],
    "nid": [
        [29.397678798, 0.040240167669],
        [21.392369752, 0.029055273483],
        [19.250660252, 0.028277209684],
        [16.305376603, 0.023239168132],
        [22.395383145, 0.028490722376],
    ],
    "ker": [
        [29.296543397, 0.039896880197],
        [24.163919492, 0.02954882232],
        [30.215315853, 0.037317035453],
        [29.118756022, 0.036216065356],
        [22.569195104, 0.027960232829],
    ],
}
CPS1988 = [
    [0.052662698226, 0.0023166340087, 4.5204069371e-05, 0.0036820627581],
    [0.02866398351, 0.0015192835719, 3.6122315469e-05, 0.0018522492613],
    [0.021896553303, 0.001147295508, 2.5970050106e-05, 0.0013954407159],
    [0.020226163593, 0.00097483590801, 2.2468812866e-05, 0.0013351498465],
    [0.036357605353, 0.0016649127912, 3.7895538256e-05, 0.002394479132],
]
QUANTILE_METHODS = ["iid", "nid", "ker", "sandwich", "smoothed", "bootstrap"]


def noisy(n_rows=200, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 2, (n_rows, 2))
    return X, 1 + X @ [2, -1] + (0.2 + X[:, 0]) * rng.normal(size=n_rows)


@pytest.mark.parametrize("method", QUANTREG)
def test_engel_as_in_quantreg(method):
    model = fc.fit(ENGEL, "foodexp", loss="quantile", quantile=[0.1, 0.25, 0.5, 0.75, 0.9])
    assert_allclose(model.standard_errors(method), QUANTREG[method], rtol=1e-7)


def test_iid_errors_need_equal_weights():
    equal = fc.fit(ENGEL, "foodexp", weights=np.full(len(ENGEL), 7.0))
    assert_allclose(equal.standard_errors("iid"), QUANTREG["iid"][2], rtol=1e-7)
    unequal = fc.fit(ENGEL, "foodexp", weights=1 + np.arange(len(ENGEL)) % 3)
    with pytest.raises(fc.InputError, match="unequal weights"):
        unequal.standard_errors("iid")


@pytest.mark.parametrize("method", ["nid", "ker"])
def test_weighted_engel_as_in_quantreg(method):
    expected = {"nid": [27.020958395, 0.039554365478], "ker": [29.899576561, 0.038615884452]}
    weights = 1 + np.arange(len(ENGEL)) % 3
    model = fc.fit(ENGEL, "foodexp", loss="quantile", quantile=0.3, weights=weights)
    assert_allclose(model.standard_errors(method), expected[method], rtol=1e-7)


def test_every_backend_gives_the_same_errors(backend):
    model = fc.fit(ENGEL, "foodexp", backend=backend)
    assert_allclose(model.standard_errors(), QUANTREG["nid"][2], rtol=1e-6)


def test_cps1988_as_in_quantreg(tables):
    table = pd.read_csv(tables / "CPS1988.csv")
    X = np.column_stack((table.experience, table.experience**2, table.education))
    model = fc.fit(X, np.log(table.wage), loss="quantile", quantile=[0.05, 0.25, 0.5, 0.75, 0.95])
    assert_allclose(model.standard_errors("nid"), CPS1988, rtol=1e-5)


def test_nmes1988_as_in_glm(tables):
    table = pd.read_csv(tables / "NMES1988.csv")
    model = fc.fit(table, "visits ~ hospital + chronic + school + age", loss="poisson")
    expected = [0.0791352549933, 0.0058792498597, 0.0042587718339, 0.0017343952012, 0.0100938319]
    assert_allclose(model.standard_errors("model"), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_smooth_losses_as_in_statsmodels(loss, convert):
    X, y = noisy()
    rng, groups = np.random.default_rng(1), np.arange(200) // 5
    weights, offset = rng.integers(1, 4, 200), rng.normal(0, 0.1, 200)
    y = {"squared": y, "logistic": 1.0 * (y > 2), "poisson": np.round(np.abs(y))}[loss]
    family = {"squared": "Gaussian", "logistic": "Binomial", "poisson": "Poisson"}[loss]
    theirs = sm.GLM(
        y, sm.add_constant(X), getattr(sm.families, family)(), var_weights=weights, offset=offset
    )
    model = fc.fit(convert(X), y, loss=loss, weights=weights, offset=offset)
    plain = theirs.fit(tol=1e-13, use_t=loss == "squared")
    assert_allclose(model.standard_errors("model"), plain.bse, rtol=1e-6)
    assert_allclose(model.confidence_intervals("model", level=0.9), plain.conf_int(0.1), rtol=1e-6)
    assert_allclose(model.inference("model").p_values, plain.pvalues, rtol=1e-3)
    robust = theirs.fit(tol=1e-13, cov_type="HC0").bse * (200 / 197) ** 0.5
    assert_allclose(model.standard_errors(), robust, rtol=1e-6)
    clustered = theirs.fit(tol=1e-13, cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(model.standard_errors(clusters=groups), clustered.bse, rtol=1e-6)


def test_huber_as_in_statsmodels():
    X, y = noisy()
    theirs = sm.RLM(y, sm.add_constant(X)).fit(tol=1e-13, conv="coefs")
    model = fc.fit(X, y, loss="huber", delta=1.345 * theirs.scale)
    assert_allclose(model.standard_errors("model"), theirs.bse, rtol=1e-6)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_default_intervals_cover_under_unequal_variances(loss):
    def covers(seed):
        lower, upper = fc.fit(*noisy(400, seed), loss=loss).confidence_intervals().T
        return (lower < [1, 2, -1]) & (upper > [1, 2, -1])

    assert_allclose(np.mean([covers(seed) for seed in range(1000)], axis=0), 0.95, atol=0.02)


@pytest.mark.parametrize(
    ("loss", "method"),
    [*(("absolute", m) for m in QUANTILE_METHODS), ("squared", "model"), ("huber", "sandwich")],
)
def test_errors_follow_a_change_of_units(loss, method):
    X, y = noisy()
    X[:, 0] = np.round(1e4 * X[:, 0])
    keywords = {"replicates": 20} if method == "bootstrap" else {}
    plain = fc.fit(X, y, loss=loss).standard_errors(method, **keywords)
    awkward = fc.fit(X * [1, 1e-10] + [1.6e12, 0], y * 1e-9, loss=loss)
    assert_allclose(awkward.standard_errors(method, **keywords)[1:], plain[1:] * [1e-9, 10], 1e-5)


@pytest.mark.parametrize("method", ["cluster", "bootstrap"])
@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_copies_of_a_row_are_no_more_evidence_than_the_row(loss, method):
    X, y = noisy()
    once = fc.fit(X, y, loss=loss).standard_errors("bootstrap")
    copied = fc.fit(X.repeat(4, axis=0), y.repeat(4), loss=loss)
    errors = copied.standard_errors(method, clusters=np.arange(200).repeat(4))
    assert_allclose(errors, once, rtol=0.25)


def test_clusters_stay_aligned_past_dropped_weightless_and_held_out_rows():
    X, y = noisy()
    firms = [f"firm {k // 7}" for k in range(200)]
    table = pd.DataFrame({"a": X[:, 0], "y": y, "firm": firms, "w": 1.0})
    table.loc[3, "a"], table.loc[20, "w"] = np.nan, 0.0
    clean = table[:150].drop([3, 20])
    expected = fc.fit(clean, "y ~ a", loss="squared").standard_errors(clusters=clean.firm)
    keywords = {"loss": "squared", "missing": "drop", "weights": "w", "train_rows": 150}
    with pytest.warns(fc.FitcoreWarning, match="Dropped"):
        model = fc.fit(table, "y", groups="firm", **keywords)
    assert model.feature_names == ("a",)
    for clusters in (None, "firm", firms, table.firm):
        assert_allclose(model.standard_errors(clusters=clusters), expected)


@pytest.mark.parametrize("method", [None, *QUANTILE_METHODS])
@pytest.mark.parametrize("slope", [0.0, 0.1])
def test_a_perfect_fit_is_refused(method, slope):
    x = np.arange(30.0)[:, None]
    model = fc.fit(x, 7 + slope * x[:, 0])
    with pytest.raises(fc.InputError, match="perfect"):
        model.standard_errors(method)


@pytest.mark.parametrize("method", QUANTILE_METHODS[:5])
def test_a_nearly_perfect_fit_is_refused(method):
    x = np.arange(1.0, 22.0)
    y = 1 + 2 * x + 40 * (x == 3) - 30 * (x == 10) + 90 * (x == 20)
    with pytest.raises(fc.InputError, match=r"tied|exactly on it|off the fit"):
        fc.fit(x[:, None], y).standard_errors(method)


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"l1": 0.01}, "penalty"),
        ({"l2": 0.01}, "penalty"),
        ({"constraints": "x1 <= 1"}, "x1 <= 1"),
        ({"loss": "minimax"}, "extreme rows"),
        ({"max_features": 1}, "max_features"),
        ({"loss": "quantile", "quantile": [0.5, 0.51], "noncrossing": True}, "cross"),
    ],
)
def test_an_irregular_fit_has_only_a_bootstrap_spread(keywords, reason):
    model = fc.fit(*noisy(60), **keywords)
    with pytest.raises(fc.InputError, match=reason):
        model.standard_errors()
    with pytest.warns(fc.FitcoreWarning, match=reason):
        inference = model.inference("bootstrap", replicates=5)
    assert (inference.errors[..., 0] > 0).all()
    with pytest.raises(fc.InputError, match="not valid"):
        inference.intervals()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_dummy_for_one_cluster_has_no_error(convert):
    X, y = noisy()
    groups = np.arange(200) // 5
    model = fc.fit(convert(np.column_stack((X, groups == 3))), y, loss="squared", groups=groups)
    with pytest.warns(fc.FitcoreWarning, match="no errors for x3: each rests on a cluster"):
        assert np.isnan(model.standard_errors()).tolist() == [False, False, False, True]


def test_a_slack_rule_changes_nothing():
    ruled = fc.fit(*noisy(), constraints=["x1 >= 0", "abs(residual) <= 100"])
    assert_allclose(ruled.standard_errors(), fc.fit(*noisy()).standard_errors())


def test_absent_or_changed_data_are_refused():
    X, y = noisy()
    model = fc.fit(X, y)
    with pytest.raises(fc.InputError, match="training rows"):
        pickle.loads(pickle.dumps(model)).standard_errors()
    X[5, 0] += 0.5
    with pytest.raises(fc.InputError, match="changed since"):
        model.standard_errors()


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        ("boostrap", {}, "Did you mean 'bootstrap'"),
        ("model", {}, "do not apply to absolute loss"),
        ("cluster", {}, "need clusters="),
        ("cluster", {"clusters": [1, 2]}, "each of the 200 rows"),
        ("cluster", {"clusters": [1] * 200}, "same cluster"),
        ("cluster", {"clusters": [None, 1] * 100}, "(?i)missing"),
        ("cluster", {"clusters": "firm"}, "groups='firm'"),
        ("nid", {"clusters": np.arange(200)}, "clusters applies to"),
        ("bootstrap", {"replicates": 1}, "at least 2"),
        ("bootstrap", {"n_jobs": 0}, "n_jobs"),
        ("bootstrap", {"cluster": 1}, "Did you mean 'clusters'"),
    ],
)
def test_bad_arguments(method, keywords, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(*noisy()).standard_errors(method, **keywords)
