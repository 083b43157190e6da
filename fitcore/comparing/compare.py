"""`compare`: one fit or problem, on several backends."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from numpy.typing import ArrayLike

from fitcore.fitting.options import Keywords

if TYPE_CHECKING:
    from fitcore.comparing.comparison import Comparison


def compare(
    X: object,
    y: object = None,
    *,
    backends: str | Iterable[str] | None = None,
    repeats: int | None = None,
    bare: bool | None = None,
    progress: bool | None = None,
    l1: ArrayLike | None = None,
    **keywords: Unpack[Keywords],
) -> "Comparison":
    """Solve one fit or `Problem` on several backends, each in its own process, and judge them.

    Args:
        X, y: As for `fit`, whose other keywords apply too; or a `Problem` alone.
        backends: Names such as "highs" or "cvxpy:SCS". The default is all that are installed.
        repeats: Timed calls after the first. The default is 5, or as many as fill half a second.
        time_limit: Seconds for any one call, after which its process is killed. The default is 60.
        bare: Whether to run each backend with `reduce=False` too. By default that is done for
            small problems only, and for at most 3 seconds a call.
        progress: Whether to count the backends on standard error; by default, on a terminal.
    """
    from fitcore.comparing.contest import Contest

    given = {**keywords} if l1 is None else {**keywords, "l1": l1}
    return Contest(X, y, given, backends, repeats, bare).run(progress)
