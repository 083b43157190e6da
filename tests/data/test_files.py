import bz2
import datetime as dt
import gzip
import io
import lzma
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
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "comments": '# Towns, "by size\n#\n' + CLEAN.replace("\n-2", "\n#7,8,Bern\n # so far\n-2"),
    "commented-header": "# From the census\n# " + CLEAN.replace("São Paulo", '"São Paulo"'),
    "footer": CLEAN + "\nCompiled by hand, with care\nAll rights reserved\n",
    "note": CLEAN + "Source: the 2020 census,,\n",
    "end-of-file-mark": CLEAN + "\x1a",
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


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture(params=["small", "large", "unread"])
def any_size(request, monkeypatch):
    """Have a few hundred rows read as a small file is, and as large ones are."""
    if request.param != "small":
        monkeypatch.setattr("fitcore.data.reading.files.HEAD_BYTES", 1000)
    if request.param == "unread":
        monkeypatch.setattr("fitcore.data.reading.files.UNREAD_BYTES", 0)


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
        ("y\ta\n1\t2\n3\t\n", "1 in a; the first is at line 3"),
        ("y,a\n1,p\n2,q\n,p q\n", "1 in y; the first is at line 4"),
        ("g,y\na,1\nb,2\nb\n", "2 columns, but line 4 .* set skip_footer to 1"),
        ("g,y\na,1\nb,2\nTotal,3\n", "'Total' at line 4 .* skip_footer to 1 .* or to 0"),
        ("g,y\na,1\n#c,2\nb,3\n", "'#c,2' at line 3 .* comment or data"),
        ("ann,1.5,2\nbob,3,4\n", "could be names or data. Set header"),
        ('y,a\n1,p\n2,"q\n3,p\n4,q"\n', "quote is not closed at line 3"),
        ("y,a\n1,-\n2,-\n3,-\n4,-\n5,1\n6,2\n7,3\n", "'-' at line 2 .* missing_values"),
        ("y,a\n1,NA\n2,EU\n", "If 'NA' is a real level of a, set missing_values"),
        (b"%PDF-1.7", "is a PDF document"),
        (b"\x89HDF\r\n\x1a\n", "is an HDF5 file"),
        (gzip.compress(b"RDX3\nX\n", mtime=0), "is an R data file"),
        ('{"y": [1, 2]}', "is a JSON file"),
        (b"<stata_dta>", "as a Stata file"),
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
        ("a,b\n1,2\n\nOther table\nc,d\n3,4\n\n", {"skip_footer": 3}, [1, 2]),
        ("g,a\np,1\nTotal,3\n", {"skip_footer": 0}, [1, 1, 0, 3]),
        ("a,b\n% note\n1,2\n", {"comment": "%"}, [1, 2]),
        ("g,a\np,1\n#q,2\np,3\n", {"comment": ""}, [1, 1, 0, 2, 1, 3]),
        ("g,a\np,1\n#p,2\nq,3\n", {}, [0, 1, 1, 3]),
        ("g,a\n#f00,1\n#0f0,2\n", {}, [1, 1, 0, 2]),
        ("p,u\nq,v\np,u\n", {}, [0, 0, 1, 1, 0, 0]),
        ('1  2.\t"p q"\n3  4.\t"p q"\n5  6.\t"r"\n', {}, [1, 2, 0, 3, 4, 0, 5, 6, 1]),
        ('a,g\n1,5" nail\n2,"big, ""bad"""\n3,5" nail\n', {}, [1, 0, 2, 1, 3, 0]),
        ('g,a\n"p\n\n# q",1\np,2\n', {}, [1, 1, 0, 2]),
        ("#g,h\np,u\nq,v\n", {}, [0, 0, 1, 1]),
        ("# my data\ng,h\np,u\nq,v\n", {}, [0, 0, 1, 1]),
        ("a b\n1,5 2,5\n", {}, [1.5, 2.5]),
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
def test_large_files_agree_with_pandas(read, any_size, ending, notation):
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
def test_faults_far_down_are_found(read, any_size, row, message):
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


@pytest.mark.parametrize(("content", "library"), [(PROBEN1, "polars"), (CLEAN, "pandas")])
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


@pytest.mark.parametrize(
    "row", ["", "  ", ",,", "# a note", "#9,9,q", '# "open', "\nSource: a survey", "9,9,p\r"]
)
@pytest.mark.parametrize("columns", [slice(None), slice(None, None, -1)])
def test_what_is_no_row_is_left_out_of_a_text_of_any_size(read, any_size, row, columns):
    def line(text):
        cells = text.lstrip("#").strip("\r").split(",")[columns]
        return "#" * text.startswith("#") + ",".join(cells) if text.count(",") == 2 else text

    rows = ["y,a,g", *["1,2,p", "3,4,q"] * 150, row, *["5,6,q"] * ("Source" not in row)]
    data = prepare(read("\n".join(map(line, rows))), "y")
    assert data.target[300:].tolist() == [9] * row.endswith("\r") + [5] * ("Source" not in row)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_the_header_of_savetxt_names_the_columns(tmp_path, delimiter):
    np.savetxt(tmp_path / "t", np.eye(2), delimiter=delimiter, header="x y", footer="end")
    file = read_table(tmp_path / "t")
    assert (file.names, file.table.rows) == (("x", "y"), 2)


@pytest.mark.parametrize("first", ["#", "# of rooms"])
def test_a_name_may_start_with_a_hash(read, first):
    assert read(f"{first},y\n1,2\n3,4\n").names == (first, "y")


@pytest.mark.parametrize("codes", [("0117", "117"), ("345.1", "345.10"), ("1E3", "1000")])
def test_codes_that_are_one_number_do_not_merge(read, any_size, codes):
    rows = [*range(2000, 2400), *range(2000, 2400), *codes]
    content = "y,code\n,1\n" + "".join(f"1,{code}\n" for code in rows)
    for uses in ({"y": "y ~ C(code)"}, {"y": "y", "columns": {"groups": "code"}}):
        with pytest.raises(InputError, match=f"code has both '{codes[0]}' and '{codes[1]}'"):
            prepare(read(content), missing="drop", **uses)
    assert prepare(read(content), "y", missing="drop").matrix.shape == (802, 1)
    data = prepare(read(content, text_columns="code"), "y ~ 0 + code", missing="drop")
    assert data.matrix.shape == (802, 402)
    new = data.encoding.transform(read(f"code\n{codes[0]}\n")).toarray()
    assert data.encoding.feature_names[new.argmax()] == f"code[{codes[0]}]"


def test_codes_are_not_read_from_a_file_that_has_changed(read, monkeypatch):
    monkeypatch.setattr("fitcore.data.reading.files.HEAD_BYTES", 100)
    monkeypatch.setattr("fitcore.data.reading.files.UNREAD_BYTES", 0)
    file = read("y,code\n" + "1,2\n" * 50)
    read("y,code\n1,2\n")
    with pytest.raises(InputError, match="has changed since it was read"):
        prepare(file, "y ~ C(code)")


@pytest.mark.parametrize("marker", ["?", "."])
def test_a_marker_among_text_is_missing(read, marker):
    content = f"y,g\n1,p\n2,{marker}\n3,q\n"
    frame = pd.read_csv(io.StringIO(content))
    for X in (read(content), frame, read(frame.to_parquet())):
        assert prepare(X, "y", missing="drop").target.tolist() == [1, 3]
    kept = [read(text, missing_values=[]) for text in (content, frame.to_parquet())]
    known = read(content).table.with_levels({"g": [marker]})
    for X in (*kept, known, frame.astype({"g": "category"})):
        assert prepare(X, "y").encoding.feature_names == ("g[p]", "g[q]")


def test_a_number_that_marks_a_gap_does_so_however_it_is_spelt(read, any_size):
    file = read("y,a\n" + "1,2\n" * 300 + "3,-999.0\n4, -999\n", missing_values=["-999"])
    assert prepare(file, "y", missing="drop").dropped.count == 2


def test_a_name_in_another_code_page_gets_a_remedy(read):
    content = "y,město\n1,2\n".encode("cp1250")
    with pytest.raises(InputError, match="set encoding"):
        prepare(read(content), "město")
    assert prepare(read(content, encoding="cp1250"), "město").target == 2


def test_a_sheet_keeps_its_types(read):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        sheet, hours = book.add_worksheet(), book.add_format({"num_format": "[h]:mm:ss"})
        sheet.write_column(0, 0, ["y", True, False, True, None, "Source: a survey"])
        sheet.write_column(0, 1, ["wait", *(dt.timedelta(hours=h) for h in (6, 36, 60))], hours)
        sheet.write_column(0, 2, ["code", "0117", "117", "117"])
        sheet.write_column(0, 3, ["amount", 1.234, "2,5", 3])
    data = prepare(read(content.getvalue()), "y")
    assert data.matrix.tolist() == [[0.25, 0, 1.234], [1.5, 1, 2.5], [2.5, 1, 3]]
    assert data.target.dtype == bool
