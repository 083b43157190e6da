"""What a section returns: tables, targets and charts, all computed from its measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from statistics import geometric_mean
from typing import Literal

from benchmarks.harness.race import Outcome, Race

UNANSWERED = ("failed", "refused", "missing")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    caption: str = ""


@dataclass(frozen=True)
class Target:
    """A measurement, None if there is none, and the bound that it should keep."""

    claim: str
    measured: float | None
    at_least: float = -inf
    at_most: float = inf
    unit: str = "×"
    is_lower_bound: bool = False
    fault: str = ""
    """Why the target is missed whatever was measured."""

    @property
    def verdict(self) -> str:
        if self.fault:
            return f"**no**: {self.fault}"
        if self.measured is None:
            return "not measured"
        if self.at_least <= self.measured <= self.at_most:
            return "yes"
        return "undecided" if self.is_lower_bound else "**no**"

    @property
    def cells(self) -> list[str]:
        bound = f"≥ {self.at_least:g}" if self.at_most == inf else f"≤ {self.at_most:g}"
        measured = amount(self.measured, self.unit, self.is_lower_bound)
        return [self.claim, bound + self.unit, measured, self.verdict]


@dataclass(frozen=True)
class Chart:
    """Curves over a logarithmic x axis. A profile is drawn in steps, on a linear y axis."""

    name: str
    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, Sequence[Sequence[float]]]
    """Each curve's (x, y) points."""
    is_profile: bool = False


@dataclass(frozen=True)
class Report:
    tables: Sequence[Table]
    targets: Sequence[Target] = ()
    charts: Sequence[Chart] = ()


def amount(value: float | None, unit: str = "×", is_lower_bound: bool = False) -> str:
    if value is None:
        return "–"
    digits = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "> " * is_lower_bound + digits + unit


def duration(seconds: float) -> str:
    return amount(seconds, " s") if seconds >= 1.0 else amount(1e3 * seconds, " ms")


def speedup_target(
    claim: str, races: Sequence[Race], at_least: float, over: Literal["mean", "worst"] = "worst"
) -> Target:
    """A bound on the geometric mean, or on the least, of the races' speed-ups."""
    ratios = [race.speedup for race in races if race.speedup]
    unsound = sum(not race.is_sound and race.ours.status != "missing" for race in races)
    fault = f"fitcore failed or was inexact in {unsound} of {len(races)}" if unsound else ""
    if not ratios:
        return Target(claim, None, at_least, fault=fault)
    if len(ratios) < len(races):
        claim += f" ({len(ratios)} of {len(races)} cases)"
    measured = geometric_mean(ratios) if over == "mean" else min(ratios)
    deciding = [race for race in races if over == "mean" or race.speedup == measured]
    is_lower_bound = any(race.is_lower_bound for race in deciding)
    return Target(claim, measured, at_least, is_lower_bound=is_lower_bound, fault=fault)


def outcome_cell(race: Race, outcome: Outcome) -> str:
    """The time, and the objective's excess where it is above 1e-8."""
    if outcome.status in UNANSWERED:
        return outcome.status
    if outcome.status == "time limit":
        return f"> {duration(outcome.seconds)}"
    excess = race.excess(outcome)
    return duration(outcome.seconds) + (f" (+{excess:.0e})" if excess > 1e-8 else "")


def failure_notes(races: Sequence[Race]) -> list[str]:
    """Each reason for a failure once, with the cases that it struck."""
    struck: dict[str, list[str]] = {}
    for race in races:
        for each in (race.ours, *race.peers):
            if each.status in UNANSWERED:
                struck.setdefault(f"{each.name}: `{each.note}`", []).append(race.name)
    return [
        f"{reason} ({'; '.join(names) if len(names) < 3 else f'{len(names)} cases'})"
        for reason, names in struck.items()
    ]


def race_table(races: Sequence[Race], caption: str = "") -> Table:
    """A row for each race and a column for each contestant. The rival is in bold."""
    names = list(dict.fromkeys(peer.name for race in races for peer in race.peers))
    rows = []
    for race in races:
        cells = {
            peer.name: ("**{}**" if peer is race.rival else "{}").format(outcome_cell(race, peer))
            for peer in race.peers
        }
        verdict = amount(race.speedup, is_lower_bound=race.is_lower_bound)
        if race.speedup and race.speedup < 1.0 and not race.is_lower_bound:
            verdict += ", **slower**"
        if race.ours.status == "finished" and not race.is_sound:
            verdict += ", **inexact**"
        ours = outcome_cell(race, race.ours)
        rows.append([race.name, ours, *(cells.get(name, "") for name in names), verdict])
    return Table(["Problem", "fitcore", *names, "Speed-up"], rows, failure_notes(races), caption)
