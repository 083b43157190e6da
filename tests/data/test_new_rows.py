import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fitcore.data import prepare
from fitcore.errors import InputError

nan = np.nan
TABLE = {"y": [1, 2, 3, 4, 5, 6], "x": [1, 2, 4, 7, 8, 9], "g": list("abcabc"), "z": [5, 3] * 3}


def encoding_of(terms, **keywords):
    return prepare(TABLE, f"y ~ {terms}", **keywords).encoding


def only(encoding, *names):
    assert set(names) <= set(encoding.feature_names)
    return [name in names for name in encoding.feature_names]


@pytest.mark.parametrize("terms", ["g", "0 + g", "x * g", "x:g", "C(g, reference='b') + x"])
def test_a_new_level_can_stand_for_the_baseline(terms):
    encoding, baseline = encoding_of(terms), "b" if "reference" in terms else "a"
    with pytest.raises(InputError, match=f'baseline, {baseline}, .*unseen="reference"'):
        encoding.transform({"x": [3, 4], "g": ["new", "c"]})
    assert_array_equal(
        encoding.transform({"x": [3, 4], "g": ["new", "c"]}, unseen="reference"),
        encoding.transform({"x": [3, 4], "g": [baseline, "c"]}),
    )


def test_an_ambiguous_level_is_not_a_new_one():
    encoding = prepare({"code": ["01", "1", "2"]}).encoding
    with pytest.raises(InputError, match="could be any of the levels 01, 1"):
        encoding.apply({"code": [7, 1]}, unseen="reference")
    with pytest.raises(InputError, match="unseen must be"):
        encoding.apply({"code": ["1"]}, unseen="baseline")


@pytest.mark.parametrize("rest", [{}, {"g": ["new", None], "z": [nan, -1]}, {"z": ["?!", np.inf]}])
def test_columns_that_feed_nothing_needed_are_not_read(rest):
    encoding = encoding_of("x * g + log(z)")
    rows = encoding.apply({"x": [3, 4], **rest}, needed=only(encoding, "x"), missing="drop")
    assert rows.dropped is None
    assert rows.matrix.tolist() == [[3, 0, 0, 0, 0, 0], [4, 0, 0, 0, 0, 0]]


def test_a_needed_product_needs_all_its_columns():
    encoding = encoding_of("x * g + z")
    needed = only(encoding, "x:g[b]")
    assert encoding.apply({"x": [3], "g": ["b"]}, needed=needed).matrix[0, needed] == 3
    for new, message in [({"x": [3]}, "no column 'g'"), ({"x": [3], "g": ["d"]}, "level 'd'")]:
        with pytest.raises(InputError, match=message):
            encoding.apply(new, needed=needed)


def test_pairs_need_both_their_sides():
    encoding = encoding_of("x + g + z", pairs=True)
    needed = only(encoding, "x*z")
    assert encoding.apply({"x": [3], "z": [5]}, needed=needed).matrix[0, needed] == 15
    with pytest.raises(InputError, match="no column 'z'"):
        encoding.apply({"x": [3]}, needed=needed)


def test_nothing_needed_but_the_offset():
    encoding = encoding_of("x + offset(z)")
    rows = encoding.apply({"z": [1, 2]}, needed=[False], columns=["offset"])
    assert (rows.matrix.tolist(), rows.columns["offset"].tolist()) == ([[0], [0]], [1, 2])
    with pytest.raises(InputError, match="each of the 1 features"):
        encoding.apply(TABLE, needed=[True, False])


def test_a_sparse_design_keeps_its_form():
    encoding = prepare({"g": [*map(str, range(250))] * 2, "x": range(500)}, "~ C(g) + x").encoding
    matrix = encoding.apply({"x": [7]}, needed=only(encoding, "x")).matrix
    assert (matrix.shape, matrix.data.tolist(), matrix.indices.tolist()) == ((1, 250), [7], [249])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.csc_array])
def test_a_matrix_keeps_its_width_but_may_have_gaps(kind):
    encoding, needed = prepare(np.eye(3)).encoding, [True, False, True]
    whole, X = kind(np.ones((2, 3))), kind(np.array([[1, nan, 2], [3, np.inf, 4]]))
    assert encoding.apply(whole, needed=needed).matrix is whole
    assert (encoding.apply(X, needed=needed).matrix @ np.ones(3)).tolist() == [3, 7]
    assert np.isnan(X[0, 1])
    with pytest.raises(InputError, match="1 in x1"):
        encoding.apply(kind(np.array([[nan, nan, 2]])), needed=needed)
    with pytest.raises(InputError, match="2 columns, but the model takes 3"):
        encoding.apply(kind(np.ones((1, 2))), needed=needed)


def test_an_array_for_a_table_and_a_table_for_an_array():
    encoding = encoding_of("x + g")
    assert encoding.apply([[3, None]], needed=only(encoding, "x")).matrix.tolist() == [[3, 0, 0]]
    plain = prepare(np.eye(2)).encoding
    assert plain.apply({"x2": [3]}, needed=[False, True]).matrix.tolist() == [[0, 3]]


def test_numbers_by_the_name_of_a_feature_or_a_term():
    encoding = encoding_of("x + g + z")
    assert encoding.per_feature({"g[c]": 3, "g": 2, "z": 0}, 1, "l1").tolist() == [1, 2, 3, 0]
    assert encoding.terms_named(["g[c]", "z"], "keep") == {1, 2}
    with pytest.raises(InputError, match=r"l1 names 'G', which is no feature\. Did you mean 'g'"):
        encoding.per_feature({"G": 1}, 0, "l1")
    with pytest.raises(InputError, match="l1 for x must be a number"):
        encoding.per_feature({"x": "much"}, 0, "l1")
