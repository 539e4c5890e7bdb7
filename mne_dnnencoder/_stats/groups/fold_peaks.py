"""Peak latencies of a cross-validated click response, with intervals over the stimulus."""

from collections.abc import Sequence

import mne
import numpy as np
import pandas as pd
from scipy import stats

from .peak_channels import select_peak_channels
from .peaks import Gauge, find_default_windows

_COLUMNS = ["peak", "latency", "ci_low", "ci_high"]


def measure_fold_peaks(fold_clicks: Sequence[mne.Evoked]) -> tuple[pd.DataFrame, list[str]]:
    """Return the default peaks' latencies in seconds, and the channels that were averaged.

    ``fold_clicks`` has the response of each fold's model, so the 95 % intervals come from a
    jackknife over stimulus time. A peak is omitted if its amplitude's interval includes 0.
    """
    info, times, n_folds = fold_clicks[0].info, fold_clicks[0].times, len(fold_clicks)
    data = np.array([click.data for click in fold_clicks])
    if (times > 0).sum() < 3:
        return pd.DataFrame(columns=_COLUMNS), []
    channels = select_peak_channels(data.mean(0)[:, times > 0], info)
    curves = data[:, [info["ch_names"].index(name) for name in channels]].mean(1)
    rows = []
    for name, window in find_default_windows(curves.mean(0), times).items():
        values = Gauge.of(window, curves.mean(0), times).measure(curves, times)
        latency, amplitude = values.mean(1)
        errors = np.sqrt(n_folds - 1) * values.std(1)
        latency_margin, amplitude_margin = stats.t.isf(0.025, n_folds - 1) * errors
        if np.isfinite(latency) and window.sign * amplitude > amplitude_margin:
            rows.append((name, latency, latency - latency_margin, latency + latency_margin))
    return pd.DataFrame(rows, columns=_COLUMNS), channels
