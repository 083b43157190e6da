"""The contestants. Each gives its answer as the intercept, if any, and then the coefficients."""
