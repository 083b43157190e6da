"""Solve one fit on several backends, and say whether they agree and which is the fastest."""

import argparse

from fitcore.cli import flags
from fitcore.cli.job import add_job_arguments, read_job
from fitcore.cli.terminal import print_json, tell
from fitcore.comparing.compare import compare
from fitcore.comparing.comparison import renderer

EXAMPLES = """\
  fitcore compare wages.csv --target wage
  fitcore compare wages.csv --target wage --backends pulp,scip,highs,cvxpy --report report.html
  fitcore compare wages.csv --target wage --backends highs,highs:simplex,cvxpy:SCS --json

exit status:
  0  the backends that answered agree       2  bad input, or no backend can be used
  1  a backend is wrong, or none answered   3  contradictory rules, or no finite optimum
  4  the time limit left only feasible points that are not proved optimal"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, {"comparison": flags.COMPARISON}, omit=("backend", "time_limit"))
    parser.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="write an .html, .json, .csv or .md report; repeat for more",
    )


def run(arguments: argparse.Namespace) -> int:
    for path in arguments.report:
        renderer(path)
    job = read_job(arguments, arguments.report, not_from_file=("options",))
    comparison = compare(job.table, job.target, **job.keywords)
    for path in arguments.report:
        comparison.write(path)
        tell(f"wrote {path}")
    if arguments.json:
        print_json(comparison.to_dict())
    else:
        print(comparison)
    return comparison.exit_status
