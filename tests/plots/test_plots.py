import subprocess
import sys

import numpy as np
import pytest

import fitcore as fc

RANDOM = np.random.default_rng(0)
TABLE = {"_a$^$": RANDOM.normal(size=80), r"$\oops$": RANDOM.normal(size=80)}
Y = 2 * TABLE["_a$^$"] + RANDOM.normal(size=80)


def lines_by_label(figure):
    return {line.get_label().strip(): line for line in figure.axes[0].lines}


def test_the_coefficient_path_shows_names_literally_and_a_penalty_of_zero():
    path = fc.path(TABLE, Y, loss="squared", l1=[0.1, 0.0, 5.0])
    figure = path.plot()
    np.testing.assert_array_equal(
        lines_by_label(figure)["_a$^$"].get_ydata(), path.coef[[1, 0, 2], 0]
    )
    assert {text.get_text().strip() for text in figure.axes[0].get_legend().texts} == set(TABLE)
    assert figure.axes[0].get_xlim()[0] <= 0
    assert figure._repr_png_().startswith(b"\x89PNG")  # as mathematics, these names would fail


def test_errors_and_cross_validation():
    path = fc.path(TABLE, Y, loss="squared", points=6, cv=3, train_rows=60)
    curves = lines_by_label(path.plot("error"))
    np.testing.assert_array_equal(curves["training"].get_ydata(), path.train_error[::-1])
    np.testing.assert_array_equal(curves["test"].get_ydata(), path.test_error[::-1])
    curves = lines_by_label(path.plot())
    assert curves[f"best: {path.cv.best_l1:.3g}"].get_xdata()[0] == path.cv.best_l1
    assert f"one standard error: {path.cv.one_se_l1:.3g}" in curves


def test_residuals_and_class_scores(tmp_path):
    model = fc.fit(TABLE, Y)
    np.testing.assert_allclose(model.plot().axes[1].lines[0].get_ydata(), Y - model.predict(TABLE))
    model = fc.fit(TABLE, np.where(Y > 0, "_b", "$^$"), loss="logistic")
    bars = model.plot(file=tmp_path / "fit.pdf").axes[0].patches
    assert [bar.get_data().values.sum() for bar in bars] == [(Y <= 0).sum(), (Y > 0).sum()]
    assert (tmp_path / "fit.pdf").read_bytes().startswith(b"%PDF")


def test_the_heat_map_puts_each_pair_in_its_cell(tmp_path):
    model = fc.fit(TABLE, Y, pairs=True)
    cells = model.plot(file=tmp_path / "pairs.png").axes[0].collections[0].get_array()
    assert cells[0, 1] == abs(model.coef[1]) and cells[1, 1] == abs(model.coef[2])
    assert cells.mask[1, 0]


def test_quantile_bands_are_the_confidence_intervals(tmp_path):
    model = fc.fit(TABLE, Y, loss="quantile", quantile=[0.7, 0.3])
    panel = model.plot(file=tmp_path / "quantiles.png").axes[1]
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), model.coef[::-1, 0])
    heights = panel.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(heights), np.unique(model.confidence_intervals()[:, 1]))
    with pytest.warns(fc.FitcoreWarning, match="no confidence bands"):
        fc.fit(TABLE, Y, loss="quantile", quantile=[0.3, 0.7], l1=0.01).plot()


def test_a_saved_model_plots_the_rows_it_is_given(tmp_path):
    fc.fit(TABLE, Y).save(tmp_path / "model.json")
    model = fc.load(tmp_path / "model.json")
    with pytest.raises(fc.InputError, match="data="):
        model.plot()
    np.testing.assert_array_equal(model.plot(data=(TABLE, Y)).axes[0].lines[0].get_ydata(), Y)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("pair", "Did you mean 'pairs'"), ("fit.png", "give file="), ("quantiles", "a list of")],
)
def test_an_unsuitable_kind(kind, message):
    with pytest.raises(fc.InputError, match=message):
        fc.fit(TABLE, Y).plot(kind)


def test_plotting_leaves_matplotlib_as_it_was():
    script = """
import sys, fitcore
assert "matplotlib" not in sys.modules
import matplotlib
before = dict(dict.items(matplotlib.rcParams))
fitcore.fit([[1], [2], [3]], [1, 3, 4], backend="highs").plot()._repr_png_()
print(dict(dict.items(matplotlib.rcParams)) == before, "matplotlib.pyplot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"
