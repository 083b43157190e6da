"""Variables, expressions and constraints, and their translation to the canonical form."""
