import subprocess
import sys

import pytest

from fitcore.output import text
from fitcore.output.text import aligned, markdown, progress_meter


def test_formatted_numbers_and_odd_names_stay_as_they_are():
    cells = [("term", "value"), ("007", "1.50"), (" a\x1b\n", "1e+03"), ("True", "")]
    assert aligned(cells).splitlines() == [
        "term      value",
        "007        1.50",
        r" a\x1b\n  1e+03",
        "True",
    ]
    assert r"| \| \*a\* |" in markdown([("x", "y"), ("| *a*", "1")])


def test_wide_characters_take_two_columns():
    assert aligned([("term", "n"), ("日本語", "1")]) == "term    n\n日本語  1"


@pytest.mark.parametrize(
    ("is_terminal", "seconds", "show", "is_shown"),
    [
        (True, 2.0, None, True),
        (True, 0.5, None, False),
        (False, 2.0, None, False),
        (True, 2.0, False, False),
        (False, 0.0, True, True),
    ],
)
def test_when_progress_shows(is_terminal, seconds, show, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(text, "monotonic", lambda: 0.0)
    with progress_meter("folds", 3, show) as report:
        monkeypatch.setattr(text, "monotonic", lambda: seconds)
        report(1)
        report(3)
    out, err = capsys.readouterr()
    assert (out, "folds: 3 of 3" in err) == ("", is_shown)
    assert "\n" not in err and not err.rstrip("\r").rpartition("\r")[2].strip()


def test_libraries_wait_until_needed_and_a_bar_leaves_no_trace():
    script = """
import multiprocessing, sys, threading, fitcore
from fitcore.output.text import progress_meter
fitcore.fit([1, 2, 4], [1, 2, 3], backend="highs")
fitcore.path([1, 2, 4], [1, 2, 3], points=2, backend="highs")
assert not {"tabulate", "tqdm", "jinja2", "matplotlib"} & set(sys.modules)
threads = threading.active_count()
with progress_meter("folds", 2, True) as report:
    report(1)
    assert threading.active_count() == threads
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
