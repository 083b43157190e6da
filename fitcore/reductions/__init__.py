"""Rewrites of a form that take one pass, each with its way back."""
