"""The mean of cross-validated scores, with the error that shared models and speech imply."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

# Fewer listeners give the between-listener variance at most 3 degrees of freedom.
MIN_RANDOM_LISTENERS = 5


class MeanEstimate(NamedTuple):
    """A mean over listeners, its standard error, and the random effects in that error."""

    mean: float
    error: float
    df: float
    unit: Literal["listeners and stimulus", "stimulus", "listeners"]

    @property
    def half_width(self) -> float:
        """Half the 95 % confidence interval; NaN if the error is not estimable."""
        return float(self.error * stats.t.isf(0.025, self.df))

    @property
    def p_two_sided(self) -> float:
        """The two-sided p-value for a mean other than 0; 1 if the error is not estimable."""
        if not np.isfinite(self.error):
            return 1.0
        if self.error == 0:
            return float(self.mean == 0)
        return float(2 * stats.t.sf(abs(self.mean) / self.error, self.df))

    @property
    def p_positive(self) -> float:
        """The two-sided p-value if the mean is positive, and otherwise 1.

        Without an effect, cross-validated scores are skewed to the right, so a one-sided t-test
        exceeds its level.
        """
        return self.p_two_sided if self.mean > 0 else 1.0


def tabulate_folds(scores: pd.DataFrame, model: str) -> pd.DataFrame:
    """Return a model's held-out r, averaged over channels, by listener (rows) and fold."""
    rows = scores[scores["model"] == model]
    return rows.groupby(["subject", "fold"])["r"].mean().unstack()


def estimate_mean(table: pd.DataFrame) -> MeanEstimate:
    """Estimate the mean of a table of listeners (rows) and folds, with NaN in missing cells.

    With fewer than `MIN_RANDOM_LISTENERS` rows, listeners are fixed effects: the error comes from
    the folds, and the estimate generalises to other speech but not to other listeners.
    """
    table = table.dropna(how="all").dropna(how="all", axis=1).astype(float)
    (n_listeners, n_folds), counts = table.shape, table.count(axis=1)
    mean = float(table.mean(axis=1).mean())
    if not n_listeners or (n_listeners == 1 and n_folds == 1):
        return MeanEstimate(mean, np.nan, 1, "stimulus")
    if n_listeners >= MIN_RANDOM_LISTENERS or counts.min() < 2 <= n_listeners:
        unit: Literal["listeners and stimulus", "listeners"] = (
            "listeners and stimulus" if _count_df(table).min() >= 1 else "listeners"
        )
        return MeanEstimate(mean, *compute_crossed_error(table), unit)
    # Cluster-robust variance over folds; for a full table it is var(fold means) / n_folds.
    residuals = table.sub(table.mean(axis=1), axis=0).div(np.sqrt(counts * (counts - 1)), axis=0)
    variance = np.square(residuals.sum() / n_listeners).sum()
    # Folds share training data. Nadeau and Bengio (2003): 1 + n_folds * n_test / n_train.
    variance *= 1 + n_folds / (n_folds - 1)
    return MeanEstimate(mean, float(np.sqrt(variance)), n_folds - 1, "stimulus")


def compute_crossed_error(table: pd.DataFrame) -> tuple[float, float]:
    """Return the standard error of the mean over listeners (rows) and folds, and its df.

    Both are random effects, and the degrees of freedom are Satterthwaite's.
    """
    n_listeners, n_folds = table.shape
    centred, df = table.sub(table.mean(axis=1), axis=0), _count_df(table)
    listeners = table.mean(axis=1).var() / n_listeners
    if df.min() < 1:  # each listener was tested in one fold only
        return np.sqrt(listeners), df[0]
    # Both variances include the residual variance, which must count only once.
    residual = ((centred - centred.mean()) ** 2).sum().sum() / df[2] / table.count().sum()
    folds = centred.mean().var() / n_folds
    parts = np.array([listeners, folds, -min(residual, folds, listeners)])
    return np.sqrt(parts.sum()), parts.sum() ** 2 / (np.sum(parts**2 / df) or 1) or df[0]


def _count_df(table: pd.DataFrame) -> np.ndarray:
    """Return the degrees of freedom of listeners, folds and the residual."""
    n_listeners, n_folds = table.shape
    n_cells = table.count().sum()
    return np.array([n_listeners - 1, n_folds - 1, n_cells - n_listeners - n_folds + 1])
