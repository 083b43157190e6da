"""Which coefficients the rows leave open, and which of those to hold at 0."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from fitcore.fitting.formulation import Formulation
from fitcore.fitting.training import Training
from fitcore.form.arrays import Array, Indices
from fitcore.solve.result import Result

_LEAST_TERM = 1e-11
"""Of a combination of columns that vanishes, a smaller share than this is rounding."""
_NOISE_MARGIN = 10.0
_LEAST_PIVOT = 1e-6
_MOST_COLUMNS = 3000


def null_directions(training: Training, redundant: Indices) -> tuple[Array, bool]:
    """For each redundant column, a direction that moves it by 1 and moves no row.

    They are the columns of an array. With it comes whether they hold to double precision.
    """
    design = training.design
    width = design.effect_columns.start
    directions = np.zeros((width, redundant.size))
    directions[redundant, np.arange(redundant.size)] = 1.0
    if redundant.size in (0, width):
        return directions, True
    # Each R has the Gram matrix of its rows, and so stands for them.
    roots = training.parts.scan(
        lambda p: (p.design.within().root if design.effects else p.design.root()).rows
    )
    rows = np.vstack(roots)
    kept = np.delete(np.arange(width), redundant)
    basis, triangle = np.linalg.qr(rows[:, kept])
    inverse, is_singular = lapack.dtrtri(triangle) if len(rows) >= kept.size else (triangle, True)
    if is_singular:  # a rule or a penalty holds other columns that repeat
        return directions, False
    directions[kept] = -inverse @ (basis.T @ rows[:, redundant])
    left = np.linalg.norm(rows @ directions, axis=0)
    rounding = _LEAST_TERM * np.linalg.norm(rows, axis=0) @ np.abs(directions)
    # Without a column, so much more of the redundant one would be left.
    needs = np.abs(directions[kept]) / np.linalg.norm(inverse, axis=1)[:, None]
    directions[kept] *= needs > np.maximum(_NOISE_MARGIN * left, rounding)
    return directions, bool((left <= rounding).all())


def blaming_what_categories_absorb(level: Formulation, results: list[Result]) -> list[Result]:
    """The same fits, with a category's levels kept in place of the columns that they explain.

    A solver holds the later of two columns at 0. But if schooling never varies within a person, it
    is schooling that has no coefficient of its own, and not the last person.
    """
    training, redundant = level.training, results[0].redundant
    if not redundant.size or training.design.width > _MOST_COLUMNS or training.design.effects:
        return results
    encoding = training.dataset.encoding
    n_levels = np.zeros(training.design.width)
    for term, _ in encoding.categories:
        n_levels[np.add(term.indices, encoding.intercept)] = len(term.indices)
    if not n_levels[redundant].any():
        return results
    directions, is_exact = null_directions(training, redundant)
    moved = np.flatnonzero(directions.any(axis=1))
    if not (is_exact and level.unruled_variables(results[0].form)[moved].all()):
        return results
    n_levels[: int(encoding.intercept)] = np.inf
    held, directions = _pivoted(directions, moved[np.lexsort((-moved, n_levels[moved]))])
    if held.size < redundant.size:
        return results

    def shifted(result: Result) -> Result:
        x = result.x.copy()
        x[: len(directions)] -= directions @ x[held]
        x[held] = 0.0
        checked = replace(result.checked, point=replace(result.checked.point, x=x))
        return replace(result, checked=checked, redundant=np.sort(held))

    return list(map(shifted, results))


def _pivoted(directions: Array, order: Indices) -> tuple[Indices, Array]:
    """The first variables in `order` that can be held, and a direction that moves each alone."""
    directions, sizes = directions.copy(), np.abs(directions).max(axis=1)
    held: list[int] = []
    for variable in order.tolist():
        done, left = len(held), np.abs(directions[variable, len(held) :])
        if left.max(initial=0.0) > _LEAST_PIVOT * sizes[variable]:
            best = done + int(left.argmax())
            pivot = directions[:, best] / directions[variable, best]
            directions[:, best] = directions[:, done]
            directions -= np.outer(pivot, directions[variable])
            directions[:, done] = pivot
            held.append(variable)
    return np.array(held, np.intp), directions
