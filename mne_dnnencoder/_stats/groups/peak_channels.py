"""The channels on which peaks are measured, and each listener's mean over them."""

import mne
import numpy as np

from ..._trials.channels import has_position

_FRONTO_CENTRAL_NAMES = ("fz", "f1", "f2", "fcz", "fc1", "fc2", "cz", "c1", "c2")
_PERIOCULAR_PREFIXES = ("fp", "af", "eog", "heog", "veog")
# In head coordinates. FCz lies 23 degrees in front of the vertex, seen from the head's centre.
_HEAD_CENTRE = np.array([0.0, 0.0, 0.04])
_FCZ_DIRECTION = np.array([0.0, np.sin(np.radians(23)), np.cos(np.radians(23))])
_MAX_FCZ_ANGLE = np.radians(30)
_MIN_RELATIVE_LOADING = 0.7


def select_peak_channels(mean: np.ndarray, info: mne.Info) -> list[str]:
    """Return the default peak channels for a grand mean of shape (n_channels, n_lags).

    For scalp EEG they are the fronto-central channels, where auditory responses peak. That choice
    ignores the data, whose main topography may be ocular. Sensors that do not cover the region
    get the strongest pole of the main topography of the first channel type.
    """
    names, types = np.array(info["ch_names"]), np.array(info.get_channel_types())
    is_active = mean.any(1)  # False for reference electrodes and sensors
    is_fronto_central = _mark_fronto_central(info) & np.isin(types, ("eeg", "csd")) & is_active
    if is_fronto_central.any():
        return list(names[is_fronto_central].tolist())
    is_candidate = types == types[is_active.argmax()]
    is_periocular = np.array([name.lower().startswith(_PERIOCULAR_PREFIXES) for name in names])
    if (is_candidate & ~is_periocular).any():
        is_candidate &= ~is_periocular
    loadings = np.linalg.svd(mean[is_candidate], full_matrices=False)[0][:, 0]
    loadings /= loadings[np.abs(loadings).argmax()]
    return list(names[is_candidate][loadings >= _MIN_RELATIVE_LOADING].tolist())


def _mark_fronto_central(info: mne.Info) -> np.ndarray:
    """Mark the channels around FCz: by 10-10 name, or by position on caps with other names."""
    names = np.char.lower(info["ch_names"])
    # Caps that number their electrodes also have a "C1" or an "F2", elsewhere on the head.
    if np.isin(names, ("fz", "fcz")).any() or not has_position(info).any():
        is_ten_ten = np.isin(names, ("fz", "fcz", "cz")).any()
        return np.isin(names, _FRONTO_CENTRAL_NAMES) & is_ten_ten
    offsets = np.array([channel["loc"][:3] for channel in info["chs"]]) - _HEAD_CENTRE
    min_projections = np.cos(_MAX_FCZ_ANGLE) * np.linalg.norm(offsets, axis=1)
    return np.asarray(has_position(info) & (offsets @ _FCZ_DIRECTION >= min_projections))


def average_good_channels(responses: np.ndarray) -> np.ndarray:
    """Average (n_listeners, ..., n_channels, n_lags) over channels, where bad ones are NaN.

    A listener who lacks some channels gets the mean over all listeners and channels, plus their
    own mean deviation on the others. Lacking a weak channel then does not enlarge their response.
    """
    channel_means = average_finite(responses, 0)
    deviations = average_finite(responses - channel_means, -2)
    return np.asarray(average_finite(channel_means, -2) + deviations)


def average_finite(values: np.ndarray, axis: int) -> np.ndarray:
    """Return ``np.nanmean`` over ``axis``, without its warning where all values are NaN."""
    counts = np.isfinite(values).sum(axis)
    return np.asarray(np.nansum(values, axis) / np.where(counts > 0, counts, np.nan))
