"""Decide between talkers by correlation, window by window."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .._numerics.correlation import correlation
from .._trials.trials import Trials

_SLACK_SECONDS = 0.032  # by which a trial may fall short of its last window
_FEWEST_SAMPLES = 3


def window_spans(seconds: float, window: float | None, step: float | None = None) -> np.ndarray:
    """Give each window's (start, stop) in seconds. None is the whole trial."""
    if window is None:
        return np.array([[0, seconds]])
    slack = _SLACK_SECONDS if window >= 3 else 1e-6
    starts = (step or window) * np.arange((seconds + slack - window) // (step or window) + 1)
    return np.c_[starts, starts + window]


def in_samples(spans: np.ndarray, sfreq: float, n_times: int) -> np.ndarray:
    """Round spans in seconds to samples within a trial."""
    return np.round(spans * sfreq).astype(int).clip(0, n_times)


def window_sums(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Sum the last axis over (start, stop) spans of samples, which may overlap."""
    padded = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    padded[..., :-1] = values
    return np.add.reduceat(padded, spans.ravel(), -1)[..., ::2] * (spans[:, 1] > spans[:, 0])


def window_correlations(
    eeg: np.ndarray,
    speech: np.ndarray,
    spans: np.ndarray,
    weights: np.ndarray | float = 1.0,
    common: np.ndarray | None = None,
) -> np.ndarray:
    """Correlate (..., n_talkers, n_components, n_times) in each window; average the components.

    NaN samples of ``eeg`` are left out. A window gets NaN if a signal is constant in it.

    ``common`` is the part of ``eeg`` that is predicted without attention. Its contribution to
    each talker's correlation is replaced by the mean contribution over the talkers, so that
    differences between talkers come from the residual ``eeg - common`` alone.
    """
    good = np.isfinite(eeg)
    a, b = np.where(good, eeg, 0).astype(float), speech * good.astype(float)
    sums = np.broadcast_arrays(*(window_sums(x, spans) for x in (good, a, b, a * a, b * b, a * b)))
    r = np.where(sums[0] >= _FEWEST_SAMPLES, correlation(np.array(sums)), np.nan)
    if common is not None:
        n, a_sum, b_sum, aa, bb, _ = sums
        covariance = n * window_sums(common * b, spans) - window_sums(common * good, spans) * b_sum
        variances = np.where(np.isnan(r), np.nan, (n * aa - a_sum**2) * (n * bb - b_sum**2))
        bias = covariance / np.sqrt(variances)
        r = r - bias + weighted_mean(bias, np.ones(1), axis=-3)[..., None, :, :]
    return weighted_mean(r, np.reshape(weights, (-1, 1)), axis=-2)


def weighted_mean(values: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    """Average the values that are not NaN; NaN if there are none."""
    weights = np.isfinite(values) * weights
    total = weights.sum(axis)
    return (np.nan_to_num(values) * weights).sum(axis) / np.where(total > 0, total, np.nan)


def winners(scores: np.ndarray) -> np.ndarray:
    """Mark the highest of (..., n_talkers, n_windows); NaN never wins."""
    best = np.fmax.reduce(scores, -2, keepdims=True)
    return np.isclose(scores, best, rtol=1e-12, atol=0)


def winners_names(scores: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Name each window's winner, or give None where there is not just one."""
    won = winners(scores)
    return np.array([*names, None], object)[np.where(won.sum(0) == 1, won.argmax(0), -1)]


def decision_table(scores: np.ndarray, names: Sequence[str], starts: np.ndarray) -> pd.DataFrame:
    """Tabulate one trial's scores, with the winner's name where there is just one."""
    return pd.DataFrame(
        {"start": starts, "attended": winners_names(scores, names)}
        | {f"r_{name}": row for name, row in zip(names, scores, strict=True)}
    )


def check_window(window: float | None, step: float | None, sfreq: float) -> None:
    """Refuse a window or step that is too short to mean anything."""
    if window is not None and not window * sfreq >= _FEWEST_SAMPLES:
        raise ValueError(f"A window must hold at least 3 samples, got {window} s.")
    if step is not None and (window is None or not 1 / sfreq <= step <= window):
        raise ValueError(
            f"step={step} needs a window in seconds, and must lie between one sample and "
            f"that window. Got window={window}."
        )


def check_windows(
    trials: Trials,
    windows: Sequence[float | None],
    step: float | None = None,
    *,
    rivals: bool = True,
) -> None:
    """Refuse decisions without a rival, or in windows that no trial holds."""
    if rivals and len(trials.streams) < 2:
        raise ValueError(
            f"Deciding needs two or more talkers, but there is only {trials.streams}. Add "
            "the other talker, or use evaluate_reconstruction."
        )
    longest = max(record.n_times for record in trials.records) / trials.sfreq
    for window in windows:
        check_window(window, step, trials.sfreq)
        if not len(window_spans(longest, window)):
            raise ValueError(
                f"A window of {window} s does not fit the longest trial, of {longest:.1f} s. "
                "Use a shorter window, or None for whole trials."
            )


def decide_attention(
    reconstruction: np.ndarray,
    candidates: Mapping[str, np.ndarray],
    sfreq: float,
    *,
    window: float | None = None,
    step: float | None = None,
) -> pd.DataFrame:
    """Decide who is attended from a reconstruction that you already have.

    The talker who correlates best with it wins each window.

    Parameters
    ----------
    reconstruction : array, shape (n_times,) or (n_bands, n_times)
        NaN samples are left out.
    candidates : dict of array
        Two or more talkers' references, each of the same shape. They are not filtered.
    sfreq : float
        The rate in Hz.
    window : float | None
        The length of a window in seconds; by default all the data.
    step : float | None
        Seconds from one window to the next; by default they do not overlap.

    Returns
    -------
    table : DataFrame
        Each window's ``start`` in seconds, the name of the ``attended`` talker, and
        ``r_<name>`` for each. ``attended`` is missing in a tie, and where most of a
        window is NaN.

    See Also
    --------
    AttentionDecoder : Reconstruct speech from EEG.

    Examples
    --------
    >>> anna, ben, noise = np.random.default_rng(0).normal(size=(3, 640))
    >>> talkers = {"anna": anna, "ben": ben}
    >>> list(dnn.decide_attention(ben + noise, talkers, 64, window=5)["attended"])
    ['ben', 'ben']
    """
    signals = [np.atleast_2d(np.asarray(x, float)) for x in (reconstruction, *candidates.values())]
    if len(candidates) < 2 or len({signal.shape for signal in signals}) > 1:
        raise ValueError(
            "Deciding needs two or more candidates of the reconstruction's shape, got "
            f"{[signal.shape for signal in signals[1:]]} for {signals[0].shape}."
        )
    check_window(window, step, sfreq)
    n_times = signals[0].shape[1]
    spans = in_samples(window_spans(n_times / sfreq, window, step), sfreq, n_times)
    r = window_correlations(signals[0], np.array(signals[1:]), spans)
    r[:, 2 * window_sums(np.isfinite(signals[0]).any(0), spans) < np.diff(spans)[:, 0]] = np.nan
    return decision_table(r, list(candidates), spans[:, 0] / sfreq)
