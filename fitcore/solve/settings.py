"""What the user asked of a solve, in the call, the environment or a configuration file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from numbers import Real
from typing import Any, NamedTuple, Self

from fitcore.errors import InputError, did_you_mean
from fitcore.files import working_folder
from fitcore.form.clock import now
from fitcore.solve.auto import AUTO
from fitcore.solve.registry import canonical_name

ENVIRONMENT_VARIABLE = "FITCORE_BACKEND"
_TABLE_KEYS = ("options", "l1", "l2", "l1_weights")
"""The keys whose values may be tables. Any other table is a stray heading."""

# [tool.fitcore], tool.fitcore.backend = …, or fitcore.backend = … under [tool].
_OUR_TABLE = re.compile(
    rb"""^[^\w#\n]*tool[ \t"']*[.=][ \t"'{]*fitcore(?![\w-])"""
    rb"""|^[ \t]*\[tool\][^[]*^[ \t"']*fitcore(?![\w-])""",
    re.MULTILINE,
)


class Config(NamedTuple):
    path: str
    values: Mapping[str, Any]


class Choice(NamedTuple):
    backend: str
    source: str
    """Where it was set: "argument", the environment variable, a file's path, or "default"."""


def chosen_backend(argument: object = None, config: Config | None = None) -> Choice:
    """The backend named by the argument, else the environment, else the configuration file."""
    backend, source = argument, "argument"
    if backend is None:
        backend, source = os.environ.get(ENVIRONMENT_VARIABLE) or None, ENVIRONMENT_VARIABLE
    if backend is None and (config := config or find_config()):
        backend, source = config.values.get("backend"), config.path
    if backend is None:
        return Choice("auto", "default")
    if not isinstance(backend, str):
        raise InputError(f"backend must be a name such as {AUTO!r}, not {backend!r} ({source}).")
    return Choice(backend, source)


def find_config() -> Config | None:
    """The nearest `fitcore.toml`, or `pyproject.toml` with `[tool.fitcore]`, from here upwards."""
    folder = working_folder()
    for path in _candidates(folder) if folder else ():
        try:
            if os.path.isfile(path) and (config := read_config(path)):
                return config
        except InputError:
            if _is_meant_for_us(path):
                raise
    return None


def _is_meant_for_us(path: str) -> bool:
    """Whether a file that cannot be read as settings shows that it was to hold some."""
    if os.path.basename(path) == "fitcore.toml":
        return True
    try:
        with open(path, "rb") as file:
            return bool(_OUR_TABLE.search(file.read().replace(b"\0", b"")))  # UTF-16 too
    except OSError:
        return False


def read_config(path: str) -> Config | None:
    """A file's settings; None for a `pyproject.toml` that has none."""
    try:
        status = os.stat(path)
        return _parse(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


@lru_cache(maxsize=8)
def _candidates(folder: str) -> tuple[str, ...]:
    here = tuple(os.path.join(folder, name) for name in ("fitcore.toml", "pyproject.toml"))
    parent = os.path.dirname(folder)
    return here if parent == folder else here + _candidates(parent)


@lru_cache(maxsize=8)
def _parse(path: str, modified: int, size: int) -> Config | None:
    """The time and size are there to make an edited file miss the cache."""
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            values = tomllib.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    tools = values.get("tool")
    if isinstance(tools, dict) and isinstance(tools.get("fitcore"), dict):
        is_shared = os.path.basename(path) != "fitcore.toml"
        values = tools["fitcore"] if is_shared or len(values) == 1 else values
    elif os.path.basename(path) == "pyproject.toml":
        return None
    for key, value in values.items():  # the library reads only `backend`; commands check the rest
        is_heading = isinstance(value, dict) and key not in _TABLE_KEYS
        hint = f" Remove the heading [{key}]." if is_heading else did_you_mean(key, ["backend"])
        if hint and key not in ("backend", "backends"):
            raise InputError(f"{path} has the unknown key {key!r}.{hint}")
    return Config(path, values)


@dataclass(frozen=True, slots=True)
class Settings:
    backend: str
    deadline: float
    """On the clock of `clock.now`."""
    reduce: bool
    options: Mapping[str, object]
    verbose: bool
    gap: float = 0.0
    """A search may stop once its point is proved within this share of the optimum."""
    polish: bool = True
    """False returns the solver's own answer, certified or not, to show how accurate it is."""
    as_stored: bool = False
    """Whether columns that repeat others to the precision they were stored in are left out."""

    @classmethod
    def of(
        cls,
        backend: str | None = None,
        *,
        time_limit: float | None = None,
        gap: float | None = None,
        reduce: bool = True,
        options: Mapping[str, object] | None = None,
        verbose: bool = False,
    ) -> Self:
        """Check the user's arguments, look up the backend in force, and start the clock."""
        deadline = inf
        if time_limit is not None:
            if not (isinstance(time_limit, Real) and time_limit > 0):
                raise InputError(
                    f"time_limit must be a positive number of seconds: {time_limit!r}."
                )
            deadline = now() + time_limit
        gap = checked_gap(gap)
        if reduce not in (True, False):
            raise InputError(f"reduce must be True or False, not {reduce!r}.")
        name, source = chosen_backend(backend)
        name = canonical_name(name, "" if source == "argument" else f" (set in {source})")
        if options is not None and not isinstance(options, Mapping):
            raise InputError(f"options must map the solver's option names to values: {options!r}.")
        if options and name == AUTO:
            raise InputError("options belong to one solver, so name the backend that they are for.")
        return cls(name, deadline, reduce, options or {}, verbose, gap)

    def allowing(self, seconds: float) -> Self:
        """The same settings, with at least this long left."""
        return replace(self, deadline=max(self.deadline, now() + seconds))

    @property
    def seconds_left(self) -> float:
        return self.deadline - now()


def checked_gap(gap: object) -> float:
    if gap is None:
        return 0.0
    if isinstance(gap, bool) or not (isinstance(gap, Real) and not gap < 0.0 and gap <= 1.0):
        raise InputError(
            f"gap must be a share of the objective from 0 to 1, such as 0.01 for 1%, not {gap!r}."
        )
    return float(gap)
