"""Data that looks like something else: a comment, a footer, another format or another type."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fitcore as fc
from fitcore.data import prepare
from fitcore.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "table").write_text(text, newline="")
        return fc.read_table(tmp_path / "table", **options)

    return read


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("FEA1,FEA2\n1,2\n", ("FEA1", "FEA2"), 1),
        ("ORC\ty\n1\t2\n", ("ORC", "y"), 1),
        ("#name,home town,year\nBob,Rome,2000\nAl,Oslo,2001\n", ("name", "home town", "year"), 2),
        ("#age,2019,2020\n3,1,5\n4,2,4\n", ("age", "2019", "2020"), 2),
        ("# Survey, first wave\nland,2019\na,1\n", ("land", "2019"), 1),
        ("# Copyright, 2020\n1,2\n", ("x1", "x2"), 1),
        ("g,y\na,1\n# a,2\n# checked, twice\nb,3\n", ("g", "y"), 2),
        ("law y\ncopyright 1\npatent 2\ncopyright 3\n", ("law", "y"), 3),
        ("law y\npatent 1\npatent 2\nCopyright 2020\n", ("law", "y"), 2),
        ('y,address\n1,"12 High St\nLeeds, UK"\n2,none\n', ("y", "address"), 2),
    ],
)
def test_names_and_rows(read, text, names, rows):
    file = read(text)
    assert (file.names, file.table.rows) == (names, rows)


@pytest.mark.parametrize(
    ("others", "cell"), [("12", "#NV"), ("12", "#SPILL!"), ("12", "###"), ("ab", "# of cats")]
)
def test_a_row_that_may_be_data_is_never_a_silent_comment(read, others, cell):
    text = f"x,y\n{others[0]},1\n{cell},2\n{others[1]},3\n"
    with pytest.raises(InputError, match=r"line 3 .* comment or data"):
        read(text)
    assert [read(text, comment=mark).table.rows for mark in ("#", "")] == [2, 3]


def test_a_trailing_minus_makes_no_category(read):
    with pytest.raises(InputError, match=r"'2.50-' at line 3 .* not a number"):
        prepare(read("x,y\n1.50,1\n2.50-,2\n2.50-,3\n"), "y")


def test_long_codes_held_as_objects_do_not_merge():
    frame = pd.DataFrame({"code": [2**60 + 1, 2**60 + 2, None] * 2}, dtype=object)
    frame["y"] = [1.0, 2.0, 9.0] * 2
    for X in (frame, frame.to_dict("list"), dd.from_pandas(frame, npartitions=2)):
        model = fc.fit(X, "y ~ C(code)", loss="squared", missing="drop")
        assert_allclose(model.predict(frame[:2]), [1, 2])


def test_truth_values_with_gaps_stay_so_on_dask():
    frame = pd.DataFrame({"t": [True, None, False, True, False, True], "x": [1, 2, 3, 5, 4, 9]})
    lazy = dd.from_pandas(frame, npartitions=2)
    for formula, missing in [("t ~ x", "drop"), ("x ~ t", "indicator")]:
        model, other = (fc.fit(X, formula, loss="squared", missing=missing) for X in (frame, lazy))
        assert other.feature_names == model.feature_names
        assert_allclose(other.parameters, model.parameters)
    assert_allclose(np.ravel(model.predict(lazy).compute()), model.predict(frame))


def test_a_column_of_lists_is_a_fault_only_if_it_is_used(tmp_path):
    frame = pl.DataFrame({"tags": [["a"], ["b"]], "x": [1, 2], "y": [3, 4]})
    frame.write_parquet(tmp_path / "t")
    for X in (frame, frame.to_pandas(), fc.read_table(tmp_path / "t")):
        assert prepare(X, "y", drop="tags").matrix.tolist() == [[1], [2]]
        with pytest.raises(InputError, match="Column tags holds lists"):
            prepare(X, "y", missing="indicator")


def test_older_models_still_find_their_columns_and_levels(read, tmp_path):
    hashed = prepare({"# rooms": [1, 2]}).encoding
    assert hashed.transform(read("# rooms,y\n3,4\n")).tolist() == [[3]]
    merged = prepare({"code": [5, 117]}, "~ C(code)").encoding
    assert merged.transform(read("code\n0117\n117\n5\n")).tolist() == [[1], [1], [0]]

    dd.from_pandas(pd.DataFrame({"x": [5, 6]}), npartitions=1).to_parquet(tmp_path / "d")
    file = fc.read_table(tmp_path / "d" / "part.0.parquet")
    assert prepare(file).encoding.feature_names == ("x",)
    assert prepare({"__null_dask_index__": [0]}).encoding.transform(file).tolist() == [[0], [1]]


def test_flagged_numbers_are_named_as_such(read):
    with pytest.raises(InputError, match="If '0 b' is a number, remove its unit or flag"):
        prepare(read("x,y\n" + "".join(f"{k} b,1\n" for k in range(12))), "y")


def test_superscripts_in_a_sheet_are_levels(tmp_path):
    pd.DataFrame({"mark": ["²", "³"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert prepare(fc.read_table(tmp_path / "t.xlsx")).encoding.feature_names == ("mark[³]",)
