"""Filter and resample one trial, without crossing its BAD spans and joins."""

from dataclasses import replace
from typing import Literal

import numpy as np

from .._numerics.signals import band_pass, resample, true_runs
from .trial import Trial


def check_band(l_freq: float | None, h_freq: float | None, sfreq: float) -> None:
    """Refuse a pass band that is empty or reaches past Nyquist."""
    edges = [0.0, *(edge for edge in (l_freq, h_freq) if edge is not None), sfreq / 2]
    if not (np.diff(edges) > 0).all():
        raise ValueError(
            f"l_freq={l_freq} and h_freq={h_freq} must ascend between 0 and "
            f"{sfreq / 2:g} Hz, half the sampling rate. None leaves an edge out."
        )


def at_rate(record: Trial, sfreq: float) -> Trial:
    """Move a trial's length, BAD spans and joins to another rate."""
    ratio = sfreq / record.recording.info["sfreq"]
    n_times = max(round(record.n_times * ratio), 1)
    spans = record.bad_spans * ratio
    spans = np.c_[np.floor(spans[:, 0]), np.ceil(spans[:, 1])].astype(int)
    joins = {round(join * ratio) for join in record.joins} - {0, n_times}
    return replace(
        record, n_times=n_times, bad_spans=spans.clip(0, n_times), joins=(*sorted(joins),)
    )


def filter_eeg(
    data: np.ndarray,
    record: Trial,
    l_freq: float | None,
    h_freq: float | None,
    sfreq: float,
    reflect_type: Literal["odd", "even"] = "odd",
) -> np.ndarray:
    """Filter each good run of a trial by itself, then resample; gives float32."""
    old_sfreq = record.recording.info["sfreq"]
    n_times = at_rate(record, sfreq).n_times
    result = np.empty((len(data), n_times), np.float32)
    runs, gaps = record.good_runs(), true_runs(~record.good())
    # A few channels at a time stay in the processor's cache, however long the trial.
    step = max(2**18 // record.n_times, 1)
    for first in range(0, len(data), step):
        rows = data[first : first + step]
        filtered = np.zeros(rows.shape, np.float32)
        for start, stop in runs:
            run = rows[:, start:stop]
            if l_freq is not None:
                run = np.subtract(run, run[:, :1], out=filtered[:, start:stop])
            filtered[:, start:stop] = band_pass(run, old_sfreq, l_freq, h_freq, reflect_type)
        for start, stop in gaps:  # a step to zero would ring into the good samples
            left = filtered[:, start - 1 if start else min(stop, record.n_times - 1)]
            right = filtered[:, stop] if stop < record.n_times else left
            filtered[:, start:stop] = np.linspace(left, right, stop - start, axis=1)
        result[first : first + step] = resample(filtered, old_sfreq, sfreq, n_times)
    return result
