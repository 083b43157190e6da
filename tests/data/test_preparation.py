import datetime as dt
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fitcore.data import prepare
from fitcore.errors import FitcoreWarning, InputError

TABLE = {
    "y": [1.0, 5.0, 9.0, 2.0],
    "size": [3, 1, 4, 1],
    "group": ["b", "a", "c", "a"],
    "member": [True, False, False, True],
    "day": [dt.date(1970, 1, day) for day in (2, 3, 5, 9)],
}
FRAMES = [dict, pd.DataFrame, pl.DataFrame, pa.table]


def test_a_fit_on_arrays_loads_no_frame_library():
    check = (
        "import sys, numpy, fitcore; fitcore.fit(numpy.eye(3)[:, :1], [1, 2, 4], loss='squared');"
        "assert not {'narwhals', 'pandas', 'polars', 'pyarrow'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("make", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_array])
def test_a_matrix_of_doubles_is_not_copied(make):
    X = make(np.arange(6.0).reshape(3, 2))
    data = prepare(X, [1, 2, 3])
    assert data.matrix is X
    assert data.encoding.transform(X) is X
    assert data.encoding.feature_names == ("x1", "x2")
    assert data.target.dtype == np.float64


def test_other_matrices_become_contiguous_doubles():
    assert prepare(np.arange(12).reshape(3, 4)[:, ::2], [1, 2, 3]).matrix.flags.forc
    assert prepare([1, 2, 3], [1, 2, 3]).matrix.shape == (3, 1)
    assert isinstance(prepare(sparse.eye(3, dtype=int), [1, 2, 3]).matrix, sparse.csr_array)


@pytest.mark.parametrize("X", [np.empty((2, 0)), pd.DataFrame(index=[0, 1])])
def test_no_features(X):
    data = prepare(X, [1, 2])
    assert data.matrix.shape == data.encoding.transform(X).shape == (2, 0)


def test_huge_finite_values_are_not_taken_for_infinity():
    assert prepare(np.full((3, 2), 1e308), np.full(3, 1e308)).dropped is None


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1, 2], [3, np.nan]], [1, 2], r"1 in x2; the first is at row 2 \(index 1\)"),
        ([[1, 2], [3, None]], [1, 2], "1 in x2"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), [1, 2], "1 in x2"),
        ([[1, 2], [np.inf, 3]], [1, 2], "x1 of X is infinite at row 2"),
        (sparse.csr_array([[0, 1], [0, np.nan]]), [1, 2], "1 in x2; the first is at row 2"),
        ([1, 2], [1, np.inf], "y is infinite at row 2"),
        ([1, 2], ["a", np.nan], "1 in y"),
        ([1, 2], [1, 2, 3], "X has 2 rows, but y has 3"),
        ([1, 2], [[1, 2], [3, 4]], r"shape is \(2, 2\)"),
        (np.empty((0, 2)), [], "no rows"),
        (np.ones((2, 2, 2)), [1, 2], "rows and columns"),
        ([[1, 2], [3]], [1, 2], "ragged: row 2"),
        ([1j, 2], [1, 2], "complex"),
        ("wages.csv", "wage", "read_table"),
        ({"a": [1], "b": [1, 2]}, "a", "Column b has 2 rows"),
        (TABLE, "sise", "Did you mean 'size'"),
        ({"a": [1, 2, "?!", 4]}, [1, 2, 3, 4], r"Column a has '\?!' at row 3"),
        ({"a": ["1.5", "2", "two"]}, [1, 2, 3], "'two' at row 3"),
        ({"a": ["$1,200", "$30"]}, [1, 2], "not a number"),
        ([1, 2, 3], ["1.5", "2", "two"], "y has 'two' at row 3"),
        ({"id": [f"n{i}" for i in range(30)]}, range(30), "id .* looks like an identifier"),
        ({"a": ["West", "west", "west"]}, [1, 2, 3], "'West' at row 1"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [1], "Several columns are named 'a'"),
    ],
)
def test_bad_input_names_the_place(X, y, message):
    with pytest.raises(InputError, match=message):
        prepare(X, y)


@pytest.mark.parametrize(("fitted", "new"), list(itertools.product(FRAMES, repeat=2)))
def test_every_kind_of_frame_is_encoded_alike(fitted, new):
    data = prepare(fitted(TABLE), "y")
    assert data.encoding.feature_names == ("size", "group[b]", "group[c]", "member", "day")
    expected = [[3, 1, 0, 1, 1], [1, 0, 0, 0, 2], [4, 0, 1, 0, 4], [1, 0, 0, 1, 8]]
    assert_array_equal(data.matrix, expected)
    one_row = new({name: TABLE[name][2:3] for name in reversed(TABLE)})
    assert_array_equal(data.encoding.transform(one_row), expected[2:3])


@pytest.mark.parametrize("frame", FRAMES)
def test_dropping_keeps_everything_aligned(frame):
    table = frame(
        {
            "y": [1.0, None, 3.0, 4.0, 5.0],
            "a": ["p", "only", None, "q", "p"],
            "firm": ["f", "g", "h", "i", "j"],
            "unused": [None, 1, 1, 1, 1],
        }
    )
    columns = {"weights": [10, 20, 30, 40, 50], "groups": "firm", "offset": None}
    data = prepare(table, "y", drop="unused", missing="drop", columns=columns)
    assert data.encoding.feature_names == ("a[q]",)
    assert data.target.tolist() == [1, 4, 5]
    assert {role: values.tolist() for role, values in data.columns.items()} == {
        "weights": [10, 40, 50],
        "groups": ["f", "i", "j"],
    }
    assert str(data.dropped) == "Dropped 2 of 5 rows with missing cells: 1 in a, 1 in y."
    assert data.dropped.kept.tolist() == [0, 3, 4]
    assert data.take(np.array([2, 0])).columns["weights"].tolist() == [50, 10]


def test_a_stray_in_a_dropped_row_leaves_its_column_numeric():
    data = prepare({"a": ["1.5", "kg", "2", "3"]}, [1, None, 2, 3], missing="drop")
    assert data.matrix.ravel().tolist() == [1.5, 2, 3]


def test_declared_categories_keep_their_order_and_lose_unused_levels():
    values, order = ["lo", "hi", "mid"], ["lo", "unused", "mid", "hi"]
    for column in (
        pd.Series(values, dtype=pd.CategoricalDtype(order)),
        pl.Series(values, dtype=pl.Enum(order)),
    ):
        assert prepare({"a": column}, [1, 2, 3]).encoding.feature_names == ("a[mid]", "a[hi]")
    column = pl.Series(values, dtype=pl.Categorical)
    assert prepare({"a": column}, [1, 2, 3]).matrix.tolist() == [[1, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize("labels", [["b", "a"], [True, False], ["01", "1"], ["a", 1]])
def test_labels_stay_as_they_are(labels):
    target = prepare([1, 2], labels).target.tolist()
    assert (target, list(map(type, target))) == (labels, list(map(type, labels)))


def test_without_an_intercept_the_first_category_keeps_all_levels():
    names = prepare({"a": list("pqp"), "b": list("rrs")}, intercept=False).encoding.feature_names
    assert names == ("a[p]", "a[q]", "b[s]")


def test_a_constant_category_is_reported():
    with pytest.warns(FitcoreWarning, match="a is 'p' in every row"):
        prepare({"a": ["p", "p"]}, [1, 2])


def test_feature_names_are_unique():
    names = prepare({"a": ["p", "q"], "a[q]": [1, 2]}).encoding.feature_names
    assert names == ("a[q]", "a[q]#2")


def test_transform_names_what_is_wrong():
    encoding = prepare(TABLE, "y", features=["size", "group"]).encoding
    for X, message in [
        ({"size": [1]}, "no column 'group'"),
        ({"size": [1], "group": ["d"]}, "group has the level 'd' at row 1"),
        ({"size": ["big"], "group": ["a"]}, "size has 'big'"),
        (np.ones((1, 3)), "3 columns, but the model takes 2"),
    ]:
        with pytest.raises(InputError, match=message):
            encoding.transform(X)
    assert encoding.transform([[7, "c"]]).tolist() == [[7, 0, 1]]


def test_apply_gives_the_target_the_offset_and_the_kept_rows():
    encoding = prepare(TABLE, "log(y) ~ group", columns={"offset": "size"}).encoding
    new = {"y": [1, 1], "group": [None, "b"], "size": [6, 7]}
    data = encoding.apply(new, missing="drop", target=True, columns=["offset"])
    assert (data.target, data.columns["offset"], data.dropped.kept) == (0, 7, 1)
    assert data.target_name == "log(y)"


def test_held_out_rows_teach_nothing():
    data = prepare({"x": [1, None, 3, 100]}, "~ center(x)", train_rows=3, missing="drop")
    assert data.matrix.ravel().tolist() == [-1, 1]
    assert data.held_out.matrix.ravel().tolist() == [98]
    with pytest.raises(InputError, match="level 'c' at row 3"):
        prepare(TABLE, "y", train_rows=2)


def test_split_learns_from_the_training_part_alone():
    table = {"y": np.arange(12.0), "x": np.arange(12.0) ** 2, "g": list("ab" * 5 + "cc")}
    data = pickle.loads(pickle.dumps(prepare(table, "y ~ bs(x, df=4) + scale(x) + g")))
    train, test = data.split(np.arange(9), np.arange(9, 12))
    alone = prepare(table, "y ~ bs(x, df=4) + scale(x)", train_rows=9)
    assert train.encoding.feature_names == data.encoding.feature_names
    assert_array_equal(train.matrix[:, :5], alone.matrix)
    assert_array_equal(test.matrix[:, :5], alone.held_out.matrix)
    assert test.target.tolist() == [9, 10, 11]


def test_new_rows_may_be_some_or_none():
    encoding = prepare({"g": ["b", "a", "c"]}).encoding
    assert encoding.transform({"g": ["c", "a"]}).tolist() == [[0, 1], [0, 0]]
    assert encoding.transform(pd.DataFrame({"g": []})).shape == (0, 2)


def test_many_levels_give_a_sparse_matrix():
    frame = pd.DataFrame({"x": np.arange(900.0), "g": [f"g{i % 300:03}" for i in range(900)]})
    data = prepare(frame)
    assert isinstance(data.matrix, sparse.csr_array)
    assert_array_equal(data.matrix.toarray(), pd.get_dummies(frame, drop_first=True))
    assert data.encoding.terms == (("x", range(1)), ("g", range(1, 300)))


@pytest.mark.parametrize("make", [np.array, sparse.csr_array, sparse.csc_array])
def test_pairs(make):
    random = np.random.default_rng(0)
    Z = random.normal(size=(30, 10)) * (random.random((30, 10)) < 0.2)
    data = prepare(make(Z), pairs=True)
    assert sparse.issparse(data.matrix) == (make is not np.array)
    expected = [[z[i] * z[j] for i in range(10) for j in range(i, 10)] for z in Z]
    assert_array_equal(sparse.csr_array(data.matrix).toarray(), expected)
    assert data.encoding.feature_names[9:11] == ("x1*x10", "x2*x2")


@pytest.mark.parametrize("X", [np.ones((1, 100_000)), sparse.eye_array(100_000)])
def test_too_many_pairs_are_refused(X):
    with pytest.raises(InputError, match="pairs would make 5,000,050,000 features"):
        prepare(X, pairs=True)


def test_the_bins_of_cut_are_levels_in_their_order():
    frame = pd.DataFrame({"age": pd.cut([5, 20, 100, 7], [0, 9, 64, 120]), "y": [1, 2, 3, 4]})
    data = prepare(frame, "y")
    assert data.encoding.feature_names == ("age[(9, 64]]", "age[(64, 120]]")
    assert data.encoding.transform(frame).tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]
    assert data.encoding.transform({"age": ["(9, 64]"]}).tolist() == [[1, 0]]


def test_sparse_columns_of_a_frame():
    dummies = pd.get_dummies(pd.Series(list("aba")), sparse=True)
    dummies["x"] = pd.arrays.SparseArray([0, 2.5, 0], fill_value=0)
    assert prepare(dummies, [1, 2, 3]).matrix.tolist() == [[1, 0, 0], [0, 1, 2.5], [1, 0, 0]]


def test_a_number_stored_as_text_among_numbers_makes_no_category():
    assert prepare({"x": [1, "2", 30]}, [1, 2, 3]).matrix.tolist() == [[1], [2], [30]]


@pytest.mark.parametrize("make", [pd.array, pl.Series, pa.array])
def test_long_codes_beside_a_gap_do_not_merge(make):
    groups = make([2**60, None, 2**60 + 1])
    data = prepare([1, 2, 3], [1, 2, 3], columns={"groups": groups}, missing="drop")
    assert len(set(data.columns["groups"])) == 2
