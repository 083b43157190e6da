"""From a file as users save it to a table."""
