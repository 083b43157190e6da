"""`python -m fitcore_backends.native` compiles every kernel now, so that no later fit waits."""

import numpy as np
from scipy import sparse

from fitcore import fit

random = np.random.default_rng(0)
tall, wide = random.normal(size=(400, 20)), random.normal(size=(20, 400))
panel = sparse.kron(sparse.eye_array(300), np.ones((3, 1)), format="csr")
for table, intercept in (
    (tall, True),
    (wide, True),
    (sparse.csr_array(tall * (tall > 1.5)), True),
    (panel[:, 1:], True),
    (panel, False),
):
    for loss, l2 in (("absolute", float(table is wide)), ("squared", 1.0)):
        y = random.normal(size=table.shape[0])
        fit(table, y, loss=loss, l2=l2, intercept=intercept, backend="native", reduce=False)
