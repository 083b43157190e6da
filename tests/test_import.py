import inspect
import subprocess
import sys

import pytest

import fitcore


def test_a_plain_fit_needs_neither_expressions_nor_readers_nor_reports():
    script = (
        "import sys, fitcore; fitcore.fit([1, 2, 4], [1, 2, 3], backend='highs');"
        "print(*sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    parts = ("modeling", "comparing", "data.reading", "fitting.inference", "fitting.summary")
    assert not {f"fitcore.{part}" for part in parts} & set(printed.split())


def test_every_public_name_is_listed_and_found():
    public = {name for name, _ in inspect.getmembers(fitcore) if not name.startswith("_")}
    assert public == set(fitcore.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Varaible'"):
        _ = fitcore.Varaible
