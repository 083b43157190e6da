"""Standard errors and confidence intervals, or the reason why there are none."""

from fitcore.fitting.inference.inference import Inference
from fitcore.fitting.inference.methods import METHODS, InferenceKeywords, infer
from fitcore.fitting.inference.sample import Unavailable

__all__ = ["METHODS", "Inference", "InferenceKeywords", "Unavailable", "infer"]
