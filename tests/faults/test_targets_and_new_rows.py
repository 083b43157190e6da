"""True/false targets, scores by name, columns that a model does not use, and penalties by name."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fitcore as fc
from fitcore.cli import main

RNG = np.random.default_rng(5)
FRAME = pd.DataFrame(
    {
        "x": RNG.normal(size=90),
        "noise": RNG.normal(size=90),
        "region": [*"abc"] * 30,
        "shop": [*"pq"] * 45,
    }
)
FRAME["y"] = 9 + 2 * FRAME.x + (FRAME.region == "b") + 0.3 * RNG.normal(size=90)
FLAGS = FRAME[["x"]].assign(high=FRAME.y > 9)


def from_file(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    return fc.read_table(folder / "t.csv")


@pytest.mark.parametrize(
    "source",
    [
        lambda frame, _: frame,
        lambda frame, _: frame.astype({"high": object}),
        lambda frame, _: frame.astype({"high": "boolean"}),
        lambda frame, _: pl.DataFrame(frame.to_dict("list")),
        lambda frame, _: dd.from_pandas(frame, 3),
        from_file,
    ],
)
def test_a_true_or_false_target_is_0_and_1_under_a_regression_loss(source, tmp_path):
    table = source(FLAGS, tmp_path)
    line = np.polyfit(FLAGS.x, FLAGS.high.astype(float), 1)[::-1]
    model = fc.fit(table, "high", loss="squared")
    assert model.classes is None and model.parameters == pytest.approx(line)
    assert model.score(FLAGS).loss == pytest.approx(model.objective)
    signed = fc.fit(table, "high", loss="squared", positive=True)
    assert signed.parameters == pytest.approx(2 * line - [1, 0])
    assert fc.fit(table, "high", loss="logistic").classes == (False, True)


def test_a_comparison_as_the_target_is_0_and_1_too():
    expected = fc.fit(FLAGS, "high", loss="squared").parameters
    assert fc.fit(FRAME, "I(y > 9) ~ x", loss="squared").parameters == pytest.approx(expected)


@pytest.mark.parametrize("target", ["y", "log(y) ~ x + region"])
def test_a_score_takes_the_target_as_fit_did(target):
    model = fc.fit(FRAME, target)
    assert model.score(FRAME, target) == model.score(FRAME) == model.train


def test_a_score_takes_another_column_as_its_target():
    model = fc.fit(FRAME, "y ~ x")
    expected = np.abs(FRAME.noise - model.predict(FRAME)).mean()
    assert model.score(FRAME, "noise").loss == pytest.approx(expected)


def test_columns_that_the_model_does_not_use_are_not_needed(tmp_path, capsys):
    model = fc.fit(FRAME, "y", loss="squared", l1={"noise": 1.0, "shop": 1.0})
    assert model.selected == ("x", "region")
    design = np.column_stack((np.ones(90), FRAME.x, FRAME.region == "b", FRAME.region == "c"))
    expected = design @ np.linalg.lstsq(design, FRAME.y)[0]
    model.save(tmp_path / "m.json")
    for rows in (FRAME[["x", "region"]], FRAME.assign(noise=np.nan), FRAME.assign(shop="new")):
        assert model.predict(rows) == pytest.approx(expected)
        rows.to_csv(tmp_path / "new.csv", index=False)
        assert main(["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv")]) == 0
        assert [*map(float, capsys.readouterr().out.split()[1:])] == pytest.approx(expected)
    with pytest.raises(fc.InputError, match="region"):
        model.predict(FRAME[["x"]])


def test_a_new_level_is_an_error_unless_it_is_to_be_the_baseline(tmp_path, capsys):
    model, rows = fc.fit(FRAME, "y ~ x + region"), FRAME.assign(region="z")
    expected = model.intercept + model.coef[0] * FRAME.x.to_numpy()
    with pytest.raises(fc.InputError, match="unseen"):
        model.predict(rows)
    assert model.predict(rows, unseen="reference") == pytest.approx(expected)
    lazy = model.predict(dd.from_pandas(rows, 2), unseen="reference")
    assert lazy.compute().to_numpy() == pytest.approx(expected)
    model.save(tmp_path / "m.json")
    rows.to_csv(tmp_path / "new.csv", index=False)
    main(["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv"), "--unseen", "reference"])
    assert [*map(float, capsys.readouterr().out.split()[1:])] == pytest.approx(expected)


def test_penalties_name_whole_terms_and_leave_out_others():
    model = fc.fit(FRAME, "y", loss="squared", l2={"region": 0.5, "x": 0.25})
    assert model.options.l2.tolist() == [0.25, 0.0, 0.5, 0.5, 0.0]
    path = fc.path(FRAME, "y", loss="squared", l1=[100.0], l1_weights={"region": 0})
    assert path[0].options.l1.tolist() == [100.0, 100.0, 0.0, 0.0, 100.0]
    assert path[0].selected == ("region",)


def test_vectors_in_another_order_than_their_frame_are_refused():
    X, shuffled = FRAME[["x"]], FRAME.sample(frac=1.0, random_state=0)
    model = fc.fit(X, FRAME.y, loss="squared", offset=FRAME.noise)
    for call in (
        lambda: model.standard_errors(clusters=shuffled.region),
        lambda: model.score(X, shuffled.y, offset=FRAME.noise),
        lambda: model.predict(X, offset=shuffled.noise),
    ):
        with pytest.raises(fc.InputError, match="same index labels in another order"):
            call()


def test_a_level_that_looks_missing_stays_the_level_that_a_model_knows(tmp_path):
    marked = FRAME.assign(region=FRAME.region.replace("b", "?"))
    model = fc.fit(marked.astype({"region": "category"}), "y ~ x + region")
    assert "?" in model.encoding.to_json()["products"][1]["factors"][0]["levels"]
    expected = fc.fit(FRAME, "y ~ x + region").objective
    for rows in (marked, from_file(marked, tmp_path)):
        assert np.abs(FRAME.y - model.predict(rows)).mean() == pytest.approx(expected)


def test_a_score_refuses_a_target_that_the_loss_does_not_allow():
    model = fc.fit(np.arange(4.0)[:, None], [1, 0, 2, 5], loss="poisson")
    with pytest.raises(fc.InputError, match="the target is -2 at"):
        model.score(np.ones((2, 1)), [1, -2])
