"""Encoded rows that are never all in memory."""

from dataclasses import dataclass, field

from fitcore.data.columns import Place
from fitcore.data.dataset import Dataset
from fitcore.form.partitions import Partitions


@dataclass(slots=True)
class PartitionedDataset(Dataset):
    """A dataset whose `matrix`, `target` and `columns` are absent: its rows are in `parts`."""

    parts: Partitions[Dataset] = field(kw_only=True)
    total_weight: float = field(kw_only=True)
    excerpt: Dataset = field(kw_only=True)
    """Some rows, which hold every label of the target or else its lowest and highest values."""
    locate_excerpt: Place = field(kw_only=True)
