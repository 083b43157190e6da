"""A fitted model as something to read, paste or export."""

from fitcore.fitting.summary.summary import Summary, summarise

__all__ = ["Summary", "summarise"]
