"""What the bootstrap and cross-validation share: groups of rows, and workers for the refits."""
