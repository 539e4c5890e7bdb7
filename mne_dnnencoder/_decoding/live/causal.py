"""Causal resampling, features and filters, in steps of a fixed size.

Input is buffered until a step is whole, so the sizes of the chunks cannot matter.
"""

from collections import deque
from functools import lru_cache
from itertools import takewhile

import numpy as np
from scipy import linalg, signal

from ..._numerics.adaptation import N_FEATURES, RISE_SECONDS, adapting_features
from ..._numerics.signals import band_filter
from ..pass_band import Cutoffs
from ..signals import FLOOR_FACTOR, Band, or_one

STEP_SECONDS = 0.25
_CONTEXT = 8  # samples at the decoder's rate that resampling waits for
_OFFSET_SECONDS = 3.0
_LEVEL_SECONDS = 20.0
_SILENT = 0.01  # of a talker's usual level


class RunningMean:
    """A mean that forgets, and that is a plain mean at first."""

    def __init__(self, n_steps: float, value: np.ndarray | float = 0.0, weight: float = 0) -> None:
        """Start from a value that counts for ``weight`` steps."""
        self.keep, self.value = np.exp(-1 / n_steps), np.asarray(value, float)
        self.weight = np.asarray(weight, float)

    def update(self, values: np.ndarray | float, where: np.ndarray | bool = True) -> np.ndarray:
        """Take in a step's values, and give the mean."""
        self.weight = np.where(where, self.keep * self.weight + 1, self.weight)
        self.value = self.value + where * (values - self.value) / np.maximum(self.weight, 1)
        return self.value


class Inlet:
    """Buffers one signal until a step needs it. Samples that were never appended are NaN."""

    def __init__(self, n_rows: int, rate: float, sfreq: float) -> None:
        """Take samples at ``rate``, for steps at the decoder's ``sfreq``."""
        self.n_rows, self.rate, self.n_pushed = n_rows, rate, 0
        self._ratio, self._size = rate / sfreq, step_size(sfreq)
        self._chunks: deque[tuple[int, np.ndarray]] = deque()  # with their first sample's index

    def append(self, chunk: np.ndarray) -> None:
        """Take a chunk that no one else will change."""
        if chunk.size:
            self._chunks.append((self.n_pushed, chunk))
            self.n_pushed += chunk.shape[1]

    def skip_to(self, index: int) -> None:
        """Mark the samples before ``index`` that have not been appended as lost."""
        self.n_pushed = max(self.n_pushed, index)

    def due(self, step: int) -> int:
        """Give how many samples a step waits for."""
        return self._span(step)[1]

    def block(self, step: int) -> np.ndarray:
        """Return a step's samples with their context, and discard earlier chunks."""
        start, stop = self._span(step)
        while self._chunks and self._chunks[0][0] + self._chunks[0][1].shape[1] <= start:
            self._chunks.popleft()
        block = np.full((self.n_rows, stop - start), np.nan)
        for first, chunk in takewhile(lambda item: item[0] < stop, self._chunks):
            part, offset = chunk[:, max(start - first, 0) : stop - first], max(first - start, 0)
            block[:, offset : offset + part.shape[1]] = part
        return block

    def bridge_gaps(self, step: int, block: np.ndarray) -> np.ndarray:
        """Interpolate NaN linearly, in place, in each row of which at most half is NaN."""
        if self._span(step)[0] >= 0 and np.isnan(block.sum()):
            is_missing = np.isnan(block)
            for row, mask in zip(block, is_missing, strict=True):
                if 0 < 2 * np.count_nonzero(mask) <= len(mask):
                    row[mask] = np.interp(np.flatnonzero(mask), np.flatnonzero(~mask), row[~mask])
        return block

    def resampled(self, step: int, block: np.ndarray) -> np.ndarray:
        """Bring a step's block to the decoder's rate."""
        offset = round(self._span(step)[0] - (step * self._size - _CONTEXT) * self._ratio, 6)
        return block @ _sinc_matrix(block.shape[1], offset, self._ratio, self._size)

    def without_context(self, values: np.ndarray) -> np.ndarray:
        """Cut a step out of what was computed from its block, at the decoder's rate."""
        return values[:, _CONTEXT : _CONTEXT + self._size]

    def _span(self, step: int) -> tuple[int, int]:
        first, last = step * self._size - _CONTEXT, (step + 1) * self._size + _CONTEXT
        return round(first * self._ratio), round(last * self._ratio)


def step_size(sfreq: float) -> int:
    """Give the samples in a step, at the decoder's rate."""
    return max(round(STEP_SECONDS * sfreq), 2)


@lru_cache(maxsize=64)
def _sinc_matrix(n_in: int, offset: float, ratio: float, n_out: int) -> np.ndarray:
    """Give the weights of a Blackman-windowed sinc, shape (n_in, n_out)."""
    distance = (np.arange(n_in)[:, None] + offset) / ratio - _CONTEXT - np.arange(n_out)
    angle = np.pi * (distance / _CONTEXT).clip(-1, 1)
    weights = np.sinc(distance) * (0.42 + 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle))
    return weights / weights.sum(0)


class Talkers:
    """Turns the talkers' features into those of the decoder, at each one's running level."""

    def __init__(self, band: Band, n_talkers: int, n_bands: int) -> None:
        """Start from silence."""
        self.band = band
        self._negative = RunningMean(_LEVEL_SECONDS / STEP_SECONDS)
        self._mean = RunningMean(_LEVEL_SECONDS / STEP_SECONDS)
        self._square = RunningMean(_LEVEL_SECONDS / STEP_SECONDS)
        self._range = RunningMean(_LEVEL_SECONDS / STEP_SECONDS)
        self._state = np.zeros((len(RISE_SECONDS), n_talkers * n_bands))

    def step(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take (n_talkers, n_bands, n_times); give the features, and mark who speaks.

        A silence leaves the running levels as they are, however long it lasts.
        """
        known = np.isfinite(values).all((1, 2))
        values = np.where(known[:, None, None], values, 0)
        change = np.ptp(values, axis=2).max(1)
        speaks = change > _SILENT * self._range.value + 1e-9 * np.abs(values).max((1, 2))
        self._range.update(change, speaks)
        if self.band.adapting:
            floor = FLOOR_FACTOR * self._negative.update(
                values.clip(max=0).mean(2), speaks[:, None]
            )
            mean = self._mean.update(values.mean(2), speaks[:, None])
            level = or_one(mean - floor)
            if self.band.shared_scale:
                square = self._square.update(np.mean(values**2, 2), speaks[:, None])
                level = np.sqrt(or_one(square - mean**2))
            rows = (values - floor[..., None]).reshape(level.size, -1)
            features, self._state = adapting_features(rows, self.band.sfreq, level, self._state)
            values = np.hstack(list(features.reshape(N_FEATURES, *values.shape)))
        return np.where(known[:, None, None], values, np.nan), speaks


class MinimumPhase:
    """The decoder's band-pass with the same gain at each frequency, but causal.

    EEG and speech both pass through it, so its phase cancels in all their covariances.
    The filters that were fitted offline are thus those that training on its output gives.
    """

    def __init__(self, band: Band, data_cutoffs: Cutoffs = (None, None)) -> None:
        """Design the filter, in series with one that has ``data_cutoffs``."""
        taps, size = np.ones(1), step_size(band.sfreq)
        for cutoffs in filter(any, [(band.l_freq, band.h_freq), data_cutoffs]):
            offline = band_filter(band.sfreq, *cutoffs)
            taps = np.convolve(taps, signal.minimum_phase(offline, half=False))
        self._matrix = linalg.convolution_matrix(taps, len(taps) + size - 1, "valid").T.copy()
        ages = np.arange(size + 1) - np.arange(size + 1)[:, None]
        self._leaky_sum = np.triu(np.exp(-np.abs(ages) / (_OFFSET_SECONDS * band.sfreq)))[:, 1:]
        self._last: np.ndarray | None = None
        self._history = np.empty((0, 0))

    def step(self, values: np.ndarray) -> np.ndarray:
        """Filter a step's (n_rows, n_times).

        Changes are summed with a leak. That removes electrode offsets, and joins a signal
        across NaN without a jump that would ring.
        """
        if self._last is None:
            self._last = np.full((len(values), 1), np.nan)
            self._history = np.zeros((len(values), len(self._matrix)))
        changes = np.diff(values, prepend=self._last)
        changes[~np.isfinite(changes)] = 0
        steady = np.hstack([self._history[:, -1:], changes]) @ self._leaky_sum
        self._last = values[:, -1:]
        self._history = np.hstack([self._history[:, values.shape[1] :], steady])
        return self._history @ self._matrix
