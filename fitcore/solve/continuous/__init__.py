"""A form without integers: its certified optimum, why it has none, or the best point in time."""
