"""Control of the family-wise error rate over several tests."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def adjust_holm(
    p_values: Sequence[float], families: Sequence[str], weights: Sequence[float]
) -> np.ndarray:
    """Return p-values adjusted by a weighted Holm procedure over families of tests.

    At each step, the families that have unrejected tests divide the level equally, and those tests
    divide their family's part by ``weights``. The parts sum to the level, and none shrinks after a
    rejection, so the family-wise error is controlled under any dependence. NaN counts as 1.
    """
    p = np.nan_to_num(np.array(p_values, float), nan=1.0)
    names, indices = np.unique(np.array(families, str), return_inverse=True)
    remaining, adjusted, running_max = np.array(weights, float), np.ones(len(p)), 0.0
    while (active := np.flatnonzero(remaining)).size:
        totals = np.bincount(indices, remaining, len(names))
        scaled = p[active] * np.count_nonzero(totals) * totals[indices[active]] / remaining[active]
        running_max = max(running_max, scaled.min())
        index = active[scaled.argmin()]
        adjusted[index], remaining[index] = min(running_max, 1.0), 0
    return adjusted


def combine_simes(p_values: ArrayLike) -> float:
    """Return Simes's p-value for the hypothesis that all of the null hypotheses hold."""
    p = np.sort(np.nan_to_num(np.asarray(p_values, float), nan=1.0))
    return float(np.min(p * len(p) / np.arange(1, len(p) + 1)))


def extrapolate_rank_p(rank_p: float, observed: float, null: np.ndarray, alpha: float) -> float:
    """Return ``rank_p``, refined by Student's t if it is at its minimum and at most ``alpha``.

    With 19 surrogates the minimum is 0.05, which no correction for multiple tests would leave
    significant. A rank test that is not significant never becomes so.
    """
    n_nulls = len(null)
    if rank_p > min(alpha, 1.5 / (n_nulls + 1)):
        return rank_p
    error = max(null.std(ddof=1) * np.sqrt(1 + 1 / n_nulls), 1e-12)
    return min(rank_p, float(stats.t.sf((observed - null.mean()) / error, n_nulls - 1)))
