import subprocess
import sys

import numpy as np
import pytest

import fitcore as fc
from fitcore.data import prepare
from fitcore.errors import InputError
from fitcore.syntax import parse, spell


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("((a+b))+(c+d)", "a + b + (c + d)"),
        ("(a*b)%(c/2.)", "a * b % (c / 2.0)"),
        ("-a^2*(-a)^-.5", "-a**2 * (-a)**(-0.5)"),
        ("(a^b)^c^1e3", "(a**b)**c**1000.0"),
        ("(a>1)==(1_000≤b)", "(a > 1) == (1000 <= b)"),
        ("`log`(`a``b`)−`x.1`", "log(`a``b`) - x.1"),
        ('f(x,k=[1,-2,],m=(3,),r="it\'s")', 'f(x, k=[1, -2], m=(3,), r="it\'s")'),
    ],
)
def test_an_expression_has_one_spelling(text, spelling):
    assert spell(parse(text, "expression")) == spell(parse(spelling, "expression")) == spelling


def test_texts_of_one_shape_keep_their_own_words():
    for text in ("f(a, b=1) + x", "x(x, x=0) + g[p q]", "g(c, d=2.5) + e"):
        assert [tree.text for tree in parse(text, "expression").walk()] == [
            tree.text for tree in parse(text + " " * 200, "expression").walk()
        ]
    with pytest.raises(InputError, match="found 'price'"):
        parse("net price", "expression")


@pytest.mark.parametrize(
    "text", ["(" * 9000 + "a" + ")" * 9000, "-" * 9000 + "a", "a^" * 9000 + "a"], ids="(-^"
)
def test_deep_text_is_refused_without_recursion(text):
    with pytest.raises(InputError, match="nested too deeply"):
        parse(text, "expression")


def test_thousands_of_terms():
    table = {f"x{k}": [k, 1.0] for k in range(2000)}
    terms = " + ".join(table)
    data = prepare(table, f"~ {terms} + I({terms})")
    assert data.matrix[1].tolist() == [1] * 2000 + [2000]


@pytest.mark.parametrize(
    ("formula", "rule", "message"),
    [
        ("y ~ a + b", "increasing(a)", r"increasing\(\) is not one of the functions"),
        ("y ~ a + b", "used(a, b) <= 1", r"used\(\) is not one of the functions"),
        ("y ~ a + b", "abs(a, b) <= 1", "one unnamed argument"),
        ("y ~ a + b", "a % 2 <= 1", "not linear"),
        ("y ~ a + b", "a =< 1", "Write =< as <="),
        ("y ~ a + b", "`a <= 1", "backtick is not closed"),
        ("y ~ log(a + b", None, "Expected a closing parenthesis"),
        ("y ~ I(1 < a < 2)", None, "multiply comparisons"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, rule, message):
    table = dict(zip(["y", "a", "b", "firm"], np.eye(4), strict=True))
    with pytest.raises(InputError, match=message):
        fc.fit(table, formula, constraints=rule)


def test_a_column_name_needs_no_parser():
    script = (
        "import sys; from fitcore.data import Encoding, prepare;"
        "data = prepare({'y': [1, 2], 'g': ['a', 'b']}, 'y');"
        "Encoding.from_json(data.encoding.to_json()).transform({'g': ['a']});"
        "sys.exit('lark' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
