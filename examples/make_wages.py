"""Write wages.csv: hourly wages whose spread grows with education and whose tails are heavy."""

import csv
from pathlib import Path

import numpy as np

ROWS = 2000
REGION_EFFECTS = {"midwest": 0.0, "northeast": 0.10, "south": -0.08, "west": 0.06}
SECTOR_EFFECTS = {"construction": 0.0, "manufacturing": 0.04, "public": -0.03, "services": -0.10}

random = np.random.default_rng(2024)
education = np.clip(np.round(random.normal(13.5, 2.5, ROWS)), 6, 20).astype(int)
experience = random.integers(0, 41, ROWS)
region = random.choice(list(REGION_EFFECTS), ROWS)
sector = random.choice(list(SECTOR_EFFECTS), ROWS, p=[0.12, 0.23, 0.20, 0.45])
union = random.random(ROWS) < 0.18

log_wage = (
    1.3
    + 0.085 * education
    + 0.04 * experience
    - 0.0007 * experience**2
    + 0.14 * union
    + np.array([REGION_EFFECTS[name] for name in region])
    + np.array([SECTOR_EFFECTS[name] for name in sector])
    + (0.02 + 0.016 * education) * random.standard_t(5, ROWS)
)
wage = np.exp(log_wage).round(2)

with Path(__file__).with_name("wages.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["wage", "education", "experience", "region", "sector", "union"])
    membership = np.where(union, "yes", "no")
    writer.writerows(zip(wage, education, experience, region, sector, membership, strict=True))
