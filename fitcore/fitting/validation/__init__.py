"""Cross-validation of a path."""

from fitcore.fitting.validation.folds import Folds, make_folds
from fitcore.fitting.validation.scoring import CrossValidation, check_measure, cross_validate

__all__ = ["CrossValidation", "Folds", "check_measure", "cross_validate", "make_folds"]
