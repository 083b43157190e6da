"""The result of `compare`, and the records of it that other programs read."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fitcore.comparing.entry import Entry
from fitcore.comparing.reports import Scoreboard, as_html, as_markdown, as_text
from fitcore.errors import InfeasibleError, InputError, SolveError, UnsupportedError, did_you_mean
from fitcore.files import FilePath, atomic_write, csv_text, json_values

UNPROVED = 4
"""The exit status when a limit left a feasible point short of its proof."""
_NESTED = ("certificate", "train", "test", "route", "timing")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Scoreboard):
    """Several backends' answers to one problem. Print it, or `write` it to a file."""

    @property
    def agree(self) -> bool:
        """Whether some backend settled the problem, and none is wrong about it."""
        return self.verdict.kind not in ("disagree", "no_answer")

    @property
    def fastest(self) -> str | None:
        """The backend with the least median time among those with a certified answer."""
        return self.verdict.fastest

    @property
    def exit_status(self) -> int:
        """What `fitcore compare` returns."""
        if self.verdict.kind in ("infeasible", "unbounded"):
            return InfeasibleError.exit_status
        if all(entry.status == "unsupported" for entry in self.results):
            return UnsupportedError.exit_status
        has_point = any(entry.status == "time_limit" for entry in self.results)
        if self.verdict.kind == "no_answer" and has_point:
            return UNPROVED
        return 0 if self.agree else SolveError.exit_status

    def to_dict(self) -> dict[str, Any]:
        """The object that a `.json` report holds."""
        verdict = self.verdict
        return {
            "agree": self.agree,
            "kind": verdict.kind,
            "verdict": str(verdict),
            "unique": verdict.is_unique,
            "reference": verdict.reference,
            "fastest": verdict.fastest,
            "title": self.title,
            "results": [
                _record(self, entry)
                | {name: run and _record(self, run) for name, run in _extras(entry).items()}
                for entry in self.results
            ],
        }

    def write(self, path: FilePath) -> None:
        """Write a report, in the format that the name ends with: .html, .json, .csv or .md."""
        text = renderer(path)(self)
        with atomic_write(path) as file:
            file.write(text.encode(errors="backslashreplace"))

    def __getitem__(self, backend: str) -> Entry:
        entries = {entry.backend: entry for entry in self.results}
        if backend not in entries:
            hint = did_you_mean(str(backend), entries)
            raise InputError(f"{backend!r} is not among {', '.join(entries)}.{hint}")
        return entries[backend]

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self, is_document=False)


def renderer(path: FilePath) -> Callable[[Comparison], str]:
    """The function that makes the text of a report of this name."""
    renderers: dict[str, Callable[[Comparison], str]] = {
        ".html": as_html,
        ".json": _json,
        ".csv": _csv,
        ".md": as_markdown,
    }
    if (render := renderers.get(Path(path).suffix.lower())) is None:
        raise InputError(f"Cannot write {path}: a report's name ends in {', '.join(renderers)}.")
    return render


def _json(comparison: Comparison) -> str:
    return json.dumps(json_values(comparison.to_dict(), lambda _: None), indent=2) + "\n"


def _csv(comparison: Comparison) -> str:
    """One row for each backend, with a column for each of its values."""
    records = [_flat(comparison, entry) for entry in comparison.results]
    header = list(dict.fromkeys(key for r in sorted(records, key=len)[::-1] for key in r))
    rows = [
        [
            *map(record.get, header),
            *([None] * len(comparison.names) if e.values is None else e.values.tolist()),
        ]
        for record, e in zip(records, comparison.results, strict=True)
    ]
    return csv_text([[*header, *(f"value[{name}]" for name in comparison.names)], *rows])


def _extras(entry: Entry) -> dict[str, Entry | None]:
    return {"unpolished": entry.unpolished, "bare": entry.bare}


def _record(comparison: Comparison, run: Entry) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(("intercept", "coefficients", "train", "test"))
    if run.model is not None:
        record = run.model.record()
        found = {key: record[key] for key in found}
    elif run.values is not None:
        found["coefficients"] = dict(zip(comparison.names, run.values.tolist(), strict=True))
    shortest, longest = run.spread or (None, None)
    return {
        "backend": run.backend,
        "status": run.status,
        "message": run.message or None,
        "objective": run.objective,
        "gap": None if run.objective is None else run.gap,
        "violation": run.violation,
        "difference": run.difference,
        "seconds": run.seconds,
        "first_seconds": run.first_seconds,
        "peak_bytes": run.peak_bytes,
        **found,
        "certificate": run.certificate and run.certificate.record(),
        "route": run.route and run.route.record(),
        "timing": run.split
        and {"repeats": len(run.timings), "min": shortest, "max": longest, **run.split._asdict()},
    }


def _flat(comparison: Comparison, entry: Entry) -> dict[str, Any]:
    record = _record(comparison, entry)
    del record["intercept"], record["coefficients"]
    for name in _NESTED:
        record |= {f"{name}_{key}": value for key, value in (record.pop(name) or {}).items()}
    if entry.route is not None:
        record["route_steps"] = ", ".join(entry.route.steps)
    for name, run in _extras(entry).items():
        if run is not None:
            keys = ("status", "objective", "difference", "seconds")
            record |= {f"{name}_{key}": getattr(run, key) for key in keys}
    return record
