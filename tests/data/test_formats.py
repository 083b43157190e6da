"""One table in every format and frame, and public files against pandas and statsmodels."""

import io
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import fitcore as fc
from fitcore.data import prepare, require_aligned
from fitcore.data.partitioned.folder import read_folder
from fitcore.data.reading.files import write_parquet
from fitcore.errors import InputError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

WORDS = ["north", "São Paulo", "a, b", 'say "hi"', "x;y", "#1 shop", "it's", "Z"]


def random_frame(seed):
    random = np.random.default_rng(seed)
    n = int(random.integers(60, 120))
    frame = pd.DataFrame(
        {
            "real": random.normal(size=n) * 10.0 ** random.integers(-2, 4),
            "whole": random.integers(-5, 2000, n),
            "word": random.choice(random.choice(WORDS, 3, replace=False), n),
            "flag": random.random(n) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, n), "D"),
            "y": random.normal(size=n),
        }
    )
    for name in ("real", "word"):
        frame.loc[random.choice(n, 2), name] = None
    return frame[["y", *random.permutation(frame.columns[:-1])]].set_axis(random.permutation(n))


def to_excel(frame, path):
    with path.open("wb") as file:
        frame.to_excel(file, engine="xlsxwriter")


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "semicolons": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "tabs": lambda frame, path: frame.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "spaces": lambda frame, path: frame.to_csv(path, sep=" ", index=False, na_rep="NA"),
    "gzip": lambda frame, path: frame.to_csv(path, na_rep="?", compression="gzip"),
    "xlsx": to_excel,
    "parquet": lambda frame, path: frame.rename_axis("id").to_parquet(path),
    "stata": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "old-stata": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
}


def assert_same_fit(X, frame, target="y"):
    found, expected = (fc.fit(x, target, loss="squared", missing="drop") for x in (X, frame))
    assert found.feature_names == expected.feature_names
    assert_allclose(found.parameters, expected.parameters, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_fit_of_the_frame(tmp_path, kind, seed):
    WRITERS[kind](frame := random_frame(seed), tmp_path / "table")
    assert_same_fit(file := fc.read_table(tmp_path / "table"), frame)
    if kind not in ("stata", "old-stata"):  # which have no truth values
        assert prepare(file, "flag", missing="drop").target.dtype == bool


@pytest.mark.parametrize("seed", range(3))
def test_every_frame_and_folder_gives_the_same_fit(tmp_path, seed):
    frame = random_frame(seed)
    parts = dd.from_pandas(frame, npartitions=3)
    parts.to_parquet(tmp_path / "parquet")
    parts.to_csv(tmp_path / "csv" / "*.csv")
    dd.from_pandas(frame.rename_axis("id"), npartitions=2).to_parquet(tmp_path / "indexed")
    arrow = pa.table(frame.reset_index(drop=True))
    frames = [pl.from_pandas(frame), arrow, arrow.to_batches()[0], frame.convert_dtypes()]
    frames += [frame.convert_dtypes(dtype_backend="pyarrow"), frame.astype(object)]
    for X in frames:
        assert prepare(X, "flag", missing="drop").target.dtype == bool
    objects = dd.from_pandas(frame.astype({"whole": object, "real": object}), npartitions=3)
    for X in [*frames, parts, objects, *map(read_folder, tmp_path.iterdir())]:
        assert_same_fit(X, frame)


def test_digits_that_were_text_stay_levels_on_dask():
    frame = pd.DataFrame({"code": pd.Series([1, 2, 3] * 4, dtype=object), "y": range(12)})
    text = frame.astype({"code": str})
    assert_same_fit(dd.from_pandas(text, npartitions=2), text)
    assert_same_fit(dd.from_pandas(frame, npartitions=2).astype({"code": str}), text)


def test_categories_and_the_index_are_as_in_memory(tmp_path):
    met_before = pl.Series(["hi", "mid"], dtype=pl.Categorical)
    size = pd.Categorical([*met_before, "lo"] * 4, ["lo", "unused", "mid", "hi"])
    frame = pd.DataFrame({"size": size, "n": pd.Categorical([8, 4, 6, 4] * 3), "y": range(12)})
    frame = frame.set_axis(pd.Index(list("pq") * 6, name="firm"))
    frame.to_parquet(tmp_path / "t")
    file = fc.read_table(tmp_path / "t")
    assert prepare(file, "y").encoding.feature_names == ("size[mid]", "size[hi]", "n[6]", "n[8]")
    assert prepare(file, "y ~ firm").encoding.feature_names == ("firm[q]",)
    for X in (read_folder(tmp_path), pa.table(frame.reset_index(drop=True))):
        assert_same_fit(X, frame)
    unordered = pl.DataFrame({"size": met_before[::-1]})
    unordered.write_parquet(tmp_path / "t")
    assert prepare(fc.read_table(tmp_path / "t")).encoding.feature_names == ("size[mid]",)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (pd.DataFrame.to_feather, "Feather"),
        (pd.DataFrame.to_json, "JSON"),
        (pd.DataFrame.to_pickle, "pickle"),
        (lambda frame, path: pl.from_pandas(frame).write_avro(path), "Avro"),
        (lambda frame, path: pytest.importorskip("pyreadstat").write_sav(frame, path), "SPSS"),
        (lambda frame, path: pytest.importorskip("pyreadstat").write_xport(frame, path), "SAS"),
        (lambda frame, path: np.save(path, frame.to_numpy()), "NumPy"),
    ],
)
def test_another_format_is_named(tmp_path, write, name):
    write(pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 5.0]}), path := tmp_path / "t.npy")
    with pytest.raises(InputError, match=f"is an? [^,]*{name}"):
        fc.read_table(path)


def test_value_labels_are_levels_if_every_value_has_one(tmp_path):
    frame = pd.DataFrame({"size": [2, 1, 2], "income": [10, 20, 99]})
    labels = {"size": {1: "small", 2: "large"}, "income": {99: "refused"}}
    frame.to_stata(tmp_path / "t", write_index=False, value_labels=labels)
    assert prepare(fc.read_table(tmp_path / "t")).encoding.feature_names == (
        "size[large]",
        "income",
    )


@pytest.mark.parametrize(("width", "zero_based"), [(4, False), (4, True), (300, False)])
def test_libsvm(tmp_path, width, zero_based):
    X, y = np.eye(width)[:, ::-1] * 1.5, np.arange(width)
    dump_svmlight_file(X, y, path := str(tmp_path / "t"), zero_based=zero_based, comment="made up")
    data = prepare(file := fc.read_table(path), file.target)
    assert sparse.issparse(data.matrix) == (width == 300)
    assert_array_equal(sparse.csr_array(data.matrix).toarray(), X)
    assert_array_equal(data.target, y)
    model = fc.fit(file, loss="squared", l2=1.0)
    assert model.score(file).loss == pytest.approx(model.train.loss)
    dump_svmlight_file(X[1:2], y[1:2], path, zero_based=zero_based)
    with pytest.raises(InputError):
        data.encoding.transform(fc.read_table(path))
    new = data.encoding.transform(fc.read_table(path, n_features=width, zero_based=zero_based))
    assert_array_equal(sparse.csr_array(new).toarray(), X[1:2])


def test_a_missing_extra_gets_the_install_command(tmp_path, monkeypatch):
    WRITERS["stata"](random_frame(0), tmp_path / "t")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(UnsupportedError, match="pip install pyreadstat"):
        fc.read_table(tmp_path / "t")


def test_files_are_fitted_without_pandas_or_arrow(tmp_path):
    frame = random_frame(0).astype({"word": "category"})
    for kind in ("csv", "xlsx", "parquet", "stata"):
        WRITERS[kind](frame, tmp_path / kind)
    script = """
import pathlib, sys
class Blocker:
    def find_spec(self, name, path=None, target=None):
        if name in ("pandas", "pyarrow"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Blocker())
import fitcore as fc
for path in pathlib.Path(sys.argv[1]).iterdir():
    assert len(fc.fit(fc.read_table(path), "y", loss="squared", missing="drop").coef) == 6
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_parquet_is_written_a_batch_at_a_time():
    batches = [{"id": [None], "p": [None], "q": [None]}, {"id": ["07"], "p": [1.5], "q": [None]}]
    write_parquet(iter(batches), {"q": np.zeros(1)}, file := io.BytesIO())
    frame = pl.read_parquet(file.getvalue())
    assert frame.rows() == [(None, None, None), ("07", 1.5, None)]
    assert frame.dtypes == [pl.String, pl.Float64, pl.Float64]


@pytest.mark.parametrize("role", ["y", "weights", "offset", "groups"])
def test_an_index_in_another_order_is_refused(role):
    X = pd.DataFrame({"x": [1.0, 2, 4]}, index=list("abc"))
    shuffled = pd.Series([1.0, 2, 3], index=list("cab"))

    def given(vector, X=X):
        vectors = {"y": pd.Series([1.0, 2, 3], list("abc")), role: vector}
        return prepare(X, vectors.pop("y"), columns=vectors)

    with pytest.raises(InputError, match=rf"X and {role} have .* {role}.loc\[X.index\]"):
        given(shuffled)
    if role != "y":
        with pytest.raises(InputError, match=f"y and {role} have the same index labels"):
            given(shuffled, X.to_numpy())
    for vector in (shuffled.loc[X.index], shuffled.to_numpy(), shuffled.reset_index(drop=True)):
        index = given(vector).index
    for later in (shuffled, shuffled[:2]):  # for all the rows, or for those that were kept
        with pytest.raises(InputError, match="X and clusters have"):
            require_aligned({"clusters": later}, index)


def test_indexes_are_checked_in_a_dict_and_on_dask():
    x = pd.Series([1.0, 2, 4])
    with pytest.raises(InputError, match="another order"):
        prepare({"x": x, "y": x[::-1]}, "y")
    X, y = (dd.from_pandas(v, npartitions=1, sort=False) for v in (x.to_frame("x"), x[::-1]))
    with pytest.raises(InputError, match="another order"):
        fc.fit(X, y)


def test_an_indicator_keeps_rows_that_lack_only_features():
    table = {"y": [1, 2, 3], "a": [1, None, 3], "g": ["p", "q", None], "w": [1, 1, None]}
    for X, y in [({**table, "w": [1, 2, 3]}, "y"), (np.array([1, np.nan, 3]), [1, 2, 3])]:
        data = prepare(X, y, missing="indicator")
        assert (len(data.target), data.dropped) == (3, None)
    for y, columns in [("w", {}), ("y", {"weights": "w"}), ("y", {"groups": table["g"]})]:
        with pytest.raises(InputError, match='missing="drop"'):
            prepare(table, y, columns=columns, missing="indicator")


MPG = {"sep": r"\s+", "na_values": "?"}
FACTORS = {"skiprows": 3, "nrows": 1097}
PUBLIC_FILES = {
    "auto-mpg.data": ("mpg ~ horsepower + weight + C(origin)", {}, MPG),
    "auto.dta": ("price ~ mpg + rep78 + foreign", {}, None),
    "auto_imports.csv": ("x26 ~ x14 + x6", {}, {"header": None, "na_values": "?"}),
    "co2_mm_mlo.txt": ("x4 ~ x3", {}, {"sep": r"\s+", "header": None, "comment": "#"}),
    "F-F_Research_Data_Factors.CSV": ("SMB ~ HML + RF", {"skip_footer": 94}, FACTORS),
    "tec00114.tsv": ("`2012` ~ `2001`", {}, {"sep": "\t", "na_values": [": ", ":"]}),
}


@pytest.fixture
def public(tables):
    if not (folder := tables.parent / "files").is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_public_files_agree_with_statsmodels(public, name):
    formula, options, for_pandas = PUBLIC_FILES[name]
    frame = pd.read_csv(public / name, **for_pandas) if for_pandas else pd.read_stata(public / name)
    frame.columns = [f"x{key + 1}" if isinstance(key, int) else key.strip() for key in frame]
    quoted = " ".join(f"Q('{x[1:-1]}')" if "`" in x else x for x in formula.split())
    expected = smf.ols(quoted, frame).fit()
    model = fc.fit(fc.read_table(public / name, **options), formula, loss="squared", missing="drop")
    assert_allclose(np.sort(model.parameters), np.sort(expected.params), rtol=1e-6)


def test_public_files_of_other_shapes(public):
    with pytest.raises(InputError, match=r"line 1103 .* set skip_footer to 94"):
        fc.read_table(public / "F-F_Research_Data_Factors.CSV")
    data = prepare(fc.read_table(public / "breast-cancer.csv"), "x10", missing="drop")
    frame = pd.read_csv(public / "breast-cancer.csv", header=None).dropna()
    assert_array_equal(data.matrix, pd.get_dummies(frame.iloc[:, :9], drop_first=True))
    X, y = load_svmlight_file(public / "heart_scale")
    data = prepare(fc.read_table(public / "heart_scale"), "y")
    assert_array_equal(np.column_stack([data.matrix, data.target]), np.c_[X.toarray(), y])
