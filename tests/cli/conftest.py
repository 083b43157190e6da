import json
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from fitcore.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command line in this process, in a folder that holds the example tables."""
    for table in EXAMPLES.glob("*.csv"):
        shutil.copy(table, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        outcome = Outcome(main(shlex.split(line)), *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
