"""Standard errors, intervals and ranges of a fitted model, or the reason why there are none."""

from fitcore.errors import InputError

MOST_PARAMETERS = 5000
NOISE_IN_A_DIRECTION = 1e-7
"""A smaller share of the terms of a direction that moves no row is rounding."""
NO_ERRORS = "There are no errors for"
"""How a note starts that names such coefficients."""


class Unavailable(InputError):
    """What was asked for is not valid for this fit. A summary shows the reason and goes on."""
