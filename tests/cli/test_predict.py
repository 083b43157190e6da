import csv
import gzip
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fitcore as fc

FRAME = pd.DataFrame(
    {
        "size": [1.5, 2.25, 3.5, 4.75, 5.5, 6.25, 7.5, 9.75],
        "town": ["Zürich", "Genève"] * 4,
        "price": [3.25, 6.5, 7.75, 11.5, 10.25, 15.5, 16.25, 21.5],
    }
)
CLEAN = FRAME.to_csv(index=False)


def in_memory(write):
    write(file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "tabs": CLEAN.replace(",", "\t").encode(),
    "spaces": CLEAN.replace(",", "   ").encode(),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "title": f"House prices\n\n{CLEAN}".encode(),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n", 3).encode(),
    "padded": CLEAN.replace(",", " , ").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": FRAME.to_parquet(),
    "xlsx": in_memory(lambda file: FRAME.to_excel(file, index=False, engine="xlsxwriter")),
}


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_files_fit_and_predict_as_clean_ones(cli, monkeypatch, form):
    Path("saved").write_bytes(FORMS[form])
    model = fc.fit(FRAME, "price", loss="squared", backend="highs")
    cli("fit saved --target price --loss squared --save model.json")
    np.testing.assert_allclose(fc.load("model.json").coef, model.coef, rtol=1e-12)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[form])))
    header, *rows = rows_of(cli("predict model.json - --keep-columns town").out)
    assert header == ["town", "prediction"] and [row[0] for row in rows] == list(FRAME.town)
    np.testing.assert_allclose([float(row[1]) for row in rows], model.predict(FRAME), rtol=1e-12)


def test_an_ambiguous_file_names_the_cause_and_takes_the_remedy(cli):
    Path("days.csv").write_text("day,y\n01/02/2024,1\n03/02/2024,3\n05/02/2024,5\n")
    remedy = " --date-format %d/%m/%Y"
    fit, predict = "fit days.csv --target y --save model.json", "predict model.json days.csv --json"
    assert "'01/02/2024' at line 2" in cli(fit, status=2).err
    cli(fit + remedy)
    assert "date_format" in cli(predict, status=2).err
    assert cli(predict + remedy).json["prediction"] == pytest.approx([1, 3, 5])


def test_proben1_files_are_read_right_or_explained(cli, proben1):
    text = (proben1 / "cancer1.dt").read_text()
    Path("loose.dt").write_bytes(text.replace(" ", "  ").replace("\n", " \r\n").encode())
    assert cli("fit loose.dt --json --save model.json").json["test"]["correct"] == 336
    columns = cli("predict model.json loose.dt --keep-columns y1 --json").json
    assert np.equal(columns["y1"], columns["prediction"]).sum() == 328 + 336
    Path("short.dt").write_text("\n".join(text.splitlines()[:-1]))
    assert "698 rows, but its header announces 699" in cli("fit short.dt", status=2).err


@pytest.mark.filterwarnings("ignore::fitcore.errors.FitcoreWarning")
@pytest.mark.parametrize(("name", "target"), [("CPS1988", "wage"), ("Hitters", "Salary")])
def test_real_tables_go_from_file_to_predictions(cli, tables, name, target):
    file = tables / f"{name}.csv"
    cli(f"fit {file} --target {target} --missing drop --backend highs --save model.json")
    cli(f"predict model.json {file} --output predictions.csv")
    frame = pl.read_csv(file, null_values="NA").drop("", strict=False)
    model = fc.fit(frame, target, missing="drop", backend="highs")
    np.testing.assert_array_equal(np.loadtxt("predictions.csv", skiprows=1), model.predict(frame))


def test_labels_probabilities_and_quantiles(cli):
    cli("fit tumours.csv --target class --loss logistic --save model.json")
    columns = cli("predict model.json tumours.csv --json").json
    assert list(columns) == ["prediction", "probability_benign", "probability_malignant"]
    assert columns["prediction"][0] == "benign" and columns["probability_benign"][0] > 0.9

    cli("fit engel.csv --target foodexp --loss quantile --quantile 0.1,0.9 --save model.json")
    cli("predict model.json engel.csv --output predictions.parquet")
    written = pd.read_parquet("predictions.parquet")
    assert list(written) == ["quantile_0.1", "quantile_0.9"]
    np.testing.assert_array_equal(
        written,
        fc.load("model.json").predict(pl.read_csv("engel.csv")),
    )


def test_rows_stay_aligned_and_text_stays_text(cli):
    fc.fit({"x": [0, 1, 2], "y": [0, -1, -2]}, "y", backend="highs").save("model.json")
    Path("new.csv").write_text("=id,x\n007,1\n=1+1,\nNA,2\n-5,3\n@a,4\n")
    assert "--missing drop" in cli("predict model.json new.csv", status=2).err
    outcome = cli("predict model.json new.csv --missing drop --keep-columns =id")
    assert outcome.out == "'=id,prediction\n007,-1.0\n'=1+1,\nNA,-2.0\n-5,-3.0\n'@a,-4.0\n"
    assert "Dropped 1 of 5" in outcome.err


def test_an_offset_that_was_a_vector_needs_a_column(cli):
    fc.fit([[0], [1], [2]], [1, 3, 5], offset=[1, 1, 1], backend="highs").save("model.json")
    Path("new.csv").write_text("x1,shift\n1,10\n2,20\n")
    assert "--offset" in cli("predict model.json new.csv", status=2).err
    predicted = cli("predict model.json new.csv --offset shift --json").json["prediction"]
    assert predicted == pytest.approx([12, 24])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.json engel.csv", "There is no column 'size'"),
        ("model.json unseen.csv", "'Bern'"),
        ("model.json clean.csv --keep-columns twon", "Did you mean 'town'?"),
        ("model.json clean.csv --output clean.csv", "this command reads it"),
        ("model.json clean.csv --output out.xlsx", ".csv or .parquet"),
        ("clean.csv model.json", "clean.csv is not a fitcore model"),
    ],
)
def test_mistakes(cli, arguments, message):
    fc.fit(FRAME, "price", backend="highs").save("model.json")
    Path("clean.csv").write_bytes(CLEAN.encode())
    Path("unseen.csv").write_text("size,town\n1,Bern\n")
    assert message in cli(f"predict {arguments}", status=2).err
    assert Path("clean.csv").read_bytes() == CLEAN.encode()


def test_predicting_imports_no_solver(cli):
    cli("fit engel.csv --target foodexp --save model.json")
    script = (
        "import sys, fitcore, fitcore.cli;"
        "fitcore.cli.main('predict model.json engel.csv -o out.csv'.split());"
        "fitcore.load('model.json').save('again.json');"
        "print({'numba', 'highspy', 'fitcore_backends', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert len(Path("out.csv").read_text().splitlines()) == 236


@pytest.mark.parametrize("blank", ["", '""', "  "])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_blank_line_in_a_lone_column_keeps_its_row(cli, blank, end):
    fc.fit({"x": [0, 1], "y": [0, 2]}, "y").save("model.json")
    Path("new.csv").write_bytes(end.join(["x", "1", blank, "3", "", ""]).encode())
    assert "line 3" in cli("predict model.json new.csv", 2).err
    result = cli("predict model.json new.csv --missing drop --keep-columns x --json").json
    assert result == {"x": ["1", "", "3"], "prediction": [2, None, 6]}
