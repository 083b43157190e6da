"""Searches over discrete choices: whole values, and which features a fit may use."""
