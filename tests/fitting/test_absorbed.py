"""Absorbed effects give what a dummy for each level gives, and what fixest does."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import lsqr

import fitcore as fc

WAGES = pd.read_csv(Path(__file__).parents[2] / "examples" / "wages.csv")
WAGES = WAGES.assign(
    y=np.log(WAGES.wage), firm=WAGES.index // 20, year=WAGES.index % 25, count=WAGES.wage // 10 + 1
)


def panel(n_rows=500, firms=30, years=5, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(firms, size=n_rows), rng.integers(years, size=n_rows)
    effect = rng.normal(0, 0.4, firms)[firm] + rng.normal(0, 0.3, years)[year]
    a, b, noise = rng.normal(size=(3, n_rows))
    table = pd.DataFrame({"a": a + effect, "b": b, "firm": firm, "year": year + 2000})
    score = 0.5 * table.a - 0.3 * table.b + effect
    return table.assign(
        y=score + noise,
        count=rng.poisson(np.exp(score + 1)),
        sold=score + 2 * noise > 0,
        w=rng.uniform(0.5, 2, n_rows),
    )


LOSSES = [
    ("y", {"loss": "squared"}),
    ("y", {"loss": "huber", "delta": 0.7}),
    ("y", {"loss": "absolute"}),
    ("y", {"loss": "quantile", "quantile": [0.3, 0.7]}),
    ("y", {"loss": "quantile", "quantile": [0.45, 0.55], "noncrossing": True}),
    ("y", {"loss": "minimax"}),
    ("y", {"loss": "epsilon_insensitive", "epsilon": 0.3}),
    ("count", {"loss": "poisson", "offset": "w"}),
    ("sold", {"loss": "logistic"}),
    ("sold", {"loss": "hinge"}),
    ("sold", {"loss": "squared_hinge"}),
]
EXTRAS = [
    {},
    {"weights": "w", "l1": {"a": 0.02, "b": 0.02}, "l2": {"a": 0.1}},
    {"constraints": ["a <= 0.3", "abs(a) + abs(b) <= 0.4"]},
]


@pytest.mark.parametrize("extras", EXTRAS, ids=["plain", "penalised", "ruled"])
@pytest.mark.parametrize(("target", "keywords"), LOSSES, ids=str)
def test_the_same_as_with_dummies(target, keywords, extras):
    table = panel()
    absorbed = fc.fit(table, f"{target} ~ a + b | firm + year", **keywords, **extras)
    dummies = fc.fit(table, f"{target} ~ a + b + C(firm) + C(year)", **keywords, **extras)
    assert absorbed.status == "optimal" and absorbed.feature_names == ("a", "b")
    assert absorbed.objective == pytest.approx(dummies.objective, rel=1e-8)
    assert absorbed.score(table).loss == pytest.approx(dummies.score(table).loss, rel=1e-3)
    if keywords["loss"] in ("squared", "poisson", "logistic"):
        assert_allclose(
            absorbed.decision_function(table), dummies.decision_function(table), atol=1e-7
        )


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_on_every_backend(loss, backend):
    table, formula = panel(120, 8, 3), "y ~ a + b | firm + year"
    model = fc.fit(table, formula, loss=loss, constraints="a <= 0.3", backend=backend)
    dummies = fc.fit(table, "y ~ a + b + C(firm) + C(year)", loss=loss, constraints="a <= 0.3")
    assert model.objective == pytest.approx(dummies.objective, rel=1e-8)


def test_the_median_as_a_linear_program():
    table = panel(300)
    A = np.column_stack((table[["a", "b"]], pd.get_dummies(table.firm)))
    dual = linprog(-table.y, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=(-1, 1))
    assert fc.fit(table, "y ~ a + b | firm").objective == pytest.approx(-dual.fun / 300)


def test_effects_add_up_to_the_predictions():
    table = panel().assign(firm=lambda t: "f" + t.firm.astype(str))
    model = fc.fit(table, "y ~ a + b | firm + year", loss="squared")
    theirs = smf.ols("y ~ 0 + C(firm) + C(year) + a + b", table).fit()
    assert model.effects["year"][2000] == 0.0 and model.intercept == 0.0
    assert model.effects["firm"]["f7"] == pytest.approx(theirs.params["C(firm)[f7]"])
    assert model.effects["year"][2003] == pytest.approx(theirs.params["C(year)[T.2003]"])
    assert_allclose(model.predict(table[::-1]), theirs.fittedvalues[::-1])
    assert_allclose(model.standard_errors("model"), theirs.bse[["a", "b"]])
    assert_allclose(model.standard_errors("sandwich"), theirs.HC1_se[["a", "b"]])
    assert_allclose(model.standard_errors("adjusted"), theirs.HC2_se[["a", "b"]], rtol=0.01)
    assert f"R² = {theirs.rsquared:.4f}" in str(model.summary())
    with pytest.raises(fc.InputError, match="level 'new'"):
        model.predict(table.assign(firm="new"))


@pytest.mark.parametrize(
    ("formula", "fixest"),  # 0.14.2
    [
        ("y ~ education + experience | firm", [0.00301743636981, 0.00074980649034]),
        ("y ~ education + experience | firm + year", [0.0031534135527, 0.00078474795]),
    ],
)
def test_clustered_errors_as_in_fixest(formula, fixest):
    model = fc.fit(WAGES, formula, loss="squared", groups="firm")
    assert_allclose(model.standard_errors(), fixest, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:There are no errors")
@pytest.mark.parametrize("groups", [None, "firm"])
@pytest.mark.parametrize(
    ("target", "loss", "method", "rtol"),
    [
        ("count", "poisson", "sandwich", 1e-6),
        ("y", "huber", None, 0.03),
        ("y", "absolute", "ker", 0.05),
        ("y", "absolute", None, 0.05),
        ("y", "absolute", "bootstrap", 0.4),
    ],
)
def test_errors_as_with_dummies(target, loss, method, rtol, groups):
    table, keywords = panel(), {"loss": loss, "groups": groups, "delta": None}
    keywords["delta"] = 1.0 if loss == "huber" else None
    method = "cluster" if groups and method in ("sandwich", "ker") else method
    count = {"replicates": 40} if method == "bootstrap" else {}
    absorbed = fc.fit(table, f"{target} ~ a + b | firm", **keywords)
    dummies = fc.fit(table, f"{target} ~ a + b + C(firm)", **keywords)
    expected = dummies.standard_errors(None if count else method)[1:3]
    assert_allclose(absorbed.standard_errors(method, **count), expected, rtol=rtol)


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_what_the_effects_absorb_is_named(loss):
    table = panel().assign(size=lambda t: 1e6 + t.firm**2, age=lambda t: t.year - 0.1 * t.firm)
    with pytest.warns(fc.FitcoreWarning, match="absorb.*: size, age, 2 \\* a"):
        model = fc.fit(table, "count ~ size + a + age + I(2 * a) + b | firm + year", loss=loss)
    plain = fc.fit(table, "count ~ a + b | firm + year", loss=loss)
    assert model.objective == pytest.approx(plain.objective) and not model.coef[[0, 2, 3]].any()
    if loss != "absolute":
        with pytest.warns(fc.FitcoreWarning, match="not identified"):
            errors = model.standard_errors()
        assert_allclose(errors, [*[np.nan] * 4, plain.standard_errors()[1]])


@pytest.mark.parametrize(("target", "loss"), [("count", "poisson"), ("sold", "logistic")])
def test_separated_groups_are_left_out(target, loss, tmp_path):
    table = panel()
    table.loc[table.firm < 2, target] = table[target].min()
    with pytest.warns(fc.FitcoreWarning, match=r"of 2 groups.*firm\[0\], firm\[1\]"):
        model = fc.fit(table, f"{target} ~ a + b | firm + year", loss=loss, groups="firm")
    rest = fc.fit(table[table.firm >= 2], f"{target} ~ a + b | firm + year", loss=loss)
    assert_allclose(model.coef, rest.coef)
    assert_allclose(
        model.standard_errors(), rest.standard_errors(clusters=table.firm[table.firm >= 2])
    )
    assert model.effects["firm"].keys() == rest.effects["firm"].keys()
    model.save(tmp_path / "m.json")
    assert not fc.load(tmp_path / "m.json").predict(table[table.firm < 2]).any()
    assert np.isfinite(model.score(table).loss)


def test_a_regressor_that_separates_is_named():
    table = panel().assign(odd=lambda t: (t["count"] == 0) & (t.index % 2 == 0))
    with pytest.raises(fc.UnboundedError, match="odd"):
        fc.fit(table, "count ~ a + odd | firm + year", loss="poisson")


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_awkward_units(loss):
    table = panel().assign(a=lambda t: np.round(1e4 * t.a))
    plain = fc.fit(table, "y ~ a + b | firm + year", loss=loss)
    moved = table.assign(a=table.a + 1.6e9, b=1e-8 * table.b, y=table.y + 1e4 * table.firm)
    awkward = fc.fit(moved, "y ~ a + b | firm + year", loss=loss)
    assert_allclose(awkward.coef, plain.coef * [1, 1e8], rtol=1e-6)


@pytest.mark.parametrize("reach", [3, 900], ids=["a chain", "well joined"])
def test_three_large_factors(reach):
    rng = np.random.default_rng(0)
    worker = rng.integers(3000, size=9000)
    firm, job = (worker // 4 + rng.integers(reach, size=9000)) % 750, rng.integers(40, size=9000)
    x, y = rng.normal(size=(2, 9000))
    table = {"worker": worker, "firm": firm, "job": job, "x": x, "y": y + x}
    model = fc.fit(table, "y ~ x | worker + firm + job", loss="squared")
    A = sparse.hstack(
        [x[:, None], *(sparse.eye_array(3000).tocsr()[k] for k in (worker, firm, job))]
    )
    assert model.coef[0] == pytest.approx(lsqr(A, y + x, atol=1e-14, btol=1e-14)[0][0], rel=1e-7)
    assert "correction" not in model.route.steps


@pytest.mark.parametrize(
    "keywords", [{"loss": "squared"}, {"loss": "quantile", "quantile": [0.4, 0.6]}]
)
def test_a_large_category_takes_the_same_route(keywords):
    table = panel(5000, 1200).assign(size=lambda t: t.firm % 7)
    absorbed = fc.fit(table, "y ~ a + C(year) | firm", **keywords)
    with pytest.warns(fc.FitcoreWarning, match="not identified: size"):
        dummies = fc.fit(table, "y ~ size + C(firm) + a + C(year)", **keywords)
    assert_allclose(dummies.predict(table), absorbed.predict(table), atol=1e-6)
    assert dummies.coef.shape[-1] == table.firm.nunique() + 5
    with pytest.raises(fc.UnboundedError, match=r"counts of firm\[.*absorb"):
        fc.fit(table, "count ~ a + C(firm)", loss="poisson")


def test_paths_subsets_rules_on_rows_and_no_slopes():
    table, dummies = panel(), "y ~ a + b + C(firm)"
    path = fc.path(table, "y ~ a + b | firm", loss="squared", points=5, cv=3)
    expected = fc.path(table, dummies, loss="squared", l1=path.l1, l1_weights={"C(firm)": 0}, cv=3)
    assert_allclose(path.coef, expected.coef[:, :2], atol=1e-8)
    assert_allclose(path.cv.mean, expected.cv.mean)
    assert fc.fit(table, "y ~ a + b | firm", loss="squared", max_features=1).selected == ("a",)
    ruled = {"loss": "squared", "constraints": "residual <= 2"}
    objective = fc.fit(table, dummies, **ruled).objective
    assert fc.fit(table, "y ~ a + b | firm", **ruled).objective == pytest.approx(objective)
    means = fc.fit(table, "y ~ 1 | firm", loss="squared").effects["firm"]
    assert means == pytest.approx(table.groupby("firm").y.mean().to_dict())


def test_a_saved_model_predicts_the_same(tmp_path):
    table, path = panel(), tmp_path / "m.json"
    model = fc.fit(table, "y ~ a | firm + year", loss="quantile", quantile=[0.4, 0.6])
    model.save(path)
    assert_array_equal(fc.load(path).predict(table), model.predict(table))
    document = json.loads(path.read_text("utf-8"))
    assert document["version"] == 2
    document["effects"]["year"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(fc.InputError, match="damaged"):
        fc.load(path)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a | firm:year", "make a column"),
        ("y ~ a | frim", "Did you mean"),
        ("y ~ a | y", "target"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(panel(), formula)


@pytest.mark.parametrize("quantile", [0.5, 0.75])
def test_tied_small_groups_under_two_factors_need_no_repair(quantile):
    table = panel(50_000, 5000, 10)
    model = fc.fit(table, "y ~ a + b | firm + year", loss="quantile", quantile=quantile)
    assert model.route.steps == ("scaling", "native")
    below = (table.y < model.predict(table) - 1e-9).groupby(table.year).mean()
    assert (below <= quantile).all() and (below > quantile - 0.12).all()


def test_a_rule_on_the_rows_keeps_an_empty_group():
    table = panel()
    table.loc[table.firm < 3, "count"] = 0
    keywords = {"loss": "poisson", "constraints": "prediction >= -2"}
    absorbed = fc.fit(table, "count ~ a + b | firm", **keywords)
    assert_allclose(
        absorbed.coef, fc.fit(table, "count ~ a + b + C(firm)", **keywords).coef[:2], 1e-6
    )
    assert absorbed.decision_function(table).min() == pytest.approx(-2)


@pytest.mark.parametrize("factors", list(permutations(["firm", "year", "industry"])), ids="+".join)
def test_nested_factors_count_once_in_any_order(factors):
    table = panel().assign(industry=lambda rows: rows.firm // 2)
    model = fc.fit(table, f"y ~ a + b | {' + '.join(factors)}", loss="squared")
    theirs = smf.ols("y ~ a + b + C(firm) + C(year)", table).fit().bse[["a", "b"]]
    assert_allclose(model.standard_errors("model"), theirs, 1e-8)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_huge_differences_between_groups_change_no_slope(loss):
    table, formula = panel(), "y ~ a + b | firm + year"
    plain = fc.fit(table, formula, loss=loss)
    for far in ({"a": table.a + 1e7 * table.firm}, {"y": table.y + 1e7}):
        model = fc.fit(table.assign(**far), formula, loss=loss)
        assert model.objective == pytest.approx(plain.objective, rel=1e-6)


def test_the_group_dropped_first_decides_a_shared_row(tmp_path):
    table = panel()
    table["sold"] = (table.sold | (table.year == 2000)) & (table.firm > 0)
    with pytest.warns(fc.FitcoreWarning, match="2 groups"):
        model = fc.fit(table, "sold ~ a + b | firm + year", loss="logistic")
    model.save(tmp_path / "model.json")
    dropped = table[(table.firm == 0) | (table.year == 2000)]
    assert_array_equal(fc.load(tmp_path / "model.json").predict_proba(dropped)[:, 1], dropped.sold)
    assert model.score(dropped).correct == len(dropped) and 2000 not in model.effects["year"]
    assert "2 groups" in str(model.summary())


def test_a_summary_with_no_slopes():
    assert "firm (30 levels)" in str(fc.fit(panel(), "y ~ 1 | firm + year").summary())


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(("target", "loss"), [("count", "poisson"), ("sold", "logistic")])
def test_folds_drop_their_own_separated_groups(target, loss):
    fits = fc.path(panel(600, 100), f"{target} ~ a + b | firm", loss=loss, cv=4, points=5)
    assert np.isfinite(fits.cv.errors).all() and fits.best.coef[0] > 0.1


def test_folds_score_the_rows_whose_levels_they_fitted():
    table, odd = panel(300, 100), np.arange(300) % 2 == 1
    folds = [(np.flatnonzero(rows), np.flatnonzero(~rows)) for rows in (odd, ~odd)]
    fits = fc.path(table, "y ~ a + b | firm", loss="squared", l1=[1e-12], cv=folds)
    known = table[~odd & table.firm.isin(table.firm[odd])]
    errors = known.y - smf.ols("y ~ a + b + C(firm)", table[odd]).fit().predict(known)
    assert fits.cv.errors[0, 0] == pytest.approx((errors**2).mean() / 2)
    with pytest.raises(fc.InputError, match="leave out groups"):
        fc.path(table, "y ~ a + b | firm", loss="squared", cv=3, groups="firm", points=3)
