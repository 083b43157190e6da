"""Drawings of plain arrays. Importing a module of this package imports matplotlib."""
