"""`compare`: one fit or problem, on several backends."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf
from numbers import Integral
from pickle import PicklingError
from typing import Any

from fitcore.comparing.comparison import Comparison
from fitcore.comparing.entry import Entry
from fitcore.comparing.subjects import FitSubject, ProblemSubject, Subject
from fitcore.comparing.verdict import judge
from fitcore.comparing.worker import Stage, Trial, pickled, run_trial
from fitcore.errors import InputError, UnsupportedError, warn
from fitcore.fitting.options import request
from fitcore.form.partitions import require_in_memory
from fitcore.modeling.problem import Problem
from fitcore.output.text import progress_meter
from fitcore.solve.auto import AUTO
from fitcore.solve.registry import backend_names, canonical_name, registered_backend
from fitcore.solve.settings import Settings

_DEFAULT_SECONDS = 60.0
_SECONDS_TO_START = 60.0
_SECONDS_FOR_EXTRAS = 3.0
_MOST_CELLS_FOR_BARE_RUNS = 50_000
_SHARED_SETTINGS = ("gap", "reduce", "verbose")
_NO_BARE_RUNS = (
    "Runs without the shared reductions are slow at this size, so there were none. "
    "Ask for them with bare=True or --bare."
)


def compare(
    X: object,
    y: object = None,
    *,
    backends: str | Iterable[str] | None = None,
    repeats: int | None = None,
    bare: bool | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Comparison:
    """Solve one fit or `Problem` on several backends, each in its own process, and judge them.

    Args:
        X, y: As for `fit`, whose other keywords apply too; or a `Problem` alone.
        backends: Names such as "highs" or "cvxpy:SCS". The default is all that are installed.
        repeats: Timed calls after the first. The default is 5, or as many as fill half a second.
        time_limit: Seconds for any one call, after which its process is killed. The default is 60.
        bare: Whether to run each backend with `reduce=False` too. By default that is done for
            small problems only, and for at most 3 seconds a call.
        progress: Whether to count the backends on standard error; by default, on a terminal.
    """
    # Everything is checked, and the problem is built once, before any process starts.
    given = dict(keywords)
    if given.pop("backend", None) is not None:
        raise InputError("compare takes backends=, a list of names, in place of backend=.")
    _check_repeats_and_bare(repeats, bare)
    names = _names(backends)
    seconds, options = given.pop("time_limit", None), given.pop("options", None)
    switches = {name: given.pop(name) for name in _SHARED_SETTINGS if name in given}
    settings = replace(Settings.of(AUTO, time_limit=seconds, **switches), deadline=inf)
    if options and len({name.partition(":")[0] for name in names}) > 1:
        raise InputError("options belong to one solver, so compare only variants of that one.")
    subject = _subject(X, y, given, settings.gap)
    task = _sendable(subject.task)
    limits = _limits(subject, seconds, bare if settings.reduce else False)
    trial = Trial(settings, limits, repeats, stops_itself=subject.has_integers)

    entries, is_unique = [], None
    with progress_meter("Backends compared", len(names), progress) as report:
        for name in names:  # one at a time, so that none slows another
            findings = _findings(name, options, trial, task)
            entry = findings.get("fitcore") or findings["start"]
            entry.unpolished, entry.bare = findings.get("unpolished"), findings.get("bare")
            entries.append(entry)
            if (found := findings.get("uniqueness")) is not None:
                del limits["uniqueness"]  # one backend's attempt is enough
                is_unique = found if isinstance(found, bool) else None
            report(len(entries))
    verdict = judge(subject, entries, is_unique)
    if bare is None and settings.reduce and "bare" not in limits:
        verdict = replace(verdict, notes=(*verdict.notes, _NO_BARE_RUNS))
    return Comparison(subject.title, subject.noun, subject.names, tuple(entries), verdict)


def _findings(name: str, options: Any, trial: Trial, task: bytes) -> Mapping[Stage, Any]:
    try:
        named = Settings.of(name, options=options)
        settings = replace(trial.settings, backend=named.backend, options=named.options)
        plugin = _sendable(registered_backend(named.backend.partition(":")[0]))
    except UnsupportedError as error:
        return {"start": Entry(name, "unsupported", str(error))}
    return run_trial(replace(trial, settings=settings), plugin, task)


def _limits(subject: Subject, time_limit: float | None, bare: bool | None) -> dict[Stage, float]:
    """The stages to run, and the seconds for one call in each."""
    seconds = _DEFAULT_SECONDS if time_limit is None else float(time_limit)
    limits: dict[Stage, float] = {"fitcore": seconds, "unpolished": seconds}
    limits["start"] = max(seconds, _SECONDS_TO_START)
    if bare or (bare is None and subject.cells <= _MOST_CELLS_FOR_BARE_RUNS):
        limits["bare"] = seconds if bare else min(seconds, _SECONDS_FOR_EXTRAS)
    if not subject.has_integers:
        limits["uniqueness"] = min(seconds, _SECONDS_FOR_EXTRAS)
    return limits


def _check_repeats_and_bare(repeats: object, bare: object) -> None:
    is_count = isinstance(repeats, Integral) and not isinstance(repeats, bool) and int(repeats) > 0
    if not (repeats is None or is_count):
        raise InputError(f"repeats must be a whole number, at least 1, not {repeats!r}.")
    if bare not in (None, True, False):
        raise InputError(f"bare must be True or False, not {bare!r}.")


def _names(backends: object) -> list[str]:
    if backends is None:
        return backend_names()
    names = backends.split(",") if isinstance(backends, str) else backends
    names = list(names) if isinstance(names, Iterable) else []
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"backends must list names, such as ['highs', 'scip'], not {backends!r}.")
    return list(dict.fromkeys(map(_spelled, names)))


def _spelled(name: str) -> str:
    try:
        return canonical_name(name)
    except UnsupportedError:  # a missing backend gets a row like any other
        return name.strip()


def _subject(X: object, y: object, keywords: Mapping[str, Any], gap: float) -> Subject:
    if isinstance(X, Problem):
        if y is not None or keywords:
            extra = next(iter(keywords), "A second argument")
            raise InputError(f"{extra} does not apply to a Problem. Name backends with backends=.")
        return ProblemSubject(X)
    require_in_memory("compare", X)
    call = request(X, y, {**keywords, "backend": AUTO, "gap": gap})
    if call.dataset.dropped:
        warn(str(call.dataset.dropped))
    return FitSubject(call)


def _sendable(thing: object) -> bytes:
    try:
        return pickled(thing)
    except (PicklingError, TypeError) as error:
        raise InputError(
            "Each backend runs in its own process, and a constraint function, loss or registered "
            f"backend refers to something that cannot be sent there: {error}."
        ) from error
