"""`max_features` and `keep`: the best fit on a few of the features."""

from collections.abc import Sequence

import numpy as np

from fitcore.data import Encoding
from fitcore.errors import InputError
from fitcore.fitting.formulation import Formulation
from fitcore.form.arrays import Array
from fitcore.solve import Result, Settings, solve


def solve_best_subset(formulation: Formulation, settings: Settings) -> Result:
    from fitcore.solve.discrete.features import Features
    from fitcore.solve.discrete.subset import solve_subset

    options, form = formulation.options, formulation.form
    encoding, limit = formulation.training.dataset.encoding, options.max_features
    assert limit is not None
    kept = encoding.terms_named(options.keep, "keep")
    if len(kept) > limit:
        raise InputError(
            f"keep names {len(kept)} features, but max_features={limit} counts them too."
        )
    if limit >= len(encoding.terms):
        return solve(form, settings, formulation, formulation.start)
    group_of, first = np.full(form.n_variables, -1), int(encoding.intercept)
    optional = [term for index, term in enumerate(encoding.terms) if index not in kept]
    for group, (_, columns) in enumerate(optional):
        group_of[first + columns.start : first + columns.stop] = group
    features = Features(form, group_of, limit - len(kept))
    return solve_subset(features, settings, formulation, f"max_features={limit}")


def selected_features(encoding: Encoding, coef: Array, keep: Sequence[str]) -> tuple[str, ...]:
    """The features that were forced in or have a coefficient other than 0."""
    kept = encoding.terms_named(keep, "keep")
    return tuple(
        name
        for index, (name, columns) in enumerate(encoding.terms)
        if index in kept or coef[..., columns].any()
    )
