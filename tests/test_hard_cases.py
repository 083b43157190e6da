"""Inputs on which fitting tools go quietly wrong, through every interface and on every backend.

The small ones that a third party's backend must pass too are in `fitcore.testing`.
"""

import json

import numpy as np
import pytest

import fitcore as fc
from fitcore.cli import main
from fitcore.estimators import Regressor

X_LINE = np.arange(1.0, 22.0)
Y_LINE = 1 + 2 * X_LINE + np.bincount([2, 9, 19], [40, -30, 90], 21)


def by_expressions(x, y, backend):
    slope, intercept = fc.Variable(), fc.Variable()
    error = fc.Variable(len(y))
    problem = fc.Problem(error.sum(), [abs(y - (x * slope + intercept)) <= error])
    solution = problem.solve(backend=backend)
    return solution[intercept], solution[slope]


def by_path(x, y, backend):
    path = fc.path(x, y, l1=[np.ptp(x), 0], backend=backend)
    assert path.coef[0, 0] == 0
    return path.intercept[1], path.coef[1, 0]


def by_estimator(x, y, backend):
    fitted = Regressor(backend=backend).fit(x[:, None], y)
    return fitted.intercept_, fitted.coef_[0]


@pytest.mark.parametrize("solve", [by_expressions, by_path, by_estimator])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "x_origin"), [(1e-13, 1e11, 0), (3e12, 7e-12, 0), (60, 1, 1.7e9)]
)
def test_units_do_not_matter_to_any_interface(backend, solve, x_unit, y_unit, x_origin):
    intercept, slope = solve(X_LINE * x_unit + x_origin, Y_LINE * y_unit, backend)
    assert slope * x_unit / y_unit == pytest.approx(2, rel=1e-9)
    assert (intercept + slope * x_origin) / y_unit == pytest.approx(1, rel=1e-6)


def test_units_do_not_matter_to_the_command_line(backend, tmp_path, capsys):
    file = tmp_path / "line.csv"
    np.savetxt(file, np.column_stack((X_LINE * 1e10, Y_LINE * 1e-9)), delimiter=",")
    assert main(["fit", str(file), "--target", "x2", "--backend", backend, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["intercept"] * 1e9 == pytest.approx(1)
    assert result["coefficients"]["x1"] * 1e19 == pytest.approx(2)


def test_the_last_of_a_full_set_of_dummies_is_named(backend):
    i = np.arange(70)
    with pytest.warns(fc.FitcoreWarning, match="x7"):
        fc.fit(np.eye(7)[i % 7], 10 * (i % 7) + i // 7, backend=backend)


@pytest.mark.parametrize("slope", [0, 0.1])
def test_a_perfect_fit_is_certified_but_has_no_standard_errors(backend, slope):
    model = fc.fit(X_LINE, 3 + slope * X_LINE, backend=backend)
    assert model.certificate.passed
    with pytest.raises(fc.InputError, match="perfect"):
        model.standard_errors("nid")


@pytest.mark.parametrize("kind", ["rare dummy", "sorted", "five values"])
def test_screening_keeps_the_optimum_of_a_long_table(backend, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 2))
    y = X @ [1, 0.5] + rng.standard_t(2, len(X))
    if kind == "rare dummy":
        X[:, 1] = np.arange(len(X)) % 10_000 == 77
        y += 50 * X[:, 1]
    elif kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    else:
        y = np.clip(y.round(), -2, 2)
    whole = fc.fit(X, y, backend="native", reduce=False)
    assert fc.fit(X, y, backend=backend).objective == pytest.approx(whole.objective, rel=1e-9)


def test_two_positives_get_two_folds(backend):
    x = np.sin(np.arange(60))
    with pytest.warns(fc.FitcoreWarning, match="2 folds"):
        path = fc.path(x, np.arange(60) < 2, loss="hinge", l1=[0.1], cv=10, backend=backend)
    assert path.cv.errors.shape == (2, 1)


def test_a_weight_is_a_number_of_copies(backend):
    copies = np.arange(21) % 4
    y = Y_LINE + np.sin(X_LINE)
    weighted = fc.fit(X_LINE, y, weights=copies, backend=backend)
    repeated = fc.fit(X_LINE.repeat(copies), y.repeat(copies), backend=backend)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-12)


def test_a_penalty_off_the_path_is_solved_for(backend):
    keywords = {"loss": "squared", "intercept": False, "backend": backend}
    path = fc.path(np.eye(3), [3, 0.5, -0.99], l1=[1, 0.01], **keywords)
    assert path.at(0.2).coef == pytest.approx([2.4, 0, -0.39], abs=1e-9)


def test_a_saved_model_matches_columns_and_levels_by_name(backend, tmp_path):
    table = {"group": list("aabbcc"), "x": [0, 1] * 3, "y": [1, 1, 5, 5, 9, 9]}
    fc.fit(table, "y", backend=backend).save(tmp_path / "model.json")
    model = fc.load(tmp_path / "model.json")
    assert model.predict({"x": [7], "group": ["b"]}) == pytest.approx([5])
    with pytest.raises(fc.InputError, match="'d'"):
        model.predict({"x": [7], "group": ["d"]})


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_copies_of_a_row_are_one_cluster(backend, loss):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    once = fc.fit(x, x + noise, loss=loss, backend=backend).standard_errors("sandwich")
    copied = fc.fit(x.repeat(4), (x + noise).repeat(4), loss=loss, backend=backend)
    clustered = copied.standard_errors("cluster", clusters=np.arange(200).repeat(4))
    assert clustered == pytest.approx(once, rel=0.2)
