"""What the rows leave open is named, and costs the other coefficients nothing."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fitcore as fc

pytestmark = pytest.mark.filterwarnings("ignore::fitcore.FitcoreWarning")


def cells(empty, n_rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice([*"pqr"], n_rows), "b": rng.choice([*"uv"], n_rows)})
    table = table.assign(x=rng.normal(size=n_rows), y=rng.normal(size=n_rows))
    return table[table.a + table.b != empty]


def people():
    rng, person = np.random.default_rng(0), np.arange(50).repeat(6)
    fixed = {"educ": rng.integers(8, 18, 50)[person], "black": (rng.random(50) < 0.3)[person] * 1}
    table = pd.DataFrame({**fixed, "union": rng.random(300), "nr": person})
    return table.assign(y=0.1 * table.educ + table.union + rng.normal(size=300))


@pytest.mark.parametrize(
    ("empty", "unidentified"),
    [("rv", {"a[r]:b[v]"}), ("pv", {"b[v]", "a[q]:b[v]", "a[r]:b[v]"})],
    ids=["an interaction's cell", "the baseline's cell"],
)
def test_an_empty_cell(empty, unidentified):
    table = cells(empty)
    model = fc.fit(table, "y ~ x + a*b", loss="squared")
    inference, names = model.inference("model"), np.array(["intercept", *model.feature_names])
    assert set(inference.unidentified) == set(names[np.isnan(inference.errors)]) == unidentified

    theirs = smf.ols("y ~ x + cell", table.assign(cell=table.a + table.b)).fit()
    assert inference.errors[1] == pytest.approx(theirs.bse["x"])
    bands = model.predict_interval(table, method="model")
    assert_allclose(bands, theirs.get_prediction().conf_int(), atol=1e-9)
    with pytest.warns(fc.FitcoreWarning, match="1 of 1 rows have no interval"):
        lacking = model.predict_interval({"x": [0.0], "a": [empty[0]], "b": [empty[1]]})
    assert np.isnan(lacking).all()
    with pytest.raises(fc.InputError, match="cannot test"):
        inference.test("a[r]:b[v]")
    part = theirs.compare_f_test(smf.ols("y ~ x + a + b", table).fit())[:2]
    assert (inference.test("a:b").statistic, inference.test("a:b").p_value) == pytest.approx(part)
    shown = model.summary(se=True).to_frame().set_index("term")
    assert set(shown.index[shown.estimate.isna()]) == unidentified


@pytest.mark.parametrize(
    "keywords",
    [
        {"loss": "squared"},
        {"loss": "squared", "constraints": "union >= -5"},
        {"loss": "huber", "delta": 1.0, "backend": "highs"},
        {"loss": "quantile", "quantile": [0.4, 0.6]},
    ],
)
def test_what_never_varies_within_a_person_is_blamed(keywords):
    table = people()
    with pytest.warns(fc.FitcoreWarning, match=r"not identified: educ, black\."):
        model = fc.fit(table, "y ~ educ + black + union + C(nr)", **keywords)
    without = fc.fit(table, "y ~ union + C(nr)", **keywords)
    assert model.redundant == ("educ", "black") and not model.coef[..., :2].any()
    assert model.score(table).loss == pytest.approx(without.objective)
    errors = model.standard_errors()
    assert np.isnan(errors[..., 1:3]).all()
    assert_allclose(errors[..., 3], without.standard_errors()[..., 1], rtol=0.02)
    assert "not identified" in next(k for k in str(model.summary()).split("\n") if k[:4] == "educ")


def test_the_unpenalised_end_of_a_path_blames_the_same():
    path = fc.path(people(), "y ~ educ + union + C(nr)", loss="squared", l1=[0.1, 0.0])
    assert path[1].redundant == ("educ",) and path.coef[1, 0] == 0.0


def test_a_sum_of_copies_can_be_tested_but_neither_copy():
    table = people().assign(again=lambda t: t.union)
    inference = fc.fit(table, "y ~ union + educ + again", loss="squared").inference("sandwich")
    theirs = smf.ols("y ~ union + educ", table).fit(cov_type="HC1")
    assert inference.unidentified == ("union", "again")
    assert inference.test("union + again == 0").statistic == pytest.approx(theirs.tvalues.union**2)
    assert np.isnan(inference.covariance).all(axis=0).tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("loss", "method"),
    [("squared", None), ("squared", "sandwich"), ("absolute", "smoothed"), ("absolute", "nid")],
)
def test_a_level_with_one_row_blocks_no_other_error(loss, method):
    table = cells("").reset_index(drop=True)
    table.loc[0, "a"] = "z"
    errors = fc.fit(table, "y ~ x + a", loss=loss).standard_errors(method)
    expected = fc.fit(table[1:], "y ~ x + a", loss=loss).standard_errors(method)
    assert np.isnan(errors[-1])
    assert_allclose(errors[:-1], expected, rtol=0.05)


def test_a_level_whose_rows_are_all_outliers_blocks_no_other_error():
    table = cells("").reset_index(drop=True)
    table.loc[[0, 1], "a"], table.loc[[0, 1], "y"] = "z", [-50.0, 50.0]
    errors = fc.fit(table, "y ~ x + a", loss="huber", delta=1.0).standard_errors()
    assert (errors[:-1] < 0.2).all() and not errors[-1] < 1.0


@pytest.mark.parametrize(
    ("counts", "named"),
    [([0, 0, 1, 2, 3, 1], ["f[a]"]), ([1, 2, 0, 0, 3, 1], ["f[b]"])],
)
def test_the_level_with_only_zeros_is_named(counts, named):
    with pytest.raises(fc.UnboundedError, match="set apart by") as caught:
        fc.fit({"f": [*"aabbcc"]}, counts, loss="poisson")
    assert caught.value.variables == named


def test_a_baseline_of_one_class_is_named():
    with pytest.raises(fc.UnboundedError, match=r"separated.*by f\[a\]\."):
        fc.fit({"f": [*"aabbcc"]}, [1, 1, 0, 1, 1, 0], loss="logistic")
