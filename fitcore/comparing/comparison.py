"""The result of `compare`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fitcore.comparing.entry import Entry
from fitcore.comparing.page import fragment, page
from fitcore.comparing.records import as_csv, as_object
from fitcore.comparing.text import markdown, terminal_text
from fitcore.comparing.verdict import Verdict
from fitcore.errors import InfeasibleError, InputError, SolveError, UnsupportedError, did_you_mean
from fitcore.files import FilePath, atomic_write
from fitcore.fitting.model_file import json_values

UNPROVED = 4
"""The exit status when a limit left a feasible point short of its proof."""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several backends' answers to one problem. Print it, or `write` it to a file."""

    title: str
    noun: str
    """What the values are called: the coefficients of a fit, or the values of a problem."""
    names: tuple[str, ...]
    """The name of each value in an entry's `values`."""
    results: tuple[Entry, ...]
    """In the order that the backends were given. `comparison["highs"]` picks one by name."""
    verdict: Verdict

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
        return as_object(self)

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
        return terminal_text(self)

    def _repr_html_(self) -> str:
        return fragment(self)


def _json(comparison: Comparison) -> str:
    return json.dumps(json_values(as_object(comparison), lambda _: None), indent=2) + "\n"


_RENDERERS = {".html": page, ".json": _json, ".csv": as_csv, ".md": markdown}


def renderer(path: FilePath) -> Callable[[Comparison], str]:
    """The function that makes the text of a report of this name."""
    if (render := _RENDERERS.get(Path(path).suffix.lower())) is None:
        raise InputError(f"Cannot write {path}: a report's name ends in {', '.join(_RENDERERS)}.")
    return render
