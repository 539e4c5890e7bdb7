"""The offset and clock drift of a sound, from trigger pulses that were played with it."""

from typing import NamedTuple

import mne
import numpy as np

from ..._stimuli.sources import Source

_TRIGGER_BITS = 0xFFFF  # the higher bits of BioSemi's Status channel are amplifier flags
_COMPOSITE_CHANNELS = ("status", "sti101", "sti 014")
_TOLERANCE_SECONDS = 0.015
_SEARCH_SECONDS = 10.0  # around the onset in events.tsv
_N_ANCHOR_PULSES = 10
_MIN_DRIFT_SPAN_SECONDS = 4.0
_MAX_UNMATCHED_PULSES = 3  # at either end of the sound


class PulseAlignment(NamedTuple):
    """The mapping ``recording_time = onset + (1 + drift) * sound_time``, in seconds."""

    onset: float
    drift: float
    start: float  # the span of sound_time in which the pulses support the mapping
    stop: float


def find_recorded_pulses(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return the times at which the trigger channel leaves its most frequent value."""
    names = [raw.ch_names[index] for index in mne.pick_types(raw.info, stim=True, exclude=())]
    if not names:
        return np.empty(0)
    name = min(names, key=lambda name: name.lower() not in _COMPOSITE_CHANNELS)
    codes = raw.get_data([name], verbose="error")[0].round().astype(int) & _TRIGGER_BITS
    return _find_rising_edges(codes != np.bincount(codes).argmax()) / raw.info["sfreq"]


def find_played_pulses(source: Source, sfreq: float) -> np.ndarray:
    """Return the times at which a trigger file rises above half its maximum."""
    samples = source.read(0, source.n_samples)[0]
    return _find_rising_edges(samples > samples.max() / 2) / sfreq


def _find_rising_edges(is_high: np.ndarray) -> np.ndarray:
    return np.flatnonzero(is_high & ~np.r_[False, is_high[:-1]])


def align_pulses(
    played: np.ndarray, recorded: np.ndarray, onset: float, sfreq: float
) -> PulseAlignment | None:
    """Fit the line from ``played`` to ``recorded`` pulse times that matches the most pulses.

    Pulses may be missing or spurious. ``onset`` is the approximate start of the sound, and
    decides between equally good fits. Return None if the pulse trains do not correspond.
    """
    tolerance = max(_TOLERANCE_SECONDS, 2.5 / sfreq)
    distances = np.abs(recorded - onset - played[0])
    starts_train = np.diff(recorded, prepend=-np.inf) > 2 * np.diff(played).max(initial=0)
    anchors = recorded[(distances < _SEARCH_SECONDS) | starts_train & (distances < played[-1] / 2)]
    offsets = np.subtract.outer(anchors, played[:_N_ANCHOR_PULSES]).ravel()
    offsets = offsets[np.unique((offsets / tolerance).round(), return_index=True)[1]]
    fits = [_fit_line(played, recorded, offset, tolerance) for offset in offsets]
    if not fits:
        return None
    offset, drift, is_matched = max(fits, key=lambda fit: (fit[2].sum(), -abs(fit[0] - onset)))
    if is_matched.sum() < min(len(played), 5):
        return None
    first, last = np.flatnonzero(is_matched)[[0, -1]]
    if is_matched[first : last + 1].mean() < 0.5:
        return None
    # Pulses that contradict the line reveal lost samples. Pulses that stop reveal aborted playback.
    sound_times = (recorded - offset) / (1 + drift)
    n_contradicting = np.sum((sound_times > -tolerance) & (sound_times < played[first] - tolerance))
    start = played[first] if min(first, n_contradicting) > _MAX_UNMATCHED_PULSES else 0.0
    stop = played[last] if len(played) - 1 - last > _MAX_UNMATCHED_PULSES else np.inf
    return PulseAlignment(float(offset), float(drift), float(start), float(stop))


def _fit_line(
    played: np.ndarray, recorded: np.ndarray, offset: float, tolerance: float
) -> tuple[float, float, np.ndarray]:
    """Refine ``offset`` and the drift over a doubling span, and return the mask of matches."""
    drift, horizon = 0.0, _MIN_DRIFT_SPAN_SECONDS
    midpoints = (recorded[1:] + recorded[:-1]) / 2
    while True:
        horizon *= 2
        predicted = offset + (1 + drift) * played
        nearest = recorded[np.searchsorted(midpoints, predicted)]
        is_matched = np.abs(nearest - predicted) < tolerance
        if horizon > 4 * played[-1] + 4 * _MIN_DRIFT_SPAN_SECONDS:
            return offset, drift, is_matched
        selected = is_matched & (played <= horizon)
        times, delays = played[selected], (nearest - played)[selected]
        if len(times) and np.ptp(times) >= _MIN_DRIFT_SPAN_SECONDS:
            drift, offset = np.polyfit(times, delays, 1)
        elif len(times):
            offset = delays.mean()
