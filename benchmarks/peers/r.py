"""R's packages, called on ready-made matrices through their fastest entry points."""

from typing import Any

from benchmarks.harness import Contestant, R, contestant
from benchmarks.problems import Data
from fitcore.form.arrays import Array

WITH_CONSTANT = "A <- cbind(1, X)"


def quantreg(name: str, data: Data, call: str, read: str, *, counts: bool = True) -> Contestant:
    """A call on the design A, which has a column of ones, and the target y."""
    return contestant(name, R(call, read, "quantreg", data._asdict(), WITH_CONSTANT), counts=counts)


def rq_fit(data: Data, quantile: float, method: str, *, counts: bool = True) -> Contestant:
    call = f"rq.fit.{'fnb' if method == 'fn' else method}(A, y, tau = {quantile})"
    return quantreg(method, data, call, "fit$coefficients", counts=counts)


def conquer(data: Data, quantile: float) -> Contestant:
    runner = R(f"conquer(X, y, tau = {quantile})", "fit$coeff", "conquer", data._asdict())
    return contestant("conquer", runner, counts=False)


def glmnet(data: Data, loss: str, l1: Array, more: str = "", **vectors: Any) -> R:
    """The path at every one of the falling penalties `l1`; cross-validated if given `folds`."""
    family = {"logistic": "binomial", "squared": "gaussian"}[loss]
    arguments = f'X, y, family = "{family}", lambda = l1, standardize = FALSE{more}'
    call, fitted = f"glmnet({arguments})", "fit"
    if "folds" in vectors:
        call, fitted = f"cv.glmnet({arguments}, foldid = folds)", "fit$glmnet.fit"
    values = {**data._asdict(), "l1": l1, **vectors}
    never_stop_early = "glmnet.control(fdev = 0, devmax = 1)"
    return R(call, f"as.matrix(coef({fitted}))", "glmnet", values, never_stop_early)


def leaps(data: Data, size: int) -> Contestant:
    names = "colnames(X) <- paste0('x', seq_len(ncol(X)))"
    read = (
        f"{{chosen <- coef(fit, {size}); "
        "replace(numeric(ncol(X) + 1), match(names(chosen), fit$xnames), chosen)}"
    )
    runner = R(f"regsubsets(X, y, nvmax = {size})", read, "leaps", data._asdict(), names)
    return contestant("R leaps", runner, counts=False)
