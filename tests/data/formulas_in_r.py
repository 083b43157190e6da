"""Generated formulas, and what R makes of them.

`python -m tests.data.formulas_in_r` renews formulas_in_r.json. With a seed and a count, as in
`python -m tests.data.formulas_in_r 1 2000`, it compares that many others with R. Both need Rscript.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from fitcore.data import prepare
from fitcore.errors import InputError

RECORD = Path(__file__).with_suffix(".json")
ROWS, RECORDED = 240, 200
COLUMNS = ["a", "b", "c", "f", "g", "t", "u"]
CALLS = [
    *("log(a)", "I(a^2)", "I(a * c)", "I(b > 3)", "I(t)", "I(u + 0)", "factor(k)", "factor(u)"),
    *("scale(c)", "poly(b, 2)", "poly(c, 2, raw = TRUE)", "ns(b)", "ns(c, df = 3)"),
    *("bs(a, df = 4)", "bs(b, knots = c(2, 4), degree = 1)"),
]
KNOWN_TRAPS = [
    *("0 + t", "t + a:t", "f:t", "a:I(b > 3)", "(0 + a) + b", ". + offset(log(a))", "ns(a)"),
    *("0 + t + f", "a:b + a:t", "0 + t:u", "(1 + a) * f", "a - (0 + b) + b", "a + -1", "0 + ."),
]
# The fit is summed up by its rank and by two weighted sums of its fitted values.
R_PROGRAM = """
library(splines)
files <- commandArgs(TRUE)
d <- read.csv(files[1])
probes <- cbind(sin(seq_len(nrow(d))), cos(seq_len(nrow(d))^2))
for (formula in readLines(files[2])) {
  fit <- lm(as.formula(formula), d)
  cat(fit$rank, sprintf("%.6f", fitted(fit) %*% probes), "\\n")
}
"""


def table():
    draw = random.Random(0).random  # the one stream that Python promises to keep

    def numbers(low, high):
        return [round(low + (high - low) * draw(), 4) for _ in range(ROWS)]

    def levels(values):
        return [values[int(draw() * len(values))] for _ in range(ROWS)]

    columns = {"y": numbers(-5, 5), "a": numbers(0.5, 4), "b": numbers(0, 6), "c": numbers(-2, 2)}
    columns |= {"f": levels("pqr"), "g": levels("vw"), "k": levels([1, 2, 3])}
    return columns | {"t": levels([False, True]), "u": levels([False, True])}


def generated(rng):
    factors = rng.sample(COLUMNS, rng.randint(2, 4)) + rng.sample(CALLS, rng.randint(0, 2))

    def term():
        a, b, c = rng.sample(factors * 2 if len(factors) < 3 else factors, 3)
        return rng.choice(
            [a] * 6
            + [f"{a}:{b}", f"{a} * {b}"] * 3
            + [f"{a}:{b}:{c}", f"{a} * {b} * {c}", f"{a} * {b}:{c}", f"({a} + {b} + {c})^2"]
            + [f"({a} + {b}):{c}", f"{a} * ({b} + {c})", f"{a} * {b} - {a}", f"({a} * {b} - {b})"]
            + [f"({rng.choice('01')} + {a})", f"({rng.choice('01')} + {a}) * {b}"]
        )

    terms = " + ".join(term() for _ in range(rng.randint(1, 3)))
    start = rng.choice([""] * 8 + ["0 + ", "0 + ", "-1 + ", "1 + ", ". + "])
    return f"y ~ {start}{terms}" + rng.choice([""] * 9 + [" - 1", " + 0", " + offset(log(a))"])


def answer_of_fitcore(formula, columns):
    data = prepare(columns, formula)
    design = np.column_stack([np.ones((ROWS, int(data.intercept))), data.matrix])
    design /= np.linalg.norm(design, axis=0).clip(1e-300)
    offset = data.columns.get("offset", 0.0)
    coef, _, rank, _ = np.linalg.lstsq(design, data.target - offset, rcond=1e-11)
    row = np.arange(1.0, ROWS + 1)
    return [rank, *np.array([np.sin(row), np.cos(row**2)]) @ (design @ coef + offset)]


def answers_of_r(formulas, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        program, data, lines = (Path(folder, name) for name in ("fit.R", "data.csv", "formulas"))
        program.write_text(R_PROGRAM)
        data.write_text(text.replace("True", "TRUE").replace("False", "FALSE"))
        lines.write_text("\n".join(formulas) + "\n")
        printed = subprocess.check_output(["Rscript", program, data, lines], text=True)
    return [[json.loads(word) for word in line.split()] for line in printed.splitlines()]


def accepted(formulas, seed, count, columns):
    """These formulas and generated ones, up to `count` that fitcore takes, with its answers."""
    rng, answers, refused = random.Random(seed), {}, 0
    while len(answers) < count:
        formula = formulas.pop(0) if formulas else generated(rng)
        try:
            answers[formula] = answer_of_fitcore(formula, columns)
        except InputError:
            refused += 1
    print(f"{refused} formulas were refused on the way to {count}.")
    return answers


def main(seed=None, count=RECORDED):
    columns = table()
    traps = [f"y ~ {terms}" for terms in KNOWN_TRAPS] if seed is None else []
    ours = accepted(traps, seed or 0, count + len(traps), columns)
    theirs = dict(zip(ours, answers_of_r(ours, columns), strict=True))
    for formula in ours:
        if not np.allclose(ours[formula], theirs[formula], rtol=0, atol=1e-5):
            print(formula, "gives", ours[formula], "but in R", theirs[formula])
    if seed is None:
        lines = [f"{json.dumps(formula)}: {answer}" for formula, answer in theirs.items()]
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
