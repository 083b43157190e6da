"""From arrays, lists, series and frames in memory to columns and tables."""
