"""A call of `compare`: its checks, and each backend's turn."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf
from numbers import Integral
from pickle import PicklingError
from typing import Any

from fitcore.comparing.comparison import Comparison
from fitcore.comparing.entry import Entry
from fitcore.comparing.process import pickled, run_apart
from fitcore.comparing.subjects import FitSubject, ProblemSubject, Subject
from fitcore.comparing.verdict import judge
from fitcore.comparing.worker import Job, Stage
from fitcore.errors import InputError, UnsupportedError, warn
from fitcore.fitting.losses import LOSSES
from fitcore.fitting.options import request
from fitcore.form.partitions import require_in_memory
from fitcore.modeling.problem import Problem
from fitcore.output.text import progress_meter
from fitcore.solve import Settings
from fitcore.solve.registry import AUTO, backend_names, canonical_name, registered_backend

_DEFAULT_SECONDS = 60.0
_SECONDS_TO_START = 60.0
_SECONDS_FOR_EXTRAS = 3.0
_MOST_CELLS_FOR_BARE_RUNS = 50_000
_SHARED_SETTINGS = ("gap", "reduce", "verbose")
_NO_BARE_RUNS = (
    "Runs without the shared reductions are slow at this size, so there were none. "
    "Ask for them with bare=True or --bare."
)


class Contest:
    """Everything is checked, and the problem is built once, before any process starts."""

    def __init__(
        self,
        X: object,
        y: object,
        keywords: dict[str, Any],
        backends: str | Iterable[str] | None,
        repeats: int | None,
        bare: bool | None,
    ) -> None:
        if keywords.pop("backend", None) is not None:
            raise InputError("compare takes backends=, a list of names, in place of backend=.")
        is_count = isinstance(repeats, Integral) and not isinstance(repeats, bool) and repeats > 0
        if not (repeats is None or is_count):
            raise InputError(f"repeats must be a whole number, at least 1, not {repeats!r}.")
        if bare not in (None, True, False):
            raise InputError(f"bare must be True or False, not {bare!r}.")
        self.names, self.repeats = _names(backends), repeats
        seconds, self.options = keywords.pop("time_limit", None), keywords.pop("options", None)
        switches = {name: keywords.pop(name) for name in _SHARED_SETTINGS if name in keywords}
        self.settings = replace(Settings.of(AUTO, time_limit=seconds, **switches), deadline=inf)
        if self.options and len({name.partition(":")[0] for name in self.names}) > 1:
            raise InputError("options belong to one solver, so compare only variants of that one.")

        self.subject = _subject(X, y, keywords, self.settings.gap)
        loss = keywords.get("loss")
        self.task = _sendable(({loss: LOSSES[loss]} if loss else {}, self.subject.task))
        self.bare = bare
        self.limits = self._limits(_DEFAULT_SECONDS if seconds is None else float(seconds))

    def _limits(self, seconds: float) -> dict[Stage, float]:
        limits: dict[Stage, float] = {"fitcore": seconds, "unpolished": seconds}
        limits["start"] = max(seconds, _SECONDS_TO_START)
        is_small = self.subject.cells <= _MOST_CELLS_FOR_BARE_RUNS
        if self.settings.reduce and (is_small if self.bare is None else self.bare):
            limits["bare"] = seconds if self.bare else min(seconds, _SECONDS_FOR_EXTRAS)
        if not self.subject.has_integers:
            limits["uniqueness"] = min(seconds, _SECONDS_FOR_EXTRAS)
        return limits

    def run(self, progress: bool | None) -> Comparison:
        """One backend at a time, so that none slows another."""
        entries, is_unique = [], None
        with progress_meter("Backends compared", len(self.names), progress) as report:
            for name in self.names:
                findings = self._turn(name)
                entry = findings.get("fitcore") or findings["start"]
                entry.unpolished, entry.bare = findings.get("unpolished"), findings.get("bare")
                entries.append(entry)
                if (found := findings.get("uniqueness")) is not None:
                    del self.limits["uniqueness"]
                    is_unique = found if isinstance(found, bool) else None
                report(len(entries))
        subject = self.subject
        verdict = judge(subject, entries, is_unique)
        if self.bare is None and self.settings.reduce and "bare" not in self.limits:
            verdict = replace(verdict, notes=(*verdict.notes, _NO_BARE_RUNS))
        return Comparison(subject.title, subject.noun, subject.names, tuple(entries), verdict)

    def _turn(self, name: str) -> Mapping[Stage, Any]:
        try:
            named = Settings.of(name, options=self.options)
            settings = replace(self.settings, backend=named.backend, options=named.options)
            plugin = _sendable(registered_backend(named.backend.partition(":")[0]))
        except UnsupportedError as error:
            return {"start": Entry(name, "unsupported", str(error))}
        job = Job(settings, plugin, self.limits, self.repeats, self.subject.has_integers)
        return run_apart(job, self.task)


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
