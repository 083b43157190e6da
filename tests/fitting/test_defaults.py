"""The default errors cover, or say why there are none. benchmarks/coverage.py has the study."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fitcore as fc
from benchmarks.coverage import false_alarms, simulate
from benchmarks.designs import DESIGNS

pytestmark = pytest.mark.filterwarnings("ignore::fitcore.FitcoreWarning")
WAGES = pd.read_csv(Path(__file__).parents[2] / "examples" / "wages.csv")
WAGES = WAGES.assign(
    y=np.log(WAGES.wage),
    firm=WAGES.index // 20,
    year=WAGES.index % 25,
    few=(np.sqrt(WAGES.index) // 4).astype(int),
    count=np.round(WAGES.wage / 10),
)
SLOPES = "education + experience"


def panel(seed, people=60, periods=8):
    rng, person = np.random.default_rng(seed), np.arange(people).repeat(periods)
    effect = rng.normal(size=people)[person]
    x = effect + rng.normal(size=person.size)
    return pd.DataFrame({"x": x, "y": effect + x + rng.normal(size=x.size), "person": person})


def tail(seed, n_rows=500):
    x, noise = np.random.default_rng(seed).normal(size=(2, n_rows))
    return {"x": x, "y": x + noise, "g": np.arange(n_rows) // 10}


def coverage(models):
    lower, upper = np.transpose([model.confidence_intervals()[1] for model in models])
    return np.mean((lower <= 1.0) & (upper >= 1.0))


def test_the_median_of_a_panel_is_covered():
    assert 0.9 <= coverage(fc.fit(panel(k), "y ~ x + C(person)") for k in range(150)) <= 0.985


@pytest.mark.parametrize("groups", [None, "g"])
def test_a_far_tail_is_covered(groups):
    keywords = {"loss": "quantile", "quantile": 0.99, "groups": groups}
    assert 0.9 <= coverage(fc.fit(tail(k), "y ~ x", **keywords) for k in range(300)) <= 0.985


@pytest.mark.parametrize(
    ("name", "rows", "loss"),
    [
        ("Lognormal(0, 1.2) weights", 1000, 0.5),
        ("30 uneven clusters", 100, "squared"),
        ("Rounded target", 100, 0.75),
        ("Two-way clusters", 1000, "poisson"),
    ],
)
def test_some_cells_of_the_study(name, rows, loss):
    cell = simulate(next(each for each in DESIGNS if each.name == name), rows, loss, 200)
    assert cell.given > 0.95 and 92 <= np.mean(cell.coverage) <= 98


@pytest.mark.parametrize("method", ["nid", "iid"])
def test_neighbouring_rows_measure_no_density_in_a_short_panel(method):
    with pytest.raises(fc.InputError, match=r"far too small.*61 parameters"):
        fc.fit(panel(0), "y ~ x + C(person)").standard_errors(method)


@pytest.mark.parametrize("method", ["ker", "iid", "sandwich", "cluster"])
def test_a_kernel_is_refused_in_a_thin_tail(method):
    model = fc.fit(tail(0), "y ~ x", loss="quantile", quantile=0.99, groups="g")
    with pytest.raises(fc.InputError, match="only about 5 rows lie beyond"):
        model.standard_errors(method)


@pytest.mark.parametrize("method", [None, "bootstrap"])
def test_a_level_beyond_the_data_has_no_errors_but_the_others_do(method):
    model = fc.fit(tail(0, 100), "y ~ x", loss="quantile", quantile=[0.5, 0.99])
    with pytest.warns(fc.FitcoreWarning, match=r"intercept, x at 0.99: too few of the rows"):
        errors = model.standard_errors(method)
    assert np.isfinite(errors[0]).all() and np.isnan(errors[1]).all()
    with pytest.raises(fc.InputError, match="cannot test"):
        model.inference().test_equal()


def test_a_fit_that_sticks_to_a_rounded_value_is_refused():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=400)
    with pytest.raises(fc.InputError, match="stick to one value"):
        fc.fit(x[:, None], np.round(0.7 * x + rng.normal(size=400))).standard_errors()


def test_the_usual_method_is_kept_where_it_holds():
    def method(loss, **keywords):
        return fc.fit(WAGES, f"y ~ {SLOPES}", loss=loss, **keywords).inference().method

    assert (method("absolute"), method("absolute", groups="firm")) == ("nid", "smoothed")
    chosen = [method("squared", groups=groups) for groups in (None, "firm", "few")]
    assert chosen == ["sandwich", "cluster", "adjusted"]


def test_smoothed_errors_approach_the_asymptotic_ones():
    x, noise = np.random.default_rng(0).normal(size=(2, 40_000))
    levels = np.array([0.1, 0.5])
    model = fc.fit(x[:, None], noise, loss="quantile", quantile=levels)
    densities = np.array([0.175498, 0.398942])
    expected = (np.minimum.outer(levels, levels) - np.outer(levels, levels)) / x.size
    expected = np.kron(expected / np.outer(densities, densities), np.eye(2))
    assert_allclose(model.inference("smoothed").covariance, expected, rtol=0.12, atol=5e-6)


def test_adjusted_errors_are_hc2_and_cr2():
    few = WAGES[:40]
    ours = fc.fit(few, f"y ~ {SLOPES}", loss="squared").standard_errors("adjusted")
    assert_allclose(ours, smf.ols(f"y ~ {SLOPES}", few).fit(cov_type="HC2").bse)
    club_sandwich = [0.04348407961726, 0.00364344852440, 0.00083325053378]  # 0.5.8, with 7.7 df
    inference = fc.fit(WAGES, f"y ~ {SLOPES}", loss="squared", groups="few").inference()
    assert_allclose(inference.errors, club_sandwich, rtol=1e-4)
    assert_allclose(inference.degrees_of_freedom, 7.7, rtol=0.35)


@pytest.mark.parametrize(
    ("formula", "loss", "groups", "fixest"),  # 0.14.2; two ways with G.df = "conventional"
    [
        (f"y ~ {SLOPES} + C(firm)", "squared", "firm", [0.00301743636981, 0.00074980649034]),
        (f"y ~ {SLOPES} + C(firm) + C(year)", "squared", "firm", [0.0031534135527, 0.00078474795]),
        (f"count ~ {SLOPES} + C(firm)", "poisson", "firm", [0.00365568477232, 0.00087573906387]),
        (f"y ~ {SLOPES}", "squared", ["firm", "year"], [0.0024961204816, 0.0007318579526]),
    ],
)
def test_clustered_errors_as_in_fixest(formula, loss, groups, fixest):
    errors = fc.fit(WAGES, formula, loss=loss, groups=groups).standard_errors("cluster")
    assert_allclose(errors[1:3], fixest, rtol=1e-5)


def test_two_ways_to_cluster_can_be_given_in_any_form():
    formula, both = f"y ~ {SLOPES}", WAGES[["firm", "year"]]
    theirs = smf.ols(formula, WAGES).fit(cov_type="cluster", cov_kwds={"groups": both.to_numpy()})
    plain = fc.fit(WAGES, formula, loss="squared")
    for ways in (both, both.to_numpy(), (WAGES.firm, list(WAGES.year))):
        grouped = fc.fit(WAGES, formula, loss="squared", groups=ways)
        assert_allclose(grouped.inference("cluster").covariance, theirs.cov_params())
        assert_allclose(plain.standard_errors("cluster", clusters=ways), theirs.bse)
    with pytest.raises(fc.InputError, match="one or two columns, not 3"):
        fc.fit(WAGES, formula, groups=["firm", "year", "few"])


def test_dummies_for_both_ways_leave_the_slopes_as_in_the_demeaned_table():
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(900), 30)
    x, y = rng.normal(size=(2, 30, 30))
    table = {"x": x.ravel(), "y": y.ravel(), "firm": firm, "year": year}
    within = {k: (v - v.mean(0) - v.mean(1)[:, None]).ravel() for k, v in (("x", x), ("y", y))}
    ways = {"groups": np.column_stack((firm, year))}
    theirs = smf.ols("y ~ x", pd.DataFrame(within)).fit(cov_type="cluster", cov_kwds=ways)
    model = fc.fit(table, "y ~ x + C(firm) + C(year)", loss="squared", **ways)
    assert model.standard_errors("cluster")[1] == pytest.approx(theirs.cov_params().x.x ** 0.5)


def test_a_method_says_that_it_ignores_the_clusters():
    with pytest.warns(fc.FitcoreWarning, match="ignore the clusters"):
        fc.fit(WAGES, "y ~ education", groups="firm").standard_errors("nid")


@pytest.mark.parametrize("loss", ["squared", 0.5])
def test_a_term_of_the_clusters_is_seldom_found_where_there_is_none(loss):
    assert false_alarms(24, 8, loss, 150)[0] <= 9.0


def test_an_effect_in_two_clusters_is_not_called_precise():
    table = WAGES.assign(treated=WAGES.firm < 2)
    model = fc.fit(table, "y ~ treated + education", loss="squared", groups="firm")
    assert np.isnan(model.standard_errors("cluster")).tolist() == [False, True, False]
    freedom = model.inference().degrees_of_freedom
    assert freedom[1] < 2 < 50 < freedom[2]


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_the_cluster_bootstrap_keeps_every_dummy(loss):
    model = fc.fit(panel(1), "y ~ x + C(person)", loss=loss, groups="person")
    inference = model.inference("bootstrap", replicates=60)
    assert not inference.failed and "random weights" in inference.description
    assert inference.errors[1] == pytest.approx(model.standard_errors()[1], rel=0.3)


@pytest.mark.parametrize("clusters", [None, "firm"])
@pytest.mark.parametrize(
    ("loss", "method"),
    [
        *(("absolute", method) for method in (None, "smoothed", "nid", "ker", "sandwich")),
        *(("squared", method) for method in (None, "adjusted", "model")),
        ("huber", "model"),
        ("poisson", None),
    ],
)
def test_a_frequency_is_so_many_copies(loss, method, clusters):
    rng = np.random.default_rng(0)
    rows = WAGES[:600].assign(n=rng.integers(0, 4, 600), w=rng.uniform(1, 2, 600))
    rows = rows.assign(education=rows.education + rng.random(600), x=rng.random(600))
    keywords = {"loss": loss, "groups": clusters, "weights": "w", "delta": None}
    keywords["delta"] = 0.3 if loss == "huber" else None
    short = fc.fit(rows, "y ~ education + x", frequency_weights="n", **keywords)
    long = fc.fit(rows.loc[rows.index.repeat(rows.n)], "y ~ education + x", **keywords)
    assert short.train.rows == long.train.rows
    assert_allclose(short.confidence_intervals(method), long.confidence_intervals(method), 1e-6)


def test_frequencies_in_the_bootstrap_and_under_equal_densities():
    rows = WAGES[:300].assign(n=1 + np.arange(300) % 3, x=np.random.default_rng(0).random(300))
    copies = rows.loc[rows.index.repeat(rows.n)]
    short = fc.fit(rows, "y ~ x", frequency_weights="n")
    assert_allclose(short.standard_errors("iid"), fc.fit(copies, "y ~ x").standard_errors("iid"))
    short = fc.fit(rows, "y ~ x", frequency_weights=9 * rows.n, loss="squared")
    assert_allclose(short.standard_errors("bootstrap"), short.standard_errors(), rtol=0.15)


@pytest.mark.parametrize("bad", [0.5, -1.0])
def test_a_frequency_is_a_count(bad):
    with pytest.raises(fc.InputError, match=rf"whole number.*not {bad:g} at .*2"):
        fc.fit([[1.0], [2.0], [4.0]], [1, 2, 2], frequency_weights=[1, 2, bad])
