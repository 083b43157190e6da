"""From files, frames and arrays to a design matrix, and the encoding that repeats the step."""

from fitcore.data.conversion.tables import require_aligned
from fitcore.data.features.encoding import Dataset, Encoding, Term
from fitcore.data.preparation import prepare
from fitcore.data.table import Dropped, TableFile

__all__ = ["Dataset", "Dropped", "Encoding", "TableFile", "Term", "prepare", "require_aligned"]
