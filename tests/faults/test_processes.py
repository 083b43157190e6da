"""A program that is killed in a solve leaves no child process and no temporary file."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import fitcore as fc
from fitcore.leftovers import temporary_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")

SEARCH = """
import numpy as np, fitcore as fc
A, n = np.random.default_rng(0).integers(0, 100, (6, 50)), fc.Variable(50, binary=True)
problem = fc.Problem(abs(A @ n - A.sum(axis=1) // 2).sum())
"""
ON_A_THREAD = "import threading; threading.Thread(target=problem.solve, args=['pulp']).start()"
# The solver's process holds the GIL, so no thread of its own could notice that it is an orphan.
IN_A_PROCESS = """
import functools, math, numpy as np
from fitcore.solve.backend import Controls
from fitcore.solve.stopping import in_process
work = functools.partial(exec, "open('began', 'w'); sum(range(10**15))")
in_process(work, Controls(math.inf, False, {}, False, np.zeros(0)))
"""
WRITING = """
import os, time
from fitcore.files import atomic_write
with atomic_write(os.environ["TMPDIR"] + "/model.json"):
    time.sleep(600)
"""
SUBSETS = ["table.csv", "--target", "c0", "--max-features", "15"]


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Program:
    """A Python process with its own temporary folder, by which its descendants are known."""

    def __init__(self, home):
        self.home, self.folder = home, home / "temporary files"
        self.folder.mkdir()

    def start(self, *arguments):
        command = [sys.executable, *arguments]
        environment = os.environ | {"TMPDIR": str(self.folder), "FITCORE_TEST": str(self.home)}
        self.process = subprocess.Popen(command, cwd=self.home, env=environment)

    def family(self):
        """The command line of each process, by its id."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"FITCORE_TEST={self.home}\0".encode() in (entry / "environ").read_bytes():
                    found[int(entry.name)] = (entry / "cmdline").read_text()
        return found

    def runs(self, word):
        assert self.process.poll() is None
        return any(word in line for line in self.family().values())

    def n_watchdogs(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        return sum(
            "watchdog" in Path(f"/proc/{pid}/cmdline").read_text() for pid in children.split()
        )

    def end(self, number):
        self.process.send_signal(number)
        assert self.process.wait() == -number
        wait_for(lambda: not self.family() and not any(self.folder.iterdir()))


@pytest.fixture
def program(tmp_path):
    rows = np.random.default_rng(0).normal(size=(120, 50))
    names = ",".join(f"c{j}" for j in range(50))
    np.savetxt(tmp_path / "table.csv", rows, delimiter=",", header=names, comments="")
    yield (program := Program(tmp_path))
    for pid in program.family():
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["-m", "fitcore", "fit", *SUBSETS, "--backend", "pulp"], "SIGTERM"),
        (["-m", "fitcore", "compare", *SUBSETS, "--backends", "pulp"], "SIGTERM"),
        (["-c", SEARCH + "problem.solve('pulp')"], "SIGKILL"),
        (["-c", SEARCH + ON_A_THREAD], "SIGTERM"),
    ],
    ids=["fit", "compare", "a program", "a thread"],
)
def test_a_search_in_cbc(program, arguments, name):
    program.start(*arguments)
    wait_for(lambda: program.runs("-solve\0"))
    program.end(getattr(signal, name))


def test_a_solver_in_a_process_of_its_own(program):
    program.start("-c", IN_A_PROCESS)
    wait_for(lambda: any(program.folder.glob("*/began")))
    program.end(signal.SIGKILL)


def test_the_workers_of_a_bootstrap(program):
    flags = ["--backend", "highs", "--se", "bootstrap", "--replicates", "9999", "--n-jobs", "2"]
    program.start("-m", "fitcore", "fit", *SUBSETS[:3], *flags)
    wait_for(lambda: program.runs("LokyProcess-2") and program.n_watchdogs() == 2)
    program.end(signal.SIGTERM)


def test_a_file_that_is_half_written(program):
    program.start("-c", WRITING)
    wait_for(lambda: any(program.folder.iterdir()))
    program.end(signal.SIGTERM)


def test_signal_handlers_are_left_as_they_were():
    def own(number, frame): ...

    before = signal.signal(signal.SIGHUP, own), signal.getsignal(signal.SIGTERM)
    try:
        with temporary_folder():
            assert signal.getsignal(signal.SIGHUP) is own
        fc.Problem(fc.Variable(lower=0.5, integer=True)).solve("pulp")
        assert signal.getsignal(signal.SIGHUP) is own
        assert signal.getsignal(signal.SIGTERM) is before[1]
    finally:
        signal.signal(signal.SIGHUP, before[0])
