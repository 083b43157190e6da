"""A comparison for other programs: as a JSON object, and as rows of CSV."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from fitcore.comparing.entry import Entry
from fitcore.files import csv_text

if TYPE_CHECKING:
    from fitcore.comparing.comparison import Comparison

_NESTED = ("certificate", "train", "test", "route", "timing")


def as_object(comparison: "Comparison") -> dict[str, Any]:
    """Plain dictionaries, lists, text and numbers."""
    verdict = comparison.verdict
    return {
        "agree": comparison.agree,
        "kind": verdict.kind,
        "verdict": str(verdict),
        "unique": verdict.is_unique,
        "reference": verdict.reference,
        "fastest": verdict.fastest,
        "title": comparison.title,
        "results": [
            _record(comparison, entry)
            | {name: run and _record(comparison, run) for name, run in _extras(entry).items()}
            for entry in comparison.results
        ],
    }


def as_csv(comparison: "Comparison") -> str:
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


def _record(comparison: "Comparison", run: Entry) -> dict[str, Any]:
    model, coefficients = run.model, None
    if model is not None:
        coefficients = dict(zip(model.feature_names, model.coef.T.tolist(), strict=True))
    elif run.values is not None:
        coefficients = dict(zip(comparison.names, run.values.tolist(), strict=True))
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
        "intercept": model and np.asarray(model.intercept).tolist(),
        "coefficients": coefficients,
        "certificate": run.certificate
        and asdict(run.certificate) | {"passed": run.certificate.passed},
        "train": run.train and asdict(run.train),
        "test": run.test and asdict(run.test),
        "route": run.route and asdict(run.route) | {"steps": list(run.route.steps)},
        "timing": run.split
        and {"repeats": len(run.timings), "min": shortest, "max": longest, **run.split._asdict()},
    }


def _flat(comparison: "Comparison", entry: Entry) -> dict[str, Any]:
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
