"""Folders of files on the command line, against the same rows in one table."""

import json

import numpy as np
import pandas as pd
import pytest

import fitcore as fc
from fitcore.cli import main
from fitcore.data.partitioned.folder import read_folder

FORMULA = "y ~ a + b + shop"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parts").mkdir()


@pytest.fixture
def rows(sales):
    return sales.loc[:5999, ["y", "a", "b", "shop"]].assign(
        id=lambda f: f.index.map("{:05}".format)
    )


def write(tmp_path, **texts):
    for name, text in texts.items():
        (tmp_path / "parts" / f"{name}.csv").write_text(text)


def fitted(capsys, *arguments):
    assert main(["fit", *arguments, "--target", FORMULA, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_csv_parts_as_people_save_them(rows, tmp_path, capsys):
    rows[:2000].to_csv("parts/1.csv")
    rows[2000:4000].to_csv("parts/2.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    rows[4000:].iloc[:, ::-1].to_csv("parts/10.csv.gz", index=False)
    write(tmp_path, empty="y,a,b,shop,id\n", _SUCCESS="done")
    result = fitted(capsys, "parts")
    assert result["objective"] == pytest.approx(fc.fit(rows, FORMULA).objective, rel=1e-9)
    assert result["train"]["rows"] == 6000


def test_parquet_in_fragments_on_a_cluster(rows, cluster, capsys, monkeypatch):
    monkeypatch.setattr("fitcore.data.partitioned.folder._CELLS_PER_PARTITION", 10_000)
    rows[:5000].to_parquet("parts/1.parquet", row_group_size=1000)
    rows[5000:].to_parquet("parts/2.parquet")
    assert len(read_folder("parts").fragments) == 4
    scheduler = "--scheduler", cluster.scheduler_address
    result = fitted(capsys, "parts/*.parquet", *scheduler, "--save", "model.json")
    assert result["objective"] == pytest.approx(fc.fit(rows, FORMULA).objective, rel=1e-9)
    expected = fc.load("model.json")
    assert main(["predict", "model.json", "parts", *scheduler, "-o", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected.predict(rows))


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_predictions_stream_in_order(rows, output, capsys):
    model = fc.fit(rows, FORMULA)
    model.save("model.json")
    expected = np.where(rows.index < 500, np.nan, model.predict(rows))
    rows.loc[:499, "a"] = np.nan
    for number in range(12):
        rows[500 * number : 500 * (number + 1)].to_csv(f"parts/{number}.csv", index=False)
    flags = "--keep-columns", "id", "--missing", "drop", "-o", output
    assert main(["predict", "model.json", "parts", *flags]) == 0
    assert "Dropped 500 of 6,000 rows" in capsys.readouterr().err
    found = pd.read_csv(output, dtype={"id": str}) if "csv" in output else pd.read_parquet(output)
    assert found.id.tolist() == rows.id.tolist()
    np.testing.assert_allclose(found.prediction, expected)


def test_a_column_whose_type_differs_between_parts(tmp_path):
    write(tmp_path, one="y,code\n1,01\n5,2\n1,01\n", two="y,code\n9,A\n1,01\n9,A\n")
    with pytest.raises(fc.InputError, match=r"code holds .*text \('A'\) in parts/two.csv"):
        fc.fit(read_folder("parts"), "y")
    model = fc.fit(read_folder("parts"), "y ~ 0 + C(code)")
    assert model.feature_names == ("code[01]", "code[2]", "code[A]")
    np.testing.assert_allclose(model.coef, [1, 5, 9])
    write(tmp_path, three="y,code\n3,1\n9,A\n")
    np.testing.assert_allclose(fc.fit(read_folder("parts"), "y ~ 0 + C(code)").coef, [1, 3, 5, 9])


def test_codes_that_are_one_number_do_not_merge_across_files(tmp_path):
    write(tmp_path, one="y,code\n1,117\n5,250\n", two="y,code\n9,0117\n5,250\n")
    with pytest.raises(fc.InputError, match="code has both '117' and '0117'"):
        fc.fit(read_folder("parts"), "y ~ C(code)")
    model = fc.fit(read_folder("parts", text_columns=["code"]), "y ~ 0 + code")
    assert model.feature_names == ("code[0117]", "code[117]", "code[250]")
    np.testing.assert_allclose(model.coef, [9, 1, 5])


@pytest.mark.parametrize(
    ("second", "arguments", "message"),
    [
        ("y,x\n3,1\n4,\n", "fit parts --target y", "parts/two.csv. Fill them in"),
        ("y,x\n3,1.5\n4,2.5\n5,3.o\n", "fit parts --target y", "'3.o'"),
        ("y,z\n3,1\n", "fit parts --target y", "same columns"),
        ("y,x\n3,1\n", "fit parts", "The columns are y, x"),
        ("y,x\n3,1\n", "fit parts/*.parquet --target y", "no files"),
        ("y,x\n3,1\n", "fit parts --target y --table parts/two.csv", "this command reads it"),
        ("y,x\n3,1\n", "fit parts --target y --scheduler nonsense://", "Cannot reach"),
        ("y,x\n3,1\n", "path parts --target y", "path needs every row"),
        ("y,x\n3,1\n", "compare parts --target y", "compare needs every row"),
    ],
)
def test_refusals(tmp_path, capsys, second, arguments, message):
    write(tmp_path, one="y,x\n1,1\n2,3\n", two=second)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_missing_extra_gets_the_install_command(tmp_path, monkeypatch, capsys):
    write(tmp_path, one="y,x\n1,1\n2,3\n")
    monkeypatch.setattr("fitcore.data.partitioned.sources.find_spec", lambda _: None)
    assert main(["fit", "parts", "--target", "y"]) == 2
    assert "pip install" in capsys.readouterr().err
