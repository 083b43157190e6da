"""A model as the object that `--json` prints."""

from dataclasses import asdict

from fitcore.fitting.model import Model

UNPROVED = 4
"""The exit status when a limit left a feasible point short of its proof."""


def exit_status(status: str) -> int:
    return UNPROVED if status == "time_limit" else 0


def model_json(model: Model) -> dict[str, object]:
    """With a list of quantiles, the intercept and each coefficient are lists in their order."""
    return {
        "status": model.status,
        "backend": model.backend,
        "loss": model.options.loss,
        "quantile": model.options.quantile,
        "target": model.encoding.target_name,
        "classes": model.classes and model.classes._asdict(),
        "objective": model.objective,
        "gap": model.gap,
        "intercept": model.intercept,
        "coefficients": dict(zip(model.feature_names, model.coef.T.tolist(), strict=True)),
        "rules": [asdict(rule) for rule in model.rules],
        "train": model.train and asdict(model.train),
        "test": model.test and asdict(model.test),
        "certificate": asdict(model.certificate) | {"passed": model.certificate.passed},
        "route": asdict(model.route),
    }
