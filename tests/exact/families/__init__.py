"""The generators. Each turns a random state into one `Fit` or `Program`."""

import numpy as np

from tests.exact.families import columns, integers, linear, scales, subsets, wide

FAMILIES = {
    "integers": integers.case,
    "subsets": subsets.case,
    "columns": columns.case,
    "scales": scales.case,
    "wide": wide.case,
    "linear": linear.case,
}


def family_of(seed):
    return list(FAMILIES)[seed % len(FAMILIES)]


def case_of(seed, family=None):
    return FAMILIES[family or family_of(seed)](np.random.default_rng(seed))
