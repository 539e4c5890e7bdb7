"""The band that a decoder filters to, given the band that its data already have."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import mne

from .._trials.filtering import check_band
from .._trials.trial import Trial

type Cutoff = float | Literal["auto"] | None
type Cutoffs = tuple[float | None, float | None]

_DEFAULT_H_FREQ = 9.0
# A high-pass up to this frequency has no stop band, so it leaves no leakage to remove.
_MAX_DRIFT_CUTOFF = 1.0
_MIN_DRIFT_CUTOFF = 0.1  # lower cutoffs need filters longer than 30 s
_MIN_SAMPLES_PER_CYCLE = 2.5


class PassBand(NamedTuple):
    """A decoder's resolved filter settings, in Hz."""

    sfreq: float
    l_freq: float | None
    h_freq: float | None
    data_cutoffs: Cutoffs  # those filters of the training EEG that lie within the band


def get_data_band(info: mne.Info) -> tuple[float, float]:
    """Return the (highpass, lowpass) of a recording; lowpass is inf if it is at Nyquist."""
    is_filtered = info["lowpass"] < info["sfreq"] / 2 - 1e-3
    return float(info["highpass"] or 0), float(info["lowpass"]) if is_filtered else math.inf


def format_band(l_freq: float | None, h_freq: float | None) -> str:
    """Return a phrase such as "1 to 9 Hz"."""
    if h_freq is None or math.isinf(h_freq):
        return f"frequencies above {l_freq or 0:g} Hz"
    return f"{l_freq:g} to {h_freq:g} Hz" if l_freq else f"frequencies below {h_freq:g} Hz"


def resolve_pass_band(
    trials: Sequence[Trial],
    l_freq: Cutoff,
    h_freq: Cutoff,
    sfreq: float | None,
    default_l_freq: float,
) -> PassBand:
    """Intersect the requested band with the band that all ``trials`` have.

    An "auto" cutoff takes its default if the data leave an octave of the default band.
    Otherwise it takes the data's cutoff.
    """
    for name, cutoff in (("l_freq", l_freq), ("h_freq", h_freq)):
        if isinstance(cutoff, str) and cutoff != "auto":
            raise ValueError(f'{name} must be "auto", None or a frequency in Hz, got {cutoff!r}.')
    data_sfreq = min(trial.sfreq for trial in trials)
    sfreq = float(data_sfreq if sfreq is None else min(sfreq, data_sfreq))
    low, high = (None if cutoff == "auto" else cutoff for cutoff in (l_freq, h_freq))
    check_band(low, high, sfreq)
    for trial in trials:
        check_band_overlap(trial.recording.info, low, high, trial.label)
    highpass, lowpass = _find_common_band(trials)
    if l_freq == "auto":
        has_default = lowpass >= 2 * default_l_freq and (high or math.inf) > default_l_freq
        low = default_l_freq if has_default else highpass or None
    if low is not None and highpass > _MAX_DRIFT_CUTOFF:
        low = max(low, highpass)
    if h_freq == "auto":
        if 2 * highpass <= _DEFAULT_H_FREQ and (low or 0) < _DEFAULT_H_FREQ:
            high = _DEFAULT_H_FREQ
        else:
            high = lowpass
            top = 2 * max(low or 0, highpass) if math.isinf(lowpass) else lowpass
            sfreq = float(min(max(sfreq, math.ceil(_MIN_SAMPLES_PER_CYCLE * top)), data_sfreq))
    if high is not None:
        high = min(high, lowpass) if min(high, lowpass) < sfreq / 2 else None
    check_band(low, high, sfreq)
    data_cutoffs = (
        highpass if highpass >= (low or _MIN_DRIFT_CUTOFF) else None,
        lowpass if lowpass <= (high or sfreq / _MIN_SAMPLES_PER_CYCLE) else None,
    )
    return PassBand(sfreq, low, high, data_cutoffs)


def check_band_overlap(
    info: mne.Info, l_freq: float | None, h_freq: float | None, label: str
) -> None:
    """Raise ValueError if a recording's filters have removed the whole band."""
    highpass, lowpass = get_data_band(info)
    if max(highpass, l_freq or 0) >= min(lowpass, h_freq or math.inf):
        raise ValueError(
            f"{label} is filtered to {format_band(highpass, lowpass)}, which excludes the "
            f"decoder's band (l_freq={l_freq}, h_freq={h_freq}). Fit the decoder on data of "
            'that band with l_freq="auto" and h_freq="auto", or pass data with a wider band.'
        )


def _find_common_band(trials: Sequence[Trial]) -> tuple[float, float]:
    bands = [(*get_data_band(trial.recording.info), trial.label) for trial in trials]
    upper, lower = max(bands, key=lambda band: band[0]), min(bands, key=lambda band: band[1])
    if upper[0] >= lower[1]:
        raise ValueError(
            f"{lower[2]} is filtered to {format_band(*lower[:2])} and {upper[2]} to "
            f"{format_band(*upper[:2])}, but one decoder needs a band that all trials have. "
            "Decode each band separately, or preprocess with the same l_freq and h_freq."
        )
    return upper[0], lower[1]
