"""Sparse logistic regression on all pairwise products of ten binary features.

Fits mean logistic loss + λ·Σ|coef| for 100 values of λ, and writes two figures to the current
folder: both errors against λ, and the size of each pair's coefficient at the best λ.

    python examples/pairwise_logistic.py [BACKEND]
"""

import sys

import numpy as np

import fitcore as fc

PENALTIES = np.logspace(-4, 0, 100)


def draw_data():
    """For training and for testing: the features, noisy labels, and labels without noise."""
    random = np.random.RandomState(1)
    theta = random.standard_normal(10)
    random.permutation(10)  # unused, but the published data were drawn after it

    def sample(rows):
        Z = random.binomial(1, 0.5, size=(rows, 10))
        noise = random.normal(0.0, 1.9, size=rows)
        return Z, np.sign(Z @ theta + noise), np.sign(Z @ theta)

    return sample(200), sample(100)


def fit_path(Z, labels, backend=None, penalties=PENALTIES):
    return fc.path(Z, labels, loss="logistic", pairs=True, l1=penalties, backend=backend)


def main(backend=None):
    (Z, labels, truth), (Z_test, _, truth_test) = draw_data()
    path = fit_path(Z, labels, backend)

    # Errors are counted against the labels without noise.
    train_error, test_error = path.error(Z, truth), path.error(Z_test, truth_test)
    best = test_error.argmin()
    print(f"Best penalty: number {best}, {path.l1[best]:.4f}")
    print(f"Test error {test_error[best]:.3f}, training error {train_error[best]:.3f}")
    print(f"{np.count_nonzero(path.coef[best])} of {path.coef.shape[1]} coefficients are not zero")

    path.plot("error", "pairwise_errors.png", train=(Z, truth), test=(Z_test, truth_test))
    path[best].plot("pairs", "pairwise_coefficients.png")
    print("Wrote pairwise_errors.png and pairwise_coefficients.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
