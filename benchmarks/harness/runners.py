"""Timed calls in Python and R, each in another process so that it can be stopped or can crash."""

import atexit
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fitcore.leftovers import killed_with_us
from fitcore.processes import child_process, kill_group

SETUP_LIMIT = 180.0


class Missing(Exception):
    """A contestant, or a table, is not on this machine."""


class Failed(Exception):
    """A contestant raised an error or crashed."""


class Calls(NamedTuple):
    seconds: list[float]
    answer: Any
    peak_bytes: int | None = None
    """How far the process's resident memory has risen since before the first call."""


Caller = Callable[[int, float], Calls]
"""Makes so many calls within so many seconds, or raises `TimeoutError`."""


@dataclass(frozen=True)
class Python:
    """A call in a forked process, which shares the data and the imports of this one."""

    call: Callable[[], Any]
    read: Callable[[Any], Any] = lambda answer: answer
    """Turns the call's result into coefficients, off the clock."""
    needs: tuple[str, ...] = ()
    """Modules to import, off the clock."""
    prepare: Callable[[], object] = lambda: None
    """Runs before the clock starts and before memory is counted."""

    @contextmanager
    def started(self) -> Iterator[Caller]:
        try:
            for module in self.needs:
                import_module(module)
        except ImportError as error:
            raise Missing(f"{error.name} is not installed") from None
        here, there = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=self._serve, args=(there,))

        def reply(limit: float) -> Any:
            if not here.poll(limit):
                raise TimeoutError
            try:
                message = here.recv()
            except EOFError:
                raise Failed("the process crashed") from None
            if isinstance(message, Failed):
                raise message
            return message

        def calls(count: int, limit: float) -> Calls:
            here.send(count)
            return Calls(*reply(limit))

        with killed_with_us() as watch:
            process.start()
            assert process.pid is not None
            try:
                watch(process.pid)
                there.close()
                reply(SETUP_LIMIT)
                yield calls
            finally:
                kill_group(process.pid)  # with any solver that it started
                process.kill()
                process.join()

    def _serve(self, pipe: Connection) -> None:
        os.setsid()
        warnings.simplefilter("ignore")
        try:
            self.prepare()
            baseline = _peak_bytes()
            pipe.send("ready")
            while count := pipe.recv():
                seconds = []
                for _ in range(count):
                    result = None  # so that two results are never held at once
                    started = perf_counter()
                    result = self.call()
                    seconds.append(perf_counter() - started)
                pipe.send((seconds, self.read(result), _peak_bytes() - baseline))
        except Exception as error:
            pipe.send(Failed(f"{type(error).__name__}: {error}"))


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@dataclass(frozen=True)
class R:
    """An R expression, timed inside R."""

    call: str
    read: str
    """An expression in `fit`, the call's result, that gives the coefficients."""
    package: str
    data: Mapping[str, Any] = field(default_factory=dict)
    """Arrays and sparse matrices, by their names in R."""
    prepare: str = "NULL"

    @contextmanager
    def started(self) -> Iterator[Caller]:
        if R_SESSION.ask(f'require("{self.package}", quietly = TRUE)') != "TRUE":
            raise Missing(f"the R package {self.package} is not installed")
        for name, value in self.data.items():
            R_SESSION.assign(name, value)
        R_SESSION.ask(f"set.seed(0); {self.prepare}; gc(FALSE); 0")
        with TemporaryDirectory() as folder:
            path = Path(folder, "answer")

            def calls(count: int, limit: float) -> Calls:
                line = (
                    f'timed(function() {self.call}, function(fit) {self.read}, {count}, "{path}")'
                )
                seconds = [float(each) for each in R_SESSION.ask(line, limit).split()]
                return Calls(seconds, np.fromfile(path))

            yield calls


class RSession:
    """One R process for all calls, because its packages take seconds to load."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._values: dict[str, Any] = {}
        self._running = ExitStack()
        atexit.register(self.stop)

    def ask(self, line: str, limit: float = SETUP_LIMIT) -> str:
        """The value of a line of R. One that overruns `limit` takes its process with it."""
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        alarm = Timer(limit, kill_group, [process.pid])
        started = perf_counter()
        alarm.start()
        try:
            print(line, file=process.stdin, flush=True)
            reply = next((text for text in process.stdout if text.startswith("@")), None)
        finally:
            alarm.cancel()
        if reply is None or perf_counter() - started >= limit:
            self.stop()
            raise TimeoutError if perf_counter() - started >= limit else Failed("R crashed")
        status, _, value = reply.strip().partition(" ")
        if status != "@ok":
            raise Failed(value)
        return value

    def assign(self, name: str, value: Any) -> None:
        if self._values.get(name) is value:
            return
        with TemporaryDirectory() as folder:

            def doubles(part: str, array: Any) -> str:
                np.asarray(array, float).ravel("F").tofile(Path(folder, part))
                return f'read_doubles("{Path(folder, part)}")'

            shape = "c({}, {})".format(*value.shape) if value.ndim == 2 else "NULL"
            if sparse.issparse(value):
                matrix = value.tocsc()
                parts = {"i": matrix.indices, "p": matrix.indptr, "x": matrix.data}
                arguments = ", ".join(f"{key} = {doubles(key, parts[key])}" for key in parts)
                code = f"Matrix::sparseMatrix({arguments}, dims = {shape}, index1 = FALSE)"
            else:
                code = f"`dim<-`({doubles('x', value)}, {shape})"
            self.ask(f"{name} <- {code}; 0")
        self._values[name] = value

    def stop(self) -> None:
        self._running.close()
        self._process, self._values = None, {}

    def _start(self) -> "subprocess.Popen[str]":
        if not shutil.which("Rscript"):
            raise Missing("R is not installed")
        command = ["Rscript", "--vanilla", str(Path(__file__).with_name("worker.R"))]
        pipe = subprocess.PIPE
        return self._running.enter_context(
            child_process(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
        )


R_SESSION = RSession()
