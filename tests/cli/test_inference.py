import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

FIT = 'fit wages.csv --target "wage ~ education + region" --loss squared'


@pytest.fixture
def wages(cli):
    return pd.read_csv("wages.csv")


def test_tests_and_the_covariance_as_in_statsmodels(cli, wages):
    theirs = smf.ols("wage ~ region + education", wages).fit()
    line = f'{FIT} --se model --test region --test "education == 2" --covariance v.csv'
    region, education = cli(f"{line} --json").json["tests"]
    assert region["statistic"] == pytest.approx(theirs.f_test(np.eye(5)[1:4]).fvalue)
    assert education["p_value"] == pytest.approx(theirs.f_test("education = 2").pvalue)
    covariance = pd.read_csv("v.csv", index_col="term")
    assert covariance.loc["education", "education"] == pytest.approx(theirs.bse.education**2)
    assert "Tests        region: F(3, 1995) = " in cli(line).out


def test_equality_across_quantiles_as_in_anova_rq(cli):
    line = "fit engel.csv --target foodexp --loss quantile --quantile 0.25,0.5,0.75 --se nid --json"
    for flag in ("--test-equal", "--test-equal income"):
        assert cli(f"{line} {flag}").json["tests"][0]["statistic"] == pytest.approx(15.557, 1e-4)


def test_a_test_without_errors_fails_but_the_model_is_saved(cli):
    assert "penalty" in cli(f"{FIT} --l1 0.1 --test region --save m.json", status=2).err
    assert Path("m.json").exists()


def test_intervals_of_a_saved_model(cli, wages):
    theirs = smf.ols("wage ~ education + region", wages).fit().get_prediction().conf_int(alpha=0.1)
    cli(f"{FIT} --se model --save m.json")
    ours = pd.read_csv(io.StringIO(cli("predict m.json wages.csv --interval 0.9").out))
    assert_allclose(ours[["lower", "upper"]], theirs)
    cli(f"{FIT} --save m.json")
    assert "--se" in cli("predict m.json wages.csv --interval", status=2).err


def test_two_ways_and_frequencies(cli, wages):
    wages = wages.assign(firm=wages.index // 20, year=wages.index % 25, n=wages.index % 3)
    wages.to_csv("wages.csv", index=False)
    copies = wages.loc[wages.index.repeat(wages.n)].reset_index()
    ways = {"groups": copies[["firm", "year"]].to_numpy()}
    theirs = smf.ols("wage ~ education", copies).fit(cov_type="cluster", cov_kwds=ways)
    line = "fit wages.csv --target wage --features education --loss squared --frequency-weights n"
    ours = cli(f"{line} --clusters firm,year --se cluster --json").json["errors"]
    assert_allclose(ours["std_error"], theirs.bse)


def test_a_table_of_saved_models(cli):
    cli(f"{FIT} --se --save a.json --table a.tex")
    cli("fit wages.csv --target wage --features education --se --save b.json")
    text = cli("table a.json b.json --titles Mean,Median --label education School").out
    assert text.split()[:2] == ["Mean", "Median"] and "School" in text and "R²" in text
    cli("table a.json -o t.tex")
    assert Path("t.tex").read_text("utf-8") == Path("a.tex").read_text("utf-8")
    assert "one for each model" in cli("table a.json b.json --titles A", status=2).err
    assert "this command reads it" in cli("table a.json -o a.json", status=2).err
