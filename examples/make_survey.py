"""Write survey.csv: wages sampled by district, with unequal weights and refusals to answer."""

import csv
from pathlib import Path

import numpy as np

DISTRICTS, PEOPLE = 120, 20
REGION_EFFECTS = {"north": 0.0, "south": -0.08, "west": 0.06}

random = np.random.default_rng(2025)
district = np.arange(DISTRICTS).repeat(PEOPLE)
rows = district.size
region = random.choice(list(REGION_EFFECTS), DISTRICTS)[district]
local = random.normal(size=(2, DISTRICTS))[:, district]
schooling = np.clip(np.round(13 + local[0] + random.normal(0, 2.2, rows)), 6, 20).astype(int)
experience = random.integers(0, 41, rows)
commute = random.integers(0, 30, rows)
weight = (1000 * random.lognormal(0, 0.5, rows)).round()

log_wage = (
    1.3
    + 0.085 * schooling
    + 0.012 * experience
    + 0.002 * commute
    + np.array([REGION_EFFECTS[name] for name in region])
    + 0.08 * local[1]
    + (0.02 * schooling - 0.04) * random.standard_t(5, rows)
)
wage = np.where(random.random(rows) < 0.04, "refused", np.exp(log_wage).round(2).astype(str))

columns = {
    "district": district + 101,
    "person_weight": weight.astype(int),
    "hourly_wage": wage,
    "school_years": schooling,
    "experience": experience,
    "commute_%": commute,
    "region": region,
}
with Path(__file__).with_name("survey.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
