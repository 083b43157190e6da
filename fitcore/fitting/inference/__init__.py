"""Standard errors, intervals and ranges of a fitted model, or the reason why there are none."""
