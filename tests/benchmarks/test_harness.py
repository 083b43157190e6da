import json
import os
import shutil
import time
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest

from benchmarks.harness import (
    Case,
    Chart,
    Contestant,
    Outcome,
    Python,
    R,
    Race,
    Report,
    Suite,
    Table,
    Target,
    contestant,
    output,
    page,
    race_table,
    runners,
    speedup_target,
)
from benchmarks.objectives import Objective
from benchmarks.problems import Data

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="contestants run in forks")


def finished(name, seconds, objective=1.0, counts=True):
    return Outcome(name, "finished", counts, seconds=seconds, objective=[objective])


def test_a_peer_that_hangs_crashes_fails_or_is_missing_stays_in_the_table():
    peers = [
        contestant("hangs", Python(partial(time.sleep, 60))),
        contestant("crashes", Python(partial(os._exit, 1))),
        contestant("fails", Python(partial(open, "/no/such/table.csv"))),
        contestant("absent", Python(float, needs=("no_such_package",))),
    ]
    case = Case(contestant("fitcore", Python(float)), peers, limit=1.0)
    (race,) = Suite().run({"case": lambda: case})
    assert [peer.status for peer in race.peers] == ["time limit", "failed", "failed", "missing"]
    assert race.is_lower_bound
    notes = " ".join(race_table([race]).notes)
    assert "table.csv" in notes and "/no/such" not in notes


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_starts_again_after_a_call_that_hangs():
    try:
        with R("Sys.sleep(60)", "0", "base").started() as calls, pytest.raises(TimeoutError):
            calls(1, 0.2)
        with R("2 * x", "fit", "base", {"x": np.array([1.0, 2.0])}).started() as calls:
            assert calls(1, 60.0).answer.tolist() == [2.0, 4.0]
    finally:
        runners.R_SESSION.stop()


def test_a_peer_is_timed_at_its_loosest_accurate_setting():
    ladder = {str(k): Python(partial(float, 1.0 + 10.0**-k)) for k in (3, 7, 9)}
    case = Case(contestant("fitcore", Python(lambda: 1.0)), [Contestant("peer", ladder)], float)
    assert Suite().run({"case": lambda: case})[0].peers[0].note == "7"


def test_the_rival_is_the_fastest_accurate_peer_that_counts():
    peers = [
        finished("loose", 0.1, 1.001),
        finished("listed", 0.2, counts=False),
        finished("exact", 4.0),
    ]
    race = Race("case", finished("fitcore", 1.0), peers)
    assert (race.rival.name, race.speedup) == ("exact", 4.0)
    assert race.against("loose").speedup == 0.1


@pytest.mark.parametrize(
    ("peer", "verdict"),
    [
        (finished("peer", 3.0), "yes"),
        (finished("peer", 1.5), "**no**"),
        (finished("peer", 3.0, 0.9999), "**no**: fitcore failed or was inexact in 1 of 1"),
        (Outcome("peer", "time limit", seconds=1.5), "undecided"),
        (Outcome("peer", "missing"), "not measured"),
    ],
)
def test_verdicts(peer, verdict):
    race = Race("case", finished("fitcore", 1.0), [peer])
    assert speedup_target("claim", [race], 2).verdict == verdict


def test_a_broken_rule_earns_no_objective():
    data, objective = Data(np.eye(2), np.array([1.0, -1.0])), Objective(rule="nonnegative")
    assert objective.at(data, np.array([0.0, 1.0, -1e-9])) == 0.5
    assert objective.at(data, np.array([0.0, 1.0, -1.0])) == np.inf


def test_the_page_shows_losses_and_leaves_out_drafts(tmp_path, monkeypatch):
    races = [Race("case", finished("fitcore", 2.0), [finished("peer", 1.0)])]
    chart = Chart("curve", "Curve", "x", "y", {"fitcore": [(1, 1), (10, 10)]})
    report = Report([race_table(races)], [speedup_target("claim", races, 2)], [chart])
    about = {"title": "Title", "method": "", "date": "", "seconds": 1, "machine": {}}
    record = json.dumps(asdict(report) | about | {"full": True, "publishable": True})
    (tmp_path / "full").mkdir()
    for name in ("one.json", "two.draft.json"):
        (tmp_path / "full" / name).write_text(record)
    monkeypatch.setattr(output, "OUTPUT", tmp_path)
    text = page.publish(["one", "two"], tmp_path).read_text("utf-8")
    assert "0.5×, **slower**" in text and "Not run: `two`" in text
    assert (tmp_path / "images" / "curve.svg").exists()


def test_one_section_can_be_renewed_alone(tmp_path, monkeypatch):
    def save(name, note, measured, processor):
        target = Target(f"|{name}| ({note})", measured, 2)
        report = Report([Table(["Result"], [[f"{name} {note}"]])], [target])
        about = {"title": name.title(), "method": "", "date": "", "seconds": 1, "full": True}
        record = asdict(report) | about | {"publishable": True, "machine": {"CPU": processor}}
        (tmp_path / "full" / f"{name}.json").write_text(json.dumps(record))

    def publish():
        return page.publish(["one", "two", "three"], tmp_path).read_text("utf-8")

    monkeypatch.setattr(output, "OUTPUT", tmp_path)
    monkeypatch.setattr(page, "title_of", str.title)
    (tmp_path / "full").mkdir()
    for name in ("one", "two", "three"):
        save(name, "old", 1.0, "slow")
    publish()
    save("two", "new", 3.0, "quick")
    from_all_results = publish()

    save("two", "old", 1.0, "slow")
    publish()
    for path in (tmp_path / "full").iterdir():
        path.unlink()
    save("two", "new", 3.0, "quick")
    assert publish() == from_all_results
    assert "one old" in from_all_results and "ran with: quick" in from_all_results
