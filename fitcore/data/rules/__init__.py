"""From rules, as text or as a function, to constraints on the coefficients of a fit."""
