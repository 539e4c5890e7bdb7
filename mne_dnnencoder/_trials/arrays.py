"""Recordings and streams from bare arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import mne
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from .._numerics.signals import true_runs
from .alignment import naming

_MAX_LOST_FRACTION = 0.2  # of a trial; a channel whose gaps would cost more is marked bad
_GAP_COST_SECONDS = 0.6  # the default lags, which cannot cross a gap


def unpack_arrays(
    eeg: Any,
    stimuli: Any,
    sfreq: float,
    ch_names: Sequence[str] | None,
) -> tuple[list[mne.io.RawArray], list[Any]]:
    """Give a Raw and a dict of streams for each trial."""
    if not 0 < sfreq < np.inf:
        raise ValueError(f"sfreq must be a positive rate in Hz, got {sfreq!r}.")
    if not (isinstance(eeg, list | tuple) or np.ndim(eeg)) or not len(eeg):
        raise ValueError("eeg must be an array, or a list with an array for each trial.")
    single = np.ndim(eeg[0]) < 2 and not (isinstance(eeg, list | tuple) and np.ndim(eeg[0]))
    arrays = [np.atleast_2d(own) for own in ([eeg] if single else eeg)]
    for number, array in enumerate(arrays):
        if array.ndim != 2 or len(array) > array.shape[1]:
            raise ValueError(
                f"Trial {number} of eeg has the shape {array.shape}, but must have the shape "
                "(n_channels, n_times). Transpose it if time comes first."
            )
    names = [f"EEG {n + 1}" for n in range(len(arrays[0]))] if ch_names is None else [*ch_names]
    info = mne.create_info([*map(str, names)], sfreq, "eeg")
    raws = []
    for number, array in enumerate(arrays):
        with naming(f"Trial {number} of eeg"):
            raws.append(make_raw(array, info, 1.0))
    if isinstance(stimuli, list | tuple) and stimuli and isinstance(stimuli[0], Mapping):
        return raws, list(stimuli)
    streams = stimuli if isinstance(stimuli, Mapping) else {"attended": stimuli}
    return raws, [streams] if single else _by_trial(streams, len(raws), "stimuli")


def make_raw(data: ArrayLike, info: mne.Info, volts: float) -> mne.io.RawArray:
    """Copy (n_channels, n_times) to a Raw, with NaN marked as BAD spans or bad channels."""
    mask, data = np.ma.getmask(data), np.asarray(data)
    if data.dtype.kind not in "iuf" or data.ndim != 2 or len(data) != info["nchan"]:
        raise ValueError(
            f"Expected real numbers for {info['nchan']} channels, got {data.dtype} of shape "
            f"{data.shape}. Give one name for each channel, and the same channels throughout."
        )
    data = np.multiply(data, volts, dtype=float)
    data[mask] = np.nan
    raw = mne.io.RawArray(data, info, verbose="error")
    if (is_missing := ~np.isfinite(data)).any():
        is_brain = np.zeros(len(data), bool)
        is_brain[mne.pick_types(info, meg=True, eeg=True, seeg=True, ecog=True, dbs=True)] = True
        is_bad = _find_failed_channels(is_missing, is_brain, info["sfreq"])
        raw.info["bads"] = np.array(info["ch_names"])[is_bad].tolist()
        spans = true_runs(is_missing[is_brain & ~is_bad].any(0)) / info["sfreq"]
        raw.set_annotations(mne.Annotations(spans[:, 0], spans[:, 1] - spans[:, 0], "BAD_NaN"))
    return raw


def _find_failed_channels(is_missing: np.ndarray, is_brain: np.ndarray, sfreq: float) -> np.ndarray:
    """Mark the channels that lack samples, or lack many that most brain channels have."""
    is_empty = is_missing.all(1)
    compared = is_missing[is_brain & ~is_empty]
    is_shared_gap = 2 * compared.sum(0) > len(compared)
    width = max(round(_GAP_COST_SECONDS * sfreq), 1)
    is_lost = ndimage.maximum_filter1d(is_missing & ~is_shared_gap, width, axis=1)
    return is_empty | (is_lost.sum(1) > _MAX_LOST_FRACTION * np.sum(~is_shared_gap))


def _by_trial(value: Any, n_trials: int, label: str) -> list[Any]:
    """Divide a stream over the trials; what has no entry for each was heard in all."""
    if isinstance(value, Mapping):
        parts = {
            name: _by_trial(own, n_trials, f"{label}[{name!r}]") for name, own in value.items()
        }
        return [{name: own[n] for name, own in parts.items()} for n in range(n_trials)]
    if not isinstance(value, list | tuple) and (np.ndim(value) < 2 and _is_numeric(value)):
        return [value] * n_trials
    if len(value) != n_trials:
        raise ValueError(
            f"{label} has {len(value)} entries for {n_trials} trials. Give one for each trial, "
            "each of shape (n_times,) or (n_bands, n_times)."
        )
    return list(value)


def _is_numeric(value: object) -> bool:
    """Tell an envelope, a file or a Stimulus from an array of trials of unequal length."""
    return not (isinstance(value, np.ndarray) and value.dtype == object)
