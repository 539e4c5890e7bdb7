"""From a Stimulus to its feature in trial time, in bounded memory."""

import math
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from cachetools import LRUCache

from .._messages import suggest
from .._numerics.signals import fit_length, interpolate, resample
from .._plugins import get_plugin, plugin_key, plugin_names
from .events import StimulusEvents, draw, nearest_samples
from .features import ONSET_RATE, envelope, envelope_onsets, onset
from .predictors import is_listed, named_features, unreduced
from .stimulus import Stimulus
from .talkers import locate_events, main_source, source_names, source_of

_PIECE_SECONDS = 40
_CONTEXT_SECONDS = 2

# Listeners, folds and estimators ask for the same audio's features again and again.
_computed: LRUCache[tuple[object, ...], np.ndarray] = LRUCache(
    maxsize=2**29, getsizeof=lambda values: values.nbytes
)
_lock = threading.Lock()


def extract(stimulus: Stimulus, feature: Any, sfreq: float, n_times: int) -> np.ndarray:
    """Compute a stimulus's feature from the trial's onset on.

    Parameters
    ----------
    stimulus : Stimulus
        A stimulus from `as_stimulus`.
    feature : str | Feature | list | dict
        A named source or a plugin, or several whose rows are stacked. A ready-made
        feature stands in for "envelope", and in a list also gives "onset".
    sfreq : float
        The rate of the result in Hz.
    n_times : int
        The length of the result.

    Returns
    -------
    values : array, shape (n_bands, n_times)
        The feature, not to be written to.
    """
    if isinstance(feature, str) and feature == "envelope" and not offers(stimulus, feature):
        stimulus = main_source(stimulus)  # checks of timing need some level, of any kind
    check_alone(stimulus, feature)
    listed = map(unreduced, named_features(feature).values())
    rows = [extract_one(stimulus, one, sfreq, n_times) for one in listed]
    return np.concatenate(rows) if is_listed(feature) else rows[0]


def offers(talker: Stimulus, feature: Any) -> bool:
    """Tell whether a talker has a source of this name, or what this plugin needs."""
    if feature in source_names(talker):
        return True
    if isinstance(feature, str) and feature not in plugin_names("features"):
        return False
    stands_in = talker.source_name in (None, "audio", "envelope")
    return talker.is_audio or (stands_in and get_plugin("features", feature) in (envelope, onset))


def check_alone(talker: Stimulus, feature: Any) -> None:
    """Refuse "onset" as the only feature of an unnamed array, which may be onsets already."""
    is_onset = feature is onset or (isinstance(feature, str) and feature == "onset")
    if is_onset and not (talker.is_audio or source_names(talker)):
        refuse_feature(talker, feature)


def refuse_feature(talker: Stimulus, feature: Any) -> NoReturn:
    """Say why a talker does not offer a feature."""
    sources, plugins = source_names(talker), plugin_names("features")
    if isinstance(feature, str) and feature not in plugins:
        raise ValueError(
            f"There is no plugin {feature!r} among the features, and the talker of "
            f"{talker.samples.label} has no such source. {suggest(feature, sources + plugins)}"
        )
    other = f"name its sources {sources} in feature" if sources else "leave feature at its default"
    raise ValueError(
        f"feature={feature!r} needs audio, but {talker.samples.label} is a "
        f"ready-made feature. Give the audio, or {other}."
    )


def extract_one(
    talker: Stimulus, feature: Any, sfreq: float, n_times: int, mixing: np.ndarray | None = None
) -> np.ndarray:
    """Compute one predictor as `extract` does, or some combinations (rows) of its bands."""
    if feature in source_names(talker):
        part = source_of(talker, feature)
        if isinstance(part, StimulusEvents):
            indices, starts, stops = locate_events(part, talker, sfreq, n_times)
            heights = part.heights[indices]
            return draw(starts, stops, heights if mixing is None else heights @ mixing.T, n_times)
        if part.is_audio:
            values = _from_audio(part, envelope, sfreq, n_times)
        else:
            values = _resample_ready_made(part, sfreq, n_times)
    elif not offers(talker, feature):
        refuse_feature(talker, feature)
    elif talker.is_audio:
        values = _from_audio(main_source(talker), get_plugin("features", feature), sfreq, n_times)
    elif get_plugin("features", feature) is onset:
        levels = _resample_smooth(talker, ONSET_RATE, math.ceil(n_times * ONSET_RATE / sfreq))
        values = envelope_onsets(levels, sfreq, n_times)
    else:
        values = _resample_ready_made(talker, sfreq, n_times)
    return values if mixing is None else mixing @ values


def _from_audio(stimulus: Stimulus, plugin: Any, sfreq: float, n_times: int) -> np.ndarray:
    key = (stimulus.key, plugin_key(plugin), sfreq, n_times)
    with _lock:
        if key in _computed:
            return _computed[key]

    def compute(first: int, last: int) -> np.ndarray:
        return apply_feature(plugin, stimulus.read(first, last)[0], stimulus.rate, sfreq)

    # Plugins work on the source's clock, whose rate is a round number.
    values = in_pieces(compute, stimulus.rate, sfreq, n_times, stimulus.drift)
    values.flags.writeable = False
    if values.nbytes <= _computed.maxsize:
        with _lock:
            _computed[key] = values
    return values


def apply_feature(plugin: Any, audio: np.ndarray, audio_sfreq: float, sfreq: float) -> np.ndarray:
    """Call a feature plugin and check its result, shape (n_bands, n_times)."""
    values = np.atleast_2d(np.asarray(plugin(audio, audio_sfreq, sfreq), float))
    expected = len(audio) * sfreq / audio_sfreq
    if values.ndim > 2 or abs(values.shape[1] - expected) > 2:
        raise ValueError(
            f"The feature {plugin!r} returned shape {values.shape}, but (n_bands, "
            f"{expected:.0f}) was expected. It must resample to sfreq, with time last."
        )
    if not np.isfinite(values).all():
        raise ValueError(
            f"The feature {plugin!r} returned NaN or infinity. It must cope with silence."
        )
    return values


def in_pieces(
    compute: Callable[[int, int], np.ndarray],
    audio_sfreq: float,
    sfreq: float,
    n_times: int,
    drift: float = 0.0,
) -> np.ndarray:
    """Join ``compute(first, last)`` over overlapping spans of audio samples."""
    step, context = round(_PIECE_SECONDS * sfreq), round(_CONTEXT_SECONDS * sfreq)
    n_own = math.ceil(n_times / (1 + drift))
    pieces = []
    for start in range(0, n_own, step):
        stop = min(start + step, n_own)
        first, last = max(start - context, 0), min(stop + context, n_own)
        values = compute(*(round(i * audio_sfreq / sfreq) for i in (first, last)))
        pieces.append(fit_length(values[..., start - first :], stop - start))
    values = np.concatenate(pieces, axis=-1)
    return interpolate(values, np.arange(n_times) / (1 + drift)) if drift else values


def waveform(stimulus: Stimulus, sfreq: float, seconds: float) -> np.ndarray:
    """Give a trial's audio at another rate, on the source's clock, as float32."""
    if not stimulus.is_audio:
        raise ValueError(
            f"Acoustic noise is added to the waveform, but {stimulus.samples.label} is a "
            'ready-made feature. Give audio files, or Stimulus(..., kind="audio").'
        )

    def compute(first: int, last: int) -> np.ndarray:
        return resample(stimulus.read(first, last)[0].astype(np.float32), stimulus.rate, sfreq)

    n_samples = math.ceil(seconds / (1 + stimulus.drift) * sfreq)
    return in_pieces(compute, stimulus.rate, sfreq, n_samples)


def _resample_ready_made(stimulus: Stimulus, sfreq: float, n_times: int) -> np.ndarray:
    rows = slice(None) if stimulus.channel is None else [stimulus.channel]
    rests = stimulus.samples.impulse_rests[rows]
    values = _resample_smooth(stimulus, sfreq, n_times)
    if np.isnan(rests).all():
        return values
    values, source = values.copy(), stimulus.samples.read(0, stimulus.samples.n_samples)[rows]
    for band in np.flatnonzero(np.isfinite(rests)):
        values[band] = rests[band] + _moved_impulses(
            source[band] - rests[band], stimulus, sfreq, n_times
        )
    return values


def _moved_impulses(
    heights: np.ndarray, stimulus: Stimulus, sfreq: float, n_times: int
) -> np.ndarray:
    """Put each impulse on the nearest sample. A low-pass would shrink it, and ring."""
    samples = np.flatnonzero(heights)
    played = samples - (stimulus.start or 0.0) * stimulus.rate
    times = stimulus.delay + played / stimulus.played_rate
    nearest = nearest_samples(times, sfreq)
    heard = (played >= -0.5) & (times < stimulus.end - 0.5 / stimulus.played_rate)
    heard &= (nearest >= 0) & (nearest < n_times)
    return np.bincount(nearest[heard], heights[samples[heard]], n_times)


def _resample_smooth(stimulus: Stimulus, sfreq: float, n_times: int) -> np.ndarray:
    rate = stimulus.played_rate
    n_samples = math.ceil(n_times * rate / sfreq - 1e-6)
    # A source that ends a sample or two early holds its last value.
    n_played = round(stimulus.end * rate)
    if 0 < n_samples - n_played <= 3:
        n_samples = n_played
    values = stimulus.read(0, n_samples).astype(float, copy=False)
    shift = (stimulus.start or 0.0) * stimulus.rate - stimulus.delay * rate
    if abs(fraction := shift - round(shift)) > 1e-3:
        values = interpolate(values, np.arange(n_samples) + fraction)
    return resample(values, rate, sfreq, n_times)
