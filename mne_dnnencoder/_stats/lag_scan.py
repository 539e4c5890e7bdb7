"""Find the lag at which the EEG follows the speech, within several seconds.

The speech envelope is cross-correlated with spatially whitened EEG. The power of that
cross-correlation in a sliding window is standardised by its values at all other lags, so the
null distribution includes the autocorrelation and any periodicity of the stimulus.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, ndimage

from .._numerics.signals import band_pass, decimate, resample
from .._numerics.threads import thread_map
from .._stimuli.extraction import extract
from .._trials.trial import Trial
from .._trials.trials import Trials

MAX_LAG = 8.0  # seconds, in both directions
POSSIBLE_LAGS = (-0.1, 0.42)  # of the centre of a response, in seconds
TYPICAL_LATENCY = 0.13  # the centre of the response to the envelope in real EEG, in seconds
MIN_Z = 5.5
ALIGNED, MISALIGNED, UNCLEAR = "possible lag", "impossible lag", "no clear response"

_SFREQ = 32.0
_PASS_BAND = (1.0, 8.0)
_PRE_EMPHASIS = 0.5  # flattens the spectra of the EEG and the envelope
_NULL_SAMPLES = 640  # lags to each side from which the null distribution is estimated
_LAGS = np.arange(-_NULL_SAMPLES, _NULL_SAMPLES + 1) / _SFREQ
_WINDOW = np.hanning(13)[1:-1]  # 0.19 s at half height
_RESPONSE_SECONDS = 0.6  # lags this close to a peak belong to it
_MIN_NULL_SECONDS = 4.0
_MIN_OVERLAP = 0.25  # of the data that overlap at lag 0
_MIN_POWER_RATIO = 2.0  # of a peak at an impossible lag to the largest at a possible lag
_MAX_SECONDS = 1200.0  # of each listener; more data do not change a clear result
_MAX_COMPONENTS = 32
_N_ICA_ITERATIONS = 15
_MIN_BLINK_KURTOSIS = 2.0
_MAX_BLINK_FREQ = 4.5  # the mean frequency in Hz, after filtering
_MAX_BLINK_R = 0.45  # the correlation with the envelope, at any lag


@dataclass(frozen=True)
class LagScan:
    """The result of `scan_lags`."""

    # By subject: lag, offset, z, verdict, and whether these are of several listeners (pooled).
    table: pd.DataFrame
    # z by lag in seconds (the index) and subject, with a column "all" for several listeners.
    curves: pd.DataFrame

    @property
    def offsets(self) -> dict[str, float]:
        """By misaligned listener, the seconds by which the sound came later than assumed."""
        return self.table.set_index("subject")["offset"].dropna().to_dict()


class _CrossCorrelation(NamedTuple):
    values: np.ndarray  # shape (n_channels, n_lags), summed over trials
    variance: np.ndarray  # shape (n_lags,), proportional to the variance of values in noise


class _Peak(NamedTuple):
    lag: float
    z: float
    verdict: str
    curve: np.ndarray  # z at each of _LAGS


def scan_lags(trials: Trials) -> LagScan:
    """Locate each listener's response to speech within `MAX_LAG` seconds.

    A listener whose own data show no clear response gets the result of all such listeners
    pooled, or of the whole study if the listeners with a clear response agree with it.
    """
    by_subject: dict[str, list[Trial]] = {subject: [] for subject in trials.subjects}
    for trial in trials.cut_at_switches().records:
        by_subject[trial.subject].append(trial)
    ch_names = trials.ch_names
    results = thread_map(lambda group: _correlate_listener(group, ch_names), by_subject.values())
    correlations = dict(zip(by_subject, results, strict=True))
    return _classify_listeners(correlations)


def _classify_listeners(correlations: dict[str, _CrossCorrelation]) -> LagScan:
    peaks = {subject: _find_peak([values]) for subject, values in correlations.items()}
    curves = {f"sub-{subject}": peak.curve for subject, peak in peaks.items()}
    unclear = [subject for subject, peak in peaks.items() if peak.verdict == UNCLEAR]
    pooled: dict[str, _Peak] = {}
    if len(peaks) > 1:
        study_peak = _find_peak(list(correlations.values()))
        curves["all"] = study_peak.curve
        pooled_peak = _find_peak([correlations[subject] for subject in unclear or peaks])
        clear_lags = np.array([peak.lag for peak in peaks.values() if peak.verdict != UNCLEAR])
        is_consistent = (np.abs(clear_lags - study_peak.lag) < _RESPONSE_SECONDS / 2).all()
        if pooled_peak.verdict == UNCLEAR and is_consistent:
            pooled_peak = study_peak
        if pooled_peak.verdict != UNCLEAR:
            pooled = dict.fromkeys(unclear, pooled_peak)
    aligned_lags = [peak.lag for peak in (peaks | pooled).values() if peak.verdict == ALIGNED]
    latency = np.median(aligned_lags or TYPICAL_LATENCY)
    rows = [
        (subject, peak.lag, peak.lag - latency, peak.z, peak.verdict, subject in pooled)
        for subject, peak in (peaks | pooled).items()
    ]
    table = pd.DataFrame(rows, columns=["subject", "lag", "offset", "z", "verdict", "pooled"])
    table.loc[table["verdict"] == UNCLEAR, "lag"] = np.nan
    table.loc[table["verdict"] != MISALIGNED, "offset"] = np.nan
    return LagScan(table, pd.DataFrame(curves, pd.Index(_LAGS, name="lag")).loc[-MAX_LAG:MAX_LAG])


def _correlate_listener(trial_list: Sequence[Trial], ch_names: list[str]) -> _CrossCorrelation:
    """Cross-correlate one listener's whitened EEG with the envelope, at each of `_LAGS`."""
    values, variance = np.zeros((len(ch_names), len(_LAGS))), np.zeros(len(_LAGS))
    seconds = sum(trial.n_times / trial.sfreq for trial in trial_list)
    n_selected = int(np.ceil(len(trial_list) * min(_MAX_SECONDS / seconds, 1)))
    indices = np.linspace(0, len(trial_list) - 1, n_selected).round().astype(int)
    pairs = [pair for i in indices if (pair := _load_signals(trial_list[i], ch_names))]
    if not pairs:
        return _CrossCorrelation(values, variance)
    whitener, basis = _fit_whitener(*map(np.hstack, zip(*pairs, strict=True)))
    for envelope, eeg in pairs if len(whitener) else ():
        components = whitener @ eeg
        # Samples above twice the mean power are scaled down, which limits artefacts.
        components /= np.maximum(np.mean(components**2, 0) / 2, 1)
        values += basis @ _cross_correlate(components, envelope)
        variance += _cross_correlate(np.mean(components**2, 0, dtype=float), envelope**2.0)
    return _CrossCorrelation(values, variance)


def _load_signals(trial: Trial, ch_names: list[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the band-passed envelope and EEG at `_SFREQ`, or None if the trial has no signal."""
    streams = ["attended"] if "attended" in trial.heard else trial.heard
    factor = max(int(trial.sfreq // _SFREQ), 1)
    if not streams or trial.n_times < trial.sfreq:
        return None

    def filter_rows(rows: np.ndarray) -> np.ndarray:
        rows = decimate(rows.astype(np.float32, copy=False), factor)
        rows = band_pass(resample(rows, trial.sfreq / factor, _SFREQ), _SFREQ, *_PASS_BAND)
        rows[:, 1:] -= _PRE_EMPHASIS * rows[:, :-1]
        return rows

    levels = np.array(
        [
            extract(trial.streams[name], "envelope", trial.sfreq, trial.n_times).mean(0)
            for name in streams
        ]
    )
    # The square root emphasises onsets, as the auditory system's compression does.
    levels = filter_rows(np.sqrt((levels - np.quantile(levels, 0.01, 1, keepdims=True)).clip(0)))
    envelope = np.sum(levels / levels.std(1, keepdims=True).clip(1e-30), 0)
    eeg = filter_rows(trial.load(ch_names))
    eeg[np.isin(ch_names, trial.recording.info["bads"])] = 0
    # The response to a trial's onset, and filter transients, are not locked to the envelope.
    samples = (np.arange(len(envelope)) * trial.sfreq / _SFREQ).astype(int)
    is_good = trial.good()[samples.clip(max=trial.n_times - 1)]
    is_good = ndimage.binary_erosion(is_good, np.ones(int(_SFREQ) + 1, bool))
    return envelope * is_good, eeg * is_good


def _fit_whitener(envelope: np.ndarray, eeg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whiten the main principal components, without the sources that resemble blinks.

    Returns the whitener, of shape (n_components, n_channels), and an orthonormal basis of shape
    (n_channels, n_components) that makes the components of different listeners comparable.
    """
    is_good = eeg.any(0)
    n_good = max(int(is_good.sum()), 1)
    sds = np.sqrt(np.sum(np.square(eeg, dtype=float), 1) / n_good)
    scales = np.divide(1, sds, out=np.zeros_like(sds), where=sds > 0).astype(np.float32)
    standardised = eeg * scales[:, None]
    variances, basis = np.linalg.eigh((standardised @ standardised.T).astype(float) / n_good)
    selected = np.flatnonzero(variances > 1e-4 * variances[-1])[-_MAX_COMPONENTS:]
    basis = basis[:, selected]
    whitener = (basis / np.sqrt(variances[selected])).T.astype(np.float32)
    components = whitener @ standardised
    unmixing = _unmix_components(components[:, np.flatnonzero(is_good)[::2]])
    unmixing = unmixing[~_detect_blink_sources(unmixing @ components, envelope, n_good)]
    return unmixing @ whitener * scales, basis @ unmixing.T


def _unmix_components(components: np.ndarray) -> np.ndarray:
    """Return FastICA's rotation of white data.

    Sparse sources converge within a few iterations, and the others need not converge.
    """
    unmixing = np.eye(len(components), dtype=np.float32)
    for _ in range(_N_ICA_ITERATIONS):  # W = E[(W x)^3 x'] - 3 W, then orthogonalised
        sources = unmixing @ components
        moments = (sources * sources * sources) @ components.T / max(components.shape[1], 1)
        left, _, right = np.linalg.svd(moments - 3 * unmixing)
        unmixing = left @ right
    return unmixing


def _detect_blink_sources(sources: np.ndarray, envelope: np.ndarray, n_good: int) -> np.ndarray:
    """Mark the sources of unit variance that are sparse, slow and no filtered copy of the speech.

    Blinks follow the pauses of speech, at lags that no brain response has.
    """
    kurtosis = np.sum(np.square(sources) ** 2, 1) / n_good - 3
    autocorrelation = np.sum(sources[:, 1:] * sources[:, :-1], 1) / n_good
    is_slow = autocorrelation > np.cos(2 * np.pi * _MAX_BLINK_FREQ / _SFREQ)
    is_blink = (kurtosis > _MIN_BLINK_KURTOSIS) & is_slow
    products = np.abs(_cross_correlate(sources[is_blink], envelope)).max(1)
    is_blink[is_blink] = products < _MAX_BLINK_R * np.sqrt(n_good) * np.linalg.norm(envelope)
    return is_blink


def _cross_correlate(eeg: np.ndarray, envelope: np.ndarray) -> np.ndarray:
    """Return the sum over t of ``eeg[..., t + lag] * envelope[t]`` at each of `_LAGS`."""
    n_fft = fft.next_fast_len(len(envelope) + _NULL_SAMPLES, real=True)
    products = fft.irfft(fft.rfft(eeg, n_fft) * fft.rfft(envelope, n_fft).conj(), n_fft)
    return products[..., np.arange(-_NULL_SAMPLES, _NULL_SAMPLES + 1)]


def _find_peak(correlations: Sequence[_CrossCorrelation]) -> _Peak:
    """Pool cross-correlations, and find and classify the largest peak of their power."""
    values, variance = (np.sum(parts, 0) for parts in zip(*correlations, strict=True))
    is_valid = variance > _MIN_OVERLAP * variance.max()
    power = np.sum(values**2, 0) / np.where(is_valid, variance, np.inf)
    smoothed = np.convolve(power, _WINDOW, "same")
    is_valid = ndimage.binary_erosion(is_valid, np.ones(len(_WINDOW), bool))
    is_possible = (POSSIBLE_LAGS[0] <= _LAGS) & (POSSIBLE_LAGS[1] >= _LAGS)
    index = np.where(is_valid & (np.abs(_LAGS) <= MAX_LAG), smoothed, 0).argmax()
    distance = np.abs(_LAGS - _LAGS[index])
    is_null = is_valid & (distance > _RESPONSE_SECONDS) & ~is_possible
    if np.count_nonzero(is_null) < _MIN_NULL_SECONDS * _SFREQ or not smoothed[is_null].std():
        return _Peak(np.nan, np.nan, UNCLEAR, np.full(len(_LAGS), np.nan))
    # The cube root of a chi-squared variable is close to normal (Wilson and Hilferty, 1931).
    roots = np.cbrt(smoothed)
    curve = np.where(is_valid, (roots - roots[is_null].mean()) / roots[is_null].std(), np.nan)
    excess = smoothed - smoothed[is_null].mean()
    verdict = UNCLEAR
    if excess[index] < _MIN_POWER_RATIO * excess[is_possible].max():
        index = np.where(is_possible, smoothed, 0).argmax()
        verdict = ALIGNED if curve[index] >= MIN_Z else UNCLEAR
    elif curve[index] >= MIN_Z:
        verdict = MISALIGNED
    # The centroid is more stable than the maximum, which may lie at P1, N1 or P2.
    weights = excess.clip(0) * (np.abs(_LAGS - _LAGS[index]) <= _RESPONSE_SECONDS / 2)
    lag = np.average(_LAGS, weights=weights**2) if weights.any() else _LAGS[index]
    return _Peak(float(lag), float(curve[index]), verdict, curve)
