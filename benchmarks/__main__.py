"""Time fitcore against its peers, or publish the latest results."""

import argparse
import os
from importlib import import_module

from benchmarks import SECTIONS

THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "NUMBA")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}")
    add("--full", action="store_true", help="use the sizes that the targets are set for")
    add("--only", default="", metavar="TEXT", help="run the cases whose names hold this text")
    add("--reuse-peers", action="store_true", help="take the peers' results from earlier runs")
    add("--threads", type=int, default=os.cpu_count(), help="for every contestant")
    add("--publish", action="store_true", help="write docs/benchmarks.md from the latest results")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    return arguments


def main() -> None:
    arguments = parse()
    # Libraries read these as they load, so nothing that uses NumPy is imported before now.
    for name in [*(f"{library}_NUM_THREADS" for library in THREAD_SETTINGS), "POLARS_MAX_THREADS"]:
        os.environ[name] = str(arguments.threads)
    from benchmarks.harness import Suite, output, page

    if arguments.publish and not arguments.sections:
        print(f"Wrote {page.publish(SECTIONS)}")
        return
    targets = []
    for name in arguments.sections or SECTIONS:
        section = import_module(f"benchmarks.{name}")
        suite = Suite(arguments.full, arguments.threads, arguments.only, arguments.reuse_peers)
        record = output.record(name, section, suite)
        print(page.section(record), end="\n\n", flush=True)
        targets += page.target_rows(record)
    print(page.headlines(targets))
    if arguments.publish:
        print(f"Wrote {page.publish(SECTIONS)}")


if __name__ == "__main__":
    main()
