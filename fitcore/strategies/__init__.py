"""Loops that solve a form by solving smaller or simpler ones."""
