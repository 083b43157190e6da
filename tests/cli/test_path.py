from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fitcore as fc
from fitcore import read_table

TUMOURS = "path tumours.csv --target class --loss logistic"


def test_every_penalty_comes_back_in_the_order_given(cli):
    result = cli(f"{TUMOURS} --l1 0.01,2,0.1 --train-rows 350 --json --table path.csv").json
    l1 = [0.01, 2, 0.1]
    path = fc.path(read_table("tumours.csv"), "class", loss="logistic", l1=l1, train_rows=350)
    assert result["l1"] == l1 and result["nonzero"][1] == 0
    assert result["test_error"] == path.test_error.tolist()
    np.testing.assert_array_equal(list(result["coefficients"].values()), path.coef.T)
    np.testing.assert_allclose(pd.read_csv("path.csv")[list(path.feature_names)], path.coef)


@pytest.mark.parametrize("choice", ["best", "one-se"])
def test_cross_validation_saves_the_chosen_model(cli, choice):
    out = cli(f"{TUMOURS} --points 8 --cv 4 --seed 2 --choose {choice} --save model.json").out
    path = fc.path(read_table("tumours.csv"), "class", loss="logistic", points=8, cv=4, seed=2)
    expected = path.best if choice == "best" else path.one_se
    assert path.cv.best_l1 != path.cv.one_se_l1
    np.testing.assert_array_equal(fc.load("model.json").coef, expected.coef)
    (marked,) = [line for line in out.splitlines() if f"<- {choice}" in line]
    assert marked.startswith(f"{expected.options.l1:.6g} ")


def test_saving_needs_a_choice(cli):
    assert "Add --cv" in cli(f"{TUMOURS} --save model.json", status=2).err


def test_plots(cli):
    cli(f"{TUMOURS} --points 3 --plot path.svg --plot-kind error")
    assert "Training error" in Path("path.svg").read_text()
    cli("fit engel.csv --target foodexp --loss quantile --quantile .2,.8 --se ker --plot fit.svg")
    assert "95% confidence bands (ker)" in Path("fit.svg").read_text()
