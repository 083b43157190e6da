"""Published answers that several tests check."""

# The intercept and coefficients of least absolute error on the first 350 rows of cancer1.dt.
CANCER1 = [
    1.4072882449702786,
    -0.14014055927954652,
    -0.6239513714263405,
    -0.2672768177425888,
    0.06710775384113116,
    -0.2830021610280843,
    -1.0355594670918404,
    -0.22774451038152174,
    -0.6987124367766361,
    -0.07257508984865944,
]
