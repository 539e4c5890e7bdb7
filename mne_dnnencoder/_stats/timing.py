"""Check that sound and EEG are aligned, before anything is trained."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np
import pandas as pd
from scipy import fft, stats

from .._encoding.trf import EncoderTRF
from .._identification.click import click_response
from .._messages import Verbose, check_choice, progress
from .._numerics.signals import band_pass, interpolate, window
from .._stimuli.extraction import extract, waveform
from .._trials.metadata import tabulate_trials
from .._trials.preprocessing import preprocess
from .._trials.trial import Trial
from .._trials.trials import Trials, as_trials, from_records
from .lag_scan import MISALIGNED, scan_lags

_AUDIO_NAME = re.compile(r"audio|sound|stimtra|^mic|^erg\d", re.IGNORECASE)
_WINDOW_SECONDS = 4.0
_ANCHOR_SECONDS = 20.0
_LOCAL_SECONDS = 0.05  # how far a window's delay may lie from its neighbours'
_MIN_PEAK_HEIGHT = 8.0  # a correlation peak's height, in SDs of the other lags
_PLAUSIBLE_LATENCY = (0.03, 0.33)
_LAGS = (-0.5, 1.0)
_EDGE_SECONDS = 0.2  # ridge's outermost lags take up all that lies beyond them
# The chance of such a peak at one lag in noise. An alarm needs more evidence.
_CLEAR = {"plausible latency": 2e-3, "implausible latency": 1e-5}


@dataclass(frozen=True, repr=False)
class AlignmentCheck:
    """Whether each trial is aligned with its sound, as found by :func:`check_alignment`.

    Attributes
    ----------
    table : DataFrame
        The trial table with a ``verdict``. Where sound was recorded it has the
        ``offset`` (seconds by which the sound came later than assumed, at the trial's
        start) and the recording's ``drift`` (further seconds with each second).
        Otherwise it has the listener's response ``latency`` in seconds, and its
        ``prominence`` over the median of all lags, both with the noise whitened.
        ``scan_offset`` is the listener's ``offset`` in ``lag_scan``.
    delays : DataFrame
        The ``delay`` measured at each ``time`` of each ``trial``.
    responses : dict of Evoked
        The linear response of each listener who has no recorded sound.
    lag_scan : DataFrame
        For each ``subject``, the ``lag`` within 8 s at which the EEG follows the speech,
        with its ``z`` score and ``verdict``. At an impossible lag, ``offset`` estimates
        the seconds by which the sound came later than assumed. ``pooled`` marks results
        that needed several listeners' data.
    lag_curves : DataFrame
        The z score at each lag in seconds, with a column for each listener.
    """

    table: pd.DataFrame
    delays: pd.DataFrame
    responses: dict[str, mne.Evoked]
    lag_scan: pd.DataFrame
    lag_curves: pd.DataFrame

    def correct(self, trials: Trials) -> Trials:
        """Move each trial's streams by its measured offset and drift.

        Parameters
        ----------
        trials : Trials
            The trials that were checked, before or after preprocessing.

        Returns
        -------
        trials : Trials
            New trials. Those without a measurement are unchanged.
        """
        checked, given = (t[["subject", "onset"]] for t in (self.table, trials.to_data_frame()))
        if not checked.equals(given):
            raise ValueError("These are not the trials that were checked. Check them first.")
        if "offset" not in self.table or self.table["offset"].isna().all():
            raise ValueError(
                "No offset was measured, as that needs the sound recorded with the EEG. "
                "Pass a known delay to read_trials or Stimulus instead; lag_scan estimates it."
            )
        corrections = self.table[["offset", "drift"]].fillna(0).to_numpy().T
        records = list(map(delay_streams, trials.records, *corrections, strict=True))
        return from_records(records, trials.metadata, trials.history | {"realigned": True})

    def __repr__(self) -> str:
        verdicts = self.table["verdict"].value_counts()
        return f"<AlignmentCheck | {', '.join(f'{n} trials: {v}' for v, n in verdicts.items())}>"


def delay_streams(trial: Trial, offset: float, drift: float = 0.0) -> Trial:
    """Return the trial with its sound at time t moved to ``offset + (1 + drift) * t``."""
    streams = {
        name: replace(
            stimulus,
            delay=stimulus.delay * (1 + drift) + offset,
            drift=stimulus.drift + drift * (1 + stimulus.drift),
        )
        for name, stimulus in trial.streams.items()
    }
    return replace(trial, streams=streams)


def check_alignment(
    trials: Trials | mne.io.BaseRaw | mne.BaseEpochs | Sequence[Any],
    stimulus: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    audio_channel: str | None = None,
    max_offset: float = 2.0,
    verbose: Verbose = None,
) -> AlignmentCheck:
    """Check that sound and EEG are aligned, before anything is trained on them.

    Where the sound was recorded with the EEG, its offset and clock drift are measured.
    Otherwise each listener's linear response must peak 30 to 330 ms after the sound.
    In both cases, lags up to 8 s are scanned for a response at an impossible lag, as a
    run of the command line does before it fits.

    Parameters
    ----------
    trials : Trials | Raw | Epochs | list
        The data, before :func:`preprocess`, which drops other channels.
    stimulus : dict | list of dict | None
        The streams, where ``trials`` is not Trials.
    audio_channel : str | None
        The channel that recorded the sound or its envelope, of one talker or all. By
        default one whose name holds "audio", "sound" or "StimTrak", or starts with
        "Mic" or "Erg".
    max_offset : float
        The largest offset to look for, in seconds.
    verbose : bool | str | int | None
        MNE's log level.

    Returns
    -------
    check : AlignmentCheck
        The table, which :func:`~mne_dnnencoder.viz.plot_alignment` draws.

    See Also
    --------
    AlignmentCheck.correct : Applies the measured offset and drift.

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, kind="feature", rng=0)
    >>> dnn.check_alignment(trials, verbose="error")
    <AlignmentCheck | 6 trials: plausible latency>
    """
    trials = as_trials(trials, stimulus)
    channels = [_audio_channel(record, audio_channel) for record in trials.records]
    table = tabulate_trials(trials).assign(verdict="no match with the recorded sound")
    delays = pd.DataFrame(columns=["trial", "time", "delay"], dtype=float)
    responses = {}
    with mne.use_log_level(verbose):
        if any(channels):
            pairs = progress(list(zip(trials.records, channels, strict=True)), "Aligning")
            found = [
                (index, *point)
                for index, (record, channel) in enumerate(pairs)
                for point in (_window_delays(record, channel, max_offset) if channel else [])
            ]
            delays = pd.DataFrame(found, columns=delays.columns)
            table[["offset", "drift"]] = _fit_lines(delays, trials)
            worst = np.maximum(
                table["offset"].abs(), (table["offset"] + table["drift"] * table["duration"]).abs()
            )
            table.loc[worst.notna(), "verdict"] = "aligned"
            table.loc[worst * [record.sfreq for record in trials.records] > 1, "verdict"] = (
                "off by more than a sample"
            )
        downsampled = _downsample_trials(trials)
        scan = scan_lags(downsampled)
        table["scan_offset"] = table["subject"].map(scan.offsets).astype(float)
        lacks_sound = np.array([channel is None for channel in channels])
        subjects = np.array([trial.subject for trial in downsampled.records])
        for row in scan.table.itertuples():
            if not (rows := lacks_sound & (table["subject"] == row.subject)).any():
                continue
            response, whitener, n_dimensions = _linear_response(
                downsampled[subjects == row.subject]
            )
            responses[row.subject] = response
            latency, prominence, verdict = _judge_peak(response, whitener, n_dimensions)
            if row.verdict == MISALIGNED:
                latency, verdict = row.lag, "implausible latency"
            table.loc[rows, ["latency", "prominence"]] = latency, prominence
            table.loc[rows, "verdict"] = verdict
    return AlignmentCheck(table, delays, responses, scan.table, scan.curves)


def _audio_channel(record: Trial, name: str | None) -> str | None:
    names = [] if record.recording.inst is None else record.recording.inst.ch_names
    if name is None:
        return next(filter(_AUDIO_NAME.search, names), None)
    if not names:
        raise ValueError("Preprocessed trials hold no audio channel. Check them before.")
    check_choice("audio_channel", name, names)
    return name


def _window_delays(record: Trial, channel: str, max_offset: float) -> list[tuple[float, float]]:
    """Give the time and delay of short windows, by the best-matching kind of signal."""
    sfreq, n_times, good = record.sfreq, record.n_times, record.good()
    recorded = np.nan_to_num(record.read.channels([channel])[0])  # type: ignore[attr-defined]
    rectified = np.abs(band_pass(recorded, sfreq, min(20.0, sfreq / 8), None))
    streams = list(record.streams.values())
    levels = np.array([extract(s, "envelope", sfreq, n_times).mean(0) for s in streams])
    mixed = [*levels, levels.sum(0), np.linalg.norm(levels, axis=0)]
    # A channel may hold the envelope, the waveform folded down, or its lowest part.
    pairs = [(own, level) for own in (recorded, rectified) for level in mixed]
    if all(stimulus.is_audio for stimulus in streams):
        waves = [
            interpolate(waveform(s, sfreq, n_times / sfreq), np.arange(n_times) / (1 + s.drift))
            for s in streams
        ]
        pairs += [(recorded, wave) for wave in (*waves, np.sum(waves, 0))]
    max_lag = min(round(max_offset * sfreq), n_times // 2)
    # Drift smears the correlation peak of a long trial, so short spans are tried too.
    n_anchor = min(round(_ANCHOR_SECONDS * sfreq), n_times)
    starts = np.unique(np.linspace(0, n_times - n_anchor, 4).astype(int)).tolist()
    spans = dict.fromkeys([(0, n_times), *((start, start + n_anchor) for start in starts)])
    best: tuple[float, int, int, np.ndarray, np.ndarray] | None = None
    for pair in pairs:
        sound, template = (band_pass(x.astype(float), sfreq, 2.0, None) * good for x in pair)
        for start, stop in spans:
            r = _correlate(sound, template, start, stop, -max_lag, max_lag, 1)
            peak = int(np.abs(r).argmax())
            threshold = _MIN_PEAK_HEIGHT * stats.median_abs_deviation(r, scale="normal")
            if threshold > 0 and abs(r[peak]) > max(threshold, best[0] if best else 0):
                centre = (start + stop) // 2
                best = abs(r[peak]), peak - max_lag, centre, sound * np.sign(r[peak]), template
    return _track_delay(*best, sfreq) if best else []


def _track_delay(
    anchor_r: float,
    anchor_lag: int,
    anchor_sample: int,
    sound: np.ndarray,
    template: np.ndarray,
    sfreq: float,
) -> list[tuple[float, float]]:
    """Return the time and delay of each window, searching near the delays of its neighbours."""
    n_times, oversampling = len(sound), 32
    n_window = min(round(_WINDOW_SECONDS * sfreq), n_times // 2)
    radius = round(_LOCAL_SECONDS * sfreq) + 2
    starts = np.arange(max(-anchor_lag, 0), n_times - n_window + 1, n_window // 2)
    points = []
    for side in (starts[starts >= anchor_sample], starts[starts < anchor_sample][::-1]):
        recent_lags = deque([float(anchor_lag)] * 5, maxlen=5)
        for start in side.tolist():
            lag, stop = round(np.median(recent_lags)), start + n_window
            if start + lag < -radius or stop + lag > n_times + radius:
                continue
            r = _correlate(sound, template, start, stop, lag - radius, lag + radius, oversampling)
            if not 0 < (peak := int(r.argmax())) < len(r) - 1:
                continue
            before, top, after = r[peak - 1 : peak + 2]
            vertex = peak + (before - after) / (2 * (before - 2 * top + after))
            window_lag = lag - radius + vertex / oversampling
            if top > anchor_r / 2:
                recent_lags.append(window_lag)
            # The delay belongs to the time at which the window has its energy.
            energy = np.diff(template[start:stop]) ** 2 * np.hanning(n_window - 1)
            centre = start + np.average(np.arange(n_window - 1), weights=energy)
            points.append((centre / sfreq, window_lag / sfreq))
    return sorted(points)


def _correlate(
    a: np.ndarray, b: np.ndarray, start: int, stop: int, first: int, last: int, finer: int
) -> np.ndarray:
    """Correlate a tapered span of ``b`` with ``a`` delayed by ``first`` to ``last``."""
    margin = 32  # keeps the interpolation clear of the transform's ends
    taper = np.hanning(stop - start)
    reached = window(a, start + first - margin, stop + last + margin)
    n_fft = fft.next_fast_len(len(reached), real=True)

    def slide(signal: np.ndarray, template: np.ndarray) -> np.ndarray:
        spectrum = fft.rfft(signal, n_fft) * fft.rfft(template, n_fft).conj()
        values = fft.irfft(spectrum, n_fft * finer) * finer
        return values[margin * finer : (margin + last - first) * finer + 1]

    energy = slide(reached**2, taper).clip(0) * (b[start:stop] ** 2 @ taper)
    return slide(reached, b[start:stop] * taper) / np.sqrt(energy + 1e-300)


def _fit_lines(delays: pd.DataFrame, trials: Trials) -> pd.DataFrame:
    """Fit one robust slope for each recording, and an offset for each trial."""
    lines = pd.DataFrame(np.nan, range(len(trials)), ["offset", "drift"])
    owners = [id(trials.records[int(index)].recording) for index in delays["trial"]]
    for _, own in delays.groupby(np.array(owners)):
        slopes, spans = [], []
        for _, points in own.groupby("trial"):
            apart, change = (
                np.subtract.outer(*[points[c].to_numpy()] * 2) for c in ("time", "delay")
            )
            slopes.append(change[apart > 0] / apart[apart > 0])
            spans.append(apart[apart > 0])
        weights, drift = np.concatenate(spans) ** 2, 0.0
        if len(weights):
            drift = np.quantile(np.concatenate(slopes), 0.5, weights=weights, method="inverted_cdf")
        offsets = (own["delay"] - drift * own["time"]).groupby(own["trial"]).median()
        lines.loc[offsets.index, "offset"], lines.loc[offsets.index, "drift"] = (offsets, drift)
    return lines


def _downsample_trials(trials: Trials) -> Trials:
    """Return the trials from 1 to 15 Hz, at no more than 64 Hz."""
    return preprocess(
        trials,
        interpolate=False,
        ocular=None,
        kurtosis=None,
        reference=None,
        h_freq=min(15.0, 0.4 * trials.sfreqs[0]),
        sfreq=64,
        verbose="error",
    )


def _linear_response(trials: Trials) -> tuple[mne.Evoked, np.ndarray, float]:
    """Fit ridge over lags well around any true response; also return `_whitener`'s result."""
    tmin, tmax = _LAGS[0] - _EDGE_SECONDS, _LAGS[1] + _EDGE_SECONDS
    model = EncoderTRF(tmin=tmin, tmax=tmax, alpha=1.0, hold_out=()).fit(trials)
    stream = "attended" if "attended" in model.bands_ else model.streams_[0]
    response = click_response(model)[stream].crop(*_LAGS)
    return response, *_whitener(trials, response.ch_names)


def _whitener(trials: Trials, ch_names: list[str]) -> tuple[np.ndarray, float]:
    """Give what evens out the noise over channels and types, and its effective dimension.

    Otherwise one noisy pattern, such as blinks, decides where the response is largest.
    """
    loaded = (record.load(ch_names).astype(float) for record in trials.records)
    covariance = sum(data @ data.T for data in loaded)
    sds = np.sqrt(np.diag(covariance))
    scales = np.divide(1, sds, out=np.zeros_like(sds), where=sds > 0)
    variances, patterns = np.linalg.eigh(covariance * np.outer(scales, scales))
    loaded_variances = variances + 0.03 * variances.mean()
    kept = variances / loaded_variances
    return (patterns / np.sqrt(loaded_variances)).T * scales, kept.sum() ** 2 / (kept @ kept)


def _judge_peak(
    response: mne.Evoked, whitener: np.ndarray, n_dimensions: float
) -> tuple[float, float, str]:
    """Give a response's latency, prominence and verdict."""
    power = np.sum((whitener @ response.data) ** 2, 0)
    power /= np.median(power)
    times = response.times
    plausible = (times >= _PLAUSIBLE_LATENCY[0]) & (times <= _PLAUSIBLE_LATENCY[1])
    # Of two peaks of about one height, the plausible one counts.
    peak = ((power - 1) * np.where(plausible, 1.25, 1)).argmax()
    verdict = "plausible latency" if plausible[peak] else "implausible latency"
    noise = stats.chi2(n_dimensions)
    is_clear = noise.sf(power[peak] * noise.median()) < _CLEAR[verdict]
    return times[peak], np.sqrt(power[peak]), verdict if is_clear else "no clear response"
