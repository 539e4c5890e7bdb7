"""Latencies and amplitudes of peaks, which noise does not bias.

The largest value of a noisy curve is too large, and its place drifts to the middle of the
window. So a peak is located on the mean of a cell's listeners, where there is little noise,
and each listener gets their linear share in that measurement.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

from ..._messages import check_choice
from ..._numerics.signals import resample, true_runs

_FINE_RATE = 2000.0
_REACH = 0.05  # seconds by which a cell's peak may lie from everyone's
_LEAST_T = 2.0  # of a peak over listeners; a weaker one has no latency
_SMOOTHING = 0.45  # of a peak's width at half its height


class Window(NamedTuple):
    """Where a peak is looked for, in seconds, and whether it is "pos" or "neg"."""

    tmin: float
    tmax: float
    mode: str

    @property
    def sign(self) -> int:
        """The factor that turns the peak upward."""
        return 1 if self.mode == "pos" else -1


_USUAL = {
    "P1": Window(0.02, 0.11, "pos"),
    "N1": Window(0.06, 0.2, "neg"),
    "P2": Window(0.13, 0.3, "pos"),
    "N2": Window(0.24, 0.45, "neg"),
}


def check_windows(peaks: Mapping[str, tuple[float, float, str]]) -> dict[str, Window]:
    """Refuse windows that are not a start, a later stop and a polarity."""
    for name, own in peaks.items():
        if np.ndim(own) != 1 or len(own) != 3 or not -1 < own[0] < own[1] < 5:
            raise ValueError(
                f'peaks[{name!r}] must be like (0.08, 0.16, "neg"), in seconds, got {own!r}.'
            )
        check_choice(f"peaks[{name!r}][2]", own[2], ("pos", "neg"))
    return {str(name): Window(*own) for name, own in peaks.items()}


def refine(curves: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate curves, so that latencies do not fall on the grid of lags."""
    n_times = int((times[-1] - times[0]) * _FINE_RATE) + 1
    fine = resample(curves, (len(times) - 1) / np.ptp(times), _FINE_RATE, n_times)
    return fine, times[0] + np.arange(n_times) / _FINE_RATE


def find_default_windows(mean: np.ndarray, times: np.ndarray) -> dict[str, Window]:
    """Centre a window on each of P1, N1, P2 and N2 that the grand mean curve has.

    The peaks are assigned jointly, as the ordered sequence of extrema with the largest summed
    amplitude. Assigned one by one, the trough after an early P2 could be taken for N1.
    """
    (curve,), times = refine(mean[None], times)
    # The best sequence that ends at each sample, as (summed amplitude, sample index by peak).
    sequences: dict[int, tuple[float, dict[str, int]]] = {-1: (0.0, {})}
    for name, window in _USUAL.items():
        shorter = dict(sequences)
        for index in signal.find_peaks(window.sign * curve, height=0)[0].tolist():
            if window.tmin <= times[index] <= window.tmax:
                earlier = (sequence for end, sequence in shorter.items() if end < index)
                total, indices = max(earlier, key=itemgetter(0))
                sequences[index] = total + abs(curve[index]), indices | {name: index}
    windows = {}
    for name, index in max(sequences.values(), key=itemgetter(0))[1].items():
        latency = round(float(times[index]), 3)
        start, stop = max(round(latency - _REACH, 3), 0), round(latency + _REACH, 3)
        windows[name] = Window(start, stop, _USUAL[name].mode)
    return windows


@dataclass(frozen=True)
class Gauge:
    """Measures one peak through a filter of about its own width.

    Noise would otherwise put a summit of its own on a broad peak.
    """

    window: Window
    smoothing: float  # the SD in seconds
    # These two undo what the filter does to the peak of everyone's mean.
    offset: float = 0.0
    gain: float = 1.0

    @classmethod
    def of(cls, window: Window, mean: np.ndarray, times: np.ndarray) -> Gauge:
        """Fit a gauge to everyone's mean curve."""
        (curve,), fine_times = refine(window.sign * mean[None], times)
        if (top := _summit(curve, fine_times, window)) is None or curve[top] <= 0:
            return cls(window, (window.tmax - window.tmin) / 10)
        start, stop = next(run for run in true_runs(curve > curve[top] / 2) if run[1] > top)
        bare = cls(window, _SMOOTHING * min((stop - start) / _FINE_RATE, 2 * _REACH))
        latency, amplitude = bare.measure(np.array([mean, mean]), times)[:, 0]
        if not np.isfinite(latency) or window.sign * amplitude < curve[top] / 2:
            return bare
        gain = window.sign * curve[top] / amplitude
        return cls(window, bare.smoothing, fine_times[top] - latency, gain)

    def measure(self, curves: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Give latency and amplitude, shape (2, n_listeners), of one cell's curves."""
        fine, times = refine(self.window.sign * curves, times)
        smooth = ndimage.gaussian_filter1d(fine, self.smoothing * _FINE_RATE, truncate=5)
        return _measure(self.gain * smooth, times + self.offset, self.window)


def _measure(curves: np.ndarray, times: np.ndarray, window: Window) -> np.ndarray:
    count, mean = len(curves), curves.mean(0)
    if (top := _summit(mean, times, window)) is None:
        middle = np.abs(times - (window.tmin + window.tmax) / 2).argmin()
        return np.array([np.full(count, np.nan), window.sign * curves[:, middle]])
    # Noise makes a listener's curve too high and too bent at the cell's summit, and as much too
    # low and too flat at the summit of the others.
    others = [_summit(count * mean - own, times, window) or top for own in curves]
    places = np.array([np.full(count, top), others])
    before, at, after = (curves[np.arange(count), places + step] for step in (-1, 0, 1))
    heights, bend = at.mean(0), np.mean(2 * at - before - after)
    latencies = np.full(count, np.nan)
    if bend > 0 and heights.mean() > _LEAST_T * heights.std() / np.sqrt(max(count - 1, 1)):
        # One step of Newton's method: a listener whose peak is later still rises here.
        latencies = times[top] + (after[0] - before[0]) / 2 / bend / _FINE_RATE
    return np.array([latencies, window.sign * heights])


def _summit(curve: np.ndarray, times: np.ndarray, window: Window) -> int | None:
    """Find the highest local maximum within a window."""
    tops = signal.find_peaks(curve)[0]
    tops = tops[(times[tops] >= window.tmin) & (times[tops] <= window.tmax)]
    return int(tops[curve[tops].argmax()]) if len(tops) else None
