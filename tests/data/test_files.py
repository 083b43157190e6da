import datetime as dt
import gzip
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from fitcore import read_table
from fitcore.data import prepare
from fitcore.errors import InputError

CLEAN = "y,größe,town\n1.5,1200.25,São Paulo\n-2,3,Zürich\n0.125,40,Zürich\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16-unmarked": CLEAN.encode("utf-16-le"),
    "decomposed": CLEAN.replace("ü", "u\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1200", "1.200"),
    "quoted-thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "tabs-and-decimal-commas": SEMICOLONS.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace("São Paulo", '"São Paulo"').replace(",", "   ").replace("\n", " \n "),
    "title": "Towns, by size\n\n" + CLEAN,
    "padded-title": "Towns;;\n;;\n" + SEMICOLONS,
    "excel-hint": "sep=;\n" + SEMICOLONS,
    "blank-rows": CLEAN.replace("\n-2", "\n\n  \n,,\n-2") + ",,\n\n",
    "padded": CLEAN.replace(",", " ,  "),
    "padded-quotes": CLEAN.replace(",Zürich", ', "Zürich"'),
    "trailing-delimiter": CLEAN.replace("\n", ",\n"),
    "row-labels": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "r-table": '"y" "größe" "town"\n"1" 1.5 1200.25 "São Paulo"\n"2" -2 3 "Zürich"\n'
    '"3" .125 40 "Zürich"',
    "parquet": pd.read_csv(io.StringIO(CLEAN)).set_axis([7, 3, 5]).to_parquet(),
}
PROBEN1 = (
    "bool_in=0\nreal_in=2\nbool_out=2\nreal_out=0\n"
    "training_examples=2\nvalidation_examples=0\ntest_examples=1\n"
    "0.1 0.2 1 0\n0.3 0.4 0 1\n0.5 0.6 1 0\n"
)


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    """Read some content, once as a small file is read and once as a large one is."""
    if request.param == "large":
        monkeypatch.setattr("fitcore.data.reading.text.LARGE_BYTES", 0)

    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def assert_is_the_clean_table(file):
    data = prepare(file, "y")
    assert data.encoding.feature_names == ("größe", "town[Zürich]")
    assert data.matrix.tolist() == [[1200.25, 0], [3, 1], [40, 1]]
    assert data.target.tolist() == [1.5, -2, 0.125]
    assert_array_equal(data.encoding.transform(file), data.matrix)


def workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return content.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_clean_table(read, form):
    assert_is_the_clean_table(read(FORMS[form]))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert_is_the_clean_table(read_table("-"))


def test_utf8_is_never_taken_for_a_code_page(read):
    assert read("y,谨挎航冰\n1,2\n").names == ("y", "谨挎航冰")
    assert read("y,цена\n1,2\n".encode("cp1251"), encoding="cp1251").names == ("y", "цена")


def test_workbooks(read):
    rows = [
        ["Title"],
        [],
        ["y", "day", "ok"],
        [1 / 3, dt.date(1970, 1, 3), True],
        [],
        [2, dt.date(1970, 1, 4), False],
    ]
    data = prepare(read(workbook(data=rows, empty=[])), "y")
    assert data.matrix.tolist() == [[2, 1], [3, 0]]
    assert data.target.tolist() == [1 / 3, 2]

    content = workbook(notes=[["a"], [1]], data=[*rows, [3, "soon", True]])
    with pytest.raises(InputError, match="several sheets: notes, data"):
        read(content)
    with pytest.raises(InputError, match="'soon' at row 7 of"):
        prepare(read(content, sheet="data"), "y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("y,a\n", "header but no rows"),
        ("Title\n\ny,a\n1,2\n\n3,4\n5,six\n", "Column a has 'six' at line 7 of"),
        ('y,b,a\n1,"p\nq",2\n3,p,\n', "1 in a; the first is at line 4 of"),
        ("y,a,b\n1,2,3\n4,5\n6,7,8\n", "3 columns, but line 3 of .* has 2"),
        ("y,a\n1,2,5\n3,4,5\n", "2 columns, but line 2 of .* has 3"),
        ('y,a\n1,p\n2,"q\n3,p\n4,q\n', "quote is not closed at line 3"),
        ("y,a,a\n1,2,3\n", "Several columns are named 'a'"),
        ('y,a\n1,"1,234"\n2,5\n', "'1,234' at line 2 .* two ways. Set decimal"),
        ("y;a\n1;1.234\n2;5\n", "'1.234' at line 2 .* two ways. Set decimal"),
        ("y,a\n1,01/02/2024\n2,03/04/2024\n", "Set date_format"),
        ("y\n1,5\n2,5\n3,1\n", "Set delimiter"),
        (b"PAR1\0\0", "as Parquet"),
        (b"PK\x03\x04\0", "as a workbook"),
        (FORMS["gzip"][:30], "Cannot read"),
        (PROBEN1 + "1 1 1 0\n", "has 4 rows, but its header announces 3"),
        (PROBEN1.replace("0.4 ", ""), "Line 9 of .* has 3 values"),
        (PROBEN1.replace("0.4", "O.4"), "Line 9 of .* has 'O.4'"),
        (PROBEN1.replace("real_out=0\n", ""), "needs a line real_out="),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        prepare(read(content), "y")


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("a;b\n1.234;1\n", {"decimal": ","}, [1234, 1]),
        ("a\n1,5\n2,5\n", {"delimiter": ";"}, [1.5, 2.5]),
        ("a\n01/02/1970\n", {"date_format": "%d/%m/%Y"}, [31]),
        ("a\n01/02/1970\n13/01/1970\n", {}, [31, 12]),
        ("a\n1970-01-02T12:00:00\n", {}, [1.5]),
        ("a\nTRUE\nfalse\n", {}, [1, 0]),
        ("a\nNA\nEU\n", {"missing_values": []}, [1, 0]),
        ("town\nNew York\nSan Jose\n", {}, [0, 1]),
        ("1 2\n3 4\n", {}, [1, 2, 3, 4]),
        ("1,p\n3,q\n5,p\n", {}, [1, 0, 3, 1, 5, 0]),
        ("a,2019\n3,4\n", {}, [3, 4]),
        ("2018,2019\n3,4\n", {"header": True}, [3, 4]),
        ("p,q\na,b\n3,4\n", {"skip_rows": 1}, [3, 4]),
    ],
)
def test_cells_and_headers(read, content, options, values):
    assert prepare(read(content, **options)).matrix.ravel().tolist() == values


@pytest.mark.parametrize("level", ["01", "02", "3.0", "None", "TRUE", "2024-01-01"])
def test_a_level_means_the_same_alone_in_a_new_file(read, level):
    levels = ["01", "1", "02", "3.0", "None", "TRUE", "2024-01-01", "+"]
    encoding = prepare(read("\n".join(["code", *levels])), "~ C(code)").encoding
    row = encoding.transform(read(f"code\n{level}\n"))[0]
    assert encoding.feature_names[row.argmax()] == f"code[{level}]"


def test_numeric_levels_match_however_they_are_spelt(read):
    encoding = prepare(read("code\n1\n2.0\n2\n"), "~ C(code)").encoding
    assert encoding.feature_names == ("code[2]",)
    assert encoding.transform(read("code\n02\n1.0\n")).ravel().tolist() == [1, 0]


def test_a_number_that_could_be_either_of_two_levels_is_refused():
    encoding = prepare({"code": ["01", "1", "a"]}, "~ C(code)").encoding
    with pytest.raises(InputError, match="any of the levels 01, 1"):
        encoding.transform({"code": [1]})


def test_verbatim_columns_keep_their_spelling(read):
    assert read("id,x\n007,1\n\n1.50,2\n", verbatim=["id"]).verbatim == {"id": ["007", "1.50"]}


def test_long_codes_do_not_merge(read):
    file = read("y,firm\n1,100000000000000001\n2,100000000000000002\n")
    assert len(set(prepare(file, "y", columns={"groups": "firm"}).columns["groups"])) == 2


@pytest.mark.parametrize("ending", ["", "  \n", ",,\n"])
@pytest.mark.parametrize("notation", [{}, {44: ";", 46: ","}])
def test_large_files_agree_with_pandas(read, ending, notation):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1200, 2)), columns=["y", "x"])
    frame["g"] = random.choice(["a", "b"], len(frame))
    frame.loc[1100, "x"] = None
    file = pickle.loads(
        pickle.dumps(read((frame.to_csv(index=False) + ending).translate(notation)))
    )
    with pytest.raises(InputError, match="1 in x; the first is at line 1102"):
        prepare(file, "y")
    assert_array_equal(*(prepare(X, "y", missing="drop").matrix for X in (file, frame)))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"1,2", "line 302 of .* has 2"),
        (b"1,2,p,q", "line 302 of .* has 4"),
        (b"1,x,p", "'x' at line 302"),
        (b'1,2,"p', "quote is not closed at line 302"),
        (b"1,\x80,p", "'€' at line 302"),
    ],
)
def test_faults_far_down_are_found(read, row, message, monkeypatch):
    monkeypatch.setattr("fitcore.data.reading.files._HEAD_BYTES", 100)
    with pytest.raises(InputError, match=message):
        prepare(read(b"y,a,b\n" + b"1,2,p\n3,4,q\n" * 150 + row + b"\n5,6,q\n"), "y", drop="b")


@pytest.mark.parametrize(
    "content", [PROBEN1, PROBEN1.replace("\n", " \r\n\r\n").replace(" ", "  ").replace("=", " = ")]
)
def test_proben1(read, content):
    file = read(content)
    assert (file.target, file.positive, file.train_rows) == ("y1", 1, 2)
    data = prepare(file, file.target, train_rows=file.train_rows)
    assert data.matrix.tolist() == [[0.1, 0.2], [0.3, 0.4]]
    assert (data.target.tolist(), data.held_out.target.tolist()) == ([1, 0], [1])


def test_published_proben1_files(proben1):
    for path in proben1.glob("*.dt"):
        data = prepare(file := read_table(path), file.target)
        expected = np.loadtxt(path, skiprows=7)[:, : len(file.features) + 1]
        assert_array_equal(np.column_stack([data.matrix, data.target]), expected)


@pytest.mark.parametrize(("name", "target"), [("CPS1988", "wage"), ("Hitters", "Salary")])
def test_real_tables_agree_with_pandas(tables, name, target):
    data = prepare(read_table(tables / f"{name}.csv"), target, missing="drop")
    frame = pd.read_csv(tables / f"{name}.csv").dropna()
    dummies = pd.get_dummies(frame, drop_first=True, dtype=float)
    names = [name.replace("[", "_").rstrip("]") for name in data.encoding.feature_names]
    assert_array_equal(data.matrix, dummies[names])
    assert len(names) == dummies.shape[1] - 1


@pytest.mark.parametrize(("content", "library"), [(PROBEN1, "pyarrow"), (CLEAN, "pandas")])
def test_reading_imports_no_more_than_it_needs(content, library):
    script = (
        "import sys; import fitcore as fc; fc.data.prepare(fc.read_table('-'));"
        f"assert {library!r} not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=content.encode(), check=True)


def test_an_error_in_a_sheet_is_a_stray_value_not_a_gap(read):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["y", 1, 2, 3, 4, 5])
        sheet.write_column(0, 1, ["x", 5, 6, 7])
        sheet.write_formula(4, 1, "=1/0", None, "#DIV/0!")
        sheet.write_formula(5, 1, "=NA()", None, "#N/A")
    with pytest.raises(InputError, match=r"'#DIV/0!' at row 5 .* not a number\. "):
        prepare(read(content.getvalue()), "y", missing="drop")
