"""Fit models by optimisation: describe a fit once, solve it on any backend, get a certificate."""
