"""Making a solver's answer exact, and checking it without trusting the solver."""
