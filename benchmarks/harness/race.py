"""A race: fitcore and its peers on one problem, judged by recomputed objectives."""

import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from statistics import median
from typing import Any, Literal, TypeVar

import numpy as np

from benchmarks.harness.runners import Failed, Missing, Python, R

Choice = TypeVar("Choice")

OWN_ACCURACY = 1e-8
PEER_ACCURACY = 1e-6
OWN_LIMIT = 120.0
SLOW = 2.0
"""A peer's first call that takes this many seconds is its only one."""
ANY_ACCURACY = sys.float_info.max
"""Lets every finite objective count."""


@dataclass(frozen=True)
class Contestant:
    name: str
    ladder: Mapping[str, Python | R]
    """Its settings by label, loosest first. The first that is accurate enough is timed."""
    counts: bool = True
    """False lists a peer for information, outside the ratio."""


def contestant(name: str, runner: Python | R, *, counts: bool = True) -> Contestant:
    """A contestant with one setting."""
    return Contestant(name, {"": runner}, counts)


@dataclass(frozen=True)
class Case:
    ours: Contestant
    peers: Sequence[Contestant] = ()
    objective: Callable[[Any], Any] | None = None
    """From an answer to its objective, or to one for each fit in it."""
    limit: float = 20.0
    """Seconds for one call of a peer."""
    accuracy: float = PEER_ACCURACY
    """The relative excess over the best known objective up to which a peer counts."""
    once: bool = False
    """Whether the first call is the one to time."""


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Literal["finished", "time limit", "failed", "refused", "missing"]
    counts: bool = True
    note: str = ""
    """The setting that was used, or the reason for a failure."""
    seconds: float = inf
    """The median of `times`, or the limit that was reached."""
    first_seconds: float | None = None
    times: Sequence[float] = ()
    objective: Sequence[float] = ()
    peak_bytes: int | None = None


def worst_excess(outcome: Outcome, field: Sequence[Outcome]) -> float:
    """How far an outcome's objectives are above the best in the field, relatively."""
    if not outcome.objective:
        return 0.0
    best = np.min([each.objective for each in (outcome, *field) if each.objective], axis=0)
    if not np.isfinite(outcome.objective).all():
        return inf
    return float(np.max((outcome.objective - best) / np.maximum(abs(best), np.finfo(float).tiny)))


@dataclass(frozen=True)
class Race:
    name: str
    ours: Outcome
    peers: Sequence[Outcome] = ()
    accuracy: float = PEER_ACCURACY

    def excess(self, outcome: Outcome) -> float:
        return worst_excess(outcome, [self.ours, *self.peers])

    @property
    def is_sound(self) -> bool:
        """Whether fitcore finished, at the best known objective."""
        return self.ours.status == "finished" and self.excess(self.ours) <= OWN_ACCURACY

    @property
    def rival(self) -> Outcome | None:
        """The fastest peer that is accurate enough, or that might have been, given more time."""
        able = [
            peer
            for peer in self.peers
            if peer.counts and peer.seconds < inf and self.excess(peer) <= self.accuracy
        ]
        return min(able, key=lambda peer: peer.seconds, default=None)

    @property
    def speedup(self) -> float | None:
        """The rival's time over fitcore's."""
        if self.rival is None or self.ours.status != "finished":
            return None
        return self.rival.seconds / self.ours.seconds

    @property
    def slowdown(self) -> float | None:
        return self.speedup and 1.0 / self.speedup

    @property
    def is_lower_bound(self) -> bool:
        return self.rival is not None and self.rival.status == "time limit"

    def against(self, name: str) -> "Race":
        """The same race, with one peer as the rival however inaccurate it is."""
        peers = [replace(peer, counts=peer.name == name) for peer in self.peers]
        return Race(self.name, self.ours, peers, ANY_ACCURACY)


@dataclass
class Suite:
    """The command line's choices, and the races that one section has run."""

    full: bool = False
    threads: int = 1
    only: str = ""
    reuse_peers: bool = False
    earlier_peers: dict[str, list[Outcome]] = field(default_factory=dict)
    races: list[Race] = field(default_factory=list)

    def pick(self, quick: Choice, full: Choice) -> Choice:
        return full if self.full else quick

    def wants(self, name: str) -> bool:
        """Whether `--only` lets a case run. Case, commas and x for × make no difference."""
        only, text = (s.lower().replace(",", "").replace("×", "x") for s in (self.only, name))
        return only in text

    def run(self, cases: Mapping[str, Callable[[], Case]]) -> list[Race]:
        """Build and race each wanted case in turn, so that one case's data is held at a time."""
        races = [self._race(name, build) for name, build in cases.items() if self.wants(name)]
        self.races += races
        return races

    def _race(self, name: str, build: Callable[[], Case]) -> Race:
        print(f"  {time.strftime('%H:%M:%S')} {name}", file=sys.stderr, flush=True)
        try:
            case = build()
        except Missing as error:
            return Race(name, Outcome("fitcore", "missing", note=str(error)))
        race = Race(name, self._climb(case.ours, case, OWN_LIMIT, None), (), case.accuracy)
        if self.reuse_peers and name in self.earlier_peers:
            return replace(race, peers=self.earlier_peers[name])
        for peer in case.peers:
            # A peer that is well behind another cannot change the ratio, so it is stopped early.
            limit = case.limit
            if race.rival and race.rival.status == "finished":
                margin = 1.5 if peer.counts else 5.0
                limit = min(limit, max(self.pick(0.5, 1.0), margin * race.rival.seconds))
            race = replace(race, peers=[*race.peers, self._climb(peer, case, limit, race)])
        return race

    def _climb(self, entry: Contestant, case: Case, limit: float, race: Race | None) -> Outcome:
        """Try each setting until one is accurate. `race` is None for fitcore itself."""
        for label, runner in entry.ladder.items():
            blank = Outcome(entry.name, "finished", entry.counts, label)
            try:
                outcome = self._time(blank, runner, case, limit, race)
            except TimeoutError:
                return replace(blank, status="time limit", seconds=limit)
            except Missing as error:
                return replace(blank, status="missing", note=str(error))
            except Failed as error:
                outcome = replace(blank, status="failed", note=without_paths(str(error)))
            else:
                if race is None or race.excess(outcome) <= case.accuracy:
                    break
        return outcome

    def _time(
        self, blank: Outcome, runner: Python | R, case: Case, limit: float, race: Race | None
    ) -> Outcome:
        pause = self.pick(0.02, 0.1)  # for other processes' BLAS threads to stop spinning
        with runner.started() as calls:
            time.sleep(pause)
            (first,), answer, peak_bytes = calls(1, limit)
            outcome = replace(
                blank,
                seconds=first,
                first_seconds=first,
                times=[first],
                objective=_objectives(case, answer),
                peak_bytes=peak_bytes,
            )
            is_too_loose = race and blank.note and race.excess(outcome) > case.accuracy
            if case.once or is_too_loose or (race and first > SLOW):
                return outcome
            time.sleep(pause if case.objective else 0.0)
            times = calls(1, OWN_LIMIT).seconds
            fewest = 2 if self.full and times[0] < SLOW / 2 else 0
            if count := min(max(int(self.pick(0.05, 0.3) / times[0]), fewest), 500):
                times += calls(count, OWN_LIMIT).seconds
        return replace(outcome, seconds=median(times), times=times)


def _objectives(case: Case, answer: Any) -> list[float]:
    if case.objective is None:
        return []
    try:
        values = np.atleast_1d(case.objective(answer))
    except (ValueError, TypeError, IndexError):
        raise Failed("the answer is incomplete") from None
    return [inf if np.isnan(value) else float(value) for value in values]


def without_paths(message: str) -> str:
    """An error's first line, fit to be published."""
    return re.sub(r"(?<!\w)/[\w.\-/]+/", "", message.strip().partition("\n")[0])[:160]
