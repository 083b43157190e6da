"""`python -m fitcore_backends.native` compiles every kernel now, so that no later fit waits."""

import numpy as np
from scipy import sparse

from fitcore import fit

for table in (np.eye(200), sparse.eye_array(200, format="csr")):
    for loss in ("absolute", "squared"):
        fit(table, np.arange(200.0), loss=loss, l2=1.0, backend="native")
