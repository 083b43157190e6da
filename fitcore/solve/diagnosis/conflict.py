"""Whether the rules can all hold and, if not, an irreducible set of them that cannot."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fitcore.errors import InfeasibleError
from fitcore.form.arrays import Array, Indices, Mask
from fitcore.form.form import Form
from fitcore.solve.diagnosis.deletion import pared
from fitcore.solve.diagnosis.rulebook import DEFINITION, Rulebook
from fitcore.solve.diagnosis.violation import Contradiction, least_violation
from fitcore.solve.labels import Labels
from fitcore.solve.run import Run

_MOST_RULES_SHOWN = 12
_MOST_ROWS_SHOWN = 50


@dataclass(frozen=True, slots=True)
class Choices:
    """A restriction that is not convex, such as whole values. No duals can speak for it."""

    feasible_point: Callable[[Form], Array | None]
    """A point that meets it and a form with no objective, or None if there is none."""
    wording: str
    rule: str | None = None
    """Its entry in a conflict, if the user can drop it as they would a rule."""


def feasible_point(run: Run, form: Form) -> Array | None:
    """A point that meets the constraints, whole values apart, or None if there is none."""
    book = Rulebook(form, None)
    found = _Inquiry(run, book, None).examine(np.ones(len(book.texts), bool))
    return None if isinstance(found, _Blame) else found


def require_feasible(run: Run, form: Form, labels: Labels, choices: Choices | None = None) -> Array:
    """A point that meets the constraints. Raises `InfeasibleError` if they cannot all hold."""
    book = Rulebook(form, labels)
    for restriction in dict.fromkeys((None, choices)):
        inquiry = _Inquiry(run, book, restriction)
        found = inquiry.examine(np.ones(len(book.texts), bool))
        if isinstance(found, _Blame):
            raise _error(*inquiry.conflict(found), restriction)
    assert not isinstance(found, _Blame)
    return found


@dataclass(slots=True)
class _Blame:
    rules: Mask
    rows: Indices
    """Among the rows that the rulebook holds."""
    is_irreducible: bool


@dataclass(slots=True)
class _Inquiry:
    run: Run
    book: Rulebook
    choices: Choices | None

    def examine(self, active: Mask) -> Array | _Blame:
        """A point that meets every row of the active rules, or those that are to blame."""
        while True:
            found = self._examine_rows(active[self.book.row_rules].nonzero()[0], active)
            if isinstance(found, _Blame) or not self.book.hold_broken_rows(found, active):
                return found

    def conflict(self, blame: _Blame) -> tuple[list[str], bool]:
        """The wording of each rule in a conflict, and whether it is known to be irreducible."""
        book = self.book
        rules, is_complete = blame.rules.nonzero()[0][1:].tolist(), True
        latest = book.row_rules[blame.rows], book.data_rows[blame.rows]

        def conflicts(rules: list[int]) -> bool:
            nonlocal latest
            found = self.examine(self._mask(rules))
            if isinstance(found, _Blame):
                latest = book.row_rules[found.rows], book.data_rows[found.rows]
            return isinstance(found, _Blame)

        if not blame.is_irreducible:
            rules, is_complete = pared(rules, conflicts)
        rows = self._needed_rows(self._mask(rules), *latest)
        return [_wording(book.texts[rule], book.places(rule, rows)) for rule in rules], is_complete

    def _needed_rows(self, active: Mask, rules: Indices, data_rows: Indices) -> Indices:
        """Of the blamed rows of data, as few as still contradict the rest of the active rules."""
        book, size = self.book, active.size
        over_data = book.data_rows >= 0
        is_blamed = np.isin(book.data_rows * size + book.row_rules, data_rows * size + rules)
        rest = (active[book.row_rules] & ~over_data).nonzero()[0]

        def conflicts(rows: list[int]) -> bool:
            return isinstance(self._examine_rows(np.array([*rest, *rows], np.intp), active), _Blame)

        suspects = (is_blamed & over_data & active[book.row_rules]).nonzero()[0]
        return np.array(pared(suspects.tolist(), conflicts)[0], np.intp)

    def _mask(self, rules: list[int]) -> Mask:
        active = np.zeros(len(self.book.texts), bool)
        active[[DEFINITION, *rules]] = True
        return active

    def _examine_rows(self, rows: Indices, active: Mask) -> Array | _Blame:
        book, form = self.book, self.book.form_of(rows, active)
        if self.choices is not None:
            x = self.choices.feasible_point(form)
            return _Blame(active, rows, is_irreducible=False) if x is None else x
        found = least_violation(self.run, form)
        if not isinstance(found, Contradiction):
            return found
        rows = rows[found.rows]
        owners = np.append(book.row_rules[rows], book.rules_of_bounds(form, found.bounds, active))
        rules = self._mask(owners.tolist())
        n_used = rows.size + int(found.bounds.sum())
        is_all_used = DEFINITION not in owners and book.n_elements(rules) == n_used
        return _Blame(rules, rows, found.is_minimal and is_all_used)


def _wording(text: str, data_rows: Indices) -> str:
    numbers = (np.unique(data_rows) + 1).tolist()
    if not numbers:
        return text
    shown = ", ".join(map(str, numbers[:_MOST_ROWS_SHOWN]))
    return f"{text} (row{'s' * (len(numbers) > 1)} {shown}{_more(len(numbers), _MOST_ROWS_SHOWN)})"


def _more(count: int, shown: int) -> str:
    return f" and {count - shown:,} more" if count > shown else ""


def _error(rules: list[str], is_irreducible: bool, choices: Choices | None) -> InfeasibleError:
    subject = "This rule cannot hold" if len(rules) == 1 else "These rules cannot all hold"
    listing = "; ".join(rules[:_MOST_RULES_SHOWN]) + _more(len(rules), _MOST_RULES_SHOWN)
    message = f"{subject}{f' {choices.wording}' if choices else ''}: {listing}."
    if not is_irreducible:
        message += " The search for a shorter list was cut short."
    elif len(rules) > 1:
        message += " Loosen or drop one of them."
    return InfeasibleError(message, [*rules, choices.rule] if choices and choices.rule else rules)
