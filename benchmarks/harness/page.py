"""Results as Markdown, for the terminal and for docs/benchmarks.md."""

import re
from collections.abc import Sequence
from importlib import import_module
from itertools import cycle
from pathlib import Path

from benchmarks.harness.output import PROJECT, Record, latest
from benchmarks.harness.report import Chart, Table, Target
from fitcore.output.text import markdown as markdown_table

Row = Sequence[str]
INTRODUCTION = """\
# Benchmarks

`python -m benchmarks --publish` writes this page from the suite's output. Every ratio and verdict
is computed from the measurements, and the cases that fitcore loses are in the tables."""

METHOD = """\
## Method

- fitcore is timed as the whole public call, with its input checks and certificate. A peer is
  timed on its own call alone, R's inside R. Imports and data loading are off the clock.
- Each contestant runs in its own process, with the same number of threads. A time is the median
  of the calls after a warm-up call. A peer whose first call takes over 2 s is called once.
- Every objective is recomputed in NumPy from the returned coefficients. `(+2e-06)` is the relative
  excess over the best known objective, shown from 1e-8 up. fitcore's row says **inexact** if its
  own is above that.
- The speed-up is over the peer in bold: the fastest that comes within 1e-6, unless the section says
  otherwise. `>` marks a peer that was stopped at a time limit, and a speed-up that is therefore a
  lower bound. A peer that falls well behind another is stopped early.

## Running the suite

It needs Linux, `pip install -e ".[bench]"` and, for the R peers, Debian's `r-cran-quantreg
r-cran-glmnet r-cran-conquer r-cran-leaps r-cran-domc libopenblas0-pthread`. The panels
need fixest too, which conda-forge has as `r-fixest`. PROBEN1 files are read from the folder that
`FITCORE_PROBEN1` names, and the public programs from `FITCORE_PROGRAMS`
(`benchmarks/program_files.py` gives their format). A missing peer or file is listed as missing.

| Command | What it does |
|---|---|
| `python -m benchmarks` | Every section at small sizes |
| `python -m benchmarks --full` | Every section at the sizes that the targets are set for |
| `python -m benchmarks --full quantile --only CPS` | The cases with `CPS` in their names |
| `python -m benchmarks --full paths --reuse-peers` | fitcore, against the peers' last results |
| `python -m benchmarks --publish` | Writes this page from each section's last complete run |

Results are kept as JSON in `benchmarks/output/`. Runs with `--only` or `--reuse-peers` are drafts,
and are never published. A section with no results there keeps its text and headline rows on this
page, so `python -m benchmarks --full programs --publish` renews that section alone."""


class Published:
    """The page as it was last published, which is the only record of sections not run here."""

    def __init__(self, path: Path) -> None:
        text = path.read_text("utf-8") if path.exists() else ""
        opening, *parts = re.split(r"^(?=## )", text, flags=re.MULTILINE)
        self._sections = {part.partition("\n")[0][3:]: part.strip() for part in parts}
        self._headlines = _table_rows(opening)
        self.machine = dict(_table_rows(self._sections.get("Machine", "")))

    def section(self, name: str) -> str:
        """A section's text and figures, or nothing."""
        return self._sections.get(title_of(name), "") if self._sections else ""

    def headlines_with(self, renewed: Sequence[Row], names: Sequence[str]) -> list[Row]:
        """The headline rows, with those of the sections `names` replaced in place or added."""
        crashes = {f"The section `{name}` runs" for name in names}
        rows = {_measure(row): row for row in self._headlines if _measure(row) not in crashes}
        return list((rows | {_measure(row): row for row in renewed}).values())


def title_of(name: str) -> str:
    return (import_module(f"benchmarks.{name}").__doc__ or name).partition("\n")[0].rstrip(".")


def _measure(row: Row) -> str:
    """A row's claim, less the notes in brackets that differ between runs."""
    return re.sub(r"( \([^()]*\))+$", "", row[0])


def _table_rows(text: str) -> list[list[str]]:
    lines = [line for line in text.splitlines() if line.startswith("|")][2:]
    cells = (re.split(r"(?<!\\)\|", line)[1:-1] for line in lines)
    return [[cell.strip().replace(r"\|", "|") for cell in row] for row in cells]


def markdown(table: Table) -> str:
    cells = [table.header, *table.rows]
    body = markdown_table(
        cells, left=len(table.header), escape=lambda cell: cell.replace("|", r"\|")
    )
    return paragraphs(table.caption, body, "\n".join(f"- {note}" for note in table.notes))


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def target_rows(record: Record) -> list[list[str]]:
    rows = [Target(**target).cells for target in record["targets"]]
    return [[claim + " (at quick size)" * (not record["full"]), *rest] for claim, *rest in rows]


def headlines(rows: Sequence[Sequence[str]]) -> str:
    return markdown(Table(["Measure", "Target", "Measured", "Met"], rows))


def section(record: Record, *, with_method: bool = False) -> str:
    tables = [markdown(Table(**table)) for table in record["tables"] if table["rows"]]
    size = "full" if record["full"] else "quick"
    stamp = f"Run at {size} size on {record['date']}, in {record['seconds']:.0f} s."
    draft = " A draft: not publishable." * (not record["publishable"])
    method = record["method"] * with_method
    return paragraphs(f"## {record['title']}", method, *tables, f"*{stamp}{draft}*")


def publish(names: Sequence[str], docs: Path = PROJECT / "docs") -> Path:
    """Write the page and its figures from each section's latest results, or keep its old text."""
    records = {name: record for name in names if (record := latest(name))}
    if not records:
        raise SystemExit("There are no results yet: run python -m benchmarks --full.")
    path = docs / "benchmarks.md"
    old = Published(path)
    kept = {name: text for name in names if name not in records and (text := old.section(name))}
    absent = ", ".join(f"`{name}`" for name in names if name not in records | kept)
    targets = [row for record in records.values() for row in target_rows(record)]
    first = next(iter(records.values()))["machine"]
    if kept:  # they ran on the page's machine, so it is the renewed ones that note a difference
        targets, first = old.headlines_with(targets, list(records)), old.machine
    parts = [INTRODUCTION, headlines(targets), absent and f"Not run: {absent}.", METHOD]

    parts += ["## Machine", markdown(Table(["Item", "Value"], list(first.items())))]
    for name in names:
        if not (record := records.get(name)):
            parts.append(kept.get(name, ""))
            continue
        parts.append(section(record, with_method=True))
        if changes := [text for key, text in record["machine"].items() if text != first.get(key)]:
            parts.append(f"This section ran with: {'; '.join(changes)}.")
        for chart in (Chart(**chart) for chart in record["charts"]):
            image = f"images/{chart.name}.svg"
            draw(chart, docs / image)
            parts.append(f"![{chart.title}]({image})")
    path.write_text(paragraphs(*parts) + "\n", "utf-8")
    return path


def draw(chart: Chart, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.0, 4.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="linear" if chart.is_profile else "log")
    for (label, points), marker in zip(chart.curves.items(), cycle("osD^vP<>X"), strict=False):
        x, y = [x for x, _ in points], [y for _, y in points]
        if chart.is_profile:
            axes.step(x, y, where="post", label=label)
        else:
            axes.plot(x, y, marker=marker, markersize=4, label=label)
    axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.hashsalt": chart.name}):  # the same results give the same file
        figure.savefig(path, metadata={"Date": None})
