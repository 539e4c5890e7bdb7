"""Mean scores with their intervals, and the sentences that define them."""

import numpy as np
import pandas as pd

from .._messages import counted
from .._stats.mean_score import MIN_RANDOM_LISTENERS, MeanEstimate, estimate_mean
from .words import name_model

HELD_OUT_R = (
    "Held-out r is Pearson's correlation between the predicted and the recorded single-trial data, "
    "computed for each listener, fold and channel, and averaged over channels, folds and listeners."
)
SIMES_METHOD = "The listeners' p-values were combined into one test (Simes, 1986)."
_INFERENCE = {
    "listeners and stimulus": "with listeners and folds as crossed random effects and "
    "Satterthwaite's degrees of freedom",
    "listeners": "over listeners",
    "stimulus": "over folds, with the variance corrected for their overlapping training data "
    "(Nadeau and Bengio, 2003), so they generalise to other speech but not to other listeners",
}


def describe_inference(estimate: MeanEstimate) -> str:
    """Return the methods sentence for the interval and test of ``estimate``."""
    inference = _INFERENCE[estimate.unit]
    return f"Intervals and two-sided tests of held-out r used Student's t {inference}."


def format_estimate(estimate: MeanEstimate, digits: int = 3, unit: str = "") -> str:
    """Format a mean, with its 95 % interval if that is estimable."""
    mean, half_width = estimate.mean, estimate.half_width
    text = f"{mean:z.{digits}f}{unit}"
    if not np.isfinite(half_width):
        return text
    return f"{text} (95 % CI {mean - half_width:z.{digits}f} to {mean + half_width:z.{digits}f})"


def format_missing_gain(name: str, baseline: str, difference: MeanEstimate) -> str:
    """Return the sentence for an encoder whose gain over ``baseline`` is not significant."""
    if difference.mean + difference.half_width < 0:
        return f"There was no gain of {name_model(name)} over {baseline}."
    return f"These data cannot tell whether {name_model(name)} predicts better than {baseline}."


def format_listener_mean(values: pd.Series, digits: int = 3) -> str:
    """Format the mean of one value per listener, with an interval if there are enough of them."""
    if values.count() >= MIN_RANDOM_LISTENERS:
        return format_estimate(estimate_mean(values.to_frame()), digits)
    count = counted(int(values.count()), "listener")
    return f"{values.mean():z.{digits}f} ({count}, too few for an interval)"


def format_listener_count(p_values: pd.Series) -> str:
    """Return a sentence that counts the listeners with p < 0.05, or "" for one listener."""
    if len(p_values) < 2:
        return ""
    count = int((p_values < 0.05).sum())
    return f" Individually, {count} of {len(p_values)} listeners had an uncorrected p < 0.05."
