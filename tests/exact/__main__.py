"""Judge a range of seeds on one backend. Prints each failure, then a tally."""

import argparse
import signal
import sys
import traceback
from collections import Counter, defaultdict

import numpy as np

from tests.exact import FAMILIES, Verdict, case_of, family_of, judge

KINDS = ("right", "wrong", "refused", "not taken")
PATIENCE = 60


class Overdue(BaseException):
    """Not an `Exception`, so that nothing on the way takes it for a solver's failure."""


def judge_in_time(case, backend):
    """An alarm stands in for `time_limit`, which would change how fitcore runs the solver."""

    def give_up(*_):
        raise Overdue

    if not hasattr(signal, "SIGALRM"):
        return judge(case, backend)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    try:
        return judge(case, backend)
    except Overdue:
        return Verdict("refused", f"no answer in {PATIENCE} s")
    finally:
        signal.alarm(0)


def show(case, backend):
    best = case.model.solve()
    with np.printoptions(floatmode="unique", linewidth=120):
        print(case, repr(case), sep="\n")
    print("exact:", best.status, float(best.value), best.x and list(map(float, best.x)))
    try:
        print("fitcore:", case.answer(backend))
    except Exception:
        traceback.print_exc()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.exact", description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, help="the seed to stop before")
    parser.add_argument("family", nargs="?", choices=FAMILIES, help="by default, each in turn")
    parser.add_argument("--show", action="store_true", help="print the data and both answers")
    arguments = parser.parse_args()

    tallies = defaultdict(Counter)
    for seed in range(arguments.first, arguments.last):
        family = arguments.family or family_of(seed)
        case = case_of(seed, family)
        if arguments.show:
            show(case, arguments.backend)
        kind, reason = judge_in_time(case, arguments.backend)
        tallies[family][kind] += 1
        if kind in ("wrong", "refused"):
            print(f"{seed} {family} [{case}] {kind.upper()}: {reason[:200]}", flush=True)
    total = sum(tallies.values(), Counter())
    for name, tally in [*tallies.items(), ("all", total)]:
        print(f"{name:>12}:", ", ".join(f"{tally[kind]} {kind}" for kind in KINDS))
    return int(total["wrong"] + total["refused"] > 0)


if __name__ == "__main__":
    sys.exit(main())
