"""A keyword is declared once, and every interface has it."""

import gc
import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fitcore as fc
from fitcore.cli import main
from fitcore.estimators import Classifier, Regressor
from fitcore.fitting.options import KEYWORDS, MODEL

PROJECT = Path(__file__).parents[2]
X = np.random.default_rng(0).normal(size=(40, 2))
Y = X[:, 0] + np.sin(np.arange(40))


@pytest.mark.parametrize("keyword", KEYWORDS, ids=lambda keyword: keyword.name)
def test_each_is_in_the_signature_the_help_the_flags_and_the_reference(keyword, capsys):
    assert inspect.signature(fc.fit).parameters[keyword.name].default == keyword.default
    assert f" {keyword.name}: " in fc.fit.__doc__
    main(["fit", "--help"])
    assert (keyword.flag or "--" + keyword.name.replace("_", "-")) in capsys.readouterr().out
    assert f"`{keyword.name}`" in (PROJECT / "docs" / "reference.md").read_text("utf-8")


def test_the_defaults_in_the_signature_are_the_defaults():
    spelt_out = fc.fit(X, Y, **{keyword.name: keyword.default for keyword in KEYWORDS})
    assert spelt_out.options == fc.fit(X, Y).options


def test_those_that_shape_the_problem_are_saved_and_are_estimator_parameters(tmp_path):
    fc.fit(X, Y).save(file := tmp_path / "model.json")
    names = {keyword.name for keyword in MODEL}
    assert names <= json.loads(file.read_text())["options"].keys()
    assert names - Regressor().get_params().keys() == {"positive"}
    assert names - Classifier().get_params().keys() == {"positive", "quantile", "noncrossing"}
    with pytest.raises(TypeError, match="alpha"):
        Regressor(alpha=1.0)


def test_one_new_line_makes_a_keyword_a_flag_a_key_a_parameter_and_part_of_the_file(tmp_path):
    source = (PROJECT / "fitcore" / "fitting" / "options.py").read_text("utf-8")
    line = '    colour: str = keyword("red", TEXT, "NAME", "of the model")\n'
    (tmp_path / "options.py").write_text(
        source.replace("    gap: float = 0.0\n", line + "    gap: float = 0.0\n", 1), "utf-8"
    )
    (tmp_path / "fitcore.toml").write_text('colour = "green"')
    (tmp_path / "data.csv").write_text("x,y\n1,2\n2,3\n4,4\n")
    script = """if True:
        import importlib.util, sys
        class Edited:
            def find_spec(name, *_):
                if name == "fitcore.fitting.options":
                    return importlib.util.spec_from_file_location(name, "options.py")
        sys.meta_path.insert(0, Edited)
        import fitcore as fc, fitcore.cli, fitcore.estimators
        for flags, colour in ([], "green"), (["--colour", "blue"], "blue"):
            fitcore.cli.main(["fit", "data.csv", "--target", "y", "--save", "m.json", *flags])
            assert fc.load("m.json").options.colour == colour
        estimator = fitcore.estimators.Regressor(colour="pink", backend="highs")
        assert estimator.fit([[1], [2], [4]], [2, 3, 4]).model_.options.colour == "pink"
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda twice: fc.fit(twice, Y),
        lambda twice: fc.path(twice, Y, l1_weights=[0, 1, 0, 1], points=3),
        lambda twice: Regressor().fit(twice, Y),
        lambda twice: fc.path(X[:4], Y[:4], loss="squared", points=3, cv=5),
    ],
)
def test_a_warning_points_at_the_users_line(call):
    with pytest.warns(fc.FitcoreWarning) as caught:
        call(np.hstack((X, X)))
    assert {(w.filename, w.lineno) for w in caught} == {(__file__, call.__code__.co_firstlineno)}


def test_the_garbage_collector_is_left_alone(monkeypatch, capsys):
    for name in ("disable", "freeze", "set_threshold"):
        monkeypatch.delattr(gc, name)
    data = str(PROJECT / "examples" / "engel.csv")
    monkeypatch.setattr(
        sys,
        "argv",
        ["fitcore", "fit", data, "--target", "foodexp", "--constraint", "income <= 0.5"],
    )
    assert main() == 0
