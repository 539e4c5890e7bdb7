"""Find where in the original recording a user's cleaned copy starts."""

import mne
import numpy as np
from scipy import signal

from ..._numerics.signals import band_pass, resample

_EXCERPT_SECONDS = 30.0
_MOST_CHANNELS = 16
_BAND = 2.0, 20.0  # Hz; what most cleaning keeps
_LEAST_MATCH = 0.2
_FILTER_DELAY = 0.05  # seconds by which a copy may seem moved without having been cropped


def seconds_cropped(cleaned: mne.io.BaseRaw, original: mne.io.BaseRaw, name: str) -> float:
    """Return the seconds that are missing from the start of the cleaned Raw.

    ``Raw.crop`` keeps count, but only FIF files store that count. For a shorter Raw
    without it, the signals themselves are compared.
    """
    if cleaned.first_samp:
        return cleaned.first_time - original.first_time
    missing = original.duration - cleaned.duration
    if missing <= 2 / min(cleaned.info["sfreq"], original.info["sfreq"]):
        return 0.0
    # Both ends must agree, or else something was cut out between them.
    starts = {0.0, max(cleaned.duration - _EXCERPT_SECONDS, 0.0)}
    shifts = np.array([_shift(cleaned, original, start, missing) for start in sorted(starts)])
    if not np.ptp(shifts) <= _FILTER_DELAY:
        raise ValueError(
            f"load_raw gave {cleaned.duration:.1f} s of the {original.duration:.1f} s of {name}, "
            "and they match no single span of it, so the trials cannot be placed. Keep the "
            "whole length and mark spans as BAD, or crop with Raw.crop and save as FIF."
        )
    return float(shifts[0]) if abs(shifts[0]) > _FILTER_DELAY else 0.0


def _shift(cleaned: mne.io.BaseRaw, original: mne.io.BaseRaw, start: float, most: float) -> float:
    """Return how much later an excerpt comes in the original, or NaN if that is unclear."""
    bads = {*cleaned.info["bads"], *original.info["bads"]}
    picks = mne.pick_types(cleaned.info, meg=True, eeg=True, seeg=True, ecog=True, dbs=True)
    names = [n for i in picks if (n := cleaned.ch_names[i]) in original.ch_names and n not in bads]
    if not (names := names[:: 1 + len(names) // (_MOST_CHANNELS + 1)]):
        return np.nan
    sfreq = cleaned.info["sfreq"]
    first, excerpt = _signs(cleaned, names, start, start + _EXCERPT_SECONDS, sfreq)
    begin, around = _signs(original, names, start - 1, start + _EXCERPT_SECONDS + most + 1, sfreq)
    match = signal.oaconvolve(around, excerpt[:, ::-1], axes=1).mean(0) / excerpt.shape[1]
    shifts = begin - first + (np.arange(len(match)) - excerpt.shape[1] + 1) / sfreq
    best = match.argmax()
    rival = match[np.abs(shifts - shifts[best]) > 0.5].max(initial=0)
    return shifts[best] if match[best] > max(_LEAST_MATCH, 2 * rival) else np.nan


def _signs(
    raw: mne.io.BaseRaw, names: list[str], start: float, stop: float, sfreq: float
) -> tuple[float, np.ndarray]:
    """Return a span's exact start, and the signs of its waves, which no artefact outweighs."""
    rate = raw.info["sfreq"]
    first, last = (int(np.clip(round(t * rate), 0, raw.n_times)) for t in (start, stop))
    data = np.nan_to_num(raw.get_data(names, first, last, verbose="error"))
    data = band_pass(resample(data, rate, sfreq), sfreq, _BAND[0], min(_BAND[1], sfreq / 3))
    if len(names) > 2:  # the two may differ in their reference
        data = data - np.median(data, axis=0)
    return first / rate, np.sign(data).astype(np.float32)
