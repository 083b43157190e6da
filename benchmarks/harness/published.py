"""The page as it was last published, which is the only record of sections not run here."""

import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

Row = Sequence[str]


class Published:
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
