"""A family from outside fitcore does all that a built-in one does."""

import json
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm

import fitcore as fc
from fitcore.estimators import Regressor
from fitcore.fitting.families import FAMILIES
from fitcore.form.losses import HALF_SQUARE, Exponential, Logistic, Piecewise

RNG = np.random.default_rng(3)
X, EXPOSURE = RNG.normal(size=(400, 3)), RNG.uniform(-0.5, 0.5, 400)
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + 0.5 * X[:, 0] + EXPOSURE)))
CALL = {"loss": "negative_binomial", "dispersion": 0.5, "offset": EXPOSURE}


@dataclass(frozen=True)
class NegativeBinomial(fc.Family):
    dispersion: float = 1.0
    link, is_likelihood, targets = "log", True, "counts"

    def allows(self, y):
        return y >= 0

    def rows(self, y):
        size = 1 / self.dispersion
        return fc.RowLoss(Logistic(weight=y + size, tilt=y / (y + size)), np.log(size))


class Gamma(fc.Family):
    link = "log"

    def rows(self, y):
        return fc.RowLoss(Exponential(tilt=1.0), -np.log(y), -1.0)


@dataclass(frozen=True)
class Tweedie(fc.Family):
    power: float = 1.5
    link, has_scale = "log", True

    def rows(self, y):
        p = self.power
        if p == 1:
            return fc.RowLoss(Exponential(tilt=y))
        falling, rising = Exponential(y / (p - 1)), Exponential(1 / (2 - p))
        return [fc.RowLoss(falling, sign=1 - p), fc.RowLoss(rising, sign=2 - p)]


@pytest.fixture(autouse=True)
def registered():
    before = dict(FAMILIES)
    fc.register_loss("negative_binomial", NegativeBinomial())
    fc.register_loss("tweedie", Tweedie())
    yield
    FAMILIES.clear()
    FAMILIES.update(before)


def glm(rows=slice(None), **how):
    family = sm.families.NegativeBinomial(alpha=0.5)
    model = sm.GLM(COUNTS[rows], sm.add_constant(X)[rows], family, offset=EXPOSURE[rows])
    return model.fit(method="newton", tol=1e-12, **how)


@pytest.mark.parametrize("backend", ["native", "highs", "cvxpy"])
def test_it_fits_and_predicts_as_statsmodels_does(backend):
    model, expected = fc.fit(X, COUNTS, **CALL, backend=backend), glm()
    assert model.parameters == pytest.approx(expected.params, abs=1e-7)
    assert model.predict(X, offset=EXPOSURE) == pytest.approx(expected.fittedvalues, rel=1e-6)


def test_its_errors_and_deviance_are_those_of_statsmodels():
    model, expected = fc.fit(X, COUNTS, **CALL), glm()
    assert model.standard_errors("model") == pytest.approx(expected.bse, rel=1e-6)
    robust = glm(cov_type="HC0").bse * (400 / 396) ** 0.5
    assert model.standard_errors() == pytest.approx(robust, rel=1e-6)
    assert model.standard_errors("bootstrap", replicates=60) == pytest.approx(robust, rel=0.3)
    summary = str(model.summary())
    assert f"= {1 - expected.deviance / expected.null_deviance:.4f}" in summary
    assert "negative_binomial (dispersion = 0.5)" in summary and "= exp(" in summary


def test_it_is_cross_validated_by_its_own_deviance():
    first, second = np.arange(200), np.arange(200, 400)
    path = fc.path(X, COUNTS, **CALL, l1=[0.1, 0.0], cv=[(first, second), (second, first)])
    y, mean = (
        COUNTS[second],
        glm(first).predict(sm.add_constant(X)[second], offset=EXPOSURE[second]),
    )
    expected = glm(first).family.deviance(y, mean) / (2 * y.size)
    assert path.cv.errors[0, 1] == pytest.approx(expected, rel=1e-7)


def test_its_file_predicts_without_it_and_scores_with_it(tmp_path):
    (model := fc.fit(X, COUNTS, **CALL)).save(file := tmp_path / "model.json")
    assert json.loads(file.read_text())["version"] == 2  # version 1 would predict the scores
    assert fc.load(file).score(X, COUNTS, offset=EXPOSURE) == model.train
    del FAMILIES["negative_binomial"]
    fc.load(file).save(file)
    loaded = fc.load(file)
    assert (loaded.predict(X, offset=EXPOSURE) == model.predict(X, offset=EXPOSURE)).all()
    assert "dispersion = 0.5" in str(loaded.summary())


def test_a_later_family_of_the_same_name_does_not_change_an_old_file(tmp_path):
    fc.register_loss("mine", Logistic(tilt=0.5))
    (model := fc.fit(X, COUNTS, loss="mine")).save(file := tmp_path / "model.json")
    assert json.loads(file.read_text())["version"] == 1
    fc.register_loss("mine", Gamma())
    assert (fc.load(file).predict(X) == model.predict(X)).all()


def test_a_family_with_a_sign_works_on_dask_and_as_an_estimator():
    fc.register_loss("gamma", Gamma())
    y = COUNTS + 0.5
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Gamma(sm.families.links.Log())).fit(
        tol=1e-13
    )
    lazy = fc.fit(da.from_array(X, (150, 3)), da.from_array(y, 150), loss="gamma")
    assert lazy.parameters == pytest.approx(expected.params, abs=1e-6)
    assert Regressor("gamma").fit(X, y).predict(X) == pytest.approx(expected.fittedvalues, rel=1e-6)


@pytest.mark.parametrize(
    ("y", "keywords", "message"),
    [
        (COUNTS, {"dispersoin": 1.0}, "Did you mean 'dispersion'"),
        (COUNTS, {"dispersion": "high"}, "dispersion must be a finite number"),
        (COUNTS, {"loss": "poisson"}, "dispersion applies to loss='negative_binomial'"),
        (np.where(np.arange(400) == 7, -1, COUNTS), {}, "needs counts.* -1 at index 7"),
    ],
)
def test_a_bad_call_is_explained(y, keywords, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(X, y, **CALL | keywords)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"link": "sqrt"}, "no link 'sqrt'"),
        ({"__annotations__": {"power": float}, "power": 1.5}, "power a keyword.*dataclass"),
    ],
)
def test_a_bad_family_is_explained(members, message):
    with pytest.raises(fc.InputError, match=message):
        fc.register_loss("bad", type("Bad", (Gamma,), members)())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("level", 0.8, "own use for level"),
        ("mean", 1.0, "own use for mean"),
        ("link", "log", "without a type annotation"),
        *(("shape", value, "finite number") for value in ("wide", True, None, (1, 2), np.inf)),
    ],
)
def test_a_field_that_would_mislead_or_not_save_is_refused(name, value, message):
    members = {"__annotations__": {name: object}, name: value}
    with pytest.raises(fc.InputError, match=message):
        fc.register_loss("bad", dataclass(frozen=True)(type("Bad", (Gamma,), members))())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda y: Exponential(tilt=y), "RowLoss"),
        (lambda y: (HALF_SQUARE, y), "RowLoss"),
        (lambda y: fc.RowLoss(HALF_SQUARE, y[:5]), "one for each row"),
        (lambda y: fc.RowLoss(HALF_SQUARE, np.where(y > 0, y, np.nan)), "finite shift"),
        (lambda y: fc.RowLoss(Piecewise(1.0, 2.0), y), "lower <= 0 <= upper"),
        (Tweedie(power=2.5).rows, "not convex"),
    ],
)
def test_rows_that_are_malformed_or_not_convex_are_refused(rows, message):
    fc.register_loss("bad", type("Bad", (Gamma,), {"rows": staticmethod(rows)})())
    with pytest.raises(fc.InputError, match=message):
        fc.fit(X, COUNTS, loss="bad")


@pytest.mark.parametrize("backend", ["native", "highs"])
def test_rows_of_weight_0_do_not_hide_a_missing_optimum(backend):
    with pytest.raises(fc.UnboundedError, match="x4"):
        fc.fit(np.c_[X, COUNTS == 0], COUNTS, loss="tweedie", backend=backend)


@pytest.mark.parametrize(("power", "tolerance"), [(1.0, 1e-6), (1.5, 0.01)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_a_scale_under_a_link_is_the_dispersion_of_a_quasi_likelihood(power, tolerance):
    family, weights = sm.families.Tweedie(var_power=power), np.exp(X[:, 1] / 2)
    expected = sm.GLM(COUNTS, sm.add_constant(X), family, EXPOSURE, var_weights=weights)
    model = fc.fit(X, COUNTS, loss="tweedie", power=power, offset=EXPOSURE, weights=weights)
    errors = expected.fit(tol=1e-13).bse
    assert model.standard_errors("model") == pytest.approx(errors, rel=tolerance)


def test_a_sum_of_smooth_losses_claims_no_share_explained():
    assert "explained" not in str(fc.fit(X, COUNTS, loss="tweedie").summary())


@pytest.mark.parametrize("damage", [{"delta": []}, {"gap": 10**400}])
def test_damaged_options_are_explained(damage, tmp_path):
    fc.fit(X, COUNTS, **CALL).save(file := tmp_path / "model.json")
    document = json.loads(file.read_text())
    document["options"] |= damage
    file.write_text(json.dumps(document))
    with pytest.raises(fc.InputError, match="damaged"):
        fc.load(file)
