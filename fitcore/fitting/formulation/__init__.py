"""From a dataset and options to the form that is solved."""

from fitcore.fitting.formulation.formulation import Formulation
from fitcore.fitting.formulation.target import Classes, classes_of
from fitcore.fitting.formulation.training import Training, training_rows

__all__ = ["Classes", "Formulation", "Training", "classes_of", "training_rows"]
