"""Judging the backends' answers, and saying the result in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fitcore.comparing.entry import SOLVED, Entry
from fitcore.comparing.subjects import Audit, FitSubject, Subject
from fitcore.data.table import listing
from fitcore.form.arrays import Array
from fitcore.output.text import duration, joined

VerdictKind = Literal[
    "same",
    "equally_optimal",
    "within_gap",
    "alone",
    "infeasible",
    "unbounded",
    "disagree",
    "no_answer",
]

SAME_VALUE = 1e-6
"""The share of its natural unit within which a value counts as the same."""
_SAME_OBJECTIVE = 1e-6
_FAILURES = {
    "wrong": "is wrong",
    "crashed": "crashed",
    "timed_out": "timed out",
    "time_limit": "reached the time limit with a feasible point, not proved optimal",
    "unsupported": "could not be used",
    "failed": "failed",
    "infeasible": "calls the problem infeasible",
    "unbounded": "calls the problem unbounded",
}


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a comparison shows."""

    kind: VerdictKind
    headline: str
    notes: tuple[str, ...]
    """Whether the optimum is unique, and a sentence on each thing that went wrong."""
    is_unique: bool | None = None
    """None if that is not known."""
    reference: str | None = None
    """The backend that differences are measured from: the first with a certified answer."""
    fastest: str | None = None
    advice: str = ""
    """The sentence that names the fastest backend, and leads up to `config_line`."""

    @property
    def config_line(self) -> str | None:
        """The line of `fitcore.toml` that selects the fastest backend."""
        return self.fastest and f'backend = "{self.fastest}"'

    @property
    def lines(self) -> list[str]:
        """All that it has to say."""
        advice = [f"{self.advice} {self.config_line}"] if self.fastest else []
        return [self.headline, *self.notes, *advice]

    def __str__(self) -> str:
        return "\n".join(self.lines)


def judge(subject: Subject, entries: Sequence[Entry], is_unique: bool | None) -> Verdict:
    """Recompute every answer, mark the entries that others refute as wrong, and sum up."""
    runs = [run for entry in entries for run in entry.runs.values()]
    answers = [e.values for e in entries if e.values is not None]
    units = subject.units(answers[0]) if answers else np.ones(len(subject.names))
    _recompute(subject, runs, units)
    solved = [entry for entry in entries if entry.status in SOLVED]
    if not solved:
        return _without_optimum(entries)
    reference = solved[0].values
    assert reference is not None
    for run in runs:
        if run.values is not None:
            run.differences = np.abs(run.values - reference) / units
    spreads = np.max([entry.differences for entry in solved if entry.differences is not None], 0)
    # Where the optimum is known to be unique, a difference is rounding that ill conditioning grew.
    differing = (
        [] if is_unique else [subject.names[i] for i in np.flatnonzero(spreads > SAME_VALUE)]
    )
    if any(entry.status == "within_gap" for entry in solved):
        kind, headline = _headline_within_gap(solved)
        differing = []  # which then says nothing of the optimum
    else:
        kind, headline = _headline(subject.noun, entries, solved, bool(differing))
    is_unique = False if differing else is_unique
    notes = (*_uniqueness(subject, is_unique, differing), *_failures(entries))
    if wrong := [entry.backend for entry in entries if entry.status == "wrong"]:
        verb = "is" if len(wrong) == 1 else "are"
        kind, notes = "disagree", (headline, *notes)
        headline = f"The backends disagree: {joined(wrong)} {verb} wrong."
    fastest = min(solved, key=lambda entry: entry.seconds or 0.0)
    advice = (
        f"Fastest: {fastest.backend}, at {duration(fastest.seconds)} a call. "
        "To select it, put this in fitcore.toml:"
    )
    return Verdict(kind, headline, notes, is_unique, solved[0].backend, fastest.backend, advice)


def _uniqueness(subject: Subject, is_unique: bool | None, differing: Sequence[str]) -> list[str]:
    if is_unique is not False:
        return ["The optimum is unique."] if is_unique else []
    sign = f"the answers differ in {listing(differing)}" if differing else "this is one of many"
    has_ranges = isinstance(subject, FitSubject) and not subject.has_integers
    hint = " A model's coef_range() gives the range of each coefficient." * has_ranges
    return [f"The optimum is not unique: {sign}.{hint}"]


def _recompute(subject: Subject, runs: Sequence[Entry], units: Array) -> None:
    audits: list[tuple[Entry, Audit]] = []
    for run in runs:
        if run.values is not None:
            audit = subject.audit(run, run.values, units)
            run.objective, run.violation = audit.objective, audit.violation
            if run.status != "unpolished" and audit.is_feasible:
                audits.append((run, audit))
            elif run.status != "unpolished":
                _refute(run, f"Its answer breaks a constraint by {audit.violation:.3g}.")
    if not audits:
        return
    witness, best = min(audits, key=lambda pair: pair[1].objective)
    for run, audit in audits:
        allowed = _SAME_OBJECTIVE * abs(best.objective) + audit.uncertainty + best.uncertainty
        allowed += run.gap * abs(audit.objective)
        if run.status in SOLVED and audit.objective - best.objective > allowed:
            claim = "optimal" if run.status == "optimal" else f"within {run.gap:.2%} of the optimum"
            _refute(
                run,
                f"It calls an objective of {audit.objective:.10g} {claim}, but {witness.backend} "
                f"reached {best.objective:.10g}.",
            )
    has_optimum = any(run.status in SOLVED for run in runs)
    for run in runs:
        if run.status == "infeasible" or (run.status == "unbounded" and has_optimum):
            _refute(run, f"It calls the problem {run.status}, but {witness.backend} solved it.")


def _refute(run: Entry, reason: str) -> None:
    run.status, run.message = "wrong", reason


def _headline(
    noun: str, entries: Sequence[Entry], solved: Sequence[Entry], differ: bool
) -> tuple[VerdictKind, str]:
    names = joined([entry.backend for entry in solved])
    difference = max(entry.difference or 0.0 for entry in solved)
    if len(solved) == 1:
        kind: VerdictKind = "alone"
        finding = f"Only {names} gave a certified answer."
    else:
        who = (
            f"All {len(solved)} backends"
            if len(solved) == len(entries) > 2
            else f"Backends {names}"
        )
        kind = "equally_optimal" if differ else "same"
        within = f", to within {difference:.0e}" if difference else ""
        what = (
            f"different {noun} that are equally optimal" if differ else f"the same {noun}{within}"
        )
        finding = f"{who} agree: they found {what}."
    return kind, finding


def _headline_within_gap(solved: Sequence[Entry]) -> tuple[VerdictKind, str]:
    names, gap = joined([entry.backend for entry in solved]), max(entry.gap for entry in solved)
    who = f"Backends {names} agree: each" if len(solved) > 1 else f"Only {names}"
    return "within_gap", f"{who} gave an answer that is proved within {gap:.2%} of the optimum."


def _without_optimum(entries: Sequence[Entry]) -> Verdict:
    claims = {entry.status for entry in entries} & {"infeasible", "unbounded", "wrong"}
    if not claims:
        return Verdict("no_answer", "No backend gave a certified answer.", _failures(entries))
    if len(claims) > 1 or "wrong" in claims:
        headline = "No backend gave a certified answer, and at least one is wrong."
        return Verdict("disagree", headline, _failures(entries))
    kind: VerdictKind = "infeasible" if "infeasible" in claims else "unbounded"
    claimants = [entry for entry in entries if entry.status == kind]
    names = joined([entry.backend for entry in claimants])
    who = f"Backends {names} agree" if len(claimants) > 1 else f"Backend {names} finds"
    others = _failures([entry for entry in entries if entry.status != kind])
    return Verdict(kind, f"{who} that the problem is {kind}.", (claimants[0].message, *others))


def _failures(entries: Sequence[Entry]) -> tuple[str, ...]:
    return tuple(
        f"{entry.backend}{'' if run is entry else f' ({name})'} {_FAILURES[run.status]}. "
        f"{run.message.removesuffix('Try another backend.')}".strip()
        for entry in entries
        for name, run in entry.runs.items()
        if run.status in _FAILURES and (run is entry or entry.status in SOLVED)
    )
