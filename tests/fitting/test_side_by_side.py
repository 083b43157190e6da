"""Tables of models, and the errors that a saved model keeps for them."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fitcore as fc

WAGES = pd.read_csv(Path(__file__).parents[2] / "examples" / "wages.csv")
WAGES = WAGES.assign(firm=WAGES.index // 20, w=1.0 + WAGES.index % 3)


def mean(**keywords):
    return fc.fit(WAGES, "log(wage) ~ education", loss="squared", **keywords)


def tails():
    formula = "log(wage) ~ education + region"
    return fc.fit(WAGES, formula, loss="quantile", quantile=[0.1, 0.9], groups="firm")


def reloaded(model, folder):
    model.save(folder / "model.json")
    return fc.load(folder / "model.json")


def test_the_csv_has_every_digit_under_the_right_model(tmp_path):
    first, second = mean(), tails()
    fc.table({"Mean": first, "Tails": second}).write(tmp_path / "t.csv")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines())
    cells = {(term, statistic): values for term, statistic, *values in rows}
    assert header[2:] == ["Mean", "Tails q = 0.1", "Tails q = 0.9"]
    errors = [first.standard_errors()[1], *second.standard_errors()[:, 1]]
    assert list(map(float, cells["education", "std_error"])) == errors
    assert cells["region[west]", "estimate"] == ["", *map(str, second.coef[:, -1])]
    assert cells["Clusters", ""] == ["", "100", "100"]


def test_terms_choose_and_order_the_rows():
    text = fc.table([mean(), tails()], terms=["region", "education"], stars=False).to_markdown()
    assert text.index("west") < text.index("education") and "intercept" not in text
    assert "*" not in text


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1.0, 1e6, 1e15])
def test_numbers_keep_their_digits_in_any_units(scale):
    model = fc.fit(WAGES[["education"]], scale * WAGES.wage, loss="squared")
    _, estimate, error = str(fc.table(model, terms="education")).split()[1:4]
    assert float(estimate.rstrip("*")) == pytest.approx(model.coef[0], rel=5e-3)
    assert float(error.strip("()")) == pytest.approx(model.standard_errors()[1], rel=0.05)


def test_names_stay_text():
    names = ["a_b", "50%", r"\input{x}", "[x]", "=1+1", "a&b$#~^", "x--y", "<i>|"]
    X = np.random.default_rng(0).normal(size=(200, len(names) + 1))
    table = fc.table({r"\bf 100%": fc.fit(dict(zip(names, X.T, strict=False)), X[:, -1])})
    firsts = [line.partition(" & ")[0] for line in table.to_latex().splitlines()]
    assert firsts[6:22:2] == [
        *(r"a\_b", r"50\%", r"\textbackslash{}input\{x\}", "{[}x]", "=1+1"),
        *(r"a\&b\$\#\textasciitilde{}\textasciicircum{}", "x{-}-y"),
        r"\textless{}i\textgreater{}\textbar{}",
    ]
    greek = fc.table(fc.fit({"βλ≥Δ": X[:, 0]}, X[:, -1])).to_latex()
    assert r"$\beta$$\lambda$$\geq$$\Delta$" in greek
    assert r"\textbackslash{}bf 100\%" in table.to_latex()
    assert "\n'=1+1," in table.to_csv() and r"\<i\>\|" in table.to_markdown()


def test_a_model_without_errors_keeps_its_column_and_says_why():
    with pytest.warns(fc.FitcoreWarning, match=r"\(2\): No standard errors.*penalty"):
        text = str(fc.table([mean(), mean(l1=0.01)]))
    assert "l1 = 0.01" in text and "No standard errors" in text


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"terms": "educaton"}, "Did you mean 'education'"),
        ({"labels": {"age": "Age"}}, "no feature"),
        ({"labels": ["education"]}, "maps features"),
        ({"terms": 3}, "no model has"),
        ({"digits": 0}, "whole number"),
        ({"se": "robust"}, "no method"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(fc.InputError, match=message):
        fc.table([mean()], **keywords)


def test_only_models_and_known_formats(tmp_path):
    for models in ([], "model.json", [mean().summary()]):
        with pytest.raises(fc.InputError, match="fitted models"):
            fc.table(models)
    with pytest.raises(fc.InputError, match=r"\.tex"):
        fc.table(mean()).write(tmp_path / "t.docx")


@pytest.mark.parametrize("again", [reloaded, lambda model, _: pickle.loads(pickle.dumps(model))])
def test_a_model_keeps_its_errors_and_what_follows_from_them(again, tmp_path):
    model = tails()
    drawn, default = model.inference("bootstrap", replicates=20, seed=5), model.inference()
    summary, table = str(model.summary(se=True)), str(fc.table(model))
    model.standard_errors("cluster")[:] = model.standard_errors()[:] = 0.0
    loaded = again(model, tmp_path)
    assert (str(loaded.summary(se=True)), str(fc.table(loaded))) == (summary, table)
    assert loaded.inference().test_equal() == default.test_equal()
    assert_array_equal(loaded.predict_interval(WAGES[:9]), model.predict_interval(WAGES[:9]))
    assert loaded.inference("bootstrap").seed == 5
    assert_array_equal(loaded.inference("bootstrap", seed=5).covariance, drawn.covariance)
    for method, keywords in (("ker", {}), ("bootstrap", {"seed": 6}), (None, {"clusters": "w"})):
        with pytest.raises(fc.InputError, match=r"only the errors that it was saved with.*seed 5"):
            loaded.inference(method, **keywords)


@pytest.mark.filterwarnings("ignore::fitcore.FitcoreWarning")
@pytest.mark.parametrize("formula", ["union ~ education", "union ~ education + I(2 * education)"])
@pytest.mark.parametrize("keywords", [{}, {"l2": 0.01}])
def test_odd_errors_survive_the_file(formula, keywords, tmp_path):
    model = fc.fit(WAGES, formula + " + experience", loss="logistic", **keywords)
    ours = model.inference("bootstrap", replicates=9) if keywords else model.inference()
    theirs = reloaded(model, tmp_path).inference()
    for name in ("errors", "degrees_of_freedom", "covariance", "notes", "unidentified"):
        assert_array_equal(getattr(theirs, name), getattr(ours, name))


@pytest.mark.filterwarnings("ignore::fitcore.FitcoreWarning")
def test_a_large_covariance_is_left_out(tmp_path):
    model = fc.fit(WAGES.assign(f=WAGES.index // 8), "wage ~ education + C(f)", loss="squared")
    errors, loaded = model.standard_errors(), reloaded(model, tmp_path)
    assert_array_equal(loaded.standard_errors(), errors)
    with pytest.raises(fc.InputError, match="only up to 200"):
        loaded.inference().test("education")


@pytest.mark.parametrize("damage", [{"errors": [1.0]}, {"errors": [-1.0, 1.0]}, {"seed": "x"}])
def test_damaged_errors_are_noticed(damage, tmp_path):
    model, path = mean(), tmp_path / "model.json"
    model.inference()
    model.save(path)
    document = json.loads(path.read_text("utf-8"))
    document["errors"][0] |= damage
    path.write_text(json.dumps(document))
    with pytest.raises(fc.InputError, match="damaged"):
        fc.load(path)


def test_the_hash_tells_data_apart_but_not_their_layout(tmp_path):
    X, y = WAGES[["education", "experience"]].to_numpy(float), WAGES.wage.to_numpy()
    same = {fc.fit(each, y).data_hash for each in (X.copy("C"), X.copy("F"), X.astype(int))}
    assert same == {reloaded(fc.fit(X, y, loss="squared"), tmp_path).data_hash}
    assert len({fc.fit(kind(X), y).data_hash for kind in (sparse.csr_array, sparse.csc_array)}) == 1
    others = [fc.fit(X + (X == 40), y), fc.fit(X, y[::-1]), fc.fit(X, y, groups=WAGES.region)]
    assert len(same | {model.data_hash for model in others}) == 4
    model = fc.fit(X, y)
    X[0] += 50
    assert model.data_hash is None


def test_a_summary_names_the_data_and_the_classes(tmp_path):
    keywords = {"weights": "w", "frequency_weights": "experience", "groups": ["firm", "region"]}
    model = fc.fit(WAGES, "union ~ wage", loss="hinge", **keywords)
    members = WAGES.experience[WAGES.union == "yes"].sum()
    right = WAGES.experience[(WAGES.union == "yes") & (model.predict(WAGES) == "yes")].sum()
    for text in (str(model.summary()), str(reloaded(model, tmp_path).summary())):
        assert "Target       union\n" in text and "Weights      w:" in text
        assert (
            f"{(WAGES.experience > 0).sum():,}, which stand for {WAGES.experience.sum():,}" in text
        )
        assert "100 by firm and 4 by region" in text and "yes is coded as 1, and no as -1" in text
        assert f"yes: {right}/{members} = " in text
