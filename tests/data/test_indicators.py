import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fitcore as fc
from fitcore.data import Encoding, prepare
from fitcore.data.partitioned.folder import read_folder
from fitcore.errors import InputError

nan = np.nan
SMALL = {
    "y": [1, 2, 3, 4, 5, 6],
    "x": [1, nan, 4, 7, nan, 9],
    "z": [3, 1, 4, 1, 5, 9],
    "g": ["a", "b", None, "a", "b", "b"],
    "t": [True, False, True, None, False, True],
}


def frame(rows=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(rows) + 1, "z": rng.normal(size=rows)})
    table["g"], table["k"] = rng.choice(list("abc"), rows), rng.integers(3, size=rows)
    table["y"] = table.x + table.z + (table.g == "b") + rng.normal(size=rows)
    for name in "xgk":
        table[name] = table[name].mask(rng.random(rows) < 0.2)
    return table


def test_text_gets_a_level_and_numbers_an_indicator():
    data = prepare(SMALL, "y", missing="indicator")
    names = ("x", "x[missing]", "z", "g[b]", "g[missing]", "t", "t[missing]")
    assert data.encoding.feature_names == names
    assert [term.name for term in data.encoding.terms] == ["x", "z", "g", "t"]
    assert data.dropped is None
    assert data.matrix[1:4].tolist() == [
        [0, 1, 1, 1, 0, 0, 0],
        [4, 0, 4, 0, 1, 1, 0],
        [7, 0, 1, 0, 0, 0, 1],
    ]


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x + x^2 + log(x)", "x x[missing] x**2 log(x)"),
        ("x * z", "x x[missing] z x:z x[missing]:z"),
        ("x:log(x)", "x:log(x) x[missing]"),
        ("I(x/z)", "x/z x[missing]"),
        ("I(x*t)", "x*t x*t[missing]"),
        ("0 + t", "t[False] t[True] t[missing]"),
        ("C(x)", "x[4] x[7] x[9] x[missing]"),
    ],
)
def test_indicators_in_a_formula(terms, names):
    found = prepare(SMALL, f"y ~ {terms}", missing="indicator").encoding.feature_names
    assert [name.replace(" ", "") for name in found] == names.split()


@pytest.mark.parametrize("terms", ["x * g + z", "poly(x, 2) * z", "bs(x, 4) + C(k)", "x:g"])
def test_the_fit_does_not_depend_on_where_zero_is(terms):
    table, shifted = frame(), frame().assign(x=lambda table: table.x + 10)
    formula = f"y ~ g + {terms}"
    first, second = (
        fc.fit(t, formula, loss="squared", missing="indicator") for t in (table, shifted)
    )
    assert_allclose(first.predict(table), second.predict(shifted), atol=1e-7)


def test_centres_come_from_the_cells_that_are_there_in_each_fold():
    data = prepare(SMALL, "y ~ center(x)", missing="indicator")
    assert data.matrix[:, 0].tolist() == [-4.25, 0, -1.25, 1.75, 0, 3.75]
    train, test = data.split(np.arange(3), np.arange(3, 6))
    assert train.matrix.tolist() == [[-1.5, 0], [0, 1], [1.5, 0]]
    assert test.matrix.tolist() == [[4.5, 0], [0, 1], [6.5, 0]]


@pytest.mark.parametrize("pairs", [False, True])
def test_a_saved_encoding_takes_gaps_unasked(pairs):
    data = prepare(SMALL, "y ~ log(x) * g + t + z", missing="indicator", pairs=pairs)
    loaded = Encoding.from_json(json.loads(json.dumps(data.encoding.to_json())))
    assert loaded.format_version == 2
    assert_array_equal(loaded.transform(SMALL), data.matrix)
    for row in range(6):  # alone, a gap is a column with no type
        alone = {name: cells[row : row + 1] for name, cells in SMALL.items()}
        assert_array_equal(loaded.transform(alone), data.matrix[row : row + 1])


@pytest.mark.parametrize("missing", ["error", "indicator"])
def test_a_gap_that_training_lacked_is_an_error(missing):
    encoding = prepare(SMALL, "y", missing="indicator").encoding
    new = SMALL | {"z": [1, 2, nan, 4, 5, 6]}
    with pytest.raises(InputError, match=r"1 in z; .* row 3 .* training rows had none"):
        encoding.apply(new, missing=missing)
    assert encoding.apply(new, missing="drop").dropped.kept.tolist() == [0, 1, 3, 4, 5]


def test_held_out_rows_are_new_rows():
    assert prepare(SMALL, "y ~ x", missing="indicator", train_rows=3).held_out.matrix[1, 1] == 1
    with pytest.raises(InputError, match=r"1 in t; .* training rows had none"):
        prepare(SMALL, "y ~ t", missing="indicator", train_rows=3)


def test_arrays():
    X = np.column_stack([SMALL["x"], SMALL["z"]])
    data = prepare(X, SMALL["y"], missing="indicator")
    assert data.encoding.feature_names == ("x1", "x1[missing]", "x2")
    assert_array_equal(data.encoding.transform(X), data.matrix)
    whole = prepare(X[:, 1:], SMALL["y"], missing="indicator").encoding
    assert (whole.inputs, whole.format_version) == (1, 1)
    with pytest.raises(InputError, match="Missing cells"):
        prepare(sparse.csr_array(X), SMALL["y"], missing="indicator")


def test_a_sparse_design():
    table = {"g": [*map(str, range(250))] * 2 + [None], "x": [nan, *range(500)]}
    data = prepare(table, "~ C(g) + x", missing="indicator")
    assert data.encoding.feature_names[-3:] == ("g[missing]", "x", "x[missing]")
    assert data.matrix.toarray()[[0, -1], -3:].tolist() == [[0, 0, 1], [1, 499, 0]]


def test_what_no_indicator_can_stand_for():
    with pytest.raises(InputError, match="2 in x"):
        prepare(SMALL, "x ~ z", missing="indicator")
    with pytest.raises(InputError, match="w is missing in every training row"):
        prepare(SMALL | {"w": [nan] * 6}, "y", missing="indicator")
    with pytest.raises(InputError, match="w is infinite"):
        prepare(SMALL | {"w": [nan, np.inf, 1, 2, 3, 4]}, "y", missing="indicator")


@pytest.mark.parametrize("target", ["y", "y ~ log(x) * g + C(k) + C(x * z > 1)"])
@pytest.mark.parametrize("source", ["frame", "categories", "folder"])
def test_partitions_give_the_fit_of_one_table(target, source, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    table = frame()
    table.loc[:74, ["g", "k"]] = None  # all of the first partition
    table.loc[299, "z"] = nan
    if source == "categories":
        table["g"] = pd.Categorical(table.g, list("cab"))
    parts = dd.from_pandas(table, npartitions=4)
    if source == "folder":
        parts.to_csv(tmp_path / "part*.csv", index=False)
        parts = read_folder(tmp_path)
    whole, parted = (fc.fit(X, target, loss="squared", missing="indicator") for X in (table, parts))
    assert parted.encoding.to_json() == whole.encoding.to_json()
    assert_allclose(parted.coef, whole.coef, atol=1e-6)


def test_a_dask_array():
    da = pytest.importorskip("dask.array")
    X, y = frame()[["x", "z"]].to_numpy(), frame().y.to_numpy()
    parted = fc.fit(da.from_array(X, (100, 2)), y, loss="squared", missing="indicator")
    whole = fc.fit(X, y, loss="squared", missing="indicator")
    assert_allclose(parted.predict(X), whole.predict(X), atol=1e-6)
