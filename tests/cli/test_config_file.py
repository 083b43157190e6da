from pathlib import Path

import pytest

import fitcore as fc
from fitcore.cli import COMMANDS
from fitcore.cli.flags import CONFIG_KEYS, FlagParser
from fitcore.solve import registry
from fitcore.solve.backend import Backend

WHOLE_FIT = """\
data = "engel.csv"
target = "foodexp"
loss = "quantile"
quantile = 0.9
constraints = ["income <= 0.6"]
backend = "highs"
options = {presolve = "on"}
"""


def test_a_whole_fit_runs_from_any_folder_below_and_says_so(cli, monkeypatch):
    Path("fitcore.toml").write_text(WHOLE_FIT)
    Path("below").mkdir()
    monkeypatch.chdir("below")
    outcome = cli("fit --json")
    assert outcome.json["coefficients"] == {"income": 0.6} and outcome.json["quantile"] == 0.9
    assert "fitcore.toml: data = 'engel.csv', target = 'foodexp'" in outcome.err
    assert cli("fit ../engel.csv --json").json["objective"] == outcome.json["objective"]


def test_data_is_relative_to_the_file_that_config_names(cli):
    Path("wages.csv").unlink()
    example = Path(__file__).parents[2] / "examples" / "wages.toml"
    assert cli(f"fit --config '{example}' --json").json["coefficients"]["experience"] == 0.01


def test_flags_win_and_take_along_what_depended_on_the_file(cli):
    Path("fitcore.toml").write_text(WHOLE_FIT)
    result = cli("fit --loss squared --backend scip --constraint 'income <= 0.1' --json").json
    assert (result["loss"], result["backend"]) == ("squared", "scip")
    assert [rule["text"] for rule in result["rules"]] == ["income <= 0.1"]


def test_a_fit_for_one_table_shapes_another_only_on_request(cli):
    Path("fitcore.toml").write_text(WHOLE_FIT)
    Path("other.csv").write_text(Path("engel.csv").read_text())
    outcome = cli("fit other.csv --target foodexp --json")
    assert (outcome.json["loss"], outcome.json["rules"]) == ("absolute", [])
    assert "is for engel.csv, so it is not used" in outcome.err
    assert cli("fit other.csv --config fitcore.toml --json").json["loss"] == "quantile"


def test_settings_without_data_are_defaults(cli):
    Path("pyproject.toml").write_text(
        '[tool.fitcore]\nloss = "squared"\ncv = 3\nseed = 1\nl1 = 2\n'
    )
    outcome = cli("fit engel.csv --target foodexp --json")
    assert outcome.json["loss"] == "squared" and "errors" not in outcome.json
    assert "from pyproject.toml: loss = 'squared'" in outcome.err
    result = cli("path engel.csv --target foodexp --points 4 --json").json
    assert len(result["l1"]) == len(result["cv_error"]) == 4


def test_the_backend_in_force(cli, monkeypatch):
    monkeypatch.setattr("fitcore.cli.backends.backend_names", lambda: ["highs"])
    assert "In force: auto (the default)" in cli("backends").out
    Path("fitcore.toml").write_text('backend = "scip"')
    assert f"In force: scip (set in {Path.cwd() / 'fitcore.toml'})" in cli("backends").out
    monkeypatch.setenv("FITCORE_BACKEND", "highs")
    result = cli("backends --json").json
    assert result["in_force"] == {"backend": "highs", "source": "FITCORE_BACKEND"}
    assert result["backends"][0]["variants"] == ["simplex", "ipm"]
    assert cli("fit engel.csv --target foodexp --json").json["backend"] == "highs"


def test_a_backend_that_cannot_load_is_a_row(cli, monkeypatch):
    class Broken(Backend):
        def __init__(self, variant):
            raise OSError("no licence")

        def solve(self, form, controls): ...

    monkeypatch.setitem(registry._registered, "broken", Broken)
    listed = cli("backends").out
    assert "broken  cannot be loaded: no licence" in listed and "highs   highspy " in listed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('bakend = "scip"', "unknown key 'bakend'. Did you mean 'backend'?"),
        ('[fit]\nloss = "huber"', "Remove the heading [fit]"),
        ('backend = "sicp"', "fitcore.toml). Did you mean 'scip'?"),
        ("loss = huber", "not valid TOML"),
        ('skip_rows = "2"', "skip_rows must be a whole number, not '2'"),
        ('intercept = "no"', "intercept must be true or false"),
        ("data = 3", "data must be a file's path"),
        ('backend = "pulp"\noptions = {path = "absent"}', "no program or file"),
        ('backend = "pulp"\noptions = {options = ["solve"]}', "no program or file"),
    ],
)
def test_mistakes(cli, text, message):
    Path("fitcore.toml").write_text(text)
    assert message in cli("fit engel.csv --target foodexp", status=2).err


def test_the_library_refuses_an_unknown_key_too(cli):
    Path("fitcore.toml").write_text('bakend = "scip"')
    with pytest.raises(fc.InputError, match="Did you mean 'backend'"):
        fc.fit([[1], [2]], [1, 2])


def test_the_keys_are_the_flags():
    from importlib import import_module

    keys = {"data"}
    for name in COMMANDS:
        import_module(f"fitcore.cli.{name}").add_arguments(parser := FlagParser())
        keys |= {flag.name for flag in parser.get_default("flags") or ()}
    assert keys == CONFIG_KEYS


def test_penalties_are_named_alike_in_a_flag_a_file_and_a_call(cli):
    keywords = {"loss": "squared", "l1": {"region": 100.0}, "l2": {"education": 2.0}}
    model = fc.fit(fc.read_table("wages.csv"), "wage", **keywords)
    command = "fit wages.csv --target wage --loss squared --json"
    found = cli(f"{command} --l1 region=100 --l2 'education = 2'").json["coefficients"]
    assert list(found.values()) == pytest.approx(model.coef)
    assert [name for name, value in found.items() if not value] == [
        name for name in found if name.startswith("region")
    ]
    for mistake in ("region=1,region=2", "region=1,2", "=1", "region=x"):
        assert "names with one number each" in cli(f"{command} --l1 {mistake}", status=2).err
    Path("fitcore.toml").write_text("l1 = {region = 100}\n[l2]\neducation = 2.0\n")
    assert cli(command).json["coefficients"] == found
