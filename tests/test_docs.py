"""Every Python block and every `$ fitcore` line of the manual runs."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import fitcore as fc
from fitcore.cli import main
from fitcore.fitting.families import FAMILIES
from fitcore.solve import registry

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    losses = set(FAMILIES)
    yield
    for name in set(FAMILIES) - losses:
        del FAMILIES[name]


@pytest.mark.filterwarnings("ignore::fitcore.FitcoreWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, workspace):
    namespace = {"__name__": "__manual__"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("$ fitcore"):
                assert main(shlex.split(line, comments=True)[2:]) == 0, line


def test_every_link_leads_somewhere_and_every_page_is_listed():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", BLOCK.sub("", page.read_text())):
            assert (page.parent / target).exists(), (page.name, target)
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


@pytest.mark.parametrize("name", fc.__all__)
def test_every_public_name_is_documented(name):
    public = getattr(fc, name)
    assert public.__doc__
    assert re.search(rf"`(fc\.)?{name}\b", (PROJECT / "docs" / "reference.md").read_text())
    for attribute, member in vars(public).items() if inspect.isclass(public) else ():
        if not attribute.startswith("_") and (
            inspect.isfunction(member) or isinstance(member, property)
        ):
            assert inspect.getdoc(member), attribute
