"""From an objective and constraints to the canonical form, and from its answer back."""
