"""From a table, a loss and some rules to a fitted model."""
