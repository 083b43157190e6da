"""Tell benign tumours from malignant ones with a linear program, on four solvers.

The function is fitted to +1 for benign and −1 for malignant by least absolute error, on the first
350 biopsies, and tested on the rest. The program is spelt as textbooks spell it, with one error
variable a row.

    python examples/tumour_classifier.py               # tumours.csv, beside this file
    python examples/tumour_classifier.py cancer1.dt    # the published data, from PROBEN1
"""

import sys
from pathlib import Path

import numpy as np

import fitcore as fc
from fitcore.data import prepare

BACKENDS = ("pulp", "scip", "highs", "cvxpy")
TRAINING_ROWS = 350


def read_biopsies(path):
    """The nine scores of each biopsy, its sign, and the scores' names."""
    table = fc.read_table(path)
    rows = prepare(table, table.target or "class")
    is_benign = rows.target == (table.positive or "benign")
    return rows.matrix, np.where(is_benign, 1.0, -1.0), rows.encoding.feature_names


def fit_classifier(X, y, backend):
    """The offset and the coefficients of least absolute error, and that error."""
    coef = fc.Variable(X.shape[1], name="coef")
    offset = fc.Variable(name="offset")
    error = fc.Variable(len(y), name="error")
    residual = y - (X @ coef + offset)

    solution = fc.Problem(error.sum(), [abs(residual) <= error]).solve(backend=backend)
    return solution[offset], solution[coef], solution.objective


def accuracy(is_right):
    return f"{is_right.sum()}/{is_right.size} = {is_right.mean():.2%}"


def main(path=Path(__file__).with_name("tumours.csv")):  # noqa: B008
    X, y, names = read_biopsies(path)
    for backend in BACKENDS:
        offset, coef, error = fit_classifier(X[:TRAINING_ROWS], y[:TRAINING_ROWS], backend)
        is_right = (X @ coef + offset >= 0) == (y > 0)
        terms = (f"{value:+.6f} {name}" for value, name in zip(coef, names, strict=True))
        print(f"{backend}: total absolute error {error:.9f}")
        print(f"  f = {offset:.6f}", *terms)
        print(f"  training {accuracy(is_right[:TRAINING_ROWS])}")
        print(f"  test     {accuracy(is_right[TRAINING_ROWS:])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
