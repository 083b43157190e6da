import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import fitcore as fc

RNG = np.random.default_rng(0)
X = RNG.normal(size=(101, 2))
Y = 1 + X[:, 0] + RNG.normal(size=101)


def test_measures_of_fit_as_in_statsmodels():
    ones, counts = sm.add_constant(X), np.round(np.abs(Y))
    poisson = sm.GLM(counts, ones, sm.families.Poisson()).fit()
    for loss, y, name, share in [
        ("squared", Y, "R²", sm.OLS(Y, ones).fit().rsquared),
        ("absolute", Y, "R¹", sm.QuantReg(Y, ones).fit().prsquared),
        ("logistic", Y > 1, "explained", sm.Logit(Y > 1, ones).fit(disp=0).prsquared),
        ("poisson", counts, "explained", 1 - poisson.deviance / poisson.null_deviance),
    ]:
        assert f"{name} = {share:.4f}" in str(fc.fit(X, y, loss=loss).summary())


def test_scores_survive_without_the_data():
    model = fc.fit(X, Y > 1, loss="logistic", train_rows=70)
    right = (model.predict(X) == (Y > 1))[70:].sum()
    text = str(pickle.loads(pickle.dumps(model)).summary(se=True))
    assert f"{right}/31 = {100 * right / 31:.2f}%" in text
    assert "does not hold its training rows" in text


def test_a_binding_rule_has_a_price_and_explains_the_missing_errors():
    def fit(limit):
        return fc.fit(X, Y, loss="squared", constraints=[f"x1 <= {limit}", "x2 <= 9"])

    summary = fit(0.5).summary(se="sandwich")
    price = (fit(0.501).objective - fit(0.499).objective) / 0.002
    assert f"x1 <= 0.5 binds, shadow price {price:.6g}" in str(summary)
    assert "A rule binds" in str(summary) and "A rule binds" in summary.to_csv()
    assert list(summary.to_frame()) == ["term", "estimate", "note"]


def test_a_constant_target_shows_no_nan():
    text = str(fc.fit(X, np.full(101, 0.1), loss="squared").summary(se=True))
    assert "perfect" in text and "nan" not in text and "R²" not in text


def test_quantiles_export_a_row_for_each_term_and_level(tmp_path):
    model = fc.fit(X, Y, loss="quantile", quantile=[0.75, 0.25])
    model.summary("ker", level=0.9).write(tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    assert table["quantile"].tolist() == [0.75] * 3 + [0.25] * 3
    assert table["term"].tolist() == ["intercept", "x1", "x2"] * 2
    expected = model.confidence_intervals("ker", level=0.9).reshape(6, 2)
    assert_allclose(table[["lower", "upper"]], expected)


def test_names_stay_text():
    summary = fc.fit({"=1+1": X[:, 0], "<b>|*a*\x1b[2J": X[:, 1]}, Y).summary()
    assert "\n'=1+1," in summary.to_csv()
    assert r"| \<b\>\|\*a\*\\x1b\[2J |" in summary.to_markdown()
    assert "\x1b" not in str(summary)


def test_ten_thousand_features_fit_on_a_page():
    wide = sparse.hstack([sparse.random_array((101, 9999), density=0.001, rng=0), X[:, :1]])
    summary = fc.fit(wide.tocsc(), Y, loss="squared", l1=0.2).summary()
    assert str(summary).count("\n") < 25 and "\nx10000 " in str(summary)
    assert len(summary.to_frame()) == 10_001


def test_a_misspelt_method_or_format_is_an_error():
    with pytest.raises(fc.InputError, match="Did you mean 'nid'"):
        fc.fit(X, Y).summary("nidd")
    with pytest.raises(fc.InputError, match=r"\.csv, \.md, \.tex or \.txt"):
        fc.fit(X, Y).summary().write("table.pdf")
